"""Where each number stands in a key's record, and which output each stat goes to.

A record is a row of 64-bit words. Saved states hold it as it is, so this layout is part of the
state format. Word 0 is the key's last time. Then, for each value column, only what is asked for:

    count                       t
    clock                       the time of the last reading, under time decay
    for each decay              ewa, weight [, S, U of the variance] [, raw, weight]
    mean                        mean, sum, what the sum lost, whether the sum is scaled
    sma                         sma, sum (high, low, slack), the last `window` readings
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from ewabeam.core.arrays import Numbers
from ewabeam.core.columns import NEVER
from ewabeam.decay import Decay
from ewabeam.options import Options

_AVERAGE_STATS = ("ewa", "var", "std", "error", "zscore")
_VALUE = np.dtype(
    [(f"{part}_at", np.int64) for part in ("count", "clock", "mean", "sma", "last")]
    + [(f"{stat}_out", np.int64) for stat in ("count", "mean", "sma")]
    + [("min_count", np.int64), ("window", np.int64), ("is_default", np.int64)]
)
_AVERAGE = np.dtype(
    [("at", np.int64), ("alpha_row", np.int64)]
    + [(f"{stat}_out", np.int64) for stat in _AVERAGE_STATS]
    + [(name, np.float64) for name in ("beta", "alpha", "halflife")]
    + [("corrected", np.bool_), ("has_variance", np.bool_)],
    align=True,
)


@dataclass(frozen=True)
class Plan:
    blank: Numbers  # the record of a key that has no row yet
    values: tuple[tuple[str, Numbers, Numbers], ...]  # a column, its plan and its averages


@lru_cache(maxsize=64)
def plan_for(options: Options) -> Plan:
    words: list[float] = [0.0]
    places = {(out.value, out.stat, out.decay): i for i, out in enumerate(options.outputs)}

    def reserve(*initial: float) -> int:
        words.extend(initial)
        return len(words) - len(initial)

    def average(decay: Decay, start: str | float, outs: dict[str, int]) -> dict[str, Any]:
        has_variance = max(outs.get(stat, -1) for stat in ("var", "std", "zscore")) >= 0
        estimate = (start, 1.0) if isinstance(start, float) else (0.0, 0.0)
        return {
            "at": reserve(*estimate, *[0.0] * 2 * has_variance),
            "alpha_row": options.alpha_column.index(decay.column) if decay.column else -1,
            "beta": decay.beta,
            "alpha": decay.alpha,
            "halflife": decay.halflife_nanos,
            "corrected": start == "corrected",
            "has_variance": has_variance,
        } | {f"{stat}_out": place for stat, place in outs.items()}

    values = []
    for value in options.value:
        plan = {"min_count": max(options.min_count, 1), "count_at": reserve(0.0)}
        if options.decays_with_time:
            plan["clock_at"] = reserve(0.0)
        averages = []
        for decay in options.decays:
            if outs := {s: places[value, s, decay] for s in _AVERAGE_STATS if s in options.stats}:
                averages.append(average(decay, options.start_of(decay), outs))
            if "raw" in options.stats:
                averages.append(average(decay, 0.0, {"ewa": places[value, "raw", decay]}))
        if "mean" in options.stats:
            plan["mean_at"] = reserve(*[0.0] * 4)
        plan["last_at"] = len(words) - 1  # the kernel fetches the record ahead as far as this
        if options.window:
            plan |= {"window": options.window, "sma_at": reserve(*[0.0] * (4 + options.window))}
        plan |= {f"{s}_out": places.get((value, s, None), -1) for s in ("count", "mean", "sma")}
        default = set(options.stats) == {"ewa", "mean", "count"} and plan["min_count"] == 1
        plan["is_default"] = default and len(averages) == 1
        values.append((value, _pack([plan], _VALUE), _pack(averages, _AVERAGE)))

    blank = np.array(words).view(np.int64)
    blank[0] = NEVER
    return Plan(blank, tuple(values))


def _pack(rows: list[dict[str, Any]], dtype: np.dtype[Any]) -> Numbers:
    """The rows as a structured array, with -1 for each field that is not in use."""
    return np.array([tuple(row.get(name, -1) for name in dtype.names or ()) for row in rows], dtype)
