"""A sample of the input: the heads of a few files, and short runs spread through the first."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import pyarrow as pa

from ewabeam.errors import DataError
from ewabeam_jobs.formats import limits
from ewabeam_jobs.formats.blocks import FILLED_LINE, Block, Position
from ewabeam_jobs.formats.columns import all_names, has_fractions
from ewabeam_jobs.formats.delimited.reader import Dialect
from ewabeam_jobs.formats.files import InputFile, blaming, folder_columns, open_file
from ewabeam_jobs.formats.json.lines import JsonShape, find_shape, parse_record
from ewabeam_jobs.formats.options import ReadOptions
from ewabeam_jobs.formats.paths import holder_of
from ewabeam_jobs.formats.pieces import Piece, Stretch, blocks_of, cells_of, tasks_of
from ewabeam_jobs.formats.rows import Cells, NoRows
from ewabeam_jobs.formats.texts import folded
from ewabeam_jobs.inference.forms import whole_piece, without_continued

_FILES = 8
_PROBES = 12
_TABLE_ROWS = 2**16


@dataclass
class Sample:
    parts: list[Cells]  # the first is the start of the input
    dialect: Dialect | None = None
    shape: JsonShape | None = None
    everything: Callable[[], Iterator[Cells]] = lambda: iter(())  # for what the sample leaves open
    other_schemas: Callable[[], Iterator[pa.Schema]] = lambda: iter(())
    certain_marks: bool = False  # the numbers were never text: no decimal comma
    thorough: bool = False  # the types must hold all of the input, not only the sample


def sample_files(files: Sequence[InputFile], options: ReadOptions, every_field: bool) -> Sample:
    """With `every_field`, all files are searched for the columns that a sample would miss."""
    files = without_continued(files, options)
    chosen = list(_chosen_pieces(files, options))
    if every_field:
        chosen += [piece for piece in _with_other_columns(files, options) if piece not in chosen]
        chosen.sort(key=lambda piece: files.index(piece.file))
    blocks = [_text_blocks(piece, options, piece is chosen[0]) for piece in chosen]
    in_json = [b for p, found in zip(chosen, blocks, strict=True) if _is_json(p) for b in found]
    shape = shape_of(in_json, options) if in_json else None
    if shape and every_field:
        shape = _with_later_fields(shape, files, options)
    parts: list[Cells] = []
    for piece, found in zip(chosen, blocks, strict=True):
        if piece.form:
            form = shape if shape and _is_json(piece) else piece.form
            parts += [cells for block in found for cells in cells_of(block, form)]
        else:
            parts += piece.table().sample(_TABLE_ROWS if piece is chosen[0] else _TABLE_ROWS // 64)
    if not parts:
        raise NoRows(f"{files[0].path} holds no rows of data")

    names, named = all_names(parts), (*options.named_columns(), *options.judged_columns())
    if not (every_field or all(holder_of(name, names) for name in (*named, *options.keep))):
        return sample_files(files, options, every_field=True)

    def everything() -> Iterator[Cells]:
        for piece in _pieces_with_rows(files, options):
            if shape and isinstance(piece.form, JsonShape):
                piece = replace(piece, form=replace(piece.form, fields=shape.fields))
            for task in tasks_of(piece, options):
                yield from task()

    def other_schemas() -> Iterator[pa.Schema]:
        for piece in _pieces_with_rows(files, options) if any(not p.form for p in chosen) else ():
            if not piece.form:
                yield piece.table().schema()

    dialect = next((piece.form for piece in chosen if isinstance(piece.form, Dialect)), None)
    workbooks = all(piece.container.kind == "workbook" for piece in chosen)
    return Sample(parts, dialect, shape, everything, other_schemas, workbooks, every_field)


def shape_of(blocks: Sequence[Block], options: ReadOptions) -> JsonShape:
    lines = [line for block in blocks for line in block.data.split(b"\n") if line.strip()]
    shape = find_shape(lines, options.columns)
    if not shape.fields:
        try:
            parse_record(lines[0])
            reason = "it has no fields"
        except ValueError as error:
            reason = str(error)
        raise DataError(f"{blocks[0].source} needs one JSON object a line; of its first, {reason}")
    return shape


def _with_later_fields(
    shape: JsonShape, files: Sequence[InputFile], options: ReadOptions
) -> JsonShape:
    """With the fields, and the fractions in whole numbers, that show anywhere in the input."""
    for piece in filter(_is_json, _pieces_with_rows(files, options)):
        for block in blocks_of(piece, options, limits.MIB):
            block = block.in_utf8(piece.container.text_encoding)
            parts = cells_of(block, shape)
            if any(part.new_fields or part.batch.schema.names != shape.names for part in parts):
                shape = shape.with_fields_of(block.data.split(b"\n"))
                limits.check_columns(len(shape.fields), piece.file.path)
                parts = cells_of(block, shape)
            fields = (
                field._replace(kind="float")
                if field.kind in ("whole", "int")
                and any(has_fractions(part.batch[field.name]) for part in parts)
                else field
                for field in shape.fields
            )
            shape = JsonShape(tuple(fields))
    return shape


def _with_other_columns(files: Sequence[InputFile], options: ReadOptions) -> Iterator[Piece]:
    """The files that add a column, or a format, to those before them."""
    known: set[str] = set()
    for piece in _pieces_with_rows(files, options):
        if piece.form:
            names = [] if _is_json(piece) else piece.form.names
        else:
            names = getattr(piece.table().schema(), "names", [])
        own = {type(piece.form).__name__, *map(folded, [*names, *folder_columns(piece.file.path)])}
        if not own <= known:
            known |= own
            yield piece


def _is_json(piece: Piece) -> bool:
    return isinstance(piece.form, JsonShape)


def _pieces_with_rows(files: Sequence[InputFile], options: ReadOptions) -> Iterator[Piece]:
    for file in files:
        try:
            piece = whole_piece(Stretch(file), options, None)
        except NoRows:
            if len(files) == 1:
                raise
            continue
        if piece.form or piece.table().schema() is not None:
            yield piece


def _chosen_pieces(files: Sequence[InputFile], options: ReadOptions) -> Iterator[Piece]:
    first = next(_pieces_with_rows(files, options), None)
    if first is None:
        named = files[0].path if len(files) == 1 else f"the input ({len(files)} files)"
        raise NoRows(f"{named} holds no rows of data")
    yield first
    later = files[files.index(first.file) + 1 :]
    for index in sorted(set(np.linspace(0, len(later) - 1, min(len(later), _FILES), dtype=int))):
        try:
            yield from _pieces_with_rows([later[index]], options)
        except NoRows:
            continue


def _text_blocks(piece: Piece, options: ReadOptions, is_first: bool) -> list[Block]:
    if not piece.form:
        return []
    size = limits.SAMPLE_BYTES // 2 if is_first else limits.PROBE_BYTES
    filled = (block for block in blocks_of(piece, options, size) if FILLED_LINE.search(block.data))
    blocks = list(islice(filled, 2))
    if is_first and blocks and piece.container.is_plain and piece.form.newline == "\n":
        blocks += _probes(piece, blocks[-1].end.offset)
    return [block.in_utf8(piece.container.text_encoding) for block in blocks]


def _probes(piece: Piece, after: int) -> Iterator[Block]:
    """Their line numbers are unknown, and nothing reports them."""
    last = piece.file.size - limits.PROBE_BYTES
    count = min(_PROBES, -((after - piece.file.size) // limits.PROBE_BYTES))
    with blaming(piece.file.path), open_file(piece.file.path) as stream:
        for offset in np.linspace(max(last, after), after, max(count, 0), False, dtype=int)[::-1]:
            stream.seek(offset)
            data = stream.read(limits.PROBE_BYTES)
            if lines := data[data.find(b"\n") + 1 : data.rfind(b"\n") + 1]:
                yield Block(lines, piece.file.path, Position(int(offset), 0))
