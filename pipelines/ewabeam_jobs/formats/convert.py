"""The one path from cells to typed rows, shared by files, standard input and messages."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ewabeam.core.arrays import Numbers, to_arrow, to_mask, to_numpy
from ewabeam.core.columns import TIME, is_number, outside, readings
from ewabeam.errors import DataError
from ewabeam.options import ALPHAS, WEIGHTS, Allowed
from ewabeam_jobs.formats.columns import aligned, columns_of, conformed, has_fractions
from ewabeam_jobs.formats.files import file_key
from ewabeam_jobs.formats.layout import Layout
from ewabeam_jobs.formats.long.melting import melted
from ewabeam_jobs.formats.nesting import objects_in
from ewabeam_jobs.formats.numbers import EITHER, looks_like_number, parse_number, parse_numbers
from ewabeam_jobs.formats.options import TIME_UNITS
from ewabeam_jobs.formats.printing import cell_texts
from ewabeam_jobs.formats.rows import Cells, Origin, Rows, as_numbers
from ewabeam_jobs.formats.texts import (
    as_text,
    content,
    folded,
    is_blank,
    listed,
    nulled,
    quoted,
    repeated,
    text_array,
    trimmed,
    where,
)
from ewabeam_jobs.formats.times.parsing import is_stamp, parse_times
from ewabeam_jobs.formats.times.unset import (
    FIRST_MONTH,
    YEAR_2000,
    in_first_month,
    is_historic,
    is_recent,
)
from ewabeam_jobs.formats.times.zones import instants
from ewabeam_jobs.formats.values import MARKERS, among, marked, without_unit

# For rows in the hour that repeats (their numbers, keys and wall times): is each after the change?
AreLater = Callable[[Numbers, Sequence[Hashable], Numbers], Numbers]

_TOTALS = r"(?i)^\s*(grand |sub-?)?(totals?|sum|summe|gesamt|average)\s*:?\s*$"


def to_rows(
    cells: Cells, layout: Layout, are_later: AreLater, added: dict[str, pa.Array] | None = None
) -> Rows:
    """`added` holds the columns that come from outside the cells, such as a message's key."""
    if layout.options.long:
        return melted(
            cells, layout, lambda wide, own: to_rows(cells, wide, are_later, (added or {}) | own)
        )
    given, others = _given(cells, layout, added or {})
    return _Conversion(cells, layout, are_later, given, others).rows()


def to_rows_together(parts: Sequence[Cells], layout: Layout) -> Rows | None:
    """Small tables in one go. None if they differ, or if a row's own source matters."""

    def refuse(*_: object) -> Numbers:
        raise DataError("a time lies in the hour that repeats")

    if layout.options.long or any(cells.raw for cells in parts):
        return None
    try:
        each, others = zip(*(_given(cells, layout, {}) for cells in parts), strict=True)
        given = {name: pa.concat_arrays([columns[name] for columns in each]) for name in each[0]}
        whole = Cells(batch := pa.record_batch(given), "", range(len(batch)))
        rows = _Conversion(whole, layout, refuse, given, frozenset().union(*others)).rows()
    except (pa.ArrowInvalid, DataError):
        return None
    origins = [Origin(cells.source, cells.numbers, cells.unit) for cells in parts]
    size = sum(cells.bytes_read for cells in parts)
    return None if rows.rejects else replace(rows, origins=origins, bytes_read=size)


def _given(
    cells: Cells, layout: Layout, added: dict[str, pa.Array]
) -> tuple[dict[str, pa.Array], frozenset[str]]:
    """The layout's columns, null where the source lacks them, and the names of its others."""
    given, others = aligned(cells, layout.input_names)
    count = cells.batch.num_rows
    if len(given) < len(layout.input_names):
        given |= objects_in(layout.schema, columns_of(cells)) if cells.raw else {}
        if lacking := layout.lacking(given):
            raise DataError(
                f"{cells.source} lacks the column {listed(lacking)}; "
                f"it has {listed([*given, *others])}"
            )
        kind = pa.string() if cells.raw else pa.null()
        given = {name: given.get(name, pa.nulls(count, kind)) for name in layout.input_names}
    if layout.source_key and layout.source_key not in added:
        given[layout.source_key] = repeated(file_key(cells.source), count)
    return given | added, frozenset() if layout.options.keep else cells.new_fields.union(others)


class _Conversion:
    def __init__(
        self,
        cells: Cells,
        layout: Layout,
        are_later: AreLater,
        given: dict[str, pa.Array],
        others: frozenset[str],
    ) -> None:
        self.cells, self.layout, self.are_later = cells, layout, are_later
        self.count = cells.batch.num_rows
        self.given, self.columns = given, dict(given)
        self.dropped: dict[int, Callable[[int], str]] = {}  # rejected alone, with the reason
        self.flawed: dict[int, list[str]] = {}  # rows that stay, with a cell emptied
        self.unreadable: dict[str, Numbers] = {}
        self.early: set[int] = set()
        self.others, self.outgrown = others, set[str]()

    def rows(self) -> Rows:
        layout = self.layout
        for name in layout.key:
            self._read_key(name)
        if layout.time:
            self._read_time()
        elif self.cells.separated:
            self._drop_totals()
        for name in dict.fromkeys((*layout.value, *layout.against, *layout.weight_column)):
            self._read_value(name)
        for name in layout.alpha_column:
            self.columns[name] = self._numbers(name)
        self._keep_valid()
        for name in layout.alpha_column:
            self._keep_allowed(name, ALPHAS)
        for name in layout.weight_column:
            self._keep_allowed(name, WEIGHTS)
        if self.cells.separated and (self.dropped or self.flawed):
            self._drop_headers()
        arrays = [self._in_type(field) for field in layout.schema]
        return self._sorted_out(pa.RecordBatch.from_arrays(arrays, schema=layout.schema))

    def _cell(self, name: str, row: int) -> str:
        return quoted(as_text(self.given[name].slice(row, 1))[0].as_py() or "")

    def _drop(self, mask: Numbers, reason: Callable[[int], str]) -> None:
        for row in np.flatnonzero(mask).tolist():
            self.dropped.setdefault(row, reason)

    def _flag(self, rows: Numbers, name: str, fault: str) -> None:
        if not len(rows):
            return
        cells = as_text(self.given[name].take(to_arrow(rows))).to_pylist()
        for row, cell in zip(rows.tolist(), cells, strict=True):
            self.flawed.setdefault(row, []).append(
                f"{quoted(cell or '')} in {quoted(name)} {fault}"
            )

    def _read_key(self, name: str) -> None:
        keys, kind = self.given[name], self.layout.schema.field(name).type
        is_text = kind == pa.string() or pa.types.is_dictionary(kind)
        if is_text and keys.type == pa.float64():  # a whole number, which 1e+10 would misspell
            whole = keys.cast(pa.int64(), safe=False)
            is_whole = pc.equal(whole.cast(pa.float64(), safe=False), keys)
            keys = nulled(pc.if_else(is_whole, as_text(whole), as_text(keys)), is_blank(keys))
        absent = None
        if self.cells.raw and keys.type == pa.string():
            keys = trimmed(keys)
            if content(keys).max(initial=0) > 127:
                keys = pc.utf8_normalize(keys, "NFC")  # macOS stores accents apart
            absent = is_blank(keys)
        elif keys.null_count or pa.types.is_floating(keys.type):
            absent = is_blank(keys) if keys.type != pa.string() else to_mask(keys.is_null())
        elif pa.types.is_dictionary(keys.type) and keys.dictionary.null_count:
            absent = to_mask(keys.dictionary_decode().is_null())
        if absent is not None and absent.any():
            if len(self.layout.key) > 1 and is_text:
                keys = nulled(as_text(keys), absent).fill_null(text_array([""])[0])
            else:
                self._drop(absent, lambda _: f"its key {quoted(name)} is empty")
                self.outgrown.update([name] if len(self.layout.key) > 1 else [])
        self.columns[name] = keys

    def _read_time(self) -> None:
        layout, form = self.layout, self.layout.time_format
        assert form
        columns = [self.given[name] for name in layout.time]
        nanos, unreadable, zoned = parse_times(columns, form)
        self._drop(unreadable, self._why_no_time)
        if not zoned.all() and (zone := layout.options.timezone):
            nanos = self._in_zone(nanos, ~(zoned | unreadable), zone)
        elif form.zoned and not is_stamp(columns[0].type):
            reason = "its time names no offset from UTC as the others do; give --timezone"
            self._drop(~zoned, lambda _: reason)
        self._drop_early(nanos, unreadable)
        self.columns[TIME] = to_arrow(nanos)
        kind = layout.schema.field(layout.time[0]).type
        if len(columns) == 1 and pa.types.is_timestamp(kind) and not is_stamp(columns[0].type):
            self.columns[layout.time[0]] = to_arrow(nanos, unreadable).view(pa.timestamp("ns"))
        elif layout.written_unit:
            whole, rest = np.divmod(nanos, step := TIME_UNITS[layout.written_unit])
            ticks = whole + rest / step if pa.types.is_floating(kind) else whole
            self.columns[layout.time[0]] = to_arrow(ticks, unreadable)

    def _drop_early(self, nanos: Numbers, unreadable: Numbers) -> None:
        layout = self.layout
        if (earliest := layout.options.earliest()) is not None:
            early = nanos < earliest
            reason = f"its time is before --since {layout.options.since}"
        elif (
            layout.time_is_counter
            or layout.arrival
            or nanos.min(initial=YEAR_2000) >= FIRST_MONTH[1]
        ):
            return
        else:
            times = nanos[~unreadable]
            is_unset = not is_historic(times) if layout.recent else is_recent(times)
            early = in_first_month(nanos) & is_unset
            reason = "its time lies in January 1970: its clock was not set"
        self.early = set(np.flatnonzero(early).tolist()) - self.dropped.keys()
        self._drop(early, lambda _: reason)

    def _why_no_time(self, row: int) -> str:
        assert self.layout.time_format
        cells = [self._cell(name, row) for name in self.layout.time]
        if cells == ["''"]:
            return f"its time {quoted(self.layout.time[0])} is empty"
        form = self.layout.time_format.describe()
        return f"its time {' '.join(cells)} is unreadable or out of range (expected {form})"

    def _in_zone(self, nanos: Numbers, wall: Numbers, zone: str) -> Numbers:
        earlier, later, skipped = instants(np.where(wall, nanos, 0), zone)
        self._drop(skipped, lambda _: f"its time does not exist in {zone}: the clocks skipped it")
        twice = np.flatnonzero((earlier != later) & ~skipped)
        result = np.where(wall, earlier, nanos)
        if len(twice):
            parts = [
                self.columns[name].take(to_arrow(twice)).to_pylist() for name in self.layout.key
            ]
            keys = list(zip(*parts, strict=True)) or [()] * len(twice)
            after = twice[self.are_later(as_numbers(self.cells.numbers)[twice], keys, nanos[twice])]
            result[after] = later[after]
        return result

    def _drop_totals(self) -> None:
        """Without a time, nothing else sets a row of totals or a blank row apart from readings."""
        columns = self.cells.batch.columns
        if self.cells.batch.schema.names[0] not in self.layout.key:
            totals = where(pc.match_substring_regex(columns[0], _TOTALS))
            self._drop(totals, lambda _: "it holds totals, not a reading")
        self._drop(self._blank_rows(), lambda _: "")

    def _drop_headers(self) -> None:
        """Files that were joined repeat their header, which must then be the same."""
        names = list(map(folded, self.cells.batch.schema.names))
        rows = np.array(sorted(self.dropped.keys() | self.flawed.keys()))
        firsts = self.cells.batch.column(0).take(to_arrow(rows)).to_pylist()
        for row, first in zip(rows.tolist(), firsts, strict=True):
            if folded(first[:200]) not in names:
                continue
            cells = [folded(column[row].as_py()) for column in self.cells.batch.columns]
            if cells == names:
                self.dropped[row] = lambda _: "it repeats the header"
            elif sorted(cells) == sorted(names):
                place = f"{self.cells.source}, line {self.cells.numbers[row]}"
                raise DataError(
                    f"{place}: a second header reorders the columns; split the file there"
                )

    def _blank_rows(self) -> Numbers:
        blank = np.ones(self.count, np.bool_)
        for column in self.cells.batch.columns:
            if blank.any():
                blank &= is_blank(trimmed(column) if column.type == pa.string() else column)
        return blank

    def _numbers(self, name: str, quietly: bool = False) -> pa.Array:
        column, markers = self.given[name], self.layout.options.missing
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        if is_number(column.type) or column.type in (pa.bool_(), pa.null()):
            if column.type != pa.float64():
                plain = readings(pa.RecordBatch.from_arrays([column], [name]), name)
                column = to_arrow(plain, to_mask(column.is_null()))
        else:
            text, _ = conformed(column, pa.field(name, pa.string()), self.cells.source)
            if unit := dict(self.layout.units).get(name):
                text = without_unit(text, unit)
            column, rows = parse_numbers(text, self.layout.decimal, markers)
            if not quietly:
                self.unreadable[name] = rows
                self._flag_unreadable(text, rows, name)
        # Text spells "no reading" in many ways, and all of them come out the same.
        return nulled(column, np.isnan(to_numpy(column, np.float64))) if self.cells.raw else column

    def _flag_unreadable(self, text: pa.Array, rows: Numbers, name: str) -> None:
        cells = text.take(to_arrow(rows)).to_pylist() if len(rows) else []
        unit = dict(self.layout.units).get(name)
        other_mark = np.array([looks_like_number(cell) for cell in cells], np.bool_)
        self._flag(rows[~other_mark], name, "is not a number" + (f" in {unit}" if unit else ""))
        self._flag(rows[other_mark], name, "needs --decimal: its marks differ from the others'")

    def _read_value(self, name: str) -> None:
        column, layout, held_as = self._numbers(name), self.layout, self.given[name].type
        for text in layout.options.missing:
            number = parse_number(text, EITHER)
            if (
                number := parse_number(text, layout.decimal) if number is None else number
            ) is not None:
                column = nulled(column, marked(column, [number], held_as))
        if np.fmin.reduce(to_numpy(column, np.float64), initial=0) <= max(MARKERS):
            ranges = [(low, high) for judged, low, high in layout.valid if judged == name]
            markers = [m for m in MARKERS if not any(low <= m <= high for low, high in ranges)]
            found = marked(column, markers, held_as)
            self._flag(np.flatnonzero(found), name, "is a logger's marker for no reading")
            column = nulled(column, found)
        self.columns[name] = column

    def _keep_valid(self) -> None:
        for name, low, high in self.layout.valid:
            own = name in self.layout.numeric_inputs
            column = self.columns[name] if own else self._numbers(name, quietly=True)
            numbers = to_numpy(column, np.float64)
            inside = (numbers >= low) & (numbers <= high) & to_mask(column.is_valid())
            self._refuse_readings(~inside, name, f"is outside --valid {low:g}:{high:g}")
        for name, allowed in self.layout.allowed:
            inside = among(self.columns[name], allowed)
            self._refuse_readings(~inside, name, f"is outside --valid {','.join(allowed)}")

    def _keep_allowed(self, name: str, allowed: Allowed) -> None:
        numbers = readings(pa.RecordBatch.from_arrays([self.columns[name]], [name]), name)
        if (bad := outside(numbers, allowed)) is not None:
            self._refuse_readings(bad, name, f"is no {allowed.noun}: it must be {allowed.words}")

    def _refuse_readings(self, bad: Numbers, name: str, fault: str) -> None:
        """A reading that is `bad` costs only itself; any other cell costs its row's readings."""
        if not bad.any():
            return
        layout = self.layout
        refused = [name] if name in (*layout.value, *layout.against) else layout.value
        bad = bad & ~np.all([is_blank(self.columns[value]) for value in refused], axis=0)
        self._flag(np.flatnonzero(bad), name, fault)
        for value in refused:
            self.columns[value] = nulled(self.columns[value], bad)

    def _in_type(self, field: pa.Field) -> pa.Array:
        cells = self.cells
        column, lost = conformed(self.columns[field.name], field, cells.source, bool(cells.raw))
        if field.name in self.layout.key and len(lost):
            reason = f"its key {quoted(field.name)} is not {field.type}, as the others are"
            self._drop(np.isin(np.arange(self.count), lost), lambda _: reason)
        if not len(lost):
            return column
        given = self.columns[field.name]
        if pa.types.is_timestamp(field.type) or has_fractions(given.take(to_arrow(lost))):
            self.outgrown.add(field.name)
        if pa.types.is_timestamp(field.type):
            return column
        if (field.name,) == self.layout.time and (form := self.layout.time_format) and form.unit:
            ticks = to_numpy(self.columns[TIME], np.int64) // TIME_UNITS[form.unit]
            return to_arrow(ticks).cast(field.type, safe=False)
        if pa.types.is_nested(given.type):
            self.given[field.name] = cell_texts(given).cast(pa.string())
        self._flag(lost, field.name, f"does not fit the column's type, {field.type}")
        return column

    def _sorted_out(self, batch: pa.RecordBatch) -> Rows:
        cells, numbers = self.cells, self.cells.numbers
        rejects = list(cells.rejects)
        for row, reasons in self.flawed.items():
            if row not in self.dropped:
                rejects.append(cells.reject(row, "; ".join(reasons), kept=True))
        unreadable = {name: len(rows) for name, rows in self.unreadable.items() if len(rows)}
        if self.dropped:
            blank = self._blank_rows() if cells.separated else np.zeros(self.count, np.bool_)
            rejects += [
                cells.reject(row, why(row), early=row in self.early)
                for row, why in self.dropped.items()
                if not blank[row]
            ]
            keep = np.ones(self.count, np.bool_)
            keep[list(self.dropped)] = False
            batch, numbers = batch.filter(to_arrow(keep)), as_numbers(numbers)[keep]
            unreadable = {name: int(keep[self.unreadable[name]].sum()) for name in unreadable}
        rejects.sort(key=lambda reject: reject.number)
        origin = Origin(cells.source, numbers, cells.unit)
        return Rows(
            batch,
            [origin],
            rejects,
            cells.bytes_read,
            unreadable,
            self.others,
            frozenset(self.outgrown),
        )
