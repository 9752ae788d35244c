"""Blocks of separated values as text cells: by Arrow where they are regular, else line by line."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv

from ewabeam.arrays import one_array
from ewabeam_jobs.reading.blocks import Block, is_garbled
from ewabeam_jobs.reading.dialect import SPACES, Dialect, split_rows
from ewabeam_jobs.reading.rows import Cells, Reject
from ewabeam_jobs.reading.texts import PADDING, is_blank, text_array, trimmed

GARBLED = "it is not valid text; if the file is not UTF-8, give --encoding"


def quick_cells(block: Block, dialect: Dialect) -> Cells | None:
    """The cells of a block in which every line is a row of the right width, else None."""
    if dialect.delimiter == SPACES or not block.is_utf8():
        return None
    if b'"' in block.data and re.search(
        rb'%b +"' % re.escape(dialect.delimiter.encode()), block.data
    ):
        return None  # Arrow sees a quote only at the very start of a field
    fields = [str(index) for index in range(len(dialect.names))]
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(block.data),
            arrow_csv.ReadOptions(
                use_threads=False, block_size=len(block.data) + 1, column_names=fields
            ),
            arrow_csv.ParseOptions(delimiter=dialect.delimiter, ignore_empty_lines=False),
            arrow_csv.ConvertOptions(
                check_utf8=False, column_types=dict.fromkeys(fields, pa.string())
            ),
        )
    except pa.ArrowInvalid:
        return None
    columns = [one_array(column) for column in table.columns]
    unnamed = (column for column, name in zip(columns, dialect.names, strict=True) if not name)
    if table.num_rows != block.line_count or not all(is_blank(c).all() for c in unnamed):
        return None
    if _ends_in_quote(block):
        return None
    batch = _batch(columns, dialect)
    return Cells(batch, block.source, block.line_numbers, block.line, separated=True)


def _ends_in_quote(block: Block) -> bool:
    return block.data.count(b'"', block.data.rfind(b"\n", 0, -1) + 1) % 2 == 1


def careful_cells(block: Block, dialect: Dialect) -> Cells:
    lines, first = block.lines(), block.start.line + 1
    width = len(dialect.names)
    needed = max(index + 1 for index, name in enumerate(dialect.names) if name)
    unnamed = [index for index, name in enumerate(dialect.names[:needed]) if not name]
    garbled = not block.is_utf8()
    rows, spans, rejects = [], [], []
    for start, end, cells in split_rows(lines, dialect.delimiter):
        if (clock := dialect.clock_field) and len(cells) > clock:
            cells[clock - 1 : clock + 1] = [" ".join(cells[clock - 1 : clock + 1])]
        if not "".join(cells).strip(PADDING + "\x1a"):
            continue
        if garbled and any(map(is_garbled, cells)):
            reason = GARBLED
        elif len(cells) < needed or any(cell.strip(PADDING) for cell in cells[width:]):
            reason = f"it has {len(cells)} fields, not {needed}"
        elif any(cell.strip(PADDING) for cell in (*cells[needed:], *(cells[i] for i in unnamed))):
            reason = "it fills a column that has no name in the header"
        else:
            rows.append(cells[:needed])
            spans.append((start, end))
            continue
        rejects.append(Reject(block.source, first + start, reason, "\n".join(lines[start:end])))
    columns = [text_array(cells) for cells in zip(*rows, strict=True)] or [text_array([])] * needed
    return Cells(
        _batch(columns, dialect),
        block.source,
        np.array([first + start for start, _ in spans], np.int64),
        lambda row: "\n".join(lines[slice(*spans[row])]),
        rejects=rejects,
        separated=True,
    )


def _batch(columns: list[pa.Array], dialect: Dialect) -> pa.RecordBatch:
    named = {name: column for name, column in zip(dialect.names, columns, strict=False) if name}
    arrays = [trimmed(column) if dialect.padded else column for column in named.values()]
    return pa.RecordBatch.from_arrays(arrays, list(named))
