"""JSON comes as dotted columns and lists in text. An output may have them as nested columns."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import orjson
import pyarrow as pa

from ewabeam.core.arrays import Numbers, to_arrow, to_mask


def leaves(field: pa.Field) -> list[pa.Field]:
    """A column itself, or if it holds objects their fields, under dotted names."""
    if not pa.types.is_struct(field.type):
        return [field]
    return [leaf for inner in field.flatten() for leaf in leaves(inner)]


def objects_in(schema: pa.Schema, columns: Mapping[str, pa.Array]) -> dict[str, pa.Array]:
    """The schema's columns of objects that can be made of the dotted `columns`."""
    found = {f.name: _gathered(f.name, columns) for f in schema if pa.types.is_struct(f.type)}
    return {name: column for name, column in found.items() if column is not None}


def _gathered(name: str, columns: Mapping[str, pa.Array]) -> pa.Array | None:
    """The object that the columns `name.*` make up. It is null where all of them are."""
    inner = {n.removeprefix(f"{name}."): c for n, c in columns.items() if n.startswith(f"{name}.")}
    if not inner:
        return None
    names = list(dict.fromkeys(path.partition(".")[0] for path in inner))
    parts = [inner[field] if field in inner else _gathered(field, inner) for field in names]
    is_null = np.logical_and.reduce([to_mask(column.is_null()) for column in inner.values()])
    return pa.StructArray.from_arrays(parts, names, mask=to_arrow(is_null))


def as_nested(column: pa.Array, kind: pa.DataType) -> tuple[pa.Array, Numbers]:
    """Objects or JSON text in a nested type, and the rows that do not fit it, which are null."""

    def converted(cells: list[Any]) -> pa.Array | None:
        try:
            return pa.array([_parsed(cell, kind) for cell in cells], kind)
        except (ValueError, TypeError, OverflowError, pa.ArrowException):
            return None

    if (whole := converted(cells := column.to_pylist())) is not None:
        return whole, np.empty(0, np.int64)
    lost = np.flatnonzero([converted([cell]) is None for cell in cells])
    for row in lost:
        cells[row] = None
    return converted(cells), lost


def _parsed(cell: Any, kind: pa.DataType) -> Any:
    if isinstance(cell, str) and pa.types.is_nested(kind):
        cell = orjson.loads(cell) if cell else None
        if isinstance(cell, str):  # Arrow would make a list of its letters
            raise TypeError
    if isinstance(cell, dict) and pa.types.is_struct(kind):
        return {field.name: _parsed(cell.get(field.name), field.type) for field in kind}
    if isinstance(cell, list) and hasattr(kind, "value_type"):
        return [_parsed(item, kind.value_type) for item in cell]
    if isinstance(cell, float) and pa.types.is_integer(kind) and not cell.is_integer():
        raise ValueError  # Arrow would cut it
    return cell
