"""Typed records to JSON and back, under names that do not follow those in the code.

    @dataclass(frozen=True)
    class Part:
        rows: int = stored("rows")
        ties: int = stored("ties", 0)

A dataclass is saved as an object of its `stored` names, and a NamedTuple as a list. So a field may
be renamed freely, and one that is added with a default (last, in a NamedTuple) needs no migration.
"""

import base64
import dataclasses
from functools import cache
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import pyarrow as pa

from ewabeam.core.dictionaries import compact

# Made once, since a state may hold many thousands of records.
_NESTED, _SCHEMAS, _BATCHES = (list, dict), {pa.Schema, pa.Schema | None}, {pa.RecordBatch | None}


def to_stored(value: Any) -> Any:
    """`value` as what JSON can hold. A dict with other keys than text becomes a list of pairs."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, tuple | list):
        return [to_stored(item) for item in value]
    if isinstance(value, dict):
        if all(isinstance(key, str) for key in value):
            return {key: to_stored(item) for key, item in value.items()}
        return to_stored(list(value.items()))
    if isinstance(value, pa.Schema):
        return base64.b64encode(value.serialize()).decode()
    if isinstance(value, pa.RecordBatch):
        return base64.b64encode(rows_as_bytes(value)).decode()
    fields = dataclasses.fields(value)
    return {field.metadata["stored"]: to_stored(getattr(value, field.name)) for field in fields}


def from_stored(kind: Any, saved: Any) -> Any:
    """The value of the type `kind` that `to_stored` gave as `saved`."""
    if not isinstance(saved, _NESTED):
        if isinstance(saved, str) and kind in _SCHEMAS:
            return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(saved)))
        if isinstance(saved, str) and kind in _BATCHES:
            return rows_from_bytes(base64.b64decode(saved))
        return saved
    origin, parts = _taken_apart(kind)
    if origin in (Union, UnionType):
        return from_stored(next(part for part in parts if part is not NoneType), saved)
    if origin is dict:
        return {key: from_stored(parts[1], item) for key, item in dict(saved).items()}
    if origin is list or parts[-1:] == (...,):
        return origin(from_stored(parts[0], item) for item in saved)
    if origin is tuple:
        return tuple(map(from_stored, parts, saved))
    if kind is Any:
        return saved
    kinds = _field_types(kind)
    if isinstance(saved, list):
        return kind(*map(from_stored, kinds.values(), saved))
    names = {field.metadata["stored"]: field.name for field in dataclasses.fields(kind)}
    given = {names[name]: item for name, item in saved.items() if name in names}
    return kind(**{name: from_stored(kinds[name], item) for name, item in given.items()})


@cache
def _taken_apart(kind: Any) -> tuple[Any, tuple[Any, ...]]:
    return get_origin(kind), get_args(kind)


def rows_as_bytes(batch: pa.RecordBatch) -> bytes:
    """Arrow IPC, less the unused rest of the buffers and dictionaries that a slice points into."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(pa.record_batch(list(map(compact, batch.columns)), schema=batch.schema))
    encoded: bytes = sink.getvalue().to_pybytes()
    return encoded


def rows_from_bytes(encoded: bytes) -> pa.RecordBatch:
    return pa.ipc.open_stream(encoded).read_next_batch()


_field_types = cache(get_type_hints)
