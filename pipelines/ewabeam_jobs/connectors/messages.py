"""Messages from a broker, and the part of a source that Kafka and MQTT share."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from ewabeam.state.notes import Changes
from ewabeam_jobs.connectors.layouts import Layouts
from ewabeam_jobs.connectors.source import Poll, Source
from ewabeam_jobs.formats.layout import Layout
from ewabeam_jobs.formats.rows import Rows, as_numbers
from ewabeam_jobs.reading.streams import read_messages, survey_messages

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
        self._position: Changes = {}

    def decoded(self, found: list[Messages], position: Changes) -> Poll:
        """Keeps messages and position back until a message shows what the columns are."""
        self._found += found
        self._position |= position
        if self._found and not self._settle():
            return Poll()
        found, position, self._found, self._position = self._found, self._position, [], {}
        if not found:
            return Poll(position=position)
        layout = self._layouts.layout
        return Poll(lambda: [rows for some in found for rows in some.pieces(layout)], position)

    def _settle(self) -> bool:
        if self._layouts.settled:
            return True
        payloads = [payload for messages in self._found for payload in messages.payloads[:500]]
        return self._layouts.settle_live(partial(survey_messages, payloads), len(payloads))
