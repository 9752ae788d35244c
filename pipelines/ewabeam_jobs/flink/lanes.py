"""A stream's source is read in lanes, side by side. Each lane is a source of its own."""

from collections import deque
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass

import numpy as np

from ewabeam.core.arrays import Numbers, to_numpy
from ewabeam.core.columns import NEVER, TIME
from ewabeam.state.notes import Notes, Saved
from ewabeam.state.records import FlinkStream
from ewabeam.state.store import Store
from ewabeam_jobs import console
from ewabeam_jobs.connectors.layouts import Layouts
from ewabeam_jobs.connectors.registry import open_source
from ewabeam_jobs.connectors.source import SourceJob, Withdrawn
from ewabeam_jobs.flink.checkpoints import LaneState
from ewabeam_jobs.flink.stream_folder import StreamFolder
from ewabeam_jobs.flink.ticks import Ticker
from ewabeam_jobs.formats.rows import Reject, Rows
from ewabeam_jobs.repeats.boundary import Boundary
from ewabeam_jobs.settings import Settings

_POLL_SECONDS = 0.02
_MESSAGES_KEPT = 20


@dataclass(frozen=True)
class FlinkJob:
    """What every step of a stream knows."""

    settings: Settings
    layouts: Layouts
    folder: StreamFolder
    stream: FlinkStream
    state_id: str
    run: str
    start: Saved  # the source's position before the first run


class Lane:
    def __init__(self, job: FlinkJob, number: int, position: Saved) -> None:
        self.notes = Notes(job.folder.state, deepcopy(position))
        self.said: deque[str] = deque(maxlen=_MESSAGES_KEPT)
        self.ignored = job.layouts.ignored
        self._latest = NEVER
        with Store(job.folder.state, on_flink=True) as store:
            self.boundary = Boundary(store, job.settings)
        self.ticker = Ticker(job.settings)
        self.source = open_source(
            SourceJob(job.settings, self.notes, job.layouts, self._is_new, number, job.stream.lanes)
        )

    def poll(self, state: LaneState) -> tuple[list[Rows], list[Reject]]:
        """The new rows and the known gaps. Moves `state` on past them."""
        self._latest = state.latest
        with console.diverted(self.said.append):
            polled = self.source.poll(_POLL_SECONDS)
            try:
                found = list(polled.read())
                state.skipped += polled.files.copied_rows() if polled.files else 0
            except Withdrawn:
                return [], []
            self.notes.update(polled.position)
            self.source.committed()
        state.notes = self.notes.saved
        state.skipped += polled.skipped
        state.latest = max([state.latest, *(int(_times(r).max(initial=NEVER)) for r in found)])
        return found, polled.losses

    def _is_new(self, found: Iterable[Rows]) -> bool | None:
        """The keys' last times are out of reach here, so new rows must be later than all before."""
        firsts = [_times(rows).min() for rows in found if len(rows.batch)]
        return bool(min(firsts) > self._latest > NEVER) if firsts else None


# Beam swaps a worker's DoFn objects between bundles, so the connections outlive them here.
_OPEN: dict[tuple[str, int], Lane] = {}


def lane_at(job: FlinkJob, number: int, position: Saved) -> Lane:
    """The lane that this worker has open, unless Flink has gone back or moved it meanwhile."""
    lane = _OPEN.get((job.run, number))
    if lane is None or lane.notes.saved != position:
        if lane:
            lane.source.close()
        lane = _OPEN[job.run, number] = Lane(job, number, position)
    return lane


def _times(rows: Rows) -> Numbers:
    if TIME not in rows.batch.schema.names:
        return np.full(len(rows.batch), NEVER)
    return to_numpy(rows.batch.column(TIME), np.int64)
