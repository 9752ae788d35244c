"""Everything that was settled about the input, so that any piece can be read by itself."""

import base64
import json
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from typing import Any

import pyarrow as pa

from ewabeam.core.columns import TIME
from ewabeam_jobs.formats.blocks import Position
from ewabeam_jobs.formats.dialect import Dialect
from ewabeam_jobs.formats.json_lines import Field, JsonShape
from ewabeam_jobs.formats.options import ReadOptions
from ewabeam_jobs.formats.texts import listed
from ewabeam_jobs.formats.times.parsing import TimeFormat


@dataclass(frozen=True, eq=False)
class Layout:
    options: ReadOptions
    schema: pa.Schema  # of every batch that is read
    key: tuple[str, ...]
    value: tuple[str, ...]
    time: tuple[str, ...]
    alpha_column: tuple[str, ...] = ()
    time_format: TimeFormat | None = None
    decimal: str = ""
    valid: tuple[tuple[str, float, float], ...] = ()
    source_key: str | None = None  # the added column that holds the file's or the message's key
    arrival: bool = False  # the time column is added, and holds when each message came
    dialect: Dialect | None = None  # of the first file of separated values
    shape: JsonShape | None = None
    first_source: str = ""

    @property
    def time_unit(self) -> str | None:
        """What a column of numbers counts, where the user or their size has said so."""
        form = self.time_format
        return form.unit if form and not form.assumed else None

    @property
    def time_is_counter(self) -> bool:
        """The times are numbers of no known unit: they give an order, but no durations."""
        return bool(self.time_format and self.time_format.assumed)

    @cached_property
    def input_names(self) -> list[str]:
        """The columns that each source must have."""
        added = {TIME, self.source_key, *(self.time if self.arrival else ())}
        return [name for name in self.schema.names if name not in added]

    @cached_property
    def coded_keys(self) -> list[str]:
        return [name for name in self.key if pa.types.is_dictionary(self.schema.field(name).type)]

    def describe(self) -> str:
        time = "no time (row order)"
        if self.time_format:
            form = "of arrival" if self.arrival else self.time_format.describe()
            zone = f", in {self.options.timezone}" if self.options.timezone else ""
            time = f"time {listed(self.time)} ({form}{zone})"
        parts = [f"key {listed(self.key)}" if self.key else "no key", time]
        parts.append(f"value {listed(self.value)}" + " (decimal comma)" * (self.decimal == ","))
        if self.dialect:
            parts.append(self.dialect.describe())
        return "; ".join(parts)

    def to_json(self) -> str:
        saved: dict[str, Any] = {}
        for field in fields(self):
            part = getattr(self, field.name)
            saved[field.name] = asdict(part) if hasattr(part, "__dataclass_fields__") else part
        saved["schema"] = base64.b64encode(self.schema.serialize()).decode()
        return json.dumps(saved)

    @classmethod
    def from_json(cls, text: str | bytes) -> "Layout":
        saved = _with_tuples(json.loads(text))
        saved["options"] = ReadOptions(**saved["options"])
        saved["schema"] = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(saved["schema"])))
        if form := saved["time_format"]:
            saved["time_format"] = TimeFormat(**form)
        if dialect := saved["dialect"]:
            saved["dialect"] = Dialect(**dialect | {"start": Position(*dialect["start"])})
        if shape := saved["shape"]:
            shape["fields"] = tuple(Field(*field) for field in shape["fields"])
            saved["shape"] = JsonShape(**shape)
        return cls(**saved)

    @cached_property
    def _identity(self) -> str:
        return self.to_json()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Layout) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)


def _with_tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _with_tuples(item) for name, item in value.items()}
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value
