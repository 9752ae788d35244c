"""A sample's columns, joined by name over its parts, and what each of them holds."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

import pyarrow as pa

from ewabeam.core.arrays import to_arrow
from ewabeam.core.columns import is_number, is_text
from ewabeam.errors import DataError, UsageError
from ewabeam_jobs.formats import limits
from ewabeam_jobs.formats.columns import (
    aligned,
    all_names,
    columns_of,
    common_type,
    conformed,
    find_name,
)
from ewabeam_jobs.formats.layout import Layout
from ewabeam_jobs.formats.numbers import (
    SWITCHES,
    is_missing,
    looks_like_number,
)
from ewabeam_jobs.formats.options import ReadOptions
from ewabeam_jobs.formats.paths import reached
from ewabeam_jobs.formats.rows import Cells, TooFewRows
from ewabeam_jobs.formats.texts import folded, is_blank
from ewabeam_jobs.formats.values import unit_of
from ewabeam_jobs.inference.sampling import Sample


class SampledColumns:
    def __init__(self, sample: Sample, options: ReadOptions, earlier: Layout | None) -> None:
        self.sample, self.options, self.earlier = sample, options, earlier
        self.source = sample.parts[0].source
        self.names = all_names(sample.parts)
        named = (*options.named_columns(), *options.judged_columns(), *options.keep)
        for name in named:
            if folded(name) not in map(folded, self.names) and _is_inside(name, sample.parts):
                self.names.append(name)
        limits.check_columns(len(self.names), "the input")
        self.parts = [aligned(cells, self.names)[0] for cells in sample.parts]
        self.types = {
            name: common_type([part[name].type for part in self.parts if name in part])
            for name in self.names
        }
        self.columns = {name: self._joined(name) for name in self.names}

    def _joined(self, name: str) -> pa.Array:
        """The column over all parts. One whose types cannot be joined fails where it is read."""
        kind = self.types[name]
        kind = kind.value_type if pa.types.is_dictionary(kind) else kind
        field, columns = pa.field(name, pa.string() if is_text(kind) else kind), []
        for cells, part in zip(self.sample.parts, self.parts, strict=True):
            columns.append(pa.nulls(len(cells.batch), field.type))
            with suppress(KeyError, DataError):
                columns[-1] = conformed(part[name], field, cells.source)[0]
        return pa.concat_arrays(columns)

    def find(self, names: Sequence[str]) -> tuple[str, ...]:
        try:
            return tuple(dict.fromkeys(find_name(name, self.names) for name in names))
        except UsageError as error:
            dialect = self.sample.dialect
            if dialect and dialect.header_line is None and not self.options.columns:
                raise UsageError(
                    f"{error} (no header was found: name them with --columns)"
                ) from None
            rows = sum(len(cells.batch) for cells in self.sample.parts)
            if self.sample.shape and rows == 1 and names == self.options.time:
                raise TooFewRows(str(error)) from None
            raise

    def everything(self, names: Sequence[str]) -> Iterator[list[pa.Array]]:
        for cells in self.sample.everything():
            columns, _ = aligned(cells, list(names))
            if len(columns) == len(names):
                yield list(columns.values())

    def in_all(self, name: str) -> bool:
        return all(name in part for part in self.parts)

    def cells(self, name: str) -> list[str]:
        """A few of a text column's cells, other than the words that any value may hold."""
        column = self.columns[name]
        filled = column.filter(to_arrow(~is_blank(column)))
        return [
            cell
            for cell in filled[:: len(filled) // 60 + 1].to_pylist()
            if not (is_missing(cell, self.options.missing) or folded(cell) in SWITCHES)
        ]

    def unit(self, name: str) -> str | None:
        if self.columns[name].type != pa.string():
            return None
        earlier = dict(self.earlier.units).get(name) if self.earlier else None
        return earlier or unit_of(self.cells(name))

    def is_numeric(self, name: str) -> bool:
        if self.columns[name].type != pa.string():
            return is_number(self.columns[name].type)
        cells = self.cells(name)
        if 2 * sum(map(looks_like_number, cells)) >= len(cells) > 0:
            return True
        return bool(self.unit(name) and re.search(r"\d\s\D|[%°]", cells[0]))


def _is_inside(name: str, parts: Sequence[Cells]) -> bool:
    found = (reached(name, columns_of(cells)) for cells in parts)
    return any(part is not None and part.null_count < len(part) for part in found)
