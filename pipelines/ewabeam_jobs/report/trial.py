"""The rules on trial: the events that `batch` would give, and the columns that they watch."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ewabeam.core.arrays import Numbers, to_arrow, to_numpy
from ewabeam.core.columns import KEY, TIME, readings
from ewabeam.core.compiling import kernel
from ewabeam.core.keys import key_bytes
from ewabeam.core.series import SeriesTable
from ewabeam.options import Options
from ewabeam.watch.rules import Alert, WatchRules
from ewabeam.watch.table import WatchTable
from ewabeam_jobs.report.sketches import Sketch, Sketches

ALL_EVENTS = 100_000
MOST_EVENTS, FEWEST_EVENTS = 2000, 4  # that are kept of one key and rule
SILENCE = -1  # a rule's number; an alert's is its place. It belongs to every column of a key.


class Watched(NamedTuple):
    alert: Alert
    series: Sketch  # of the value that the column comes from
    own: Sketch | None  # of the column, unless the main chart draws it


class Event(NamedTuple):
    kind: str
    time: float
    rule: int
    value: float | None


class Trial:
    """Takes the rows on their way to the sketches."""

    def __init__(self, sketches: Sketches, rules: WatchRules, options: Options) -> None:
        """`options` are those of a batch job with the same flags, whose columns the rules name."""
        self.sketches, self._series = sketches, SeriesTable(options)
        # With no time, the number of an event's row stands in, and shows where to draw it.
        self._watch = WatchTable(rules, options if options.time else replace(options, time=TIME))
        self.rules = self._watch.rules
        self.watched = [self._watched(alert) for alert in self.rules.alerts]
        self._events: dict[int, list[Event]] = {}  # the first ones, by the sketches' slot
        # Of each key and rule.
        self._counts = np.zeros((0, len(self.watched) + 1), np.int64)
        self._rows = 0

    def write(self, batch: pa.RecordBatch) -> None:
        sketches = self.sketches
        slots = sketches.slots(key_bytes(batch, sketches.options.key))
        inputs = batch.select(range(batch.num_columns - len(sketches.options.outputs)))
        folded = self._series.fold(inputs)
        times = [self._times(folded.batch, slots, watched.series) for watched in self.watched]
        sketches.write(batch)
        for (alert, _, own), own_times in zip(self.watched, times, strict=True):
            if own:
                own.add_plain(slots, own_times, readings(folded.batch, alert.column))
        if sketches.options.time:
            self._keep(self._watch.see(folded))
            return
        numbers = to_arrow(np.arange(len(batch)) + self._rows)
        numbered = folded.batch.drop_columns([TIME] * (TIME in inputs.schema.names))
        events = self._watch.see(folded._replace(batch=numbered.append_column(TIME, numbers)))
        self._keep(events, np.array(times))
        self._rows += len(batch)

    def finish(self) -> None:
        if self.rules.silent:
            self._keep(self._watch.finish())

    @property
    def total(self) -> int:
        return int(self._counts.sum())

    def events_of(self, sketch: Sketch, slot: int, most: int) -> tuple[list[Event], list[int]]:
        """A series' first events under each rule, and the rules that have more."""
        events, listed = [], dict.fromkeys([*self.rules_of(sketch), SILENCE], 0)
        for event in self._events.get(slot, ()):
            if listed.get(event.rule, most) < most:
                listed[event.rule] += 1
                events.append(event)
        return events, [rule for rule, count in listed.items() if count < self._counts[slot, rule]]

    def counts_of(self, sketch: Sketch, slots: int | slice = slice(None)) -> Numbers:
        counts: Numbers = self._counts[slots, [*self.rules_of(sketch), SILENCE]].sum(axis=-1)
        return counts

    def rules_of(self, sketch: Sketch) -> list[int]:
        return [place for place, one in enumerate(self.watched) if one.series is sketch]

    def _watched(self, alert: Alert) -> Watched:
        options = self._series.options
        output = next((o for o in options.outputs if o.name == alert.column), None)
        value = output.value if output else alert.column
        series = self.sketches.columns[options.value.index(value)]
        is_drawn = alert.column == series.value or (output and output.stat in ("ewa", "mean"))
        return Watched(alert, series, None if is_drawn else self.sketches.further(alert.column))

    def _times(self, batch: pa.RecordBatch, slots: Numbers, series: Sketch) -> Numbers:
        """Where each row stands in this series' chart."""
        if self.sketches.options.time:
            return self.sketches.times(batch)
        counts, numbers = series.readings().copy(), np.empty(len(batch))
        _number(slots, np.isfinite(readings(batch, series.value)), counts, numbers)
        return numbers

    def _keep(self, events: pa.RecordBatch, times_by_alert: Numbers | None = None) -> None:
        slots = self.sketches.slots(events.column(KEY))
        if more := len(self.sketches.columns[0].counts) - len(self._counts):
            self._counts = np.pad(self._counts, ((0, more), (0, 0)))
        names = pa.array([alert.column for alert in self.rules.alerts], pa.large_string())
        alerts = to_numpy(pc.index_in(events.column("column"), names).fill_null(SILENCE))
        if times_by_alert is None:
            times = self.sketches.times(events)
        else:
            times = times_by_alert[alerts, to_numpy(events.column(TIME), np.int64) - self._rows]
        # It only shrinks, so that what is kept of a key has no gap.
        share = ALL_EVENTS // (max(len(self.sketches), 1) * self._counts.shape[1])
        room = min(max(share, FEWEST_EVENTS), MOST_EVENTS)
        is_kept = np.zeros(len(events), np.bool_)
        _count(slots, alerts, room, self._counts, is_kept)
        kept = events.filter(to_arrow(is_kept))
        columns = (slots[is_kept], kept["event"], times[is_kept], alerts[is_kept], kept["value"])
        for slot, *event in zip(*(column.tolist() for column in columns), strict=True):
            self._events.setdefault(slot, []).append(Event(*event))


@kernel
def _number(slots: Numbers, has_reading: Numbers, counts: Numbers, numbers: Numbers) -> None:
    """The number of each row's reading in its series, or of the reading before."""
    for row in range(len(slots)):
        if slots[row] >= 0:
            counts[slots[row]] += has_reading[row]
            numbers[row] = counts[slots[row]]


@kernel
def _count(slots: Numbers, alerts: Numbers, room: int, counts: Numbers, is_kept: Numbers) -> None:
    for event in range(len(slots)):
        if slots[event] >= 0:
            is_kept[event] = counts[slots[event], alerts[event]] < room
            counts[slots[event], alerts[event]] += 1
