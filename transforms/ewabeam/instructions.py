"""What kernels need and Python lacks. `lowering.py` makes each a single machine instruction."""

from typing import Any

from ewabeam.arrays import Numbers

STRIDE = 32


def load_word(data: Numbers, at: int) -> Any:
    """The eight bytes from `at` as a uint64."""
    return data[at : at + 8].view("<u8")[0]


def copy_stride(target: Numbers, to: int, source: Numbers, start: int) -> None:
    target[to : to + STRIDE] = source[start : start + STRIDE]


def prefetch(words: Numbers, at: int) -> None:
    """Start to fetch the flat index `at` into the cache. Any index is harmless."""
