"""Reading Parquet."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice

import pyarrow as pa
import pyarrow.parquet as pq

from ewabeam_jobs.formats import limits
from ewabeam_jobs.formats.columns import conformed
from ewabeam_jobs.formats.files import InputFile, blaming, open_file
from ewabeam_jobs.formats.rows import Cells
from ewabeam_jobs.formats.tables import Run, Table, Task, parquet_footer
from ewabeam_jobs.formats.texts import folded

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

    def tasks(self, run: Run | None, coded: Sequence[str], only: Sequence[str]) -> Iterator[Task]:
        for groups, before in [run] if run else self.runs():
            cells = self.cells(groups, before, coded, only)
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
        only: Sequence[str] = (),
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
            needed = _needed(reader.schema_arrow, only) if only else None
            batches = reader.iter_batches(size, groups, needed, use_threads=False)
            if flat := [n for n in self._int96 if n in (needed or reader.schema_arrow.names)]:
                fine = pq.ParquetFile(stream, metadata=footer, pre_buffer=False)
                nanos = fine.iter_batches(size, groups, flat, use_threads=False)
                batches = map(_with_nanoseconds, batches, nanos)
            for batch in batches:
                yield self.numbered(batch, before, file.size * batch.num_rows // footer.num_rows)
                before += batch.num_rows


def _needed(schema: pa.Schema, names: Sequence[str]) -> list[str] | None:
    """Leaves out the plain columns that are not named. A nested one may hold a dotted name."""
    wanted = set(map(folded, names))
    needed = [f.name for f in schema if folded(f.name) in wanted or pa.types.is_nested(f.type)]
    return needed if 0 < len(set(needed)) == len(needed) < len(schema) else None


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
