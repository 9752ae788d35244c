"""Small helpers for names and for Arrow text. Unlike `pa.array`, they import no pandas."""

import unicodedata
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ewabeam.core.arrays import Numbers, from_bytes, to_arrow, to_mask, view

PADDING = " \t\0\r\n\N{NO-BREAK SPACE}\N{IDEOGRAPHIC SPACE}\N{ZERO WIDTH SPACE}\ufeff"


@lru_cache(maxsize=2**15)
def folded(name: str) -> str:
    """What two spellings of a column's name have in common."""
    return unicodedata.normalize("NFKC", name.strip(PADDING)).casefold()


def quoted(text: object) -> str:
    """A cell or a name, short enough for a one-line message."""
    text = str(text)
    return repr(text if len(text) <= 80 else text[:77] + "...")


def listed(names: Sequence[str]) -> str:
    return ", ".join(map(quoted, names[:12])) + (", ..." if len(names) > 12 else "")


def text_array(cells: Sequence[str | None]) -> pa.Array:
    array = from_bytes([cell.encode(errors="replace") if cell else b"" for cell in cells])
    array = array.cast(pa.string())
    return nulled(array, np.array([cell is None for cell in cells])) if None in cells else array


def repeated(text: str, count: int) -> pa.Array:
    return pa.repeat(text_array([text])[0], count)


def nulled(column: pa.Array, mask: Numbers) -> pa.Array:
    if not mask.any():
        return column
    return pc.if_else(to_arrow(mask), pa.nulls(1, column.type)[0], column)


def where(flags: pa.Array) -> Numbers:
    """A NumPy mask of the flags that are true; null is false."""
    return to_mask(pc.and_kleene(flags, flags.is_valid()) if flags.null_count else flags)


def _bounds(column: pa.Array) -> Numbers:
    width = np.int32 if column.type == pa.string() else np.int64
    return view(column.buffers()[1], width, column.offset, len(column) + 1 if len(column) else 0)


def content(column: pa.Array) -> Numbers:
    """The bytes of all cells of a column of text, back to back."""
    bounds, data = _bounds(column), view(column.buffers()[2], np.uint8)
    return data[bounds[0] : bounds[-1]] if len(bounds) else data[:0]


def is_blank(column: pa.Array) -> Numbers:
    if column.type != pa.string():
        return to_mask(column.is_null(nan_is_null=True))
    bounds = _bounds(column)
    blank: Numbers = bounds[1:] == bounds[:-1]
    return blank | to_mask(column.is_null()) if column.null_count else blank


def trimmed(column: pa.Array) -> pa.Array:
    # As signed bytes, white space and all that is not ASCII lie below the first visible letter.
    if content(column).view(np.int8).min(initial=127) > ord(" "):
        return column
    return pc.utf8_trim(column, PADDING)


def as_text(column: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    return column if column.type == pa.string() else column.cast(pa.string())


def try_cast(column: pa.Array, kind: pa.DataType) -> pa.Array | None:
    """None unless every cell fits."""
    try:
        if len(column) > 2**12:
            column[:256].cast(kind)  # first, because Arrow words an error for each cell that fails
        return column.cast(kind)
    except pa.ArrowInvalid:
        return None
