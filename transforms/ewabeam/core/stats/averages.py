"""The exponentially weighted average, alone and in one pass with the other default stats."""

import math

import numpy as np

from ewabeam.core.arrays import Numbers
from ewabeam.core.compiling import kernel, step
from ewabeam.core.instructions import words_at
from ewabeam.core.stats.means import add_to_mean
from ewabeam.core.stats.steps import LARGEST, between, of_row, part_of

UNWEIGHTED = -1.0  # in place of the weight of a reading that has none of its own


@step
def shares(weight: float, beta: float, alpha: float, corrected: bool) -> tuple[float, float, float]:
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
def weighted_shares(total: float, beta: float, weight: float) -> tuple[float, float, float]:
    """`shares` of the corrected average, for a reading with a weight of its own."""
    past = total * beta
    if weight == 0.0:
        return 1.0, 0.0, past
    total = past + weight
    if math.isinf(total):
        half = 0.5 * past + 0.5 * weight
        return 0.5 * past / half, 0.5 * weight / half, LARGEST
    return past / total, weight / total, total


@step
def blend(ewa: float, x: float, keep: float, gain: float) -> float:
    error = x - ewa
    if math.isinf(error):
        return keep * ewa + gain * x
    # Step from whichever end has the larger share, so that the other cannot swamp it.
    return between(ewa + gain * error if gain <= 0.5 else x - keep * error, ewa, x)


@step
def add_to_average(
    part: Numbers,
    x: float,
    weight: float,
    beta: float,
    alpha: float,
    corrected: bool,
    decay_missing: bool,
) -> tuple[float, float, float]:
    """Its part is the average, which may be NaN while there is none, and its weight.

    Gives the average before a reading, the past's share of the new one, and the reading's.
    """
    if not math.isfinite(x):
        if decay_missing and 0.0 <= alpha <= 1.0:
            part[1] *= beta
        return math.nan, 1.0, 0.0
    before = part[0]
    if weight == UNWEIGHTED:
        keep, gain, part[1] = shares(part[1], beta, alpha, corrected)
    else:
        keep, gain, part[1] = weighted_shares(part[1], beta, weight)
        if gain == 0.0:
            return before, keep, gain
    part[0] = blend(before, x, keep, gain)
    return before, keep, gain


@kernel
def average(
    slots: Numbers,
    readings: Numbers,
    weights: Numbers,
    betas: Numbers,
    alphas: Numbers,
    records: Numbers,
    at: int,
    corrected: bool,
    decay_missing: bool,
    ewas: Numbers,
    errors: Numbers,
    moves: Numbers,
) -> None:
    """`errors` and `moves`, which are the two shares of each row, are not wanted if empty."""
    for row in range(len(slots)):
        part, x = part_of(records, slots, row, at, 2), readings[row] + 0.0
        weight = weights[row] if len(weights) else UNWEIGHTED
        beta, alpha = of_row(betas, row), of_row(alphas, row)
        before, keep, gain = add_to_average(part, x, weight, beta, alpha, corrected, decay_missing)
        ewas[row] = part[0]
        if len(errors):
            errors[row] = x - before
        if len(moves):
            moves[row, 0], moves[row, 1] = keep, gain


@kernel
def lone_average(
    readings: Numbers,
    betas: Numbers,
    alphas: Numbers,
    record: Numbers,
    count_at: int,
    ewa_at: int,
    corrected: bool,
    ewas: Numbers,
    counts: Numbers,
) -> None:
    """ewa and count of one series. Each row waits for the last, so these stay in registers."""
    part = record.view(np.float64)[ewa_at:]
    count, ewa, weight = record[count_at], part[0], part[1]
    for row in range(len(readings)):
        x = readings[row] + 0.0
        if math.isfinite(x):
            keep, gain, weight = shares(weight, of_row(betas, row), of_row(alphas, row), corrected)
            # What `blend` nearly always gives, and a branch need not wait for its checks.
            near = ewa + gain * (x - ewa)
            is_blend = (gain <= 0.5) & (min(ewa, x) < near) & (near < max(ewa, x))
            count, ewa = count + 1, near if is_blend else blend(ewa, x, keep, gain)
        ewas[row], counts[row] = ewa if count else math.nan, count
    record[count_at], part[0], part[1] = count, ewa, weight


@kernel
def default_stats(
    slots: Numbers,
    readings: Numbers,
    betas: Numbers,
    alphas: Numbers,
    records: Numbers,
    count_at: int,
    ewa_at: int,
    corrected: bool,
    ewas: Numbers,
    means: Numbers,
    counts: Numbers,
) -> None:
    """ewa, mean and count, which in one loop take two thirds of the time."""
    floats = records.view(np.float64)
    for row in range(len(slots)):
        count, x = part_of(records, slots, row, count_at, 8), readings[row] + 0.0
        start = slots[row] * records.shape[1] + ewa_at
        ewa, mean = words_at(floats, start), words_at(floats, start + 2)
        if math.isfinite(x):
            counts[row] = count[0] = t = count[0] + 1
            keep, gain, ewa[1] = shares(ewa[1], of_row(betas, row), of_row(alphas, row), corrected)
            ewas[row] = ewa[0] = blend(ewa[0], x, keep, gain)
            means[row] = add_to_mean(mean, x, t)
        else:
            counts[row] = count[0]
            ewas[row], means[row] = (ewa[0], mean[0]) if count[0] else (math.nan, math.nan)
