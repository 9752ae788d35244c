"""The head of a text file as rows and columns under one delimiter, and where its data starts."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property, lru_cache

from ewabeam_jobs.formats.delimited.reader import SPACES, split_rows
from ewabeam_jobs.formats.numbers import is_missing, looks_like_number
from ewabeam_jobs.formats.texts import PADDING
from ewabeam_jobs.formats.times.patterns import CLOCK_ALONE, looks_like_time

NUMBER, TIME, EMPTY, TEXT = "number", "time", "empty", "text"
TYPED = (NUMBER, TIME)
JUDGED_CELLS = 200  # of a row
_SAMPLE_CELLS = 1500


@lru_cache(maxsize=2**14)
def _kind(cell: str) -> str:
    if is_missing(cell):
        return EMPTY
    if not any(map(str.isdigit, cell)):
        return TEXT
    return NUMBER if looks_like_number(cell) else TIME if looks_like_time(cell) else TEXT


def kind_of(cell: str) -> str:
    return _kind(cell) if len(cell) < 80 else TEXT


class Row:
    def __init__(self, start: int, end: int, fields: list[str]) -> None:
        self.start, self.end, self.fields = start, end, fields  # lines, as in a slice

    @cached_property
    def cells(self) -> list[str]:
        return [field.strip(PADDING) for field in self.fields]

    @cached_property
    def typed(self) -> int:
        """How many of its cells are numbers or times."""
        return sum(kind_of(cell.strip(PADDING)) in TYPED for cell in self.fields[:JUDGED_CELLS])

    @property
    def is_comment(self) -> bool:
        return self.fields[0].startswith("#") and not self.fields[0][1:2].isdigit()


class Grid:
    def __init__(self, lines: list[str], delimiter: str, markers: Sequence[str]) -> None:
        self.delimiter, self.markers = delimiter, markers
        rows = (Row(*row) for row in split_rows(lines, delimiter))
        self.rows = [row for row in rows if "".join(row.fields).strip(PADDING)]
        uncommented = [row for row in self.rows if not row.is_comment]
        widest = max((len(row.fields) for row in uncommented), default=1)
        count = min(60, max(8, _SAMPLE_CELLS // widest))
        sample = uncommented[:: max(1, len(uncommented) // count)]
        filled = [row for row in sample if row.typed] or sample[1:]
        widths = Counter(len(row.fields) for row in filled)
        self.width = max(widths, key=lambda width: widths[width] * min(width, 4), default=0)
        self.body = [row for row in filled if len(row.fields) == self.width]  # a sample of the data
        below = [row for row in filled if self.body and row.start >= self.body[0].start]
        self.regularity = len(self.body) / max(len(below), len(filled) * 2 / 3, 1)

    @cached_property
    def kinds(self) -> list[str]:
        """What each column mostly holds."""
        later = self.body[len(self.body) // 4 :]
        kinds = []
        for cells in zip(*(row.cells for row in later), strict=True):
            counts = Counter(kind for kind in map(kind_of, cells) if kind != EMPTY)
            kinds.append(max((TIME, NUMBER, TEXT), key=counts.__getitem__) if counts else EMPTY)
        return kinds

    def cells_under(self, row: Row, *kinds: str) -> list[str]:
        return [cell for cell, kind in zip(row.cells, self.kinds, strict=False) if kind in kinds]

    @cached_property
    def used(self) -> int:
        """The width of the data without its empty columns at the end."""
        return max(i + 1 for row in self.body for i, cell in enumerate(row.cells) if cell)

    def is_data(self, row: Row) -> bool:
        if len(row.fields) != self.width or row.is_comment:
            return False
        pairs = zip(row.cells, self.kinds, strict=True)
        agree = [kind_of(cell) == kind for cell, kind in pairs if kind in TYPED]
        if TIME not in self.kinds:
            return 2 * sum(agree) > len(agree) if agree else row in self.body
        timed = kind_of(self.cells_under(row, TIME)[0]) == TIME
        return timed and (sum(agree) > 1 or len(agree) == 1)

    @cached_property
    def first(self) -> int:
        """The index of the first row that is plainly data."""
        found = (index for index, row in enumerate(self.rows) if self.is_data(row))
        return next(found, self.rows.index(self.body[0]))

    def resembles_data(self, row: Row) -> bool:
        """It holds a key or a marker as the data does, or no word where the data has numbers."""
        telling = self.cells_under(row, *TYPED) or row.cells
        if len(row.fields) == self.width and all(is_missing(c, self.markers) for c in telling):
            return True
        words = {cell for cell in self.cells_under(row, *TYPED) if kind_of(cell) == TEXT}
        if row is self.rows[0] and len(words) == sum(kind in TYPED for kind in self.kinds) > 1:
            return False  # a header may end in the same mark as its rows
        return any(
            cell and cell == other
            for data in self.body
            for cell, other in zip(row.cells, data.cells, strict=False)
        )

    def clock_field(self) -> int | None:
        """The field that spaces cut off from the date before it."""
        cells = self.body[0].cells
        clocks = (i for i in range(1, self.width) if CLOCK_ALONE.fullmatch(cells[i]))
        found = (i for i in clocks if self.kinds[i - 1] == TIME)
        return next(found, None) if self.delimiter == SPACES else None

    def has_row_numbers(self) -> bool:
        """R and pandas print a first column of row numbers that the header does not name."""
        firsts = [row.cells[0] for row in self.rows[self.first : self.first + 3]]
        return firsts in (["0", "1", "2"], ["1", "2", "3"])
