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

from ewabeam.beam.bucket import SHELF, Bucket, States, count, table_size
from ewabeam.beam.coders import BatchCoder, Parcel
from ewabeam.beam.fold import MILLISECOND, STAMP, FoldBuckets, stamps
from ewabeam.beam.pages import Log, read_log
from ewabeam.core.arrays import Numbers, to_arrow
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

_WATCHED = userstate.BagStateSpec("watched", BatchCoder())
_PASSED = userstate.ReadModifyWriteStateSpec("passed", beam.coders.VarIntCoder())
# The plain fold's timer family, so that a savepoint opens with rules and without.
_RELEASE = userstate.TimerSpec("release", TimeDomain.WATERMARK)
_RECORDS_PARAM = beam.DoFn.StateParam(FoldBuckets.RECORDS)
_VERSION_PARAM = beam.DoFn.StateParam(FoldBuckets.VERSION)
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
        self._watch, self._settings = watch, (options, watch.rules, watch.expire)

    def process(  # type: ignore[override]
        self,
        element: tuple[int, Parcel],
        stamp: Any = beam.DoFn.TimestampParam,
        window: Any = beam.DoFn.WindowParam,
        records: Any = _RECORDS_PARAM,
        version: Any = _VERSION_PARAM,
        waiting: Any = _WAITING_PARAM,
        earliest: Any = _EARLIEST_PARAM,
        timer: Any = _RELEASE_PARAM,
        watched: Any = _WATCHED_PARAM,
    ) -> Iterator[Folded]:
        number, rows = element[0], element[1].batch
        if _WAKE in rows.schema.names:
            self._set_wake(timer, rows[_WAKE][0].as_py(), window)
        elif _TICK not in rows.schema.names:
            super().process(element, stamp, window, waiting, earliest, timer)
        elif not list(waiting.read()):
            now, states = rows[_TICK][0].as_py(), States(records, version, watched)
            bucket = self._watched(number, states, now)
            yield from bucket.silences(now)
            self._save(bucket, states, stamp, window)

    @userstate.on_timer(_RELEASE)  # type: ignore[untyped-decorator]
    def release(
        self,
        number: Any = beam.DoFn.KeyParam,
        now: Any = beam.DoFn.TimestampParam,
        window: Any = beam.DoFn.WindowParam,
        records: Any = _RECORDS_PARAM,
        version: Any = _VERSION_PARAM,
        waiting: Any = _WAITING_PARAM,
        watched: Any = _WATCHED_PARAM,
        passed: Any = _PASSED_PARAM,
        timer: Any = _RELEASE_PARAM,
    ) -> Iterator[Folded]:
        states = States(records, version, watched)
        bucket = self._watched(number, states, now.micros)
        if self._cell is None:
            yield from bucket.watch(self._sorted(waiting.read()), self._seed, NEVER)
            waiting.clear()
            yield _aside(WATCHED, bucket.table.saved())
            return
        # A late row's timer fires with its old time, though the watermark is further on.
        before = NEVER if passed.read() is None else passed.read()
        reached = max(before, now.micros)
        due, rest = self._take_due(now, waiting)
        yield from bucket.watch(self._sorted(due), self._seed, before)
        yield from bucket.silences(reached)
        bucket.drop_expired(reached)
        passed.write(reached)
        # In a backlog the next rows' own timer serves, so that there is not one for each pause.
        if (next_due := bucket.next_due()) is not None and (rest is None or next_due < rest):
            self._set_wake(timer, next_due, window)
        self._save(bucket, states, now, window)

    def _set_wake(self, timer: Any, micros: int, window: Any) -> None:
        assert self._cell
        end = (micros // self._cell + 1) * self._cell - MILLISECOND
        if end <= window.max_timestamp().micros:
            timer.set(Timestamp(micros=end), dynamic_timer_tag="watch")

    def _watched(self, number: int, states: States, now: int) -> "_Bucket":
        """Keys that were folded while nothing watched count as heard from `now`."""
        if isinstance(bucket := SHELF.take(states, self._settings), _Bucket):
            return bucket
        series, table = self._table(states.records), WatchTable(self._watch.rules, self._options)
        for page in (saved := read_log(states.watched)):
            table.load(page)
        if not saved and self._watch.seed:
            table.hear_keys(table.load(self._watch.seed(number)), _nanos(now))
        table.adopt(series.keys(), series.records[:, 0], np.full(len(series), _nanos(now)))
        return _Bucket(series, table, self._watch.expire)


class _Bucket(Bucket):
    """With the alert states beside the records. Times are Beam's, in microseconds.

    It goes through all its keys only when the one that has been quiet the longest may be due.
    """

    def __init__(self, series: SeriesTable, table: WatchTable, expire: int | None) -> None:
        super().__init__(series)
        self.table, self._table_log, self._expire = table, Log(), expire
        self._find_quietest()

    def watch(
        self, batches: Iterable[pa.RecordBatch], seed: Seed | None, arrived: int
    ) -> Iterator[Folded]:
        """Fold, with events. A row counts as heard at its stamp, or at `arrived` if later."""
        for batch in batches:
            for rows in stretches(batch, self._expire) if self._expire else [batch]:
                self.series.seed = seed
                yield from self._restart_returning(rows)
                heard = np.maximum(stamps(rows), arrived)
                self.table.hear(rows, heard.clip(-_LAST_MICROSECOND, _LAST_MICROSECOND) * 1000)
                for folded in self.fold([rows], seed):
                    yield folded
                    yield from _output(self.table.see(folded, carried=STAMP))
        self._note(self.table.take_touched())

    def silences(self, now: int) -> Iterator[Folded]:
        silent, clock = self.table.rules.silent, _nanos(now + MILLISECOND)
        if silent and self._heard is not None and self._heard + silent < clock:
            overdue = self.table.overdue(clock=clock)
            yield from events_at(self.table.silence(overdue), now)
            self._table_log.note(overdue)
            self._find_quietest()

    def drop_expired(self, now: int) -> None:
        """A little late, and so many at once, since both tables are then written anew."""
        clock = _nanos(now + MILLISECOND)
        if not self._expire or (due := self._drop_due()) is None or due >= clock:
            return
        if len(slots := self.table.idle(clock - self._expire)):
            self.series = without_keys(self.series, self.table.keys(slots))
            self.table.forget(slots)
            kept, self.table = self.table.saved(), WatchTable(self.table.rules, self.table.options)
            self.table.load(kept)
            self._series_log, self._table_log = Log(), Log()
            count("expired", len(slots))
        self._find_quietest()

    def next_due(self) -> int | None:
        times = [] if (due := self._drop_due()) is None else [due]
        if self._heard is not None and self.table.rules.silent:
            times.append(self._heard + self.table.rules.silent)
        return min(times) // 1000 if times else None

    def write(self, states: States) -> None:
        super().write(states)
        self._table_log.write(states.watched, len(self.table), self.table.saved)

    def size(self) -> int:
        return super().size() + table_size(self.table)

    def _restart_returning(self, rows: pa.RecordBatch) -> Iterator[Folded]:
        if self._expire and len(keys := restart_returning(self.series, rows, self._expire)):
            slots = self.table.slots(keys)
            silences = self.table.silence(self.table.not_silent(slots))
            yield from events_at(silences, int(stamps(rows).min()))
            self.table.forget(slots)
            count("expired", len(keys))

    def _drop_due(self) -> int | None:
        if self._arrived is None or not self._expire:
            return None
        return self._arrived + self._expire + self._expire // 4

    def _find_quietest(self) -> None:
        self._heard, self._arrived = self.table.longest_unheard()

    def _note(self, touched: Numbers) -> None:
        """The two times may now be too early, which costs one look, but are never too late."""
        self._table_log.note(touched)
        heard, arrived = self.table.longest_unheard(touched)
        self._heard, self._arrived = _earlier(self._heard, heard), _earlier(self._arrived, arrived)


def _earlier(*times: int | None) -> int | None:
    return min((time for time in times if time is not None), default=None)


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
