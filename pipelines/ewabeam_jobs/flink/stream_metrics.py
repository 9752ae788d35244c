"""What a stream on Flink shows to `--metrics`. Its keys are in Flink's state, out of reach."""

import time
from contextlib import suppress

from ewabeam_jobs import console
from ewabeam_jobs.flink.stream_folder import StreamFolder
from ewabeam_jobs.metrics.outlets import Outlet
from ewabeam_jobs.metrics.snapshot import COUNTERS, Snapshot
from ewabeam_jobs.summary import Summary

_SILENT_SECONDS = 30.0


class FlinkMetrics:
    def __init__(self, outlet: Outlet, folder: StreamFolder) -> None:
        self._outlet, self._folder = outlet, folder
        self._before, self._counts = folder.totals(), Summary()
        self._polled, self._up_until = folder.last_poll(), 0.0
        self._checkpointed: float | None = None
        console.note("on Flink the metrics have no keys, because the workers hold those")
        self.look()

    def look(self) -> None:
        folder, totals, counts = self._folder, self._folder.totals(), Summary()
        for name in COUNTERS:
            # Going back to a checkpoint lowers a count, which Prometheus would take for a restart.
            since = getattr(totals, name) - getattr(self._before, name)
            setattr(counts, name, max(since, getattr(self._counts, name)))
        self._counts = counts
        with suppress(OSError):  # Flink has just replaced the checkpoint
            if snapshot := folder.last_snapshot():
                self._checkpointed = (snapshot / "_metadata").stat().st_mtime
        if (polled := folder.last_poll()) != self._polled:
            self._polled, self._up_until = polled, time.monotonic() + _SILENT_SECONDS
        lanes = folder.progress("lane-")
        is_up = time.monotonic() < self._up_until and not any(x.get("trouble") for x in lanes)
        lag = sum(lane["lag"] for lane in lanes)
        self._outlet.show(Snapshot(counts, self._checkpointed, lag=lag, is_source_up=is_up))
