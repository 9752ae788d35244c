"""Finding the delimiter, the header and the first row of data in the head of a text file."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

from ewabeam.errors import DataError, UsageError
from ewabeam_jobs.reading import limits
from ewabeam_jobs.reading.blocks import Position
from ewabeam_jobs.reading.dialect import ONE_COLUMN, SPACES, Dialect, split_rows
from ewabeam_jobs.reading.numbers import is_missing, looks_like_number
from ewabeam_jobs.reading.options import ReadOptions
from ewabeam_jobs.reading.rows import NoRows
from ewabeam_jobs.reading.texts import PADDING, folded
from ewabeam_jobs.reading.time_patterns import CLOCK_ALONE, looks_like_time

NUMBER, TIME, EMPTY, TEXT = "number", "time", "empty", "text"
TIME_WORD = re.compile(r"time|date|stamp|epoch|datum|zeit|fecha|(^|[^a-z])(ts|dt|at)$", re.I)
_CANDIDATES = ("\t", ";", ",", "|", SPACES, ONE_COLUMN)  # ties go to the earlier
_DIGITS = re.compile(r"\W?\d")
_HEADER_ROWS = 100
_SAMPLE_CELLS = 1500


@lru_cache(maxsize=2**14)
def _kind(cell: str) -> str:
    if is_missing(cell):
        return EMPTY
    if not any(map(str.isdigit, cell[:80])):
        return TEXT
    return NUMBER if looks_like_number(cell) else TIME if looks_like_time(cell) else TEXT


class _Row(NamedTuple):
    start: int
    end: int
    fields: list[str]

    @property
    def cells(self) -> list[str]:
        return [field.strip(PADDING) for field in self.fields]

    @property
    def typed(self) -> int:
        return sum(_kind(cell) in (NUMBER, TIME) for cell in self.cells[:200])


def sniff(
    lines: list[str], source: str, options: ReadOptions, known: Sequence[str] = ()
) -> Dialect:
    """The dialect of `lines`, with `start.offset` left at 0. `known` are names to expect."""
    if options.skip_rows:
        lines = [""] * min(options.skip_rows, len(lines)) + lines[options.skip_rows :]
    wanted = {folded(name) for name in known or options.named_columns()}
    delimiters = [options.delimiter] if options.delimiter else _CANDIDATES
    present = [d for d in delimiters if d == delimiters[-1] or any(d in line for line in lines)]
    tables = [_Table(lines, delimiter, wanted, options) for delimiter in present]
    table = max(tables, key=_Table.score)
    bare = [found for other in tables if (found := other.is_only_a_header()) is not None]
    if not table.body or (bare and all(bare)):
        raise NoRows(f"{source} holds no rows of data")
    limits.check_columns(table.width, source)
    return table.dialect(source)


class _Table:
    """The head of a file as it looks under one delimiter."""

    def __init__(self, lines: list[str], delimiter: str, wanted: set[str], options: ReadOptions):
        self.delimiter, self.wanted, self.options = delimiter, wanted, options
        rows = (_Row(*row) for row in split_rows(lines, delimiter))
        self.rows = [row for row in rows if "".join(row.fields).strip(PADDING)]
        uncommented = [row for row in self.rows if not row.fields[0].startswith("#")]
        widest = max((len(row.fields) for row in uncommented), default=1)
        count = min(60, max(8, _SAMPLE_CELLS // widest))
        self.sample = uncommented[:: max(1, len(uncommented) // count)]
        filled = [row for row in self.sample if row.typed] or self.sample[1:]
        widths = Counter(len(row.fields) for row in filled)
        self.width = max(widths, key=lambda width: widths[width] * min(width, 4), default=0)
        self.body = [row for row in filled if len(row.fields) == self.width]
        below = [row for row in filled if self.body and row.start >= self.body[0].start]
        self.share = len(self.body) / max(len(below), len(filled) * 2 / 3, 1)

    def is_only_a_header(self) -> bool | None:
        """As in a logger's new file. None where this delimiter does not show the header."""
        if len(self.rows) > _HEADER_ROWS:
            return False
        named = (row for row in self.rows if self.wanted <= set(map(folded, self._names(row))))
        if (header := next(named, None)) is None:
            return None
        rows = [row for row in self.rows if row is not header or not self.wanted]
        below = [row for row in rows if row.start >= header.start]
        above = [row for row in rows if row.start < header.start and row.typed]
        if sum(len(row.fields) == len(header.fields) for row in above) > 1 or len(below) > 4:
            return False
        cells = [cell for row in below for cell in row.cells if cell]
        missing = any(is_missing(cell, self.options.missing) for cell in cells)
        return not (missing or any(row.typed for row in below) or any(map(_DIGITS.match, cells)))

    def score(self) -> float:
        if not self.body or (self.width == 1 and self.delimiter != ONE_COLUMN):
            return -1
        typed = sum(row.typed for row in self.body) / len(self.body) / min(self.width, 200)
        if not typed or self.width > limits.COLUMNS:
            return typed + 0.01 * (self.width > 1)
        names = self._names(self.header) if self.header else []
        fits = bool(names) and self._fits(names, spare=False)
        named = bool(self.wanted) and self.wanted <= set(map(folded, names))
        score = self.share * (1 + typed) + 0.6 * fits + named
        if self.delimiter != SPACES:
            return score
        # Spaces split every date from its clock, so they must win clearly.
        texts = ("".join(c for c in row.cells if _kind(c) == TEXT) for row in self.body)
        return score - 0.55 - all(re.search("[,;|]", text) for text in texts)

    @cached_property
    def kinds(self) -> list[str]:
        """What each column mostly holds."""
        later = self.body[len(self.body) // 4 :]
        kinds = []
        for cells in zip(*(row.cells for row in later), strict=True):
            counts = Counter(kind for kind in map(_kind, cells) if kind != EMPTY)
            kinds.append(max((TIME, NUMBER, TEXT), key=counts.__getitem__) if counts else EMPTY)
        return kinds

    @cached_property
    def used(self) -> int:
        """The width of the data without its empty columns at the end."""
        rows = [row.cells for row in self.body]
        return max(i + 1 for cells in rows for i, cell in enumerate(cells) if cell)

    def _is_data(self, row: _Row) -> bool:
        cells = row.cells
        if len(cells) != self.width or cells[0].startswith("#"):
            return False
        pairs = zip(cells, self.kinds, strict=True)
        agree = [_kind(cell) == kind for cell, kind in pairs if kind in (NUMBER, TIME)]
        if TIME not in self.kinds:
            return 2 * sum(agree) > len(agree) if agree else row in self.body
        return _kind(cells[self.kinds.index(TIME)]) == TIME and (sum(agree) > 1 or len(agree) == 1)

    @cached_property
    def first(self) -> int:
        """The index of the first row that is plainly data."""
        found = (index for index, row in enumerate(self.rows) if self._is_data(row))
        return next(found, self.rows.index(self.body[0]))

    def _names(self, row: _Row) -> list[str]:
        names = [" ".join(cell.split()) if "\n" in cell else cell for cell in row.cells]
        if names[0].startswith("#") and (len(names) > self.width or names[0] != "#"):
            names[0] = names[0].lstrip("# ")
            return names[1:] if self.delimiter == SPACES and not names[0] else names
        return names

    def _fits(self, names: list[str], spare: bool = True) -> bool:
        """Could these name the columns? With `spare`, also if the counts are a little off."""
        if len(names) == self.width or self.used <= len(names) < self.width:
            return True
        if len(names) == self.width - 1 and (self._clock_field() or self._has_row_numbers()):
            return True
        extra = names[self.width :]
        return bool(extra) and not any(extra) if not spare else 2 * len(names) > self.width

    def _clock_field(self) -> int | None:
        cells = self.body[0].cells
        clocks = (i for i in range(1, self.width) if CLOCK_ALONE.fullmatch(cells[i]))
        found = (i for i in clocks if self.kinds[i - 1] == TIME)
        return next(found, None) if self.delimiter == SPACES else None

    def _has_row_numbers(self) -> bool:
        """R and pandas print a first column of row numbers that the header does not name."""
        firsts = [row.cells[0] for row in self.rows[self.first : self.first + 3]]
        return firsts in (["0", "1", "2"], ["1", "2", "3"])

    @cached_property
    def header(self) -> _Row | None:
        above = self.rows[: self.first + 1]
        if self.wanted:
            for row in reversed(above):
                if self.wanted <= set(map(folded, self._names(row))):
                    return row
        above = above[:-1]
        if self.options.skip_rows is not None:
            return above[0] if above else None
        for spare in (False, True):
            fitting = [row for row in above if self._fits(self._names(row), spare)]
            if run := self._last_run_of_names(fitting):
                return max(run, key=self._merit)
            if numbered := [row for row in fitting if self._has_time_name(row)]:
                return numbered[-1]  # such as: date, 10, 20, 50
        return None

    def _last_run_of_names(self, rows: list[_Row]) -> list[_Row]:
        """The neighbouring rows without numbers that stand closest above the data."""
        run: list[_Row] = []
        for row in reversed(rows):
            if run and (row.typed or row.end < run[0].start - 1):
                break
            if not row.typed and not self._shares_text(row):
                run.insert(0, row)
        return [row for row in run if 2 * sum(map(bool, row.cells)) >= self.used]

    def _has_time_name(self, row: _Row) -> bool:
        pairs = zip(row.cells, self.kinds, strict=False)
        return any(kind == TIME and cell[:1].isalpha() for cell, kind in pairs)

    def _shares_text(self, row: _Row) -> bool:
        """Does it hold a key or a marker that the data holds too? Then it is a bad data row."""
        cells = row.cells
        if all(is_missing(cell, self.options.missing) for cell in cells):
            return True
        return any(
            cell and cell == other
            for data in self.body
            for cell, other in zip(cells, data.cells, strict=False)
        )

    def _merit(self, row: _Row) -> tuple[int, bool, int, bool]:
        names = self._names(row)
        pairs = zip(names, self.kinds, strict=False)
        return (
            len(self.wanted & set(map(folded, names))),
            any(kind == TIME and TIME_WORD.search(name) for name, kind in pairs),
            len(set(filter(None, names))),
            not row.fields[0].startswith("#"),
        )

    def _is_units(self, row: _Row) -> bool:
        pairs = zip(row.cells, self.kinds, strict=False)
        damaged = any(kind in (NUMBER, TIME) and re.match(r"\W?\d\d", c) for c, kind in pairs)
        return not (row.typed or damaged or self._shares_text(row))

    def dialect(self, source: str) -> Dialect:
        header, data = self.header, self.rows[self.first]
        if header:
            below = (row for row in self.rows if row.start >= header.end)
            units = [header]
            while (row := next(below, None)) and row.start < data.start and self._is_units(row):
                units.append(row)
            start = units[-1].end
        else:
            start = next(r.start for r in self.rows if r.typed or r is data or self._shares_text(r))
        names, clock_field = self._field_names(source)
        cells = [field for row in self.body for field in row.fields if field]
        padded = sum(field != field.strip(" ") for field in cells) >= len(self.body) / 2
        return Dialect(
            self.delimiter,
            names,
            Position(0, start),
            header_line=header.end if header else None,
            padded=padded,
            clock_field=clock_field,
        )

    def _field_names(self, source: str) -> tuple[tuple[str, ...], int | None]:
        given = list(self.options.columns)
        names = given or (self._names(self.header) if self.header else [""] * self.width)
        clock_field = self._clock_field() if len(names) == self.width - 1 else None
        if len(names) == self.width - 1 < self.used and not clock_field and self._has_row_numbers():
            names = ["", *names]
        width = self.width - bool(clock_field)
        if len(names) < self.used - bool(clock_field) or any(names[width:]):
            counts = f"{len(names)} columns, but the rows of {source} have {width} fields"
            if given:
                raise UsageError(f"--columns names {counts}")
            assert self.header
            if len(names) < width or not self._some_row_has(len(names)):
                raise DataError(
                    f"line {self.header.end} names {counts}: check for decimal commas without "
                    "quotes, or give --delimiter, --skip-rows or --columns"
                )
            width = len(names)
        names = (names + [""] * width)[:width]
        rows = [row.fields for row in self.rows[self.first :] if len(row.fields) == self.width]
        for index, name in enumerate(names):
            if not name and any(fields[index].strip(PADDING) for fields in rows):
                names[index] = f"column_{index + 1}"
        return _distinct(names), clock_field

    def _some_row_has(self, width: int) -> bool:
        return any(len(row.fields) == width for row in self.rows[self.first :])


def _distinct(names: list[str]) -> tuple[str, ...]:
    taken, copies = set(names), Counter[str]()
    distinct = []
    for name in names:
        copies[name] += 1
        unique = name
        while name and copies[name] > 1 and (unique := f"{name}_{copies[name]}") in taken:
            copies[name] += 1
        distinct.append(unique)
    return tuple(distinct)
