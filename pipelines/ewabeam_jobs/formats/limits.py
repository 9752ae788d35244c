"""The stated limits on input, and the sizes that reading works in."""

from ewabeam.errors import DataError

MIB = 2**20

LINE_BYTES = 8 * MIB
MESSAGE_BYTES = 8 * MIB
COLUMNS = 10_000
JSON_DEPTH = 32
LINES_PER_ROW = 200  # a quote that stays open for longer is a stray one
WHOLE_FILE_BYTES = 256 * MIB  # a workbook (unpacked) or a JSON array, which are read in one go
SHEET_CELLS = 20_000_000  # from A1 to the last filled row and column; each takes memory

HEAD_BYTES = MIB // 8  # where the header is looked for
SAMPLE_BYTES = MIB // 4
PROBE_BYTES = MIB // 64
BLOCK_BYTES = 8 * MIB
CAREFUL_BYTES = MIB // 16  # how much text a bad line sends down the slow path
BATCH_ROWS = 2**19
BATCH_BYTES = 32 * MIB


def check_columns(count: int, source: str) -> None:
    if count > COLUMNS:
        raise DataError(f"{source} has {count:,} columns, over the limit of {COLUMNS:,}")


def line_too_long(source: str, line: int) -> DataError:
    return DataError(f"{source}: line {line} is longer than the limit of {LINE_BYTES // MIB} MiB")


def too_large(source: str) -> DataError:
    return DataError(
        f"{source} holds over {WHOLE_FILE_BYTES // MIB} MiB, the limit for a workbook or a JSON "
        "array: save it as CSV or JSON Lines"
    )
