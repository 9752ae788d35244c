"""The layout of a job with `--long`, from the one that its sample has side by side."""

import re
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import replace

import pyarrow as pa

from ewabeam.core.columns import TIME
from ewabeam.errors import UsageError
from ewabeam_jobs.formats.columns import columns_of
from ewabeam_jobs.formats.layout import Layout
from ewabeam_jobs.formats.long.fields import chosen_fields, flag_columns, readings_in
from ewabeam_jobs.formats.long.flags import FIELD, VALUE
from ewabeam_jobs.formats.numbers import EITHER
from ewabeam_jobs.formats.options import ReadOptions
from ewabeam_jobs.formats.paths import holder_of
from ewabeam_jobs.formats.texts import folded, is_blank, listed, quoted
from ewabeam_jobs.formats.values import unit_of
from ewabeam_jobs.inference import time_format
from ewabeam_jobs.inference.sampling import Sample

_UNTIMED_SHARE = 0.1  # of the first messages, from which on all are timed by their arrival


class NoFields(UsageError):
    """Nothing in the sample would be a series."""


def long_layout(
    sample: Sample,
    options: ReadOptions,
    arrival: bool,
    survey: Callable[[Sample, ReadOptions], Layout],
) -> Layout:
    named = [*options.named_columns(), *options.keep, *flag_columns(options)]
    columns = columns_of(sample.parts[0])
    roles = [name for name in columns if holder_of(name, named)]
    free = {name: column for name, column in columns.items() if name not in roles}
    time = () if options.time or options.no_time else time_format.find_time_columns(free)
    fields = _fields(sample, {*named, *roles, *time}, options)
    if not fields:
        which = "" if options.long == ("*",) else f" that --value {listed(options.long)} matches"
        raise NoFields(f"no field{which} holds numbers or on/off, among {listed([*columns])}")
    if arrival and any(is_blank(free[name]).mean() > _UNTIMED_SHARE for name in time):
        kept = [name for name in columns if name in roles or holder_of(name, fields)]
        parts = [replace(cells, batch=cells.batch.select(kept)) for cells in sample.parts]
        sample = replace(sample, parts=parts)
    return _lengthened(survey(sample, replace(options, long=(), value=fields, valid=())), options)


def _fields(sample: Sample, taken: Collection[str], options: ReadOptions) -> tuple[str, ...]:
    """The chosen fields whose cells are mostly readings."""
    filled, readable = Counter[str](), Counter[str]()
    for cells in sample.parts:
        for name, column in chosen_fields(cells, taken, options, sample.dialect).items():
            found = readings_in(column, options, EITHER, is_known=False, unit=_unit(column))
            filled[name] += int((~is_blank(column)).sum())
            readable[name] += int(found.present.sum()) + len(found.unreadable)
    return tuple(name for name, count in filled.items() if 2 * readable[name] >= count > 0)


def _unit(column: pa.Array) -> str | None:
    """One that stands apart from the number: 12a is a label."""
    cells = (
        [*filter(None, column.drop_null()[:60].to_pylist())] if column.type == pa.string() else []
    )
    return unit_of(cells) if cells and re.search(r"\d\s\D|[%°]", cells[0]) else None


def _lengthened(wide: Layout, options: ReadOptions) -> Layout:
    further = (*wide.alpha_column, *wide.weight_column, *wide.against)
    kept = (name for name in wide.schema.names if holder_of(name, options.keep))
    names = [*dict.fromkeys([*wide.key, *wide.time, *further, *kept])]
    for name in (name for name in names if folded(name) in (FIELD, VALUE)):
        raise UsageError(
            f"--long adds the columns {FIELD} and {VALUE}, so it cannot pass on {quoted(name)}; "
            "input that has a row for each reading needs no --long"
        )
    columns = [*map(wide.schema.field, names), (FIELD, pa.string()), (VALUE, pa.float64())]
    columns += [wide.schema.field(TIME)] if wide.time else []
    return replace(
        wide,
        options=options,
        schema=pa.schema(columns),
        key=(*wide.key, FIELD),
        value=(VALUE,),
        fields=wide.value,
        sole_labels=(),
    )
