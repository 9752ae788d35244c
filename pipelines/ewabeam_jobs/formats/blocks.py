"""Cutting text into blocks of whole rows, which can then be parsed in any order."""

import os
import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ewabeam.core.arrays import Numbers
from ewabeam_jobs.formats import limits
from ewabeam_jobs.formats.decoding import to_utf8
from ewabeam_jobs.formats.fast_text.delimiters import count_of
from ewabeam_jobs.formats.rows import Reject

NEWLINE = ord("\n")
FILLED_LINE = re.compile(rb'[^\s,;|"\0][^\n]*')  # more than the delimiters of an empty row
_SHOWN_BYTES = 1000


class Position(NamedTuple):
    """A place between two lines."""

    offset: int = 0  # bytes before it
    line: int = 0  # lines before it


START = Position()


class Block:
    def __init__(self, data: bytes, source: str, start: Position = START) -> None:
        self.data, self.source, self.start = data, source, start
        unended = bool(data) and not data.endswith(b"\n")
        self.line_count = count_of(b"\n", data) + unended
        self.end = Position(start.offset + len(data), start.line + self.line_count - unended)

    @property
    def bytes(self) -> Numbers:
        return np.frombuffer(self.data, np.uint8)

    @property
    def line_numbers(self) -> range:
        return range(self.start.line + 1, self.start.line + 1 + self.line_count)

    @cached_property
    def line_starts(self) -> Numbers:
        """Where each line starts, and then where the last one ends."""
        starts = np.flatnonzero(self.bytes[:-1] == NEWLINE) + 1
        return np.concatenate([[0], starts, [len(self.data)]])

    def line(self, index: int) -> str:
        start, end = self.line_starts[index : index + 2]
        return self.data[start:end].decode(errors="backslashreplace").rstrip("\r\n")

    def lines(self) -> list[str]:
        """Bytes that are not UTF-8 come out as surrogates."""
        lines = self.data.decode(errors="surrogateescape").split("\n")[: self.line_count]
        return [line.rstrip("\r") for line in lines]

    def is_utf8(self) -> bool:
        try:
            return self.data.isascii() or bool(self.data.decode())
        except UnicodeDecodeError:
            return False

    def in_utf8(self, encoding: str) -> "Block":
        data = to_utf8(encoding)(self.data)
        data = data if self.start.offset else data.removeprefix(BOM_UTF8)
        return self if data is self.data else Block(data, self.source, self.start)


class LongLine(Block):
    """Stands for a line past the limit, and holds only its start."""

    def __init__(self, first: bytes, source: str, start: Position, size: int, ended: bool) -> None:
        super().__init__(first[:_SHOWN_BYTES] + b"\n" * ended, source, start)
        self.end = self.end._replace(offset=start.offset + size)

    def in_utf8(self, encoding: str) -> "Block":
        return self

    def reject(self) -> Reject:
        reason = f"it is longer than the limit of {limits.LINE_BYTES // limits.MIB} MiB"
        return Reject(self.source, self.start.line + 1, reason, self.line(0) + "...")


def is_garbled(line: str) -> bool:
    """It has bytes that are no text, or the spaced-out letters of UTF-16."""
    is_plain = line.isascii() and "\0" not in line
    return not is_plain and re.search("[\udc80-\udcff]|^.?\0[^\0]\0[^\0]", line) is not None


class WholeLines:
    """A local file whose reads stop at a line end if one is near, so that no block is copied."""

    def __init__(self, file: Any) -> None:
        self._file = file

    def read(self, size: int) -> bytes:
        if size > limits.MIB:
            before = size - limits.PROBE_BYTES
            tail = os.pread(self._file.fileno(), limits.PROBE_BYTES, self._file.tell() + before)
            size = before + (tail.rfind(b"\n") + 1 or limits.PROBE_BYTES)
        data: bytes = self._file.read(size)
        return data


def cut_blocks(
    stream: Any,
    source: str,
    start: Position = START,
    stop: int | None = None,
    size: int = limits.BLOCK_BYTES,
    delimiter: str | None = None,
    newline: str = "\n",
) -> Iterator[Block]:
    """Blocks of about `size` bytes, from `start`, where the stream stands, up to offset `stop`.

    With a `delimiter`, a quoted cell may hold line ends, and no block ends inside one.
    """

    def read(wanted: int, offset: int) -> bytes:
        wanted = wanted if stop is None else min(wanted, stop - offset)
        more: bytes = stream.read(wanted) if wanted > 0 else b""
        return more if newline == "\n" else more.replace(newline.encode(), b"\n")

    rest = unread = b""
    while True:
        wanted = min(max(size, len(rest)), limits.LINE_BYTES)  # so no long line lies wholly inside
        more, unread = unread or read(wanted, start.offset + len(rest)), b""
        first_end, whole = more.find(b"\n"), rest.rfind(b"\n") + 1
        if len(rest) - whole + (len(more) if first_end < 0 else first_end) > limits.LINE_BYTES:
            if whole:
                yield (block := Block(rest[:whole], source, start))
                start = block.end
            first, length = rest[whole:] + more.partition(b"\n")[0], len(rest) - whole
            while more and b"\n" not in more:
                length += len(more)
                more = read(wanted, start.offset + length)
            last, line_end, unread = more.partition(b"\n")
            yield (
                block := LongLine(
                    first, source, start, length + len(last + line_end), bool(line_end)
                )
            )
            start, rest = block.end, b""
            continue
        ended = more.rfind(b"\n") + 1
        data = (
            more if ended == len(more) and not rest else b"".join([rest, memoryview(more)[:ended]])
        )
        end = whole_rows_end(data, delimiter) if more else len(data)
        if end:
            block = Block(data[:end], source, start)
            yield block
            start = block.end
        if not more:
            return
        rest = data[end:] + more[ended:]


def whole_rows_end(data: bytes, delimiter: str | None) -> int:
    """The length of the part of `data` that holds only whole rows. It starts with a row."""
    end = data.rfind(b"\n") + 1
    if delimiter is None or data.find(b'"', 0, end) < 0:
        return end
    if count_of(b'"', np.frombuffer(data, np.uint8, end)) % 2 == 0:
        return end
    # The row that is still open starts where the quotes before it are balanced.
    start, quotes = end, 0
    for _ in range(limits.LINES_PER_ROW):
        line_end, start = start, data.rfind(b"\n", 0, start - 1) + 1
        quotes += data.count(b'"', start, line_end)
        if quotes % 2:
            opens = re.search(rb'(^|%b) *"' % re.escape(delimiter.encode()), data[start:line_end])
            return start if opens else end
        if not start or end - start > limits.LINE_BYTES:
            break
    return end
