"""Rows that waited in the state while the job's columns changed."""

import pyarrow as pa

from ewabeam.errors import DataError, StateError
from ewabeam.options import is_hidden
from ewabeam_jobs.formats.columns import conformed
from ewabeam_jobs.formats.layout import Layout
from ewabeam_jobs.formats.numbers import parse_numbers


def held_rows_in(layout: Layout, rows: pa.RecordBatch) -> pa.RecordBatch:
    """The rows with the layout's columns, and then their own hidden ones."""
    if list(rows.schema)[: len(layout.schema)] == list(layout.schema):
        return rows
    hidden = [f for f in rows.schema if is_hidden(f.name) and f.name not in layout.schema.names]
    schema = pa.schema([*layout.schema, *hidden])
    try:
        return pa.RecordBatch.from_arrays([_column(rows, f, layout) for f in schema], schema=schema)
    except DataError as error:
        raise StateError(
            f"{len(rows)} rows with other columns still wait in the state ({error}): "
            "let the earlier stream run once more, with --wait 0"
        ) from None


def _column(rows: pa.RecordBatch, field: pa.Field, layout: Layout) -> pa.Array:
    if field.name not in rows.schema.names:
        if field.name in (*layout.key, *layout.time):
            raise DataError(f"they have no {field.name}")
        return pa.nulls(len(rows), field.type)
    column = rows.column(field.name)
    if column.type == pa.string() and field.type == pa.float64():
        return parse_numbers(column, layout.decimal, layout.options.missing)[0]
    return conformed(column, field, "them")[0]
