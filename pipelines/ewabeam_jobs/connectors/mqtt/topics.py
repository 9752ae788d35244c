"""The topic that a key's results go to."""

from urllib.parse import quote

from ewabeam.core.keys import SEPARATOR

_RAW_BYTES = "surrogateescape"


def topic_of(prefix: str, key: bytes | None, key_is_topic: bool) -> str:
    """A level for each part of the key. A first part that was a topic keeps its own levels."""
    parts = [] if key is None else key.split(SEPARATOR)
    if parts and key_is_topic:
        parts[:1] = parts[0].split(b"/")
    return "/".join([prefix, *map(_level, parts)])


def _level(part: bytes) -> str:
    """Percent-encodes what MQTT gives a meaning to or lets a broker refuse, and nothing else."""
    return "".join(
        mark if mark.isprintable() and mark not in "%/+#" else quote(mark, "", errors=_RAW_BYTES)
        for mark in part.decode(errors=_RAW_BYTES)
    )
