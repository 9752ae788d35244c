"""Large batches in about half the bytes. A runner copies each byte that it holds several times."""

import numpy as np
import pyarrow as pa

from ewabeam.core.arrays import empty, to_arrow, to_numpy
from ewabeam.core.keys import coded_text, seem_few

_LEAST_ROWS = 1 << 13
_SAMPLE_ROWS = 1 << 10
_SCHEMA, _BASE = b"ewabeam.unpacked", b"base"
_TEXTS = (pa.string(), pa.large_string())
_NARROW = (np.uint8, np.uint16, np.uint32)


def packed(batch: pa.RecordBatch) -> pa.RecordBatch:
    if len(batch) < _LEAST_ROWS or not batch.num_columns:
        return batch
    columns, notes = zip(*map(_packed, batch.columns), strict=True)
    fields = [pa.field("", c.type, metadata=note) for c, note in zip(columns, notes, strict=True)]
    about = {_SCHEMA: batch.schema.serialize().to_pybytes()}
    return pa.RecordBatch.from_arrays(list(columns), schema=pa.schema(fields, about))


def unpacked(batch: pa.RecordBatch) -> pa.RecordBatch:
    if (saved := (batch.schema.metadata or {}).get(_SCHEMA)) is None:
        return batch
    schema = pa.ipc.read_schema(pa.py_buffer(saved))
    columns = map(_unpacked, batch.columns, batch.schema, schema.types)
    return pa.RecordBatch.from_arrays(list(columns), schema=schema)


def _packed(column: pa.Array) -> tuple[pa.Array, dict[bytes, str]]:
    kind = column.type
    if column.null_count:
        return column, {}
    if kind in _TEXTS and seem_few(column[:_SAMPLE_ROWS], len(column) // 4):
        return coded_text(column), {}
    if kind == pa.int64() or pa.types.is_timestamp(kind):
        numbers = to_numpy(column, np.int64)
        base = int(numbers.min())
        spread = int(numbers.max()) - base
        for narrow in _NARROW:
            if spread <= np.iinfo(narrow).max:
                offsets = np.subtract(
                    numbers, base, out=empty(numbers.shape, narrow), casting="unsafe"
                )
                return to_arrow(offsets), {_BASE: str(base)}
    return column, {}


def _unpacked(column: pa.Array, field: pa.Field, kind: pa.DataType) -> pa.Array:
    if _BASE in (field.metadata or {}):
        offsets = to_numpy(column)
        base = np.int64(int(field.metadata[_BASE]))
        return to_arrow(np.add(offsets, base, out=empty(offsets.shape, np.int64))).view(kind)
    if kind in _TEXTS and column.type != kind:
        return column.dictionary_decode()
    return column
