"""Writes a stream's results on Flink, one writer for each bucket.

A writer's keyed state holds its sink's notes. After a restore they are those of the checkpoint, so
its next write first takes back all that came after: each row stays in a folder once.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import apache_beam as beam
from apache_beam.transforms import userstate
from apache_beam.transforms.window import GlobalWindows

from ewabeam.beam.coders import FoldedCoder
from ewabeam.core.arrays import concat, to_mask
from ewabeam.core.keys import buckets_of, key_bytes
from ewabeam.core.series import Folded
from ewabeam.state.notes import Notes
from ewabeam.state.records import ID
from ewabeam.state.store import sync
from ewabeam_jobs.connectors.commit import Commit
from ewabeam_jobs.connectors.refused import take_refused
from ewabeam_jobs.connectors.registry import open_sink
from ewabeam_jobs.flink.checkpoints import WriterState, encoded, writer_state
from ewabeam_jobs.flink.lanes import FlinkJob
from ewabeam_jobs.flink.stream_events import EVENT_WRITER, EventWriter
from ewabeam_jobs.flink.stream_source import locate
from ewabeam_jobs.rules import StreamRules
from ewabeam_jobs.stopping import Stop
from ewabeam_jobs.summary import COUNTS

_LATE = "__late__"


class GatherDeliveries(beam.DoFn):
    """Joins a bundle's results by bucket, since each write rewrites a part.

    A delivery is the encoded results, or else a reader's list of rejects.
    """

    def __init__(self, job: FlinkJob) -> None:
        self._job = job

    def start_bundle(self) -> None:
        self._results: dict[int, list[Folded]] = {}

    def process(self, folded: Folded) -> None:
        keys = key_bytes(folded.batch[:1], self._job.layouts.options.key)
        bucket = int(buckets_of(keys, self._job.stream.buckets)[0]) if len(keys) else 0
        self._results.setdefault(bucket, []).append(folded)

    def finish_bundle(self) -> Iterator[Any]:
        for bucket, results in self._results.items():
            batch = concat([folded.with_late(_LATE) for folded in results])
            joined = Folded(
                batch.drop_columns(_LATE),
                to_mask(batch.column(_LATE)),
                sum(folded.ties for folded in results),
                sum(folded.duplicates for folded in results),
            )
            yield GlobalWindows.windowed_value((bucket, FoldedCoder().encode(joined)))


_WRITTEN = userstate.ReadModifyWriteStateSpec("written", beam.coders.StrUtf8Coder())
_WRITTEN_PARAM = beam.DoFn.StateParam(_WRITTEN)


class WriteDeliveries(beam.DoFn):
    """All is on disk when a bundle ends, and Flink ends the bundle before each checkpoint."""

    WRITTEN = _WRITTEN

    def __init__(self, job: FlinkJob) -> None:
        self._job = job

    def setup(self) -> None:
        self._sink = open_sink(self._job.settings, Stop())
        self._events: EventWriter | None = None

    def teardown(self) -> None:
        if self._events:
            self._events.close()

    def process(self, element: tuple[int, Any], saved: Any = _WRITTEN_PARAM) -> None:
        (bucket, delivery), state = element, writer_state(saved.read())
        if bucket == EVENT_WRITER:
            self._events = self._events or EventWriter(self._job)
            self._events.write(delivery, state, partial(self._report, bucket, state))
        else:
            self._write_rows(bucket, delivery, state)
        saved.write(encoded(state))
        self._job.folder.publish(f"writer-{bucket}", state.counts)

    def _write_rows(self, bucket: int, delivery: Any, state: WriterState) -> None:
        job = self._job
        notes = Notes(job.folder.path("writers") / str(bucket), state.notes, bucket)
        notes.put(ID, job.state_id)
        self._sink.held_up = partial(self._report, bucket, state)
        self._sink.roll_back(notes)
        rejects: list[bytes] = []
        rules = StreamRules(job.settings, rejects.extend, locate)
        if isinstance(delivery, bytes):
            commit = Commit(notes)
            with self._sink.draft(commit, job.layouts.options) as draft:
                rules.deliver(FoldedCoder().decode(delivery), job.layouts.layout, draft)
                draft.cut(0)
            commit.save()
            self._sink.publish(notes)
            rejects += (refused := take_refused(notes))
            rules.counts.add_refused(len(refused))
        else:
            rejects, rules.counts.rejected = delivery, len(delivery)
        self._write_rejects(bucket, rejects, state)
        state.counts = {n: state.counts.get(n, 0) + getattr(rules.counts, n) for n in COUNTS}

    def _report(self, bucket: int, state: WriterState, trouble: str) -> None:
        """It stands until the delivery is written."""
        self._job.folder.publish(f"writer-{bucket}", {**state.counts, "trouble": trouble})

    def _write_rejects(self, bucket: int, lines: list[bytes], state: WriterState) -> None:
        file = self._job.folder.path("rejects") / f"{bucket:03}.jsonl"
        size = file.stat().st_size if file.exists() else 0
        if lines or size > state.rejects_size:
            with file.open("ab") as rejects:
                rejects.truncate(min(size, state.rejects_size))
                rejects.writelines(lines)
            sync(file)
            sync(file.parent)
            state.rejects_size = file.stat().st_size
