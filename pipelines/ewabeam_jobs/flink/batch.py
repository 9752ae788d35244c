"""The batch job on a runner: workers read, fold and write, and this process places their files."""

import os
import pickle
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import apache_beam as beam
import pyarrow as pa

from ewabeam.beam.coders import BUCKETED, RecordsCoder
from ewabeam.beam.fold import FINAL, FoldBuckets
from ewabeam.core.columns import NEVER, ORDER, TIME
from ewabeam.core.ordering import sorted_batches
from ewabeam.core.series import Folded, SeriesTable
from ewabeam.options import Options
from ewabeam_jobs import console
from ewabeam_jobs.batch_events import BatchWatch
from ewabeam_jobs.connectors.files.output import Draft
from ewabeam_jobs.flink.batch_repeats import FoldOnce
from ewabeam_jobs.flink.batch_steps import (
    REPORTS,
    Job,
    ReadPieces,
    Report,
    WriteParts,
    save_reports,
    save_series,
    split_file,
)
from ewabeam_jobs.flink.batch_watch import WatchParts, gather_watched
from ewabeam_jobs.flink.launch import launch
from ewabeam_jobs.formats.containers import container_of
from ewabeam_jobs.formats.files import InputFile, absolute_file
from ewabeam_jobs.formats.layout import Layout
from ewabeam_jobs.formats.tables import parquet_footer
from ewabeam_jobs.inference.checks import Checks
from ewabeam_jobs.reading.pieces import file_kind
from ewabeam_jobs.repeats.kinship import Kinship
from ewabeam_jobs.repeats.once import conclude
from ewabeam_jobs.repeats.whole_files import WholeFiles
from ewabeam_jobs.rules import LaterFields, sorting_if_needed
from ewabeam_jobs.settings import Settings
from ewabeam_jobs.summary import Summary

# A worker holds one bucket's rows at a time, a few times over.
BUCKET_BYTES = 96 << 20
_SMALL_BUCKET_BYTES = 4 << 20
# Buckets fall on workers by hash, so it takes many of them to even the load.
_BUCKETS_PER_WORKER = 16
_PACKING = 10


def write(
    settings: Settings,
    files: list[InputFile],
    layout: Layout,
    options: Options,
    draft: Draft,
    stops_at_later_fields: bool,
    watch: BatchWatch | None,
) -> tuple[SeriesTable, Summary]:
    inputs = WholeFiles(files, layout, settings)
    files = inputs.files
    with launch(settings.runner, settings.beam_flags) as cluster:
        job = Job(
            layout=layout,
            options=options,
            scratch=draft.scratch.absolute(),
            form=draft.output.form if draft.takes_parts else None,
            buckets=bucket_count(_size_in_memory(files, layout), cluster.parallelism),
            files=len(files),
            strict=settings.strict,
            zoned_inputs=tuple(map(absolute_file, files if layout.options.timezone else ())),
        )

        def run(_: bool) -> list[Report]:
            name = f"--job_name=ewabeam-batch-{uuid.uuid4().hex[:12]}"
            pipeline = beam.Pipeline(options=cluster.options(name))
            _build(pipeline, job, files, settings, inputs.kin)
            cluster.finish(pipeline)
            reports = job.load_reports()
            if stops_at_later_fields and any(r.checks and r.checks.outgrew_layout for r in reports):
                raise LaterFields
            if inputs.kin:
                conclude(inputs.kin, [report.repeats for report in reports if report.repeats])
            return reports

        reports = sorting_if_needed(run)
    summary = _account(job, reports, draft)
    inputs.count_copies(summary)
    _assemble(job, [report for report in reports if report.part], draft)
    if watch:
        gather_watched(job, reports, watch)
    return _series(job, reports), summary


def bucket_count(size: int, workers: int) -> int:
    for_balance = min(workers * _BUCKETS_PER_WORKER, size // _SMALL_BUCKET_BYTES)
    return max(-(-size // BUCKET_BYTES), for_balance, workers)


def _size_in_memory(files: list[InputFile], layout: Layout) -> int:
    """An estimate. Parquet's footers give the rows, which its size on disk says little about."""
    size = 0
    for file in files:
        if container_of(file.path, layout.options).kind == "parquet":
            rows = parquet_footer(file.path).num_rows
            size += max(rows * 8 * (len(layout.schema) + 1), 3 * file.size)
        else:
            size += file.size * (_PACKING if file_kind(file, layout.options) == "packed" else 2)
    return size


def _build(
    pipeline: beam.Pipeline,
    job: Job,
    files: list[InputFile],
    settings: Settings,
    kin: Kinship | None,
) -> None:
    read = (
        pipeline
        | "Files" >> beam.Create(list(enumerate(files)), reshuffle=False)
        | "Spread files" >> beam.Reshuffle()
        | "Split" >> beam.FlatMap(split_file, job, os.getcwd()).with_output_types(tuple[int, Any])
        | "Read" >> beam.ParDo(ReadPieces(job)).with_outputs(REPORTS, main="rows")
    )
    read.rows.element_type = BUCKETED
    final = bool(settings.state or settings.metrics)
    fold = FoldOnce(job, kin, final) if kin else FoldBuckets(job.options, gives_final=final)
    folded = read.rows | "Fold" >> beam.ParDo(fold).with_outputs(FINAL, REPORTS, main="rows")
    folded.rows.element_type = Folded
    reports = [
        read[REPORTS],
        folded[REPORTS],
        folded.rows | "Write" >> beam.ParDo(WriteParts(job)),
        folded[FINAL] | "Save series" >> beam.Map(save_series, job),
    ]
    if settings.watch:
        reports.append(folded.rows | "Watch" >> beam.ParDo(WatchParts(job, settings.watch)))
    # A report counts only if its bundle does, so the files of a failed attempt are left out.
    _ = (
        [some | f"Pack {n}" >> beam.Map(_packed) for n, some in enumerate(reports)]
        | beam.Flatten()
        | "Gather reports" >> beam.GroupByKey()
        | "Save reports" >> beam.Map(save_reports, job)
    )


def _packed(report: Report) -> tuple[int, bytes]:
    return 0, pickle.dumps(report)


def _account(job: Job, reports: list[Report], draft: Draft) -> Summary:
    summary = Summary(rejects_file=str(draft.output.rejects))
    checks = Checks(job.layout)
    for report in reports:
        summary.add(report.counts)
        if report.checks:
            checks.merge(report.checks)
    with draft.rejects.open("wb") as rejects:
        for _, name in sorted(pair for report in reports for pair in report.rejects):
            with (job.scratch / name).open("rb") as lines:
                shutil.copyfileobj(lines, rejects)
    for remark in checks.finish():
        console.note(remark)
    return summary


def _assemble(job: Job, written: list[Report], draft: Draft) -> None:
    parts = [job.scratch / str(report.part) for report in written]
    if job.form and parts:
        for number, part in enumerate(parts):
            part.rename(draft.path / f"part-{number:05}.{job.form}")
        return
    # One file can have only one writer. Like the local job, it keeps source order if it can.
    by = ORDER if all(report.in_source_order for report in written) else TIME
    with draft.writer(job.schema, job.options) as writer:
        for batch in sorted_batches(_read_back(parts, by), [ORDER], str(job.scratch)):
            writer.write(batch)


def _read_back(parts: list[Path], time: str) -> Iterator[pa.RecordBatch]:
    for part in parts:
        with pa.OSFile(str(part)) as file:
            for batch in pa.ipc.open_stream(file):
                yield batch.set_column(batch.schema.get_field_index(TIME), TIME, batch[time])
        part.unlink()


def _series(job: Job, reports: list[Report]) -> SeriesTable:
    series = SeriesTable(job.options)
    for name in (report.series for report in reports if report.series):
        bucket = RecordsCoder().decode((job.scratch / name).read_bytes())
        series.add(bucket.keys(), bucket.records)
    if TIME not in job.layout.schema.names:
        series.records[:, 0] = NEVER  # source order stood in for the time
    return series
