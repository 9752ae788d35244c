"""Finding the delimiter and the header in the head of a text file."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import takewhile

from ewabeam.errors import DataError, UsageError
from ewabeam_jobs.formats import limits
from ewabeam_jobs.formats.blocks import Position
from ewabeam_jobs.formats.delimited.reader import ONE_COLUMN, SPACES, Dialect
from ewabeam_jobs.formats.numbers import SWITCHES, is_missing
from ewabeam_jobs.formats.options import ReadOptions
from ewabeam_jobs.formats.rows import NoRows
from ewabeam_jobs.formats.texts import PADDING, folded
from ewabeam_jobs.formats.values import unit_of
from ewabeam_jobs.inference.grid import JUDGED_CELLS, TEXT, TIME, TYPED, Grid, Row, kind_of

TIME_WORD = re.compile(
    r"time|date|stamp|epoch|datum|zeit|fecha|created|recorded|(^|[^a-z])(ts|dt|at)$", re.I
)
_DELIMITERS = ("\t", ";", ",", "|", SPACES, ONE_COLUMN)  # ties go to the earlier
_SPACED_DECIMALS = re.compile(
    r"(?=[^,]{0,200},)([^,]*\dZ?|\d[-\d./]{7}[^,]*)(\s++[-+]?\d++,\d++(\s++[^,\s]++(?!,))*)+\s*"
)
_HEADER_ROWS = 100
_UNIT_ROWS = 4
_SMALL_TABLE_ROWS = 3


def sniff(
    lines: list[str], source: str, options: ReadOptions, known: Sequence[str] = ()
) -> Dialect:
    """The dialect of `lines`, with `start.offset` left at 0. `known` are names to expect."""
    if options.skip_rows:
        lines = [""] * min(options.skip_rows, len(lines)) + lines[options.skip_rows :]
    delimiters = [options.delimiter] if options.delimiter else _DELIMITERS
    present = [d for d in delimiters if d == delimiters[-1] or any(d in line for line in lines)]
    candidates = [_Candidate(lines, delimiter, known, options) for delimiter in present]
    best = max(candidates, key=_Candidate.score)
    bare = [found for other in candidates if (found := other.is_only_a_header()) is not None]
    if not best.body or (bare and all(bare)):
        raise NoRows(f"{source} holds no rows of data")
    if best.delimiter == "," and not options.delimiter and best.splits_decimals():
        if best.kinds[0] == TIME:
            raise UsageError(
                f"the commas of {source} could part fields or be decimal marks: "
                "give --delimiter space or --delimiter comma"
            )
        best = _Candidate(lines, SPACES, known, options)
    limits.check_columns(best.width, source)
    return best.dialect(source)


class _Candidate(Grid):
    def __init__(
        self, lines: list[str], delimiter: str, known: Sequence[str], options: ReadOptions
    ) -> None:
        super().__init__(lines, delimiter, options.missing)
        wanted = {folded(name) for name in known or options.named_columns()}
        self.wanted, self.options = wanted, options
        if known:  # a later file may lack some
            held = (wanted & set(map(folded, self._names(row))) for row in self.rows[:_HEADER_ROWS])
            most = max(held, key=len, default=wanted)
            self.wanted = most if len(most) > 1 else wanted

    def score(self) -> float:
        """How much the file looks like a table under this delimiter."""
        if not self.body or (self.width == 1 and self.delimiter != ONE_COLUMN):
            return -1
        if self.width == 1 and self._hides_columns():
            return 0
        if self.width == 1 and unit_of([row.cells[0] for row in self.body]):
            return 2  # the space before a unit parts no fields
        typed = sum(row.typed for row in self.body) / len(self.body) / min(self.width, JUDGED_CELLS)
        if not typed or self.width > limits.COLUMNS:
            return typed + 0.01 * (self.width > 1)
        score = self.regularity * (1 + typed)
        if header := self.header:
            ends_early = self.delimiter != SPACES and len(header.fields) > self.width > 1
            score += 0.6 * (self._fits(header) or ends_early)
            score += bool(self.wanted) and self._has_wanted(header)
        if self.delimiter != SPACES:
            return score
        # Spaces split every date from its clock, so they must win clearly.
        texts = ("".join(c for c in row.cells if kind_of(c) == TEXT) for row in self.body)
        return score - 0.55 - all(re.search("[,;|]", text) for text in texts)

    def _hides_columns(self) -> bool:
        """In 13:05:09,20, or in 1710507900,20 under ts,temp, the 20 is a reading of its own."""
        if self.header and "\t" in self.header.cells[0]:
            return True
        if "," not in self.body[0].cells[0]:
            return False
        return self.kinds == [TIME] or bool(self.header and re.search(r",\S", self.header.cells[0]))

    def splits_decimals(self) -> bool:
        """As in 1700000000 4,5, with no header whose commas say otherwise."""
        named = self.header and len(self.header.fields) > 1
        texts = (",".join(row.fields) for row in self.body)
        return not named and all(map(_SPACED_DECIMALS.fullmatch, texts))

    def is_only_a_header(self) -> bool | None:
        """As in a logger's new file. None where this delimiter does not show the header."""
        if len(self.rows) > _HEADER_ROWS or self.width > limits.COLUMNS:
            return False
        if (header := next(filter(self._has_wanted, self.rows), None)) is None:
            return None
        rows = [row for row in self.rows if row is not header or not self.wanted]
        below = [row for row in rows if row.start >= header.start]
        above = [row for row in rows if row.start < header.start and row.typed]
        alike = sum(len(row.fields) == len(header.fields) for row in above)
        if alike > 1 or len(below) > _UNIT_ROWS or any(row.typed for row in below):
            return False
        cells = [cell for row in below for cell in row.cells if cell]
        return not any(map(self._could_be_reading, cells))

    def _could_be_reading(self, cell: str) -> bool:
        is_word = is_missing(cell, self.markers) or folded(cell) in SWITCHES
        return is_word or re.match(r"\W?\d", cell) is not None

    def _names(self, row: Row) -> list[str]:
        names = [" ".join(cell.split()) if "\n" in cell else cell for cell in row.cells]
        if row.is_comment and (len(names) > self.width or names[0] != "#"):
            names[0] = names[0].lstrip("# ")
            return names[1:] if self.delimiter == SPACES and not names[0] else names
        return names

    def _has_wanted(self, row: Row) -> bool:
        return self.wanted <= set(map(folded, self._names(row)[: limits.COLUMNS]))

    def _fits(self, row: Row) -> bool:
        """Has it as many names as the data has columns?"""
        names = self._names(row)
        if len(names) >= self.used:
            return not any(names[self.width :])
        return len(names) == self.width - 1 and bool(self.clock_field() or self.has_row_numbers())

    @cached_property
    def header(self) -> Row | None:
        above = self.rows[: self.first]
        # A small table above the real one may be just as wide, and hold numbers too.
        after = self.rows[self.first + 1 : self.first + 1 + _SMALL_TABLE_ROWS]
        if self.wanted:
            nearest = [self.rows[self.first], *reversed(above), *after]
            if named := next(filter(self._has_wanted, nearest), None):
                return named
        if self.options.skip_rows is not None:
            return above[0] if above else None
        if above and (second := next(filter(self._names_many_numbers, after), None)):
            return second if second.cells != above[-1].cells else above[-1]
        if self.options.columns:
            above = [row for row in above if not row.is_comment]
        roughly = [row for row in above if 2 * len(row.fields) > self.width]
        for rows in (list(filter(self._fits, above)), roughly):
            if run := self._last_run_of_names(rows):
                return max(run, key=self._merit)
            for row in reversed(rows):
                if any(cell[:1].isalpha() for cell in self.cells_under(row, TIME)):
                    return row  # such as: date, 10, 20, 50
        return None

    def _names_many_numbers(self, row: Row) -> bool:
        words = {cell for cell in self.cells_under(row, *TYPED) if kind_of(cell) == TEXT}
        many = len(words) == sum(kind in TYPED for kind in self.kinds) >= 4
        return many and self._fits(row) and not self.resembles_data(row)

    def _last_run_of_names(self, rows: list[Row]) -> list[Row]:
        """The neighbouring rows without numbers that stand closest above the data."""
        run: list[Row] = []
        for row in reversed(rows):
            if run and (row.typed or row.end < run[0].start - 1):
                break
            if not row.typed and not self.resembles_data(row):
                run.insert(0, row)
        return [row for row in run if 2 * sum(map(bool, row.cells)) >= self.used]

    def _merit(self, row: Row) -> tuple[int, bool, int, bool]:
        names = self._names(row)
        return (
            len(self.wanted & set(map(folded, names))),
            any(map(TIME_WORD.search, self.cells_under(row, TIME))),
            len(set(filter(None, names))),
            not row.is_comment,
        )

    def _is_units(self, row: Row) -> bool:
        """In doubt it is data: then it is listed in the rejects, and not passed over."""
        if row.is_comment and len(row.fields) != self.width:
            return True
        damaged = any(re.match(r"\W?\d\d", cell) for cell in self.cells_under(row, *TYPED))
        keyed = TIME not in self.kinds and any(self.cells_under(row, TEXT)) and not row.is_comment
        damaged |= any(folded(cell) in SWITCHES for cell in row.cells)
        return not (row.typed or damaged or keyed or self.resembles_data(row))

    def _first_line_of_data(self) -> int:
        if header := self.header:
            below = (row for row in self.rows if row.start >= header.end)
            units = list(takewhile(self._is_units, below))
            few = sum(not row.is_comment for row in units) <= _UNIT_ROWS
            return units[-1].end if units and few else header.end
        found = (row for row in self.rows[: self.first] if not row.is_comment)
        found = (row for row in found if row.typed or self.resembles_data(row))
        return next(found, self.rows[self.first]).start

    def dialect(self, source: str) -> Dialect:
        names, clock_field = self._field_names(source)
        fields = [field for row in self.body for field in row.fields]
        is_short = any(names[self.width :]) and self.delimiter != SPACES
        return Dialect(
            self.delimiter,
            names,
            Position(0, self._first_line_of_data()),
            header_line=self.header.end if self.header else None,
            padded=sum(field != field.strip(" ") for field in fields) >= len(self.body) / 2,
            clock_field=clock_field,
            shortest=self.width if is_short else None,
        )

    def _field_names(self, source: str) -> tuple[tuple[str, ...], int | None]:
        names = list(self.options.columns)
        names = names or (self._names(self.header) if self.header else [""] * self.width)
        clock_field = self.clock_field() if len(names) == self.width - 1 else None
        if len(names) == self.width - 1 < self.used and not clock_field and self.has_row_numbers():
            names = ["", *names]
        width, data = self.width - bool(clock_field), self.rows[self.first :]
        some_full = any(len(row.fields) == len(names) for row in data)
        if any(names[width:]) and (some_full or self._may_end_early(names)):
            width = len(names)
        elif len(names) < self.used - bool(clock_field) or any(names[width:]):
            raise self._wrong_count(len(names), width, source)
        names = (names + [""] * width)[:width]
        rows = [row.fields for row in data if len(row.fields) == self.width]
        for index, name in enumerate(names[: self.width]):
            # Without a header, nothing but the rows to come tells a rare flag from a gap.
            inner = not self.header and any(names[:index]) and index < self.used - 1
            if not name and (inner or any(fields[index].strip(PADDING) for fields in rows)):
                names[index] = f"column_{index + 1}"
        return _distinct(names), clock_field

    def _may_end_early(self, names: list[str]) -> bool:
        """Loggers leave out the fields of rare events. But no name may have slipped sideways."""
        if self.delimiter == SPACES or self.options.columns or not self.header:
            return False
        # An unquoted "Time, UTC" or "Temp (in,out)" is one name that looks like two.
        spaced = {field.startswith(" ") for field in self.header.fields[1:] if field}
        split = len(spaced) > 1 or any(name.count("(") != name.count(")") for name in names)
        dated = [name for name, kind in zip(names, self.kinds, strict=False) if kind == TIME]
        slipped = any(map(TIME_WORD.search, names)) and not all(map(TIME_WORD.search, dated))
        slipped |= {"date", "time"} <= set(map(folded, names)) and len(dated) == 1
        needed = self.wanted & set(map(folded, names[self.width :]))
        return not (split or slipped or (needed and self.wanted != set(map(folded, names))))

    def _wrong_count(self, names: int, fields: int, source: str) -> Exception:
        counts = f"{names} columns, but the rows of {source} have {fields} fields"
        if self.options.columns or not self.header:
            return UsageError(f"--columns names {counts}")
        hint = "check for decimal commas without quotes, or " * (names < fields)
        hint += "give --delimiter, --skip-rows or --columns"
        return DataError(f"line {self.header.end} names {counts}: {hint}")


def _distinct(names: list[str]) -> tuple[str, ...]:
    """Every copy of a name is numbered, so that none is taken for the one that a user means."""
    counts, copies = Counter(names), Counter[str]()
    distinct = []
    for name in names:
        unique = name
        while name and counts[name] > 1 and unique in counts:
            copies[name] += 1
            unique = f"{name}_{copies[name]}"
        distinct.append(unique)
    return tuple(distinct)
