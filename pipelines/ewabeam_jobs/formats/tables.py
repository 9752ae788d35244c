"""Parquet and Arrow IPC files as batches of a size that suits the fold."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ewabeam.errors import DataError
from ewabeam_jobs.formats import limits
from ewabeam_jobs.formats.files import InputFile, blaming, open_file
from ewabeam_jobs.formats.rows import Cells
from ewabeam_jobs.formats.texts import folded

_SHORT_TEXT_BYTES = 128


def parquet_footer(path: str) -> pq.FileMetaData:
    with blaming(path), open_file(path) as stream:
        return pq.read_metadata(stream)


def batch_rows(footer: pq.FileMetaData) -> int:
    if not footer.num_rows:
        return 1
    first = footer.row_group(0)
    row_bytes = max(8 * footer.num_columns, first.total_byte_size // max(first.num_rows, 1))
    return max(1, min(limits.BATCH_ROWS, limits.BATCH_BYTES // int(row_bytes)))


def row_group_runs(footer: pq.FileMetaData) -> Iterator[tuple[range, int]]:
    """Runs of row groups that fill about a batch, each with the number of rows before it."""
    first = before = rows = 0
    wanted = batch_rows(footer) // 2
    for group in range(footer.num_row_groups):
        rows += footer.row_group(group).num_rows
        if rows >= wanted or group == footer.num_row_groups - 1:
            yield range(first, group + 1), before
            first, before, rows = group + 1, before + rows, 0


def parquet_cells(
    file: InputFile,
    groups: range | None = None,
    before: int = 0,
    coded: Sequence[str] = (),
    footer: pq.FileMetaData | None = None,
    most_rows: int = limits.BATCH_ROWS,
) -> Iterator[Cells]:
    """`coded` names the text columns to leave dictionary-encoded, where Parquet stores them so."""
    with blaming(file.path), open_file(file.path) as stream:
        open_reader = partial(
            pq.ParquetFile,
            stream,
            buffer_size=limits.MIB if file.size > limits.MIB else 0,
            pre_buffer=False,
            page_checksum_verification=True,
        )
        reader = open_reader(metadata=footer)
        footer = reader.metadata
        limits.check_columns(footer.num_columns, file.path)
        if names := _well_coded(footer, groups.start if groups else 0, coded):
            reader = open_reader(metadata=footer, read_dictionary=names)
        size = min(most_rows, batch_rows(footer))
        for batch in (
            reader.iter_batches(size, groups, use_threads=False) if footer.num_rows else ()
        ):
            yield _cells(batch, file, before, file.size * batch.num_rows // footer.num_rows)
            before += batch.num_rows


def _well_coded(footer: pq.FileMetaData, group: int, coded: Sequence[str]) -> list[str]:
    wanted = set(map(folded, coded))
    return [
        name
        for place, name in enumerate(footer.schema.names if wanted and footer.num_rows else ())
        if folded(name) in wanted and _codes_pay(footer.row_group(group).column(place))
    ]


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


def arrow_cells(file: InputFile) -> Iterator[Cells]:
    with blaming(file.path), open_file(file.path) as stream:
        before = counted = 0
        for whole in _ipc_batches(stream, file.path):
            limits.check_columns(len(whole.schema.names), file.path)
            whole.validate(full=True)  # the format itself checks no offset
            for start in range(0, whole.num_rows, limits.BATCH_ROWS):
                batch = whole.slice(start, limits.BATCH_ROWS)
                size = min(batch.nbytes, file.size - counted)
                yield _cells(batch, file, before, size)
                before, counted = before + batch.num_rows, counted + size


def _ipc_batches(stream: Any, path: str) -> Iterator[pa.RecordBatch]:
    is_file = stream.read(6) == b"ARROW1"
    stream.seek(0)
    try:
        if is_file:
            reader = pa.ipc.open_file(stream)
            yield from map(reader.get_batch, range(reader.num_record_batches))
        else:
            yield from pa.ipc.open_stream(stream)
    except MemoryError as error:  # Arrow allocates whatever length the file states
        raise DataError(
            f"{path} is damaged, or holds a batch that is too large to load: {error}"
        ) from None


def _cells(batch: pa.RecordBatch, file: InputFile, before: int, size: int) -> Cells:
    numbers = range(before + 1, before + 1 + batch.num_rows)
    return Cells(batch, file.path, numbers, unit="row", bytes_read=size)
