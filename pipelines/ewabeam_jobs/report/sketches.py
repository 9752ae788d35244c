"""What is kept of the folded rows: a fixed number of cells, however many rows there are.

A cell holds the least and the greatest of its readings, so no spike is lost. Cells merge in pairs
when a key has too many of them, and each key gets fewer as more keys appear.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ewabeam.core.arrays import Numbers, empty, to_numpy
from ewabeam.core.columns import TIME, readings
from ewabeam.core.keys import KeyIndex, key_bytes
from ewabeam.errors import unknown
from ewabeam.options import Options
from ewabeam_jobs.decay_trials import key_text, stat_numbers
from ewabeam_jobs.report import summaries

ALL_CELLS = 1 << 21
MOST_CELLS, FEWEST_CELLS = 1 << 16, 8  # for one key
HEAD_READINGS = 400
SURPRISES = 10  # for one key, which may fill the table of all keys


class Sketch:
    """One value column. `summaries` names the places in these arrays' last axis."""

    def __init__(self, value: str, decays: int) -> None:
        self.value = value
        self.counts = np.zeros((0, summaries.COUNTS), np.int64)
        self.figures = np.zeros((0, summaries.SQUARES + decays))
        self.cells = np.zeros((0, MOST_CELLS, summaries.LINES + decays + 1))
        self.heads = np.zeros((0, HEAD_READINGS, 1 + decays))  # the first readings, one by one
        self.surprises = np.zeros((0, SURPRISES, summaries.SURPRISE))

    @property
    def arrays(self) -> tuple[Numbers, Numbers, Numbers, Numbers, Numbers]:
        return self.counts, self.figures, self.cells, self.heads, self.surprises

    def readings(self) -> Numbers:
        return self.counts[:, summaries.READINGS]

    def add_plain(self, slots: Numbers, times: Numbers, values: Numbers) -> None:
        """For a column that has no averages."""
        blank = np.full((2, len(values)), np.nan)
        summaries.gather(slots, times, values, blank, blank[:1], 0, False, *self.arrays)

    def grow(self, keys: int, room: int) -> None:
        def grown(old: Numbers) -> Numbers:
            new = np.zeros((keys, *old.shape[1:]), old.dtype)
            new[: len(old)] = old
            return new

        summaries.shrink(self.counts, self.cells, room)
        self.cells, self.heads = grown(self.cells[:, :room]), grown(self.heads[:, :room])
        self.counts, self.figures = grown(self.counts), grown(self.figures)
        self.surprises = grown(self.surprises)


class Sketches:
    def __init__(self, options: Options, time_unit_nanos: int, only: Sequence[str] = ()) -> None:
        self.options = options
        self.judge = (len(options.decays) - 1) // 2  # the decay that finds the surprises
        self.columns = [Sketch(options.readings_of(v), len(options.decays)) for v in options.value]
        self._time_unit_nanos, self._only = time_unit_nanos, list(dict.fromkeys(only))
        self._further: list[Sketch] = []
        self._index = KeyIndex()
        self._chosen = np.empty(0, np.int32)  # each key's place in `only`, or -1

    def key(self, slot: int) -> str:
        return self._only[slot] if self._only else key_text(self._index.keys()[slot].as_py())

    def __len__(self) -> int:
        return len(self._only) or len(self._index)

    def further(self, column: str) -> Sketch:
        """Room for a column that has no averages. Ask before the first rows."""
        self._further.append(Sketch(column, 1))
        return self._further[-1]

    def slots(self, keys: pa.Array) -> Numbers:
        """Where each key stands in the sketches, which grow to hold it; -1 if it is left out."""
        slots = self._slots(keys)
        if len(self) > len(self.columns[0].counts):
            count, every = 1 << (len(self) - 1).bit_length(), self.columns + self._further
            share = max(ALL_CELLS // (count * len(every)), FEWEST_CELLS)
            for sketch in every:
                sketch.grow(count, min(1 << (share.bit_length() - 1), MOST_CELLS))
        return slots

    def times(self, batch: pa.RecordBatch) -> Numbers:
        """In the page's unit; none for rows that go by their order."""
        if self.options.time is None:
            return np.empty(0)
        return to_numpy(batch.column(TIME), np.int64) / self._time_unit_nanos

    def write(self, batch: pa.RecordBatch) -> None:
        slots, times = self.slots(key_bytes(batch, self.options.key)), self.times(batch)
        for sketch, value in zip(self.columns, self.options.value, strict=True):
            summaries.gather(
                slots,
                times,
                readings(batch, sketch.value),
                self._stacked(batch, value, "ewa", "mean"),
                self._stacked(batch, value, "error"),
                self.judge,
                self.options.hold,
                *sketch.arrays,
            )

    def check_only(self) -> None:
        for place, name in enumerate(self._only):
            if place not in self._chosen:
                raise unknown("key", name, map(key_text, self._index.keys()[:10_000].to_pylist()))

    def _slots(self, keys: pa.Array) -> Numbers:
        slots = self._index.slots(keys)
        if not self._only:
            return slots
        names = map(key_text, self._index.keys()[len(self._chosen) :].to_pylist())
        places = [self._only.index(name) if name in self._only else -1 for name in names]
        self._chosen = np.append(self._chosen, np.array(places, np.int32))
        return self._chosen[slots]

    def _stacked(self, batch: pa.RecordBatch, value: str, *stats: str) -> Numbers:
        rows = [row for stat in stats for row in stat_numbers(batch, self.options, value, stat)]
        return np.stack(rows, out=empty((len(rows), len(batch)), np.float64))
