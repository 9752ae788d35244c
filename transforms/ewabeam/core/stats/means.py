"""The stats that no decay touches: the count, the mean, and the mean of a window."""

import math

from ewabeam.core.arrays import Numbers
from ewabeam.core.compiling import kernel, step
from ewabeam.core.stats.steps import HUGE, between, part_of, two_sum

_SHRINK, _GROW = 2.0**-64, 2.0**64
RING = 4  # where a window's readings start in its part


@kernel
def count(slots: Numbers, readings: Numbers, records: Numbers, at: int, counts: Numbers) -> None:
    for row in range(len(slots)):
        part = part_of(records, slots, row, at, 1)
        counts[row] = part[0] = part[0] + math.isfinite(readings[row])


@step
def add_to_mean(part: Numbers, x: float, count: int) -> float:
    """A compensated sum, scaled down while it is near overflow."""
    before, total, lost, is_scaled = part[0], part[1], part[2], part[3] != 0.0
    if not is_scaled and abs(total + x) < HUGE:
        total, error = two_sum(total, x)
        lost += error
        mean = (total + lost) / count
    else:
        if not is_scaled:
            total, lost = total * _SHRINK, lost * _SHRINK
        total, error = two_sum(total, x * _SHRINK)
        total, lost = two_sum(total, lost + error)
        mean, part[3] = total / count * _GROW, 1.0
        if abs(total * _GROW) < HUGE:
            total, lost, part[3] = total * _GROW, lost * _GROW, 0.0
    mean = x if count == 1 else between(mean, before, x)
    part[0], part[1], part[2] = mean, total, lost
    return float(mean)


@step
def _add_exactly(high: float, low: float, slack: float, x: float) -> tuple[float, float, float]:
    """Add to a sum held in two floats. `slack` bounds what even those two have lost."""
    high, error = two_sum(high, x)
    low, error = two_sum(low, error)
    high, low = two_sum(high, low)
    return high, low, slack + abs(error)


@step
def _divide(high: float, low: float, count: int) -> float:
    """(high + low) / count, rounded once. `count` is below 2^26, so both products are exact."""
    quotient = high / count
    split = quotient * 134217729.0
    top = split - (split - quotient)
    return quotient + ((high - top * count) - (quotient - top) * count + low) / count


@step
def _add_to_window(part: Numbers, window: int, x: float, count: int) -> None:
    """A running sum over a ring of readings, summed afresh when its rounding could show."""
    place = RING + (count - 1) % window
    high, low, slack = _add_exactly(part[1], part[2], part[3], -part[place])
    high, low, slack = _add_exactly(high, low, slack, x)
    part[place] = x
    size, scale = min(count, window), 1.0
    if not (abs(high) < HUGE and slack <= abs(high) * _SHRINK):
        for scale in (1.0, _SHRINK):
            high = low = slack = 0.0
            for place in range(RING, RING + size):
                high, low, slack = _add_exactly(high, low, slack, part[place] * scale)
            if abs(high) < HUGE:
                break
    part[0], part[1], part[2] = _divide(high, low, size) / scale, high, low
    part[3] = slack if scale == 1.0 else math.inf


@kernel
def mean(
    slots: Numbers,
    readings: Numbers,
    counts: Numbers,
    records: Numbers,
    at: int,
    window: int,
    means: Numbers,
) -> None:
    """The mean of the last `window` readings, or with 0 of them all."""
    for row in range(len(slots)):
        part, x = part_of(records, slots, row, at, RING), readings[row] + 0.0
        if math.isfinite(x) and window:
            _add_to_window(part, window, x, counts[row])
        elif math.isfinite(x):
            add_to_mean(part, x, counts[row])
        means[row] = part[0]
