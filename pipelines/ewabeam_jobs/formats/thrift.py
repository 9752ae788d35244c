"""Thrift's compact protocol, as far as a Parquet footer uses it. Unknown fields pass unchanged."""

from typing import Any, NamedTuple, TypeAlias

TRUE, FALSE, BYTE, I16, I32, I64, DOUBLE, BINARY, LIST = range(1, 10)
STRUCT = 12
_WIDTHS = {TRUE: 1, FALSE: 1, BYTE: 1, DOUBLE: 8}  # a list spends a byte on a boolean


class Value(NamedTuple):
    kind: int
    content: Any  # an int, bytes, a Struct, or for a list a Value that holds its items


Struct: TypeAlias = dict[int, Value]  # by the fields' numbers


def list_of(structs: list[Struct] | list[bytes]) -> Value:
    """They may be encoded already."""
    return Value(LIST, Value(STRUCT, structs))


def decode(data: bytes) -> Struct:
    return _Reader(data).struct()


def encode(struct: Struct) -> bytes:
    _put(out := bytearray(), STRUCT, struct)
    return bytes(out)


class _Reader:
    def __init__(self, data: bytes) -> None:
        self._data, self._at = data, 0

    def struct(self) -> Struct:
        fields, number = {}, 0
        while header := self._take(1)[0]:
            step, kind = divmod(header, 16)
            number = number + step if step else self._content(I16)
            fields[number] = Value(kind, None if kind in (TRUE, FALSE) else self._content(kind))
        return fields

    def _content(self, kind: int) -> Any:
        if kind in (I16, I32, I64):
            zigzag = self._varint()
            return zigzag >> 1 ^ -(zigzag & 1)
        if kind == STRUCT:
            return self.struct()
        if kind == LIST:
            size, kind = divmod(self._take(1)[0], 16)
            size = self._varint() if size == 15 else size
            return Value(kind, [self._content(kind) for _ in range(size)])
        return self._take(self._varint() if kind == BINARY else _WIDTHS[kind])

    def _take(self, size: int) -> bytes:
        self._at += size
        return self._data[self._at - size : self._at]

    def _varint(self) -> int:
        number = shift = 0
        while (byte := self._take(1)[0]) > 127:
            number, shift = number | (byte & 127) << shift, shift + 7
        return number | byte << shift


def _put(out: bytearray, kind: int, content: Any) -> None:
    if kind in (I16, I32, I64):
        _put_varint(out, content << 1 ^ content >> 63)
    elif isinstance(content, bytes):
        if kind == BINARY:
            _put_varint(out, len(content))
        out += content
    elif kind == LIST:
        kind, items = content
        out.append(min(len(items), 15) << 4 | kind)
        if len(items) >= 15:
            _put_varint(out, len(items))
        for item in items:
            _put(out, kind, item)
    elif kind == STRUCT:
        before = 0
        for number, value in sorted(content.items()):
            step, before = number - before if number - before < 16 else 0, number
            out.append(step << 4 | value.kind)
            if not step:
                _put(out, I16, number)
            _put(out, *value)
        out.append(0)


def _put_varint(out: bytearray, number: int) -> None:
    while number > 127:
        out.append(number & 127 | 128)
        number >>= 7
    out.append(number)
