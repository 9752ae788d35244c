"""Everything that a state holds beside the keys' records, whose layout is in `core/plan.py`.

The names in quotes and the order of a NamedTuple's fields are the saved format. Any other change
than a new field with a default needs a step in `migrations.py`. Times are in nanoseconds.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa

from ewabeam.core.columns import NEVER
from ewabeam.state.naming import stored
from ewabeam.state.notes import Note, Topic


@dataclass(frozen=True)
class Progress:
    rows: int = stored("rows", 0)
    newest: int = stored("newest", NEVER)  # the latest time that two rows have reached
    furthest: int = stored("furthest", NEVER)  # and that one has


@dataclass(frozen=True)
class FastClocks:
    last_rows: pa.RecordBatch | None = stored("last")  # of the keys whose last row was ahead
    doubted: pa.RecordBatch | None = stored("doubted")


@dataclass(frozen=True)
class SavedLayout:
    medium: str = stored("kind")  # files, stdin or messages
    layout: str = stored("layout")


class Origin(NamedTuple):
    source: str
    unit: str
    file: int = 0  # its number in FILES, if it is a watched file


class Stamp(NamedTuple):
    """What the file system says of a file. While it stays the same, the file is not opened."""

    size: int
    modified: int = 0
    changed: int = 0
    inode: int = 0


class Digest(NamedTuple):
    """Stands for the first `length` bytes of a content."""

    length: int = 0
    lines: int = 0
    crc: int = 0
    head: int = 0  # the checksum of its start alone, to look a content up by
    tail: str = ""


class ReadFile(NamedTuple):
    path: str
    digest: Digest
    stamp: Stamp
    whole: bool = True  # all that the file held at `stamp` is read
    present: bool = True
    first_edition: int = 0  # the number of the first file that it was written over
    twin: int = 0  # the number of a file that it began as a copy of


class Kin(NamedTuple):
    """Of a file and its later editions."""

    family: int  # the least number among the files that it overlaps
    tied: int  # the earliest time at which it tied with a file outside that family


class Front(NamedTuple):
    """How far in time the files' rows have come."""

    file: int  # the one that alone has given rows lately, or 0
    time: int
    others: int  # the same without that file


class Unended(NamedTuple):
    """A last line with no end. Once it is folded: its key and that key's records, in hex."""

    file: int
    line: int
    key: str | None = None
    before: str = ""
    after: str = ""


@dataclass(frozen=True)
class KafkaPosition:
    cluster: str | None = stored("cluster")
    offsets: dict[int, int] = stored("offsets")  # the next to read in each partition
    topic_id: str | None = stored("topic_id", None)
    epochs: dict[int, int] = stored("epochs", {})  # the leader's, of each one's last message


@dataclass(frozen=True)
class MqttPosition:
    number: int = stored("number", 0)  # of the last message taken from the journal
    filter: str | None = stored("filter", None)
    heard: int | None = stored("heard", None)  # when that message came


class TableFile(NamedTuple):
    path: str  # within its Delta table
    size: int
    rows: int
    partition: str | None


@dataclass(frozen=True)
class OutputTable:
    place: str = stored("place")
    number: int = stored("number")  # of the job's last change to it


@dataclass(frozen=True)
class Part:
    number: int = stored("number")
    commit: int = stored("commit")
    rows: int = stored("rows")
    ties: int = stored("ties")
    size: int = stored("size")
    rewritten: int = stored("rewritten")  # rows, over all the times that it was replaced
    latest: int | None = stored("latest")  # its greatest time; None if it has no history
    files: tuple[TableFile, ...] = stored("files", ())  # in a Delta table


@dataclass(frozen=True)
class OutputFolder:
    last: Part = stored("last")
    has_history: bool = stored("history")
    columns: list[str] = stored("columns")


@dataclass
class FlinkStream:
    """What a stream on Flink needs beside its checkpoints."""

    source: str = stored("source")
    format: str = stored("format")
    buckets: int = stored("buckets", 0)
    lanes: int = stored("lanes", 0)
    rejects: str | None = stored("rejects", None)
    master: str | None = stored("master", None)
    events: str | None = stored("events", None)
    events_start: int = stored("events_start", 0)  # that file's size before this stream's events


ID = Note("id", str)
OPTIONS = Note("options", dict[str, Any])  # under the names that users give them
LAYOUT = Note("layout", SavedLayout)
COMMIT = Note("commit", int)
PROGRESS = Note("progress", Progress)
WAITING = Note("held", bytes)  # rows, as Arrow IPC
CLOCKS = Note("clocks", FastClocks)
ORIGINS = Topic("origin", Origin)  # by the number that waiting rows and histories hold
FORGOTTEN = Topic("forgotten", int)  # the commit that forgot a key, by the key in hex
FORGOTTEN_UNTIL = Note("forgotten_until", int)

WATCH_PAGES = Topic("watch", bytes)  # the keys' alert states, as Arrow IPC; a later number wins
WATCHED_COMMIT = Note("watched", int)  # the commit that those pages are true for
EVENTS = Note("events", dict[str, Any])  # the notes of the events' sink

FILES = Topic("file", ReadFile)  # by number
TABLES = Topic("table", int)  # the next version to read, by the Delta table's id
KIN = Topic("kin", Kin)  # by the number of a first edition
FRONT = Note("front", Front)
UNENDED = Note("unended", list[Unended])
HALF_ROWS = Note("half_rows", bool)  # the output holds rows made of half a line
DUPLICATES = Note("duplicates", str)  # as a run last gave it
SOURCE = Note("source", str)  # what kind it is, and for Kafka which topic
HANDED_OVER = Note("handed_over", bytes)  # each key's time when the source changed, as Arrow IPC
HANDED_UNTIL = Note("handed_until", int)  # the latest of those
KAFKA = Topic("kafka", KafkaPosition)  # by Kafka topic
MQTT = Note("mqtt", MqttPosition)

BACKFILL = Note("backfill", str)  # the output of the batch job that left this state
OUTPUT = Note("output", str)  # the folder that was last written to
FOLDER = Note("folder", OutputFolder)
PARTS = Topic("part", Part)  # those that can be refolded, by number
DELTA = Note("delta", OutputTable)
FLINK = Note("flink", FlinkStream)
