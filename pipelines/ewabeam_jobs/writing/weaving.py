"""Joining columns of text into rows. Arrow's own join takes three times as long."""

import numpy as np
import pyarrow as pa

from ewabeam.arrays import Numbers, binary_parts, empty, from_parts
from ewabeam.compiling import kernel
from ewabeam.instructions import STRIDE, copy_stride


def weave(parts: list[pa.Array | bytes]) -> pa.Array:
    """For each row, its cell of every array and the bytes between them. No cell is null."""
    rows = next(len(part) for part in parts if not isinstance(part, bytes))
    starts = empty((len(parts), rows + 1), np.int64)
    widths = np.full(len(parts), -1)  # of the parts that are the same in every row
    contents: list[Numbers] = []
    size = total = 0
    for place, part in enumerate(parts):
        if isinstance(part, bytes):
            contents.append(np.frombuffer(part, np.uint8))
            starts[place, 0], widths[place] = size, len(part)
            total += len(part) * rows
        else:
            offsets, data = binary_parts(part)
            contents.append(data[offsets[0] : offsets[-1]])
            np.add(offsets, size - offsets[0], out=starts[place])
            total += len(contents[-1])
        size += len(contents[-1])
    source, target = empty((size + STRIDE,), np.uint8), empty((total + STRIDE,), np.uint8)
    np.concatenate(contents, out=source[:size])
    ends = empty((rows + 1,), np.int64)
    _weave(source, starts, widths, target, ends)
    return from_parts(ends, target)


@kernel
def _weave(
    source: Numbers, starts: Numbers, widths: Numbers, target: Numbers, ends: Numbers
) -> None:
    ends[0] = at = 0
    for row in range(len(ends) - 1):
        for place in range(len(widths)):
            start, width = starts[place, 0], widths[place]
            if width < 0:
                start = starts[place, row]
                width = starts[place, row + 1] - start
            # The next cell overwrites what goes past the end of this one.
            for done in range(0, width, STRIDE):
                copy_stride(target, at + done, source, start + done)
            at += width
        ends[row + 1] = at
