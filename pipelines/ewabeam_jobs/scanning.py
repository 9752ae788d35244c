"""Kernels that look for bytes in text, 64 at a time and with the GIL released."""

import numpy as np

from ewabeam.arrays import Numbers
from ewabeam.compiling import kernel
from ewabeam.instructions import bit_count, places_of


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
