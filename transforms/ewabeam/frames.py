"""pyarrow, pandas and Polars tables behind one face. Neither library is imported unless given."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from ewabeam.core.arrays import Numbers, nans, to_arrow, to_numpy
from ewabeam.core.columns import NEVER, is_number
from ewabeam.errors import DataError, UsageError


class Frame:
    """A pyarrow Table or RecordBatch."""

    def __init__(self, table: Any) -> None:
        self.table = table

    def names(self) -> list[str]:
        return list(self.table.schema.names)

    def numeric_columns(self) -> dict[str, bool]:
        return {
            f.name: pa.types.is_floating(f.type) for f in self.table.schema if is_number(f.type)
        }

    def select(self, names: list[str]) -> pa.Table:
        return pa.table(self.table.select(names))

    def extended(self, added: dict[str, pa.Array], kept: Numbers | None) -> Any:
        """A table of the same kind with the `added` columns last, and only the `kept` rows."""
        table = self.table.select([i for i, name in enumerate(self.names()) if name not in added])
        for name, column in added.items():
            table = table.append_column(name, column)
        return table if kept is None else table.filter(to_arrow(kept))


class _Pandas(Frame):
    def names(self) -> list[str]:
        own = [name for name in self.table.columns if isinstance(name, str)]
        levels = [name for name in self.table.index.names if isinstance(name, str)]
        return own + [name for name in levels if name not in own]

    def numeric_columns(self) -> dict[str, bool]:
        return {name: t.kind == "f" for name, t in self.table.dtypes.items() if t.kind in "iuf"}

    def select(self, names: list[str]) -> pa.Table:
        return pa.table({name: self._column(name) for name in names})

    def _column(self, name: str) -> pa.Array:
        table = self.table
        column = table[name] if name in table.columns else table.index.get_level_values(name)
        # Arrow's search for nulls is slow, and for plain NumPy columns so is that for their type.
        kind, plain = column.dtype, isinstance(column.dtype, np.dtype)
        if kind.kind == "M" and (plain or hasattr(kind, "tz")):
            ticks, unit = column.array.view(np.int64), column.array.unit
            nulls = ticks == NEVER if ticks.min(initial=0) == NEVER else None
            with suppress(pa.ArrowInvalid):  # of a zone that Arrow cannot name
                return to_arrow(ticks, nulls).view(pa.timestamp(unit, getattr(kind, "tz", None)))
        if plain and kind.kind in "iu":
            return pa.array(column.values)
        if kind == np.float64:
            return to_arrow(column.values, nans(column.values))
        try:
            return pa.array(column, from_pandas=True)
        except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
            raise DataError(f"column {name!r} mixes types: {error}") from None

    def extended(self, added: dict[str, pa.Array], kept: Numbers | None) -> Any:
        import pandas as pd

        arrays = {name: _writable(column) for name, column in added.items()}
        again = [name for name in added if name in self.table.columns]
        new = pd.DataFrame(arrays, index=self.table.index, copy=False)
        table = pd.concat([self.table.drop(columns=again) if again else self.table, new], axis=1)
        table.attrs = self.table.attrs
        return table if kept is None else table[kept]


def _writable(column: pa.Array) -> Numbers:
    """The column for pandas, which edits in place. A null float already holds NaN."""
    if pa.types.is_floating(column.type) or (column.type == pa.int64() and not column.null_count):
        return to_numpy(column)
    numbers: Numbers = column.to_numpy(zero_copy_only=False, writable=True)
    return numbers


class _Polars(Frame):
    def names(self) -> list[str]:
        return list(self.table.columns)

    def numeric_columns(self) -> dict[str, bool]:
        return {name: t.is_float() for name, t in self.table.schema.items() if t.is_numeric()}

    def extended(self, added: dict[str, pa.Array], kept: Numbers | None) -> Any:
        import polars as pl

        table = self.table.drop(*added, strict=False)
        table = table.hstack([pl.Series(name, column) for name, column in added.items()])
        return table if kept is None else table.filter(pl.Series(kept))


def frame_of(table: Any) -> Frame:
    if isinstance(table, pa.Table | pa.RecordBatch):
        return Frame(table)
    kinds = {(kind.__module__.partition(".")[0], kind.__name__) for kind in type(table).__mro__}
    if ("pandas", "DataFrame") in kinds:
        return _Pandas(table)
    if ("polars", "DataFrame") in kinds:
        return _Polars(table)
    raise UsageError(
        f"expected a pyarrow Table or a pandas or Polars DataFrame, not {type(table).__name__}"
    )
