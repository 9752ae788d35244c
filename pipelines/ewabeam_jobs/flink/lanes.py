"""The sources of the commit loop, cut into lanes that workers read side by side.

A lane keeps nothing that matters: it polls from the position that it is given, which is JSON.
"""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from ewabeam.core.arrays import Numbers, to_numpy
from ewabeam.core.columns import NEVER, TIME
from ewabeam.options import Options
from ewabeam.state.store import Store
from ewabeam_jobs.connectors.files.source import FolderSource
from ewabeam_jobs.connectors.files.watch import FolderWatch, ReadFile
from ewabeam_jobs.connectors.kafka.consumer import KafkaTopic, MessagesDeleted
from ewabeam_jobs.connectors.layouts import Layouts
from ewabeam_jobs.connectors.source import Withdrawn
from ewabeam_jobs.formats.layout import Layout
from ewabeam_jobs.formats.rows import Reject, Rows

_POLL_SECONDS = 0.02
_NEW_PARTITION_SECONDS = 30.0
_OFFSET_BITS = 44


@dataclass
class Polled:
    position: Any
    rows: list[tuple[int, Rows, Numbers]] = field(default_factory=list)  # partition, rows, ORDER
    behind: list[int] = field(default_factory=list)  # the partitions that have a backlog
    lag: int = 0
    losses: list[Reject] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


class Lane(Protocol):
    def poll(self, position: Any) -> Polled: ...


@dataclass(frozen=True)
class KafkaLanes:
    """Lane N reads the partitions that leave N when divided by `count`, new ones too."""

    topic: KafkaTopic
    starts: dict[int, int]
    count: int

    def start(self, lane: int) -> Any:
        return [[p, offset] for p, offset in self.starts.items() if p % self.count == lane]

    def open(self, lane: int, layout: Layout) -> Lane:
        return _KafkaLane(self, lane, layout)


class _KafkaLane:
    def __init__(self, lanes: KafkaLanes, number: int, layout: Layout) -> None:
        self._lanes, self._number, self._layout = lanes, number, layout
        self._reader = lanes.topic.open()
        self._next_search = 0.0

    def poll(self, position: Any) -> Polled:
        offsets: dict[int, int] = dict(position)
        polled = Polled(position)
        if time.monotonic() >= self._next_search:
            self._next_search = time.monotonic() + _NEW_PARTITION_SECONDS
            known = self._reader.find_partitions(offsets) or offsets
            offsets = {p: at for p, at in known.items() if p % self._lanes.count == self._number}
        try:
            for messages in self._reader.poll(offsets, _POLL_SECONDS):
                rows = messages.rows(self._layout)
                order = rows.numbers + (messages.partition << _OFFSET_BITS)
                polled.rows.append((messages.partition, rows, order))
                offsets[messages.partition] = messages.next_offset
        except MessagesDeleted as gap:
            source = f"{self._lanes.topic.address.path}[{gap.partition}]"
            polled.losses.append(Reject(source, offsets[gap.partition], str(gap), "", "offset"))
            polled.problems.append(str(gap))
            offsets[gap.partition] = gap.offset
        polled.position = list(offsets.items())
        polled.behind = [] if self._reader.caught_up else self._reader.behind()
        polled.lag = self._reader.lag(offsets)
        return polled


@dataclass(frozen=True)
class FolderLanes:
    """One lane: only a reader that sees every file can follow a rename."""

    watch: FolderWatch
    state: Path
    options: Options
    count: int = 1

    def start(self, lane: int) -> Any:
        return {"files": list(self.watch.known.items()), "rows": 0, "latest": NEVER}

    def open(self, lane: int, layout: Layout) -> Lane:
        with Store(self.state, on_flink=True) as store:
            layouts = Layouts(store, "files", layout.options, lambda _: self.options)
            return _FolderLane(self.watch, store, layouts)


class _FolderLane:
    def __init__(self, watch: FolderWatch, store: Store, layouts: Layouts) -> None:
        self._source = FolderSource(watch, store, layouts, self._is_new, once=False)
        self._latest = NEVER

    def poll(self, position: Any) -> Polled:
        watch, count = self._source.watch, position["rows"]
        watch.known = {number: ReadFile.from_note(note) for number, note in position["files"]}
        self._latest = latest = position["latest"]
        polled = Polled(position)
        try:
            found = list((self._source.poll(_POLL_SECONDS).read or list)())
            self._source.committed()
        except Withdrawn:
            found = []
        for rows in found:
            polled.rows.append((0, rows, np.arange(count, count + len(rows.batch))))
            count += len(rows.batch)
            latest = int(_times(rows).max(initial=latest))
        polled.position = {"files": list(watch.known.items()), "rows": count, "latest": latest}
        polled.problems = [text for _, text in watch.problems.values()]
        return polled

    def _is_new(self, found: Iterable[Rows]) -> bool | None:
        """The keys' last times are out of reach here, so new rows must be later than all before."""
        firsts = [_times(rows).min() for rows in found if len(rows.batch)]
        return bool(min(firsts) > self._latest > NEVER) if firsts else None


def _times(rows: Rows) -> Numbers:
    if TIME not in rows.batch.schema.names:
        return np.full(len(rows.batch), NEVER)
    return to_numpy(rows.batch.column(TIME), np.int64)
