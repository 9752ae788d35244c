"""`--wait`: holds rows back for a while, so that those a little out of order are not late."""

import time
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from ewabeam.core.arrays import Numbers, concat, to_arrow, to_numpy
from ewabeam.core.columns import KEY, NEVER, TIME
from ewabeam.core.keys import KeyIndex, key_bytes
from ewabeam.core.ordering import is_sorted, sort_batch, time_order
from ewabeam.state.codec import rows_as_bytes, rows_from_bytes
from ewabeam_jobs.formats.held import held_rows_in
from ewabeam_jobs.formats.layout import Layout

HEARD = "__heard__"  # when the row arrived, by the clock
# Each commit saves them anew, and in a backlog each key's last row is one of them.
MOST_WAITING = 1_000_000
_BYTES_AT_ONCE = 128 << 20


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
        for some in _gathered(batches):
            yield from self._release(some, key, wait, by_clock=False)
        if caught_up and len(self):
            yield from self._release([], key, wait, by_clock=True)

    def _release(
        self, batches: list[pa.RecordBatch], key: tuple[str, ...], wait: int, by_clock: bool
    ) -> Iterator[pa.RecordBatch]:
        batches = in_time_order(batches if self.rows is None else [self.rows, *batches])
        index, times = KeyIndex(), _numbers(batches, TIME)
        keys = [key_bytes(batch, key) for batch in batches]
        slots = np.concatenate(list(map(index.slots, keys)))

        def newest_of_key(among: Numbers) -> Numbers:
            newest = np.full(len(index), NEVER)
            np.maximum.at(newest, slots, among)
            return newest.take(slots)

        def with_earlier(rows: Numbers) -> Numbers:
            """A row takes its key's earlier rows along, or they would be late."""
            return rows | (times <= newest_of_key(np.where(rows, times, NEVER)))

        if by_clock:
            due = with_earlier(np.abs(time.time_ns() - _numbers(batches, HEARD)) >= wait)
        else:
            due = (newest_of_key(times) - times).view(np.uint64) >= wait
        if (excess := len(due) - np.count_nonzero(due) - MOST_WAITING) > 0:
            held = np.flatnonzero(~due)
            first = held[time_order(_numbers(batches, HEARD)[held])[:excess]]
            due[first] = (times[-1] - times[first]).view(np.uint64) >= wait
            due = with_earlier(due)
        marks = np.split(due, np.cumsum([len(batch) for batch in batches[:-1]]))
        pairs = list(zip(batches, marks, strict=True))
        staying = [batch.filter(to_arrow(~mark)) for batch, mark in pairs if not mark.all()]
        self.rows = (staying[0] if len(staying) == 1 else concat(staying)) if staying else None
        for (batch, mark), joined in zip(pairs, keys, strict=True):
            batch = batch.drop_columns(HEARD)
            if len(key) > 1:  # so that the fold and the alerts need not join them again
                batch = batch.append_column(KEY, joined)
            yield batch if mark.all() else batch.filter(to_arrow(mark))


def in_time_order(batches: Iterable[pa.RecordBatch]) -> list[pa.RecordBatch]:
    """For rows that are in memory. They mostly come in order, and are then not copied."""
    batches = list(filter(len, batches))
    is_alike = all(batch.schema == batches[0].schema for batch in batches)
    if not batches or (is_alike and is_sorted(_numbers(batches, TIME))):
        return batches
    return [sort_batch(concat(batches))]


def _gathered(batches: Iterable[pa.RecordBatch]) -> Iterator[list[pa.RecordBatch]]:
    some, size = [], 0
    for batch in filter(len, batches):
        some.append(batch)
        if (size := size + batch.nbytes) >= _BYTES_AT_ONCE:
            yield some
            some, size = [], 0
    if some:
        yield some


def _numbers(batches: list[pa.RecordBatch], name: str) -> Numbers:
    return np.concatenate([to_numpy(batch.column(name), np.int64) for batch in batches])
