"""Folding whole files, for the batch job, the report and tuning.

Most input is already in time order for each key, so it is first folded as it comes. At the first
row that steps back the draft is dropped, and the fold starts again through a sort on disk. Files
that overlap always step back, so they are looked for only there.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from itertools import chain
from typing import Protocol, TypeVar

import numpy as np
import pyarrow as pa

from ewabeam.core.arrays import to_arrow
from ewabeam.core.columns import TIME
from ewabeam.core.ordering import is_sorted, sorted_batches
from ewabeam.core.series import Folded, SeriesTable
from ewabeam.core.threads import Pending, behind
from ewabeam.options import Options
from ewabeam_jobs import console
from ewabeam_jobs.batch_events import BatchWatch
from ewabeam_jobs.connectors.files.history import ORIGIN
from ewabeam_jobs.connectors.files.output import Draft
from ewabeam_jobs.formats.files import InputFile
from ewabeam_jobs.formats.layout import Layout
from ewabeam_jobs.formats.rows import Rows
from ewabeam_jobs.inference.checks import Checks
from ewabeam_jobs.reading.reader import read_files
from ewabeam_jobs.repeats.kinship import Kinship
from ewabeam_jobs.repeats.moments import times_of, whole_times
from ewabeam_jobs.repeats.once import Once
from ewabeam_jobs.repeats.whole_files import WholeFiles
from ewabeam_jobs.rules import Account, LaterFields, OutOfOrder, sorting_if_needed
from ewabeam_jobs.settings import Settings
from ewabeam_jobs.summary import Summary, tracked

_HEAD_START_BYTES = 128 << 20
_STATS_AT_ONCE = 1 << 22  # with many stats a batch is folded in slices, to bound the memory


class _Target(Protocol):
    def write(self, batch: pa.RecordBatch) -> None: ...


Target = TypeVar("Target", bound=_Target)


def _head_start(batches: Iterator[pa.RecordBatch], module: str) -> Iterator[pa.RecordBatch]:
    """Read on while `module` is imported: Beam takes long, and uses one core."""
    held: deque[pa.RecordBatch] = deque()
    with closing(Pending[object](1)) as preparing:
        preparing.start(import_module, module)
        size = 0
        for batch in batches:
            held.append(batch)
            size += batch.nbytes
            if preparing.is_done() or size >= _HEAD_START_BYTES:
                break
        list(preparing.results())
    return chain((held.popleft() for _ in range(len(held))), batches)


@dataclass
class FileFold:
    files: list[InputFile]
    layout: Layout
    options: Options
    draft: Draft  # takes the rejects and the spill files
    settings: Settings
    stops_at_later_fields: bool = False
    watch: BatchWatch | None = None
    _folding: bool = field(default=False, init=False)  # until then Beam, loading, needs a core

    def into(
        self, open_target: Callable[[], AbstractContextManager[Target]]
    ) -> tuple[Target, SeriesTable, Summary]:
        """Write the folded rows to a fresh target, each key's in time order."""
        inputs = WholeFiles(self.files, self.layout, self.settings)
        target, series, summary = sorting_if_needed(partial(self._attempt, open_target, inputs))
        inputs.count_copies(summary)
        return target, series, summary

    def _attempt(
        self,
        open_target: Callable[[], AbstractContextManager[Target]],
        inputs: WholeFiles,
        sort: bool,
    ) -> tuple[Target, SeriesTable, Summary]:
        self.draft.clear()
        if self.watch:
            self.watch.restart()
        checks = Checks(self.layout)
        with ExitStack() as stack:
            rejects = stack.enter_context(self.draft.rejects.open("wb"))
            account = Account(self.settings.strict, rejects.writelines)
            summary = tracked(account.counts)
            summary.rejects_file = str(self.draft.output.rejects)
            found = stack.enter_context(closing(self._read(inputs.files, account, checks, sort)))
            batches: Iterator[pa.RecordBatch] = (rows.batch for rows in found)
            if sort and inputs.kin:
                batches = stack.enter_context(closing(self._once(found, inputs.kin, summary)))
            elif sort:
                batches = stack.enter_context(closing(self._sorted(batches, summary)))
            if sort and self.options.duplicates == "last":
                batches = whole_times(batches)
            target = stack.enter_context(open_target())
            write = stack.enter_context(behind(target.write))

            def emit(folded: Folded) -> None:
                if folded.late is not None:
                    raise OutOfOrder
                summary.add_folded(len(folded.batch), folded.ties, folded.duplicates)
                write(folded.batch)
                if self.watch:
                    self.watch.see(folded)

            started = _head_start(batches, "ewabeam_jobs.local.pipeline")
            from ewabeam_jobs.local.pipeline import fold_locally

            self._folding = True
            series = fold_locally(self._sliced(started), self.options, emit)
        for remark in checks.finish():
            console.note(remark)
        return target, series, summary

    def _read(
        self, files: list[InputFile], account: Account, checks: Checks, sort: bool
    ) -> Generator[Rows, None, None]:
        size = sum(file.size for file in files)
        with console.progress(size, "sorting" * sort) as advance:
            for rows in read_files(files, self.layout, gently=lambda: not self._folding):
                if (rows.new_fields or rows.outgrown) and self.stops_at_later_fields:
                    raise LaterFields
                account.read(rows)
                checks.see(rows)
                advance(rows.bytes_read, rows.read)
                yield rows

    def _once(
        self, found: Iterator[Rows], kin: Kinship, summary: Summary
    ) -> Generator[pa.RecordBatch, None, None]:
        numbers = {file.path: origin for origin, file in enumerate(kin.files.values())}

        def marked(rows: Rows) -> pa.RecordBatch:
            origins = np.array([numbers[origin.source] for origin in rows.origins], np.int32)
            counts = [len(origin.numbers) for origin in rows.origins]
            return rows.batch.append_column(ORIGIN, to_arrow(np.repeat(origins, counts)))

        once = Once(self.options, kin)
        with closing(self._sorted(kin.measured(map(marked, found)), summary)) as in_order:
            yield from (batch.drop_columns(ORIGIN) for batch in once.rows(in_order))
        summary.duplicates += once.dropped

    def _sorted(
        self, batches: Iterator[pa.RecordBatch], summary: Summary
    ) -> Generator[pa.RecordBatch, None, None]:
        # A time column that says no more than TIME is left out of the sort, and made anew.
        layout, twin = self.layout, None
        if len(layout.time) == 1 and not layout.options.timezone:
            place = layout.schema.get_field_index(layout.time[0])
            if pa.types.is_timestamp(layout.schema.field(place).type):
                twin = layout.schema.field(place)
                batches = (batch.remove_column(place) for batch in batches)
        with ExitStack() as stack:
            advance = None
            in_order = sorted_batches(batches, spill_dir=str(self.draft.scratch))
            for batch in stack.enter_context(closing(in_order)):
                advance = advance or stack.enter_context(console.progress(summary.read, "folding"))
                advance(len(batch), len(batch))
                if twin:
                    nanos = batch.column(TIME).view(pa.timestamp("ns"))
                    batch = batch.add_column(place, twin, nanos.cast(twin.type, safe=False))
                yield batch

    def _sliced(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        rows = max(_STATS_AT_ONCE // len(self.options.outputs), 1024)
        for batch in batches:
            slices = (batch[start : start + rows] for start in range(0, len(batch), rows))
            yield from whole_times(slices) if self._keeps_ties_together(batch) else slices

    def _keeps_ties_together(self, batch: pa.RecordBatch) -> bool:
        """A row can displace only one in its own slice."""
        return self.options.duplicates == "last" and is_sorted(times_of(batch))
