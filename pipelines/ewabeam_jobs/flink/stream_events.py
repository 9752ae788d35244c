"""A stream's events on Flink. One writer takes them all, so they need one file or one client."""

from collections import Counter
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import pyarrow as pa

from ewabeam.beam.coders import BatchCoder, Parcel
from ewabeam.beam.fold import STAMP
from ewabeam.beam.watch import Watch
from ewabeam.state.records import FlinkStream
from ewabeam.state.store import Store, sync
from ewabeam.watch.journal import SavedWatch
from ewabeam_jobs.connectors.addresses import parse_address
from ewabeam_jobs.connectors.events import (
    EventDraft,
    event_messages,
    event_notes,
    open_event_sink,
    publish_events,
)
from ewabeam_jobs.flink.checkpoints import WriterState
from ewabeam_jobs.flink.lanes import FlinkJob
from ewabeam_jobs.settings import Settings
from ewabeam_jobs.stopping import Stop
from ewabeam_jobs.writing import JSON

EVENT_WRITER = -1  # its key among the writers of the buckets


def prepare_events(settings: Settings, store: Store, stream: FlinkStream, stop: Stop) -> None:
    """Checks the events' broker, or notes how much their file holds from other jobs."""
    if not settings.events:
        return
    with closing(open_event_sink(settings, stop)) as sink:
        sink.check(store)
    if stream.events != settings.events:
        file = Path(settings.events)
        stream.events, stream.events_start = settings.events, _size(file)


def stream_watch(job: FlinkJob) -> Watch:
    rules, options = job.settings.watch, job.layouts.options
    saved = SavedWatch(str(job.folder.state), rules, options, job.stream.buckets, on_flink=True)
    return Watch(rules, job.settings.expire, saved if rules else None)


def event_delivery(events: Parcel, job: FlinkJob) -> tuple[int, bytes]:
    messages = event_messages(events.batch.drop_columns(STAMP), job.layouts.layout)
    return EVENT_WRITER, BatchCoder().encode(messages)


class EventWriter:
    def __init__(self, job: FlinkJob) -> None:
        self._job, self._place = job, str(job.settings.events)
        self._sink = open_event_sink(job.settings, Stop()) if parse_address(self._place) else None

    def write(self, delivery: bytes, state: WriterState, held_up: Callable[[str], object]) -> None:
        messages = BatchCoder().decode(delivery)
        if self._sink:
            notes = event_notes(self._job.folder.path("events"), state.notes, self._job.state_id)
            with EventDraft(self._sink, notes, self._job.layouts.options) as draft:
                draft.add(messages)
                draft.save()
            self._sink.held_up = held_up
            publish_events(self._sink, notes)
        else:
            if state.events != self._place:
                state.events, state.events_size = self._place, self._job.stream.events_start
            append_once(Path(self._place), messages, state)
        state.counts["events"] = state.counts.get("events", 0) + len(messages)

    def close(self) -> None:
        if self._sink:
            self._sink.close()


def append_once(file: Path, messages: pa.RecordBatch, state: WriterState) -> None:
    """What the file has gained since the checkpoint stays, and is left out when it comes again."""
    ahead = Counter(state.events_ahead)
    file.parent.mkdir(parents=True, exist_ok=True)
    if _size(file) > state.events_size:
        with file.open("r+b") as written:
            written.seek(state.events_size)
            *lines, torn = written.read().split(b"\n")
            written.truncate(written.tell() - len(torn))
        ahead.update(line.decode(errors="replace") for line in lines)
    with file.open("ab") as events:
        for line in messages.column(JSON).to_pylist():
            if ahead[line.decode()]:
                ahead[line.decode()] -= 1
            else:
                events.write(line + b"\n")
    if file.is_file():
        sync(file)
        sync(file.parent)
    state.events_size, state.events_ahead = _size(file), list(ahead.elements())


def _size(file: Path) -> int:
    return file.stat().st_size if file.is_file() else 0
