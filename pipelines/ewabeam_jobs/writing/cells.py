"""Columns as the text of CSV or JSON cells, a whole column at a time."""

import base64
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from ewabeam.core.arrays import Numbers, binary_parts, from_bytes, to_arrow, to_numpy
from ewabeam.core.columns import is_text
from ewabeam_jobs.formats.fast_text.delimiters import count_of, mark_starts, number_cells

_FORMULA_STARTS = np.array([byte in b"=+-@\t\r" for byte in range(256)])
_PLAIN_NUMBER = r"^[+-][0-9., ]*([0-9][eE][+-]?[0-9]+)?%?$"
_NAMES_IN_CSV = {"inf": b"inf,", "-inf": b"-inf,", "nan": b"NaN,"}
_NAMES_IN_JSON = {"inf": b"1e999,", "-inf": b"-1e999,", "nan": b"null,"}  # JSON has no Infinity


def literal(text: bytes) -> pa.Scalar:
    return from_bytes([text])[0]


def join(*parts: pa.Array | bytes) -> pa.Array:
    cells = [literal(part) if isinstance(part, bytes) else part for part in parts]
    return pc.binary_join_element_wise(*cells, literal(b""))


def csv_cells(column: pa.Array) -> list[pa.Array | bytes]:
    """The parts that, joined, give each cell and a comma."""
    column = _plain(column)
    if _is_plain_number(column.type):
        return [_numbers(column, b",", _NAMES_IN_CSV)]
    texts = _texts(column).fill_null(literal(b""))
    if not (pa.types.is_temporal(column.type) or pa.types.is_decimal(column.type)):
        texts = _quoted(_inert(texts))
    return [texts, b","]


def json_cells(column: pa.Array) -> list[pa.Array | bytes]:
    """The parts that, joined, give each value and a comma."""
    column = _plain(column)
    kind = column.type
    if _is_plain_number(kind):
        return [_numbers(column, b"null,", _NAMES_IN_JSON)]
    texts = _texts(column)
    if pa.types.is_timestamp(kind):
        texts = pc.binary_replace_slice(texts, 10, 11, b"T")
    if pa.types.is_nested(kind) or pa.types.is_boolean(kind) or pa.types.is_decimal(kind):
        return [texts.fill_null(literal(b"null")), b","]
    data = _content(texts)
    if ((data < 0x20) | (data == ord('"')) | (data == ord("\\"))).any():
        return [
            from_bytes([orjson.dumps(t) for t in texts.view(pa.large_string()).to_pylist()]),
            b",",
        ]
    if texts.null_count:
        return [join(b'"', texts, b'",').fill_null(literal(b"null,"))]
    return [b'"', texts, b'",']


def _plain(column: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_float16(column.type) or pa.types.is_null(column.type):
        return column.cast(pa.float64())
    return column


def _is_plain_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def _numbers(column: pa.Array, null: bytes, names: dict[str, bytes]) -> pa.Array:
    numbers = to_numpy(column)
    cells = number_cells(numbers)
    if numbers.dtype.kind == "f" and not np.isfinite(numbers).all():
        found = {"inf": numbers == np.inf, "-inf": numbers == -np.inf, "nan": np.isnan(numbers)}
        for name, mask in found.items():
            if mask.any():
                cells = pc.if_else(to_arrow(mask), literal(names[name]), cells)
    return pc.if_else(column.is_null(), literal(null), cells) if column.null_count else cells


def _texts(column: pa.Array) -> pa.Array:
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


def _content(texts: pa.Array) -> Numbers:
    offsets, data = binary_parts(texts)
    return data[offsets[0] : offsets[-1]]


def _inert(texts: pa.Array) -> pa.Array:
    """An apostrophe before what a spreadsheet would run as a formula. -21 is only a number."""
    suspect = np.empty(len(texts), np.bool_)
    mark_starts(*binary_parts(texts), _FORMULA_STARTS, suspect)
    if not suspect.any():
        return texts
    suspects = texts.filter(to_arrow(suspect))
    is_number = pc.match_substring_regex(suspects, _PLAIN_NUMBER)
    safe = pc.if_else(is_number, suspects, join(b"'", suspects))
    return pc.replace_with_mask(texts, to_arrow(suspect), safe)


def _quoted(texts: pa.Array) -> pa.Array:
    # A semicolon or tab too: a spreadsheet set to split there could find a formula after it.
    if not count_of(b',"\n\r;\t', _content(texts)):
        return texts
    quoted = join(b'"', pc.replace_substring(texts, b'"', b'""'), b'"')
    return pc.if_else(pc.match_substring_regex(texts, '[,"\n\r;\t]'), quoted, texts)
