"""Reading and writing Parquet."""

import base64
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ewabeam.core.arrays import one_array, to_numpy
from ewabeam.core.columns import visible
from ewabeam.core.dictionaries import compact
from ewabeam.options import Options, is_hidden
from ewabeam_jobs.formats import limits
from ewabeam_jobs.formats.columns import conformed
from ewabeam_jobs.formats.files import InputFile, blaming, open_file
from ewabeam_jobs.formats.rows import Cells
from ewabeam_jobs.formats.tables import Run, Table, Task, parquet_footer
from ewabeam_jobs.formats.texts import folded

_GROUP_ROWS = 1 << 20
_GROUP_BYTES = 48 << 20
_SAMPLE_ROWS = 1 << 16
_SHORT_TEXT_BYTES = 128


class ParquetTable(Table):
    def __init__(self, file: InputFile) -> None:
        super().__init__(file)
        self._footer = footer = parquet_footer(file.path)
        limits.check_columns(footer.num_columns, file.path)
        self._groups = [footer.row_group(index) for index in range(footer.num_row_groups)]
        widths = (group.total_byte_size // max(group.num_rows, 1) for group in self._groups)
        row_bytes = max(8 * footer.num_columns, next(widths, 0), 1)
        leaves = map(footer.schema.column, range(footer.num_columns))
        self._int96 = [leaf.path for leaf in leaves if leaf.physical_type == "INT96"]
        self._batch_rows = max(1, min(limits.BATCH_ROWS, limits.BATCH_BYTES // row_bytes))

    def runs(self) -> list[Run]:
        """Each fills about a batch."""
        runs, first, before, rows = [], 0, 0, 0
        for end, group in enumerate(self._groups, 1):
            rows += group.num_rows
            if rows >= self._batch_rows // 2 or end == len(self._groups):
                runs.append(Run(range(first, end), before))
                first, before, rows = end, before + rows, 0
        return runs

    def tasks(self, run: Run | None, coded: Sequence[str]) -> Iterator[Task]:
        for groups, before in [run] if run else self.runs():
            cells = self.cells(groups, before, coded)
            if sum(self._groups[index].num_rows for index in groups or ()) <= 3 * self._batch_rows:
                yield partial(list, cells)
            else:  # too much to hold at once, so it is decoded here, batch by batch
                yield from (partial(list, [part]) for part in cells)

    def sample(self, rows: int) -> list[Cells]:
        parts = list(islice(self.cells(most_rows=rows), 1))
        if self._footer.num_rows > rows and (last := len(self._groups) - 1):
            parts += islice(self.cells(range(last, last + 1), most_rows=1024), 1)
        return parts

    def schema(self) -> pa.Schema | None:
        if self._int96:
            return super().schema()
        return self._footer.schema.to_arrow_schema() if self._footer.num_rows else None

    def cells(
        self,
        groups: range | None = None,
        before: int = 0,
        coded: Sequence[str] = (),
        most_rows: int = limits.BATCH_ROWS,
    ) -> Iterator[Cells]:
        file, footer = self.file, self._footer
        if not footer.num_rows:
            return
        first, wanted = self._groups[groups.start if groups else 0], set(map(folded, coded))
        with blaming(file.path), open_file(file.path) as stream:
            reader = pq.ParquetFile(
                stream,
                metadata=footer,
                read_dictionary=[
                    name
                    for place, name in enumerate(footer.schema.names)
                    if folded(name) in wanted and _codes_pay(first.column(place))
                ],
                buffer_size=limits.MIB if file.size > limits.MIB else 0,
                pre_buffer=False,
                page_checksum_verification=True,
                coerce_int96_timestamp_unit="us",  # nanoseconds hold only 1678 to 2261
            )
            size = min(most_rows, self._batch_rows)
            batches = reader.iter_batches(size, groups, use_threads=False)
            if flat := [name for name in self._int96 if name in reader.schema_arrow.names]:
                fine = pq.ParquetFile(stream, metadata=footer, pre_buffer=False)
                nanos = fine.iter_batches(size, groups, flat, use_threads=False)
                batches = map(_with_nanoseconds, batches, nanos)
            for batch in batches:
                yield self.numbered(batch, before, file.size * batch.num_rows // footer.num_rows)
                before += batch.num_rows


def _with_nanoseconds(batch: pa.RecordBatch, fine: pa.RecordBatch) -> pa.RecordBatch:
    """Takes a column from `fine` where that adds digits, and no time has wrapped around."""
    for field, nanos in zip(fine.schema, fine.columns, strict=True):
        micros, cut = conformed(nanos, batch.schema.field(field.name), "")
        if len(cut) and micros.equals(batch.column(field.name)):
            batch = batch.set_column(batch.schema.get_field_index(field.name), field, nanos)
    return batch


def _codes_pay(chunk: pq.ColumnChunkMetaData) -> bool:
    """Arrow is slow to read a large dictionary, but long texts must not be spelled out each row."""
    if not chunk.dictionary_page_offset or not (rows := chunk.num_values):
        return False
    dictionary_bytes = chunk.data_page_offset - chunk.dictionary_page_offset
    if dictionary_bytes < rows and chunk.total_uncompressed_size < 6 * rows:
        return True
    code_bits = 8 * (chunk.total_compressed_size - dictionary_bytes) / rows
    least_texts = min(2 ** min(code_bits, 32), rows) / 2
    return bool(chunk.total_uncompressed_size > _SHORT_TEXT_BYTES * least_texts)


class ParquetWriter:
    """Chooses each column's encoding for speed and size from its first rows."""

    def __init__(self, file: IO[bytes], schema: pa.Schema, options: Options, *_: object) -> None:
        self._file, self._options = file, options
        # The input's metadata, such as pandas', would describe other columns than these.
        self._schema = pa.schema([field for field in schema if not is_hidden(field.name)])
        self._writer: pq.ParquetWriter | None = None
        self._held: list[pa.RecordBatch] = []
        self._rows = self._size = 0

    def write(self, batch: pa.RecordBatch) -> None:
        self._held.append(batch := visible(batch))
        self._rows += len(batch)
        self._size += batch.nbytes
        if self._rows >= _GROUP_ROWS or self._size >= _GROUP_BYTES:
            self._write_group()

    def close(self) -> None:
        try:
            if self._held or self._writer is None:
                self._write_group()
        finally:
            if self._writer is not None:
                self._writer.close()

    def _write_group(self) -> None:
        table = pa.Table.from_batches(self._held, self._schema)
        self._held, self._rows, self._size = [], 0, 0
        # With one dictionary for the group Arrow copies the codes; with several it gives them up.
        columns = [
            compact(one_array(column)) if pa.types.is_dictionary(column.type) else column
            for column in table.columns
        ]
        table = pa.Table.from_arrays(columns, schema=self._schema)
        if self._writer is None:
            settings = _settings(table[:_SAMPLE_ROWS], self._options)
            self._writer = pq.ParquetWriter(
                self._file, self._schema, store_schema=False, **settings
            )
            self._writer.add_key_value_metadata({"ARROW:schema": self._declared_schema()})
        if len(table):
            self._writer.write_table(table, row_group_size=len(table))

    def _declared_schema(self) -> bytes:
        """The types that readers give back. A key is a dictionary here only for speed."""
        fields = [
            field.with_type(field.type.value_type)
            if field.name in self._options.key and pa.types.is_dictionary(field.type)
            else field
            for field in self._schema
        ]
        return base64.b64encode(pa.schema(fields).serialize())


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
        "max_rows_per_page": 1 << 17,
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
