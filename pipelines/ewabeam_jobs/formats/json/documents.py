"""A file that is one JSON document, read as the array of objects that it holds."""

import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from typing import Any

import orjson

from ewabeam.errors import DataError
from ewabeam_jobs.formats import limits
from ewabeam_jobs.formats.json.lines import parse_record
from ewabeam_jobs.formats.options import ReadOptions
from ewabeam_jobs.formats.paths import holder_of
from ewabeam_jobs.formats.texts import listed

_ARRAY_OF_OBJECTS = re.compile(rb"\[\s*(\[\s*)?\{")


def is_document(path: str, head: Callable[[int], bytes], options: ReadOptions) -> bool:
    """For text that starts with a brace, as JSON Lines do too. `head(size)` gives its start."""
    if re.search(r"\.(jsonl|ndjson)(\.\w+)*$", path, re.IGNORECASE):
        return False
    for size in (limits.PROBE_BYTES, limits.HEAD_BYTES, limits.LINE_BYTES):
        first, *others = (text := head(size).strip()).splitlines()
        if others and not first.rstrip().endswith((b"{", b"[", b":", b",")):
            return False
        try:
            fields = [".".join(field) for field in parse_record(first)]
        except ValueError:
            if _ARRAY_OF_OBJECTS.search(text) and (others or size == limits.LINE_BYTES):
                return True
        else:  # a log's first line may hold an array too
            is_row = others or any(holder_of(name, fields) for name in options.value)
            return not is_row and _ARRAY_OF_OBJECTS.search(text) is not None
    return False


def as_lines(data: bytes, path: str, _: ReadOptions) -> bytes:
    try:
        arrays = dict(_arrays(orjson.loads(data.removeprefix(BOM_UTF8)), ()))
        if len(arrays) != 1:
            named = f" ({listed(list(arrays))})" if arrays else ""
            raise DataError(
                f"{path} holds {len(arrays)} arrays of objects{named}: save one of them by itself"
            )
        return b"".join(orjson.dumps(item) + b"\n" for item in arrays.popitem()[1])
    except (orjson.JSONDecodeError, orjson.JSONEncodeError) as error:
        raise DataError(
            f"{path} starts as a JSON array or document but is not one: {error}"
        ) from None


def _arrays(node: Any, place: tuple[str, ...]) -> Iterator[tuple[str, list[Any]]]:
    if len(place) >= limits.JSON_DEPTH:
        return
    if isinstance(node, dict):
        for name, inner in node.items():
            yield from _arrays(inner, (*place, name))
    elif isinstance(node, list):
        # Home Assistant gives one array for each sensor, all in an outer one.
        items = [item for group in node for item in (group if type(group) is list else [group])]
        inner = list(_arrays(items[0], (*place, "0"))) if len(items) == 1 else []
        if any(len(objects) > 1 for _, objects in inner):
            yield from inner  # an array of one may be only a wrapper
        elif any(isinstance(item, dict) for item in items):
            yield ".".join(place), items
