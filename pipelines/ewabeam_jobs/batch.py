"""The batch job: historical files in, the same rows with their averages out."""

import time
from dataclasses import replace

import pyarrow as pa

from ewabeam.core.series import stat_fields
from ewabeam_jobs import console
from ewabeam_jobs.batch_events import batch_watch
from ewabeam_jobs.connectors.events_place import with_events
from ewabeam_jobs.connectors.files.handover import batch_state
from ewabeam_jobs.connectors.files.output import Output
from ewabeam_jobs.connectors.registry import batch_draft
from ewabeam_jobs.formats.files import find_files
from ewabeam_jobs.formats.names import in_source_order
from ewabeam_jobs.inference.roles import survey
from ewabeam_jobs.local.file_fold import FileFold
from ewabeam_jobs.metrics.keys import ShownKeys
from ewabeam_jobs.metrics.outlets import open_outlet
from ewabeam_jobs.metrics.snapshot import Snapshot
from ewabeam_jobs.rules import LaterFields
from ewabeam_jobs.settings import Settings
from ewabeam_jobs.summary import Summary


def run(settings: Settings) -> Summary:
    try:
        return _run(settings, every_field=False)
    except LaterFields:
        console.note("starting again, with the columns and types that show only late in the input")
    return _run(settings, every_field=True)


def _run(settings: Settings, every_field: bool) -> Summary:
    output = Output.of(settings.output, settings.format, settings.rejects)
    files = in_source_order(find_files(settings.inputs))
    output.check(file.path for file in files)
    settings = with_events(settings, output.path, output.rejects)
    reading = replace(settings.reading, typed_times=output.is_typed)
    layout = survey(files, reading, every_field=every_field)
    options = settings.options_for(layout)
    console.note(settings.describe(layout))
    with (
        open_outlet(settings.metrics) as outlet,
        batch_state(settings, options, layout, files) as keep,
        batch_watch(settings, layout, options) as watch,
    ):
        with output.staged(batch_draft(settings)) as draft:
            if settings.runner == "local":
                schema = pa.schema([*layout.schema, *stat_fields(options)])
                fold = FileFold(files, layout, options, draft, settings, not every_field, watch)
                _, series, summary = fold.into(lambda: draft.writer(schema, options))
            else:
                from ewabeam_jobs.flink.batch import write

                series, summary = write(
                    settings, files, layout, options, draft, not every_field, watch
                )
            if watch:
                summary.events, summary.events_place = watch.finish(), settings.events
        if watch:
            watch.publish()
        keep(series, watched := watch.table if watch else None)
        if outlet:
            keys = ShownKeys.of(series, bool(layout.time) and not layout.time_is_counter, watched)
            outlet.show(Snapshot(summary, time.time(), len(series), keys))
    return summary
