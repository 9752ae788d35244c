"""One Parquet file from many small ones, which threads can encode apart.

Arrow's writer uses one thread. But pages do not know where they stand: only the footer holds
offsets. The numbers below are those of the fields in the format's `parquet.thrift`.
"""

from typing import IO

import pyarrow as pa

from ewabeam_jobs.formats import thrift
from ewabeam_jobs.formats.thrift import I64, Struct, Value, Wanted

_MAGIC = b"PAR1"
_FILE_ROWS, _FILE_GROUPS = 3, 4
_GROUP_COLUMNS, _GROUP_SIZE, _GROUP_ROWS, _GROUP_OFFSET, _GROUP_PACKED_SIZE = 1, 2, 3, 5, 6
_CHUNK_OFFSET, _CHUNK_METADATA = 2, 3
_PAGE_OFFSETS = (9, 10, 11)  # of a chunk's first data, index and dictionary pages
_OF_A_CHUNK: Wanted = {_CHUNK_OFFSET: {}, _CHUNK_METADATA: {field: {} for field in _PAGE_OFFSETS}}
_WANTED: Wanted = {_FILE_GROUPS: {_GROUP_COLUMNS: _OF_A_CHUNK, _GROUP_SIZE: {}, _GROUP_ROWS: {}}}


class JoinedFile:
    """`blank` is a file with the schema and the metadata, and no row group."""

    def __init__(self, file: IO[bytes], blank: pa.Buffer) -> None:
        self._file, self._footer = file, _split(blank)[1]
        self._groups: list[bytes] = []
        self._parts: list[Struct] = []  # of the row group that is being written
        self._rows = 0
        self._size = self._group_start = len(_MAGIC)
        file.write(_MAGIC)

    def add(self, part: pa.Buffer, ends_group: bool) -> None:
        """Its one row group holds the next columns. It has no page index and no Bloom filter."""
        pages, footer = _split(part)
        (group,) = _items(footer, _FILE_GROUPS)
        for chunk in _items(group, _GROUP_COLUMNS):
            self._shift(chunk, _CHUNK_OFFSET)
            self._shift(chunk[_CHUNK_METADATA].content, *_PAGE_OFFSETS)
        self._file.write(pages)
        self._size += len(pages)
        self._parts.append(group)
        if ends_group:
            self._end_group()

    def finish(self) -> None:
        self._footer[_FILE_ROWS] = Value(I64, self._rows)
        self._footer[_FILE_GROUPS] = thrift.list_of(self._groups)
        footer = thrift.encode(self._footer)
        self._file.write(footer + len(footer).to_bytes(4, "little") + _MAGIC)

    def _shift(self, struct: Struct, *fields: int) -> None:
        for field in fields:
            if field in struct and (offset := struct[field].content):  # 0 stands for none
                struct[field] = Value(I64, offset + self._size - len(_MAGIC))

    def _end_group(self) -> None:
        parts, self._parts = self._parts, []
        chunks = [chunk for part in parts for chunk in _items(part, _GROUP_COLUMNS)]
        group = {
            _GROUP_COLUMNS: thrift.list_of(chunks),
            _GROUP_SIZE: Value(I64, sum(part[_GROUP_SIZE].content for part in parts)),
            _GROUP_ROWS: parts[0][_GROUP_ROWS],
            _GROUP_OFFSET: Value(I64, self._group_start),
            _GROUP_PACKED_SIZE: Value(I64, self._size - self._group_start),
        }
        self._groups.append(thrift.encode(group))
        self._rows += group[_GROUP_ROWS].content
        self._group_start = self._size


def _split(file: pa.Buffer) -> tuple[pa.Buffer, Struct]:
    """A file's pages and its footer."""
    footer_start = len(file) - 8 - int.from_bytes(file[-8:-4].to_pybytes(), "little")
    footer = thrift.decode(file[footer_start:-8].to_pybytes(), _WANTED)
    return file[len(_MAGIC) : footer_start], footer


def _items(struct: Struct, field: int) -> list[Struct]:
    items: list[Struct] = struct[field].content.content
    return items
