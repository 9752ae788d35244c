"""What the commit loop shows to `--metrics`: copies from its state, taken between commits."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace

from ewabeam.errors import StateError
from ewabeam.state.records import COMMIT
from ewabeam.state.store import FILE_NAME
from ewabeam_jobs.connectors.source import Source
from ewabeam_jobs.local.job import StreamJob
from ewabeam_jobs.metrics.keys import ShownKeys, room_for_keys, watch_of
from ewabeam_jobs.metrics.outlets import Outlet
from ewabeam_jobs.metrics.snapshot import Snapshot
from ewabeam_jobs.summary import Summary

_SHARE_OF_TIME = 0.02  # that copying may take from a busy stream
_LONGEST_PAUSE_SECONDS = 10.0


@contextmanager
def loop_metrics(
    outlet: Outlet | None, job: StreamJob, source: Source, totals: Summary
) -> Iterator[Callable[[], None]]:
    """Gives what to call after each poll."""
    if outlet is None:
        yield lambda: None
        return
    with closing(_LoopMetrics(outlet, job, source, totals)) as metrics:
        yield metrics.look


class _LoopMetrics:
    def __init__(self, outlet: Outlet, job: StreamJob, source: Source, totals: Summary) -> None:
        self._outlet, self._job, self._source, self._totals = outlet, job, source, totals
        self._copy()
        self._next_copy = 0.0  # the first one also loads the kernels
        self.look()

    def look(self) -> None:
        if time.monotonic() >= self._next_copy and self._job.store.get(COMMIT) != self._commit:
            self._copy()
        is_up = not self._source.trouble
        self._outlet.show(replace(self._copied, lag=self._source.lag, is_source_up=is_up))

    def close(self) -> None:
        self._next_copy = 0.0
        with suppress(StateError):  # the job has failed of it already
            self.look()

    def _copy(self) -> None:
        store, started = self._job.store, time.thread_time()
        self._commit = store.get(COMMIT)
        saved_at = (store.folder / FILE_NAME).stat().st_mtime if self._commit else None
        self._copied = Snapshot(replace(self._totals), saved_at, *self._keys())
        pause = (time.thread_time() - started) / _SHARE_OF_TIME
        self._next_copy = time.monotonic() + min(pause, _LONGEST_PAUSE_SECONDS)

    def _keys(self) -> tuple[int, ShownKeys | None]:
        """How many there are, and those to show."""
        store, layouts, watcher = self._job.store, self._job.layouts, self._job.watcher
        if (options := store.options) is None:
            return 0, None
        watch = watcher.table if watcher else None
        table = store.table(room := room_for_keys(options, watch))
        layout = layouts.layout if layouts.settled else layouts.earlier
        has_dates = not (layout and layout.time_is_counter)
        last_times = [time for _, time in store.last_times(room)] if has_dates else []
        total = store.count() if len(table) == room else len(table)
        return total, ShownKeys(table, last_times, watch_of(table.keys(), watch))
