"""The stored form of each record, which no rename in the code may change."""

from dataclasses import dataclass

import pytest

from ewabeam.state import records
from ewabeam.state.codec import from_stored, to_stored
from ewabeam.state.naming import stored

PART = {"number": 2, "commit": 3, "rows": 4, "ties": 1, "size": 9, "rewritten": 7, "latest": None}
SAVED = [
    (records.PROGRESS, {"rows": 5, "newest": 17}),
    (records.LAYOUT, {"kind": "files", "layout": "{}"}),
    (records.ORIGINS[0], ["a.csv", "line"]),
    (records.FILES[1], ["/a.csv", [10, 2, 77, 78, "0a"], [10, 1, 2, 3], True, False]),
    (records.KAFKA["t"], {"cluster": "c", "offsets": [[0, 5], [1, 7]]}),
    (records.MQTT, {"number": 4, "filter": "a/+"}),
    (records.PARTS[2], PART),
    (records.FOLDER, {"last": PART, "history": True, "columns": ["x: double"]}),
]


def holds(now, then):
    """Whether `now` has all of `then`, in the same places. It may have more."""
    if isinstance(then, dict):
        return all(holds(now[name], value) for name, value in then.items())
    if isinstance(then, list):
        return len(now) >= len(then) and all(map(holds, now, then))
    return now == then


@pytest.mark.parametrize(("note", "saved"), SAVED, ids=[n.topic or n.name for n, _ in SAVED])
def test_a_record_of_format_1_is_read_whole(note, saved):
    record = from_stored(note.kind, saved)
    assert isinstance(record, note.kind)
    assert holds(to_stored(record), saved)


def test_a_field_can_be_renamed_and_one_added():
    @dataclass
    class Before:
        rows: dict[int, tuple[str, ...]] = stored("rows")

    @dataclass
    class After:
        lines: dict[int, tuple[str, ...]] = stored("rows")
        added: int = stored("added", 7)

    assert from_stored(After, to_stored(Before({1: ("a", "b")}))) == After({1: ("a", "b")}, 7)
