"""The batch job: historical files in, the same rows with their averages out."""

from argparse import Namespace
from contextlib import ExitStack

import pyarrow as pa

from ewabeam.core.series import stat_fields
from ewabeam_jobs import console, flags
from ewabeam_jobs.connectors.files.batch_output import Output
from ewabeam_jobs.formats.files import find_files
from ewabeam_jobs.inference.roles import survey
from ewabeam_jobs.local.file_fold import FileFold, LaterFields
from ewabeam_jobs.summary import Summary


def run_batch(args: Namespace) -> Summary:
    try:
        return _run(args, every_field=False)
    except LaterFields:
        console.note("starting again, with the fields that show only late in the input")
    return _run(args, every_field=True)


def _run(args: Namespace, every_field: bool) -> Summary:
    output = Output.of(args.output, args.format, args.rejects)
    reading = flags.read_options(args, typed_times=output.form == "parquet")
    files = find_files(args.input)
    output.check(file.path for file in files)
    layout = survey(files, reading, every_field=every_field)
    options = flags.fold_options(args, layout)
    console.note(layout.describe())
    if args.runner != "local":
        from ewabeam_jobs.flink import batch as on_cluster

        return on_cluster.run(args, files, layout, options, not every_field)

    with ExitStack() as stack:
        keep = None
        if args.state:
            from ewabeam_jobs.local.handover import batch_state

            keep = stack.enter_context(batch_state(args, options, layout, files))
        schema = pa.schema([*layout.schema, *stat_fields(options)])
        with output.staged() as draft:
            fold = FileFold(files, layout, options, draft, args.strict, not every_field)
            _, series, summary = fold.into(lambda: draft.writer(schema, options))
        if keep:
            keep(series)
    return summary
