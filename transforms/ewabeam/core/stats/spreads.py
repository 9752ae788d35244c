"""How far the readings lie from their average: the variance and what follows from it."""

import math

from ewabeam.core.arrays import Numbers
from ewabeam.core.compiling import kernel, step
from ewabeam.core.instructions import words_at
from ewabeam.core.stats.averages import UNWEIGHTED, add_to_average, blend
from ewabeam.core.stats.steps import GROW, HUGE, SHRINK, of_row, part_of

_HUGE_ERROR = 2.0**490  # squares of errors past this are kept scaled by SHRINK squared


@step
def _spread(spread: float, ewa: float, x: float, keep: float, gain: float) -> float:
    """The next S of the variance. A negative S stands for one too large to hold unscaled."""
    error = x - ewa
    if spread >= 0.0 and abs(error) < _HUGE_ERROR:
        return keep * (spread + gain * error * error)
    scaled = -spread if spread < 0.0 else spread * SHRINK * SHRINK
    error = x * SHRINK - ewa * SHRINK
    scaled = keep * (scaled + gain * error * error)
    whole = scaled * GROW * GROW
    return whole if whole < HUGE else -scaled


@step
def _variance(spread: float, unbias: float) -> float:
    if unbias == 0.0:
        return math.nan
    return spread / unbias if spread >= 0.0 else -spread / unbias * GROW * GROW


@step
def _deviation(spread: float, unbias: float) -> float:
    variance = _variance(spread, unbias)
    if math.isinf(variance):
        return math.sqrt(abs(spread)) / math.sqrt(unbias) * (GROW if spread < 0.0 else 1.0)
    return math.sqrt(variance)


@kernel
def average_and_variance(
    slots: Numbers,
    readings: Numbers,
    weights: Numbers,
    betas: Numbers,
    alphas: Numbers,
    records: Numbers,
    ewa_at: int,
    corrected: bool,
    decay_missing: bool,
    ewas: Numbers,
    errors: Numbers,
    moves: Numbers,
    at: int,
    variances: Numbers,
    deviations: Numbers,
    zscores: Numbers,
) -> None:
    """`average` with the variance, whose part is S and U. Each works while the other waits."""
    for row in range(len(slots)):
        ewa, x = part_of(records, slots, row, ewa_at, at + 2 - ewa_at), readings[row] + 0.0
        part = words_at(records, slots[row] * records.shape[1] + at)
        weight = weights[row] if len(weights) else UNWEIGHTED
        beta, alpha = of_row(betas, row), of_row(alphas, row)
        before, keep, gain = add_to_average(ewa, x, weight, beta, alpha, corrected, decay_missing)
        ewas[row] = ewa[0]
        if len(errors):
            errors[row] = x - before
        if len(moves):
            moves[row, 0], moves[row, 1] = keep, gain
        if len(zscores):
            deviation = _deviation(part[0], part[1])
            zscores[row] = (x - before) / deviation if deviation > 0.0 else math.nan
        if not math.isnan(before):
            part[0] = _spread(part[0], before, x, keep, gain)
            part[1] = keep * (keep * part[1] + 2.0 * gain)
        if len(variances):
            variances[row] = _variance(part[0], part[1])
        if len(deviations):
            deviations[row] = _deviation(part[0], part[1])


@kernel
def drift(
    slots: Numbers,
    readings: Numbers,
    moves: Numbers,
    ewas: Numbers,
    means: Numbers,
    records: Numbers,
    at: int,
    out: Numbers,
) -> None:
    """Its part is the count, mean and S of all readings alike, and q, the sum of squared shares."""
    for row in range(len(slots)):
        part, x = part_of(records, slots, row, at, 4), readings[row] + 0.0
        if math.isfinite(x):
            gain = 1.0 / (part[0] + 1.0)
            part[2] = _spread(part[2], part[1], x, part[0] * gain, gain)
            part[0], part[1] = part[0] + 1.0, blend(part[1], x, part[0] * gain, gain)
            part[3] = moves[row, 0] * moves[row, 0] * part[3] + moves[row, 1] * moves[row, 1]
        deviation = _deviation(part[2], (part[0] - 1.0) / part[0]) if part[2] else 0.0
        half_gap = 0.5 * ewas[row] - 0.5 * means[row]
        out[row] = half_gap / (0.5 * deviation * math.sqrt(part[3])) if deviation else math.nan
