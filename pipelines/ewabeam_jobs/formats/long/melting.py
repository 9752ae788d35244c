"""A row for each reading. The cells are first read side by side, as they are without `--long`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from ewabeam.core.arrays import Numbers, to_arrow, to_numpy
from ewabeam_jobs.formats.layout import Layout
from ewabeam_jobs.formats.long.fields import Readings, chosen_fields, flag_columns, readings_in
from ewabeam_jobs.formats.long.flags import FIELD, VALUE, matches
from ewabeam_jobs.formats.rows import Cells, Origin, Reject, Rows, as_numbers
from ewabeam_jobs.formats.texts import folded, quoted, text_array

Convert = Callable[[Layout, dict[str, pa.Array]], Rows]  # with columns that replace the cells' own

_ROW = "__row__"


def melted(cells: Cells, layout: Layout, convert: Convert) -> Rows:
    fields = _fields(cells, layout)
    mistakes = [
        reject
        for name in layout.fields
        if name in fields
        for reject in _mistakes(cells, name, fields[name])
    ]
    fields = {name: found for name, found in fields.items() if found.present.any()}
    count = len(cells.batch)
    present = np.array([found.present for found in fields.values()], np.bool_).reshape(
        len(fields), count
    )
    given = {name: found.numbers for name, found in fields.items()}
    wide = convert(_side_by_side(layout, [*fields]), given | {_ROW: to_arrow(np.arange(count))})
    kept = to_numpy(wide.batch.column(_ROW), np.int64)
    rows, which = np.nonzero(present.T[kept])
    values = pa.concat_arrays([pa.nulls(0, pa.float64()), *map(wide.batch.column, fields)])
    own = {
        FIELD: text_array([*fields]).take(to_arrow(which)),
        VALUE: values.take(to_arrow(which * len(kept) + rows)),
    }
    columns = [
        own[name] if name in own else wide.batch.column(name).take(to_arrow(rows))
        for name in layout.schema.names
    ]
    return replace(
        wide,
        batch=pa.RecordBatch.from_arrays(columns, schema=layout.schema),
        origins=[Origin(cells.source, wide.numbers[rows], cells.unit)],
        rejects=_rejects(cells, [*wide.rejects, *mistakes], kept, present.sum(axis=0) == 0),
        new_fields=frozenset(),
    )


def _fields(cells: Cells, layout: Layout) -> dict[str, Readings]:
    options, units = layout.options, dict(layout.units)
    taken = {*layout.schema.names, *flag_columns(options)} - {FIELD, VALUE}
    return {
        name: readings_in(column, options, layout.decimal, name in layout.fields, units.get(name))
        for name, column in chosen_fields(cells, taken, options, layout.dialect).items()
    }


def _side_by_side(layout: Layout, fields: Sequence[str]) -> Layout:
    """The layout that these fields would have as columns."""
    options = layout.options
    carried = {column.name: column for column in layout.schema if column.name not in (FIELD, VALUE)}
    spelled = {folded(name): name for name in carried}
    flags = {folded(n): spelled.get(folded(n), n) for n in flag_columns(options)}
    further = [pa.field(name, pa.string()) for name in flags.values() if name not in carried]
    further += [*(pa.field(name, pa.float64()) for name in fields), pa.field(_ROW, pa.int64())]

    def for_each_column(rules: Sequence[tuple[Any, ...]]) -> Iterator[Any]:
        for name, *rule in rules:
            own = (field for field in fields if name == VALUE or matches(field, [name]))
            other = flags.get(folded(name)) or spelled.get(folded(name))
            yield from ((column, *rule) for column in ([other] if other else own))

    return replace(
        layout,
        options=replace(options, long=()),
        schema=pa.schema([*carried.values(), *further]),
        key=layout.key[:-1],
        value=tuple(fields),
        valid=tuple(for_each_column(options.valid_ranges())),
        allowed=tuple(for_each_column(options.valid_lists())),
    )


def _mistakes(cells: Cells, name: str, found: Readings) -> Iterator[Reject]:
    for row in found.unreadable.tolist():
        yield cells.reject(row, f"{quoted(name)} is not a number", kept=True)


def _rejects(cells: Cells, rejects: list[Reject], kept: Numbers, is_empty: Numbers) -> list[Reject]:
    """Each row that gives no reading is listed once. As a message, it is another device's."""
    if is_empty.any():
        numbers, is_message = as_numbers(cells.numbers), cells.unit == "offset"
        empty = set(numbers[is_empty].tolist())
        reason = "none of its chosen fields holds a number or on/off"
        rejects = [r for r in rejects if not (r.kept and r.number in empty)]
        rejects += [cells.reject(row, reason) for row in kept[is_empty[kept]].tolist()]
        rejects = [replace(r, stray=is_message) if r.number in empty else r for r in rejects]
    return sorted(rejects, key=lambda reject: reject.number)
