"""The times of a clock that was never set, and so counts from 1970."""

from ewabeam.core.arrays import Numbers
from ewabeam_jobs.formats.options import DAY

YEAR_2000 = 10957 * DAY
FIRST_MONTH = (-DAY * 14 // 24, 31 * DAY)  # from its start in the zone furthest west

_DECADE = 3653 * DAY


def in_first_month(nanos: Numbers) -> Numbers:
    inside: Numbers = (nanos >= FIRST_MONTH[0]) & (nanos < FIRST_MONTH[1])
    return inside


def is_historic(nanos: Numbers) -> bool:
    """The times pass through the years around 1970, so those in its January are true too."""
    return bool(((abs(nanos) < _DECADE) & ~in_first_month(nanos)).any())


def is_recent(nanos: Numbers) -> bool:
    """The times lie after 2000, and are more than one stray among elapsed times."""
    recent = int((nanos >= YEAR_2000).sum())
    return recent >= min(2, max(1, len(nanos) - recent)) and not is_historic(nanos)
