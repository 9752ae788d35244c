"""Decayed sums: of the readings and their weights, and of the products of two columns."""

import math

from ewabeam.core.arrays import Numbers
from ewabeam.core.compiling import kernel, step
from ewabeam.core.stats.averages import blend, shares, weighted_shares
from ewabeam.core.stats.steps import GROW, LARGEST, SHRINK, of_row, part_of

# A pair's part. Each sum of products is of halved errors, which cannot overflow, and takes 2 words.
_PAIRS, _X, _Y, PAIR_WEIGHT, _UNBIAS = range(5)
_XY, _XX, _YY, PAIR_WORDS = range(5, 12, 2)


@step
def _total(part: Numbers, at: int) -> float:
    return float(part[at] * GROW * GROW if part[at + 1] else part[at])


@step
def _fade_and_add(part: Numbers, at: int, keep: float, a: float, b: float) -> None:
    """sum ← keep·sum + a·b. The word after the sum says if it is too large to hold unscaled."""
    past = keep * part[at]
    total = (past * GROW * GROW if part[at + 1] else past) + a * b
    if math.isfinite(total):
        part[at], part[at + 1] = total, 0.0
    else:
        past = past if part[at + 1] else past * SHRINK * SHRINK
        part[at], part[at + 1] = past + (a * SHRINK) * (b * SHRINK), 1.0


@kernel
def decayed_sum(
    slots: Numbers,
    readings: Numbers,
    weights: Numbers,
    betas: Numbers,
    alphas: Numbers,
    records: Numbers,
    at: int,
    decay_missing: bool,
    sums: Numbers,
    totals: Numbers,
) -> None:
    """Its part is the weight, which is NaN before the first reading, and the sum."""
    for row in range(len(slots)):
        part, x, beta = part_of(records, slots, row, at, 3), readings[row], of_row(betas, row)
        if math.isfinite(x):
            weight = weights[row] if len(weights) else 1.0
            part[0] = min((0.0 if math.isnan(part[0]) else beta * part[0]) + weight, LARGEST)
            _fade_and_add(part, 1, beta, weight, x)
        elif decay_missing and 0.0 <= of_row(alphas, row) <= 1.0:
            part[0] *= beta
            part[1] *= beta
        if len(sums):
            sums[row] = math.nan if math.isnan(part[0]) else _total(part, 1)
        if len(totals):
            totals[row] = part[0]


@step
def _correlation(part: Numbers) -> float:
    across = math.sqrt(part[_XX]) * (GROW if part[_XX + 1] else 1.0)
    along = math.sqrt(part[_YY]) * (GROW if part[_YY + 1] else 1.0)
    if across == 0.0 or along == 0.0:
        return math.nan
    scale = GROW if part[_XY + 1] else 1.0
    return float(max(-1.0, min(part[_XY] * scale / across / (along / scale), 1.0)))


@kernel
def covariance(
    slots: Numbers,
    readings: Numbers,
    others: Numbers,
    weights: Numbers,
    betas: Numbers,
    alphas: Numbers,
    records: Numbers,
    at: int,
    corrected: bool,
    decay_missing: bool,
    min_count: int,
    covariances: Numbers,
    correlations: Numbers,
) -> None:
    """The variance's recursion, with one error from each column, over the rows that have both."""
    for row in range(len(slots)):
        part, x, y = part_of(records, slots, row, at, PAIR_WORDS), readings[row], others[row]
        beta, alpha = of_row(betas, row), of_row(alphas, row)
        if math.isfinite(x) and math.isfinite(y):
            if len(weights):
                keep, gain, part[PAIR_WEIGHT] = weighted_shares(
                    part[PAIR_WEIGHT], beta, weights[row]
                )
            else:
                keep, gain, part[PAIR_WEIGHT] = shares(part[PAIR_WEIGHT], beta, alpha, corrected)
            across, along = 0.5 * x - 0.5 * part[_X], 0.5 * y - 0.5 * part[_Y]
            _fade_and_add(part, _XY, keep, keep * gain * across, along)
            _fade_and_add(part, _XX, keep, keep * gain * across, across)
            _fade_and_add(part, _YY, keep, keep * gain * along, along)
            part[_X], part[_Y] = blend(part[_X], x, keep, gain), blend(part[_Y], y, keep, gain)
            part[_UNBIAS] = keep * (keep * part[_UNBIAS] + 2.0 * gain)
            part[_PAIRS] += 1.0
        elif decay_missing and 0.0 <= alpha <= 1.0:
            part[PAIR_WEIGHT] *= beta
        is_known = part[_UNBIAS] > 0.0 and part[_PAIRS] >= min_count
        if len(covariances):
            covariances[row] = _total(part, _XY) / part[_UNBIAS] * 4.0 if is_known else math.nan
        if len(correlations):
            correlations[row] = _correlation(part) if is_known else math.nan
