"""Delta has fewer types than Arrow. Rows are cast on their way into a table, and back out."""

import pyarrow as pa
import pyarrow.compute as pc

from ewabeam.errors import DataError, StateError
from ewabeam.options import is_hidden
from ewabeam_jobs.formats.lakes import deltalake
from ewabeam_jobs.formats.texts import folded, quoted, repeated

_WIDER = {
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20),
    pa.float16(): pa.float32(),
    pa.date64(): pa.date32(),
    pa.null(): pa.string(),
    pa.large_string(): pa.string(),
    pa.string_view(): pa.string(),
    pa.large_binary(): pa.binary(),
    pa.binary_view(): pa.binary(),
}
_MOST_DIGITS = 38


def table_type(kind: pa.DataType) -> pa.DataType:
    types = pa.types
    if isinstance(kind, pa.BaseExtensionType):
        return table_type(kind.storage_type)
    if types.is_dictionary(kind):
        return table_type(kind.value_type)
    if types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz and "UTC")
    if types.is_struct(kind):
        return pa.struct([(field.name, table_type(field.type)) for field in kind])
    if types.is_map(kind):
        return pa.map_(table_type(kind.key_type), table_type(kind.item_type))
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        return pa.list_(pa.field("element", table_type(kind.value_type)))
    if types.is_decimal(kind):
        fits = kind.precision <= _MOST_DIGITS
        return pa.decimal128(kind.precision, kind.scale) if fits else pa.string()
    if types.is_fixed_size_binary(kind):
        return pa.binary()
    if types.is_duration(kind):
        return pa.int64()
    return pa.string() if types.is_time(kind) else _WIDER.get(kind, kind)


def joined_schema(known: pa.Schema | None, rows: pa.Schema, place: str) -> pa.Schema:
    """The columns of a table that had those `known`, once it has taken in `rows`."""
    fields = {folded(field.name): field for field in known or ()}
    for field in (field for field in rows if not is_hidden(field.name)):
        kind = table_type(field.type)
        there = fields.setdefault(folded(field.name), pa.field(field.name, kind))
        if there.name != field.name:
            raise DataError(
                f"a Delta table cannot tell the columns {quoted(there.name)} and "
                f"{quoted(field.name)} apart: leave one out with --keep"
            )
        # A column of text that has become a value stays text.
        if table_type(there.type) != kind and (there.type, kind) != (pa.string(), pa.float64()):
            raise StateError(
                f"column {quoted(field.name)} holds {kind} in these rows, but {there.type} in "
                f"the table {place}: write them to a new table"
            )
    schema = pa.schema(fields.values())
    try:
        deltalake().Schema.from_arrow(schema)
    except Exception as error:  # the library raises no narrower class
        raise DataError(f"the table {place} cannot hold these columns: {error}") from None
    return schema


def file_schema(rows: pa.Schema, table: pa.Schema, key: tuple[str, ...]) -> pa.Schema:
    """The types to write. A key of text stays a dictionary, which is quick to write."""
    coded = pa.dictionary(pa.int32(), pa.string())
    return pa.schema(
        (
            f.name,
            coded if f.name in key and f.type == coded else table_type(table.field(f.name).type),
        )
        for f in rows
        if not is_hidden(f.name)
    )


def cast_to(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """Columns are matched by name. One that the batch lacks is null."""
    names = set(batch.schema.names)
    columns = [
        _cast(batch.column(f.name), f.type) if f.name in names else pa.nulls(len(batch), f.type)
        for f in schema
    ]
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def _cast(column: pa.Array, kind: pa.DataType) -> pa.Array:
    if column.type == kind:
        return column
    if pa.types.is_time(kind) and column.type == pa.string():  # Arrow parses it only with a date
        day, space = (repeated(text, len(column)) for text in ("1970-01-01", " "))
        column = pc.binary_join_element_wise(day, column, space).cast(pa.timestamp("ns"))
    return column.cast(options=pc.CastOptions(kind, allow_time_truncate=True))
