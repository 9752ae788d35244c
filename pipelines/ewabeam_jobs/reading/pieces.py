"""Pieces of files: small references that any thread or machine can turn into cells."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from ewabeam_jobs.formats import limits, tables
from ewabeam_jobs.formats.blocks import (
    START,
    Block,
    Position,
    WholeLines,
    cut_blocks,
    whole_rows_end,
)
from ewabeam_jobs.formats.containers import Container, container_of, open_text
from ewabeam_jobs.formats.dialect import Dialect
from ewabeam_jobs.formats.files import InputFile
from ewabeam_jobs.formats.layout import Layout
from ewabeam_jobs.formats.options import ReadOptions
from ewabeam_jobs.formats.rows import Cells, NoRows
from ewabeam_jobs.reading.forms import Form, cells_of, find_form, quoting_delimiter, read_head

Task = Callable[[], list[Cells]]  # the part of reading that can run beside other parts


class Stretch(NamedTuple):
    """A file, or the part of its text from `start` up to the byte offset `end`."""

    file: InputFile
    start: Position | None = None
    end: int | None = None


@dataclass(frozen=True)
class Piece:
    file: InputFile
    container: Container
    form: Form | None = None
    start: Position = START  # for Parquet, `line` counts the rows before it
    end: int | None = None
    groups: range | None = None  # of Parquet rows


def whole_piece(stretch: Stretch, options: ReadOptions, layout: Layout | None) -> Piece:
    """Raises NoRows for a file that has none."""
    file, start, end = stretch
    container = container_of(file.path, options)
    if container.is_table:
        return Piece(file, container)
    if container.is_plain and end is None:
        end = file.size  # what is appended from now on belongs to a later run
    with open_text(file.path, container, options) as stream:
        head, newline = read_head(stream, file.path, limits.HEAD_BYTES, options, end)
    if container.kind == "workbook":
        options = replace(options, delimiter=",")
    form = find_form(head, newline, container.text_encoding, options, layout)
    first = form.start if isinstance(form, Dialect) else Position()
    return Piece(file, container, form, max(first, start or first), end)


def pieces(
    file: InputFile, layout: Layout, start: Position | None = None, end: int | None = None
) -> Iterator[Piece]:
    """The pieces of a file in order: runs of row groups, ranges of plain text, or all of it."""
    try:
        whole = whole_piece(Stretch(file, start, end), layout.options, layout)
    except NoRows:
        return
    if whole.container.kind == "parquet":
        for groups, before in tables.row_group_runs(tables.parquet_footer(file.path)):
            yield replace(whole, start=Position(0, before), groups=groups)
    elif whole.container.is_plain:
        for block in blocks_of(whole, layout.options):
            yield replace(whole, start=block.start, end=block.end.offset)
    else:
        yield whole


def blocks_of(piece: Piece, options: ReadOptions, size: int | None = None) -> Iterator[Block]:
    assert piece.form
    with open_text(piece.file.path, piece.container, options) as stream:
        if piece.container.is_plain:
            stream.seek(piece.start.offset)
        else:
            left = piece.start.offset
            while left and (skipped := stream.read(min(left, limits.BLOCK_BYTES))):
                left -= len(skipped)
        yield from cut_blocks(
            WholeLines(stream) if isinstance(stream, pa.OSFile) else stream,
            piece.file.path,
            piece.start,
            piece.end,
            size or limits.BLOCK_BYTES,
            quoting_delimiter(piece.form),
            piece.form.newline,
        )


def tasks_of(piece: Piece, options: ReadOptions, coded: Sequence[str] = ()) -> Iterator[Task]:
    if piece.form:
        parse = partial(cells_of, form=piece.form, encoding=piece.container.text_encoding)
        if piece.container.is_plain:
            yield from (partial(parse, block) for block in blocks_of(piece, options))
        else:
            yield from _with_file_size(parse, blocks_of(piece, options), piece.file.size)
    elif piece.container.kind == "arrow":
        yield from (partial(list, [cells]) for cells in tables.arrow_cells(piece.file))
    else:
        yield from _parquet_tasks(piece, coded)


def _with_file_size(
    parse: Callable[[Block], list[Cells]], blocks: Iterator[Block], size: int
) -> Iterator[Task]:
    """Progress counts bytes on disk, which for packed text can only be estimated."""

    def task(block: Block, share: int) -> list[Cells]:
        parts = parse(block)
        parts[0].bytes_read = share
        return parts

    for block in blocks:
        share = min(size, len(block.data) // 3)
        size -= share
        yield partial(task, block, share)


def _parquet_tasks(piece: Piece, coded: Sequence[str]) -> Iterator[Task]:
    if piece.file.size <= limits.MIB and not piece.groups:
        yield from (partial(list, [part]) for part in tables.parquet_cells(piece.file, coded=coded))
        return
    footer = tables.parquet_footer(piece.file.path)
    runs = [(piece.groups, piece.start.line)] if piece.groups else tables.row_group_runs(footer)
    for groups, before in runs:
        cells = tables.parquet_cells(piece.file, groups, before, coded, footer)
        if sum(footer.row_group(g).num_rows for g in groups) <= 3 * tables.batch_rows(footer):
            yield partial(list, cells)
        else:  # too much to hold at once, so it is decoded here, batch by batch
            yield from (partial(list, [part]) for part in cells)


def file_kind(file: InputFile, options: ReadOptions) -> str:
    """`plain` for text that can grow by appended rows, `packed` for other text, else `binary`."""
    container = container_of(file.path, options)
    return "plain" if container.is_plain else "packed" if container.kind == "text" else "binary"


def text_end(
    file: InputFile, options: ReadOptions, start: Position | None = None, whole_rows: bool = True
) -> Position:
    """Where the text ends; with `whole_rows`, before a last row that is still being written."""
    end = start or Position()
    try:
        piece = replace(whole_piece(Stretch(file), options, None), start=end)
    except NoRows:
        return end
    assert piece.form
    for block in blocks_of(piece, options):
        length = whole_rows_end(block.data, quoting_delimiter(piece.form))
        if whole_rows and length < len(block.data) and block.end.offset == piece.end:
            block = Block(block.data[:length], block.source, block.start)
        end = block.end
    return end
