"""What a file is, told by its first bytes, and the plain text inside it."""

import codecs
import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import orjson
import pyarrow as pa

from ewabeam.errors import DataError
from ewabeam_jobs.formats import limits
from ewabeam_jobs.formats.files import blaming, open_file
from ewabeam_jobs.formats.options import ReadOptions

_MARKS = {
    b"PAR1": "parquet",
    b"ARROW1": "arrow",
    b"\xff\xff\xff\xff": "arrow",
    b"PK\x03\x04": "workbook",
    b"\xd0\xcf\x11\xe0": "workbook",
}
_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"BZh91AY&": "bz2"}
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_BINARY_SUFFIXES = (".parquet", ".pq", ".arrow", ".feather", ".xlsx")
_PEEK = 256


@dataclass(frozen=True)
class Container:
    kind: str  # parquet, arrow, workbook, array (one JSON array) or text
    compression: str | None = None
    encoding: str = "utf-8"

    @property
    def is_table(self) -> bool:
        return self.kind in ("parquet", "arrow")

    @property
    def is_wide(self) -> bool:
        """Its line ends are not single bytes, so it cannot be cut before it is decoded."""
        return self.encoding.startswith(("utf-16", "utf-32"))

    @property
    def is_plain(self) -> bool:
        """Positions in its text are positions in the file, and rows can be appended."""
        return self.kind == "text" and not self.compression and not self.is_wide

    @property
    def text_encoding(self) -> str:
        """The encoding of the bytes that `open_text` gives."""
        return "utf-8" if self.is_wide else self.encoding


def container_of(path: str, options: ReadOptions) -> Container:
    with blaming(path), open_file(path) as file:
        head = file.read(_PEEK)
        if kind := _marked(head, _MARKS):
            return Container(kind)
        if head and path.lower().endswith(_BINARY_SUFFIXES):
            raise DataError(f"{path} is damaged, or not the kind of file that its name says")
        if compression := _marked(head, _COMPRESSIONS):
            file.seek(0)
            head = pa.CompressedInputStream(file, compression).read(_PEEK)
    if _marked(head, _MARKS):
        raise DataError(f"{path} is a compressed table, not text: unpack it first")
    encoding = _marked(head, _BYTE_ORDER_MARKS) or options.encoding or "utf-8"
    start = "".join(head.decode(encoding, "replace").lstrip("\ufeff").split())
    return Container("array" if start.startswith(("[{", "[[{")) else "text", compression, encoding)


def _marked(head: bytes, marks: dict[bytes, str]) -> str | None:
    return next((name for mark, name in marks.items() if head.startswith(mark)), None)


@contextmanager
def open_text(path: str, container: Container, options: ReadOptions) -> Iterator[Any]:
    """A binary stream of the file's lines, in `container.text_encoding`."""
    with blaming(path), open_file(path) as file:
        stream = file
        if container.compression:
            stream = pa.CompressedInputStream(file, container.compression)
        if container.is_wide:
            stream = _Recoded(stream, container.encoding, path)
        if container.kind == "workbook":
            from ewabeam_jobs.formats.workbooks import sheet_as_text

            stream = io.BytesIO(sheet_as_text(_whole(stream, path), path, options.sheet))
        elif container.kind == "array":
            text = _whole(stream, path).decode(container.text_encoding, "surrogateescape")
            stream = io.BytesIO(_array_as_lines(text.lstrip("\ufeff"), path))
        yield stream


class _Recoded:
    def __init__(self, stream: Any, encoding: str, path: str) -> None:
        self._stream, self._path = stream, path
        self._decoder, self._ready = codecs.getincrementaldecoder(encoding)(), b""

    def read(self, size: int) -> bytes:
        try:
            while len(self._ready) < size and (data := self._stream.read(2 * size)):
                self._ready += self._decoder.decode(data).encode()
        except UnicodeError as error:
            raise DataError(f"cannot read {self._path}: {error}; check --encoding") from None
        data, self._ready = self._ready[:size], self._ready[size:]
        return data


def _whole(stream: Any, path: str) -> bytes:
    parts: list[bytes] = []
    while part := stream.read(limits.BLOCK_BYTES):
        parts.append(part)
        if sum(map(len, parts)) > limits.WHOLE_FILE_BYTES:
            raise limits.too_large(path)
    return b"".join(parts)


@lru_cache(maxsize=1)  # the survey and the reading both ask
def _array_as_lines(text: str, path: str) -> bytes:
    try:
        # Home Assistant gives one array for each sensor, all in an outer one.
        groups = (item if isinstance(item, list) else [item] for item in orjson.loads(text))
        return b"".join(orjson.dumps(item) + b"\n" for group in groups for item in group)
    except (orjson.JSONDecodeError, orjson.JSONEncodeError) as error:
        raise DataError(f"{path} starts as a JSON array but is not one: {error}") from None
