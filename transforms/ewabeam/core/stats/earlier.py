"""What a row takes from its key's earlier rows: a held reading, a meter's rise, an old average."""

import math

import numpy as np

from ewabeam.core.arrays import Numbers
from ewabeam.core.compiling import kernel
from ewabeam.core.instructions import words_at
from ewabeam.core.stats.steps import nanos_between, part_of


@kernel
def latest(slots: Numbers, readings: Numbers, records: Numbers, at: int, out: Numbers) -> None:
    """Each row's reading or, where that is missing, its key's last."""
    for row in range(len(slots)):
        part = part_of(records, slots, row, at, 1)
        out[row] = part[0] = readings[row] + 0.0 if math.isfinite(readings[row]) else part[0]


@kernel
def held(
    slots: Numbers,
    times: Numbers,
    readings: Numbers,
    records: Numbers,
    at: int,
    out: Numbers,
    elapsed: Numbers,
) -> None:
    """The reading of the row before, and for how long it has held. Its part is that row's."""
    floats = records.view(np.float64)
    for row in range(len(slots)):
        time = part_of(records, slots, row, at, 2)
        reading = words_at(floats, slots[row] * records.shape[1] + at + 1)
        out[row], elapsed[row] = reading[0], nanos_between(time[0], times[row])
        reading[0], time[0] = readings[row], times[row]


@kernel
def rates(
    slots: Numbers,
    times: Numbers,
    counts: Numbers,
    records: Numbers,
    at: int,
    out: Numbers,
    seconds: Numbers,
) -> None:
    """A meter's rise per second, and those seconds. Its part is the last count's time and value."""
    floats = records.view(np.float64)
    for row in range(len(slots)):
        time = part_of(records, slots, row, at, 2)
        base = words_at(floats, slots[row] * records.shape[1] + at + 1)
        out[row], seconds[row] = math.nan, nanos_between(time[0], times[row]) / 1e9
        if math.isfinite(counts[row]) and (times[row] != time[0] or math.isnan(base[0])):
            rate = (counts[row] - base[0]) / seconds[row]
            if counts[row] >= base[0] and math.isfinite(rate):
                out[row] = rate + 0.0
            base[0], time[0] = counts[row], times[row]


@kernel
def prior(
    slots: Numbers, times: Numbers, ewas: Numbers, records: Numbers, at: int, out: Numbers
) -> None:
    """The average as it stood before each row's time or, with no `times`, before the row.

    Its part is the last row's time, prior and average.
    """
    floats = records.view(np.float64)
    for row in range(len(slots)):
        time = part_of(records, slots, row, at, 3)
        part = words_at(floats, slots[row] * records.shape[1] + at + 1)
        if not len(times):
            part[0] = part[1]
        elif times[row] != time[0]:
            part[0], time[0] = part[1], times[row]
        out[row], part[1] = part[0], ewas[row]
