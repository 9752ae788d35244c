"""Blocks of separated values as text cells: at once where they are regular, else line by line."""

import codecs
import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv

from ewabeam.core.arrays import one_array
from ewabeam_jobs.formats.blocks import START, Block, is_garbled
from ewabeam_jobs.formats.dialect import SPACES, Dialect, split_line, split_rows
from ewabeam_jobs.formats.fast_text.delimiters import split_plainly
from ewabeam_jobs.formats.rows import Cells, Reject
from ewabeam_jobs.formats.texts import PADDING, is_blank, repeated, text_array, trimmed

GARBLED = "it is not valid text; if the file is not UTF-8, give --encoding"


def quick_cells(block: Block, dialect: Dialect) -> Cells | None:
    """The cells of a block in which every line is a regular row or a plain reject, else None."""
    if dialect.delimiter == SPACES or not block.is_utf8() or _quotes_are_odd(block, dialect):
        return None
    width = len(dialect.names)
    if dialect.shortest:
        first = block.data.partition(b"\n")[0].decode()
        width = min(width, max(dialect.shortest, len(split_line(first, dialect.delimiter))))
    columns, misfits = _split(block, dialect.delimiter, width)
    if not columns:
        return None
    rows = len(columns[0])
    columns += [repeated("", rows) for _ in dialect.names[width:]]
    unnamed = (column for column, name in zip(columns, dialect.names, strict=True) if not name)
    one_row_a_line = rows + len(misfits) == block.line_count
    if not one_row_a_line or not all(is_blank(column).all() for column in unnamed):
        return None
    cells = Cells(_batch(columns, dialect), block.source, block.line_numbers, block.line)
    cells.separated = True
    return _without_misfits(cells, block, misfits, dialect) if misfits else cells


def _split(block: Block, delimiter: str, width: int) -> tuple[list[pa.Array] | None, list[int]]:
    """The columns, and which lines were left out for their number of fields."""
    data = block.data
    # The plainest text takes Arrow three times as long.
    is_plain = data.endswith(b"\n") and b'"' not in data and not data.startswith(codecs.BOM_UTF8)
    if (
        is_plain
        and delimiter.isascii()
        and (columns := split_plainly(data, ord(delimiter), block.line_count, width))
    ):
        return columns, []
    fields = [str(index) for index in range(width)]
    misfits: list[int] = []

    def set_aside(row: arrow_csv.InvalidRow) -> str:
        misfits.append(row.number - 1)
        return "skip" if len(misfits) <= block.line_count // 20 else "error"

    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(data),
            arrow_csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=fields),
            arrow_csv.ParseOptions(
                delimiter=delimiter, ignore_empty_lines=False, invalid_row_handler=set_aside
            ),
            arrow_csv.ConvertOptions(
                check_utf8=False, column_types=dict.fromkeys(fields, pa.string())
            ),
        )
    except pa.ArrowInvalid:
        return None, []
    return [one_array(column) for column in table.columns], misfits


def _without_misfits(
    cells: Cells, block: Block, misfits: list[int], dialect: Dialect
) -> Cells | None:
    lines = [block.line(index) for index in misfits]
    judged = careful_cells(Block("\n".join(lines).encode(), block.source, START), dialect)
    if judged.batch.num_rows or any(line.count('"') % 2 for line in lines):
        return None  # a row after all, such as one with a spare delimiter at its end
    numbers = [block.line_numbers[misfits[reject.number - 1]] for reject in judged.rejects]
    rejects = [replace(r, number=n) for r, n in zip(judged.rejects, numbers, strict=True)]
    kept = np.delete(np.arange(block.line_count), misfits)
    return replace(
        cells,
        numbers=kept + block.line_numbers.start,
        raw=lambda row: block.line(kept[row]),
        rejects=rejects,
    )


def _quotes_are_odd(block: Block, dialect: Dialect) -> bool:
    """Arrow sees a quote only at the very start of a field, and closes an open one at the end."""
    if b'"' not in block.data:
        return False
    if b"\r" in block.data and block.data.count(b"\r") != block.data.count(b"\r\n"):
        return True  # the row that it adds could hide one that a quote swallows
    after_space = rb'(?:^|[\n%b]) +"' % re.escape(dialect.delimiter.encode())
    padded = b' "' in block.data and re.search(after_space, block.data)
    return bool(padded or block.data.count(b'"', block.data.rfind(b"\n", 0, -1) + 1) % 2)


def careful_cells(block: Block, dialect: Dialect) -> Cells:
    lines, first = block.lines(), block.start.line + 1
    width = len(dialect.names)
    needed = max(index + 1 for index, name in enumerate(dialect.names) if name)
    unnamed = [index for index, name in enumerate(dialect.names[:needed]) if not name]
    garbled = not block.is_utf8()
    rows, spans, rejects = [], [], []
    for start, end, cells in split_rows(lines, dialect.delimiter):
        if (clock := dialect.clock_field) and len(cells) > clock:
            cells[clock - 1 : clock + 1] = [" ".join(cells[clock - 1 : clock + 1])]
        if not "".join(cells).strip(PADDING + "\x1a"):
            continue
        if dialect.shortest and len(cells) >= dialect.shortest:
            cells += [""] * (needed - len(cells))
        if garbled and any(map(is_garbled, cells)):
            reason = GARBLED
        elif len(cells) < needed or any(cell.strip(PADDING) for cell in cells[width:]):
            reason = f"its number of fields is {len(cells)}, not {needed}"
        elif any(cell.strip(PADDING) for cell in (*cells[needed:], *(cells[i] for i in unnamed))):
            reason = "it fills a column that has no name in the header"
        else:
            rows.append(cells[:needed])
            spans.append((start, end))
            continue
        rejects.append(Reject(block.source, first + start, reason, "\n".join(lines[start:end])))
    columns = [text_array(cells) for cells in zip(*rows, strict=True)] or [text_array([])] * needed
    return Cells(
        _batch(columns, dialect),
        block.source,
        np.array([first + start for start, _ in spans], np.int64),
        lambda row: "\n".join(lines[slice(*spans[row])]),
        rejects=rejects,
        separated=True,
    )


def _batch(columns: list[pa.Array], dialect: Dialect) -> pa.RecordBatch:
    named = {name: column for name, column in zip(dialect.names, columns, strict=False) if name}
    arrays = [trimmed(column) if dialect.padded else column for column in named.values()]
    return pa.RecordBatch.from_arrays(arrays, list(named))
