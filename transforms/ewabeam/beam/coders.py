"""Coders for what crosses a shuffle or rests in keyed state. All of it is Arrow IPC."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from apache_beam import coders, typehints

from ewabeam.beam.packing import packed, unpacked
from ewabeam.core.arrays import Numbers, to_arrow, to_mask, to_numpy
from ewabeam.core.dictionaries import compact
from ewabeam.core.series import Folded, SeriesTable
from ewabeam.errors import StateError
from ewabeam.options import Options

_RECORDS_VERSION = 2  # 1 had all of a bucket in one page


def to_bytes(batch: pa.RecordBatch) -> bytes:
    """Unlike pickle, IPC leaves out the rest of the buffer that a slice points into."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(pa.record_batch(list(map(compact, batch.columns)), schema=batch.schema))
    encoded: bytes = sink.getvalue().to_pybytes()
    return encoded


def from_bytes(encoded: bytes) -> pa.RecordBatch:
    return pa.ipc.open_stream(encoded).read_next_batch()


@dataclass(frozen=True)
class Parcel:
    """Rows on their way to their bucket. A type of our own, so that its coder is ours alone."""

    batch: pa.RecordBatch


BUCKETED = typehints.Tuple[int, Parcel]


class BatchCoder(coders.Coder):
    def encode(self, value: pa.RecordBatch) -> bytes:
        return to_bytes(packed(value))

    def decode(self, encoded: bytes) -> pa.RecordBatch:
        return unpacked(from_bytes(encoded))


class ParcelCoder(coders.Coder):
    def encode(self, value: Parcel) -> bytes:
        return BatchCoder().encode(value.batch)

    def decode(self, encoded: bytes) -> Parcel:
        return Parcel(BatchCoder().decode(encoded))

    def estimate_size(self, value: Parcel) -> int:
        return int(value.batch.nbytes)

    def to_type_hint(self) -> Any:
        return Parcel


class FoldedCoder(coders.Coder):
    def encode(self, value: Folded) -> bytes:
        counts = np.array([value.ties, value.duplicates], "<i8").tobytes()
        return counts + to_bytes(value.with_late("__late__"))

    def decode(self, encoded: bytes) -> Folded:
        batch = from_bytes(encoded[16:])
        late = to_mask(batch.column("__late__"))
        counts = np.frombuffer(encoded, "<i8", 2).tolist()
        return Folded(batch.drop_columns("__late__"), late if late.any() else None, *counts)

    def estimate_size(self, value: Folded) -> int:
        return int(value.batch.nbytes)

    def to_type_hint(self) -> Any:
        return Folded


def records_page(table: SeriesTable, slots: Numbers) -> pa.RecordBatch:
    """Some keys' records with the options that made them, as a runner's checkpoints keep them."""
    words = to_arrow(table.records[slots].ravel())
    records = pa.FixedSizeListArray.from_arrays(words, table.records.shape[1])
    about = {"version": str(_RECORDS_VERSION), "options": json.dumps(table.options.arguments())}
    columns = {"key": table.keys().take(to_arrow(slots)), "record": records}
    return pa.record_batch(columns, metadata=about)


def table_of(pages: list[pa.RecordBatch]) -> SeriesTable:
    """A key's last record counts."""
    about = pages[0].schema.metadata
    if int(about[b"version"]) > _RECORDS_VERSION:
        raise StateError("the runner's state was saved by a newer release: upgrade ewabeam")
    table = SeriesTable(Options.of(**json.loads(about[b"options"])))
    for page in pages:
        words = to_numpy(page.column("record").flatten(), np.int64)
        table.add(page.column("key"), words.reshape(-1, table.records.shape[1]))
    return table


class RecordsCoder(coders.Coder):
    def encode(self, value: SeriesTable) -> bytes:
        return to_bytes(records_page(value, np.arange(len(value))))

    def decode(self, encoded: bytes) -> SeriesTable:
        return table_of([from_bytes(encoded)])


coders.registry.register_coder(Parcel, ParcelCoder)
coders.registry.register_coder(Folded, FoldedCoder)
