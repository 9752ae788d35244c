"""Joining columns of text into rows. Arrow's own join takes three times as long."""

import numpy as np
import pyarrow as pa

from ewabeam.core.arrays import Numbers, binary_parts, empty, from_parts
from ewabeam.core.compiling import kernel
from ewabeam.core.instructions import STRIDE, copy_stride

_ONE = np.uint64(1)


def weave(parts: list[pa.Array | bytes], ending: bytes) -> pa.Array:
    """For each row, its cell of every array and the bytes between them. No cell is null.

    `ending`, of one or two bytes, takes the place of each row's last byte.
    """
    rows = next(len(part) for part in parts if not isinstance(part, bytes))
    edges = empty((len(parts), rows + 1), np.int64)
    steps = np.ones(len(parts), np.uint64)  # 0 for a part that is the same in every row
    contents: list[Numbers] = []
    size, total = 0, rows * (len(ending) - 1)
    for place, part in enumerate(parts):
        if isinstance(part, bytes):
            contents.append(np.frombuffer(part, np.uint8))
            edges[place, :2], steps[place] = (size, size + len(part)), 0
            total += len(part) * rows
        else:
            offsets, data = binary_parts(part)
            contents.append(data[offsets[0] : offsets[-1]])
            np.add(offsets, size - offsets[0], out=edges[place])
            total += len(contents[-1])
        size += len(contents[-1])
    source, target = empty((size + STRIDE,), np.uint8), empty((total + STRIDE,), np.uint8)
    np.concatenate(contents, out=source[:size])
    ends = empty((rows + 1,), np.int64)
    _weave(source, edges, steps, np.frombuffer(ending, np.uint8), target, ends)
    return from_parts(ends, target)


@kernel
def _weave(
    source: Numbers, edges: Numbers, steps: Numbers, ending: Numbers, target: Numbers, ends: Numbers
) -> None:
    ends[0] = at = 0
    first, last, more = ending[0], ending[-1], len(ending) - 1
    for row in range(len(ends) - 1):
        for place in range(len(steps)):
            cell = np.uint64(row) * steps[place]
            start, end = edges[place, cell], edges[place, cell + _ONE]
            # The next cell overwrites what is copied past the end of this one.
            copy_stride(target, at, source, start)
            while end - start > STRIDE:
                at, start = at + STRIDE, start + STRIDE
                copy_stride(target, at, source, start)
            at += end - start
        target[np.uint64(at - 1)], target[np.uint64(at - 1 + more)] = first, last
        ends[row + 1] = at = at + more
