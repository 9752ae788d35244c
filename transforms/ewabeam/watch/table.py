"""What the rules remember of each key, and the one way to run them over folded rows."""

import json
from itertools import pairwise
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ewabeam.core.arrays import Numbers, read_only, to_arrow, to_numpy
from ewabeam.core.columns import KEY, NEVER, TIME, readings
from ewabeam.core.keys import KeyIndex, key_bytes
from ewabeam.core.series import Folded
from ewabeam.durations import SECOND
from ewabeam.options import Options
from ewabeam.watch import kernels
from ewabeam.watch.events import event_batch
from ewabeam.watch.kernels import ARRIVED, HAS_READING, HEARD, IS_SILENT, PASSED, SEEN, SINCE, TIES
from ewabeam.watch.rules import FIELD, Alert, WatchRules, shown

EVER = 2**63 - 1
# The names that the words are saved under. An alert's is "alert" and its column.
_WORDS = ("seen", "ties", "since", "has_reading", "is_silent", "heard", "arrived", "passed")
_ALERT = "alert "
_NEWEST_KEPT = 4
# A row may just have a wrong time if it leads all others by so many times `silent`, and by a day.
_REACH, _LEAST_REACH = 10, 86400 * SECOND


class WatchTable:
    """Give `see` each `Folded`, and at the end of the input call `finish`. Both return events."""

    def __init__(self, rules: WatchRules, options: Options) -> None:
        self.rules, self.options = rules.fitted(options), options
        self.newest = np.full(_NEWEST_KEPT, NEVER)  # the greatest distinct times of any key
        self._words = [*_WORDS, *(_ALERT + alert.column for alert in self.rules.alerts)]
        self._index = KeyIndex()
        self._records = np.empty((0, len(self._words)), np.int64)
        self._parent: WatchTable | None = None
        self._touched = np.zeros(0, np.bool_)

    def __len__(self) -> int:
        return len(self._index)

    @property
    def records(self) -> Numbers:
        return self._records[: len(self)]

    def keys(self, slots: Numbers | None = None) -> pa.Array:
        return self._index.keys() if slots is None else self._index.keys().take(to_arrow(slots))

    def see(self, folded: Folded, replay: bool = False, carried: str = "") -> pa.RecordBatch:
        """The events of these rows, each with its row's column `carried`, if one is named.

        With `replay`, rows that were seen before may be among them.
        """
        batch, alerts = folded.batch, self.rules.alerts
        slots, times = self._touch(batch), self._times(batch)
        if folded.late is not None:
            slots[folded.late] = -1
        values = np.empty((len(alerts), len(batch)))
        for number, alert in enumerate(alerts):
            values[number] = _watched(batch, alert)
        limits = np.array([(a.low, a.high) for a in alerts], np.float64).reshape(-1, 2)
        words = np.arange(len(alerts)) + len(_WORDS)
        rules = limits, words, self.rules.after, self.rules.silent or 0
        room = np.empty((len(batch) * (2 + len(alerts)), 4), np.int64)  # few pages get used
        found = kernels.watch_rows(
            slots, times, self._has_reading(batch), values, *rules, replay, self._records, room
        )
        kernels.keep_newest(times, self.newest)
        rows, kinds, numbers, moments = room[:found].T.copy()
        readings_then = values[numbers, rows] if alerts else None
        events = event_batch(kinds, moments, self.keys(slots[rows]), alerts, numbers, readings_then)
        if carried:
            return events.append_column(carried, batch.column(carried).take(to_arrow(rows)))
        return events

    def hear(self, batch: pa.RecordBatch, arrivals: Numbers) -> None:
        """Notes when these rows came, by the clock that `overdue` is then asked about."""
        slots = self._touch(batch)
        given = self._times(batch), self._has_reading(batch), read_only(arrivals)
        kernels.hear_rows(slots, *given, self._records)

    def hear_keys(self, slots: Numbers, arrival: int) -> None:
        self._records[slots, HEARD] = self._records[slots, ARRIVED] = arrival

    def longest_unheard(self, slots: Numbers | None = None) -> tuple[int | None, int | None]:
        """When the oldest last reading came, of the keys not silent; and the oldest last row."""
        records = self._records[self.known() if slots is None else slots]
        heard = records[(records[:, IS_SILENT] == 0) & (records[:, SEEN] != NEVER), HEARD]
        return _least(heard), _least(records[:, ARRIVED])

    def idle(self, since: int) -> Numbers:
        """The slots of the keys whose last row came before `since`."""
        slots = self.known()
        return np.compress(self._records[slots, ARRIVED] < max(since, NEVER), slots)

    def not_silent(self, slots: Numbers) -> Numbers:
        """Those of `slots` that could still fall silent."""
        return np.intersect1d(slots, self.overdue())

    def finish(self) -> pa.RecordBatch:
        """The keys that have fallen silent by the newest row of any key."""
        return self.silence(self.overdue(time=self.horizon()))

    def horizon(self) -> int:
        """How far event time has come. A lone row far ahead counts once another bears it out."""
        newest = [time for time in self.newest.tolist()[::-1] if time != NEVER]
        reach = max(_REACH * (self.rules.silent or 0), _LEAST_REACH)
        borne_out = (time for time, before in pairwise(newest) if time - before <= reach)
        return next(borne_out, min(newest[:2], default=NEVER))

    def overdue(
        self, *, time: int | None = None, clock: int | None = None, heard_from: int = NEVER
    ) -> Numbers:
        """The slots of the keys that newly are silent, at the event `time` and by the `clock`."""
        marks = np.zeros(len(self), np.bool_)
        if silent := self.rules.silent:
            read, heard = (EVER if t is None else max(t - silent, NEVER) for t in (time, clock))
            kernels.mark_overdue(self._records, read, heard, heard_from, marks)
        return np.flatnonzero(marks)

    def silence(self, slots: Numbers) -> pa.RecordBatch:
        """Marks these keys as silent, and gives their events in time order."""
        slots = slots[np.argsort(self._records[slots, SINCE], kind="stable")]
        self._records[slots, IS_SILENT] = 1
        silent = self.rules.silent or 0
        times = np.minimum(self._records[slots, SINCE], EVER - silent) + silent
        return event_batch(np.full(len(slots), kernels.SILENT), times, self.keys(slots))

    def current(self, limit: int | None = None) -> pa.RecordBatch:
        """KEY, `last_reading` in nanoseconds, `silent`, and whether each alert column is raised."""
        slots = np.flatnonzero(self.records[:, SEEN] != NEVER)[:limit]
        records = self._records[slots]
        unknown = (records[:, HAS_READING] == 0) | (self.options.time is None)
        names = [KEY, "last_reading", "silent", *(shown(a.column) for a in self.rules.alerts)]
        columns = [self.keys(slots), to_arrow(records[:, SINCE], unknown)]
        for word in (IS_SILENT, *range(len(_WORDS), len(_WORDS) + len(self.rules.alerts))):
            columns.append(to_arrow(records[:, word] & 1 == 1))
        return pa.RecordBatch.from_arrays(columns, names)

    def adopt(self, keys: pa.Array, last_times: Numbers, heard: Numbers) -> None:
        """Takes each key's last row for a reading, where it was folded while nothing watched."""
        slots = self.slots(keys)
        last_times = last_times if self.options.time else np.zeros(len(slots), np.int64)
        unseen = last_times > self._records[slots, SEEN]
        slots, times, heard = slots[unseen], last_times[unseen], heard[unseen]
        words = {SEEN: times, TIES: 1, SINCE: times, HAS_READING: 1, HEARD: heard, ARRIVED: heard}
        for word, numbers in words.items():
            self._records[slots, word] = numbers
        kernels.keep_newest(read_only(times), self.newest)

    def forget(self, slots: Numbers) -> None:
        self._records[slots] = 0
        for word in (SEEN, HEARD, ARRIVED):
            self._records[slots, word] = NEVER

    def known(self) -> Numbers:
        """The slots of the keys that are not forgotten."""
        return np.flatnonzero((self.records[:, SEEN] != NEVER) | (self.records[:, HEARD] != NEVER))

    def fork(self) -> Self:
        """A table that goes on from this one. It holds only the keys that it is then given."""
        fork = type(self)(self.rules, self.options)
        fork._parent, fork.newest = self, self.newest.copy()
        for name in self._words:
            fork._word(name)
        return fork

    def take_touched(self) -> Numbers:
        """The slots of the keys that had rows since the last call. A replay may then begin anew."""
        slots = np.flatnonzero(self._touched)
        self._touched[slots], self._records[slots, PASSED] = False, 0
        return slots

    def saved(self, slots: Numbers | None = None) -> pa.RecordBatch:
        """These keys, or all that are known, in a form that any later rules can `load`."""
        slots = self.known() if slots is None else slots
        words = dict(zip(self._words, self._records[slots].T, strict=True))
        del words[_WORDS[PASSED]]
        columns = [self.keys(slots), *map(to_arrow, words.values())]
        about = {"newest": json.dumps(self.newest.tolist())}
        return pa.RecordBatch.from_arrays(columns, [KEY, *words], metadata=about)

    def load(self, saved: pa.RecordBatch) -> Numbers:
        """Puts in what `saved` gave, and returns the slots."""
        slots = self.slots(saved.column(KEY))
        for name in saved.schema.names[1:]:
            word = self._word(name)
            self._records[slots, word] = to_numpy(saved.column(name), np.int64)
        newest = np.array(json.loads(saved.schema.metadata[b"newest"]), np.int64)
        kernels.keep_newest(read_only(newest), self.newest)
        return slots

    def slots(self, keys: pa.Array) -> Numbers:
        """Where each key stands in `records`. One that is new starts as a forgotten one."""
        before = len(self)
        slots = self._index.slots(keys)
        if len(self) > len(self._records):
            grown = np.empty((max(len(self), 2 * before), len(self._words)), np.int64)
            grown[:before] = self._records[:before]
            self._records = grown
            self._touched = np.pad(self._touched, (0, len(grown) - len(self._touched)))
        if len(self) > before and self._parent is not None:
            theirs = self._parent.slots(self.keys()[before:])
            self._records[before : len(self)] = self._parent.records[theirs]
        elif len(self) > before:
            self.forget(np.arange(before, len(self)))
        return slots

    def _touch(self, batch: pa.RecordBatch) -> Numbers:
        slots = self.slots(key_bytes(batch, self.options.key))
        self._touched[slots] = True
        return slots

    def _word(self, name: str) -> int:
        """An alert that the rules no longer name keeps its word, should it come back."""
        if name not in self._words:
            self._words.append(name)
            self._records = np.pad(self._records, ((0, 0), (0, 1)))
        return self._words.index(name)

    def _times(self, batch: pa.RecordBatch) -> Numbers:
        if self.options.time is None:
            return read_only(np.zeros(len(batch), np.int64))
        return read_only(to_numpy(batch.column(TIME), np.int64))

    def _has_reading(self, batch: pa.RecordBatch) -> Numbers:
        has_reading = np.zeros(len(batch), np.bool_)
        for name in self.options.value:
            has_reading |= np.isfinite(readings(batch, name))
        return has_reading


def _watched(batch: pa.RecordBatch, alert: Alert) -> Numbers:
    if alert.only is None:
        return readings(batch, alert.column)
    fields = pc.dictionary_encode(batch.column(FIELD))
    is_it = [alert.covers(str(name)) for name in fields.dictionary.to_pylist()]
    chosen = np.array(is_it, np.bool_)[to_numpy(fields.indices)]
    return np.where(chosen, readings(batch, alert.only[1]), np.nan)


def _least(times: Numbers) -> int | None:
    return int(times.min()) if len(times) else None
