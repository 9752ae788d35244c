"""What the commit loop and Flink's readers ask of a source."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ewabeam.state.notes import Changes, Notes
from ewabeam.state.records import ReadFile
from ewabeam_jobs.connectors.layouts import Layouts
from ewabeam_jobs.formats.rows import Reject, Rows
from ewabeam_jobs.settings import Settings


@dataclass(frozen=True)
class SourceJob:
    settings: Settings
    notes: Notes  # they hold the position to start from
    layouts: Layouts
    # Whether rows are all later than what has been folded; None for no rows.
    is_new: Callable[[Iterable[Rows]], bool | None] = lambda _: False
    lane: int = 0  # this one of `lanes` readers, which share the partitions
    lanes: int = 1


class HalfRow(NamedTuple):
    """The row that an unended line made, and the files that may have given it."""

    rows: Rows
    files: set[int]


@dataclass(frozen=True)
class FileNews:
    """What the rules for repeats need of a poll from watched files, which go by their numbers."""

    known: Mapping[int, ReadFile]  # all that were ever read, as they are after this poll
    numbers: dict[str, int]  # of those that give rows, by the name that their rows bear
    begun: set[int]  # those of them that gave none before
    unended: dict[int, int]  # the number of a last line that has no end yet
    half_rows: Callable[[], list[HalfRow]]  # taken earlier, from lines that now come whole
    copied_rows: Callable[[], int]  # how many are not given, since another file gave them
    pass_over: Callable[[dict[int, str]], "Withdrawn"]  # takes the reason for each file


@dataclass
class Poll:
    """What is new at a source, and the position that follows it."""

    read: Callable[[], Iterable[Rows]] = list  # gives the rows in source order, any number of times
    position: Changes = field(default_factory=dict)
    losses: list[Reject] = field(default_factory=list)  # known gaps, which go to the rejects
    skipped: int = 0  # messages that hold no row and are no mistake, such as tombstones
    first_file: str | None = None
    files: FileNews | None = None
    large: bool = False  # too much to keep in memory

    @property
    def has_rows(self) -> bool:
        return self.read is not list


class Withdrawn(Exception):
    """The input changed while it was read. Nothing of that poll counts: poll again."""


class Source:
    """Made from a `SourceJob`. Each poll goes on from the one before."""

    caught_up = False
    ended = False
    lag = 0  # messages that wait at the source
    trouble: str | None = None  # what keeps some or all rows from coming right now, in a few words
    partitions = 1
    behind: Sequence[int] = ()  # the partitions that have a backlog

    def start(self) -> Changes | None:
        """The whole position of the first poll; None while the source is out of reach."""
        return {}

    def poll(self, timeout: float) -> Poll:
        """Waits about `timeout` seconds for something new."""
        raise NotImplementedError

    def partition_of(self, rows: Rows) -> int:
        return 0

    def committed(self) -> None:
        """The last poll is saved."""

    def pause(self, seconds: float) -> None:
        """Lets rows gather for the next poll."""
        time.sleep(seconds)

    def last_poll(self) -> Poll:
        """On a stop: what has been taken in and could not be had again."""
        return Poll()

    def close(self) -> None:
        pass
