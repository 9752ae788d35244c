"""Writing CSV."""

from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ewabeam.core.arrays import binary_parts, from_bytes, to_arrow
from ewabeam.options import Options, is_hidden
from ewabeam_jobs.formats import printing
from ewabeam_jobs.formats.fast_text.delimiters import count_of, mark_starts
from ewabeam_jobs.formats.printing import TextWriter, join, literal
from ewabeam_jobs.formats.texts import content

_FORMULA_STARTS = np.array([byte in b"=+-@\t\r" for byte in range(256)])
_PLAIN_NUMBER = r"^[+-][0-9., ]*([0-9][eE][+-]?[0-9]+)?%?$"
_NAMES_IN_CSV = {"inf": b"inf,", "-inf": b"-inf,", "nan": b"NaN,"}


class CsvWriter(TextWriter):
    def __init__(self, file: IO[bytes], schema: pa.Schema, _: Options, header: bool) -> None:
        super().__init__(file, _csv_lines)
        if header:
            names = [name for name in schema.names if not is_hidden(name)]
            cells = [from_bytes([name.encode()]).view(pa.large_string()) for name in names]
            self.write(pa.RecordBatch.from_arrays(cells, names))


def _csv_lines(batch: pa.RecordBatch) -> pa.Array:
    cells = map(_cells, batch.columns, batch.schema)
    return printing.as_lines([part for parts in cells for part in parts], b"\n")


def _cells(column: pa.Array, field: pa.Field) -> list[pa.Array | bytes]:
    """The parts that, joined, give each cell and a comma."""
    column = printing.plain(column)
    if printing.is_plain_number(column.type):
        return [printing.number_texts(column, field, b",", _NAMES_IN_CSV)]
    texts = printing.cell_texts(column).fill_null(literal(b""))
    if not (pa.types.is_temporal(column.type) or pa.types.is_decimal(column.type)):
        texts = _quoted(_inert(texts))
    return [texts, b","]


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


def before_inert(texts: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(texts, r"^'([=+@\t\r-])", r"\1")


def _quoted(texts: pa.Array) -> pa.Array:
    # A semicolon or tab too: a spreadsheet set to split there could find a formula after it.
    if not count_of(b',"\n\r;\t', content(texts)):
        return texts
    quoted = join(b'"', pc.replace_substring(texts, b'"', b'""'), b'"')
    return pc.if_else(pc.match_substring_regex(texts, '[,"\n\r;\t]'), quoted, texts)
