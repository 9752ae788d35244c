"""The state of many series, and the one way to fold rows into it."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from ewabeam.core import kernel
from ewabeam.core.arrays import Numbers, empty, floats_to_arrow, from_bytes, to_arrow, to_numpy
from ewabeam.core.carrying import carry_over
from ewabeam.core.columns import NEVER, late_column, readings, time_column
from ewabeam.core.fold import Rows, fold_rows
from ewabeam.core.keys import KeyIndex, key_bytes, key_parts
from ewabeam.core.ordering import is_rising, is_sorted
from ewabeam.core.plan import plan_for
from ewabeam.options import Options

# Given keys that are new to a table, yields (key, record) for those that were saved earlier.
Seed: TypeAlias = Callable[[list[bytes]], Iterable[tuple[bytes, bytes]]]

_NO_TIMES = np.empty(0, np.int64)
_WORDS_AT_ONCE = 1 << 20


class Folded(NamedTuple):
    batch: pa.RecordBatch  # the rows with their stats, less the dropped duplicates
    late: Numbers | None  # which of them were late and so have null stats; None if none was
    ties: int  # rows at the same time as their key's row before
    duplicates: int  # the ties that were dropped

    def late_flags(self) -> Numbers:
        return np.zeros(len(self.batch), np.bool_) if self.late is None else self.late

    def with_late(self, name: str) -> pa.RecordBatch:
        return self.batch.append_column(name, to_arrow(self.late_flags()))

    def marked(self) -> pa.RecordBatch:
        """The batch with the user's `late` column last."""
        name, flags = late_column(self.batch, self.late_flags())
        others = [i for i, other in enumerate(self.batch.schema.names) if other != name]
        return self.batch.select(others).append_column(name, flags)


class Stats(NamedTuple):
    """The kernel's results for some rows, before they become Arrow columns."""

    numbers: Numbers  # one row for each output column
    late: Numbers | None
    dropped: Numbers | None
    ties: int


def stat_fields(options: Options) -> list[pa.Field]:
    return [
        pa.field(output.name, pa.int64() if output.stat == "count" else pa.float64())
        for output in options.outputs
    ]


def stat_columns(options: Options, stats: Stats) -> list[pa.Array]:
    columns = []
    for output, numbers in zip(options.outputs, stats.numbers, strict=True):
        if output.stat == "count":
            columns.append(to_arrow(numbers.view(np.int64), stats.late))
            continue
        if stats.late is not None:
            numbers[stats.late] = np.nan
        columns.append(floats_to_arrow(numbers))
    return columns


class SeriesTable:
    """One record for each key: its `(v_t, t)` and their companions."""

    def __init__(self, options: Options, seed: Seed | None = None) -> None:
        self.options = options
        self.seed = seed
        self._index = KeyIndex()
        self._records = np.empty((0, len(plan_for(options).blank)), np.int64)

    def __len__(self) -> int:
        return len(self._index)

    @property
    def records(self) -> Numbers:
        return self._records[: len(self)]

    def keys(self) -> pa.Array:
        return self._index.keys()

    def add(self, keys: pa.Array | list[bytes], records: Numbers) -> None:
        """Put in saved records."""
        slots = self._slots(from_bytes(keys) if isinstance(keys, list) else keys)
        self._records[slots] = records

    def slots(self, batch: pa.RecordBatch | pa.Table) -> Numbers:
        """Where each row's key stands in `records`. New keys are seeded or start blank."""
        before = len(self)
        slots = self._slots(key_bytes(batch, self.options.key))
        if self.seed and len(self) > before and (saved := dict(self.seed(self._since(before)))):
            records = np.frombuffer(b"".join(saved.values()), "<i8")
            self.add(list(saved), records.reshape(len(saved), -1))
        return slots

    def fold(self, batch: pa.RecordBatch) -> Folded:
        """Fold the rows in the order given. Their keys and times must not be null."""
        stats = self.fold_slots(self.slots(batch), batch)
        fields = [*batch.schema, *stat_fields(self.options)]
        batch = pa.RecordBatch.from_arrays(
            batch.columns + stat_columns(self.options, stats),
            schema=pa.schema(fields, batch.schema.metadata),
        )
        if stats.dropped is None:
            return Folded(batch, stats.late, stats.ties, 0)
        kept = ~stats.dropped
        late = None if stats.late is None else stats.late[kept]
        return Folded(batch.filter(to_arrow(kept)), late, stats.ties, stats.ties)

    def fold_slots(
        self, slots: Numbers, batch: pa.RecordBatch, out: Numbers | None = None
    ) -> Stats:
        """`fold` for a caller that has the slots already. They are overwritten."""
        out = self.room_for(len(slots)) if out is None else out
        times, late, ties, dropped = _NO_TIMES, 0, 0, 0
        if (column := time_column(batch, self.options)) is not None:
            times = to_numpy(column, np.int64)
            late, ties, dropped = self._admit(slots, times)
        inputs = {name: readings(batch, name) for name in self.options.numeric_inputs}
        fit = slots >= 0 if late or dropped else None
        fold_rows(plan_for(self.options), self._records, Rows(slots, times, inputs), out, fit)
        return Stats(
            out,
            slots == kernel.LATE if late else None,
            slots == kernel.DUPLICATE if dropped else None,
            ties,
        )

    def _admit(self, slots: Numbers, times: Numbers) -> tuple[int, int, int]:
        if len(self) == 1 and len(times) and times[0] > self._records[0, 0] and is_rising(times):
            self._records[0, 0] = times[-1]
            return 0, 0, 0
        if self.options.duplicates == "last":
            return kernel.admit_last(slots, times, self._records, np.full(len(self), -1))
        return kernel.admit(slots, times, self._records, self.options.duplicates == "first")

    def room_for(self, rows: int) -> Numbers:
        return empty((len(self.options.outputs), rows), np.float64)

    def restore(self, records: Numbers) -> None:
        """Go back to an earlier copy of `records`, and forget the keys that came since."""
        keys, self._index = self.keys()[: len(records)], KeyIndex()
        self.add(keys, records)

    def in_order(self, slots: Numbers, times: Numbers) -> bool:
        """Whether these rows could be folded as they stand, with none of them late."""
        if len(slots) < len(self) and is_sorted(times):
            return bool((times >= self._records[slots, 0]).all())
        return kernel.in_order(slots, times, self.records[:, 0].copy())

    def current(self, keys: pa.Array | None = None) -> pa.RecordBatch:
        """Each key with its last time and the stats that a missing reading would then show.

        Of the given `keys`, one that has no record shows those of a new key.
        """
        options, plan = self.options, plan_for(replace(self.options, decay_missing=False))
        slots = np.arange(len(self)) if keys is None else self._index.find(keys)
        last, numbers = np.empty(len(slots), np.int64), self.room_for(len(slots))
        at_once = max(_WORDS_AT_ONCE // len(plan.blank), 1)
        for block in (slice(start, start + at_once) for start in range(0, len(slots), at_once)):
            some = slots[block]
            records = np.tile(plan.blank, (len(some), 1))  # a copy, which the fold may change
            records[some >= 0] = self._records[some[some >= 0]]
            last[block] = records[:, 0]
            nothing = dict.fromkeys(options.numeric_inputs, np.full(len(some), np.nan))
            times = last[block] if options.time else _NO_TIMES
            rows = Rows(np.arange(len(some), dtype=np.int32), times, nothing)
            fold_rows(plan, records, rows, numbers[:, block])
        plain = (self.keys() if keys is None else keys.cast(pa.large_binary())).to_pylist()
        parts = list(map(key_parts, plain))
        columns = {
            name: from_bytes([key[i].encode() for key in parts]).cast(pa.string())
            for i, name in enumerate(options.key)
        }
        if options.time is not None:
            columns[options.time] = to_arrow(last, last == NEVER).view(pa.timestamp("ns", "UTC"))
        stats = stat_columns(options, Stats(numbers, None, None, 0))
        columns |= {out.name: column for out, column in zip(options.outputs, stats, strict=True)}
        return pa.RecordBatch.from_arrays(list(columns.values()), list(columns))

    def continued(self, options: Options) -> "SeriesTable":
        """A table that goes on from this one under other options."""
        table = SeriesTable(options)
        table.add(self.keys(), carry_over(self.records, self.options, options))
        return table

    def _since(self, slot: int) -> list[bytes]:
        keys: list[bytes] = self.keys()[slot:].to_pylist()
        return keys

    def _slots(self, keys: pa.Array) -> Numbers:
        before = len(self)
        slots = self._index.slots(keys)
        if len(self) == before:
            return slots
        if len(self) > len(self._records):
            grown = empty((max(len(self), 2 * before), self._records.shape[1]), np.int64)
            grown[:before] = self._records[:before]
            self._records = grown
        self._records[before : len(self)] = plan_for(self.options).blank
        return slots
