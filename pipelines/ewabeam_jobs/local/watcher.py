"""The commit loop's alerts and silence. Their events and state are committed with the rows."""

import threading
import time
from contextlib import ExitStack
from functools import cached_property

import numpy as np
import pyarrow as pa

from ewabeam.core.arrays import Numbers, from_bytes, to_numpy
from ewabeam.core.columns import NEVER, TIME
from ewabeam.core.series import Folded
from ewabeam.durations import SECOND
from ewabeam.errors import StateError
from ewabeam.state.notes import Notes
from ewabeam.state.records import EVENTS, ID, WAITING
from ewabeam.state.store import Store
from ewabeam.watch.journal import Journal
from ewabeam.watch.table import WatchTable
from ewabeam_jobs.connectors.commit import unpublished
from ewabeam_jobs.connectors.events import (
    EventDraft,
    event_messages,
    event_notes,
    open_event_sink,
    publish_events,
)
from ewabeam_jobs.connectors.layouts import Layouts
from ewabeam_jobs.connectors.source import Source
from ewabeam_jobs.local.waiting import Waiting
from ewabeam_jobs.settings import Settings
from ewabeam_jobs.stopping import Stop

_LOOK_SECONDS = 0.25
_QUIET_SECONDS = 1.0  # a shorter pause may be one within a backlog, as in a slow pipe
_USUAL_DELAY = 2 * SECOND  # from a sensor's stamp to our poll
_HISTORY = 86400 * SECOND  # no time zone makes a live row seem so old


class Watcher:
    """Made only for a job that has rules. `table` is None until the columns are known."""

    def __init__(self, settings: Settings, store: Store, layouts: Layouts, stop: Stop) -> None:
        self._settings, self._store, self._layouts = settings, store, layouts
        self.sink, self._notes = open_event_sink(settings, stop), _notes(store)
        self._round: Round | None = None
        self._live_since = time.time_ns()
        self._rows_at = self._looked_at = time.monotonic()
        self._is_live = self._is_caught_up = self._has_ended = False

    @property
    def table(self) -> WatchTable | None:
        """As of the last commit, except during one. `current()` gives each key's alerts."""
        return self._journal.table if self._layouts.settled else None

    @cached_property
    def _journal(self) -> Journal:
        return Journal(self._store, self._settings.watch, self._layouts.options)

    def recover(self) -> None:
        self.sink.check(self._notes)
        publish_events(self.sink, self._notes)

    def polled(self, source: Source, has_rows: bool) -> None:
        """Rows are live if the source had no backlog before them either."""
        self._drop_round()
        self._is_live = self._is_caught_up and source.caught_up
        self._is_caught_up, self._has_ended = source.caught_up, source.ended
        if not source.caught_up:
            self._live_since = time.time_ns()
        if has_rows or not source.caught_up:
            self._rows_at = time.monotonic()

    def is_due(self) -> bool:
        """Whether a key has fallen silent, so that a commit is needed though no row has come."""
        if time.monotonic() - self._looked_at < _LOOK_SECONDS and not self._has_ended:
            return False
        return self._layouts.settled and len(self._overdue()) > 0

    def begin(self) -> "Round | None":
        """For each try at a commit. What the last try had seen is dropped."""
        self._drop_round()
        if self.table is not None:
            draft = EventDraft(self.sink, self._notes, self._layouts.options)
            self._round = Round(self.table, draft, self._layouts, self._is_live)
        return self._round

    def commit(self, waiting: Waiting, expired: list[bytes]) -> int:
        """Takes the last try for good, and looks for silence. Returns the number of events.

        It comes last in the commit's transaction.
        """
        if (last := self._round) is None:
            return 0
        table = self._journal.table
        seen, gone = table.take_touched(), table.slots(from_bytes(expired))
        silent = self._overdue(waiting)
        if len(gone):  # within a backlog nothing else would find them silent
            silent = np.union1d(silent, table.not_silent(gone))
        last.send(table.silence(silent))
        last.draft.save()
        table.forget(gone)
        self._journal.save(np.concatenate([seen, np.setdiff1d(np.append(silent, gone), seen)]))
        if last.draft.count:
            self._store.put(EVENTS, self._notes.saved)
        last.is_committed = True
        return last.draft.count

    def publish(self) -> None:
        if self._round and self._round.draft.count:
            publish_events(self.sink, self._notes)
        self._drop_round()

    def close(self) -> None:
        with ExitStack() as stack:
            stack.callback(self.sink.close)
            self._drop_round()

    def _drop_round(self) -> None:
        last, self._round = self._round, None
        if last:
            last.draft.close()
            if not last.is_committed:  # which is rare, so the table is simply read again
                del self._journal

    def _overdue(self, waiting: Waiting | None = None) -> Numbers:
        """None in a backlog, whose partitions may be read unevenly: it is judged at its end."""
        table, now = self._journal.table, time.time_ns()
        self._looked_at = time.monotonic()
        if self._has_ended:
            slots = table.overdue(time=table.horizon())
        elif not self._is_caught_up:
            return np.empty(0, np.int64)
        elif self._looked_at - self._rows_at >= _QUIET_SECONDS:
            history = min(table.horizon(), now - _HISTORY)
            slots = np.union1d(table.overdue(clock=now), table.overdue(time=history))
        else:
            heard_live = table.overdue(clock=now, heard_from=self._live_since)
            slots = np.union1d(heard_live, table.overdue(clock=now, time=table.horizon()))
        if len(slots):
            waiting = Waiting(self._store.get(WAITING)) if waiting is None else waiting
            held = waiting.keys(table.options.key)
            slots = slots[[key not in held for key in table.keys(slots).to_pylist()]]
        return slots


class Round:
    """What one try at a commit sees. Reading and writing use it from two threads."""

    def __init__(
        self, table: WatchTable, draft: EventDraft, layouts: Layouts, is_live: bool
    ) -> None:
        self.table, self.draft, self.is_committed = table, draft, False
        self._layout, self._is_live, self._lock = layouts.layout, is_live, threading.Lock()

    def hear(self, batch: pa.RecordBatch) -> None:
        """A live row counts from its arrival, where its sensor's clock is not ours."""
        if not (silent := self.table.rules.silent):
            return
        now, times = time.time_ns(), to_numpy(batch.column(TIME), np.int64)
        earliest = now - min(_USUAL_DELAY, silent // 2) if self._is_live else NEVER
        with self._lock:
            self.table.hear(batch, np.where((times < earliest) | (times > now), now, times))

    def see(self, folded: Folded, replay: bool) -> None:
        with self._lock:
            events = self.table.see(folded, replay)
        self.send(events)

    def send(self, events: pa.RecordBatch) -> None:
        if len(events):
            self.draft.add(event_messages(events, self._layout))


def check_events_delivered(store: Store) -> None:
    if unpublished(_notes(store)):
        raise StateError(
            f"the state in {store.folder} holds events for another kind of --events: "
            "run the earlier command once more, so that they are delivered"
        )


def _notes(store: Store) -> Notes:
    return event_notes(store.folder / "events", store.get(EVENTS) or {}, str(store.get(ID)))
