"""Writing JSON Lines."""

from typing import IO

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from ewabeam.core.arrays import from_bytes
from ewabeam_jobs.formats import printing
from ewabeam_jobs.formats.printing import TextWriter, join, literal
from ewabeam_jobs.formats.texts import content

_NAMES_IN_JSON = {"inf": b"1e999,", "-inf": b"-1e999,", "nan": b"null,"}  # JSON has no Infinity


class JsonLinesWriter(TextWriter):
    def __init__(self, file: IO[bytes], *_: object) -> None:
        super().__init__(file, lambda batch: objects(batch, b"\n"))


def objects(batch: pa.RecordBatch, line_end: bytes) -> pa.Array:
    parts: list[pa.Array | bytes] = [b"{"]
    for field, column in zip(batch.schema, batch.columns, strict=True):
        parts += [orjson.dumps(field.name) + b":", *_cells(column, field)]
    return printing.as_lines(parts, b"}" + line_end)


def _cells(column: pa.Array, field: pa.Field) -> list[pa.Array | bytes]:
    """The parts that, joined, give each value and a comma."""
    column = printing.plain(column)
    kind = column.type
    if printing.is_plain_number(kind):
        return [printing.number_texts(column, field, b"null,", _NAMES_IN_JSON)]
    texts = printing.cell_texts(column)
    if pa.types.is_timestamp(kind):
        texts = pc.binary_replace_slice(texts, 10, 11, b"T")
    if pa.types.is_nested(kind) or pa.types.is_boolean(kind) or pa.types.is_decimal(kind):
        return [texts.fill_null(literal(b"null")), b","]
    data = content(texts)
    if ((data < 0x20) | (data == ord('"')) | (data == ord("\\"))).any():
        return [
            from_bytes([orjson.dumps(t) for t in texts.view(pa.large_string()).to_pylist()]),
            b",",
        ]
    if texts.null_count:
        return [join(b'"', texts, b'",').fill_null(literal(b"null,"))]
    return [b'"', texts, b'",']
