"""The splittable DoFn that polls one lane a bundle. Its restriction is the lane's whole state."""

import time
from collections.abc import Iterator, Sequence
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.io.iobase import RestrictionProgress, RestrictionTracker
from apache_beam.io.watermark_estimators import ManualWatermarkEstimator
from apache_beam.utils.timestamp import Duration, Timestamp

from ewabeam.beam.base import by_bucket
from ewabeam.beam.fold import STAMP, stamps
from ewabeam.core.arrays import from_bytes, to_arrow, to_numpy
from ewabeam.core.columns import ORDER, TIME
from ewabeam.errors import DataError
from ewabeam.state.records import CLOCKS, Origin
from ewabeam_jobs.flink.batch_steps import BUNDLE_BYTES, check_shared
from ewabeam_jobs.flink.checkpoints import LaneState, encoded, lane_state
from ewabeam_jobs.flink.lanes import FlinkJob, lane_at
from ewabeam_jobs.flink.watermark import CELL, NOTHING, Watermark
from ewabeam_jobs.formats.rows import Rows
from ewabeam_jobs.repeats.boundary import REASON
from ewabeam_jobs.rules import StreamRules, has_clock

REJECTS = "rejects"
# Where each row came from, should it turn out late: "unit source", and the line or offset.
SOURCE, NUMBER = "__source__", "__number__"
_DONE = b""
_OFFSET_BITS = 44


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

    def __init__(self, job: FlinkJob) -> None:
        self._job = job

    def initial_restriction(self, lane: int) -> bytes:
        check_shared(self._job.folder.state)
        return encoded(LaneState(self._job.start, Watermark())).encode()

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
        job, wait = self._job, self._job.settings.wait // 1000
        state = lane_state(tracker.current_restriction(), job.start)
        others = job.folder.progress("lane-")
        # Rows that run ahead of the slowest backlog could only pile up in Flink's state.
        backlogs = [o["reached"] for o in others if o["lane"] != lane and o["reached"] is not None]
        if state.before is not None and backlogs and state.before > min(backlogs) + wait:
            own = next((some for some in others if some["lane"] == lane), {"lag": 0})
            self._publish(lane, state, state.before, own | {"problems": []})
            tracker.defer_remainder()
            return
        reader = lane_at(job, lane, state.notes)
        (found, losses), source = reader.poll(state), reader.source
        state.before = state.watermark.reached(source.behind) if source.behind else None
        rejects: list[bytes] = []
        rules = StreamRules(job.settings, rejects.extend, locate, reader.notes.get(CLOCKS))
        batches = []
        rules.reject(losses)
        for rows in found:
            rules.read(rows)
            partition = source.partition_of(rows)
            batch, layout = self._marked(rows, partition, state), job.layouts.layout
            late = reader.boundary.late(batch, layout.key)
            admitted = rules.admit(rules.without_late(batch, layout, late, REASON), layout)
            batches.append(self._stamped(admitted))
            if len(admitted):
                state.watermark.see(partition, int(stamps(batches[-1]).max()))
        batches += map(self._stamped, rules.clocks.due())
        reader.notes.put(CLOCKS, rules.clocks.saved())
        if sum(batch.nbytes for batch in batches) > BUNDLE_BYTES:
            raise DataError(
                f"more than {BUNDLE_BYTES // 10**6} MB of rows are new at once, which Flink cannot "
                "take from one reader: add the files a few at a time, or begin with batch --state"
            )
        reached = _advance(state.watermark, source.behind, others, wait)
        if not tracker.try_claim(encoded(state).encode()):
            return
        for batch in batches:
            yield from by_bucket(batch, job.layouts.options, job.stream.buckets)
        if lane == 0 and (signal := reader.ticker.due(others, state.watermark.at)):
            yield from ((bucket, signal) for bucket in range(job.stream.buckets))
        if rejects:
            yield beam.pvalue.TaggedOutput(REJECTS, (lane, rejects))
        if state.watermark.at > NOTHING:
            estimator.set_watermark(Timestamp(micros=state.watermark.at))
        news = {"lag": source.lag, "trouble": source.trouble, "problems": list(reader.said)}
        self._publish(lane, state, reached, news | {"ignored": sorted(reader.ignored)})
        # Flink passes a watermark on only between bundles, or at a checkpoint. A rest makes sure of
        # such a gap, and its shortest is a second.
        rests = not source.behind and wait >= 2 * CELL
        tracker.defer_remainder(Duration(1) if rests else None)

    def _marked(self, rows: Rows, partition: int, state: LaneState) -> pa.RecordBatch:
        """The rows with their hidden columns."""
        batch, now = rows.batch, time.time_ns()
        by_offset = rows.origins[0].unit == "offset"
        places = rows.numbers if by_offset else np.arange(len(batch)) + state.read
        state.read += rows.read
        if TIME not in batch.schema.names:
            first = max(now, state.clock + 1)
            state.clock = first + len(batch)
            batch = batch.append_column(TIME, to_arrow(np.arange(first, state.clock)))
        sources = [f"{o.unit} {o.source}".encode(errors="backslashreplace") for o in rows.origins]
        origins = to_arrow(rows.origin_of_rows.astype(np.int32))
        for name, column in {
            ORDER: to_arrow(places + (partition << _OFFSET_BITS)),
            SOURCE: pa.DictionaryArray.from_arrays(origins, from_bytes(sources).cast(pa.string())),
            NUMBER: to_arrow(rows.numbers.astype(np.int64)),
        }.items():
            batch = batch.append_column(name, column)
        return batch

    def _stamped(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """A clock that runs fast must not drag the watermark past the other keys' rows."""
        now, times = time.time_ns(), to_numpy(batch.column(TIME), np.int64)
        is_clock = has_clock(self._job.layouts.layout)
        nanos = np.minimum(times, now) if is_clock else np.full(len(batch), now)
        return batch.add_column(batch.schema.get_field_index(ORDER), STAMP, to_arrow(nanos // 1000))

    def _publish(
        self, lane: int, state: LaneState, reached: int | None, news: dict[str, Any]
    ) -> None:
        progress = {"lane": lane, "newest": state.watermark.newest, "reached": reached}
        progress |= {"read": state.read, "skipped": state.skipped}
        self._job.folder.publish(f"lane-{lane}", news | progress)


def _advance(
    watermark: Watermark, behind: Sequence[int], others: list[Any], wait: int
) -> int | None:
    """Moves the watermark. Returns how far the lane has come, if it has a backlog."""
    if behind:
        watermark.follow_backlog(behind, wait)
        return watermark.reached(behind)
    newest = max([watermark.newest, *(other["newest"] for other in others)])
    watermark.follow_clock(time.time_ns() // 1000, newest, wait)
    return None


def locate(batch: pa.RecordBatch) -> Iterator[tuple[Origin, int]]:
    for text, number in zip(batch[SOURCE].to_pylist(), batch[NUMBER].to_pylist(), strict=True):
        unit, _, source = text.partition(" ")
        yield Origin(source, unit), number
