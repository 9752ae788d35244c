"""Folding whole files, for the batch job, the report and tuning.

Most input is already in time order for each key, so it is first folded as it comes. At the first
row that steps back the draft is dropped, and the fold starts again through a sort on disk.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from itertools import chain
from typing import Protocol, TypeVar

import pyarrow as pa

from ewabeam.core.columns import TIME
from ewabeam.core.ordering import sorted_batches
from ewabeam.core.series import Folded, SeriesTable
from ewabeam.core.threads import behind
from ewabeam.options import Options
from ewabeam_jobs import console
from ewabeam_jobs.batch_events import BatchWatch
from ewabeam_jobs.connectors.files.output import Draft
from ewabeam_jobs.formats.files import InputFile
from ewabeam_jobs.formats.layout import Layout
from ewabeam_jobs.inference.checks import Checks
from ewabeam_jobs.reading.reader import read_files
from ewabeam_jobs.rules import Account, LaterFields, OutOfOrder, sorting_if_needed
from ewabeam_jobs.summary import Summary, tracked

_HEAD_START_BYTES = 128 << 20
_STATS_AT_ONCE = 1 << 22  # with many stats a batch is folded in slices, to bound the memory


class _Target(Protocol):
    def write(self, batch: pa.RecordBatch) -> None: ...


Target = TypeVar("Target", bound=_Target)


def _head_start(
    batches: Iterator[pa.RecordBatch], prepare: Callable[[], object]
) -> Iterator[pa.RecordBatch]:
    """Read on while `prepare` runs: importing Beam takes long, and uses one core."""
    held: deque[pa.RecordBatch] = deque()
    with ThreadPoolExecutor(1) as pool:
        prepared, size = pool.submit(prepare), 0
        for batch in batches:
            held.append(batch)
            size += batch.nbytes
            if prepared.done() or size >= _HEAD_START_BYTES:
                break
        prepared.result()
    return chain((held.popleft() for _ in range(len(held))), batches)


@dataclass
class FileFold:
    files: list[InputFile]
    layout: Layout
    options: Options
    draft: Draft  # takes the rejects and the spill files
    strict: bool
    stops_at_later_fields: bool = False
    watch: BatchWatch | None = None
    _folding: bool = field(default=False, init=False)  # until then Beam, loading, needs a core

    def into(
        self, open_target: Callable[[], AbstractContextManager[Target]]
    ) -> tuple[Target, SeriesTable, Summary]:
        """Write the folded rows to a fresh target, each key's in time order."""
        return sorting_if_needed(partial(self._attempt, open_target))

    def _attempt(
        self, open_target: Callable[[], AbstractContextManager[Target]], sort: bool
    ) -> tuple[Target, SeriesTable, Summary]:
        self.draft.clear()
        if self.watch:
            self.watch.restart()
        checks = Checks(self.layout)
        with ExitStack() as stack:
            rejects = stack.enter_context(self.draft.rejects.open("wb"))
            account = Account(self.strict, rejects.writelines)
            summary = tracked(account.counts)
            summary.rejects_file = str(self.draft.output.rejects)
            batches = stack.enter_context(closing(self._read(account, checks, sort)))
            if sort:
                batches = stack.enter_context(closing(self._sorted(batches, summary)))
            target = stack.enter_context(open_target())
            write = stack.enter_context(behind(target.write))

            def emit(folded: Folded) -> None:
                if folded.late is not None:
                    raise OutOfOrder
                summary.add_folded(len(folded.batch), folded.ties, folded.duplicates)
                write(folded.batch)
                if self.watch:
                    self.watch.see(folded)

            started = _head_start(batches, partial(import_module, "ewabeam_jobs.local.pipeline"))
            from ewabeam_jobs.local.pipeline import fold_locally

            self._folding = True
            series = fold_locally(self._sliced(started), self.options, emit)
        for remark in checks.finish(summary.tied):
            console.note(remark)
        return target, series, summary

    def _read(
        self, account: Account, checks: Checks, sort: bool
    ) -> Generator[pa.RecordBatch, None, None]:
        size = sum(file.size for file in self.files)
        with console.progress(size, "sorting" * sort) as advance:
            for rows in read_files(self.files, self.layout, gently=lambda: not self._folding):
                if (rows.new_fields or rows.outgrown) and self.stops_at_later_fields:
                    raise LaterFields
                account.read(rows)
                checks.see(rows)
                advance(rows.bytes_read, rows.read)
                yield rows.batch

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
            yield from (batch[start : start + rows] for start in range(0, len(batch), rows))
