"""Alerts and silence in a batch job on a runner. The last look for silence needs every key."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.transforms.window import GlobalWindows

from ewabeam.core.series import Folded
from ewabeam.watch.journal import from_page, to_page
from ewabeam.watch.rules import WatchRules
from ewabeam.watch.table import WatchTable
from ewabeam_jobs.batch_events import BatchWatch
from ewabeam_jobs.flink.batch_steps import Job, Report


class WatchParts(beam.DoFn):
    """A bucket's rows all come in one bundle, each key's in order."""

    def __init__(self, job: Job, rules: WatchRules) -> None:
        self._job, self._rules = job, rules

    def start_bundle(self) -> None:
        self._table = WatchTable(self._rules, self._job.options)
        self._events, self._open = self._job.new_file(), ExitStack()
        self._writer: Any = None

    def process(self, folded: Folded) -> None:
        events = self._table.see(folded)
        if self._writer is None:
            file = self._open.enter_context(pa.OSFile(str(self._events), "wb"))
            self._writer = self._open.enter_context(pa.ipc.new_stream(file, events.schema))
        self._writer.write_batch(events)

    def finish_bundle(self) -> Iterator[Any]:
        self._open.close()
        if self._writer is not None:
            (states := self._job.new_file()).write_bytes(to_page(self._table.saved()))
            yield GlobalWindows.windowed_value(Report(watched=(self._events.name, states.name)))


def gather_watched(job: Job, reports: list[Report], watch: BatchWatch) -> None:
    for events, states in (report.watched for report in reports if report.watched):
        watch.table.load(from_page((job.scratch / states).read_bytes()))
        with pa.OSFile(str(job.scratch / events)) as file:
            for batch in pa.ipc.open_stream(file):
                watch.add(batch)
