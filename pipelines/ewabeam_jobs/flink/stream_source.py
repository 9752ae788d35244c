"""The splittable DoFn that polls one lane a bundle. Its restriction is the lane's whole state."""

import json
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.io.iobase import RestrictionProgress, RestrictionTracker
from apache_beam.io.watermark_estimators import ManualWatermarkEstimator
from apache_beam.utils.timestamp import Duration, Timestamp

from ewabeam.beam.base import by_bucket
from ewabeam.beam.fold import STAMP
from ewabeam.core.arrays import Numbers, from_bytes, to_arrow, to_numpy
from ewabeam.core.columns import ORDER, TIME
from ewabeam.errors import DataError
from ewabeam.options import Options
from ewabeam_jobs.flink.batch_steps import BUNDLE_BYTES, check_shared
from ewabeam_jobs.flink.lanes import FolderLanes, KafkaLanes, Lane, Polled
from ewabeam_jobs.flink.stream_folder import StreamFolder
from ewabeam_jobs.flink.watermark import CELL, NOTHING, Watermark
from ewabeam_jobs.formats.layout import Layout
from ewabeam_jobs.formats.rows import Reject, Rows

REJECTS = "rejects"
# Where each row came from, should it turn out late: "unit source", and the line or offset.
SOURCE, NUMBER = "__source__", "__number__"
_DONE = b""
# Beam swaps a worker's DoFn objects between bundles, so the connections outlive them here.
_OPEN_LANES: dict[tuple[str, int], Lane] = {}


@dataclass(frozen=True)
class Reading:
    run: str
    folder: StreamFolder
    lanes: KafkaLanes | FolderLanes
    layout: Layout
    options: Options
    buckets: int
    wait: int
    max_future: int | None
    strict: bool


@dataclass
class _LaneState:
    position: Any
    watermark: Watermark = field(default_factory=Watermark)
    read: int = 0
    clock: int = 0  # the last time given to a row that has none of its own
    before: int | None = None  # in a backlog, how far the lane had come before its last poll

    def encode(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    @classmethod
    def decode(cls, encoded: bytes) -> "_LaneState":
        saved = json.loads(encoded)
        return cls(**saved | {"watermark": Watermark(**saved["watermark"])})


class _Tracker(RestrictionTracker):
    """Claiming a state moves the lane on to it."""

    def __init__(self, state: bytes) -> None:
        self._state = state

    def current_restriction(self) -> bytes:
        return self._state

    def current_progress(self) -> RestrictionProgress:
        return RestrictionProgress(completed=0, remaining=1)

    def try_claim(self, state: bytes) -> bool:
        if self._state == _DONE:
            return False
        self._state = state
        return True

    def try_split(self, fraction: float) -> tuple[bytes, bytes] | None:
        if fraction or self._state == _DONE:
            return None
        rest, self._state = self._state, _DONE
        return _DONE, rest

    def check_done(self) -> None:
        pass

    def is_bounded(self) -> bool:
        return False


_STATE_PARAM = beam.DoFn.RestrictionParam()
_WATERMARK_PARAM = beam.DoFn.WatermarkEstimatorParam(ManualWatermarkEstimator.default_provider())


class ReadLanes(beam.DoFn, beam.RestrictionProvider):
    """Takes a lane's number. Gives (bucket, batch), and lines of rejects to the output REJECTS."""

    def __init__(self, job: Reading) -> None:
        self._job = job

    def initial_restriction(self, lane: int) -> bytes:
        check_shared(self._job.folder.state)
        return _LaneState(self._job.lanes.start(lane)).encode()

    def create_tracker(self, state: bytes) -> _Tracker:
        return _Tracker(state)

    def restriction_size(self, lane: int, state: bytes) -> int:
        return 1

    def restriction_coder(self) -> Any:
        return beam.coders.BytesCoder()

    @beam.DoFn.unbounded_per_element()  # type: ignore[untyped-decorator]
    def process(
        self, lane: int, tracker: Any = _STATE_PARAM, estimator: Any = _WATERMARK_PARAM
    ) -> Iterator[Any]:
        job = self._job
        state = _LaneState.decode(tracker.current_restriction())
        others = job.folder.progress("lane-")
        # Rows that run ahead of the slowest backlog could only pile up in Flink's state.
        backlogs = [o["reached"] for o in others if o["lane"] != lane and o["reached"] is not None]
        if state.before is not None and backlogs and state.before > min(backlogs) + job.wait:
            self._publish(lane, state, state.before, *self._lag_of(lane, others))
            tracker.defer_remainder()
            return
        polled = self._open(lane).poll(state.position)
        before = state.watermark.reached(polled.behind) if polled.behind else None
        rejects = polled.losses
        batches = []
        for partition, rows, order in polled.rows:
            batches.append(self._take(rows, order, state, rejects))
            if len(batches[-1]):
                stamps = to_numpy(batches[-1].column(STAMP), np.int64)
                state.watermark.see(partition, int(stamps.max()))
        if sum(batch.nbytes for batch in batches) > BUNDLE_BYTES:
            raise DataError(
                f"more than {BUNDLE_BYTES // 10**6} MB of rows are new at once, which Flink cannot "
                "take from one reader: add the files a few at a time, or begin with batch --state"
            )
        if rejects and job.strict:
            raise DataError(f"{rejects[0]} (--strict)")
        state.position, state.before = polled.position, before
        reached = self._advance(state, polled, others)
        if not tracker.try_claim(state.encode()):
            return
        for batch in batches:
            yield from by_bucket(batch, job.options, job.buckets)
        if rejects:
            yield beam.pvalue.TaggedOutput(REJECTS, (lane, [r.to_json() for r in rejects]))
        if state.watermark.at > NOTHING:
            estimator.set_watermark(Timestamp(micros=state.watermark.at))
        self._publish(lane, state, reached, polled.lag, polled.problems)
        # Flink passes a watermark on only between bundles, or at a checkpoint. A rest makes sure of
        # such a gap, and its shortest is a second.
        rests = not polled.behind and job.wait >= 2 * CELL
        tracker.defer_remainder(Duration(1) if rests else None)

    def _open(self, lane: int) -> Lane:
        if (key := (self._job.run, lane)) not in _OPEN_LANES:
            _OPEN_LANES[key] = self._job.lanes.open(lane, self._job.layout)
        return _OPEN_LANES[key]

    def _take(
        self, rows: Rows, order: Numbers, state: _LaneState, rejects: list[Reject]
    ) -> pa.RecordBatch:
        """The rows with their hidden columns, less those from the future."""
        layout, batch, now = self._job.layout, rows.batch, time.time_ns()
        state.read += rows.read
        rejects += rows.rejects
        if TIME not in batch.schema.names:
            first = max(now, state.clock + 1)
            state.clock = first + len(batch)
            batch = batch.append_column(TIME, to_arrow(np.arange(first, state.clock)))
        times = to_numpy(batch.column(TIME), np.int64)
        is_clock = bool(layout.time) and not layout.time_is_counter
        # A clock that runs fast must not drag the watermark past the other keys' rows.
        stamps = np.minimum(times, now) if is_clock else np.full(len(batch), now)
        sources = [f"{o.unit} {o.source}".encode(errors="backslashreplace") for o in rows.origins]
        origins = to_arrow(rows.origin_of_rows.astype(np.int32))
        for name, column in {
            STAMP: to_arrow(stamps // 1000),
            ORDER: to_arrow(order),
            SOURCE: pa.DictionaryArray.from_arrays(origins, from_bytes(sources).cast(pa.string())),
            NUMBER: to_arrow(rows.numbers.astype(np.int64)),
        }.items():
            batch = batch.append_column(name, column)
        if is_clock and self._job.max_future is not None:
            ahead = times > min(now + self._job.max_future, 2**63 - 1)
            if ahead.any():
                reason = "its time is ahead of the clock by more than --max-future"
                rejects += [rows.reject(row, reason) for row in np.flatnonzero(ahead).tolist()]
                batch = batch.filter(to_arrow(~ahead))
        return batch

    def _advance(self, state: _LaneState, polled: Polled, others: list[Any]) -> int | None:
        """Moves the watermark. Returns how far the lane has come, if it has a backlog."""
        watermark, wait = state.watermark, self._job.wait
        if polled.behind:
            watermark.follow_backlog(polled.behind, wait)
            return watermark.reached(polled.behind)
        newest = max([watermark.newest, *(other["newest"] for other in others)])
        watermark.follow_clock(time.time_ns() // 1000, newest, wait)
        return None

    @staticmethod
    def _lag_of(lane: int, progress: list[Any]) -> tuple[int, list[str]]:
        return sum(some["lag"] for some in progress if some["lane"] == lane), []

    def _publish(
        self, lane: int, state: _LaneState, reached: int | None, lag: int, problems: list[str]
    ) -> None:
        progress = {"lane": lane, "newest": state.watermark.newest, "reached": reached}
        progress |= {"read": state.read, "lag": lag}
        self._job.folder.publish(f"lane-{lane}", {**progress, "problems": problems})
