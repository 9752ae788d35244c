"""What a stream's readers and writers keep in Flink's checkpoints. See `ewabeam.state.records`."""

import json
from dataclasses import dataclass
from typing import Any

from ewabeam.core.columns import NEVER
from ewabeam.state.codec import from_stored, to_stored
from ewabeam.state.naming import stored
from ewabeam.state.notes import Saved
from ewabeam.state.records import FILES, FOLDER, KAFKA, OutputFolder, Part
from ewabeam_jobs.connectors.files.sink import FULL_ROWS
from ewabeam_jobs.flink.watermark import Watermark


@dataclass
class LaneState:
    notes: Saved = stored("notes")  # the source's position
    watermark: Watermark = stored("watermark")
    read: int = stored("read", 0)
    skipped: int = stored("skipped", 0)
    latest: int = stored("latest", NEVER)  # the greatest time of a row
    clock: int = stored("clock", 0)  # the last time given to a row that has none of its own
    before: int | None = stored("before", None)  # in a backlog, its reach before its last poll


@dataclass
class WriterState:
    notes: Saved = stored("notes", {})  # the sink's
    rejects_size: int = stored("rejects_size", 0)
    counts: dict[str, int] = stored("counts", {})
    events: str | None = stored("events", None)  # the events' file
    events_size: int = stored("events_size", 0)
    events_ahead: list[str] = stored("events_ahead", [])  # written, and due to come once more


def encoded(state: LaneState | WriterState) -> str:
    return json.dumps(to_stored(state))


def lane_state(text: bytes, start: Saved) -> LaneState:
    """`start` is the stream's first position, which has what format 1 left out."""
    saved = json.loads(text)
    if isinstance(position := saved.get("position"), list):
        ((topic, first),) = start[KAFKA.name].items()
        saved["notes"] = {KAFKA.name: {topic: first | {"offsets": position}}}
    elif position:
        saved["notes"] = {FILES.name: {str(number): file for number, file in position["files"]}}
        saved["latest"] = position["latest"]
    state: LaneState = from_stored(LaneState, saved)
    return state


def writer_state(text: str | None) -> WriterState:
    saved: dict[str, Any] = json.loads(text or "{}")
    if "part" in saved:  # format 1 held the open part alone; with no rows, the one before is full
        number, rows = saved["part"] - (not saved["rows"]), saved["rows"] or FULL_ROWS
        last = Part(number, 0, rows, 0, saved["size"], saved["rewritten"], None)
        saved["notes"] = {FOLDER.topic: {FOLDER.name: to_stored(OutputFolder(last, False, []))}}
    state: WriterState = from_stored(WriterState, saved)
    return state
