"""The fold: rows go into their keys' records, through the kernels of the stats asked for."""

from typing import NamedTuple

import numpy as np

from ewabeam.core.arrays import Numbers, empty, read_only
from ewabeam.core.plan import Plan
from ewabeam.core.stats import averages, decays, means, spreads
from ewabeam.decay import Decay
from ewabeam.options import DEFAULT_STATS

_BLOCK_ROWS = 1 << 17  # bounds what one kernel hands to the next
_UNWANTED = np.empty(0)


class Rows(NamedTuple):
    slots: Numbers
    times: Numbers  # empty where the rows have none
    inputs: dict[str, Numbers]

    def only(self, some: slice | Numbers) -> "Rows":
        times = self.times[some] if len(self.times) else self.times
        inputs = {name: read_only(column[some]) for name, column in self.inputs.items()}
        return Rows(self.slots[some], read_only(times), inputs)


def fold_rows(
    plan: Plan, records: Numbers, rows: Rows, out: Numbers, fit: Numbers | None = None
) -> None:
    """Fold the rows, or the `fit` ones. `out` gets a row for each output, with NaN for null."""
    if fit is not None:
        some = empty((len(out), int(fit.sum())), np.float64)
        fold_rows(plan, records, rows.only(fit), some)
        for whole, part in zip(out, some, strict=True):
            whole[fit] = part
        return
    for start in range(0, len(rows.slots), _BLOCK_ROWS):
        block = slice(start, start + _BLOCK_ROWS)
        for value in plan.options.value:
            _ValueFold(plan, value, records, rows.only(block), out[:, block]).run()


class _ValueFold:
    """One value column of one block of rows."""

    def __init__(self, plan: Plan, value: str, records: Numbers, rows: Rows, out: Numbers) -> None:
        self._plan, self._options, self._value = plan, plan.options, value
        self._words, self._floats = records, records.view(np.float64)
        self._rows, self._slots, self._readings = rows, rows.slots, rows.inputs[value]
        self._outputs: dict[tuple[str, Decay | None], Numbers] = {
            (stat, decay): out[place]
            for (its_value, stat, decay), place in plan.outputs.items()
            if its_value == value
        }

    def run(self) -> None:
        options, given = self._options, (self._slots, self._readings)
        if at := self._at("clock"):
            self._elapsed = self._room()
            decays.clock(given[0], self._rows.times, given[1], self._words, at, self._elapsed)
        counts = self._out("count").view(np.int64)
        is_default = set(options.stats) == set(DEFAULT_STATS) and len(options.decays) == 1
        if is_default and not options.decay_missing:
            self._default_stats(options.decays[0], counts)
            if options.min_count < 2:
                return
        else:
            means.count(*given, self._words, self._at("count"), counts)
            for decay in options.decays:
                self._decaying_stats(decay)
            for stat, window in (("mean", 0), ("sma", options.window or 0)):
                if at := self._at(stat):
                    means.mean(*given, counts, self._floats, at, window, self._out(stat))
        self._hide_early(counts)

    def _default_stats(self, decay: Decay, counts: Numbers) -> None:
        given = self._slots, self._readings, *self._rates(decay), self._words
        places = self._at("count"), self._at("ewa", decay)
        outs = self._out("ewa", decay), self._out("mean"), counts
        averages.default_stats(*given, *places, self._options.start_of(decay) == "corrected", *outs)

    def _decaying_stats(self, decay: Decay) -> None:
        rows = self._slots, self._readings
        given, aging = (*rows, *self._rates(decay), self._floats), self._options.decay_missing
        spread_at, errors = self._at("variance", decay), self._wanted("error", decay)
        moves = empty((3, len(self._slots) if spread_at or len(errors) else 0), np.float64)
        if at := self._at("raw", decay):
            averages.average(*given, at, False, aging, self._out("raw", decay), moves)
        if at := self._at("ewa", decay):
            corrected = self._options.start_of(decay) == "corrected"
            averages.average(*given, at, corrected, aging, self._out("ewa", decay), moves)
        if len(errors):
            with np.errstate(over="ignore"):
                np.subtract(self._readings + 0.0, moves[0], out=errors)
        if spread_at:
            outs = (self._wanted(stat, decay) for stat in ("var", "std", "zscore"))
            spreads.variance(*rows, moves, self._floats, spread_at, *outs)

    def _rates(self, decay: Decay) -> tuple[Numbers, Numbers]:
        """β and α, of each row or of them all."""
        if decay.column:
            alphas = self._rows.inputs[decay.column]
            return 1.0 - alphas, alphas.copy()
        if not decay.halflife_nanos:
            return np.array([decay.beta]), np.array([decay.alpha])
        betas, alphas = self._room(), self._room()
        decays.halve(self._elapsed, float(decay.halflife_nanos), betas, alphas)
        return betas, alphas

    def _hide_early(self, counts: Numbers) -> None:
        least = max(self._options.min_count, 1)
        if counts.min() <= least:
            for (stat, _), numbers in self._outputs.items():
                if stat != "count":
                    numbers[counts < least + (stat in ("error", "zscore"))] = np.nan

    def _at(self, part: str, decay: Decay | None = None) -> int:
        """Where a part starts in the record; 0 if it has none."""
        words = self._plan.parts.get((self._value, part, decay))
        return int(words.start) if words else 0

    def _wanted(self, stat: str, decay: Decay | None = None) -> Numbers:
        return self._outputs.get((stat, decay), _UNWANTED)

    def _out(self, stat: str, decay: Decay | None = None) -> Numbers:
        """The stat's output, or else room for it."""
        return self._outputs[stat, decay] if (stat, decay) in self._outputs else self._room()

    def _room(self) -> Numbers:
        return empty(self._slots.shape, np.float64)
