"""How much of a file has been read, in a form that knows the file again under any name.

Content means the unpacked text, so a log that was rotated and compressed is still the same file.
"""

import os
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from ewabeam.errors import DataError
from ewabeam.state.records import Digest, ReadFile, Stamp
from ewabeam_jobs.formats.blocks import Position
from ewabeam_jobs.formats.containers import container_of, open_text
from ewabeam_jobs.formats.files import InputFile, blaming, is_url, open_file
from ewabeam_jobs.formats.options import ReadOptions
from ewabeam_jobs.reading.pieces import text_end

HEAD_BYTES = 1024
TABLE_MARKS = (b"PAR1", b"ARROW1")
_TAIL_BYTES = 32
_PACKED = (b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"BZh")
_BLOCK_BYTES = 1 << 20


def stamp_of(file: InputFile) -> Stamp:
    if is_url(file.path):
        return Stamp(file.size)
    stat = os.stat(file.path)
    return Stamp(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino)


def ends_a_line(digest: Digest) -> bool:
    return digest.tail[-2:] in ("", "0a")


def head_of(file: InputFile, options: ReadOptions) -> bytes:
    """The first bytes, unpacked. Far cheaper than a `Content`, which counts over many files."""
    path = file.path
    with blaming(path), open_file(path) if is_url(path) else open(path, "rb", 0) as stream:
        head = bytes(stream.read(HEAD_BYTES))
    return Content(file, options).head if head.startswith(_PACKED) else head


class Content:
    def __init__(self, file: InputFile, options: ReadOptions) -> None:
        self.file, self._options = file, options
        self.container = container_of(file.path, options)
        self.head = self.read(0, HEAD_BYTES)

    def read(self, start: int, size: int) -> bytes:
        with self._open(start) as stream:
            return bytes(stream.read(size))

    def has_head_of(self, digest: Digest) -> bool:
        head = self.head[: digest.length]
        return len(head) == min(digest.length, HEAD_BYTES) and zlib.crc32(head) == digest.head

    def starts_with(self, digest: Digest, ends_only: bool = False) -> bool:
        """`ends_only` spares reading a long plain text: it compares the first and last bytes."""
        if not self.has_head_of(digest):
            return False
        if self.container.is_table and self.file.size != digest.length:
            return False
        if ends_only and self.container.is_plain and self.file.size >= digest.length:
            tail = bytes.fromhex(digest.tail)
            return self.read(digest.length - len(tail), len(tail)) == tail
        return self.extend(Digest(), digest.length)[:3] == digest[:3]

    def extend(self, digest: Digest, end: int | None = None) -> Digest:
        """The digest of the content up to `end`, or of all of it, given that of its start."""
        if end is None and (self.container.is_plain or self.container.is_table):
            end = self.file.size
        with self._open(digest.length) as stream:
            return self._extended(digest, stream, end)

    def digests(self, lengths: Iterable[int]) -> dict[int, Digest]:
        """Those of its starts, in one pass. Past the content's end, that of all of it."""
        found, digest = {}, Digest()
        if wanted := sorted(set(lengths)):
            with self._open(0) as stream:
                for length in wanted:
                    found[length] = digest = self._extended(digest, stream, length)
        return found

    def _extended(self, digest: Digest, stream: Any, end: int | None) -> Digest:
        length, lines, crc, _, tail = digest
        for block in _blocks(stream, None if end is None else end - length):
            length, crc = length + len(block), zlib.crc32(block, crc)
            tail = (tail + block[-_TAIL_BYTES:].hex())[-2 * _TAIL_BYTES :]
            if not self.container.is_table:
                lines += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
        return Digest(length, lines, crc, zlib.crc32(self.head[:length]), tail)

    def last_line(self, digest: Digest) -> Position:
        """Where the row starts that `digest` ends in."""
        if self.container.is_plain:
            return text_end(InputFile(self.file.path, digest.length), self._options)
        start = max(0, digest.length - _BLOCK_BYTES)
        line_end = self.read(start, digest.length - start).rfind(b"\n")
        return Position(start + line_end + 1, digest.lines)

    def check_footer(self, rested: bool) -> None:
        """A table is whole once it ends with its mark. An Arrow stream has none, and must rest."""
        mark = next((mark for mark in TABLE_MARKS if self.head.startswith(mark)), b"")
        with blaming(self.file.path), open_file(self.file.path) as file:
            file.seek(self.file.size - len(mark))
            whole = self.file.size > 2 * len(mark) and file.read(len(mark)) == mark
        if not (whole and (mark or rested)):
            raise DataError(f"{self.file.path} is cut short")

    @contextmanager
    def _open(self, start: int) -> Iterator[Any]:
        with open_text(self.file.path, self.container, self._options) as stream:
            if self.container.is_plain or self.container.is_table:
                stream.seek(start)
            else:
                stream = _Exact(stream)
                for _ in _blocks(stream, start):
                    pass
            yield stream


class Heads:
    """Looks known files up by how a content begins."""

    def __init__(self, known: Mapping[int, ReadFile]) -> None:
        self._known = known

    def of(self, content: Content) -> list[int]:
        return [
            number
            for length, heads in self._by_length.items()
            for number in heads.get(zlib.crc32(content.head[:length]), ())
        ]

    @cached_property
    def _by_length(self) -> dict[int, dict[int, list[int]]]:
        found: dict[int, dict[int, list[int]]] = {}
        for number, file in self._known.items():
            heads = found.setdefault(min(file.digest.length, HEAD_BYTES), {})
            heads.setdefault(file.digest.head, []).append(number)
        return found


class _Exact:
    """Recoded text gives as many characters as were asked for, which may be more bytes."""

    def __init__(self, stream: Any) -> None:
        self._stream, self._rest = stream, b""

    def read(self, size: int) -> bytes:
        data = self._rest + self._stream.read(max(0, size - len(self._rest)))
        self._rest = data[size:]
        return bytes(data[:size])


def _blocks(stream: Any, count: int | None) -> Iterator[bytes]:
    while count != 0 and (block := stream.read(min(_BLOCK_BYTES, count or _BLOCK_BYTES))):
        count = None if count is None else count - len(block)
        yield block
