"""Where a file can be cut, and where its text ends."""

from collections.abc import Iterator
from dataclasses import replace

from ewabeam_jobs.formats.blocks import START, Block, Position, whole_rows_end
from ewabeam_jobs.formats.containers import container_of
from ewabeam_jobs.formats.files import InputFile
from ewabeam_jobs.formats.layout import Layout
from ewabeam_jobs.formats.options import ReadOptions
from ewabeam_jobs.formats.pieces import Piece, Stretch, blocks_of
from ewabeam_jobs.formats.rows import NoRows
from ewabeam_jobs.inference.forms import whole_piece


def pieces(
    file: InputFile, layout: Layout, start: Position | None = None, end: int | None = None
) -> Iterator[Piece]:
    """The pieces of a file in order: runs of row groups, ranges of plain text, or all of it."""
    try:
        whole = whole_piece(Stretch(file, start, end), layout.options, layout)
    except NoRows:
        return
    if whole.container.is_table:
        for run in whole.table().runs():
            yield replace(whole, start=Position(0, run.rows_before), run=run)
    elif whole.container.is_plain:
        for block in blocks_of(whole, layout.options):
            yield replace(whole, start=block.start, end=block.end.offset)
    else:
        yield whole


def file_kind(file: InputFile, options: ReadOptions) -> str:
    """`plain` for text that can grow by appended rows, `packed` for other text, else `binary`."""
    container = container_of(file.path, options)
    return "plain" if container.is_plain else "packed" if container.kind == "text" else "binary"


def text_end(
    file: InputFile, options: ReadOptions, start: Position | None = None, whole_rows: bool = True
) -> Position:
    """Where the text ends; with `whole_rows`, before a last row that is still being written."""
    end = start or START
    try:
        piece = replace(whole_piece(Stretch(file), options, None), start=end)
    except NoRows:
        return end
    assert piece.form
    for block in blocks_of(piece, options):
        length = whole_rows_end(block.data, piece.form.delimiter)
        if whole_rows and length < len(block.data) and block.end.offset == piece.end:
            block = Block(block.data[:length], block.source, block.start)
        end = block.end
    return end
