"""The form of a text, JSON Lines or separated values, and its blocks as cells in that form."""

import codecs
import dataclasses
import hashlib
import io
import re
from typing import Any, TypeAlias

from ewabeam.errors import DataError
from ewabeam_jobs.formats import delimited, json_lines, limits
from ewabeam_jobs.formats.blocks import Block, Position, cut_blocks, is_garbled
from ewabeam_jobs.formats.dialect import SPACES, Dialect, split_line
from ewabeam_jobs.formats.json_lines import JsonShape
from ewabeam_jobs.formats.layout import Layout
from ewabeam_jobs.formats.options import ReadOptions
from ewabeam_jobs.formats.rows import Cells, NoRows
from ewabeam_jobs.inference.dialect import sniff

Form: TypeAlias = Dialect | JsonShape

_SNIFFED_LINES = 1000
_LEAST_LINES = 20


def read_head(
    stream: Any, source: str, size: int, options: ReadOptions, stop: int | None = None
) -> tuple[Block, str]:
    """The first whole lines, at least `size` bytes of them, and the character that ends a line."""
    data = stream.read(size if stop is None else min(size, stop))
    newline = newline_of(data)
    wanted = _LEAST_LINES + (options.skip_rows or 0)
    parts: list[bytes] = []
    for block in cut_blocks(_Resumed(data, stream), source, Position(), stop, size, None, newline):
        parts.append(block.data)
        enough = block.end.line >= wanted and block.end.offset >= size
        if enough or block.end.offset > 3 * limits.LINE_BYTES:
            break
    return Block(b"".join(parts), source, Position()), newline


class _Resumed:
    """A stream with the bytes put back that were already read from it."""

    def __init__(self, data: bytes, stream: Any) -> None:
        self._data, self._stream = io.BytesIO(data), stream

    def read(self, size: int) -> bytes:
        return self._data.read(size) or self._stream.read(size)


def newline_of(data: bytes) -> str:
    if b"\r" not in data:
        return "\n"
    lone = data.count(b"\r") - data.count(b"\r\n") - data.count(b"\r\r\n") - data.endswith(b"\r")
    return "\r" if lone > data.count(b"\n") else "\n"


def is_json(head: Block) -> bool:
    if b"{" not in head.data:
        return False
    lines = head.data[: limits.SAMPLE_BYTES].removeprefix(codecs.BOM_UTF8).split(b"\n", 50)[:50]
    objects = sum(re.match(rb'\s*\{\s*("|$)', line) is not None for line in lines)
    if re.search(r"\.(jsonl?|ndjson)(\.\w+)?$", head.source, re.IGNORECASE):
        return objects > 0
    return 3 * objects >= sum(bool(line.strip()) for line in lines) > 0


def find_form(
    head: Block, newline: str, encoding: str, options: ReadOptions, layout: Layout | None
) -> Form:
    """Raises NoRows where the head is too short to tell."""
    if is_json(head):
        shape = layout.shape if layout else None
        texts = head.in_utf8(encoding).data.split(b"\n")
        shape = shape or json_lines.find_shape(texts, layout.input_names if layout else ())
        return shape if shape.newline == newline else JsonShape(shape.fields, newline)
    known = layout.dialect if layout else None
    if known and known.header_line and _starts_alike(head, newline, known):
        return known
    if known and not known.header_line:
        options = dataclasses.replace(options, delimiter=known.delimiter)
    lines = head.in_utf8(encoding).lines()[: _SNIFFED_LINES + (options.skip_rows or 0)]
    try:
        _check_is_text(lines, head.source, encoding)
        lines[0] = lines[0].removeprefix("\ufeff")
        dialect = sniff(lines, head.source, options, layout.input_names if layout else ())
    except NoRows:
        if len(lines) == head.line_count and len(head.data) < limits.HEAD_BYTES:
            raise
        # Passing over it as empty would lose whatever follows.
        raise DataError(
            f"{head.source} shows no table in its first {len(lines):,} lines: give --skip-rows"
        ) from None
    if any(map(is_garbled, dialect.names)):
        raise _not_text(head.source, dialect.header_line or 1, encoding)
    offset = int(head.line_starts[dialect.start.line])
    return dataclasses.replace(
        dialect,
        start=Position(offset, dialect.start.line),
        newline=newline,
        preamble=_digest(head.data[:offset]),
    )


def _starts_alike(head: Block, newline: str, known: Dialect) -> bool:
    if known.newline != newline or _digest(head.data[: known.start.offset]) != known.preamble:
        return False
    start = known.start.offset
    row = head.data[start : head.data.find(b"\n", start) + 1].decode(errors="replace")
    fields = len(split_line(row.rstrip("\r\n"), known.delimiter))
    ends_early = known.delimiter != SPACES and 1 < fields < (known.shortest or len(known.names))
    return not ends_early


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def _check_is_text(lines: list[str], source: str, encoding: str) -> None:
    if not any(line.strip() for line in lines):
        raise NoRows(f"{source} is empty")
    garbled = [number for number, line in enumerate(lines, 1) if is_garbled(line)]
    # A line or two of noise, as a power cut leaves, only goes to the rejects.
    if len(garbled) > len(lines) // 100:
        raise _not_text(source, garbled[0], encoding)
    if "\0" in lines[0][:2] and lines[0].count("\0") > len(lines[0]) // 3:
        raise _not_text(source, 1, encoding)


def _not_text(source: str, line: int, encoding: str) -> DataError:
    return DataError(
        f"{source}: line {line} is not {encoding.upper()} text; if it is a text file, give "
        "--encoding (cp1252 for most Windows programs, or utf-16-le)"
    )


def quoting_delimiter(form: Form) -> str | None:
    return form.delimiter if isinstance(form, Dialect) else None


def cells_of(block: Block, form: Form, encoding: str = "utf-8") -> list[Cells]:
    """Only the lines near an irregular one take the slow path."""
    size = len(block.data)
    block = block.in_utf8(encoding)
    if block.start.offset == 0 and block.data.startswith(codecs.BOM_UTF8):
        block = Block(block.data[3:], block.source, block.start)
    if cells := _quick(block, form):
        parts = [cells]
    elif size <= limits.CAREFUL_BYTES:
        parts = [_careful(block, form)]
    else:
        stream, step = io.BytesIO(block.data), limits.CAREFUL_BYTES
        small = cut_blocks(stream, block.source, block.start, None, step, quoting_delimiter(form))
        parts = [_quick(part, form) or _careful(part, form) for part in small]
    parts[0].bytes_read = size
    return parts


def _quick(block: Block, form: Form) -> Cells | None:
    if not block.data:
        return None
    if isinstance(form, Dialect):
        return delimited.quick_cells(block, form)
    return json_lines.quick_cells(block, form)


def _careful(block: Block, form: Form) -> Cells:
    if isinstance(form, Dialect):
        return delimited.careful_cells(block, form)
    return json_lines.careful_cells(block, form)
