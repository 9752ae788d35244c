"""Coders for what crosses a shuffle or rests in keyed state. All of it is Arrow IPC."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from apache_beam import coders, typehints

from ewabeam.beam.packing import packed, unpacked
from ewabeam.core.arrays import to_arrow, to_mask, to_numpy
from ewabeam.core.dictionaries import compact
from ewabeam.core.series import Folded, SeriesTable
from ewabeam.errors import StateError
from ewabeam.options import Options

_RECORDS_VERSION = 1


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


class RecordsCoder(coders.Coder):
    """A bucket's records with the options that made them, as a runner's checkpoints keep them."""

    def encode(self, value: SeriesTable) -> bytes:
        words = to_arrow(value.records.ravel())
        records = pa.FixedSizeListArray.from_arrays(words, value.records.shape[1])
        about = {"version": str(_RECORDS_VERSION), "options": json.dumps(value.options.arguments())}
        return to_bytes(pa.record_batch({"key": value.keys(), "record": records}, metadata=about))

    def decode(self, encoded: bytes) -> SeriesTable:
        batch = from_bytes(encoded)
        about = batch.schema.metadata
        if int(about[b"version"]) > _RECORDS_VERSION:
            raise StateError("the runner's state was saved by a newer release: upgrade ewabeam")
        table = SeriesTable(Options.of(**json.loads(about[b"options"])))
        words = to_numpy(batch.column("record").values, np.int64)
        table.add(batch.column("key"), words.reshape(-1, table.records.shape[1]))
        return table


coders.registry.register_coder(Parcel, ParcelCoder)
coders.registry.register_coder(Folded, FoldedCoder)
