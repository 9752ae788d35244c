"""The time between a key's readings, and what is left of a weight after it."""

import math

import numpy as np

from ewabeam.core.arrays import Numbers
from ewabeam.core.compiling import kernel
from ewabeam.core.stats.steps import index, nanos_between, part_of

_VANISHED = 1076  # halflives after which a weight rounds to 0
_HALVES = np.ldexp(1.0, -np.arange(_VANISHED + 1))
_TAYLOR = tuple((1 / math.factorial(n), 1 / math.factorial(n - 1)) for n in range(14, 0, -2))
_LN2 = 0.6931471805599453
_AT_ONCE = 256


@kernel
def clock(
    slots: Numbers, times: Numbers, readings: Numbers, records: Numbers, at: int, elapsed: Numbers
) -> None:
    """Each row's nanoseconds since its key's last reading."""
    for row in range(len(slots)):
        last = part_of(records, slots, row, at, 1)
        elapsed[row] = nanos_between(last[0], times[row])
        if math.isfinite(readings[row]):
            last[0] = times[row]


@kernel
def halve(elapsed: Numbers, halflife: float, betas: Numbers, alphas: Numbers) -> None:
    """2^-halflives, and 1 minus that without cancellation. libm's exp2 varies by machine.

    Each operation passes over many rows, so that the processor does several at once.
    """
    ys = np.empty(_AT_ONCE)
    for start in range(0, len(elapsed), _AT_ONCE):
        spans, keeps, gains = elapsed[start : start + _AT_ONCE], betas[start:], alphas[start:]
        for row in range(len(spans)):
            halflives = spans[row] / halflife
            keeps[row] = whole = np.floor(halflives + 0.5) if halflives < _VANISHED else _VANISHED
            ys[row], gains[row] = (whole - halflives if halflives < _VANISHED else 0.0) * _LN2, 0.0
        for first, second in _TAYLOR:
            for row in range(len(spans)):
                gains[row] = ((gains[row] + first) * ys[row] + second) * ys[row]
        for row in range(len(spans)):
            whole, expm1 = np.int64(keeps[row]), gains[row]
            keeps[row] = keep = (1.0 + expm1) * _HALVES[index(whole)]
            gains[row] = (0.0 if whole == 0 else 1.0) - (expm1 if whole == 0 else keep)
