"""Where bytes become text. All that follows works on UTF-8."""

import codecs
from collections.abc import Callable

_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def encoding_of(head: bytes, given: str | None) -> str:
    marked = (name for mark, name in _BYTE_ORDER_MARKS.items() if head.startswith(mark))
    return next(marked, given or "utf-8")


def is_wide(encoding: str) -> bool:
    """Its line ends are not single bytes, so it cannot be cut before it is decoded."""
    return encoding.startswith(("utf-16", "utf-32"))


def to_utf8(encoding: str) -> Callable[[bytes], bytes]:
    """Converts one chunk after another. What is no text stays invalid, and so costs its row."""
    if encoding == "utf-8":
        return bytes
    errors = "surrogatepass" if is_wide(encoding) else "surrogateescape"
    decoder = codecs.getincrementaldecoder(encoding)(errors)
    return lambda data: decoder.decode(bytes(data)).encode(errors=errors)
