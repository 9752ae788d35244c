"""Which columns hold the time, and in what format."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ewabeam.core.arrays import Numbers, to_arrow, to_numpy
from ewabeam.core.columns import is_number, is_text
from ewabeam.durations import SECOND, UNIT_NANOS
from ewabeam.errors import DataError, UsageError
from ewabeam_jobs.formats.layout import Layout
from ewabeam_jobs.formats.numbers import is_missing, parse_numbers
from ewabeam_jobs.formats.options import DAY, ReadOptions
from ewabeam_jobs.formats.rows import TooFewRows
from ewabeam_jobs.formats.texts import as_text, folded, is_blank, listed, quoted, trimmed, where
from ewabeam_jobs.formats.times.parsing import ISO, TimeFormat, is_stamp, joined_text, parse_times
from ewabeam_jobs.formats.times.patterns import (
    CLOCK_ALONE,
    FAMILIES,
    SHIFTING_ZONE,
    looks_like_time,
    parse_pattern,
)
from ewabeam_jobs.formats.times.unset import YEAR_2000, in_first_month
from ewabeam_jobs.inference.dialect import TIME_WORD

_DAY_OF_YEAR = "doy|jday|day.?of.?year"
_PARTS = [
    re.compile(names)
    for names in (
        "year|yr|yyyy|yy|jahr|année|annee|año|ano|anno",
        "month|mon|mo|monat|mois|mes|mese",
        f"day|dd|dy|tag|jour|día|dia|giorno|{_DAY_OF_YEAR}",
        "hour|hr|hh|hhmm|stunde|heure|hora|ora",
        "minute|min|mn|minuto",
        "second|sec|ss|sekunde",
    )
]
_TIME_NAMES = re.compile(
    r"(unix.?|event.?)?(ts|time|time.?stamp|date|date.?time|epoch|yyyymmdd.*)(.?\(?[mun]?s\)?)?"
    r"|datum|zeitstempel|fecha"
)
_DATE_AND_CLOCK = re.compile(r"\W?\d{1,4}[-/. ]+\w+[-/. ]+\d{1,4}\D{1,3}\d\d?:\d\d\S*( \S+)?")
_DAY_ALONE = r"^(\d{8}|\w+[-/. ]\w+[-/. ]\d+)$"
_HALF_DAY_CLOCK = r"(^|[ T])(0?[1-9]|1[0-2])(:\d\d){1,2}$"
_WALL_CLOCK = r"(^|[ T])\d\d?(:\d\d){1,2}$"
_UPTIME = 1e8
NO_TIME = "the only one has no time; if none will, give --no-time"
_ROWS_WITHOUT_TIME = 10
_EPOCH_SECONDS = (3e8, 4.2e9)  # 1979 to 2103


class AmbiguousTimes(UsageError):
    """More rows might settle the format."""


def find_time_columns(sample: Mapping[str, pa.Array]) -> tuple[str, ...]:
    """The only time column, a date with its clock, or year, month and day; else none."""
    kinds = {name: kind for name, column in sample.items() if (kind := _time_kind(name, column))}
    if sorted(kinds.values()) == ["clock", "date"]:
        date, clock = sorted(kinds, key=lambda name: kinds[name] == "clock")
        dates, clocks = (as_text(sample[name][:1000]).to_pylist() for name in (date, clock))
        pairs = [(d, c.strip()) for d, c in zip(dates, clocks, strict=True) if c and d]
        repeats = all(c in d for d, c in pairs) and any(c.strip("0:.") for _, c in pairs)
        return (date,) if repeats else (date, clock)
    if len(kinds) > 1:
        raise UsageError(f"{listed(list(kinds))} all hold times: give --time, or --no-time")
    if "date" in kinds.values() or "number" in kinds.values():
        days = pc.match_substring_regex(_filled(sample[next(iter(kinds))][:1000]), _DAY_ALONE)
        return (*kinds, *(_named_parts(sample, _PARTS[3:]) if where(days).all() else ()))
    if not kinds and len(sample) > 1 and _is_unnamed_time(sample.get("column_1")):
        return ("column_1",)
    parts = _named_parts(sample, _PARTS)
    return (*parts, *kinds) if len(parts) > 1 else tuple(kinds)


def _is_unnamed_time(column: pa.Array | None) -> bool:
    """Epochs of this century that keep rising, at the start of rows with no header."""
    if column is None or column.type != pa.string():
        return False
    if (sizes := _sizes(_filled(column[:1000]))) is None or not (unit := _epoch_unit(sizes)):
        return False
    steps = np.diff(sizes)
    recent = np.median(sizes) * UNIT_NANOS[unit] >= YEAR_2000
    return bool(recent and (steps > 0).sum() > 10 * (steps < 0).sum())


def with_qualifier(names: tuple[str, ...], sample: Mapping[str, pa.Array]) -> tuple[str, ...]:
    """The time's columns, and the next one if it holds their AM and PM, or their EST and EDT."""
    following = dict(pairwise(sample)).get(names[-1]) if names else None
    if following is None or following in names or sample[following].type != pa.string():
        return names

    def mostly(name: str, pattern: str, share: float) -> bool:
        found = where(pc.match_substring_regex(_filled(sample[name]), pattern))
        return bool(found.sum() > share * len(found))

    if re.search("tz|zone", folded(following)) and mostly(following, SHIFTING_ZONE, 0.9):
        is_clock = sample[names[-1]].type == pa.string() and mostly(names[-1], _WALL_CLOCK, 0.9)
    else:
        # Beside a bare date or a 24-hour clock, AM and PM are only a label.
        halves = mostly(following, r"(?i)^[ap]\.?m\.?$", 0.5)
        is_clock = halves and mostly(names[-1], _HALF_DAY_CLOCK, 0.9)
    return (*names, following) if is_clock else names


def _named_parts(sample: Mapping[str, pa.Array], wanted: Sequence[re.Pattern[str]]) -> list[str]:
    present = set(map(folded, sample))
    # These words name a part of the time only in the right company.
    others = {"tag": "monat" not in present, "min": "max" in present}
    parts: list[str] = []
    for part in wanted:
        names = [n for n in sample if part.fullmatch(folded(n)) and not others.get(folded(n))]
        if parts and not names and part in (_PARTS[1], _PARTS[4]) and present & {"dd", "hh"}:
            following = dict(pairwise(sample)).get(parts[-1], "")
            # MM is the month after a year, and the minute after an hour.
            names = [following] if re.fullmatch(r"mm(_\d)?", folded(following)) else []
        if part is _PARTS[1] and not names and any(map(_is_day_of_year, sample)):
            continue
        if part is _PARTS[2]:
            names = [name for name in names if _is_day_of_year(name) == (len(parts) == 1)]
        if len(names) != 1:
            break
        parts += names
    return parts


def _is_day_of_year(name: str) -> bool:
    return re.fullmatch(_DAY_OF_YEAR, folded(name)) is not None


def _filled(column: pa.Array) -> pa.Array:
    cells = trimmed(as_text(column))
    return cells.filter(to_arrow(~is_blank(cells)))


def _time_kind(name: str, column: pa.Array) -> str | None:
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return "date"
    if not (is_text(kind) or is_number(kind) or pa.types.is_time(kind)):
        return None
    cells = _filled(column.slice(0, 1000))
    named = _TIME_NAMES.fullmatch(folded(name)) is not None
    hinted = named or TIME_WORD.search(name) is not None or folded(name) == "t"
    if is_number(kind) and not hinted:
        return None
    texts = [text for text in cells[:: len(cells) // 20 + 1].to_pylist() if not is_missing(text)]
    if (sizes := _sizes(cells)) is not None:
        dated = hinted and (_epoch_unit(sizes) or _is_compact(cells))
        return "number" if named or dated else None
    if 2 * sum(map(looks_like_time, texts)) > len(texts):
        dates = max(parse_pattern(cells, family)[1].mean() for family in FAMILIES)
        if dates < 0.9 and all(map(CLOCK_ALONE.fullmatch, texts[:3])):
            return "clock"
        # 1.2.10 is more likely a version than a date.
        if dates > 0.5 and (hinted or re.search(r"\d{4}|[:/a-zA-Z]", texts[0])):
            return "date"
    # Times in a form that is not known are to be refused: row order would be a guess.
    shaped = all(len(text) < 80 and _DATE_AND_CLOCK.fullmatch(text) for text in texts)
    return "date" if texts and (named or shaped) else None


def in_reading_order(names: Sequence[str], sample: Mapping[str, pa.Array]) -> tuple[str, ...]:
    """Year before month before day, and a date before its clock."""
    ranks = [[i for i, p in enumerate(_PARTS) if p.fullmatch(folded(name))] for name in names]
    if all(ranks):
        return tuple(name for _, name in sorted(zip(ranks, names, strict=True)))
    if len(names) == 2 and _time_kind("", sample[names[0]]) == "clock":
        return names[1], names[0]
    return tuple(names)


def settle_format(
    names: Sequence[str],
    columns: Sequence[pa.Array],
    options: ReadOptions,
    everything: Callable[[], Iterator[Sequence[pa.Array]]],
    earlier: TimeFormat | None = None,
) -> TimeFormat:
    """`everything` gives the whole of the columns, and is read only while the sample is unclear."""
    if len(columns) == 1 and is_stamp(columns[0].type):
        return TimeFormat()
    if any(pa.types.is_nested(column.type) for column in columns):
        raise DataError(f"{listed(names)} holds {columns[0].type}, not times")
    digits = _clock_digits(names, columns)
    cells = _filled(joined_text(columns, digits) if len(columns) > 1 else columns[0])
    if not len(cells):
        kind = TooFewRows if len(columns[0]) < _ROWS_WITHOUT_TIME else DataError
        raise kind(f"the time {listed(names)} is empty: give another --time, or --no-time")
    if options.time_unit or options.time_format == "%s":
        form = TimeFormat(unit=options.time_unit or "s", zoned=options.time_unit != "excel")
    elif options.time_format:
        form = TimeFormat(ISO if options.time_format.lower() == "iso" else options.time_format)
    elif earlier and (earlier.pattern or earlier.unit) and _readable(cells, earlier).mean() > 0.5:
        return earlier
    elif (sizes := _sizes(cells)) is not None:
        form = TimeFormat("compact") if _is_compact(cells) else _number_format(sizes)
    elif len(names) > 1 and _is_day_of_year(names[1]):
        clock = [" %H%M" + "%S" * (digits == 6)] if digits else [" %H", " %M", " %S"]
        form = TimeFormat("%Y %j" + "".join(clock[: len(names) - 2]))
    else:
        whole = (_filled(joined_text(parts, digits)) for parts in everything())
        form = TimeFormat(_family(names, cells, whole))
    times = parse_times([cells], form)
    readable = ~times.unreadable
    if readable.mean() < (0.95 if digits else 0.5):
        raise _unreadable(names, cells[int(readable.argmin())].as_py(), options)
    zoned = times.zoned[readable].mean() >= 0.5
    example = cells[int(readable.argmax())].as_py()
    return replace(form, zoned=bool(zoned), clock_digits=digits, example=example)


def _readable(cells: pa.Array, form: TimeFormat) -> Numbers:
    return ~parse_times([cells], form).unreadable


def _unreadable(names: Sequence[str], cell: str, options: ReadOptions) -> DataError:
    advice = "give --time-format, such as '%d/%m/%Y %H:%M', or --no-time"
    if options.time_format or options.time_unit:
        advice = "check " + ("--time-format" if options.time_format else "--time-unit")
    elif CLOCK_ALONE.fullmatch(cell):
        advice = "it has no date; add the date's column with --time, or give --no-time"
    return DataError(f"cannot read {quoted(cell)} in {listed(names)} as a time: {advice}")


def _sizes(cells: pa.Array) -> Numbers | None:
    """The cells as numbers, if most of them are."""
    plain = where(pc.match_substring_regex(cells, r"^-?\d+([.,]\d+)?([eE][+-]?\d+)?$"))
    if 2 * plain.sum() <= len(cells):
        return None
    numbers, _ = parse_numbers(pc.replace_substring(cells.filter(to_arrow(plain)), ",", "."), ".")
    return to_numpy(numbers, np.float64)


def _is_compact(cells: pa.Array) -> bool:
    """YYYYMMDD, perhaps with a clock. Ten such digits are also an epoch, but only after 2030."""
    shaped = where(pc.match_substring_regex(cells, r"^\d{8}(\d\d){0,3}$"))
    return bool(shaped.any() and (shaped & parse_pattern(cells, "compact")[1]).mean() > 0.7)


def _epoch_unit(sizes: Numbers) -> str | None:
    low, high = _EPOCH_SECONDS
    # A device counts from its start until its clock is set.
    uptimes = sizes < _UPTIME
    others = sizes[~uptimes]
    is_set = len(others) > 1 and others.min() > 100 * sizes[uptimes].max(initial=0)
    is_set |= 2 * len(others) >= len(sizes)
    middle = float(np.median(others if is_set else sizes))
    return next((u for u, n in UNIT_NANOS.items() if low <= middle * n / SECOND <= high), None)


def _number_format(sizes: Numbers) -> TimeFormat:
    if unit := _epoch_unit(sizes):
        # Seconds among milliseconds would land in 1970 and upset the order unnoticed.
        floor = int(_EPOCH_SECONDS[1] * SECOND / UNIT_NANOS[unit] / 1000)
        strays = unit != "s" and (sizes < floor).mean() <= 0.5 and np.median(sizes) > 100 * floor
        return TimeFormat(unit=unit, floor=floor if strays else None)
    largest = float(np.abs(sizes).max())
    fitting = (unit for unit in ("s", "ms", "us") if largest * UNIT_NANOS[unit] < 1e17)
    return TimeFormat(unit=next(fitting, "ns"), assumed=True)


def _clock_digits(names: Sequence[str], columns: Sequence[pa.Array]) -> int:
    """Loggers write 00:30 as the number 30, and 09:30 as 930."""
    after_date = len(names) in (2, 4) if not any(map(_is_day_of_year, names)) else len(names) == 3
    if not after_date or (sizes := _sizes(_filled(columns[-1]))) is None:
        return 0
    dates = _sizes(_filled(columns[0]))
    if len(columns) == 2 and dates is not None and dates.max() < 1e4:
        return 0  # a year, then a month or a day
    largest = np.percentile(sizes, 98)
    return 0 if largest <= 24 else 4 if largest <= 2400 else 6


def _family(names: Sequence[str], cells: pa.Array, whole: Iterator[pa.Array]) -> str:
    if _readable(cells, TimeFormat(ISO)).mean() > 0.5:
        return ISO
    parsed = {family: parse_pattern(cells, family) for family in FAMILIES}
    counts = {family: int(readable.sum()) for family, (_, readable, _) in parsed.items()}
    best = max(counts, key=counts.__getitem__)
    if best not in ("day-first", "month-first") or not counts[best]:
        return best
    example = cells[int(parsed[best][1].argmax())].as_py()
    short = counts["short-year-first"] == counts[best]
    if short and counts["day-first"] != counts["month-first"]:
        while (days := _days_spanned(cells, best)) == 0 and (rest := next(whole, None)):
            cells = pa.concat_arrays(
                [cells[: _readable(cells, TimeFormat(best)).argmax() + 1], rest]
            )
        other = _days_spanned(cells, "short-year-first")
        if re.match(r"\d+-\d", example):
            in_doubt = days >= other
        else:  # a month's name, as in 15-Mar-24, is all but never written after the year
            in_doubt = days > 1.1 * other or (
                days == other and re.match(r"\d+\W\d", example) is not None
            )
        if in_doubt:
            raise _ambiguous(names, example, f"{best} or --time-format short-year-first")
    while True:
        day, month = (parse_pattern(cells, order)[1] for order in ("day-first", "month-first"))
        only_day, only_month = day & ~month, month & ~day
        fewer, more = sorted([int(only_day.sum()), int(only_month.sum())])
        if fewer * 50 > more:
            one, another = (quoted(cells[int(only.argmax())]) for only in (only_day, only_month))
            raise DataError(
                f"{listed(names)} mixes day-first dates ({one}) with month-first ones ({another}): "
                "no flag can tell which a date such as 03/04 is, so write them all one way"
            )
        if more:
            return "day-first" if only_day.sum() == more else "month-first"
        if (cells := next(whole, None)) is None:
            choices = ["day-first", "month-first", *["short-year-first"] * short]
            raise _ambiguous(names, example, " or --time-format ".join(choices))


def _days_spanned(cells: pa.Array, family: str) -> int:
    nanos, readable, _ = parse_pattern(cells, family)
    return int(np.ptp(nanos[readable] // DAY))


def _ambiguous(names: Sequence[str], example: str, choices: str) -> AmbiguousTimes:
    return AmbiguousTimes(
        f"the dates in {listed(names)}, such as {quoted(example)}, can be read in several ways: "
        f"give --time-format {choices}"
    )


def doubt_about_time(sample: Mapping[str, pa.Array], layout: Layout, times: Numbers) -> str:
    """Why a job that goes on should see another row before it settles its time; else ""."""
    rows, options = max(map(len, sample.values())), layout.options
    if options.no_time or options.time_unit or rows >= _ROWS_WITHOUT_TIME:
        return ""
    if layout.arrival or not layout.time:
        if empty := [
            n for n, c in sample.items() if _TIME_NAMES.fullmatch(folded(n)) and is_blank(c).all()
        ]:
            return f"{quoted(empty[0])} is empty so far; if it stays so, give --no-time"
        is_object = layout.shape and (len(sample) > 1 or not layout.arrival)
        return NO_TIME if is_object and rows == 1 else ""
    if len(times) != 1 or not in_first_month(times)[0]:
        return ""
    if not layout.time_is_counter:
        return (
            ""
            if options.since
            else "the only time is in January 1970; if that is true, give --since 1969"
        )
    if TIME_WORD.search(layout.time[0]) or folded(layout.time[0]) == "t":
        return "the only time is no date; if it is a count, give --time-unit"
    return ""
