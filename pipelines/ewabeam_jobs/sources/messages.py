"""Messages from a broker, and the part of a source that Kafka and MQTT share."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ewabeam.errors import DataError, UsageError
from ewabeam_jobs import console
from ewabeam_jobs.reading.layout import Layout
from ewabeam_jobs.reading.rows import Rows, as_numbers, joined
from ewabeam_jobs.reading.streams import read_messages, survey_messages
from ewabeam_jobs.sources.layouts import Layouts
from ewabeam_jobs.sources.source import Offer, Source

# The first messages may be strays. After this many, or this long, the options are to blame.
_PATIENCE_MESSAGES = 100
_PATIENCE_SECONDS = 10.0
_PARSED_MESSAGES = 25_000


@dataclass
class Messages:
    """Neighbouring messages of one partition."""

    source: str
    payloads: list[bytes]
    offsets: Sequence[int]
    keys: Sequence[bytes | None]
    arrivals: Sequence[int]
    """When the broker, or for MQTT this job, got each: nanoseconds since 1970."""
    partition: int = 0

    @property
    def next_offset(self) -> int:
        return self.offsets[-1] + 1

    def rows(self, layout: Layout) -> Rows:
        return joined(list(self.pieces(layout)))

    def pieces(self, layout: Layout) -> Iterator[Rows]:
        """Few enough at a time that their text stays in the processor's cache."""
        for start in range(0, len(self.payloads), _PARSED_MESSAGES):
            some = slice(start, start + _PARSED_MESSAGES)
            offsets = self.offsets[some]
            yield read_messages(
                self.payloads[some],
                layout,
                self.source,
                as_numbers(offsets) if isinstance(offsets, range) else offsets,
                self.keys[some] if layout.source_key else None,
                self.arrivals[some] if layout.arrival else None,
            )


class MessageSource(Source):
    def __init__(self, layouts: Layouts) -> None:
        self._layouts = layouts
        self._found: list[Messages] = []
        self._position: dict[tuple[str, str], Any] = {}
        self._puzzled_since: float | None = None

    def offer(self, found: list[Messages], position: dict[tuple[str, str], Any]) -> Offer:
        """Keeps messages and position back until a message shows what the columns are."""
        self._found += found
        self._position |= position
        if self._found and not self._settle():
            return Offer()
        found, position, self._found, self._position = self._found, self._position, [], {}
        if not found:
            return Offer(position=position)
        layout = self._layouts.layout
        return Offer(lambda: [rows for some in found for rows in some.pieces(layout)], position)

    def _settle(self) -> bool:
        if self._layouts.settled:
            return True
        payloads = [payload for messages in self._found for payload in messages.payloads[:500]]
        try:
            layout = survey_messages(payloads, self._layouts.reading, self._layouts.earlier)
        except (UsageError, DataError) as error:
            now = time.monotonic()
            waited = now - (self._puzzled_since or now) >= _PATIENCE_SECONDS
            if len(payloads) >= _PATIENCE_MESSAGES or (waited and isinstance(error, UsageError)):
                raise
            if self._puzzled_since is None:
                self._puzzled_since = now
                console.note(f"waiting for a message that fits: {error}")
            return False
        self._layouts.settle(lambda *_: layout)
        return True
