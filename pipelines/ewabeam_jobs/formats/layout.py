"""Everything that was settled about the input, so that any piece can be read by itself."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from ewabeam.core.columns import TIME
from ewabeam.state.codec import from_stored, to_stored
from ewabeam.state.naming import stored
from ewabeam_jobs.formats.delimited.reader import Dialect
from ewabeam_jobs.formats.json.lines import JsonShape
from ewabeam_jobs.formats.options import ReadOptions
from ewabeam_jobs.formats.texts import listed, quoted
from ewabeam_jobs.formats.times.parsing import TimeFormat


@dataclass(frozen=True)
class Layout:
    options: ReadOptions = stored("options")
    schema: pa.Schema = stored("schema")  # of every batch that is read
    key: tuple[str, ...] = stored("key")
    value: tuple[str, ...] = stored("value")
    time: tuple[str, ...] = stored("time")
    alpha_column: tuple[str, ...] = stored("alpha_column", ())
    time_format: TimeFormat | None = stored("time_format", None)
    decimal: str = stored("decimal", "")
    valid: tuple[tuple[str, float, float], ...] = stored("valid", ())
    # The added column that holds the file's or the message's key.
    source_key: str | None = stored("source_key", None)
    # The time column is added, and holds when each message came.
    arrival: bool = stored("arrival", False)
    dialect: Dialect | None = stored("dialect", None)  # of the first file of separated values
    shape: JsonShape | None = stored("shape", None)
    first_source: str = stored("first_source", "")
    message_format: str = stored("message_format", "jsonl")
    weight_column: tuple[str, ...] = stored("weight_column", ())
    against: tuple[str, ...] = stored("against", ())
    allowed: tuple[tuple[str, tuple[str, ...]], ...] = stored("allowed", ())  # the lists of --valid
    units: tuple[tuple[str, str], ...] = stored("units", ())  # that follow a column's numbers
    recent: bool = stored("recent", False)  # the times lie after 2000, so none in 1970 is true
    # Columns such as sensor, with the one label that each held at first.
    sole_labels: tuple[tuple[str, str], ...] = stored("sole_labels", ())
    fields: tuple[str, ...] = stored("fields", ())  # with --long, those that first held numbers
    doubt: str = stored("doubt", "")  # why the next row may contradict what was settled
    # What the output's times count, if they are numbers and this input's are written otherwise.
    written_unit: str | None = stored("written_unit", None)

    @property
    def numeric_inputs(self) -> tuple[str, ...]:
        """The values, and the further columns of numbers that the fold reads."""
        return (*self.value, *self.alpha_column, *self.weight_column, *self.against)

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
        """The columns that are read from each source."""
        added = {TIME, self.source_key, *(self.time if self.arrival else ())}
        added |= {self.key[-1], *self.value} if self.options.long else set()
        judged = [*(name for name, _, _ in self.valid), *dict(self.allowed)]
        return [name for name in dict.fromkeys([*self.schema.names, *judged]) if name not in added]

    def lacking(self, names: Collection[str]) -> list[str]:
        """What a source with these columns is short of: a key, a time or its every value."""
        values = () if any(name in names for name in self.value) else self.value
        needed = (*self.key, *self.time, *values)
        return [name for name in needed if name not in names and name in self.input_names]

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
        values = (
            f"fields {listed(self.fields)} so far" if self.fields else f"value {listed(self.value)}"
        )
        parts.append(values + " (decimal comma)" * (self.decimal == ","))
        parts += [f"{quoted(name)} in {unit}" for name, unit in self.units]
        if self.dialect:
            parts.append(self.dialect.describe())
        return "; ".join(parts)

    def to_json(self) -> str:
        return json.dumps(to_stored(self))

    @classmethod
    def from_json(cls, text: str | bytes) -> "Layout":
        layout: Layout = from_stored(cls, json.loads(text))
        return layout
