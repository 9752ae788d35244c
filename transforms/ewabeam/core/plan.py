"""Where each number stands in a key's record, and which output each stat goes to.

A record is a row of 64-bit words. Saved states hold it as it is, so this layout is part of the
state format. Word 0 is the key's last time. Then come each value column's `_parts`.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np

from ewabeam.core.arrays import Numbers
from ewabeam.core.columns import NEVER
from ewabeam.decay import Decay
from ewabeam.options import Options

Name: TypeAlias = tuple[str, str, Decay | None]  # a value column, a part or a stat, and its decay


class Plan(NamedTuple):
    options: Options
    blank: Numbers  # the record of a key that has no row yet
    parts: dict[Name, slice]
    outputs: dict[Name, int]


def _parts(options: Options) -> Iterator[tuple[str, Decay | None, list[float]]]:
    """Only what is asked for, each with its first words."""
    stats = set(options.stats)
    yield "count", None, [0]
    if options.decays_with_time:
        yield "clock", None, [0]  # the time of the last reading
    for decay in options.decays:
        if stats & {"ewa", "var", "std", "error", "zscore"}:
            start = options.start_of(decay)
            yield "ewa", decay, [start, 1] if isinstance(start, float) else [0, 0]  # and its weight
        if stats & {"var", "std", "zscore"}:
            yield "variance", decay, [0, 0]  # S and U
        if "raw" in stats:
            yield "raw", decay, [0, 1]
    if "mean" in stats:
        yield "mean", None, [0] * 4  # mean, sum, what the sum lost, whether the sum is scaled
    if options.window:
        yield "sma", None, [0] * (4 + options.window)  # sma, sum (high, low, slack), the readings


@lru_cache(maxsize=64)
def plan_for(options: Options) -> Plan:
    words, parts = [0.0], {}
    for value in options.value:
        for name, decay, first in _parts(options):
            parts[value, name, decay] = slice(len(words), len(words) + len(first))
            words += first
    blank = np.array(words, np.float64).view(np.int64)
    blank[0] = NEVER
    outputs = {(out.value, out.stat, out.decay): i for i, out in enumerate(options.outputs)}
    return Plan(options, blank, parts, outputs)
