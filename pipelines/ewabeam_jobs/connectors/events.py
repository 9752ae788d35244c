"""Events go through a sink of their own, with its own notes and staging folder."""

import json
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from ewabeam.core.arrays import from_bytes
from ewabeam.core.columns import KEY, TIME
from ewabeam.durations import UNIT_NANOS
from ewabeam.options import Options
from ewabeam.state.notes import Notes, Saved
from ewabeam.state.records import ID
from ewabeam.watch.events import event_lines, iso_times
from ewabeam_jobs import console
from ewabeam_jobs.connectors.addresses import parse_address
from ewabeam_jobs.connectors.commit import Commit
from ewabeam_jobs.connectors.files.rejects import RejectsDraft, publish_rejects
from ewabeam_jobs.connectors.refused import take_refused
from ewabeam_jobs.connectors.registry import open_sink
from ewabeam_jobs.connectors.sink import Draft, Sink
from ewabeam_jobs.formats.layout import Layout
from ewabeam_jobs.settings import Settings
from ewabeam_jobs.stopping import Stop
from ewabeam_jobs.writing import JSON


def open_event_sink(settings: Settings, stop: Stop) -> Sink:
    own = replace(
        settings, output=settings.events, format="jsonl", sink_option=settings.events_option
    )
    return open_sink(own, stop) if parse_address(str(own.output)) else _FileSink(own, stop)


def publish_events(sink: Sink, notes: Notes) -> None:
    """Events have no rejects file, so one that the broker refuses is given on standard error."""
    sink.publish(notes)
    for refused in map(json.loads, take_refused(notes)):
        console.say(f"the event {refused['raw'][:1000]} is not sent ({refused['reason']})")


def event_notes(folder: Path, saved: Saved, state_id: str) -> Notes:
    """The name keeps a broker from taking the events' client for that of the rows."""
    notes = Notes(folder, saved)
    notes.put(ID, f"{state_id}-events")
    return notes


def event_messages(events: pa.RecordBatch, layout: Layout) -> pa.RecordBatch:
    """What a sink takes: each event's KEY, and its JSON."""
    lines = event_lines(events, layout.key, _times(events, layout))
    return pa.RecordBatch.from_arrays([events.column(KEY), from_bytes(lines)], [KEY, JSON])


def _times(events: pa.RecordBatch, layout: Layout) -> list[str] | list[float] | list[None]:
    if not layout.time:
        return [None] * len(events)
    if not (layout.time_format and layout.time_is_counter):
        return iso_times(events)
    tick = UNIT_NANOS[str(layout.time_format.unit)]
    return [t / tick if t % tick else t // tick for t in events.column(TIME).to_pylist()]


class EventDraft(ExitStack):
    """One commit's events. With none, it touches no file."""

    def __init__(self, sink: Sink, notes: Notes, options: Options) -> None:
        super().__init__()
        self.count = 0
        self._sink, self._notes, self._options = sink, notes, options

    def add(self, messages: pa.RecordBatch) -> None:
        if not len(messages):
            return
        if not self.count:
            self._commit = Commit(self._notes)
            self._draft = self.enter_context(self._sink.draft(self._commit, self._options))
        self.count += len(messages)
        if (too_large := self._draft.write(messages)) is not None:
            console.say(f"{too_large.sum():,} events have keys too long for the broker to take")

    def save(self) -> None:
        """Puts the events on disk and into the notes. Once those are saved, they are committed."""
        self.close()
        if self.count:
            self._commit.save()


class _FileSink(Sink):
    """Appends to one file exactly once, as is done with the rejects."""

    def draft(self, commit: Commit, options: Options) -> Draft:
        return _FileDraft(RejectsDraft(commit, Path(str(self.settings.output))))

    def publish(self, notes: Notes) -> None:
        publish_rejects(notes, Path(str(self.settings.output)))


class _FileDraft(Draft):
    def __init__(self, lines: RejectsDraft) -> None:
        super().__init__()
        self._lines = lines

    def write(self, batch: pa.RecordBatch) -> None:
        self._lines.add([b"\n".join([*batch.column(JSON).to_pylist(), b""])])
