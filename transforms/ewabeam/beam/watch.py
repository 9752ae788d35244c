"""The fold with rules: it also gives events, and forgets keys, as the watermark moves."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.transforms import userstate
from apache_beam.transforms.timeutil import TimeDomain
from apache_beam.utils.timestamp import Timestamp

from ewabeam.beam.coders import BatchCoder, Parcel
from ewabeam.beam.fold import MILLISECOND, STAMP, FoldBuckets, count, fold_counted, stamps
from ewabeam.core.arrays import to_arrow
from ewabeam.core.columns import NEVER
from ewabeam.core.series import Folded, Seed, SeriesTable
from ewabeam.options import Options
from ewabeam.watch.expiry import restart_returning, stretches, without_keys
from ewabeam.watch.rules import WatchRules
from ewabeam.watch.table import EVER, WatchTable

EVENTS, WATCHED = "events", "watched"
_ASIDE = b"ewabeam.aside"
_TICK, _WAKE = "__tick__", "__wake__"
_LAST_MICROSECOND = EVER // 1000

_WATCHED = userstate.ReadModifyWriteStateSpec("watched", BatchCoder())
_PASSED = userstate.ReadModifyWriteStateSpec("passed", beam.coders.VarIntCoder())
# The plain fold's timer family, so that a savepoint opens with rules and without.
_RELEASE = userstate.TimerSpec("release", TimeDomain.WATERMARK)
_RECORDS_PARAM = beam.DoFn.StateParam(FoldBuckets.RECORDS)
_WAITING_PARAM = beam.DoFn.StateParam(FoldBuckets.WAITING)
_EARLIEST_PARAM = beam.DoFn.StateParam(FoldBuckets.EARLIEST)
_WATCHED_PARAM = beam.DoFn.StateParam(_WATCHED)
_PASSED_PARAM = beam.DoFn.StateParam(_PASSED)
_RELEASE_PARAM = beam.DoFn.TimerParam(_RELEASE)


@dataclass(frozen=True)
class Watch:
    rules: WatchRules
    expire: int | None = None  # in nanoseconds
    seed: Callable[[int], pa.RecordBatch] | None = None  # a bucket's saved alert states

    def __bool__(self) -> bool:
        return bool(self.rules or self.expire)


def tick(micros: int) -> Parcel:
    """From a source that is idle, and so holds its watermark: look for silence as of this time."""
    return Parcel(pa.record_batch({_TICK: to_arrow(np.array([micros]))}))


def wake(micros: int) -> Parcel:
    """For a bucket that may get no rows: look at its keys once the watermark has come so far."""
    return Parcel(pa.record_batch({_WAKE: to_arrow(np.array([micros]))}))


class WatchBuckets(FoldBuckets):
    """Also gives events, each with a STAMP. `sorted_out` parts them from the rows.

    No bucket knows where a bounded input ends, so there each also leaves its keys' alert states,
    for the last look at silence.
    """

    RELEASE, WATCHED, PASSED = _RELEASE, _WATCHED, _PASSED

    def __init__(self, watch: Watch, options: Options, *more: Any, **named: Any) -> None:
        super().__init__(options, *more, **named)
        self._watch = watch

    def process(  # type: ignore[override]
        self,
        element: tuple[int, Parcel],
        stamp: Any = beam.DoFn.TimestampParam,
        window: Any = beam.DoFn.WindowParam,
        records: Any = _RECORDS_PARAM,
        waiting: Any = _WAITING_PARAM,
        earliest: Any = _EARLIEST_PARAM,
        timer: Any = _RELEASE_PARAM,
        watched: Any = _WATCHED_PARAM,
    ) -> Iterator[Folded]:
        number, rows = element[0], element[1].batch
        if _WAKE in rows.schema.names:
            self._set_wake(timer, rows[_WAKE][0].as_py(), window)
        elif _TICK not in rows.schema.names:
            super().process(element, stamp, window, records, waiting, earliest, timer)
        elif not list(waiting.read()):
            now = rows[_TICK][0].as_py()
            bucket = self._bucket(number, records, watched, now)
            yield from bucket.silences(now)
            watched.write(bucket.table.saved())

    @userstate.on_timer(_RELEASE)  # type: ignore[untyped-decorator]
    def release(
        self,
        number: Any = beam.DoFn.KeyParam,
        now: Any = beam.DoFn.TimestampParam,
        window: Any = beam.DoFn.WindowParam,
        records: Any = _RECORDS_PARAM,
        waiting: Any = _WAITING_PARAM,
        watched: Any = _WATCHED_PARAM,
        passed: Any = _PASSED_PARAM,
        timer: Any = _RELEASE_PARAM,
    ) -> Iterator[Folded]:
        bucket = self._bucket(number, records, watched, now.micros)
        if self._cell is None:
            yield from bucket.fold(self._sorted(waiting.read()), NEVER)
            waiting.clear()
            yield _aside(WATCHED, bucket.table.saved())
            return
        # A late row's timer fires with its old time, though the watermark is further on.
        before = NEVER if passed.read() is None else passed.read()
        reached = max(before, now.micros)
        due, rest = self._take_due(now, waiting)
        yield from bucket.fold(self._sorted(due), before)
        yield from bucket.silences(reached)
        bucket.drop_expired(reached)
        records.write(bucket.series)
        watched.write(bucket.table.saved())
        passed.write(reached)
        # In a backlog the next rows' own timer serves, so that there is not one for each pause.
        if (next_due := bucket.next_due()) is not None and (rest is None or next_due < rest):
            self._set_wake(timer, next_due, window)

    def _set_wake(self, timer: Any, micros: int, window: Any) -> None:
        assert self._cell
        end = (micros // self._cell + 1) * self._cell - MILLISECOND
        if end <= window.max_timestamp().micros:
            timer.set(Timestamp(micros=end), dynamic_timer_tag="watch")

    def _bucket(self, number: int, records: Any, watched: Any, now: int) -> "_Bucket":
        """Keys that were folded while nothing watched count as heard from `now`."""
        series, table = self._table(records), WatchTable(self._watch.rules, self._options)
        if (saved := watched.read()) is not None:
            table.load(saved)
        elif self._watch.seed:
            table.hear_keys(table.load(self._watch.seed(number)), _nanos(now))
        table.adopt(series.keys(), series.records[:, 0], np.full(len(series), _nanos(now)))
        return _Bucket(series, table, self._watch.expire, self._seed)


@dataclass
class _Bucket:
    """A bucket's two tables, for the length of one timer. Times are Beam's, in microseconds."""

    series: SeriesTable
    table: WatchTable
    expire: int | None
    seed: Seed | None

    def fold(self, batches: Iterable[pa.RecordBatch], arrived: int) -> Iterator[Folded]:
        """A row counts as heard at its stamp, or at `arrived` if that is later."""
        self.series.seed = self.seed
        for batch in batches:
            for rows in stretches(batch, self.expire) if self.expire else [batch]:
                if self.expire and len(keys := restart_returning(self.series, rows, self.expire)):
                    slots = self.table.slots(keys)
                    silences = self.table.silence(self.table.not_silent(slots))
                    yield from events_at(silences, int(stamps(rows).min()))
                    self.table.forget(slots)
                    count("expired", len(keys))
                heard = np.maximum(stamps(rows), arrived)
                self.table.hear(rows, heard.clip(-_LAST_MICROSECOND, _LAST_MICROSECOND) * 1000)
                for folded in fold_counted(self.series, [rows]):
                    yield folded
                    yield from _output(self.table.see(folded, carried=STAMP))
        self.series.seed = None

    def silences(self, now: int) -> Iterator[Folded]:
        overdue = self.table.overdue(clock=_nanos(now + MILLISECOND))
        return events_at(self.table.silence(overdue), now)

    def drop_expired(self, now: int) -> None:
        if self.expire and len(slots := self.table.idle(_nanos(now + MILLISECOND) - self.expire)):
            self.series = without_keys(self.series, self.table.keys(slots))
            self.table.forget(slots)
            count("expired", len(slots))

    def next_due(self) -> int | None:
        """Expired keys are dropped a little late, and so many at once. No result depends on it."""
        heard, arrived = self.table.longest_unheard()
        times = []
        if heard is not None and self.table.rules.silent:
            times.append(heard + self.table.rules.silent)
        if arrived is not None and self.expire:
            times.append(arrived + self.expire + self.expire // 4)
        return min(times) // 1000 if times else None


def sorted_out(folded: beam.PCollection) -> Any:
    """What `WatchBuckets` gave, as the outputs `rows`, EVENTS and WATCHED.

    It has no tagged outputs itself: they would change its step's id, by which Flink finds the
    timers in a savepoint of the plain fold.
    """
    outputs = folded | "Sort out" >> beam.Map(_tagged).with_outputs(EVENTS, WATCHED, main="rows")
    for tag, kind in (("rows", Folded), (EVENTS, Parcel), (WATCHED, Parcel)):
        outputs[tag].element_type, outputs[tag].is_bounded = kind, folded.is_bounded
    return outputs


def _aside(tag: str, batch: pa.RecordBatch) -> Folded:
    about = (batch.schema.metadata or {}) | {_ASIDE: tag}
    return Folded(batch.replace_schema_metadata(about), None, 0, 0)


def _tagged(folded: Folded) -> Any:
    tag = (folded.batch.schema.metadata or {}).get(_ASIDE)
    return folded if tag is None else beam.pvalue.TaggedOutput(tag.decode(), Parcel(folded.batch))


def events_at(events: pa.RecordBatch, stamp: int) -> Iterator[Folded]:
    return _output(events.append_column(STAMP, to_arrow(np.full(len(events), stamp))))


def _output(events: pa.RecordBatch) -> Iterator[Folded]:
    if len(events):
        count("events", len(events))
        yield _aside(EVENTS, events)


def _nanos(micros: int) -> int:
    return max(-_LAST_MICROSECOND, min(micros, _LAST_MICROSECOND)) * 1000
