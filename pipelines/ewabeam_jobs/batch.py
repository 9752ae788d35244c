"""The batch job: historical files in, the same rows with their averages out.

Most input is already in time order for each key, so the job first folds it as it comes. At the
first row that steps back it drops the draft and starts again, through a sort on disk.
"""

from argparse import Namespace
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass

import pyarrow as pa

from ewabeam.errors import DataError
from ewabeam.options import Options
from ewabeam.ordering import sorted_batches
from ewabeam.series import Folded, SeriesTable, stat_fields
from ewabeam.threads import behind
from ewabeam_jobs import console, flags
from ewabeam_jobs.reading import Checks, InputFile, Layout, find_files, read_files, survey
from ewabeam_jobs.summary import Summary
from ewabeam_jobs.writing.output import Draft, Output


class _OutOfOrder(Exception):
    pass


def run_batch(args: Namespace) -> Summary:
    output = Output.of(args.output, args.format, args.rejects)
    reading = flags.read_options(args, typed_times=output.form == "parquet")
    files = find_files(args.input)
    output.check(file.path for file in files)
    layout = survey(files, reading)
    options = flags.fold_options(args, layout)
    console.note(layout.describe())
    if args.runner != "local":
        from ewabeam_jobs.cluster import batch as on_cluster

        return on_cluster.run(args, files, layout, options)

    with ExitStack() as stack:
        keep = None
        if args.state:
            from ewabeam_jobs.resuming.handover import batch_state

            keep = stack.enter_context(batch_state(args, options, layout, files))
        with output.staged() as draft:
            job = _Job(files, layout, options, draft, args.strict)
            try:
                series, summary = job.attempt(sort=False)
            except _OutOfOrder:
                draft.clear()
                series, summary = job.attempt(sort=True)
        if keep:
            keep(series)
    return summary


@dataclass
class _Job:
    files: list[InputFile]
    layout: Layout
    options: Options
    draft: Draft
    strict: bool

    def attempt(self, sort: bool) -> tuple[SeriesTable, Summary]:
        from ewabeam_jobs.local import fold_locally

        summary = Summary(rejects_file=str(self.draft.output.rejects))
        checks = Checks(self.layout)
        schema = pa.schema([*self.layout.schema, *stat_fields(self.options)])
        with ExitStack() as stack:
            batches = stack.enter_context(closing(self._read(summary, checks, sort)))
            if sort:
                batches = stack.enter_context(closing(self._sorted(batches, summary)))
            writer = stack.enter_context(self.draft.writer(schema, self.options))
            write = stack.enter_context(behind(writer.write))

            def emit(folded: Folded) -> None:
                if folded.late is not None:
                    raise _OutOfOrder
                summary.written += len(folded.batch)
                summary.tied += folded.ties
                summary.duplicates += folded.duplicates
                write(folded.batch)

            series = fold_locally(batches, self.options, emit)
        for remark in checks.finish(summary.tied):
            console.note(remark)
        return series, summary

    def _read(
        self, summary: Summary, checks: Checks, sort: bool
    ) -> Generator[pa.RecordBatch, None, None]:
        size = sum(file.size for file in self.files)
        with (
            console.progress(size, "sorting" * sort) as advance,
            self.draft.rejects.open("wb") as rejects,
        ):
            for rows in read_files(self.files, self.layout):
                if rows.rejects and self.strict:
                    raise DataError(f"{rows.rejects[0]} (--strict)")
                checks.see(rows)
                rejects.writelines(reject.to_json() + b"\n" for reject in rows.rejects)
                summary.read += rows.read
                summary.rejected += len(rows.rejects)
                advance(rows.bytes_read, rows.read)
                yield rows.batch

    def _sorted(
        self, batches: Iterator[pa.RecordBatch], summary: Summary
    ) -> Generator[pa.RecordBatch, None, None]:
        with ExitStack() as stack:
            advance = None
            for batch in sorted_batches(batches, spill_dir=str(self.draft.scratch)):
                advance = advance or stack.enter_context(console.progress(summary.read, "folding"))
                advance(len(batch), len(batch))
                yield batch
