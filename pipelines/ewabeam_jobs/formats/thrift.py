"""Thrift's compact protocol, as far as a Parquet footer uses it. Unknown fields pass unchanged."""

from typing import Any, NamedTuple, TypeAlias

TRUE, FALSE, BYTE, I16, I32, I64, DOUBLE, BINARY, LIST = range(1, 10)
STRUCT = 12
_WIDTHS = {TRUE: 1, FALSE: 1, BYTE: 1, DOUBLE: 8}  # a list spends a byte on a boolean


class Value(NamedTuple):
    kind: int
    content: Any  # still encoded, or an int, a Struct, or a Value that holds a list's items


Struct: TypeAlias = dict[int, Value]  # by the fields' numbers
Wanted: TypeAlias = dict[
    int, "Wanted"
]  # the integers, structs and lists to decode, and within each


def list_of(structs: list[Struct] | list[bytes]) -> Value:
    """They may be encoded already."""
    return Value(LIST, Value(STRUCT, structs))


def decode(data: bytes, wanted: Wanted) -> Struct:
    """The other fields stay bytes, which is several times as quick."""
    return _struct(data, 0, wanted)[0]


def encode(struct: Struct) -> bytes:
    _put(out := bytearray(), STRUCT, struct)
    return bytes(out)


def _struct(data: bytes, at: int, wanted: Wanted) -> tuple[Struct, int]:
    """Like those below, it also gives where it ends."""
    fields, number = {}, 0
    while header := data[at]:
        kind, at = header & 15, at + 1
        if header < 16:
            number, at = _integer(data, at)
        else:
            number += header >> 4
        if number in wanted:
            content, at = _content(data, at, kind, wanted[number])
        else:
            content = data[at : (at := _skip(data, at, kind) if kind > FALSE else at)]
        fields[number] = Value(kind, content)
    return fields, at + 1


def _content(data: bytes, at: int, kind: int, wanted: Wanted) -> tuple[Any, int]:
    if kind == STRUCT:
        return _struct(data, at, wanted)
    if kind != LIST:
        return _integer(data, at)
    (kind, size, at), items = _list_header(data, at), []
    for _ in range(size):
        item, at = _content(data, at, kind, wanted)
        items.append(item)
    return Value(kind, items), at


def _skip(data: bytes, at: int, kind: int) -> int:
    if I16 <= kind <= I64:
        while data[at] > 127:
            at += 1
        return at + 1
    if kind == STRUCT:
        while header := data[at]:
            at = at + 1 if header > 15 else _skip(data, at + 1, I16)
            at = _skip(data, at, header & 15) if header & 15 > FALSE else at
        return at + 1
    if kind == LIST:
        kind, size, at = _list_header(data, at)
        for _ in range(size):
            at = _skip(data, at, kind)
        return at
    return sum(_varint(data, at)) if kind == BINARY else at + _WIDTHS[kind]


def _list_header(data: bytes, at: int) -> tuple[int, int, int]:
    size, kind = divmod(data[at], 16)
    return (kind, *_varint(data, at + 1)) if size == 15 else (kind, size, at + 1)


def _integer(data: bytes, at: int) -> tuple[int, int]:
    zigzag, at = _varint(data, at)
    return zigzag >> 1 ^ -(zigzag & 1), at


def _varint(data: bytes, at: int) -> tuple[int, int]:
    number = shift = 0
    while (byte := data[at]) > 127:
        number, shift, at = number | (byte & 127) << shift, shift + 7, at + 1
    return number | byte << shift, at + 1


def _put(out: bytearray, kind: int, content: Any) -> None:
    if isinstance(content, bytes):
        out += content
    elif isinstance(content, int):
        _put_varint(out, content << 1 ^ content >> 63)
    elif kind == LIST:
        kind, items = content
        out.append(min(len(items), 15) << 4 | kind)
        if len(items) >= 15:
            _put_varint(out, len(items))
        for item in items:
            _put(out, kind, item)
    else:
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
