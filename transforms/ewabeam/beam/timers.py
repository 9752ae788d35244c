"""When waiting rows are released, and how the watermark is held for their results meanwhile."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from apache_beam.runners.worker.bundle_processor import OutputTimer
from apache_beam.transforms.timeutil import TimeDomain
from apache_beam.utils.timestamp import Timestamp

from ewabeam.core.arrays import Numbers

_TIMERS_PER_BATCH = 16


def set_holding(timer: Any, fire: Timestamp, hold: Timestamp, tag: str = "") -> None:
    """Set an event-time timer that keeps the output watermark at `hold` until it has fired.

    Runners honour such a hold, but Python's `set` only ever sends one that differs from the firing
    time for a processing-time timer. The domain decides nothing else here, so it is borrowed.
    """
    if isinstance(timer, OutputTimer):
        timer._time_domain, timer._input_timestamp = TimeDomain.REAL_TIME, min(hold, fire)
    timer.set(fire, dynamic_timer_tag=tag)


def cell_spans(cells: Numbers) -> Iterator[tuple[int, int]]:
    """The first and last cell of each stretch that shares a timer.

    Each cell has its own, unless a backlog brings so many at once that timers would cost more
    than the fold. Stretches follow a grid, so a stray row far ahead keeps no other row waiting
    for itself.
    """
    cells = np.unique(cells)
    shift = 0
    while len(starts := np.flatnonzero(np.diff(cells >> shift)) + 1) >= _TIMERS_PER_BATCH:
        shift += 1
    firsts, lasts = cells[np.append(0, starts)], cells[np.append(starts - 1, -1)]
    return zip(firsts.tolist(), lasts.tolist(), strict=True)
