"""Kernels that look for bytes in text and cut it there, 64 bytes at a time."""

import numpy as np
import orjson
import pyarrow as pa

from ewabeam.core.arrays import Numbers, empty, from_parts
from ewabeam.core.compiling import kernel
from ewabeam.core.instructions import STRIDE, bit_count, copy_stride, places_of

_COMMA, _NEWLINE, _RETURN = b",\n\r"
_AT_ONCE = 8
_ONE = np.uint64(1)


def count_of(marks: bytes, text: bytes | Numbers) -> int:
    """How many bytes of `text` are among `marks`."""
    return _count(np.frombuffer(marks, np.uint8), np.frombuffer(text, np.uint8))


@kernel
def _count(marks: Numbers, text: Numbers) -> int:
    whole, found = len(text) // 64 * 64, 0
    for mark in marks:
        for at in range(0, whole, 64):
            found += bit_count(places_of(text, at, mark))
        for at in range(whole, len(text)):
            found += text[at] == mark
    return found


@kernel
def mark_starts(offsets: Numbers, data: Numbers, wanted: Numbers, marked: Numbers) -> None:
    """Mark each cell whose first byte is true in the table `wanted`."""
    for row in range(len(marked)):
        start = offsets[row]
        marked[row] = offsets[row + 1] > start and wanted[data[np.uint64(start)]]


def number_cells(numbers: Numbers) -> pa.Array:
    """Each number's shortest digits that read back the same, or null, and a comma."""
    # orjson prints them far faster than Arrow.
    text = orjson.dumps(
        np.require(numbers, requirements=["A", "C"]), option=orjson.OPT_SERIALIZE_NUMPY
    )
    data = empty((len(text) - 1,), np.uint8)
    data[:], data[-1] = np.frombuffer(text, np.uint8)[1:], _COMMA
    return from_parts(_edges(data, _COMMA, _COMMA, max(len(numbers), 1)), data)[: len(numbers)]


def split_plainly(text: bytes, delimiter: int, lines: int, width: int) -> list[pa.Array] | None:
    """The columns of ended lines with no quoting. None unless each has `width` fields."""
    data = np.frombuffer(text, np.uint8)
    if count_of(bytes([delimiter]), data) != lines * (width - 1):
        return None
    edges = _edges(data, delimiter, _NEWLINE, lines * width)
    newlines, afters = edges[width::width] - 1, edges[1:]
    if (data.take(newlines) != _NEWLINE).any():
        return None
    if b"\r" in text:
        returns, afters = data.take(newlines - 1) == _RETURN, afters.copy()
        if returns.sum() != count_of(b"\r", data):
            return None
        afters[width - 1 :: width] -= returns
    return cut_columns(data, edges[:-1], afters, width, len(data))


def cut_columns(
    data: Numbers, starts: Numbers, afters: Numbers, width: int, size: int
) -> list[pa.Array]:
    """The text columns of rows of `width` cells, which hold at most `size` bytes of `data`.

    A cell is followed by one byte, a delimiter or a quote, and `afters` are the places after those.
    """
    rows = len(starts) // width
    offsets, cells = empty((width, rows + 1), np.int32), empty((size + STRIDE,), np.uint8)
    _gather(data, starts, afters, offsets, cells)
    columns, start = [], 0
    for column in offsets:
        buffers = [None, pa.py_buffer(column), pa.py_buffer(cells[start : start + column[-1]])]
        columns.append(pa.Array.from_buffers(pa.string(), rows, buffers))
        start += column[-1]
    return columns


def _edges(data: Numbers, mark: int, other_mark: int, count: int) -> Numbers:
    """0, and the place after each of the marks, of which there must be exactly `count`."""
    edges = empty((count + 1 + _AT_ONCE,), np.int64)
    _find_edges(data, mark, other_mark, edges)
    return edges[: count + 1]


@kernel
def _find_edges(data: Numbers, mark: int, other_mark: int, edges: Numbers) -> None:
    whole, edges[0], found = len(data) // 64 * 64, 0, 1
    for at in range(0, whole, 64):
        marks = places_of(data, at, mark) | places_of(data, at, other_mark)
        place, found = found, found + bit_count(marks)
        # Writing too many is quicker than a loop whose length cannot be foreseen.
        while place < found:
            for ahead in range(_AT_ONCE):
                edges[np.uint64(place + ahead)] = at + bit_count(marks ^ (marks - _ONE))
                marks &= marks - _ONE
            place += _AT_ONCE
    for at in range(whole, len(data)):
        edges[found] = at + 1
        found += data[at] == mark or data[at] == other_mark


@kernel
def _gather(
    data: Numbers, starts: Numbers, afters: Numbers, offsets: Numbers, cells: Numbers
) -> None:
    width, at = len(offsets), 0
    for column in range(width):
        first, offsets[column, 0] = at, 0
        for line in range(offsets.shape[1] - 1):
            cell = np.uint64(line * width + column)
            start, end = starts[cell], afters[cell] - 1
            while start < end:
                size = min(end - start, STRIDE)
                if start + STRIDE <= len(data):
                    copy_stride(cells, at, data, start)
                else:
                    cells[at], size = data[start], 1
                at, start = at + size, start + size
            offsets[column, line + 1] = at - first
