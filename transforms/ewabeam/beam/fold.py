"""The one stateful DoFn.

Its Beam key is a bucket of the user's keys and its elements are Arrow batches, so Beam's cost for
an element is paid once a batch. Keyed state holds those keys' records and the rows that wait.
"""

from collections.abc import Hashable, Iterable, Iterator
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.transforms import userstate
from apache_beam.transforms.timeutil import TimeDomain
from apache_beam.utils.timestamp import Timestamp

from ewabeam.beam.bucket import SHELF, Bucket, States, count
from ewabeam.beam.coders import BatchCoder, Parcel, table_of
from ewabeam.beam.compat import set_holding
from ewabeam.beam.pages import PAGE_BYTES, pages, read_log
from ewabeam.beam.refitting import Recover, refitted
from ewabeam.core.arrays import Numbers, concat, to_numpy
from ewabeam.core.carrying import check_same
from ewabeam.core.columns import ORDER
from ewabeam.core.ordering import merged_batches, sorted_batches, taken, time_order
from ewabeam.core.series import Seed, SeriesTable
from ewabeam.options import Options

STAMP = "__stamp__"  # each row's Beam timestamp in microseconds, which decides its release
MILLISECOND = 1000
FINAL = "final"
_TIMERS_PER_BATCH = 16

_RECORDS = userstate.BagStateSpec("records", BatchCoder())
_VERSION = userstate.ReadModifyWriteStateSpec("version", beam.coders.BytesCoder())
_WAITING = userstate.BagStateSpec("waiting", BatchCoder())
_EARLIEST = userstate.ReadModifyWriteStateSpec("earliest", beam.coders.VarIntCoder())
_RELEASE = userstate.TimerSpec("release", TimeDomain.WATERMARK)
_RECORDS_PARAM = beam.DoFn.StateParam(_RECORDS)
_VERSION_PARAM = beam.DoFn.StateParam(_VERSION)
_WAITING_PARAM = beam.DoFn.StateParam(_WAITING)
_EARLIEST_PARAM = beam.DoFn.StateParam(_EARLIEST)
_RELEASE_PARAM = beam.DoFn.TimerParam(_RELEASE)


class FoldBuckets(beam.DoFn):
    """Takes (bucket, Parcel) and gives `Folded` rows.

    Batches carry TIME. They wait until the watermark passes the end of their STAMP's cell of
    `release_micros`, or with None until the end of the window. There, `gives_final` also sends
    the bucket's `SeriesTable` to the output FINAL. `in_memory` says that the runner keeps its state
    there, so that all the rows that wait may be read at once. `continues` takes over records that a
    savepoint holds under other options, and its rows, which may need `recover`.
    """

    RECORDS, VERSION, WAITING, EARLIEST = _RECORDS, _VERSION, _WAITING, _EARLIEST
    RELEASE = _RELEASE

    def __init__(
        self,
        options: Options,
        seed: Seed | None = None,
        release_micros: int | None = None,
        gives_final: bool = False,
        in_memory: bool = False,
        continues: bool = False,
        recover: Recover | None = None,
    ) -> None:
        self._recover = recover
        self._gives_final, self._in_memory, self._continues = gives_final, in_memory, continues
        self._options, self._seed, self._cell = options, seed, release_micros
        self._settings: Hashable = options  # what a bucket in memory was made for

    def process(
        self,
        element: tuple[int, Parcel],
        stamp: Any = beam.DoFn.TimestampParam,
        window: Any = beam.DoFn.WindowParam,
        waiting: Any = _WAITING_PARAM,
        earliest: Any = _EARLIEST_PARAM,
        timer: Any = _RELEASE_PARAM,
    ) -> None:
        rows = element[1].batch
        if self._cell is None:
            _add(waiting, rows)
            # Without the hold, windows downstream would close first and drop every result.
            if (held := earliest.read()) is None or stamp.micros < held:
                earliest.write(stamp.micros)
                set_holding(timer, window.max_timestamp(), stamp)
        else:
            _add(waiting, by_stamp(rows))
            # The watermark is held within each row's cell, which keeps its result on time.
            for span in cell_spans(stamps(rows) // self._cell):
                hold, end = (Timestamp(micros=(n + 1) * self._cell - MILLISECOND) for n in span)
                set_holding(timer, min(end, window.max_timestamp()), hold, str(span))

    @userstate.on_timer(_RELEASE)  # type: ignore[untyped-decorator]
    def release(
        self,
        now: Any = beam.DoFn.TimestampParam,
        window: Any = beam.DoFn.WindowParam,
        records: Any = _RECORDS_PARAM,
        version: Any = _VERSION_PARAM,
        waiting: Any = _WAITING_PARAM,
        earliest: Any = _EARLIEST_PARAM,
    ) -> Iterator[Any]:
        states = States(records, version)
        if self._cell is None:
            bucket = self._bucket(states)
            yield from self._fold(self._sorted(waiting.read()), bucket)
            waiting.clear()
            earliest.clear()
            self._save(bucket, states, now, window)
            if self._gives_final:
                yield beam.pvalue.TaggedOutput(FINAL, bucket.series)
        elif due := self._take_due(now, waiting)[0]:
            bucket = self._bucket(states)
            yield from self._fold(self._sorted(due), bucket)
            self._save(bucket, states, now, window)

    def _take_due(self, now: Any, waiting: Any) -> tuple[list[pa.RecordBatch], int | None]:
        """The rows that need wait no longer, and the first stamp of those that stay."""
        due: list[pa.RecordBatch] = []
        large: list[pa.RecordBatch] = []
        small: list[pa.RecordBatch] = []
        for rows in map(self._refitted, waiting.read()):
            if cut := int(np.searchsorted(stamps(rows), now.micros + MILLISECOND)):
                due.append(rows[:cut])
            if len(rest := rows[cut:]):
                (large if rest.nbytes > PAGE_BYTES // 4 else small).append(rest)
        if due:
            waiting.clear()
            # Kept as a few sorted batches, so that a run of timers only slices them.
            for rows in large + _as_one(small):
                _add(waiting, rows)
        return _as_one(due), min((int(stamps(rows)[0]) for rows in large + small), default=None)

    def _sorted(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Beam keeps no order of arrival, so ties go by source order and then by value."""
        sort = merged_batches if self._in_memory else sorted_batches
        return sort(map(self._refitted, batches), (ORDER, *self._options.numeric_inputs))

    def _refitted(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        if self._continues:
            batch, emptied = refitted(batch, self._options, self._recover)
            count("rejected", emptied)
        return batch

    def _table(self, records: Any) -> SeriesTable:
        table = table_of(saved) if (saved := read_log(records)) else SeriesTable(self._options)
        if table.options != self._options:
            if not self._continues:
                check_same(table.options, self._options)
            table = table.continued(self._options)
        return table

    def _bucket(self, states: States) -> Bucket:
        return SHELF.take(states, self._settings) or Bucket(self._table(states.records))

    def _fold(self, batches: Iterable[pa.RecordBatch], bucket: Bucket) -> Iterator[Any]:
        return bucket.fold(batches, self._seed)

    def _save(self, bucket: Bucket, states: States, now: Any, window: Any) -> None:
        seconds_left = (window.max_timestamp().micros - now.micros) // 10**6
        SHELF.save(bucket, states, self._settings, seconds_left if self._cell else 0)


def _add(waiting: Any, rows: pa.RecordBatch) -> None:
    for page in pages(rows):
        waiting.add(page)


def _as_one(batches: list[pa.RecordBatch]) -> list[pa.RecordBatch]:
    return [by_stamp(concat(batches))] if len(batches) > 1 else batches


def stamps(batch: pa.RecordBatch) -> Numbers:
    return to_numpy(batch.column(STAMP), np.int64)


def by_stamp(batch: pa.RecordBatch) -> pa.RecordBatch:
    return taken(batch, time_order(stamps(batch)))


def cell_spans(cells: Numbers) -> Iterator[tuple[int, int]]:
    """The first and last cell of each stretch that shares a timer.

    Each cell has its own, unless a backlog brings so many at once that timers would cost more
    than the fold. Stretches follow a grid, so a stray row far ahead keeps no other row waiting
    for itself.
    """
    cells = np.unique(cells)
    shift = 0
    while len(starts := np.flatnonzero(np.diff(cells >> shift)) + 1) >= _TIMERS_PER_BATCH:
        shift += 1
    firsts, lasts = cells[np.append(0, starts)], cells[np.append(starts - 1, -1)]
    return zip(firsts.tolist(), lasts.tolist(), strict=True)
