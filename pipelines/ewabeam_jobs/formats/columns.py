"""Matching a source's columns to the layout's, by name and by type."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ewabeam.core.arrays import Numbers, to_arrow, to_mask, to_numpy
from ewabeam.core.columns import is_text
from ewabeam.core.keys import coded_text
from ewabeam.durations import UNIT_NANOS
from ewabeam.errors import DataError, UsageError, unknown
from ewabeam.options import is_hidden
from ewabeam_jobs.formats.files import folder_columns
from ewabeam_jobs.formats.nesting import as_nested
from ewabeam_jobs.formats.paths import reached
from ewabeam_jobs.formats.rows import Cells
from ewabeam_jobs.formats.texts import (
    as_text,
    folded,
    is_blank,
    listed,
    nulled,
    quoted,
    repeated,
    where,
)

_NO_ROWS = np.empty(0, np.int64)
_OF_TEXT_FILES = (pa.string(), pa.float64(), pa.int64())
_FITS = {
    pa.bool_(): r"^(?i:true|false)$",
    pa.int64(): r"^-?([1-8]\d{18}|\d{1,18})$",
    pa.float64(): r"^-?(\d{1,15}|\d*\.\d+|\d+(\.\d*)?[eE][+-]?\d+|NaN|Infinity)$",
}


def columns_of(cells: Cells) -> dict[str, pa.Array]:
    """A source's columns by name, with those that its folders' names give."""
    names = [name.strip("_") if is_hidden(name) else name for name in cells.batch.schema.names]
    columns = dict(zip(names, map(_without_views, cells.batch.columns), strict=True))
    if len(columns) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise DataError(f"{cells.source} has two columns named {quoted(twice)}")
    if cells.unit != "offset":
        for name, text in folder_columns(cells.source).items():
            rows = cells.batch.num_rows
            columns.setdefault(name, repeated(text, rows) if text else pa.nulls(rows, pa.string()))
    return columns


def _without_views(column: pa.Array) -> pa.Array:
    """Polars writes its categories as string views, which Arrow cannot decode."""
    if pa.types.is_dictionary(column.type) and column.type.value_type == pa.string_view():
        return pa.DictionaryArray.from_arrays(column.indices, column.dictionary.cast(pa.string()))
    return column


def find_name(name: str, names: Sequence[str]) -> str:
    """The column that a user means, whatever its letter case and outer spaces."""
    if name in names:
        return name
    matches = [other for other in names if folded(other) == folded(name)]
    if len(matches) > 1:
        raise UsageError(f"column {quoted(name)} could be any of {listed(matches)}")
    if not matches:
        raise unknown("column", name, names)
    return matches[0]


def aligned(cells: Cells, names: list[str]) -> tuple[dict[str, pa.Array], list[str]]:
    """Those of `names` that `cells` has, whatever their order and case, and its other columns."""
    columns = columns_of(cells)
    if list(columns) == names:
        return columns, []
    spare = {folded(name): name for name in columns.keys() - names}
    own = {name: name if name in columns else spare.pop(folded(name), None) for name in names}
    found = {name: columns[spelled] for name, spelled in own.items() if spelled is not None}
    for name in own.keys() - found.keys():
        if "." in name and (part := reached(name, columns)) is not None:
            found[name] = part
    found = {name: found[name] for name in names if name in found}
    others = [name for name in spare.values() if columns[name].null_count < len(cells.batch)]
    return found, others


def all_names(parts: Iterable[Cells]) -> list[str]:
    """The columns of all `parts`, each under its first spelling."""
    names: list[str] = []
    for cells in parts:
        known = set(map(folded, names))
        names += [name for name in columns_of(cells) if folded(name) not in known]
    return names


def common_type(kinds: Sequence[pa.DataType]) -> pa.DataType:
    """A type that holds the values of all `kinds`; text where nothing else does."""
    if len(set(kinds)) > 1:
        kinds = [kind.value_type if pa.types.is_dictionary(kind) else kind for kind in kinds]
    try:
        schemas = [pa.schema([("column", kind)]) for kind in set(kinds)]
        kind = pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        return pa.string()
    if pa.types.is_dictionary(kind):
        return pa.dictionary(pa.int32(), kind.value_type, kind.ordered)
    return pa.string() if kind in (pa.null(), pa.string_view()) else kind


def _is_plain_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or kind in (pa.float32(), pa.float64()))


def conformed(
    column: pa.Array, field: pa.Field, source: str, from_text: bool = False
) -> tuple[pa.Array, Numbers]:
    """`column` in the field's type, and the rows that this type cannot hold.

    Those are null, but a time is only cut to the field's unit.
    """
    kind = field.type
    if column.type == kind:
        return column, _NO_ROWS
    if column.null_count == len(column):
        return pa.nulls(len(column), kind), _NO_ROWS
    if from_text and pa.types.is_nested(kind):
        return as_nested(column, kind)
    try:
        if pa.types.is_timestamp(column.type) and pa.types.is_timestamp(kind):
            return _in_unit(column, kind)
        if column.type == pa.string() and kind in _FITS:
            fits = where(pc.match_substring_regex(column, _FITS[kind]))
            return nulled(column, ~fits).cast(kind), np.flatnonzero(~fits & ~is_blank(column))
        if pa.types.is_dictionary(kind) and not pa.types.is_dictionary(column.type):
            column = column.cast(kind.value_type)
            quick = is_text(column.type) and not column.null_count
            return coded_text(column) if quick else column.dictionary_encode(), _NO_ROWS
        if kind == pa.string():
            return as_text(column), _NO_ROWS
        if _is_plain_number(column.type) and _is_plain_number(kind):
            narrowed = column.cast(kind, safe=False)
            nan = to_mask(column.is_null(nan_is_null=True))
            lost = where(pc.not_equal(narrowed.cast(column.type, safe=False), column))
            return nulled(narrowed, lost), np.flatnonzero(lost & ~nan)
        column = nulled(column, is_blank(column)) if column.type == pa.string() else column
        lost = _uncastable(column, kind) if column.type in _OF_TEXT_FILES else _NO_ROWS
        if len(lost):
            column = nulled(column, np.isin(np.arange(len(column)), lost))
        return column.cast(kind), lost
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError):
        raise DataError(
            f"column {quoted(field.name)} holds {column.type} in {source}, "
            f"but {kind} in the other input"
        ) from None


def _uncastable(column: pa.Array, kind: pa.DataType) -> Numbers:
    """Found by halving, since Arrow names no row."""
    try:
        column.cast(kind)
    except pa.ArrowInvalid:
        if not (half := len(column) // 2):
            return np.zeros(1, np.int64)
        return np.append(_uncastable(column[:half], kind), half + _uncastable(column[half:], kind))
    return _NO_ROWS


def _in_unit(stamps: pa.Array, kind: pa.DataType) -> tuple[pa.Array, Numbers]:
    step = UNIT_NANOS[kind.unit] // UNIT_NANOS[stamps.type.unit]
    if step <= 1:
        return stamps.cast(kind), _NO_ROWS
    ticks, nulls = to_numpy(stamps, np.int64), to_mask(stamps.is_null())
    coarse = ticks // step
    return to_arrow(coarse, nulls).view(kind), np.flatnonzero((coarse * step != ticks) & ~nulls)


def has_fractions(column: pa.Array) -> bool:
    if pa.types.is_floating(column.type):
        return bool(where(pc.greater(column, pc.floor(column))).any())
    fraction = r"^-?\d*\.\d*[1-9]"
    spelled = column.type == pa.string()
    return spelled and bool(where(pc.match_substring_regex(column, fraction)).any())
