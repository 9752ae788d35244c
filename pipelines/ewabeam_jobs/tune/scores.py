"""From sums of errors to the best decay, overall and for each key."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ewabeam.core.arrays import Numbers, to_arrow
from ewabeam.decay import Decay, parse_decay
from ewabeam.errors import DataError
from ewabeam.options import Options
from ewabeam_jobs.tune.error_sums import ErrorSums

# The baselines are the two ends of the same recursion. 1 - 1e-300 is 1, where the corrected
# average's learning rate is exactly 1/t.
_BASELINES = parse_decay("beta", 0), parse_decay("alpha", 1e-300)
_HELD_BASELINES = parse_decay("halflife", "1ns"), parse_decay("halflife", "100000d")


def baselines(options: Options) -> tuple[Decay, Decay]:
    """The decays that give the last reading, and the running mean."""
    return _HELD_BASELINES if options.hold else _BASELINES


@dataclass(frozen=True)
class Scores:
    """Root mean square errors of one value column, for the keys that have any."""

    value: str
    decays: tuple[Decay, ...]  # the candidates
    keys: pa.Array
    counts: Numbers
    by_key: dict[Decay, Numbers]  # these two hold the baselines as well
    overall: dict[Decay, float]
    last_reading: Decay
    running_mean: Decay

    @classmethod
    def of(
        cls, sums: ErrorSums, options: Options, value: str, decays: tuple[Decay, ...]
    ) -> "Scores":
        squares, weights, counts = sums.of(value)
        if not counts.any():
            raise DataError(f"no key has two readings of {value!r}, so nothing can be predicted")
        with np.errstate(over="ignore"):
            overall = np.sqrt(squares.sum(axis=1) / weights.sum())
        if np.isinf(overall).any():
            raise DataError(
                f"{value!r} holds readings too large to square: leave them out with --valid"
            )
        scored = np.flatnonzero(counts)
        by_key = np.sqrt(squares[:, scored] / weights[scored])
        return cls(
            value,
            decays,
            sums.keys().take(to_arrow(scored)),
            counts[scored],
            dict(zip(options.decays, by_key, strict=True)),
            dict(zip(options.decays, overall.tolist(), strict=True)),
            *baselines(options),
        )

    @property
    def best(self) -> Decay:
        return min(self.decays, key=self.overall.__getitem__)

    def best_by_key(self) -> tuple[Numbers, Numbers]:
        """Each key's best decay as an index into `decays`, and its error."""
        errors = np.array([self.by_key[decay] for decay in self.decays])
        return errors.argmin(axis=0), errors.min(axis=0)
