"""Separated values. A block is split at once where it is regular, else line by line."""

import codecs
import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv

from ewabeam.core.arrays import one_array
from ewabeam.state.naming import stored
from ewabeam_jobs.formats import limits
from ewabeam_jobs.formats.blocks import START, Block, Position, is_garbled
from ewabeam_jobs.formats.fast_text.delimiters import split_plainly
from ewabeam_jobs.formats.rows import Cells, Reject
from ewabeam_jobs.formats.texts import PADDING, is_blank, repeated, text_array, trimmed

SPACES = " "  # as a delimiter: any run of spaces and tabs
ONE_COLUMN = "\x1f"  # a delimiter that no text holds
GARBLED = "it is not valid text; if the file is not UTF-8, give --encoding"

csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_BYTES))


@dataclass(frozen=True)
class Dialect:
    delimiter: str = stored("delimiter")
    # Of each field of a row; "" for one that is empty throughout.
    names: tuple[str, ...] = stored("names")
    start: Position = stored("start", START)  # of the first row of data
    newline: str = stored("newline", "\n")
    header_line: int | None = stored("header_line", None)
    padded: bool = stored("padded", False)  # spaces around cells are layout, not content
    # Under SPACES, this field is the clock of the date before it.
    clock_field: int | None = stored("clock_field", None)
    preamble: str = stored("preamble", "")  # a digest of the bytes before `start`
    # Most rows have only so many fields: the rest count as empty.
    shortest: int | None = stored("shortest", None)

    def describe(self) -> str:
        named = {",": "commas", ";": "semicolons", "\t": "tabs", SPACES: "spaces"}
        parts = [f"separated by {named.get(self.delimiter, repr(self.delimiter))}"]
        if self.delimiter == ONE_COLUMN:
            parts = ["one column"]
        if self.header_line is None:
            parts.append("no header")
        elif self.header_line > 1:
            parts.append(f"header on line {self.header_line}")
        if self.start.line != (self.header_line or 0):
            parts.append(f"data from line {self.start.line + 1}")
        if self.shortest:
            parts.append(f"rows may end after field {self.shortest} of {len(self.names)}")
        return ", ".join(parts)

    def quick_cells(self, block: Block) -> Cells | None:
        return _quick_cells(block, self)

    def careful_cells(self, block: Block) -> Cells:
        return _careful_cells(block, self)


def split_line(line: str, delimiter: str) -> list[str]:
    if delimiter == SPACES:
        line = line.replace("\t", " ").strip()
        if '"' not in line:
            return [cell for cell in line.split(" ") if cell]
    elif '"' not in line:
        return line.split(delimiter)
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return [line]


def split_rows(lines: Sequence[str], delimiter: str) -> Iterator[tuple[int, int, list[str]]]:
    """Each row's first line, the line after its last, and its cells.

    A row spans lines only where a quoted cell is properly closed, so a stray quote costs one
    row and never swallows its neighbours.
    """
    mark = re.escape(delimiter)
    cell = rf'(?: *+"(?:[^"]|"")*+"{"" if delimiter == SPACES else " *+"}|[^"{mark}\n]*+)'
    well_formed = re.compile(rf"{cell}(?:{mark}{cell})*+")
    odd = [index for index, line in enumerate(lines) if line.count('"') % 2]
    closing = dict(pairwise(odd))
    start = 0
    while start < len(lines):
        end, text = start + 1, lines[start]
        if start in closing and closing[start] - start < limits.LINES_PER_ROW:
            spanning = "\n".join(lines[start : closing[start] + 1])
            if well_formed.fullmatch(spanning):
                end, text = closing[start] + 1, spanning
        if text:
            yield start, end, split_line(text, delimiter)
        start = end


def _quick_cells(block: Block, dialect: Dialect) -> Cells | None:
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
    judged = _careful_cells(Block("\n".join(lines).encode(), block.source), dialect)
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


def _careful_cells(block: Block, dialect: Dialect) -> Cells:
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
        raw = "\n".join(map(block.line, range(start, end)))
        rejects.append(Reject(block.source, first + start, reason, raw))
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
