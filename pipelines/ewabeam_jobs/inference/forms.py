"""The form of a text, JSON Lines or separated values, as its head shows it."""

import hashlib
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import islice

from ewabeam.errors import DataError
from ewabeam_jobs.formats import limits
from ewabeam_jobs.formats.blocks import (
    FILLED_LINE,
    START,
    Block,
    LongLine,
    Position,
    cut_blocks,
    is_garbled,
)
from ewabeam_jobs.formats.containers import Container, container_of, open_text
from ewabeam_jobs.formats.delimited.reader import SPACES, Dialect, split_line
from ewabeam_jobs.formats.files import InputFile
from ewabeam_jobs.formats.json.lines import find_shape
from ewabeam_jobs.formats.layout import Layout
from ewabeam_jobs.formats.long.objects import opened
from ewabeam_jobs.formats.names import in_source_order, source_order
from ewabeam_jobs.formats.options import ReadOptions
from ewabeam_jobs.formats.pieces import Form, Piece, Stretch
from ewabeam_jobs.formats.rows import NoRows
from ewabeam_jobs.inference.continued import continued_dialect, is_of_a_log
from ewabeam_jobs.inference.dialect import sniff

_SNIFFED_LINES = 1000
_LEAST_LINES = 20
_GARBLED_WORD = re.compile("[A-Za-z][\udc80-\udcff]|[\udc80-\udcff][A-Za-z]|\0")
_PREAMBLE_LINES = 100
_LINE_PROTOCOL = re.compile(
    r"[A-Za-z_](\\.|[^\s,;=\\])*+(,(\\.|[^\s,=\\])++=(\\.|[^\s,\\])++)*+ "
    r'(\\.|[^\s,=\\])++=([-\d"]|[tTfF])'
)


def whole_piece(stretch: Stretch, options: ReadOptions, layout: Layout | None) -> Piece:
    """Raises NoRows for a file that has none."""
    file, start, end = stretch
    container = container_of(file.path, options)
    if container.is_table:
        return Piece(file, container)
    if container.is_plain and end is None:
        end = file.size  # what is appended from now on belongs to a later run
    blocks, newline = _read_head(file.path, container, options, end)
    head = Block(b"".join(b"\n" if isinstance(b, LongLine) else b.data for b in blocks), file.path)
    long = next((block.start.line for block in blocks if isinstance(block, LongLine)), None)
    if container.kind == "workbook":
        options = replace(options, delimiter=",")
    try:
        form = find_form(head, newline, container.text_encoding, options, layout)
    except NoRows:
        if long is None:
            raise
        raise limits.line_too_long(file.path, long + 1) from None
    if long is not None and long < form.start.line:
        raise limits.line_too_long(file.path, long + 1)
    return Piece(file, container, form, max(form.start, start or START), end)


def without_continued(files: Sequence[InputFile], options: ReadOptions) -> list[InputFile]:
    """For a survey: not the parts of a rotated log that go on under an older part's header."""
    oldest: dict[str, InputFile] = {}

    @cache
    def form_of(file: InputFile) -> Form | None:
        return whole_piece(Stretch(file), options, None).form

    def is_continued(file: InputFile) -> bool:
        with suppress(NoRows):
            first = oldest.setdefault(source_order(file.path)[0], file)
            if first != file and isinstance(known := form_of(first), Dialect):
                container = container_of(file.path, options)
                blocks, _ = _read_head(file.path, container, options, None)
                lines = _first_lines(blocks[0], _PREAMBLE_LINES) if blocks else []
                return continued_dialect(lines, known) is not None
        return False

    continued = set(filter(is_continued, in_source_order(files)))
    return [file for file in files if file not in continued]


def _read_head(
    path: str, container: Container, options: ReadOptions, stop: int | None
) -> tuple[list[Block], str]:
    """The first whole lines, and the character that ends a line."""
    size, lines = limits.HEAD_BYTES, _LEAST_LINES + (options.skip_rows or 0)
    with open_text(path, container, options) as stream:
        newline = newline_of(stream.read(size)[:stop])
    blocks, held = [], 0
    with open_text(path, container, options) as stream:
        for block in cut_blocks(stream, path, START, stop, size, None, newline):
            blocks.append(block)
            held += len(block.data)
            lines -= len(list(islice(FILLED_LINE.finditer(block.data), lines)))
            if (not lines and held >= size) or held > 3 * limits.LINE_BYTES:
                break
    return blocks, newline


def newline_of(data: bytes) -> str:
    if b"\r" not in data:
        return "\n"
    lone = data.count(b"\r") - data.count(b"\r\n") - data.count(b"\r\r\n") - data.endswith(b"\r")
    return "\r" if lone > data.count(b"\n") else "\n"


def _is_json(head: Block) -> bool:
    if b"{" not in head.data:
        return False
    lines = head.data[: limits.SAMPLE_BYTES].split(b"\n", 50)[:50]
    objects = sum(re.match(rb'\s*\{\s*("|$)', line) is not None for line in lines)
    if re.search(r"\.(jsonl?|ndjson)(\.\w+)?$", head.source, re.IGNORECASE):
        return objects > 0
    return 3 * objects >= sum(bool(line.strip()) for line in lines) > 0


def find_form(
    head: Block, newline: str, encoding: str, options: ReadOptions, layout: Layout | None
) -> Form:
    """Raises NoRows where the head is too short to tell."""
    text = head.in_utf8(encoding)
    if _is_json(text):
        shape = layout.shape if layout else None
        shape = shape or find_shape(text.data.split(b"\n"), layout.input_names if layout else ())
        shape = opened(shape, layout) if layout and options.long else shape
        return shape if shape.newline == newline else replace(shape, newline=newline)
    known = layout.dialect if layout else None
    if known and known.header_line and _starts_alike(head, newline, known):
        return known
    if known and not known.header_line:
        options = replace(options, delimiter=known.delimiter)
    lines = _first_lines(text, _SNIFFED_LINES + (options.skip_rows or 0))
    continued = known and continued_dialect(lines[:_PREAMBLE_LINES], known)
    if layout and continued and is_of_a_log(head.source, layout.first_source):
        return continued
    try:
        _check_is_text(lines, head.source, encoding)
        names = [*(layout.input_names if layout else ()), *(known.names if known else ())]
        dialect = sniff(lines, head.source, options, list(filter(None, names)))
    except NoRows:
        few = sum(map(bool, lines)) < _LEAST_LINES and len(head.data) <= limits.LINE_BYTES
        if len(lines) == head.line_count and (few or len(head.data) < limits.HEAD_BYTES):
            raise
        # Passing over it as empty would lose whatever follows.
        raise DataError(
            f"{head.source} shows no table in its first {len(lines):,} lines: give --skip-rows"
        ) from None
    if any(map(is_garbled, dialect.names)):
        raise _not_text(head.source, dialect.header_line or 1, encoding)
    offset = int(head.line_starts[dialect.start.line])
    return replace(
        dialect,
        start=Position(offset, dialect.start.line),
        newline=newline,
        preamble=_digest(head.data[:offset]),
    )


def _first_lines(text: Block, count: int) -> list[str]:
    """Up to the `count`th that holds anything. A logger may write very many empty rows ahead."""
    lines = []
    for line in text.lines():
        lines.append(line if line.strip(" \t,;|") else "")
        if not (count := count - bool(lines[-1])):
            break
    return lines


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
    filled = list(filter(None, lines))
    in_words = any(_GARBLED_WORD.search(lines[number - 1]) for number in garbled[:2])
    if len(garbled) > max(len(filled) // 100, min(2, len(filled) // (5 if in_words else 2))):
        raise _not_text(source, garbled[0], encoding)
    rows = [line for line in filled[:_LEAST_LINES] if not line.startswith("#")]
    if 2 * sum(_LINE_PROTOCOL.match(row) is not None for row in rows) > len(rows):
        raise DataError(f"{source} is InfluxDB line protocol, which is not read: export it as CSV")


def _not_text(source: str, line: int, encoding: str) -> DataError:
    return DataError(
        f"{source}: line {line} is not {encoding.upper()} text; if it is a text file, give "
        "--encoding (cp1252 for most Windows programs, or utf-16-le)"
    )
