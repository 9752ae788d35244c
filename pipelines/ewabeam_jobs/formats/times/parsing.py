"""Time columns as nanoseconds, in a format that is already settled."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ewabeam.core.arrays import Numbers, binary_parts, empty, to_arrow, to_mask, to_numpy
from ewabeam.core.columns import is_number
from ewabeam.core.compiling import kernel
from ewabeam.durations import UNIT_NANOS
from ewabeam.state.naming import stored
from ewabeam_jobs.formats.fast_text.delimiters import number_cells
from ewabeam_jobs.formats.options import DAY, TIME_UNITS
from ewabeam_jobs.formats.texts import (
    as_text,
    is_blank,
    nulled,
    text_array,
    trimmed,
    try_cast,
    where,
)
from ewabeam_jobs.formats.times.patterns import FAMILIES, parse_pattern

ISO = "year-first"
_EXCEL_EPOCH_DAYS = 25569
_LIMIT = 9214646400 * 10**9  # the end of 2261; the start of 1678 is as far the other way
_ZERO, _POINT, _COMMA = b"0.,"
_RETRY_ROWS = 4096
_DATE_ALONE = r"^(\d+[-/.]\w+[-/.]\d+|\d{8})$"


@dataclass(frozen=True)
class TimeFormat:
    # For text: a family of patterns.py, or a strptime pattern.
    pattern: str | None = stored("pattern", None)
    unit: str | None = stored("unit", None)  # for numbers
    # The numbers give an order, but nothing shows their unit.
    assumed: bool = stored("assumed", False)
    floor: int | None = stored("floor", None)  # a smaller number must be in a coarser unit
    # The times name their offset from UTC, or count from the epoch.
    zoned: bool = stored("zoned", False)
    # The last column is a clock such as 930, to be padded to this width.
    clock_digits: int = stored("clock_digits", 0)
    example: str = stored("example", "")

    def describe(self) -> str:
        if self.assumed:
            return "plain numbers"
        if self.unit:
            return "spreadsheet days" if self.unit == "excel" else f"{self.unit} since 1970"
        return f"{self.pattern}, such as {self.example}" if self.pattern else "timestamps"


class Times(NamedTuple):
    nanos: Numbers
    unreadable: Numbers
    zoned: Numbers  # otherwise the nanoseconds are those of a wall clock


def parse_times(columns: Sequence[pa.Array], form: TimeFormat) -> Times:
    column = columns[0] if len(columns) == 1 else joined_text(columns, form.clock_digits)
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if is_stamp(column.type):
        return _from_stamps(column)
    if form.unit:
        return _from_numbers(column, form)
    cells, pattern = as_text(column), form.pattern or ISO
    date, _, clock = form.example.partition(" ")
    is_iso = pattern == ISO and re.match(r"$|\d{4}-\d\d-\d\d($|[T ]\d\d:)", form.example)
    if not is_iso and pattern in FAMILIES and clock and re.match(_DATE_ALONE, date):
        return _from_halves(cells, pattern)
    return _from_iso(cells, form.zoned) if pattern == ISO else _from_pattern(cells, pattern)


def is_stamp(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind) or pa.types.is_date(kind) or pa.types.is_duration(kind))


def joined_text(columns: Sequence[pa.Array], clock_digits: int = 0) -> pa.Array:
    """Several columns as one text. It is null where any of them is empty."""
    parts = [trimmed(as_text(column)) for column in columns]
    parts = [nulled(part, is_blank(part)) for part in parts]
    # Spreadsheets add a midnight to a date, and a data frame adds .0 to a whole number.
    parts = [_without(p, r"^(\d+)\.0$") if where(pc.ends_with(p, ".0")).any() else p for p in parts]
    if len(parts) > 1:
        parts[0] = _without(parts[0], r"^(.+)[ T]0?0:00(?::00(?:\.0+)?)?$")
        parts[-1] = pc.utf8_lpad(parts[-1], clock_digits, "0")
    return pc.binary_join_element_wise(*parts, text_array([" "])[0])


def _without(cells: pa.Array, pattern: str) -> pa.Array:
    distinct = cells.dictionary_encode()
    return pc.replace_substring_regex(distinct.dictionary, pattern, r"\1").take(distinct.indices)


def _scaled(ticks: Numbers, unreadable: Numbers, nanos_per_tick: int, zoned: bool) -> Times:
    most = _LIMIT // nanos_per_tick
    if len(ticks) and not -most <= ticks.min() <= ticks.max() <= most:
        unreadable = unreadable | (ticks < -most) | (ticks > most)
    if nanos_per_tick != 1:
        ticks = np.multiply(ticks, nanos_per_tick, out=empty(ticks.shape, np.int64))
    return Times(ticks, unreadable, np.full(len(ticks), zoned))


def _nulls(column: pa.Array) -> Numbers:
    return to_mask(column.is_null()) if column.null_count else np.zeros(len(column), np.bool_)


def _from_stamps(column: pa.Array) -> Times:
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("ms"))
    zoned = getattr(column.type, "tz", "elapsed") is not None
    return _scaled(to_numpy(column, np.int64), _nulls(column), UNIT_NANOS[column.type.unit], zoned)


def _from_iso(cells: pa.Array, zoned: bool) -> Times:
    if (stamps := try_cast(cells, pa.timestamp("ns", "UTC" if zoned else None))) is not None:
        return _from_stamps(stamps)
    if len(cells) <= _RETRY_ROWS:
        return _from_pattern(cells, ISO)
    starts = range(0, len(cells), _RETRY_ROWS)
    parts = [_from_iso(cells.slice(start, _RETRY_ROWS), zoned) for start in starts]
    return Times(*map(np.concatenate, zip(*parts, strict=True)))


def _from_pattern(cells: pa.Array, pattern: str) -> Times:
    nanos, readable, zoned = parse_pattern(trimmed(cells), pattern)
    return Times(nanos, ~readable, zoned)


def _from_halves(cells: pa.Array, family: str) -> Times:
    """Dates and clocks repeat far more often than whole times, so each is read only once."""
    halves = pc.split_pattern(cells, " ", max_splits=1)
    starts = to_numpy(halves.offsets, np.int32)[:-1]
    whole = where(pc.equal(pc.list_value_length(halves), to_arrow(np.array([2]))[0]))
    if not whole.any():
        return _from_pattern(cells, family)
    dates, clocks = (
        halves.values.take(to_arrow(np.where(whole, starts + half, 0))).dictionary_encode()
        for half in (0, 1)
    )
    days, real_day, _ = parse_pattern(dates.dictionary, family)
    real_day &= where(pc.match_substring_regex(dates.dictionary, _DATE_ALONE))
    within = _from_iso(pc.binary_replace_slice(clocks.dictionary, 0, 0, "1970-01-01 "), False)
    date, clock = (to_numpy(half.indices, np.int32) for half in (dates, clocks))
    nanos, zoned = days[date] + within.nanos[clock], within.zoned[clock]
    other = ~(whole & real_day[date]) | within.unreadable[clock]
    unreadable = np.zeros(len(cells), np.bool_)
    if other.any():
        rest = _from_pattern(cells.filter(to_arrow(other)), family)
        nanos[other], unreadable[other], zoned[other] = rest
    return Times(nanos, unreadable, zoned)


def _from_numbers(column: pa.Array, form: TimeFormat) -> Times:
    assert form.unit
    per_tick = TIME_UNITS[form.unit]
    whole = try_cast(column if is_number(column.type) else as_text(column), pa.int64())
    if whole is None:
        ticks, nulls, fraction = _plain_decimals(column) or _split_decimals(
            trimmed(as_text(column))
        )
    else:
        ticks, nulls, fraction = to_numpy(whole, np.int64), _nulls(whole), None
    if form.floor is not None:
        nulls = nulls | (ticks < form.floor)
    if form.unit == "excel":
        ticks = ticks - _EXCEL_EPOCH_DAYS
    times = _scaled(ticks, nulls, per_tick, zoned=form.unit != "excel")
    if fraction is None:
        return times
    step = UNIT_NANOS["ms"] if per_tick == DAY else 1  # a double holds a day's fraction no finer
    nanos = times.nanos + np.rint(fraction * (per_tick // step)).astype(np.int64) * step
    return times._replace(nanos=nanos)


def _plain_decimals(column: pa.Array) -> tuple[Numbers, Numbers, Numbers] | None:
    """`_split_decimals`, ten times as fast, for a column with nothing odd in it."""
    if column.null_count or column.type not in (pa.float64(), pa.string()):
        return None
    is_float = column.type == pa.float64()
    cells = number_cells(to_numpy(column, np.float64)) if is_float else column
    wholes, fractions = empty((len(cells),), np.int64), empty((len(cells),), np.float64)
    is_plain = _read_decimals(*binary_parts(cells), is_float, wholes, fractions)
    return (wholes, _nulls(column), fractions) if is_plain else None


@kernel
def _read_decimals(
    offsets: Numbers, data: Numbers, trailing: int, wholes: Numbers, fractions: Numbers
) -> bool:
    """False unless each cell, less its `trailing` bytes, is digits with at most one mark."""
    for row in range(len(wholes)):
        start, end = offsets[row], offsets[row + 1] - trailing
        mark, whole, number, scale = end, 0, 0, 1.0
        for at in range(start, end):
            byte = int(data[np.uint64(at)])
            if _ZERO <= byte <= _ZERO + 9:
                number, scale = 10 * number + (byte - _ZERO), 10.0 * scale
            elif mark == end and byte in (_POINT, _COMMA):
                mark, whole, number, scale = at, number, 0, 1.0
            else:
                return False
        if not 0 < mark - start <= 18 or end - mark > 16:  # so the division is of exact numbers
            return False
        wholes[row], fractions[row] = (number, 0.0) if mark == end else (whole, number / scale)
    return True


def _split_decimals(cells: pa.Array) -> tuple[Numbers, Numbers, Numbers]:
    """The whole part, what is unreadable, and the fraction: together they overfill a double."""
    if (
        scientific := where(pc.match_substring_regex(cells, r"^-?\d(\.\d+)?[eE][+-]?\d\d?$"))
    ).any():
        texts = cells.filter(to_arrow(scientific)).to_pylist()
        plain = text_array([f"{Decimal(text):f}" for text in texts])
        cells = pc.replace_with_mask(cells, to_arrow(scientific), plain)
    whole_part = r"(?P<whole>-?(?:[1-8]\d{18}|\d{1,18}))"
    matches = pc.extract_regex(cells, rf"^{whole_part}(?:[.,](?P<fraction>\d*))?$")
    whole, digits = matches.flatten()
    unreadable = to_mask(matches.is_null())
    fraction = pc.binary_replace_slice(digits, 0, 0, "0.").cast(pa.float64())
    sign = np.where(where(pc.starts_with(whole, "-")), -1, 1)
    return (
        np.where(unreadable, 0, to_numpy(whole.cast(pa.int64()), np.int64)),
        unreadable,
        np.where(unreadable, 0, to_numpy(fraction, np.float64)) * sign,
    )
