"""What kernels need and Python lacks. `lowering.py` makes each a machine instruction or two."""

from typing import Any

import numpy as np

from ewabeam.core.arrays import Numbers

STRIDE = 32


def load_word(data: Numbers, at: int) -> Any:
    """The eight bytes from `at` as a uint64."""
    return data[at : at + 8].view("<u8")[0]


def places_of(data: Numbers, at: int, byte: int) -> Any:
    """A uint64 with a bit set for each of the 64 bytes from `at` that is `byte`."""
    return np.packbits(data[at : at + 64] == byte, bitorder="little").view("<u8")[0]


def bit_count(word: Any) -> int:
    return int(word).bit_count()


def copy_stride(target: Numbers, to: int, source: Numbers, start: int) -> None:
    target[to : to + STRIDE] = source[start : start + STRIDE]


def prefetch(words: Numbers, at: int) -> None:
    """Start to fetch the flat index `at` into the cache. Any index is harmless."""
