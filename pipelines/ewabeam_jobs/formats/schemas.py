"""One output, one schema: a layout takes the columns of the rows before it, or gains some."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

import pyarrow as pa

from ewabeam.core.columns import TIME, is_number, is_text
from ewabeam.durations import UNIT_NANOS
from ewabeam.errors import DataError
from ewabeam.options import is_hidden
from ewabeam_jobs.formats import limits
from ewabeam_jobs.formats.columns import columns_of, common_type
from ewabeam_jobs.formats.json.lines import Field, JsonShape
from ewabeam_jobs.formats.layout import Layout
from ewabeam_jobs.formats.nesting import leaves
from ewabeam_jobs.formats.printing import WHOLE
from ewabeam_jobs.formats.rows import Cells
from ewabeam_jobs.formats.texts import folded, quoted

_JSON_TYPES = {"float": pa.float64(), "int": pa.int64(), "bool": pa.bool_(), "text": pa.string()}


def fitted(layout: Layout, earlier: Layout, adds_columns: bool) -> Layout:
    """`layout` with the columns, their order and their types as they were in `earlier`."""
    own = {folded(field.name): field for field in layout.schema if field.name != TIME}
    roles = {*layout.key, *layout.time, *layout.numeric_inputs}
    unit = earlier.written_unit or earlier.time_unit
    is_same_time = layout.time == earlier.time and len(layout.time) == 1
    is_epoch = is_same_time and is_number(earlier.schema.field(earlier.time[0]).type)
    if is_epoch and unit in UNIT_NANOS and unit != layout.time_unit and not layout.time_is_counter:
        layout = replace(layout, written_unit=unit)
        own[folded(layout.time[0])] = earlier.schema.field(layout.time[0])
    fields = []
    for field in (field for field in earlier.schema if field.name != TIME):
        found = own.pop(folded(field.name), None)
        if found is not None and found.name in layout.numeric_inputs:
            field = found
        elif found is not None and _joins(found.type, field.type, (found.name,) == layout.time):
            field = field.with_name(found.name) if found.name in roles else field
        elif found is not None:
            if not adds_columns:  # else it is a table, which judges by types of its own
                raise DataError(
                    f"column {quoted(field.name)} holds {found.type} in these rows, but "
                    f"{field.type} in the output: write them to a new one"
                )
            field = found
        fields.append(field)
    held = names_in_schema(pa.schema(fields))
    fields += [f for n, f in own.items() if f.name in roles or (adds_columns and n not in held)]
    return _with_columns(layout, fields, [_json_field(leaf) for f in fields for leaf in leaves(f)])


def names_in_schema(schema: pa.Schema) -> set[str]:
    """In lower case, of its columns and of the fields of its objects."""
    return {folded(leaf.name) for field in schema for leaf in (field, *leaves(field))}


def widened(
    layout: Layout, names: Collection[str], parts: Sequence[Cells], shape: JsonShape | None
) -> Layout:
    """With those of `names` that a sample shows: its `parts`, and the `shape` of its JSON."""
    found: dict[str, list[pa.DataType]] = {}
    for cells in parts:
        for name, column in columns_of(cells).items():
            found.setdefault(name, []).append(column.type)
    shown = {name: pa.field(name, common_type(kinds)) for name, kinds in found.items()}
    in_json = [field for field in shape.fields if field.name in names] if shape else []
    shown |= {field.name: _column(field, layout.options.typed_times) for field in in_json}
    fields = {folded(field.name): field for field in layout.schema if field.name != TIME}
    for name in (name for name in shown if name in names and not is_hidden(name)):
        if len(fields) < limits.COLUMNS:
            fields.setdefault(folded(name), shown[name])
    return _with_columns(layout, list(fields.values()), in_json)


def padded(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """Rows that were read before their layout gained columns. Their hidden columns stay last."""
    for place, field in enumerate(schema):
        if field.name not in batch.schema.names and not is_hidden(field.name):
            batch = batch.add_column(place, field, pa.nulls(len(batch), field.type))
    return batch


def _with_columns(layout: Layout, fields: list[pa.Field], in_json: Iterable[Field]) -> Layout:
    timed = [field for field in layout.schema if field.name == TIME]
    layout = replace(layout, schema=pa.schema([*fields, *timed]))
    if (shape := layout.shape) is None:
        return layout
    # A name that is, or lies in, an object elsewhere cannot be a field as well.
    paths = {tuple(map(folded, field.name.split("."))) for field in shape.fields}
    objects = {path[:length] for path in paths for length in range(1, len(path))}
    wanted = names_in_schema(pa.schema(f for f in fields if f.name in layout.input_names))
    more = []
    for field in in_json:
        path = tuple(map(folded, field.name.split(".")))
        is_free = path not in objects and not any(path[: n + 1] in paths for n in range(len(path)))
        if is_free and folded(field.name) in wanted:
            more.append(field)
            paths.add(path)
    return replace(layout, shape=replace(shape, fields=(*shape.fields, *more)))


def _column(field: Field, is_typed: bool) -> pa.Field:
    if field.kind != "whole":
        return pa.field(field.name, _JSON_TYPES[field.kind])
    if is_typed:
        return pa.field(field.name, pa.int64())
    return pa.field(field.name, pa.float64(), metadata=WHOLE)


def _json_field(column: pa.Field) -> Field:
    kinds = {pa.bool_(): "bool", pa.int64(): "int"}
    kind = kinds.get(column.type, "float" if is_number(column.type) else "text")
    return Field(tuple(column.name.split(".")), kind)


def _joins(given: pa.DataType, wanted: pa.DataType, is_time: bool) -> bool:
    """Single cells that do not fit are rejects. This asks whether any could."""
    given, wanted = (t.value_type if pa.types.is_dictionary(t) else t for t in (given, wanted))
    if given == wanted or is_text(wanted) or (is_time and pa.types.is_timestamp(wanted)):
        return True
    if given == pa.string() and pa.types.is_nested(wanted):  # as JSON's lists come
        return True
    try:
        pa.nulls(1, given).cast(wanted)
    except pa.ArrowException:
        return False
    # Arrow would take a number for a count of the type's own unit.
    return bool(is_text(given) or pa.types.is_temporal(given) == pa.types.is_temporal(wanted))
