"""The one stateful DoFn.

Its Beam key is a bucket of the user's keys and its elements are Arrow batches, so Beam's cost for
an element is paid once a batch. Keyed state holds those keys' records and the rows that wait.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.metrics import Metrics
from apache_beam.transforms import userstate
from apache_beam.transforms.timeutil import TimeDomain
from apache_beam.utils.timestamp import Timestamp

from ewabeam.beam.coders import BatchCoder, Parcel, RecordsCoder
from ewabeam.beam.compat import set_holding
from ewabeam.beam.refitting import Recover, refitted
from ewabeam.core.arrays import Numbers, concat, to_numpy
from ewabeam.core.carrying import check_same
from ewabeam.core.columns import ORDER
from ewabeam.core.ordering import merged_batches, sorted_batches, taken, time_order
from ewabeam.core.series import Folded, Seed, SeriesTable
from ewabeam.options import Options

STAMP = "__stamp__"  # each row's Beam timestamp in microseconds, which decides its release
MILLISECOND = 1000
FINAL = "final"
_TIMERS_PER_BATCH = 16

_RECORDS = userstate.ReadModifyWriteStateSpec("records", RecordsCoder())
_WAITING = userstate.BagStateSpec("waiting", BatchCoder())
_EARLIEST = userstate.ReadModifyWriteStateSpec("earliest", beam.coders.VarIntCoder())
_RELEASE = userstate.TimerSpec("release", TimeDomain.WATERMARK)
_RECORDS_PARAM = beam.DoFn.StateParam(_RECORDS)
_WAITING_PARAM = beam.DoFn.StateParam(_WAITING)
_EARLIEST_PARAM = beam.DoFn.StateParam(_EARLIEST)
_RELEASE_PARAM = beam.DoFn.TimerParam(_RELEASE)


def count(name: str, rows: int) -> None:
    if rows:
        Metrics.counter("ewabeam", name).inc(rows)


def fold_counted(table: SeriesTable, batches: Iterable[pa.RecordBatch]) -> Iterator[Folded]:
    """Fold `batches` in the order given, and count their rows in Beam's metrics."""
    for batch in batches:
        folded = table.fold(batch)
        late = 0 if folded.late is None else int(folded.late.sum())
        count("folded", len(folded.batch) - late)
        count("late", late)
        count("tied", folded.ties)
        count("duplicates", folded.duplicates)
        yield folded


class FoldBuckets(beam.DoFn):
    """Takes (bucket, Parcel) and gives `Folded` rows.

    Batches carry TIME. They wait until the watermark passes the end of their STAMP's cell of
    `release_micros`, or with None until the end of the window. There, `gives_final` also sends
    the bucket's `SeriesTable` to the output FINAL. `in_memory` says that the runner keeps its state
    there, so that all the rows that wait may be read at once. `continues` takes over records that a
    savepoint holds under other options, and its rows, which may need `recover`.
    """

    RECORDS, WAITING, EARLIEST, RELEASE = _RECORDS, _WAITING, _EARLIEST, _RELEASE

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

    def process(
        self,
        element: tuple[int, Parcel],
        stamp: Any = beam.DoFn.TimestampParam,
        window: Any = beam.DoFn.WindowParam,
        records: Any = _RECORDS_PARAM,
        waiting: Any = _WAITING_PARAM,
        earliest: Any = _EARLIEST_PARAM,
        timer: Any = _RELEASE_PARAM,
    ) -> None:
        rows = element[1].batch
        if self._cell is None:
            waiting.add(rows)
            # Without the hold, windows downstream would close first and drop every result.
            if (held := earliest.read()) is None or stamp.micros < held:
                earliest.write(stamp.micros)
                set_holding(timer, window.max_timestamp(), stamp)
        else:
            waiting.add(by_stamp(rows))
            # The watermark is held within each row's cell, which keeps its result on time.
            for span in cell_spans(stamps(rows) // self._cell):
                hold, end = (Timestamp(micros=(n + 1) * self._cell - MILLISECOND) for n in span)
                set_holding(timer, min(end, window.max_timestamp()), hold, str(span))

    @userstate.on_timer(_RELEASE)  # type: ignore[untyped-decorator]
    def release(
        self,
        now: Any = beam.DoFn.TimestampParam,
        records: Any = _RECORDS_PARAM,
        waiting: Any = _WAITING_PARAM,
        earliest: Any = _EARLIEST_PARAM,
    ) -> Iterator[Any]:
        if self._cell is None:
            yield from self._fold(self._sorted(waiting.read()), records)
            waiting.clear()
            earliest.clear()
            if self._gives_final:
                yield beam.pvalue.TaggedOutput(FINAL, records.read())
        elif due := self._take_due(now, waiting)[0]:
            yield from self._fold(self._sorted(due), records)

    def _take_due(self, now: Any, waiting: Any) -> tuple[list[pa.RecordBatch], int | None]:
        """The rows that need wait no longer, and the first stamp of those that stay."""
        if not (batches := list(map(self._refitted, waiting.read()))):
            return [], None
        # Kept as one sorted batch, so that a run of timers only slices it.
        rows = batches[0] if len(batches) == 1 else by_stamp(concat(batches))
        if due := int(np.searchsorted(stamps(rows), now.micros + MILLISECOND)):
            waiting.clear()
            if due < len(rows):
                waiting.add(rows[due:])
        return [rows[:due]] if due else [], int(stamps(rows)[due]) if due < len(rows) else None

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
        table: SeriesTable | None = records.read()
        if table is None:
            table = SeriesTable(self._options)
        elif table.options != self._options:
            if not self._continues:
                check_same(table.options, self._options)
            table = table.continued(self._options)
        return table

    def _fold(self, batches: Iterable[pa.RecordBatch], records: Any) -> Iterator[Folded]:
        table = self._table(records)
        table.seed = self._seed
        yield from fold_counted(table, batches)
        table.seed = None
        records.write(table)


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
