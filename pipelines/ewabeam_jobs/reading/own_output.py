"""Reads a job's output back as rows, under options that may have changed since."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from ewabeam.errors import UsageError
from ewabeam.options import Options
from ewabeam_jobs.formats.delimited.writer import before_inert
from ewabeam_jobs.formats.files import InputFile
from ewabeam_jobs.formats.layout import Layout
from ewabeam_jobs.formats.options import ReadOptions
from ewabeam_jobs.formats.rows import Lacking
from ewabeam_jobs.formats.schemas import fitted
from ewabeam_jobs.inference.roles import survey_sample
from ewabeam_jobs.inference.sampling import sample_files

# The output shows only what these made of a cell, or of a file's or a message's name.
_APPLIED = ("timezone", "time_format", "time_unit", "decimal", "key_from_file", "key_from_message")
# It has no reading where these emptied one. More of them can be applied, but none taken back.
_EMPTYING = ("missing", "valid", "alpha_column", "weight_column")
OF_THE_SOURCE = ("delimiter", "encoding", "skip_rows", "columns", "sheet")


def survey_output(
    files: Sequence[InputFile], form: str, earlier: Layout, old: Options, reading: ReadOptions
) -> Layout:
    """The layout of what `earlier` and `old` wrote into `files`, without its stats."""
    _check_recoverable(before := earlier.options, reading)
    is_text = form in ("csv", "jsonl")
    plain = ReadOptions(delimiter=",", skip_rows=0) if form == "csv" else ReadOptions()
    sample = sample_files(files, plain, every_field=form in ("jsonl", "delta"))
    stats = {output.name for output in old.outputs}
    if form == "delta":  # it may also have those of options before `old`
        shown = {name for cells in sample.parts for name in cells.batch.schema.names}
        stats |= shown - set(earlier.schema.names)
    for cells in sample.parts:
        cells.batch = cells.batch.select([n for n in cells.batch.schema.names if n not in stats])
    names = dict.fromkeys(name for cells in sample.parts for name in cells.batch.schema.names)
    is_same_time = (reading.time, reading.no_time) == (before.time, before.no_time)
    as_written = replace(
        reading,
        key=(*filter(None, [earlier.source_key]), *reading.key),
        key_from_file=False,
        key_from_message=False,
        value=earlier.value if reading.value == before.value else reading.value,
        time=earlier.time if is_same_time else reading.time,
        no_time=not earlier.time if is_same_time else reading.no_time,
        keep=reading.keep or tuple(names),
        decimal="." if is_text else reading.decimal,
        **{name: getattr(plain, name) for name in OF_THE_SOURCE},
    )
    if reading.long:  # its rows are long already, and --valid has judged each field
        valid = tuple(f"{name}=:" for name in earlier.value if reading.valid)
        as_written = replace(as_written, long=(), key=earlier.key, valid=valid)
    try:
        layout = survey_sample(sample, as_written, earlier)
    except UsageError as error:
        raise Lacking(f"in the output, {error}") from error
    if is_text and earlier.decimal == "," and not set(layout.value) <= set(old.numeric_inputs):
        raise Lacking("the output has numbers with a decimal point, and others with a comma")
    return layout if is_text else fitted(layout, among(earlier, layout), adds_columns=True)


def among(earlier: Layout, layout: Layout) -> Layout:
    """`earlier` with only the columns that `layout` keeps."""
    kept = [field for field in earlier.schema if field.name in layout.schema.names]
    return replace(earlier, schema=pa.schema(kept))


def with_true_keys(batch: pa.RecordBatch, layout: Layout) -> pa.RecordBatch:
    """CSV has an apostrophe before a key that a spreadsheet would run."""
    for name in layout.key if layout.dialect else ():
        place = batch.schema.get_field_index(name)
        batch = batch.set_column(place, batch.field(place), before_inert(batch[name]))
    return batch


def _check_recoverable(before: ReadOptions, now: ReadOptions) -> None:
    for name in (*_APPLIED, *_EMPTYING):
        was, is_now = getattr(before, name), getattr(now, name)
        if not (set(was) <= set(is_now) if name in _EMPTYING else was == is_now):
            flag = name.replace("_", "-")
            raise Lacking(f"the output holds only what the earlier --{flag} made of the rows")
    if (before.long or now.long) and before != now:
        raise Lacking("the output of --long does not show what other flags would make of its input")
    if before.keep and not (now.keep and set(now.keep) <= set(before.keep)):
        raise Lacking("the output holds only the columns of the earlier --keep")
