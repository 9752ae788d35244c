"""Durations such as `90s`, `1.5h` and `1h30min`, as whole nanoseconds."""

import re
from datetime import timedelta
from fractions import Fraction

from ewabeam.errors import UsageError

SECOND = 10**9
UNIT_NANOS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": SECOND}
_NANOS = {
    **UNIT_NANOS,
    **dict.fromkeys(["sec", "secs", "second", "seconds"], SECOND),
    **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], 60 * SECOND),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], 3600 * SECOND),
    **dict.fromkeys(["d", "day", "days"], 86400 * SECOND),
    **dict.fromkeys(["w", "week", "weeks"], 7 * 86400 * SECOND),
}
_PART = re.compile(r"([0-9]{1,30}(?:\.[0-9]{0,30})?|\.[0-9]{1,30}) *([a-z]+) *")


def parse_duration(value: object, option: str) -> int:
    """Nanoseconds in `value`, a text or a timedelta. `option` is named in the error."""
    if isinstance(value, timedelta):
        nanos = value // timedelta(microseconds=1) * 1000 + getattr(value, "nanoseconds", 0)
    elif (text := str(value).strip().lower()) == "0":
        nanos = 0
    else:
        parts = _PART.findall(text)
        # A capital M means months to pandas, and a month has no fixed length.
        months = re.search(r"[0-9. ]M(?![A-Za-z])", str(value))
        if months or not parts or _PART.sub("", text) or any(u not in _NANOS for _, u in parts):
            raise UsageError(
                f"{option}={value!r} is not a duration: write a number and a unit "
                "(ns, us, ms, s, min, h, d, w), such as 90s or 1.5h"
            )
        nanos = round(sum(Fraction(number) * _NANOS[unit] for number, unit in parts))
    if not 0 <= nanos < 2**63:
        raise UsageError(f"{option}={value} is out of range: it must be from 0 to 292 years")
    return int(nanos)


def duration_text(nanos: int) -> str:
    """In the largest unit that gives a whole number."""
    unit = next(u for u in ("d", "h", "min", "s", "ms", "us", "ns") if nanos % _NANOS[u] == 0)
    return f"{nanos // _NANOS[unit]}{unit}"
