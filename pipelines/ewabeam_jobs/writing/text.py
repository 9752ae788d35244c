"""CSV and JSON Lines."""

import math
from collections.abc import Callable
from contextlib import closing
from itertools import groupby
from typing import IO

import orjson
import pyarrow as pa

from ewabeam.core.arrays import binary_parts, from_bytes
from ewabeam.core.columns import visible
from ewabeam.core.threads import Pending
from ewabeam.options import is_hidden
from ewabeam_jobs.formats.fast_text.lines import weave
from ewabeam_jobs.writing.cells import csv_cells, json_cells

_CHUNK_CELLS, _CHUNK_BYTES = 3 << 17, 8 << 20  # a few chunks are held as text at once
_THREADS = 2  # orjson holds the GIL, so more would only wait


def json_lines(batch: pa.RecordBatch) -> pa.Array:
    """One JSON object for each row, as bytes with no line end."""
    return _objects(visible(batch), b"") if len(batch) else from_bytes([])


def _objects(batch: pa.RecordBatch, line_end: bytes) -> pa.Array:
    parts: list[pa.Array | bytes] = [b"{"]
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        parts += [orjson.dumps(name) + b":", *json_cells(column)]
    return _lines(parts, b"}" + line_end)


def _csv_lines(batch: pa.RecordBatch) -> pa.Array:
    return _lines([part for column in batch.columns for part in csv_cells(column)], b"\n")


def _lines(parts: list[pa.Array | bytes], ending: bytes) -> pa.Array:
    """Join the parts, and put `ending` in place of each row's last comma."""
    merged: list[pa.Array | bytes] = []
    for is_literal, group in groupby(parts, lambda part: isinstance(part, bytes)):
        run = list(group)
        merged += [b"".join(run)] if is_literal else run
    return weave(merged, ending)


class _TextWriter:
    def __init__(self, file: IO[bytes], render: Callable[[pa.RecordBatch], pa.Array]) -> None:
        self._file, self._render = file, render
        self._ahead: Pending[pa.Array] = Pending(_THREADS)

    def write(self, batch: pa.RecordBatch) -> None:
        batch = visible(batch)
        chunks = max(len(batch) * batch.num_columns / _CHUNK_CELLS, batch.nbytes / _CHUNK_BYTES, 1)
        rows = max(math.ceil(len(batch) / math.ceil(chunks)), 1)
        for start in range(0, len(batch), rows):
            self._ahead.start(self._render, batch[start : start + rows])
            for lines in self._ahead.results(leave=2 * _THREADS):
                self._put(lines)

    def close(self) -> None:
        with closing(self._ahead):
            for lines in self._ahead.results():
                self._put(lines)
        self._file.flush()

    def _put(self, lines: pa.Array) -> None:
        offsets, data = binary_parts(lines)
        self._file.write(data[offsets[0] : offsets[-1]].data)


class CsvWriter(_TextWriter):
    def __init__(self, file: IO[bytes], schema: pa.Schema, header: bool) -> None:
        super().__init__(file, _csv_lines)
        if header:
            names = [name for name in schema.names if not is_hidden(name)]
            cells = [from_bytes([name.encode()]).view(pa.large_string()) for name in names]
            self.write(pa.RecordBatch.from_arrays(cells, names))


class JsonLinesWriter(_TextWriter):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, lambda batch: _objects(batch, b"\n"))
