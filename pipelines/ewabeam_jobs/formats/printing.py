"""Rows as lines of text, a whole column at a time: what the CSV and JSON writers share."""

import base64
import math
from collections.abc import Callable
from contextlib import closing
from itertools import groupby
from typing import IO, Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from ewabeam.core.arrays import from_bytes, to_arrow, to_numpy
from ewabeam.core.columns import is_text, visible
from ewabeam.core.threads import Pending
from ewabeam_jobs.formats.fast_text.delimiters import number_cells
from ewabeam_jobs.formats.fast_text.lines import weave
from ewabeam_jobs.formats.texts import content

_CHUNK_CELLS, _CHUNK_BYTES = 3 << 17, 8 << 20  # a few chunks are held as text at once
WHOLE = {b"ewabeam": b"whole"}  # marks a field of floats that prints 17.0 as 17


class TextWriter:
    def __init__(self, file: IO[bytes], render: Callable[[pa.RecordBatch], pa.Array]) -> None:
        self._file, self._render = file, render
        self._ahead: Pending[pa.Array] = Pending()

    def write(self, batch: pa.RecordBatch) -> None:
        batch = visible(batch)
        chunks = max(len(batch) * batch.num_columns / _CHUNK_CELLS, batch.nbytes / _CHUNK_BYTES, 1)
        rows = max(math.ceil(len(batch) / math.ceil(chunks)), 1)
        for start in range(0, len(batch), rows):
            self._ahead.start(self._render, batch[start : start + rows])
            for lines in self._ahead.results(leave=2 * self._ahead.threads):
                self._file.write(content(lines).data)

    def close(self) -> None:
        with closing(self._ahead):
            for lines in self._ahead.results():
                self._file.write(content(lines).data)
        self._file.flush()


def as_lines(parts: list[pa.Array | bytes], ending: bytes) -> pa.Array:
    """Join the parts, and put `ending` in place of each row's last comma."""
    merged: list[pa.Array | bytes] = []
    for is_literal, group in groupby(parts, lambda part: isinstance(part, bytes)):
        run = list(group)
        merged += [b"".join(run)] if is_literal else run
    return weave(merged, ending)


def literal(text: bytes) -> pa.Scalar:
    return from_bytes([text])[0]


def join(*parts: pa.Array | bytes) -> pa.Array:
    cells = [literal(part) if isinstance(part, bytes) else part for part in parts]
    return pc.binary_join_element_wise(*cells, literal(b""))


def plain(column: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_float16(column.type) or pa.types.is_null(column.type):
        return column.cast(pa.float64())
    return column


def is_plain_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def number_texts(
    column: pa.Array, field: pa.Field, null: bytes, names: dict[str, bytes]
) -> pa.Array:
    numbers = to_numpy(column)
    cells = number_cells(numbers)
    if field.metadata == WHOLE:
        cells = pc.replace_substring(cells, b".0,", b",")
    if numbers.dtype.kind == "f" and not np.isfinite(numbers).all():
        found = {"inf": numbers == np.inf, "-inf": numbers == -np.inf, "nan": np.isnan(numbers)}
        for name, mask in found.items():
            if mask.any():
                cells = pc.if_else(to_arrow(mask), literal(names[name]), cells)
    return pc.if_else(column.is_null(), literal(null), cells) if column.null_count else cells


def cell_texts(column: pa.Array) -> pa.Array:
    kind = column.type
    simple = pa.types.is_temporal(kind) or pa.types.is_boolean(kind) or pa.types.is_decimal(kind)
    if is_text(kind) or (simple and not pa.types.is_interval(kind)):
        return column.cast(pa.large_string()).view(pa.large_binary())
    items = column.to_pylist()
    nested = pa.types.is_nested(kind)
    texts = [orjson.dumps(x, default=_spelled) if nested else _spelled(x).encode() for x in items]
    return pc.if_else(column.is_null(), pa.nulls(1, pa.large_binary())[0], from_bytes(texts))


def _spelled(item: Any) -> str:
    return base64.b64encode(item).decode() if isinstance(item, bytes) else str(item)
