"""Writes rows as a table's Parquet files, each within one partition."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ewabeam.core.arrays import Numbers, to_arrow, to_numpy
from ewabeam.core.columns import TIME
from ewabeam.errors import UsageError
from ewabeam.options import Options
from ewabeam.state.records import TableFile
from ewabeam_jobs.connectors.delta.columns import cast_to
from ewabeam_jobs.formats.options import DAY
from ewabeam_jobs.formats.texts import folded
from ewabeam_jobs.writing import open_writer

_FILE_ROWS = 1 << 24
# Rows may come in any order of partitions, so they are gathered: small files are slow to read.
_HELD_BYTES = 192 << 20


class Partitioning(NamedTuple):
    """By the day or the month of a row's time, in UTC."""

    by: str
    column: str

    @classmethod
    def of(cls, by: str | None, rows: pa.Schema, known: list[str]) -> "Partitioning | None":
        """`known` are the partition columns of the table, if it is there."""
        if by is None:
            return None
        spellings = (by, f"partition_{by}")
        free = [name for name in spellings if name not in map(folded, rows.names)]
        if not free:
            raise UsageError(f"--partition-by {by} needs the column name {by}, which is taken")
        return cls(by, next((name for name in spellings if name in known), free[0]))

    @property
    def field(self) -> pa.Field:
        return pa.field(self.column, pa.date32() if self.by == "day" else pa.string())

    def periods(self, batch: pa.RecordBatch | pa.Table) -> Numbers:
        days: Numbers = (to_numpy(batch.column(TIME), np.int64) // DAY).view("datetime64[D]")
        if self.by == "day":
            return days
        first = days.min()  # a table, as the calendar is slow to ask for each row
        calendar = np.arange(first, days.max() + 1).astype("datetime64[M]")
        months: Numbers = calendar[(days - first).view("i8")]
        return months

    def split(self, batch: pa.RecordBatch) -> Iterator[tuple[str, pa.RecordBatch]]:
        unit = "datetime64[D]" if self.by == "day" else "datetime64[M]"
        times = to_numpy(batch.column(TIME), np.int64)
        first, last = (
            (np.array([times.min(), times.max()]) // DAY).view("datetime64[D]").astype(unit)
        )
        if first == last:
            yield str(first), batch
            return
        periods = self.periods(batch).view(np.int64)
        if (periods[1:] < periods[:-1]).any():
            order = np.argsort(periods, kind="stable")
            batch, periods = batch.take(to_arrow(order)), periods[order]
        starts = [0, *(np.flatnonzero(periods[1:] != periods[:-1]) + 1).tolist()]
        for start, end in zip(starts, [*starts[1:], len(batch)], strict=True):
            yield str(periods[start].astype(unit)), batch[start:end]


class DataFiles:
    """`new_file` gives an unused name in the table, and where to write that file for now."""

    def __init__(
        self,
        new_file: Callable[[], tuple[str, Path]],
        schema: pa.Schema,
        options: Options,
        partitioning: Partitioning | None,
    ) -> None:
        self.written: list[TableFile] = []
        self._new_file, self._options, self._partitioning = new_file, options, partitioning
        self._schema = schema
        self._open: tuple[ExitStack, TableFile, Path] | None = None
        self._held: dict[str, list[pa.RecordBatch]] = {}
        self._sizes: dict[str, int] = {}
        self._rows, self._furthest = 0, ""

    def write(self, batch: pa.RecordBatch) -> None:
        if not len(batch):
            return
        if self._partitioning is None:
            self.write_into(None, batch)
            return
        row_bytes = batch.nbytes / len(batch)
        for partition, rows in self._partitioning.split(batch):
            self._held.setdefault(partition, []).append(rows)
            self._sizes[partition] = self._sizes.get(partition, 0) + int(row_bytes * len(rows))
        if self._open and (current := self._open[1].partition) in self._held:
            self._release(str(current))
        if len(self._held) == 1 and min(self._held) > self._furthest:  # as rows in time order come
            self._furthest = min(self._held)
            self._release_all()
        if sum(self._sizes.values()) > _HELD_BYTES:
            self._release_all()

    def write_into(self, partition: str | None, batch: pa.RecordBatch) -> None:
        if not self._open or self._open[1].partition != partition or self._rows >= _FILE_ROWS:
            self.end_file()
            self._start_file(partition)
        self._writer.write(cast_to(batch, self._schema))
        self._rows += len(batch)

    def close(self) -> None:
        try:
            self._release_all()
        finally:
            self.end_file()

    def end_file(self) -> None:
        if self._open:
            (closing, file, draft), self._open = self._open, None
            closing.close()
            self.written.append(file._replace(size=draft.stat().st_size, rows=self._rows))

    def _release_all(self) -> None:
        for partition in sorted(self._held):
            self._release(partition)

    def _release(self, partition: str) -> None:
        del self._sizes[partition]
        for batch in self._held.pop(partition):
            self.write_into(partition, batch)

    def _start_file(self, partition: str | None) -> None:
        name, draft = self._new_file()
        if self._partitioning:
            name = f"{self._partitioning.column}={partition}/{name}"
        self._open, self._rows = (
            (closing := ExitStack(), TableFile(name, 0, 0, partition), draft),
            0,
        )
        file = closing.enter_context(pa.OSFile(str(draft), "wb"))
        self._writer = open_writer("parquet", file, self._schema, self._options)
        closing.callback(self._writer.close)
