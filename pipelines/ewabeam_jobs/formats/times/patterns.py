"""Dates and clock times in text, read a whole column at a time with regular expressions."""

import re
from collections.abc import Callable
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ewabeam.core.arrays import Numbers, to_mask, to_numpy
from ewabeam.durations import SECOND
from ewabeam.errors import UsageError
from ewabeam_jobs.formats.texts import content, is_blank, nulled

# In English, German, French, Spanish, Italian, Portuguese and Dutch.
_MONTHS = [
    "jan[a-z]{0,4}|jän(?:ner)?|ene(?:ro)?|gen(?:naio)?",
    "feb[a-z]{0,5}|f[eé]v(?:r|rier|ereiro)?",
    "mar[a-zç]{0,2}|märz?|mrz|mrt|maart",
    "apr[a-z]{0,3}|avr(?:il)?|abr(?:il)?",
    "ma[iy]o?|mag(?:gio)?|mei",
    "jun[a-z]{0,2}|juin|giu(?:gno)?",
    "jul[a-z]{0,2}|juil(?:l|let)?|lug(?:lio)?",
    "aug[a-z]{0,5}|ao[uû]t|ago(?:sto)?",
    "sep[a-z]{0,7}|set(?:tembre|embro)?",
    "o[ck]t[a-z]{0,4}|ott(?:obre)?|out(?:ubro)?",
    "nov[a-z]{0,6}",
    "(?:de[cz]|déc|dic)[a-z]{0,6}",
]
# Only names that mean one thing the world over: CST, IST and BST do not.
_ZONE_HOURS = {
    **dict.fromkeys(["", "z", "utc", "gmt", "wet"], 0),
    "west": 1,
    "cet": 1,
    "cest": 2,
    "eet": 2,
    "eest": 3,
    "jst": 9,
    "aest": 10,
    "aedt": 11,
    "est": -5,
    "edt": -4,
    "mst": -7,
    "mdt": -6,
    "pst": -8,
    "pdt": -7,
}

SHIFTING_ZONE = "(?i)^(ces?t|ees?t|wes?t|ae[sd]t|[emp][sd]t)$"

_MONTH_NAME = f"(?:{'|'.join(_MONTHS)})"
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6}"
_YEAR, _SHORT_YEAR, _ANY_YEAR = (rf"(?P<year>{d})" for d in (r"\d{4}", r"\d\d", r"\d{4}|\d\d"))
_MONTH = rf"(?P<month>\d\d?|{_MONTH_NAME})"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_GAP = r"(?:[-/_ 年月]|[.,] ?) ?"
_FRACTION = r"(?P<fraction>\d{1,9})\d*"
_HALF = r"(?P<half>[ap])\.?m\.?"
_OFFSET = r"(?P<offset>[+-](?:0?\d|1[0-4])(?::?[0-5]\d)?)"
_ZONE_NAME = f"(?P<zone>{'|'.join(filter(None, _ZONE_HOURS))})"
_ZONE = rf" ?{_ZONE_NAME}? ?(?:{_OFFSET}(?: [a-z]{{3,5}})?)?(?: ?(?:\[[\w/+-]+\]|\([\w ]+\)))?"
_CLOCK = (
    rf"(?P<hour>\d\d?)(?:(?:[:.h_ ]?(?P<minute>\d\d)|[: ](?P<lone_minute>\d))"
    rf"(?:(?:[:._ ]?(?P<second>\d\d)|[: ](?P<lone_second>\d))"
    rf"(?:[.,]{_FRACTION}|:(?P<milli>\d{{3}}))?)?)?"
    rf"\s?(?:{_HALF}|uhr)?{_ZONE}"
)


def _dated(date: str, gap: str = r"(?:[t_:]|[.,日]? +(?:- |at )?)") -> str:
    return rf"\[?(?:{_WEEKDAY}\.?,? +)?{date}[.日]?(?:{gap}{_CLOCK})?\]?"


# Each family forgives what spreadsheets vary from row to row: leading zeros, seconds, midnight.
FAMILIES = {
    "year-first": _dated(rf"{_YEAR}{_GAP}{_MONTH}(?:{_GAP}{_DAY})?"),
    "day-first": _dated(rf"{_DAY}{_GAP}{_MONTH}{_GAP}{_ANY_YEAR}"),
    "month-first": _dated(rf"{_MONTH}{_GAP}{_DAY}{_GAP}{_ANY_YEAR}"),
    "short-year-first": _dated(rf"{_SHORT_YEAR}{_GAP}{_MONTH}{_GAP}{_DAY}"),
    "compact": _dated(r"(?P<year>(?:19|20)\d\d)(?P<month>\d\d)(?P<day>\d\d)", "[t_ -]?"),
    "ctime": rf"(?:{_WEEKDAY} +)?(?P<month>{_MONTH_NAME}) +{_DAY} +{_CLOCK} +{_YEAR}",
    "month-and-year": rf"{_MONTH}{_GAP}{_YEAR}",
}

_DIRECTIVES = {
    "Y": _YEAR,
    "y": _SHORT_YEAR,
    "m": r"(?P<month>\d\d?)",
    "d": r"(?P<day>\d\d?)",
    "j": r"(?P<yearday>\d{1,3})",
    "M": r"(?P<minute>\d\d?)",
    "S": r"(?P<second>\d\d?)",
    "f": _FRACTION,
    "p": _HALF,
    "z": f"(?:{_OFFSET}|(?P<zulu>z))",
    "Z": _ZONE_NAME,
    "%": "%",
    **dict.fromkeys("HI", r"(?P<hour>\d\d?)"),
    **dict.fromkeys("bB", f"(?P<month>{_MONTH_NAME})"),
    **dict.fromkeys("aA", _WEEKDAY),
}

# For telling data from titles and names, one cell at a time.
CLOCK_ALONE = re.compile(
    r"\d\d?(:\d\d(:\d\d([.,:]\d+)?)?|\.\d\d\.\d\d)( ?[ap]\.?m\.?| ?uhr)?z?\]?", re.I
)
_ANY_FAMILY = "|".join(re.sub(r"\?P<\w+>", "?:", family) for family in FAMILIES.values())


@cache
def _any_date() -> re.Pattern[str]:
    return re.compile(_ANY_FAMILY, re.I)


def looks_like_time(cell: str) -> bool:
    return len(cell) < 80 and bool(CLOCK_ALONE.fullmatch(cell) or _any_date().fullmatch(cell))


@cache
def expression(pattern: str) -> str:
    """The regular expression of a family, or of a pattern in strptime's notation."""
    if pattern in FAMILIES:
        return FAMILIES[pattern]
    spelled = pattern.replace("%F", "%Y-%m-%d").replace("%T", "%H:%M:%S").replace("%-", "%")
    parts = []
    for token in re.findall(r"%.?|\s+|.", spelled, re.DOTALL):
        if token[0] != "%":
            literal = token if token.isalnum() else rf"\x{{{ord(token[0]):x}}}"
            parts.append(r"\s+" if token.isspace() else literal)
        elif token[1:] in _DIRECTIVES:
            parts.append(_DIRECTIVES[token[1:]])
        else:
            raise UsageError(f"--time-format {pattern!r} has the unknown directive {token!r}")
    fields = re.findall(r"\?P<(\w+)>", "".join(parts))
    if not fields or len(fields) != len(set(fields)) or len(pattern) > 200:
        raise UsageError(
            f"--time-format {pattern!r} must be day-first, month-first, year-first or a pattern "
            "with each field once, such as '%d/%m/%Y %H:%M'"
        )
    if "%I" in spelled and "half" not in fields:
        raise UsageError(f"--time-format {pattern!r} has %I, a 12-hour clock, but no %p")
    return "".join(parts)


def parse_pattern(cells: pa.Array, pattern: str) -> tuple[Numbers, Numbers, Numbers]:
    """Each cell's nanoseconds, whether it was readable, and whether it named its UTC offset."""
    distinct = cells.dictionary_encode(null_encoding="encode")
    lowered = pc.ascii_lower(distinct.dictionary)
    if content(lowered).max(initial=0) > 127:
        lowered = pc.replace_substring_regex(pc.utf8_lower(lowered), r"\p{Zs}", " ")
    matches = pc.extract_regex(lowered, f"(?i)^{expression(pattern)}$")
    fields = _Fields(matches)
    days, real_date = _days(fields)
    seconds, real_clock = _seconds_of_day(fields)
    zone_seconds, zoned = _zone_seconds(fields)
    fraction = fields.number("fraction", fields.number("milli", 0) * 10**6, padded_to=9)
    nanos = (days * 86400 + seconds - zone_seconds) * SECOND + fraction
    readable = to_mask(matches.is_valid()) & real_date & real_clock
    codes = to_numpy(distinct.indices, np.int32)
    return nanos[codes], readable[codes], zoned[codes]


class _Fields:
    """The named groups of a column of matches."""

    def __init__(self, matches: pa.StructArray) -> None:
        self._groups = dict(zip((f.name for f in matches.type), matches.flatten(), strict=True))
        self._count = len(matches)

    def has(self, name: str) -> Numbers:
        if name not in self._groups:
            return np.zeros(self._count, np.bool_)
        return ~is_blank(self._groups[name])

    def number(self, name: str, default: Numbers | int, padded_to: int = 0) -> Numbers:
        if not (present := self.has(name)).any():
            return np.zeros(self._count, np.int64) + default
        digits = nulled(pc.ascii_rpad(self._groups[name], padded_to, "0"), ~present)
        return np.where(present, to_numpy(digits.cast(pa.int64()), np.int64), default)

    def meaning(self, name: str, of: Callable[[str], int]) -> Numbers:
        """`of(text)`, worked out once for each distinct text."""
        if name not in self._groups:
            return np.full(self._count, of(""))
        distinct = self._groups[name].dictionary_encode(null_encoding="encode")
        meanings = np.array([of(text or "") for text in distinct.dictionary.to_pylist()], np.int64)
        return meanings[to_numpy(distinct.indices, np.int32)]


def _month(text: str) -> int:
    if text.isdigit():
        return int(text)
    named = (number for number, names in enumerate(_MONTHS, 1) if re.fullmatch(names, text))
    return next(named, int(not text))


def _year(text: str) -> int:
    year = int(text or 1970)
    return year if len(text) != 2 else year + (1900 if year >= 50 else 2000)


def _days(fields: _Fields) -> tuple[Numbers, Numbers]:
    year, month = fields.meaning("year", _year), fields.meaning("month", _month)
    day = fields.number("yearday", fields.number("day", 1))
    months = (year - 1970) * 12 + month - 1
    first, following = (
        start.astype("M8[M]").astype("M8[D]").astype(np.int64)
        for start in (months, months + np.where(fields.has("yearday"), 12, 1))
    )
    real = (year >= 1678) & (year <= 2261) & (month >= 1) & (month <= 12)
    return first + day - 1, real & (day >= 1) & (day <= following - first)


def _seconds_of_day(fields: _Fields) -> tuple[Numbers, Numbers]:
    hour = fields.number("hour", 0)
    minute = fields.number("minute", fields.number("lone_minute", 0))
    second = fields.number("second", fields.number("lone_second", 0))
    halved = fields.has("half")
    real = (minute < 60) & (second <= 60) & ~(halved & (hour > 12))
    real &= fields.has("minute") | ~(fields.has("hour") & fields.has("offset"))  # 10-05
    hour = np.where(
        halved, hour % 12 + fields.meaning("half", lambda half: 12 * (half == "p")), hour
    )
    seconds = hour * 3600 + minute * 60 + second
    return seconds, real & (seconds <= 86400)  # loggers write the end of a day as 24:00


def _offset_seconds(text: str) -> int:
    digits = text[1:].replace(":", "")
    hours, minutes = (digits, "") if len(digits) <= 2 else (digits[:-2], digits[-2:])
    return (-1 if text[:1] == "-" else 1) * (int(hours or 0) * 3600 + int(minutes or 0) * 60)


def _zone_seconds(fields: _Fields) -> tuple[Numbers, Numbers]:
    named = fields.meaning("zone", lambda name: _ZONE_HOURS.get(name, 0) * 3600)
    numbered = fields.has("offset")
    seconds = np.where(numbered, fields.meaning("offset", _offset_seconds), named)
    return seconds, numbered | fields.has("zone") | fields.has("zulu")
