"""What shows only over many rows: wrong options, unnamed keys and suspect markers."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ewabeam.core.arrays import Numbers, to_arrow, to_mask, to_numpy
from ewabeam.core.columns import TIME
from ewabeam.errors import DataError, UsageError
from ewabeam_jobs.formats.layout import Layout
from ewabeam_jobs.formats.rows import Reject, Rows
from ewabeam_jobs.formats.texts import as_text, listed, quoted, where

_NINES = [10**digits - step for digits in range(2, 10) for step in (1, 0.1, 0.01)]
_MARKERS = {
    float(np.float32(marker))
    for marker in (
        *(-nines for nines in _NINES),
        *(nines for nines in _NINES if nines > 900),
        *(-200, -127, -6999, 6999, -7999, 7999, -8888, -32768, -32767, 32767, 65535),
        *(2**31 - 1, -(2**31), 2**32 - 1, 1e20, -1e20, 1e30, -1e30, 9.96921e36),
    )
}
_KEPT_ROWS = 2**16
_FEW_AMONG_STRAYS = 50
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class Checks:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._read = self._kept = self._strays = 0
        self._unreadable = Counter[str]()
        self._examples: dict[str | None, Reject] = {}
        self._suspects = Counter[tuple[str, float]]()
        self._ranges: dict[str, tuple[float, float]] = {}  # of the readings that are not suspect
        self.new_fields: set[str] = set()
        self.outgrown: set[str] = set()
        self._series = _SeriesWatch(layout)

    @property
    def outgrew_layout(self) -> bool:
        return bool(self.new_fields or self.outgrown)

    def see(self, rows: Rows) -> None:
        rejects = [reject for reject in rows.rejects if not reject.stray]
        self._strays += len(rows.rejects) - len(rejects)
        rejects = [reject for reject in rejects if not reject.early]
        self._read += rows.read - (len(rows.rejects) - len(rejects))
        self._kept += rows.batch.num_rows
        self._unreadable.update(rows.unreadable)
        if len(self.new_fields) < 100:
            self.new_fields |= rows.new_fields
        self.outgrown |= rows.outgrown
        for reject in rejects[:1000]:
            named = (name for name in rows.unreadable if f"in {quoted(name)}" in reject.reason)
            self._examples.setdefault(next(named, "") if reject.kept else None, reject)
        if rows.batch.num_rows:
            for name in self._layout.value:
                self._look_for_markers(name, rows.batch.column(name))
            self._series.see(rows.batch)

    def merge(self, other: "Checks") -> None:
        """Take in what another worker has seen."""
        self._read += other._read
        self._kept += other._kept
        self._strays += other._strays
        self._unreadable += other._unreadable
        self._suspects += other._suspects
        self.new_fields |= other.new_fields
        self.outgrown |= other.outgrown
        self._examples = other._examples | self._examples
        for name, (low, high) in other._ranges.items():
            lowest, highest = self._ranges.get(name, (low, high))
            self._ranges[name] = min(low, lowest), max(high, highest)
        self._series.merge(other._series)

    def finish(self, tied: int | None = None) -> list[str]:
        """Notes for the user. Raises where the rows show that the options are wrong."""
        self.refuse_wrong_options(tied=tied != 0)
        return self.notes()

    def refuse_wrong_options(self, sampled: bool = False, tied: bool = True) -> None:
        def refusal(what: str, example: Reject | None, advice: str = "") -> DataError:
            found = f" ({example})" if example else ""
            return DataError(f"most {what}{found}{advice}")

        if self._strays and self._read < _FEW_AMONG_STRAYS:
            return
        if 2 * self._kept < self._read:
            raise refusal("rows cannot be read", self._examples.get(None))
        for name, count in self._unreadable.items():
            if 2 * count > self._kept and not (sampled and self._ranges.get(name)):
                advice = "; check --value and --decimal, or name a marker with --missing"
                raise refusal(f"of {quoted(name)} is not numbers", self._examples.get(name), advice)
        if tied:
            self._series.refuse_several()

    def notes(self) -> list[str]:
        notes = [
            f"{quoted(name)} holds {marker:.10g} in {count:,} of its rows, far from the others; "
            f"if that means no reading, give --missing {marker:.10g}"
            for (name, marker), count in self._suspects.items()
            if self._stands_apart(name, marker)
        ]
        notes += [
            f"{quoted(name)} is now finer than its column, {self._layout.schema.field(name).type}"
            for name in sorted(self.outgrown)
        ]
        return notes

    def _stands_apart(self, name: str, marker: float) -> bool:
        low, high = self._ranges.get(name, (0, 0))
        gap = max(low - marker, marker - high)
        return gap > 0.1 * min(high - low, abs(marker)) or (gap > 0 and low >= 0 > marker)

    def _look_for_markers(self, name: str, column: pa.Array) -> None:
        numbers = to_numpy(column, np.float64)
        if column.null_count:
            numbers = numbers[to_mask(column.is_valid())]
        while len(numbers):
            ends = float(np.fmin.reduce(numbers)), float(np.fmax.reduce(numbers))
            found = {end for end in ends if abs(end) < 1e38 and float(np.float32(end)) in _MARKERS}
            if not found:
                low, high = self._ranges.get(name, ends)
                if ends[0] <= ends[1]:
                    self._ranges[name] = min(low, ends[0]), max(high, ends[1])
                return
            for marker in found:
                is_marker = numbers == marker
                self._suspects[name, marker] += int(is_marker.sum())
                numbers = numbers[~is_marker]


class _SeriesWatch:
    """Keeps all rows of a thinning sample of times, to see what tells rows of one time apart."""

    def __init__(self, layout: Layout) -> None:
        wanted = layout.time and not (layout.key or layout.options.no_key)
        taken = {TIME, *layout.time, *layout.value, *layout.alpha_column}
        self._names = [
            field.name
            for field in (layout.schema if wanted else ())
            if field.name not in taken and not pa.types.is_nested(field.type)
        ][:50]
        self._batches: list[pa.RecordBatch] = []
        self._bits = 0  # one time in 2**bits is kept

    def see(self, batch: pa.RecordBatch) -> None:
        if not self._names:
            return
        self._batches.append(self._thinned(batch.select([TIME, *self._names])))
        if len(self._batches) > 64:
            self._batches = [pa.concat_batches(self._batches)]
        while sum(map(len, self._batches)) > _KEPT_ROWS and self._bits < 40:
            self._bits += 1
            self._batches = [self._thinned(pa.concat_batches(self._batches))]
        if self._bits == 40:
            self._batches = [pa.concat_batches(self._batches).slice(0, _KEPT_ROWS)]

    def merge(self, other: "_SeriesWatch") -> None:
        self._bits = max(self._bits, other._bits)
        batches, self._batches = self._batches + other._batches, []
        for batch in batches:
            self.see(batch)

    def _thinned(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        if not self._bits:
            return batch
        mixed = to_numpy(batch.column(TIME), np.uint64) * _MIXER
        mixed = (mixed ^ mixed >> np.uint64(29)) * _MIXER
        return batch.filter(to_arrow(mixed >> np.uint64(64 - self._bits) == 0))

    def refuse_several(self) -> None:
        if not self._batches:
            return
        batch = pa.concat_batches(self._batches)
        groups = _codes(batch.column(TIME))
        ties = left = _ties(groups)
        if not ties:
            return
        candidates = {
            name: codes
            for name in self._names
            if (codes := _label_codes(batch.column(name), groups, ties)) is not None
        }
        chosen: list[str] = []
        while candidates and left > ties / 10:
            split = {n: _codes(to_arrow(groups << 32 | c)) for n, c in candidates.items()}
            best = min(split, key=lambda name: (_ties(split[name]), candidates[name].max()))
            if _ties(split[best]) == left or len(chosen) == 3:
                return
            groups, left = split[best], _ties(split[best])
            chosen.append(best)
            del candidates[best]
        if left <= ties / 10:
            chosen.sort(key=self._names.index)
            flags = " ".join(f"--key {quoted(n) if ' ' in n else n}" for n in chosen)
            raise UsageError(
                f"times repeat because the input holds several series, told apart by "
                f"{listed(chosen)}: give {flags}, or --no-key to average them as one"
            )


def _codes(column: pa.Array) -> Numbers:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    indices = column.dictionary_encode(null_encoding="encode").indices
    return to_numpy(indices, np.int32).astype(np.int64)


def _ties(codes: Numbers) -> int:
    return len(codes) - int(codes.max(initial=-1)) - 1


def _label_codes(column: pa.Array, times: Numbers, ties: int) -> Numbers | None:
    """The column's codes if it could name series, and None if it looks like a measurement."""
    try:
        cells, codes = as_text(column), _codes(column)
    except pa.ArrowException:
        return None
    labels, rows = int(codes.max()) + 1, len(codes)
    if not where(pc.match_substring_regex(cells, r"^[-+\d\s.,]*(?i:nan?)?$")).mean() > 0.5:
        # A few chance ties do not make a remark or a status into a key.
        in_step = labels <= 4 * np.bincount(times).max()
        return codes if ties * 200 >= rows and (in_step or labels * 2 <= rows) else None
    return codes if ties * 5 >= rows and labels <= 2 * np.bincount(times).max() else None
