"""Wall-clock times in a named zone, across the two clock changes of a year."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ewabeam.core.arrays import Numbers, to_arrow, to_numpy
from ewabeam.durations import SECOND

_MINUTE = 60 * SECOND
_JITTER = 5 * _MINUTE  # a smaller step back is disorder, not a clock change
ONE_CHANGE = 3 * 60 * _MINUTE


def instants(wall: Numbers, zone: str) -> tuple[Numbers, Numbers, Numbers]:
    """The earlier and the later instant that each wall time may be, and which never were."""
    stamps = to_arrow(wall).view(pa.timestamp("ns"))
    earlier, later = (
        to_numpy(pc.assume_timezone(stamps, zone, ambiguous=end, nonexistent=end), np.int64)
        for end in ("earliest", "latest")
    )
    return earlier, later, later - earlier == 1  # Arrow gives the two edges of a skipped hour


@dataclass
class _Visit:
    start: int
    furthest: int
    again: bool = False
    minutes: set[int] = field(default_factory=set)


class RepeatedHour:
    """Tells the two passes through the hour that repeats, from the order of each key's rows.

    It looks only at rows that came before, so rows appended later change no earlier answer.
    """

    def __init__(self) -> None:
        self._visits: dict[Hashable, _Visit] = {}

    def __call__(self, numbers: Numbers, keys: Sequence[Hashable], walls: Numbers) -> Numbers:
        """For rows inside the repeated hour, in source order: is each after the change?"""
        rows = zip(keys, walls.tolist(), strict=True)
        return np.array([self._is_second_pass(key, wall) for key, wall in rows], np.bool_)

    def _is_second_pass(self, key: Hashable, wall: int) -> bool:
        visit = self._visits.get(key)
        if visit is None or abs(wall - visit.start) > ONE_CHANGE:
            visit = self._visits[key] = _Visit(wall, wall)
        visit.again |= wall <= visit.furthest - _JITTER
        visit.furthest = max(visit.furthest, wall)
        # Hourly readings, and rows sorted by wall time, repeat a time without a step back.
        repeat = wall in visit.minutes
        if wall % _MINUTE == 0:
            visit.minutes.add(wall)
        return visit.again or repeat
