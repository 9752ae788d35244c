"""Pieces of files: small references that any thread or machine can turn into cells."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, TypeAlias

import pyarrow as pa

from ewabeam_jobs.formats import FORMATS, limits, load
from ewabeam_jobs.formats.blocks import START, Block, LongLine, Position, WholeLines, cut_blocks
from ewabeam_jobs.formats.containers import Container, open_text
from ewabeam_jobs.formats.delimited.reader import Dialect
from ewabeam_jobs.formats.files import InputFile
from ewabeam_jobs.formats.json.lines import JsonShape
from ewabeam_jobs.formats.options import ReadOptions
from ewabeam_jobs.formats.rows import Cells
from ewabeam_jobs.formats.tables import Run, Table, Task

Form: TypeAlias = Dialect | JsonShape  # how the lines of a text are written


class Stretch(NamedTuple):
    """A file, or the part of its text from `start` up to the byte offset `end`."""

    file: InputFile
    start: Position | None = None
    end: int | None = None


@dataclass(frozen=True)
class Piece:
    file: InputFile
    container: Container
    form: Form | None = None  # None for a table
    start: Position = START  # in a table, `line` counts the rows before it
    end: int | None = None
    run: Run | None = None

    def table(self) -> Table:
        table: Table = load(FORMATS[self.container.kind].table)(self.file)
        return table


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
            piece.form.delimiter,
            piece.form.newline,
        )


def tasks_of(
    piece: Piece, options: ReadOptions, coded: Sequence[str] = (), only: Sequence[str] = ()
) -> Iterator[Task]:
    if not piece.form:
        yield from piece.table().tasks(piece.run, coded, only)
        return
    uncounted = piece.file.size
    for block in blocks_of(piece, options):
        # Progress counts bytes on disk, which for packed text can only be estimated.
        size = min(uncounted, len(block.data) // (1 if piece.container.is_plain else 3))
        uncounted -= size
        yield partial(cells_of, block, piece.form, piece.container.text_encoding, size)


def cells_of(block: Block, form: Form, encoding: str = "utf-8", size: int = 0) -> list[Cells]:
    """Only the lines near an irregular one take the slow path."""
    block, step = block.in_utf8(encoding), limits.CAREFUL_BYTES
    if isinstance(block, LongLine):
        parts = [replace(form.careful_cells(Block(b"", block.source)), rejects=[block.reject()])]
    elif block.data and (cells := form.quick_cells(block)):
        parts = [cells]
    elif len(block.data) <= step:
        parts = [form.careful_cells(block)]
    else:
        stream = io.BytesIO(block.data)
        small = cut_blocks(stream, block.source, block.start, None, step, form.delimiter)
        parts = [form.quick_cells(part) or form.careful_cells(part) for part in small]
    parts[0].bytes_read = size
    return parts
