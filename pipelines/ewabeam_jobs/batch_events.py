"""A batch job's alerts and silence. Its events are delivered once its output is in place."""

import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa

from ewabeam.core.series import Folded
from ewabeam.options import Options
from ewabeam.watch.table import WatchTable
from ewabeam_jobs.connectors.addresses import parse_address
from ewabeam_jobs.connectors.events import (
    EventDraft,
    event_messages,
    event_notes,
    open_event_sink,
    publish_events,
)
from ewabeam_jobs.connectors.files.output import put_in_place
from ewabeam_jobs.formats.layout import Layout
from ewabeam_jobs.settings import Settings
from ewabeam_jobs.stopping import Stop


class BatchWatch:
    """`table` holds each key's alert state, for a hand-over."""

    def __init__(self, settings: Settings, layout: Layout, options: Options, scratch: Path) -> None:
        self._settings, self._layout, self._options = settings, layout, options
        # A file is replaced whole, as the output is.
        self._file = None if parse_address(str(settings.events)) else scratch / "events.jsonl"
        own = replace(settings, events=str(self._file or settings.events))
        self._sink = open_event_sink(own, Stop())
        self._notes = event_notes(scratch, {}, uuid.uuid4().hex[:12])
        self._draft = EventDraft(self._sink, self._notes, options)
        self._sink.check(self._notes)
        self.restart()

    def restart(self) -> None:
        """For each try at the fold."""
        self._draft.close()
        self._draft = EventDraft(self._sink, self._notes, self._options)
        self.table = WatchTable(self._settings.watch, self._options)

    def see(self, folded: Folded) -> None:
        self.add(self.table.see(folded))

    def add(self, events: pa.RecordBatch) -> None:
        if len(events):
            self._draft.add(event_messages(events, self._layout))

    def finish(self) -> int:
        """After the last row. Returns the number of events."""
        self.add(self.table.finish())
        self._draft.save()
        return self._draft.count

    def publish(self) -> None:
        publish_events(self._sink, self._notes)
        if self._file:
            self._file.touch()
            put_in_place(self._file, Path(str(self._settings.events)))

    def close(self) -> None:
        self._draft.close()
        self._sink.close()


@contextmanager
def batch_watch(
    settings: Settings, layout: Layout, options: Options
) -> Iterator[BatchWatch | None]:
    """None for a job with no rules."""
    if not settings.watch:
        yield None
        return
    file, place = Path(str(settings.events)), None
    if not parse_address(str(settings.events)) and (file.is_file() or not file.exists()):
        (place := file.parent).mkdir(parents=True, exist_ok=True)
    with (
        TemporaryDirectory(prefix=".ewabeam-", dir=place) as scratch,
        closing(BatchWatch(settings, layout, options, Path(scratch))) as watch,
    ):
        yield watch
