"""The records of the keys that a commit touches, and what they were before each stretch of rows."""

from collections import deque
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ewabeam.core.arrays import Numbers, from_bytes, from_parts, to_arrow, to_numpy
from ewabeam.core.columns import KEY
from ewabeam.core.plan import plan_for
from ewabeam.core.series import Seed, SeriesTable
from ewabeam.options import Options
from ewabeam.state.store import Store
from ewabeam_jobs.connectors.files.history import UNDO
from ewabeam_jobs.connectors.sink import Undo


@dataclass
class Saved:
    """A seed from the state, or from `undone`, which counts the keys that neither knows."""

    store: Store
    undone: Undo
    new_keys: int = 0

    def __call__(self, keys: list[bytes]) -> list[tuple[bytes, bytes]]:
        undone = self.undone
        others = [key for key in keys if key not in undone] if undone else keys
        found = self.store.seed(others)
        self.new_keys += len(others) - len(found)
        return found + [(key, undone[key]) for key in keys if undone.get(key)] if undone else found


class TouchedTable(SeriesTable):
    """For a history, it puts a key's record into `undo` when a stretch first asks for its slot."""

    def __init__(self, options: Options, seed: Seed, keeps_history: bool) -> None:
        super().__init__(options, seed)
        self.undo: deque[pa.RecordBatch] = deque()
        self.keys_in_stretch = 0
        self._keeps_history, self._is_met = keeps_history, np.zeros(0, np.bool_)

    def holds(self, key: bytes) -> bool:
        return bool(self._index.find(from_bytes([key]))[0] >= 0)

    def hold(self, key: bytes) -> None:
        """Takes in a key that may have had no row."""
        super().slots(pa.record_batch({KEY: from_bytes([key])}))

    def begin_stretch(self) -> None:
        self.keys_in_stretch, self._is_met[:] = 0, False

    def slots(self, batch: pa.RecordBatch | pa.Table) -> Numbers:
        slots = super().slots(batch)
        if self._keeps_history and self.keys_in_stretch < len(self):
            self._meet(slots)
        return slots

    def _meet(self, slots: Numbers) -> None:
        if len(self._is_met) < len(self):
            self._is_met = np.append(self._is_met, np.zeros(len(self), np.bool_))
        unmet = to_arrow(slots[~self._is_met.take(slots)]).unique()
        if len(new := to_numpy(unmet)):
            self._is_met[new] = True
            self.keys_in_stretch += len(new)
            records = self.records[new]
            was_known = (records != plan_for(self.options).blank).any(axis=1)
            ends = np.cumsum(np.append(0, was_known)) * records[0].nbytes
            saved = from_parts(ends, records[was_known].astype("<i8", copy=False))
            self.undo.append(pa.record_batch([self.keys().take(unmet), saved], schema=UNDO))
