"""What shows only over many rows: wrong options, several series and suspect markers."""

from collections import Counter

import numpy as np
import pyarrow as pa

from ewabeam.core.arrays import to_mask, to_numpy
from ewabeam.errors import DataError, UsageError
from ewabeam_jobs.formats.layout import Layout
from ewabeam_jobs.formats.rows import Reject, Rows
from ewabeam_jobs.formats.texts import quoted
from ewabeam_jobs.inference.series import several_series
from ewabeam_jobs.inference.series_sample import SeriesSample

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
_FEW_AMONG_STRAYS = 50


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
        self._series = SeriesSample(layout)
        self._judged_rows = (0, 0)
        self._several: str | None = None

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
            self._series.see(rows)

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

    def finish(self) -> list[str]:
        """Notes for the user. Raises where the rows show that the options are wrong."""
        self.refuse_wrong_options()
        self.refuse_several_series()
        return self.notes(last=True)

    def refuse_wrong_options(self, sampled: bool = False) -> None:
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

    def refuse_several_series(self) -> None:
        if not self._layout.key and (found := self._several_series(last=True)):
            raise UsageError(found)

    def _several_series(self, last: bool) -> str | None:
        """Unless these are the `last` rows, they are judged again only once they have doubled."""
        (rows, labels), now = self._judged_rows, (self._series.seen, len(self._series.other_labels))
        if now[0] > (rows if last else 2 * rows) or now[1] > labels:
            self._judged_rows, self._several = now, several_series(self._series, self._layout)
        return self._several

    def notes(self, last: bool = False) -> list[str]:
        notes = [
            f"{quoted(name)} holds {marker:.10g} in {count:,} of its rows, far from the others; "
            f"if that means no reading, give --missing {repr(marker).removesuffix('.0')}"
            for (name, marker), count in self._suspects.items()
            if self._stands_apart(name, marker)
        ]
        notes += [
            f"{quoted(name)} is now finer than its column, {self._layout.schema.field(name).type}"
            for name in sorted(self.outgrown)
        ]
        return [*notes, *filter(None, [self._several_series(last)])]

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
