"""The type in which each column of the input is written."""

from collections.abc import Iterator, Sequence
from itertools import chain

import pyarrow as pa

from ewabeam.core.columns import is_number, is_text
from ewabeam.core.keys import seem_few
from ewabeam.errors import DataError
from ewabeam_jobs.formats.columns import (
    common_type,
)
from ewabeam_jobs.formats.printing import WHOLE
from ewabeam_jobs.formats.texts import folded, is_blank
from ewabeam_jobs.formats.times.parsing import TimeFormat, parse_times
from ewabeam_jobs.inference.sampled_columns import SampledColumns

_FEW_KEYS = 1 << 16
_NARROW = (pa.types.is_integer, pa.types.is_float32, pa.types.is_null)


class OutputTypes:
    def __init__(self, found: SampledColumns) -> None:
        self.found = found
        fields = found.sample.shape.fields if found.sample.shape else ()
        self.whole = {field.name for field in fields if field.kind in ("whole", "int")}

    def of(
        self,
        key: Sequence[str],
        numeric: Sequence[str],
        time: Sequence[str],
        form: TimeFormat | None,
    ) -> dict[str, pa.DataType]:
        types = self.found.types | dict.fromkeys(numeric, pa.float64())
        narrow = any(test(types[name]) for name in types.keys() - time for test in _NARROW)
        if narrow or self.found.sample.thorough:
            types = _widened(types, numeric, self.found.sample.other_schemas())
        for name in key:
            if pa.types.is_nested(types[name]):
                raise DataError(f"a key must be text, a number or a date, not {types[name]}")
            if self.found.sample.parts[0].raw or (len(key) > 1 and self._needs_text(name)):
                types[name] = pa.string()
            elif self.found.columns[name].type == pa.string():
                # Codes save hashing each row twice, unless the keys are very many.
                first = self.found.columns[name].slice(0, self.found.sample.parts[0].batch.num_rows)
                few = seem_few(first, _FEW_KEYS)
                types[name] = pa.dictionary(pa.int32(), pa.string()) if few else pa.string()
        if form and len(time) == 1 and time[0] not in key:
            if (
                self.found.options.typed_times
                and is_text(self.found.columns[time[0]].type)
                and not form.assumed
            ):
                zone = self.found.options.timezone or ("UTC" if form.zoned else None)
                unit = self.earlier_unit(time[0]) or self._finest_unit(time[0], form)
                types[time[0]] = pa.timestamp(unit, zone)
            elif self.found.sample.shape and form.unit == "s" and is_number(types[time[0]]):
                types[time[0]] = pa.float64()  # whole seconds now, a fraction later
        self.whole -= {*key, *numeric}
        return types

    def _needs_text(self, name: str) -> bool:
        """Only text can stand for the empty part of a key."""
        if self.found.columns[name].type == pa.string():
            return False
        rest = self.found.everything([name]) if self.found.sample.thorough else iter(())
        return any(
            is_blank(column).any() for (column,) in chain([[self.found.columns[name]]], rest)
        )

    def _earlier_type(self, name: str) -> pa.DataType | None:
        schema = self.found.earlier.schema if self.found.earlier else pa.schema([])
        return schema.field(name).type if name in schema.names else None

    def earlier_unit(self, name: str) -> str | None:
        return getattr(self._earlier_type(name), "unit", None)

    def _finest_unit(self, name: str, form: TimeFormat) -> str:
        """Spark reads no nanoseconds, so they are written only where the input has them."""
        rest = self.found.everything([name]) if self.found.sample.thorough else iter(())
        for columns in chain([[self.found.columns[name]]], rest):
            nanos, unreadable, _ = parse_times(columns, form)
            if (nanos[~unreadable] % 1000).any():
                return "ns"
        return "us"

    def field(self, name: str, kind: pa.DataType) -> pa.Field:
        """JSON's whole numbers stay whole. Where the output is text, a fraction may yet follow."""
        if name not in self.whole or kind != pa.float64():
            return pa.field(name, kind)
        if not self.found.options.typed_times:
            return pa.field(name, kind, metadata=WHOLE)
        return pa.field(name, kind if self._earlier_type(name) == kind else pa.int64())


def _widened(
    types: dict[str, pa.DataType], fixed: Sequence[str], schemas: Iterator[pa.Schema]
) -> dict[str, pa.DataType]:
    kinds = {folded(name): {kind} for name, kind in types.items()}
    for schema in schemas:
        for field in schema:
            kinds.get(folded(field.name), set()).add(field.type)
    return {
        name: kind if name in fixed else common_type(list(kinds[folded(name)]))
        for name, kind in types.items()
    }
