"""How a file of separated values is written, and the splitting of its lines into cells."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from ewabeam_jobs.formats import limits
from ewabeam_jobs.formats.blocks import START, Position

SPACES = " "  # as a delimiter: any run of spaces and tabs
ONE_COLUMN = "\x1f"  # a delimiter that no text holds

csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_BYTES))


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    names: tuple[str, ...]  # of each field of a row; "" for one that is empty throughout
    start: Position = START  # of the first row of data
    newline: str = "\n"
    header_line: int | None = None
    padded: bool = False  # spaces around cells are layout, not content
    clock_field: int | None = None  # under SPACES, this field is the clock of the date before it
    preamble: str = ""  # a digest of the bytes before `start`
    shortest: int | None = None  # most rows have only so many fields: the rest count as empty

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
        yield start, end, split_line(text, delimiter)
        start = end
