"""What a file is, told by its first bytes, and the plain text inside it."""

import io
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import pyarrow as pa

from ewabeam.errors import DataError
from ewabeam_jobs.formats import FORMATS, limits, load
from ewabeam_jobs.formats.decoding import encoding_of, is_wide, to_utf8
from ewabeam_jobs.formats.files import blaming, open_file
from ewabeam_jobs.formats.json.documents import is_document
from ewabeam_jobs.formats.options import ReadOptions

_MARKS = {mark: name for name, form in FORMATS.items() for mark in form.marks}
_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}
_COMPRESSIONS |= {
    b"BZh%d%b" % (n, mark): "bz2" for n in range(1, 10) for mark in (b"1AY&", b"\x17rE8")
}
_PEEK = 256


@dataclass(frozen=True)
class Container:
    kind: str  # text, or one of FORMATS
    compression: str | None = None
    encoding: str = "utf-8"

    @property
    def is_table(self) -> bool:
        return self.kind != "text" and bool(FORMATS[self.kind].table)

    @property
    def is_plain(self) -> bool:
        """Positions in its text are positions in the file, and rows can be appended."""
        return self.kind == "text" and not self.compression and not is_wide(self.encoding)

    @property
    def text_encoding(self) -> str:
        """That of the bytes that `open_text` gives, in which saved positions count."""
        return self.encoding if self.kind == "text" and not is_wide(self.encoding) else "utf-8"


def container_of(path: str, options: ReadOptions) -> Container:
    with blaming(path), open_file(path) as file:
        head = file.read(_PEEK)
        if kind := _marked(head, _MARKS):
            return Container(kind)
        if head and any(path.lower().endswith(form.suffixes) for form in FORMATS.values()):
            raise DataError(f"{path} is damaged, or not the kind of file that its name says")
        if compression := _marked(head, _COMPRESSIONS):
            file.seek(0)
            head = pa.CompressedInputStream(file, compression).read(_PEEK)
        if _marked(head, _MARKS):
            raise DataError(f"{path} is a compressed table, not text: unpack it first")
        encoding = encoding_of(head, options.encoding)
        start = b"".join(to_utf8(encoding)(head).removeprefix(BOM_UTF8).split())
    text = Container("text", compression, encoding)

    def first_bytes(size: int) -> bytes:
        with open_text(path, text, options) as stream:
            return bytes(stream.read(size)).removeprefix(BOM_UTF8)

    wrapped = start.startswith(b"{") and is_document(path, first_bytes, options)
    return replace(text, kind="array") if wrapped or start.startswith((b"[{", b"[[{")) else text


def _marked(head: bytes, marks: dict[bytes, str]) -> str | None:
    return next((name for mark, name in marks.items() if head.startswith(mark)), None)


@contextmanager
def open_text(path: str, container: Container, options: ReadOptions) -> Iterator[Any]:
    """A binary stream of the file's lines, in `container.text_encoding`."""
    with blaming(path), open_file(path) as stream:
        if container.compression:
            stream = pa.CompressedInputStream(stream, container.compression)
        if container.encoding != container.text_encoding:
            stream = pa.TransformInputStream(stream, to_utf8(container.encoding))
        if container.kind != "text" and not container.is_table:
            stream = io.BytesIO(_as_lines(container.kind, _whole(stream, path), path, options))
        yield stream


def _whole(stream: Any, path: str) -> bytes:
    parts: list[bytes] = []
    while part := stream.read(limits.BLOCK_BYTES):
        parts.append(part)
        if sum(map(len, parts)) > limits.WHOLE_FILE_BYTES:
            raise limits.too_large(path)
    return b"".join(parts)


@lru_cache(maxsize=1)  # the survey and the reading both ask
def _as_lines(kind: str, data: bytes, path: str, options: ReadOptions) -> bytes:
    return bytes(load(FORMATS[kind].lines)(data, path, options))
