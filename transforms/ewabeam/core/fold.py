"""The fold: rows go into their keys' records, through the kernels of the stats asked for."""

from collections.abc import Callable, Container
from typing import NamedTuple

import numpy as np

from ewabeam.core.arrays import Numbers, empty, nans, read_only
from ewabeam.core.plan import AXES, Plan
from ewabeam.core.stats import angles, averages, decays, earlier, means, spreads, sums
from ewabeam.core.threads import at_once, shares
from ewabeam.decay import Decay
from ewabeam.options import DEFAULT_STATS, STATS

_BLOCK_ROWS = 1 << 17  # bounds what one kernel hands to the next
_ROWS_FOR_THREADS = 1 << 15
_VALUES_FOR_A_THREAD = 2  # neighbours share a line of the cache
_AVERAGES = set(STATS) - {"count"}
_UNWANTED = np.empty(0)
_UNWEIGHTED, _NO_TIMES = read_only(np.empty(0)), read_only(np.empty(0, np.int64))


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

    def fold_values(some: slice) -> None:
        for start in range(0, len(rows.slots), _BLOCK_ROWS):
            block = slice(start, start + _BLOCK_ROWS)
            for value in values[some]:
                with np.errstate(over="ignore", invalid="ignore"):
                    _ValueFold(plan, value, records, rows.only(block), out[:, block]).run()

    # Each value column has its own words of a record, so threads can share the columns out.
    values = plan.options.value
    is_large = len(rows.slots) >= _ROWS_FOR_THREADS
    at_once(fold_values, shares(len(values), _VALUES_FOR_A_THREAD) if is_large else [slice(None)])


class _ValueFold:
    """One value column of one block of rows."""

    def __init__(self, plan: Plan, value: str, records: Numbers, rows: Rows, out: Numbers) -> None:
        self._plan, self._options, self._value = plan, plan.options, value
        self._words, self._floats = records, records.view(np.float64)
        self._rows, self._slots, self._readings = rows, rows.slots, rows.inputs[value]
        self._is_angle = plan.options.is_angle(value)
        self._outputs: dict[tuple[str, Decay | None], Numbers] = {
            (stat, decay): out[place]
            for (its_value, stat, decay), place in plan.outputs.items()
            if its_value == value
        }

    def run(self) -> None:
        options, counts = self._options, self._out("count").view(np.int64)
        self._take_readings()
        is_plain = not (len(self._weights) or self._is_angle or options.decay_missing)
        is_default = set(options.stats) == set(DEFAULT_STATS) and len(options.decays) == 1
        is_lone = len(self._words) == 1 and options.stats == ("ewa",) and len(options.decays) == 1
        if is_fused := is_plain and (is_default or is_lone):
            (self._default_stats if is_default else self._lone_average)(options.decays[0], counts)
        else:
            means.count(self._slots, self._readings, self._words, self._at("count"), counts)
            mean = self._plain_means(counts)
            for decay in options.decays:
                self._decaying_stats(decay, counts, mean)
        if options.min_count > 1 or not is_fused:
            self._hide_early(counts)
        if options.stale:
            self._hide_stale()

    def _take_readings(self) -> None:
        """Settle what is averaged, `_series`, with its `_weights` and the time that ages it."""
        slots, times, weight_column = self._slots, self._rows.times, self._options.weight_column
        self._weights = self._rows.inputs[weight_column] if weight_column else _UNWEIGHTED
        if at := self._at("counter"):
            rates, seconds = self._out("rate"), self._room()
            earlier.rates(slots, times, self._readings, self._words, at, rates, seconds)
            self._readings, self._weights = read_only(rates), read_only(seconds)
        self._series = self._readings
        self._elapsed = self._silences = self._clock("clock", self._readings)
        if at := self._at("held"):
            held, self._elapsed = self._room(), self._room()
            earlier.held(slots, times, self._readings, self._words, at, held, self._elapsed)
            self._series, self._weights = read_only(held), read_only(self._elapsed)
        if at := self._at("latest"):
            earlier.latest(slots, self._readings, self._floats, at, latest := self._room())
            self._latest = latest
        if self._is_angle:
            angles.bearings(self._latest, self._latest)
            self._vectors = angles.to_vectors(self._series)
        if against := self._options.against:
            pairs = read_only(self._readings + 0.0 * self._rows.inputs[against])
            self._pair_elapsed = self._clock("pair clock", pairs)

    def _default_stats(self, decay: Decay, counts: Numbers) -> None:
        given = self._slots, self._readings, *self._rates(decay, self._elapsed), self._words
        places = self._at("count"), self._at("ewa", decay)
        outs = self._out("ewa", decay), self._out("mean"), counts
        averages.default_stats(*given, *places, self._options.start_of(decay) == "corrected", *outs)

    def _lone_average(self, decay: Decay, counts: Numbers) -> None:
        given = self._readings, *self._rates(decay, self._elapsed), self._words[0]
        places = self._at("count"), self._at("ewa", decay)
        corrected = self._options.start_of(decay) == "corrected"
        averages.lone_average(*given, *places, corrected, self._out("ewa", decay), counts)

    def _plain_means(self, counts: Numbers) -> Numbers:
        """Fold the window and the mean, and give the mean."""
        slots, floats, window = self._slots, self._floats, self._options.window or 0

        def last(size: int) -> Callable[[Numbers, int, Numbers], None]:
            return lambda xs, at, out: means.mean(slots, xs, counts, floats, at, size, out)

        def weighted(xs: Numbers, at: int, out: Numbers) -> None:
            means.weighted_mean(slots, xs, self._weights, floats, at, out)

        self._average("sma", None, last(window), self._wanted("sma"))
        mean = self._out("mean")
        self._average("mean", None, last(0), mean)
        self._fill_unheld(mean, self._average("weighted mean", None, weighted, mean))
        return mean

    def _decaying_stats(self, decay: Decay, counts: Numbers, mean: Numbers) -> None:
        options, slots, floats = self._options, self._slots, self._floats
        rates, corrected = self._rates(decay, self._elapsed), options.start_of(decay) == "corrected"
        # Under hold a stretch weighs what the past loses in it, and an empty one ages the past.
        weights = read_only(rates[1]) if options.hold else self._weights
        ages = options.hold or (options.decay_missing and not decay.halflife_nanos)
        moves = empty((len(slots) if "drift" in options.stats else 0, 2), np.float64)
        ewas, errors = self._out("ewa", decay), self._wanted("error", decay)

        def average(xs: Numbers, at: int, out: Numbers, corrected: bool = corrected) -> None:
            given = slots, xs, weights, *rates, floats, at, corrected, ages
            averages.average(*given, out, errors, moves)

        if at := self._at("raw", decay):  # first, since it leaves its own errors and moves
            average(self._readings, at, self._out("raw", decay), corrected=False)
        if at := self._at("variance", decay):
            own = slots, self._readings, weights, *rates, floats, self._at("ewa", decay)
            outs = (self._wanted(stat, decay) for stat in ("var", "std", "zscore"))
            spreads.average_and_variance(*own, corrected, ages, ewas, errors, moves, at, *outs)
        elif (unheld := self._average("ewa", decay, average, ewas)) is not None:
            if len(errors) and (options.hold or self._is_angle):
                self._errors(decay, ewas, errors)
            self._fill_unheld(ewas, unheld)
        if at := self._at("drift", decay):
            out = self._out("drift", decay)
            spreads.drift(slots, self._readings, moves, ewas, mean, floats, at, out)
        if at := self._at("prior", decay):
            if counts.min() < (least := max(options.min_count, 1)):
                ewas[counts < least] = np.nan
            earlier.prior(slots, self._rows.times, ewas, self._words, at, self._out("prior", decay))
        if at := self._at("sum", decay):
            outs = (self._wanted(stat, decay) for stat in ("sum", "weight"))
            sums.decayed_sum(slots, self._readings, weights, *rates, floats, at, ages, *outs)
        if options.against:
            pairs = slots, self._readings, self._rows.inputs[options.against], weights
            given = *pairs, *self._rates(decay, self._pair_elapsed), floats, self._at("pair", decay)
            cov, corr = self._wanted("cov", decay), self._wanted("corr", decay)
            sums.covariance(*given, corrected, ages, options.min_count, cov, corr)

    def _average(
        self,
        part: str,
        decay: Decay | None,
        fold: Callable[[Numbers, int, Numbers], None],
        out: Numbers,
    ) -> Numbers | None:
        """`fold` the series, or an angle's vectors, if the record has this part.

        Gives numbers that are NaN where nothing has had weight yet, as `out` is.
        """
        if at := self._at(part, decay):
            fold(self._series, at, out)
            return out
        if not self._at(part + AXES[0], decay):
            return None
        sums = self._room(), self._room()
        for axis, vectors, averaged in zip(AXES, self._vectors, sums, strict=True):
            fold(read_only(vectors), self._at(part + axis, decay), averaged)
        angles.to_degrees(*sums, self._latest, out)
        return sums[0]

    def _fill_unheld(self, out: Numbers, unheld: Numbers | None) -> None:
        """Until time has passed under a held reading, an average is the latest one."""
        if self._options.hold and unheld is not None and (empties := nans(unheld)) is not None:
            np.copyto(out, self._latest, where=empties)

    def _errors(self, decay: Decay, ewas: Numbers, errors: Numbers) -> None:
        """Those of held readings and of angles, which are not the numbers that were averaged."""
        before = ewas  # a held reading has no weight yet
        if at := self._at("before", decay):
            earlier.prior(self._slots, _NO_TIMES, ewas, self._words, at, before := self._room())
        if self._is_angle:
            angles.turns(before, self._readings, errors)
        else:
            np.subtract(self._readings + 0.0, before, out=errors)
            errors[np.isinf(self._readings)] = np.nan

    def _clock(self, part: str, readings: Numbers) -> Numbers:
        """Each row's nanoseconds since the last of `readings`, if the record has this part."""
        if not (at := self._at(part)):
            return _UNWANTED
        elapsed = self._room()
        decays.clock(self._slots, self._rows.times, readings, self._words, at, elapsed)
        return elapsed

    def _rates(self, decay: Decay, elapsed: Numbers) -> tuple[Numbers, Numbers]:
        """β and α, of each row or of them all."""
        if decay.column:
            alphas = self._rows.inputs[decay.column]
            return 1.0 - alphas, alphas.copy()
        if not decay.halflife_nanos:
            return np.array([decay.beta]), np.array([decay.alpha])
        betas, alphas = self._room(), self._room()
        decays.halve(elapsed, float(decay.halflife_nanos), betas, alphas)
        return betas, alphas

    def _hide_early(self, counts: Numbers) -> None:
        least = max(self._options.min_count, 1)
        if counts.min() <= least:
            self._hide(counts < least)
            self._hide(counts == least, only=("error", "zscore"))

    def _hide_stale(self) -> None:
        is_old = self._silences > self._options.stale
        if is_old.any():
            self._hide(is_old & ~np.isfinite(self._readings))

    def _hide(self, rows: Numbers, only: Container[str] = _AVERAGES) -> None:
        for (stat, _), numbers in self._outputs.items():
            if stat in only:
                np.copyto(numbers, np.nan, where=rows)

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
