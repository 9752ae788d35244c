"""Writing Parquet. Threads encode the columns of each row group side by side."""

import base64
from contextlib import closing
from functools import partial
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ewabeam.core.arrays import one_array, to_numpy
from ewabeam.core.columns import visible
from ewabeam.core.dictionaries import compact
from ewabeam.core.threads import MOST_IN_A_STAGE, Pending
from ewabeam.options import Options, is_hidden
from ewabeam_jobs.formats.parquet_joining import JoinedFile

_GROUP_ROWS = 1 << 20
_GROUP_BYTES = 48 << 20
_PART_BYTES = 1 << 20  # less is not worth a thread
_SAMPLE_ROWS = 1 << 16


class ParquetWriter:
    """Chooses each column's encoding for speed and size from a sample.

    It looks again at the 2nd, 4th, 8th... row group, since a key's first averages are untypical.
    """

    def __init__(self, file: IO[bytes], schema: pa.Schema, options: Options, *_: object) -> None:
        self._options = options
        # The input's metadata, such as pandas', would describe other columns than these.
        self._schema = pa.schema([field for field in schema if not is_hidden(field.name)])
        self._file = JoinedFile(file, self._blank_file())
        self._settings: dict[str, Any] = {}
        self._encoding = Pending[tuple[pa.Buffer, bool]]()
        self._held: list[pa.RecordBatch] = []
        self._rows = self._size = self._groups = 0
        self._is_closed = False

    def write(self, batch: pa.RecordBatch) -> None:
        if not len(batch):  # its dictionaries alone must not fill a group
            return
        self._held.append(batch := visible(batch))
        self._rows += len(batch)
        self._size += batch.nbytes
        if self._rows >= _GROUP_ROWS or self._size >= _GROUP_BYTES:
            self._start_group()

    def close(self) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        with closing(self._encoding):
            if self._rows:
                self._start_group()
            self._write_encoded(leave=0)
        self._file.finish()

    def _start_group(self) -> None:
        table = pa.Table.from_batches(self._held, self._schema)
        width = table.num_columns
        parts = min(width, MOST_IN_A_STAGE, self._size // _PART_BYTES + 1)
        self._held, self._rows, self._size = [], 0, 0
        self._groups += 1
        if self._groups.bit_count() == 1:
            self._settings = _settings(_unified(table[-_SAMPLE_ROWS:]), self._options)
        encode = partial(_encoded, self._settings)
        for part in range(parts):
            columns = range(width * part // parts, width * (part + 1) // parts)
            self._encoding.start(encode, (table.select(columns), columns.stop == width))
        self._write_encoded(leave=max(parts, 2 * self._encoding.threads))

    def _write_encoded(self, leave: int) -> None:
        for part, ends_group in self._encoding.results(leave):
            self._file.add(part, ends_group)

    def _blank_file(self) -> pa.Buffer:
        sink = pa.BufferOutputStream()
        with pq.ParquetWriter(sink, self._schema, store_schema=False) as writer:
            writer.add_key_value_metadata({"ARROW:schema": self._declared_schema()})
        return sink.getvalue()

    def _declared_schema(self) -> bytes:
        """The types that readers give back. A key is a dictionary here only for speed."""
        fields = [
            field.with_type(field.type.value_type)
            if field.name in self._options.key and pa.types.is_dictionary(field.type)
            else field
            for field in self._schema
        ]
        return base64.b64encode(pa.schema(fields).serialize())


def _encoded(settings: dict[str, Any], part: tuple[pa.Table, bool]) -> tuple[pa.Buffer, bool]:
    (table, ends_group), sink = part, pa.BufferOutputStream()
    with pq.ParquetWriter(sink, table.schema, store_schema=False, **settings) as writer:
        writer.write_table(_unified(table), row_group_size=len(table))
    return sink.getvalue(), ends_group


def _unified(table: pa.Table) -> pa.Table:
    """With one dictionary for the group Arrow copies the codes; with several it gives them up."""
    columns = [
        compact(one_array(column)) if pa.types.is_dictionary(column.type) else column
        for column in table.columns
    ]
    return pa.Table.from_arrays(columns, schema=table.schema)


def _settings(sample: pa.Table, options: Options) -> dict[str, Any]:
    if any(pa.types.is_nested(field.type) for field in sample.schema):
        return {"compression": "zstd"}  # settings by column would need each leaf's path
    dictionary, encoding, compression = [], {}, {}
    for name, column in zip(sample.column_names, sample.columns, strict=True):
        kind, compression[name] = column.type, "zstd"
        if pa.types.is_integer(kind) and _jumps(column) and _repeats(column):
            dictionary.append(name)
        elif pa.types.is_integer(kind) or pa.types.is_timestamp(kind) or pa.types.is_date(kind):
            encoding[name] = "DELTA_BINARY_PACKED"
        elif kind == pa.float64() and not _repeats(column):
            compression[name] = "snappy" if _shrinks(column) else "none"
        elif kind != pa.string() or _repeats(column):
            dictionary.append(name)
    return {
        "use_dictionary": dictionary,
        "column_encoding": encoding,
        "compression": compression,
        "write_statistics": [options.time] if options.time in sample.column_names else False,
        "write_batch_size": 1 << 14,
        "max_rows_per_page": 1 << 16,
    }


def _jumps(column: pa.ChunkedArray) -> bool:
    """Whether it often steps back, as the counts of interleaved keys do."""
    steps_back = pc.sum(pc.less(column[1:], column[:-1]), min_count=0).as_py()
    return bool(10 * steps_back > len(column))


def _repeats(column: pa.ChunkedArray) -> bool:
    if column.type not in (pa.float64(), pa.int64()):
        return bool(2 * len(column.unique()) <= len(column))
    words = np.sort(to_numpy(one_array(column.drop_null()), np.int64))  # far quicker than hashing
    return bool(2 * (np.count_nonzero(words[1:] != words[:-1]) + 1) <= len(column))


def _shrinks(column: pa.ChunkedArray) -> bool:
    """Floats of full precision do not, and trying costs half as much again as writing them."""
    numbers = to_numpy(one_array(column.drop_null()), np.float64)
    return bool(len(pa.compress(numbers, "snappy")) < 0.99 * numbers.nbytes)
