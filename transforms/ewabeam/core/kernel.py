"""The fold: one pass over a column of readings into per-key records.

Only +, -, *, / and sqrt are used, one row after another for each key. IEEE 754 fixes their
results, which is why the bits are the same on every machine and for every split into batches.
`plan.py` says where each number stands in a record.
"""

import math
from typing import Any

import numpy as np

from ewabeam.core.arrays import Numbers
from ewabeam.core.compiling import kernel, step
from ewabeam.core.instructions import prefetch

LATE, DUPLICATE = -1, -2  # what `admit` puts in place of a row's slot

BLOCK_ROWS = 256
SCRATCH = (5, BLOCK_ROWS)
_BLOCK = np.uint64(BLOCK_ROWS)
_index: Any = np.uint64  # spares the test for a negative index
_AHEAD = np.uint64(16)
_NAN = math.nan
_HUGE = 2.0**990  # sums past this are kept scaled by _SHRINK
_SHRINK, _GROW = 2.0**-64, 2.0**64
_HUGE_ERROR = 2.0**490  # and squares of errors past this by _SHRINK_ERROR squared
_SHRINK_ERROR, _GROW_ERROR = 2.0**-530, 2.0**530
_VANISHED = 1076  # halflives after which a weight rounds to 0
_HALVES = np.ldexp(1.0, -np.arange(_VANISHED + 1))
_TAYLOR = tuple((1 / math.factorial(n), 1 / math.factorial(n - 1)) for n in range(14, 0, -2))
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
        slot = _index(slots[row])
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
    low, high = a if a < b else b, a if a > b else b  # spelled so, each is one instruction
    x = x if x > low else low
    return x if x < high else high


@step
def _halve(
    rows: int, halflife: float, elapsed: Numbers, keeps: Numbers, gains: Numbers, ys: Numbers
) -> None:
    """2^-halflives, and 1 minus that without cancellation. libm's exp2 varies by machine.

    Each operation passes over all the rows, so that the processor does many at once.
    """
    for row in range(rows):
        halflives = elapsed[row] / halflife
        keeps[row] = whole = np.floor(halflives + 0.5) if halflives < _VANISHED else _VANISHED
        ys[row], gains[row] = (whole - halflives if halflives < _VANISHED else 0.0) * _LN2, 0.0
    for first, second in _TAYLOR:
        for row in range(rows):
            gains[row] = ((gains[row] + first) * ys[row] + second) * ys[row]
    for row in range(rows):
        whole, expm1 = np.int64(keeps[row]), gains[row]
        keeps[row] = keep = (1.0 + expm1) * _HALVES[_index(whole)]
        gains[row] = (0.0 if whole == 0 else 1.0) - (expm1 if whole == 0 else keep)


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
def _add_to_mean(floats: Numbers, slot: int, at: int, x: float, count: int) -> float:
    """A compensated sum, scaled down while it is near overflow."""
    mean_at, total_at, lost_at, scaled_at = (
        _index(at),
        _index(at + 1),
        _index(at + 2),
        _index(at + 3),
    )
    mean, total, lost = floats[slot, mean_at], floats[slot, total_at], floats[slot, lost_at]
    if floats[slot, scaled_at] == 0.0 and abs(total + x) < _HUGE:
        total, error = _two_sum(total, x)
        lost += error
        new_mean = (total + lost) / count
    else:
        if floats[slot, scaled_at] == 0.0:
            total, lost = total * _SHRINK, lost * _SHRINK
        total, error = _two_sum(total, x * _SHRINK)
        total, lost = _two_sum(total, lost + error)
        new_mean = total / count * _GROW
        floats[slot, scaled_at] = 1.0
        if abs(total * _GROW) < _HUGE:
            total, lost = total * _GROW, lost * _GROW
            floats[slot, scaled_at] = 0.0
    floats[slot, mean_at] = new_mean = x if count == 1 else _between(new_mean, mean, x)
    floats[slot, total_at], floats[slot, lost_at] = total, lost
    return float(new_mean)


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


@step
def _count(
    rows: range, slots: Numbers, readings: Numbers, records: Numbers, plan: Any, counts: Numbers
) -> None:
    """Advance t, and note it for each row."""
    count_at, last_at = _index(plan.count_at), plan.last_at
    for row in rows:
        if slots[row] >= 0:
            slot, present = _index(slots[row]), math.isfinite(readings[row])
            prefetch(records, slots[row] * records.shape[1] + last_at)
            records[slot, count_at] = counts[row % _BLOCK] = records[slot, count_at] + present


@step
def _clock(
    rows: range,
    slots: Numbers,
    times: Numbers,
    readings: Numbers,
    records: Numbers,
    at: int,
    elapsed: Numbers,
) -> None:
    """Note for each row the time since its key's last reading."""
    for row in rows:
        elapsed[row % _BLOCK] = 0.0
        if slots[row] >= 0 and math.isfinite(readings[row]):
            slot = _index(slots[row])
            elapsed[row % _BLOCK] = np.uint64(times[row]) - np.uint64(records[slot, _index(at)])
            records[slot, _index(at)] = times[row]


@step
def _decays(
    rows: range,
    average: Any,
    elapsed: Numbers,
    alphas: Numbers,
    betas: Numbers,
    gains: Numbers,
    spare: Numbers,
) -> None:
    """Each row's β and α."""
    if average.halflife > 0.0:
        _halve(len(rows), average.halflife, elapsed, betas, gains, spare)
    elif average.alpha_row >= 0:
        for row in rows:
            gains[row % _BLOCK] = alphas[average.alpha_row, row]
            betas[row % _BLOCK] = 1.0 - alphas[average.alpha_row, row]
    else:
        beta, alpha = average.beta, average.alpha
        for place in range(len(rows)):
            betas[place], gains[place] = beta, alpha


@step
def _average(
    rows: range,
    slots: Numbers,
    readings: Numbers,
    floats: Numbers,
    average: Any,
    counts: Numbers,
    betas: Numbers,
    alphas: Numbers,
    min_count: int,
    decay_missing: bool,
    has_more: bool,
    out: Numbers,
    first: Any,
) -> None:
    """One exponentially weighted average and, if it `has_more`, the stats that go with it."""
    at, corrected, has_variance = average.at, average.corrected, has_more and average.has_variance
    ewa_at, weight_at, spread_at, unbias_at = (
        _index(at),
        _index(at + 1),
        _index(at + 2),
        _index(at + 3),
    )
    ewa_out, error_out, zscore_out = average.ewa_out, average.error_out, average.zscore_out
    var_out, std_out = average.var_out, average.std_out
    for row in rows:
        if slots[row] < 0:
            continue
        slot, x, count = _index(slots[row]), readings[row] + 0.0, counts[row % _BLOCK]
        beta, alpha = betas[row % _BLOCK], alphas[row % _BLOCK]
        ewa, present = floats[slot, ewa_at], math.isfinite(x)
        error = x - ewa if present and count > min_count else _NAN
        if has_more and error_out >= 0:
            out[_index(error_out), first + row] = error
        if has_variance and zscore_out >= 0:
            deviation = _deviation(floats[slot, spread_at], floats[slot, unbias_at])
            out[_index(zscore_out), first + row] = error / deviation if deviation > 0.0 else _NAN
        if present:
            keep, gain, weight = _shares(floats[slot, weight_at], beta, alpha, corrected)
            if has_variance:
                floats[slot, spread_at] = _spread(floats[slot, spread_at], ewa, x, keep, gain)
                floats[slot, unbias_at] = keep * (keep * floats[slot, unbias_at] + 2.0 * gain)
            ewa = _blend(ewa, x, keep, gain)
            floats[slot, ewa_at], floats[slot, weight_at] = ewa, weight
        elif decay_missing and 0.0 <= alpha <= 1.0:
            floats[slot, weight_at] *= beta
        if ewa_out >= 0:
            out[_index(ewa_out), first + row] = ewa if count >= min_count else _NAN
        if has_variance:
            unbias = floats[slot, unbias_at] if count >= min_count else 0.0
            if var_out >= 0:
                out[_index(var_out), first + row] = _variance(floats[slot, spread_at], unbias)
            if std_out >= 0:
                out[_index(std_out), first + row] = _deviation(floats[slot, spread_at], unbias)


@step
def _plain_mean(
    rows: range,
    slots: Numbers,
    readings: Numbers,
    floats: Numbers,
    at: int,
    window: int,
    counts: Numbers,
    min_count: int,
    out: Numbers,
) -> None:
    """The mean of the last `window` readings, or with 0 of them all."""
    for row in rows:
        if slots[row] < 0:
            continue
        slot, x, count = _index(slots[row]), readings[row] + 0.0, counts[row % _BLOCK]
        if math.isfinite(x) and window:
            _add_to_window(floats, slot, at, window, x, count)
        elif math.isfinite(x):
            _add_to_mean(floats, slot, at, x, count)
        out[row] = floats[slot, _index(at)] if count >= min_count else _NAN


@step
def _default_stats(
    rows: range,
    slots: Numbers,
    readings: Numbers,
    records: Numbers,
    plan: Any,
    average: Any,
    betas: Numbers,
    alphas: Numbers,
    ewas: Numbers,
    means: Numbers,
    counts: Numbers,
) -> None:
    """ewa, mean and count. In one loop they take two thirds of the time."""
    floats, width, last = records.view(np.float64), records.shape[1], _index(len(slots) - 1)
    count_at, mean_at, last_at = plan.count_at, plan.mean_at, plan.last_at
    ewa_at, weight_at, corrected = _index(average.at), _index(average.at + 1), average.corrected
    for row in rows:
        coming = slots[min(row + _AHEAD, last)] * width
        prefetch(records, coming + count_at)
        prefetch(records, coming + last_at)
        if slots[row] < 0:
            continue
        slot, x = _index(slots[row]), readings[row] + 0.0
        count = records[slot, _index(count_at)]
        if math.isfinite(x):
            counts[row] = records[slot, _index(count_at)] = count + 1
            beta, alpha = betas[row % _BLOCK], alphas[row % _BLOCK]
            keep, gain, weight = _shares(floats[slot, weight_at], beta, alpha, corrected)
            ewas[row] = floats[slot, ewa_at] = _blend(floats[slot, ewa_at], x, keep, gain)
            floats[slot, weight_at] = weight
            means[row] = _add_to_mean(floats, slot, mean_at, x, count + 1)
        else:
            counts[row] = count
            ewas[row] = floats[slot, ewa_at] if count else _NAN
            means[row] = floats[slot, _index(mean_at)] if count else _NAN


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
    scratch: Numbers,
    out: Numbers,
    first: int,
) -> None:
    """Fold one value column, as `plans[0]` and its `averages` lay out, and write its stats.

    They go to `out` from its column `first` on, with NaN for null. Rows with a negative slot are
    passed over. Each stat takes a block of rows in a tight loop of its own, while their records
    are still in the cache.
    """
    plan, floats = plans[0], records.view(np.float64)
    counts, elapsed, betas, gains = scratch[0].view(np.int64), scratch[1], scratch[2], scratch[3]
    least = plan.min_count
    for start in range(0, len(slots), BLOCK_ROWS):
        rows = range(_index(start), _index(min(start + BLOCK_ROWS, len(slots))))
        if plan.clock_at >= 0:
            _clock(rows, slots, times, readings, records, plan.clock_at, elapsed)
        if plan.is_default and not decay_missing:
            average, counts_out = averages[0], out[plan.count_out][first:].view(np.int64)
            _decays(rows, average, elapsed, alphas, betas, gains, scratch[4])
            outs = out[average.ewa_out][first:], out[plan.mean_out][first:], counts_out
            _default_stats(rows, slots, readings, records, plan, average, betas, gains, *outs)
            continue
        _count(rows, slots, readings, records, plan, counts)
        if plan.count_out >= 0:
            counts_out = out[plan.count_out][first:].view(np.int64)
            for row in rows:
                counts_out[row] = counts[row % _BLOCK]
        for average in averages:
            _decays(rows, average, elapsed, alphas, betas, gains, scratch[4])
            given = (rows, slots, readings, floats, average, counts, betas, gains, least)
            # Constant arguments, so that the compiler makes a leaner loop for the plain average.
            if average.has_variance or average.error_out >= 0:
                _average(*given, decay_missing, True, out, _index(first))
            else:
                _average(*given, decay_missing, False, out, _index(first))
        if plan.mean_out >= 0:
            _plain_mean(
                rows,
                slots,
                readings,
                floats,
                plan.mean_at,
                0,
                counts,
                least,
                out[plan.mean_out][first:],
            )
        if plan.sma_out >= 0:
            at, window = plan.sma_at, plan.window
            _plain_mean(
                rows, slots, readings, floats, at, window, counts, least, out[plan.sma_out][first:]
            )
