"""The stats that no decay touches: the count, the mean, and the mean of a window."""

import math

import numpy as np

from ewabeam.core.arrays import Numbers
from ewabeam.core.compiling import kernel, step
from ewabeam.core.stats.steps import HUGE, between, part_of, two_sum

_SHRINK, _GROW = 2.0**-64, 2.0**64
_UNIT_STEP = 2.0**16
RING = 4  # where a window's readings start in its part


@kernel
def count(slots: Numbers, readings: Numbers, records: Numbers, at: int, counts: Numbers) -> None:
    for row in range(len(slots)):
        part = part_of(records, slots, row, at, 1)
        counts[row] = part[0] = part[0] + math.isfinite(readings[row])


@step
def _add_weighted(part: Numbers, x: float, weight: float, whole: float, is_scaled: bool) -> float:
    """A compensated sum, scaled down while it is near overflow. Gives it over `whole`."""
    total, lost = part[1], part[2]
    if not is_scaled and abs(total + x * weight) < HUGE:
        total, error = two_sum(total, x * weight)
        lost += error
        mean = (total + lost) / whole
    else:
        if not is_scaled:
            total, lost = total * _SHRINK, lost * _SHRINK
            part[3] += 1.0
        total, error = two_sum(total, x * _SHRINK * weight)
        total, lost = two_sum(total, lost + error)
        mean = total / whole * _GROW
        if abs(total * _GROW) < HUGE:
            total, lost = total * _GROW, lost * _GROW
            part[3] -= 1.0
    part[1], part[2] = total, lost
    return between(mean, part[0], x)


@step
def add_to_mean(part: Numbers, x: float, count: int) -> float:
    """Its part is the mean, the sum, what that lost, and 1 while those two are scaled.

    A mean that began later than the count adds to that last word twice the readings it missed.
    """
    missed = np.floor(0.5 * part[3])
    mean = _add_weighted(part, x, 1.0, count - missed, part[3] != 2.0 * missed)
    part[0] = mean = x if count == 1 else mean
    return mean


@kernel
def weighted_mean(
    slots: Numbers, readings: Numbers, weights: Numbers, records: Numbers, at: int, means: Numbers
) -> None:
    """Its part is the plain mean's, then the compensated total weight, and the weights' unit.

    That is a power of two which keeps the largest weight near 1, so no product is out of range.
    """
    for row in range(len(slots)):
        part, x, weight = part_of(records, slots, row, at, 7), readings[row] + 0.0, weights[row]
        if math.isfinite(x) and 0.0 < weight < math.inf:
            while weight * part[6] > _UNIT_STEP:
                for word in (1, 2, 4, 5, 6):
                    part[word] /= _UNIT_STEP
            weight *= part[6]
            part[4], error = two_sum(part[4], weight)
            part[5] += error
            part[0] = _add_weighted(part, x, weight, part[4] + part[5], part[3] != 0.0)
        means[row] = part[0]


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
    """A running sum over a ring of readings, summed afresh when its rounding could show.

    Its part is the mean, the sum (high, low, slack) and the ring. While a window that began later
    than the count fills, the slack is negative, and tells the size that the next reading makes.
    """
    place, is_filling = RING + (count - 1) % window, part[3] < 0.0
    size, scale = int(-part[3]) if is_filling else min(count, window), 1.0
    high, low, slack = _add_exactly(part[1], part[2], max(part[3], 0.0), -part[place])
    high, low, slack = _add_exactly(high, low, slack, x)
    part[place] = x
    if not (abs(high) < HUGE and slack <= abs(high) * _SHRINK):
        for scale in (1.0, _SHRINK):
            high = low = slack = 0.0
            for place in range(RING, RING + min(count, window)):
                high, low, slack = _add_exactly(high, low, slack, part[place] * scale)
            if abs(high) < HUGE:
                break
    part[0], part[1], part[2] = _divide(high, low, size) / scale, high, low
    part[3] = slack if scale == 1.0 and not is_filling else math.inf
    if is_filling and size < window:
        part[1], part[3] = high if scale == 1.0 else math.inf, -(size + 1.0)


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
