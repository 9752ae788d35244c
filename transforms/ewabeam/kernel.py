"""The fold: one pass over a column of readings into per-key records.

Only +, -, *, / and sqrt are used, one row after another for each key. IEEE 754 fixes their
results, which is why the bits are the same on every machine and for every split into batches.
`plan.py` says where each number stands in a record.
"""

import math

import numpy as np

from ewabeam.arrays import Numbers
from ewabeam.compiling import kernel, step

LATE, DUPLICATE = -1, -2  # what `admit` puts in place of a row's slot

_NAN = math.nan
_HUGE = 2.0**990  # sums past this are kept scaled by _SHRINK
_SHRINK, _GROW = 2.0**-64, 2.0**64
_HUGE_ERROR = 2.0**490  # and squares of errors past this by _SHRINK_ERROR squared
_SHRINK_ERROR, _GROW_ERROR = 2.0**-530, 2.0**530
_HALVES = np.ldexp(1.0, -np.arange(1077))
_TAYLOR = np.array([1 / math.factorial(n) for n in range(14, 0, -1)])
_LN2 = 0.6931471805599453


@kernel
def admit(
    slots: Numbers, times: Numbers, records: Numbers, drop_ties: bool
) -> tuple[int, int, int]:
    """Move each key's last time on, and mark in `slots` the rows that must not be folded.

    Returns how many rows were late, tied with the row before, and dropped for that.
    """
    late = ties = 0
    for row in range(len(slots)):
        slot = slots[row]
        last = records[slot, 0]
        if times[row] > last:
            records[slot, 0] = times[row]
        elif times[row] < last:
            slots[row] = LATE
            late += 1
        else:
            ties += 1
            if drop_ties:
                slots[row] = DUPLICATE
    return late, ties, ties if drop_ties else 0


@kernel
def in_order(slots: Numbers, times: Numbers, last_times: Numbers) -> bool:
    for row in range(len(slots)):
        if times[row] < last_times[slots[row]]:
            return False
        last_times[slots[row]] = times[row]
    return True


@step
def _two_sum(a: float, b: float) -> tuple[float, float]:
    """The rounded sum and exactly what the rounding lost."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


@step
def _between(x: float, a: float, b: float) -> float:
    return min(max(x, min(a, b)), max(a, b))


@step
def _halve(halflives: float) -> tuple[float, float]:
    """2^-halflives, and 1 minus that without cancellation. libm's exp2 varies by machine."""
    whole = int(min(halflives + 0.5, len(_HALVES) - 1))
    y = max(whole - halflives, -0.5) * _LN2
    expm1 = 0.0
    for coefficient in _TAYLOR:
        expm1 = (expm1 + coefficient) * y
    keep = (1.0 + expm1) * _HALVES[whole]
    return keep, 0.0 - expm1 if whole == 0 else 1.0 - keep


@step
def _shares(
    weight: float, beta: float, alpha: float, corrected: bool
) -> tuple[float, float, float]:
    """The past's and this reading's shares of the new average, and the new weight."""
    past = weight * beta
    if corrected:
        gain = 1.0 / (past + 1.0)
        return past * gain, gain, past + 1.0
    if weight == 1.0:
        return beta, alpha, 1.0
    if past == 0.0:
        return 0.0, 1.0, 1.0
    return past / (past + alpha), alpha / (past + alpha), 1.0  # aged by missing readings


@step
def _blend(ewa: float, x: float, keep: float, gain: float) -> float:
    error = x - ewa
    if math.isinf(error):
        return keep * ewa + gain * x
    # Step from whichever end has the larger share, so that the other cannot swamp it.
    return _between(ewa + gain * error if gain <= 0.5 else x - keep * error, ewa, x)


@step
def _spread(spread: float, ewa: float, x: float, keep: float, gain: float) -> float:
    """The next S of the variance. A negative S stands for one too large to hold unscaled."""
    error = x - ewa
    if spread >= 0.0 and abs(error) < _HUGE_ERROR:
        return keep * (spread + gain * error * error)
    scaled = -spread if spread < 0.0 else spread * _SHRINK_ERROR * _SHRINK_ERROR
    error = x * _SHRINK_ERROR - ewa * _SHRINK_ERROR
    scaled = keep * (scaled + gain * error * error)
    whole = scaled * _GROW_ERROR * _GROW_ERROR
    return whole if whole < _HUGE else -scaled


@step
def _variance(spread: float, unbias: float) -> float:
    if unbias == 0.0:
        return _NAN
    return spread / unbias if spread >= 0.0 else -spread / unbias * _GROW_ERROR * _GROW_ERROR


@step
def _deviation(spread: float, unbias: float) -> float:
    variance = _variance(spread, unbias)
    if math.isinf(variance):
        return math.sqrt(abs(spread)) / math.sqrt(unbias) * (_GROW_ERROR if spread < 0.0 else 1.0)
    return math.sqrt(variance)


@step
def _add_to_mean(floats: Numbers, slot: int, at: int, x: float, count: int) -> None:
    """A compensated sum, scaled down while it is near overflow."""
    mean, total, lost = floats[slot, at], floats[slot, at + 1], floats[slot, at + 2]
    if floats[slot, at + 3] == 0.0 and abs(total + x) < _HUGE:
        total, error = _two_sum(total, x)
        lost += error
        new_mean = (total + lost) / count
    else:
        if floats[slot, at + 3] == 0.0:
            total, lost = total * _SHRINK, lost * _SHRINK
        total, error = _two_sum(total, x * _SHRINK)
        total, lost = _two_sum(total, lost + error)
        new_mean = total / count * _GROW
        floats[slot, at + 3] = 1.0
        if abs(total * _GROW) < _HUGE:
            total, lost = total * _GROW, lost * _GROW
            floats[slot, at + 3] = 0.0
    floats[slot, at] = x if count == 1 else _between(new_mean, mean, x)
    floats[slot, at + 1], floats[slot, at + 2] = total, lost


@step
def _add_exactly(high: float, low: float, slack: float, x: float) -> tuple[float, float, float]:
    """Add to a sum held in two floats. `slack` bounds what even those two have lost."""
    high, error = _two_sum(high, x)
    low, error = _two_sum(low, error)
    high, low = _two_sum(high, low)
    return high, low, slack + abs(error)


@step
def _divide(high: float, low: float, count: int) -> float:
    """(high + low) / count, rounded once. `count` is below 2^26, so both products are exact."""
    quotient = high / count
    split = quotient * 134217729.0
    top = split - (split - quotient)
    return quotient + ((high - top * count) - (quotient - top) * count + low) / count


@step
def _add_to_window(floats: Numbers, slot: int, at: int, window: int, x: float, count: int) -> None:
    """A running sum over a ring of readings, summed afresh when its rounding could show."""
    ring = at + 4
    place = ring + (count - 1) % window
    high, low, slack = floats[slot, at + 1], floats[slot, at + 2], floats[slot, at + 3]
    high, low, slack = _add_exactly(high, low, slack, -floats[slot, place])
    high, low, slack = _add_exactly(high, low, slack, x)
    floats[slot, place] = x
    size, scale = min(count, window), 1.0
    if not (abs(high) < _HUGE and slack <= abs(high) * _SHRINK):
        for scale in (1.0, _SHRINK):
            high = low = slack = 0.0
            for place in range(ring, ring + size):
                high, low, slack = _add_exactly(high, low, slack, floats[slot, place] * scale)
            if abs(high) < _HUGE:
                break
    floats[slot, at] = _divide(high, low, size) / scale
    floats[slot, at + 1], floats[slot, at + 2] = high, low
    floats[slot, at + 3] = slack if scale == 1.0 else math.inf


@kernel
def fold(
    slots: Numbers,
    times: Numbers,
    readings: Numbers,
    alphas: Numbers,
    records: Numbers,
    plans: Numbers,
    averages: Numbers,
    decay_missing: bool,
    out: Numbers,
) -> None:
    """Fold one value column, as `plans[0]` and its `averages` lay out, and write its stats.

    A stat that is null comes out as NaN. Rows with a negative slot are passed over.
    """
    floats, counts_out = records.view(np.float64), out.view(np.int64)
    plan = plans[0]
    count_at, clock_at, mean_at, sma_at = plan.count_at, plan.clock_at, plan.mean_at, plan.sma_at
    count_out, mean_out, sma_out = plan.count_out, plan.mean_out, plan.sma_out
    min_count = plan.min_count
    for row in range(len(slots)):
        slot = slots[row]
        if slot < 0:
            continue
        x = readings[row] + 0.0  # makes -0.0 plain 0.0
        present = math.isfinite(x)
        count = records[slot, count_at] + present
        records[slot, count_at] = count
        shown = count >= min_count
        elapsed = 0.0
        if present and clock_at >= 0:
            elapsed = float(np.uint64(times[row]) - np.uint64(records[slot, clock_at]))
            records[slot, clock_at] = times[row]

        for average in averages:
            at = average.at
            beta, alpha = average.beta, average.alpha
            if average.halflife > 0.0:
                beta, alpha = _halve(elapsed / average.halflife)
            elif average.alpha_row >= 0:
                alpha = alphas[average.alpha_row, row]
                beta = 1.0 - alpha
            ewa = floats[slot, at]
            compared = present and count > min_count
            if average.error_out >= 0:
                out[average.error_out, row] = x - ewa if compared else _NAN
            if average.zscore_out >= 0:
                deviation = _deviation(floats[slot, at + 2], floats[slot, at + 3])
                usable = compared and deviation > 0.0
                out[average.zscore_out, row] = (x - ewa) / deviation if usable else _NAN
            if present:
                keep, gain, weight = _shares(floats[slot, at + 1], beta, alpha, average.corrected)
                if average.has_variance:
                    floats[slot, at + 2] = _spread(floats[slot, at + 2], ewa, x, keep, gain)
                    floats[slot, at + 3] = keep * (keep * floats[slot, at + 3] + 2.0 * gain)
                ewa = _blend(ewa, x, keep, gain)
                floats[slot, at], floats[slot, at + 1] = ewa, weight
            elif decay_missing and 0.0 <= alpha <= 1.0:
                floats[slot, at + 1] *= beta
            if average.ewa_out >= 0:
                out[average.ewa_out, row] = ewa if shown else _NAN
            if average.has_variance:
                spread, unbias = floats[slot, at + 2], floats[slot, at + 3] if shown else 0.0
                if average.var_out >= 0:
                    out[average.var_out, row] = _variance(spread, unbias)
                if average.std_out >= 0:
                    out[average.std_out, row] = _deviation(spread, unbias)

        if count_out >= 0:
            counts_out[count_out, row] = count
        if mean_out >= 0:
            if present:
                _add_to_mean(floats, slot, mean_at, x, count)
            out[mean_out, row] = floats[slot, mean_at] if shown else _NAN
        if sma_out >= 0:
            if present:
                _add_to_window(floats, slot, sma_at, plan.window, x, count)
            out[sma_out, row] = floats[slot, sma_at] if shown else _NAN
