"""What the commit loop asks of a source."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from ewabeam_jobs.formats.rows import Reject, Rows


@dataclass
class Offer:
    """What is new at a source, and the position that follows it."""

    read: Callable[[], Iterable[Rows]] | None = None
    """Gives the rows in source order, and can be called again."""
    position: dict[tuple[str, str], Any] = field(default_factory=dict)
    """Notes for the state, by (topic, name)."""
    losses: list[Reject] = field(default_factory=list)
    first_file: str | None = None
    large: bool = False
    """Too much to keep in memory."""


class Withdrawn(Exception):
    """The offer changed while it was read. Nothing of it counts: poll again."""


class Source:
    caught_up = False
    ended = False
    lag = 0
    """Messages that wait at the source."""

    def poll(self, timeout: float) -> Offer:
        """Waits about `timeout` seconds for something new."""
        raise NotImplementedError

    def committed(self) -> None:
        """The last offer is on disk."""

    def pause(self, seconds: float) -> None:
        """Lets rows gather for the next poll."""
        time.sleep(seconds)

    def last_offer(self) -> Offer:
        """On a stop: what has been taken in and could not be had again."""
        return Offer()

    def close(self) -> None:
        pass
