"""Dotted names, which reach into structs, maps and lists: payload.temp, payload.0."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ewabeam.core.arrays import to_arrow, to_numpy
from ewabeam_jobs.formats.texts import folded, text_array


def holder_of(name: str, names: Iterable[str]) -> str | None:
    """The one of `names` that is `name`, or that `name` leads into."""
    holders = (other for other in names if f"{folded(name)}.".startswith(f"{folded(other)}."))
    return max(holders, key=len, default=None)


def reached(name: str, columns: Mapping[str, pa.Array]) -> pa.Array | None:
    """None where the columns' types have no such part."""
    if (holder := holder_of(name, columns)) is None:
        return None
    column, steps = columns[holder], name.split(".")[holder.count(".") + 1 :]
    if steps and column.type == pa.string():
        return _from_json(column, steps)
    for step in steps:
        if (column := _part(column, step)) is None:
            break
    return column


def _part(column: pa.Array, step: str) -> pa.Array | None:
    kind = column.type
    if pa.types.is_struct(kind):
        parts = zip(kind, column.flatten(), strict=True)
        found = {field.name: part for field, part in parts if folded(field.name) == folded(step)}
        return found.get(step, next(iter(found.values()), None))
    if pa.types.is_map(kind) and kind.key_type == pa.string():
        return pc.map_lookup(column, text_array([step])[0], "last")
    if not (hasattr(kind, "value_field") and step.isdecimal() and len(step) < 10):
        return None
    lengths = pc.list_value_length(column).cast(pa.int64())
    counts = to_numpy(lengths.fill_null(to_arrow(np.array([0]))[0]), np.int64)
    places = np.cumsum(counts) - counts + int(step)
    return column.flatten().take(to_arrow(places, counts <= int(step)))


def _from_json(cells: pa.Array, steps: list[str]) -> pa.Array | None:
    """JSON's lists are kept as their text."""

    def item(cell: str | None) -> str | None:
        try:
            found: Any = json.loads(cell or "null")
            for step in steps:
                found = found[int(step) if isinstance(found, list) else step]
        except (ValueError, LookupError, TypeError, RecursionError):
            return None
        return found if found is None or isinstance(found, str) else json.dumps(found)

    return text_array(list(map(item, cells.to_pylist())))
