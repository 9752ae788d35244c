"""`--wait`: holds rows back for a while, so that those a little out of order are not late."""

import time
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from ewabeam.core.arrays import Numbers, to_arrow, to_numpy
from ewabeam.core.columns import NEVER, TIME
from ewabeam.core.keys import KeyIndex, key_bytes
from ewabeam.core.ordering import sort_batch
from ewabeam.state.codec import rows_as_bytes, rows_from_bytes
from ewabeam_jobs.formats.held import held_rows_in
from ewabeam_jobs.formats.layout import Layout

HEARD = "__heard__"  # when the row arrived, by the clock


class Waiting:
    """The rows that wait, in time order. They are committed with the source's position."""

    def __init__(self, saved: bytes | None) -> None:
        self.rows = None if saved is None else rows_from_bytes(saved)

    def __len__(self) -> int:
        return 0 if self.rows is None else len(self.rows)

    def conform(self, layout: Layout) -> None:
        self.rows = self.rows and held_rows_in(layout, self.rows)

    def saved(self) -> bytes | None:
        return rows_as_bytes(self.rows) if len(self) else None

    def first_heard(self) -> int | None:
        if self.rows is None or not len(self):
            return None
        return int(to_numpy(self.rows.column(HEARD), np.int64).min())

    def keys(self, key: tuple[str, ...]) -> set[bytes]:
        index = KeyIndex()
        if self.rows is not None:
            index.slots(key_bytes(self.rows, key))
        return set(index.keys().to_pylist())

    def everything(self) -> list[pa.RecordBatch]:
        rows, self.rows = self.rows, None
        return [] if rows is None else [rows.drop_columns(HEARD)]

    def before(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Gives up the rows that wait, and then `batches`, for `release` to take in."""
        rows, self.rows, now = self.rows, None, time.time_ns()
        if rows is not None:
            yield rows
        for batch in batches:
            yield batch.append_column(HEARD, to_arrow(np.full(len(batch), now)))

    def release(
        self, batches: Iterable[pa.RecordBatch], key: tuple[str, ...], wait: int, caught_up: bool
    ) -> Iterator[pa.RecordBatch]:
        """Takes in `batches`, which come in time order, and gives the rows that are due."""
        for batch in batches:
            if self.rows is not None:
                batch = sort_batch(pa.concat_batches([self.rows, batch]))
            times = to_numpy(batch.column(TIME), np.int64)
            behind = _newest_of_key(batch, key, times) - times
            yield self._split(batch, behind.view(np.uint64) >= wait)
        if caught_up and (batch := self.rows) is not None:
            times = to_numpy(batch.column(TIME), np.int64)
            waited = np.abs(time.time_ns() - to_numpy(batch.column(HEARD), np.int64)) >= wait
            # A row that has waited takes its key's earlier rows along, or they would be late.
            due = times <= _newest_of_key(batch, key, np.where(waited, times, NEVER))
            yield self._split(batch, due)

    def _split(self, batch: pa.RecordBatch, due: Numbers) -> pa.RecordBatch:
        self.rows = None if due.all() else batch.filter(to_arrow(~due))
        return batch.drop_columns(HEARD).filter(to_arrow(due))


def _newest_of_key(batch: pa.RecordBatch, key: tuple[str, ...], times: Numbers) -> Numbers:
    index = KeyIndex()
    slots = index.slots(key_bytes(batch, key))
    newest = np.full(len(index), NEVER)
    np.maximum.at(newest, slots, times)
    return newest[slots]
