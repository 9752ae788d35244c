"""JSON Lines in which all lines are spelled alike, read several times faster than by a parser.

A program writes each record with the same keys, order and spaces, so the first line is a
template for the rest: only the values differ. One line that departs from it gives None.
"""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ewabeam.core.arrays import Numbers, binary_parts, empty, from_bytes
from ewabeam.core.compiling import kernel, step
from ewabeam_jobs.formats.fast_text.delimiters import cut_columns
from ewabeam_jobs.formats.texts import nulled, try_cast

_LEAF = re.compile(rb'"([^"]*)"[ \t]*:[ \t]*("[^"]*"|[-+.\w]+)')
_TEXT, _NUMBER, _BOOL = range(3)
_QUOTE, _BACKSLASH, _SPACE, _ZERO, _NINE, _MINUS, _PLUS, _COMMA, _POINT = b'"\\ 09-+,.'
_A, _E, _L, _N, _U, _Z = b"aelnuz"


def read_alike(
    data: bytes, count: int, keys: Sequence[str], types: Sequence[pa.DataType]
) -> list[pa.Array] | None:
    """The columns of `count` lines. `keys` and `types` are those of the first line's leaves."""
    first = data[: data.find(b"\n") + 1]
    leaves = list(_LEAF.finditer(first))
    if b"\\" in first or [leaf[1] for leaf in leaves] != [key.encode() for key in keys]:
        return None
    edges = [0, *(edge for leaf in leaves for edge in leaf.span(2)), len(first)]
    between = [first[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]
    kinds = [_TEXT if t == pa.string() else _BOOL if t == pa.bool_() else _NUMBER for t in types]
    text = np.frombuffer(data if data.endswith(b"\n") else data + b"\n", np.uint8)
    starts, afters = (empty((count, len(keys)), np.int64) for _ in range(2))
    if not _scan(text, *binary_parts(from_bytes(between)), np.array(kinds), starts, afters):
        return None
    size = len(text) - count * sum(map(len, between))
    texts = cut_columns(text, starts.ravel(), afters.ravel(), len(keys), size)
    columns = [
        try_cast(nulled(cells, is_null), kind)
        for cells, is_null, kind in zip(texts, (afters == 0).T, types, strict=True)
    ]
    return None if any(column is None for column in columns) else columns


@step
def _byte(text: Numbers, at: int) -> int:
    return text[np.uint64(at)]  # type: ignore[no-any-return]  # unsigned spares a test for -1


@step
def _value_end(text: Numbers, at: int, kind: int) -> int:
    """Where the value at `at` ends, or -1. The line end after the last value stops every loop."""
    byte = _byte(text, at)
    if kind == _TEXT:
        if byte != _QUOTE:
            return -1
        at += 1
        byte = _byte(text, at)
        while byte != _QUOTE and byte != _BACKSLASH and byte >= _SPACE:
            at += 1
            byte = _byte(text, at)
        return at + 1 if byte == _QUOTE else -1
    if kind == _BOOL:
        while _A <= _byte(text, at) <= _Z:
            at += 1
        return at
    at += int(byte == _MINUS)
    byte = _byte(text, at)
    if not _ZERO <= byte <= _NINE or (byte == _ZERO and _ZERO <= _byte(text, at + 1) <= _NINE):
        return -1
    while _ZERO <= byte <= _NINE or (_PLUS <= byte <= _POINT and byte != _COMMA) or byte | 32 == _E:
        at += 1
        byte = _byte(text, at)
    return at if _ZERO <= _byte(text, at - 1) <= _NINE else -1


@step
def _is_null(text: Numbers, at: int) -> bool:
    return (
        _byte(text, at) == _N
        and _byte(text, at + 1) == _U
        and _byte(text, at + 2) == _L
        and _byte(text, at + 3) == _L
    )


@kernel
def _scan(
    text: Numbers,
    edges: Numbers,
    between: Numbers,
    kinds: Numbers,
    starts: Numbers,
    afters: Numbers,
) -> bool:
    """Fill in where each value lies, with 0 to 0 for null. False if a line is not alike."""
    at = 0
    for row in range(len(starts)):
        for leaf in range(len(kinds) + 1):
            fixed, size = edges[leaf], edges[leaf + 1] - edges[leaf]
            if at + size + (leaf < len(kinds)) > len(text):
                return False
            for index in range(size):
                if _byte(text, at + index) != _byte(between, fixed + index):
                    return False
            at += size
            if leaf == len(kinds):
                break
            if _is_null(text, at):
                starts[row, leaf] = afters[row, leaf] = 0
                at += 4
                continue
            end = _value_end(text, at, kinds[leaf])
            if end < 0:
                return False
            quotes = int(kinds[leaf] == _TEXT)
            starts[row, leaf], afters[row, leaf] = at + quotes, end + 1 - quotes
            at = end
    return at == len(text)
