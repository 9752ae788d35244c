"""Where each number stands in a key's record, and which output each stat goes to.

A record is a row of 64-bit words. Saved states hold it as it is, so this layout is part of the
state format. Word 0 is the key's last time. Then come each value column's `_parts`.
"""

from collections.abc import Iterator
from functools import lru_cache
from math import nan
from typing import NamedTuple, TypeAlias

import numpy as np

from ewabeam.core.arrays import Numbers
from ewabeam.core.columns import NEVER
from ewabeam.core.stats.means import RING
from ewabeam.core.stats.sums import PAIR_WORDS
from ewabeam.decay import Decay
from ewabeam.options import Options

Name: TypeAlias = tuple[str, str, Decay | None]  # a value column, a part or a stat, and its decay
AXES = (" east", " north")  # an angle has each average twice, for its unit vectors
# Each part that goes with a decay's average, the stats that need it, and its first words.
_DECAYING_PARTS: list[tuple[str, set[str], list[float]]] = [
    ("variance", {"var", "std", "zscore"}, [0, 0]),
    ("raw", {"raw"}, [0, 1]),
    ("sum", {"sum", "weight"}, [nan, 0, 0]),
    ("prior", {"prior"}, [0, nan, nan]),
    ("drift", {"drift"}, [0, 0, 0, 1]),
    ("pair", {"cov", "corr"}, [0] * PAIR_WORDS),
]


class Plan(NamedTuple):
    options: Options
    blank: Numbers  # the record of a key that has no row yet
    parts: dict[Name, slice]
    outputs: dict[Name, int]


def _parts(options: Options, value: str) -> Iterator[tuple[str, Decay | None, list[float]]]:
    """Only what is asked for, each with its first words. Its kernel says what they are."""
    stats, is_angle = set(options.stats), options.is_angle(value)
    is_weighted = bool(options.weight_column or options.hold or options.is_counter(value))
    axes = AXES if is_angle else ("",)
    yield "count", None, [0]
    if options.stale or (options.decays_with_time and not options.hold):
        yield "clock", None, [0]
    for decay in options.decays:
        start = options.start_of(decay)
        estimate = [start, 1] if isinstance(start, float) else [nan if is_weighted else 0, 0]
        if stats & {"ewa", "var", "std", "error", "zscore", "prior", "drift"}:
            yield from (("ewa" + axis, decay, estimate) for axis in axes)
        for part, users, first in _DECAYING_PARTS:
            if stats & users:
                yield part, decay, first
        if is_angle and "error" in stats and not options.hold:
            yield "before", decay, [0, nan, nan]
    if stats & {"mean", "drift"}:
        name = "weighted mean" if is_weighted else "mean"
        first = [nan, 0, 0, 0, 0, 0, 2.0**1000] if is_weighted else [0] * 4
        yield from ((name + axis, None, first) for axis in axes)
    if options.window:
        yield from (("sma" + axis, None, [0.0] * (RING + options.window)) for axis in axes)
    for part, is_needed, first in [
        ("pair clock", options.against and options.decays_with_time, [0.0]),
        ("counter", options.is_counter(value), [0, nan]),
        ("held", options.hold, [0, nan]),
        ("latest", options.hold or is_angle, [nan]),
    ]:
        if is_needed:
            yield part, None, first


@lru_cache(maxsize=64)
def plan_for(options: Options) -> Plan:
    words, parts = [0.0], {}
    for value in options.value:
        for name, decay, first in _parts(options, value):
            parts[value, name, decay] = slice(len(words), len(words) + len(first))
            words += first
    blank = np.array(words, np.float64).view(np.int64)
    blank[0] = NEVER
    outputs = {(out.value, out.stat, out.decay): i for i, out in enumerate(options.outputs)}
    return Plan(options, blank, parts, outputs)
