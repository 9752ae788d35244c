"""Messages from a broker, and the part of a source that Kafka and MQTT share."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ewabeam.core.threads import map_ahead
from ewabeam.errors import EwabeamError
from ewabeam.state.notes import Changes
from ewabeam_jobs.connectors.layouts import Layouts
from ewabeam_jobs.connectors.source import Poll, Source
from ewabeam_jobs.formats.json.lines import find_shape, parse_record
from ewabeam_jobs.formats.layout import Layout
from ewabeam_jobs.formats.options import ReadOptions
from ewabeam_jobs.formats.rows import Reject, Rows, as_numbers
from ewabeam_jobs.formats.spelling import is_misspelling
from ewabeam_jobs.formats.texts import folded
from ewabeam_jobs.inference.long import NoFields
from ewabeam_jobs.inference.sampling import Sample
from ewabeam_jobs.reading.messages import read_messages, survey_messages

_PARSED_MESSAGES = 25_000
_SAMPLED_OF_A_KIND = 500
_HELD_MESSAGES, _HELD_BYTES = 200_000, 1 << 29  # while none of them fits the flags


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

        def read(start: int) -> Rows:
            some = slice(start, start + _PARSED_MESSAGES)
            offsets = self.offsets[some]
            rows = read_messages(
                self.payloads[some],
                layout,
                self.source,
                as_numbers(offsets) if isinstance(offsets, range) else offsets,
                self.keys[some] if layout.source_key else None,
                self.arrivals[some] if layout.arrival or layout.options.timezone else None,
            )
            rows.sender = None if layout.key else self._key_at
            return rows

        starts = range(0, len(self.payloads), _PARSED_MESSAGES)
        in_turn = len(starts) < 2 or layout.options.timezone  # order tells a repeated hour's times
        return map(read, starts) if in_turn else map_ahead(read, starts)

    def _key_at(self, offset: int) -> bytes | None:
        return self.keys[bisect_left(self.offsets, offset)]


class MessageSource(Source):
    def __init__(self, layouts: Layouts) -> None:
        self._layouts = layouts
        self._found: list[Messages] = []
        self._position: Changes = {}
        self._losses: list[Reject] = []
        self._first = _FirstMessages(layouts.reading)
        self._broker_trouble: str | None = None

    @property
    def trouble(self) -> str | None:
        """What a source has set, and the messages that are held because none fits."""
        misfit = None if self._layouts.settled else self._first.misfit
        held = f"{self._first.count:,} messages do not fit the flags yet: {misfit}"
        return "; ".join(filter(None, (self._broker_trouble, held if misfit else None))) or None

    @trouble.setter
    def trouble(self, text: str | None) -> None:
        self._broker_trouble = text

    def decoded(
        self, found: list[Messages], position: Changes, losses: Sequence[Reject] = ()
    ) -> Poll:
        """Keeps messages and position back until a message shows what the columns are."""
        self._found += found
        self._position |= position
        self._losses += losses
        if self._found and not self._settle(found):
            return Poll()
        found, polled = self._found, Poll(position=self._position, losses=self._losses)
        self._found, self._position, self._losses = [], {}, []
        if found:
            polled.read = self._rows(found).copy
        return polled

    def _rows(self, found: list[Messages]) -> list[Rows]:
        def sample() -> Sample:
            return Sample([], shape=find_shape(text for some in found for text in some.payloads))

        while True:
            parts = [rows for some in found for rows in some.pieces(self._layouts.layout)]
            if not self._layouts.gains({n for rows in parts for n in rows.new_fields}, sample):
                return parts

    def _settle(self, new: list[Messages]) -> bool:
        if self._layouts.settled:
            return True
        first = self._first
        for messages in new:
            first.add(messages.payloads)
        if first.count > _HELD_MESSAGES or first.size > _HELD_BYTES:
            self._layouts.settle(first.survey)
        return self._layouts.settle_live(first.survey, first.telling)


class _FirstMessages:
    """A sample in which a rare kind of device is not crowded out by the others."""

    def __init__(self, options: ReadOptions) -> None:
        self.count = self.size = 0
        self.misfit: EwabeamError | None = None
        self._named = frozenset(map(folded, options.named_columns()))
        self._values = self._named & set(map(folded, options.value))
        self._bare = options.value[0] if len(options.value) == 1 else "value"
        self._kinds = Counter[frozenset[str] | None]()  # by the named fields that they have
        self._sample: list[bytes] = []
        self._surveyed = 0
        self._is_long = bool(options.long)
        self._misspelt: set[str] = set()

    @property
    def telling(self) -> int:
        """How many could show that the flags are wrong. Those of other devices cannot."""
        kinds = {kind: count for kind, count in self._kinds.items() if kind is not None}
        if (unseen := self._values.difference(*kinds)) & self._misspelt:
            return self.count
        if unseen or not kinds or (self._is_long and isinstance(self.misfit, NoFields | None)):
            return min(self.count, 2)  # enough to say why the job waits, and too few to end it
        return sum(n for kind, n in kinds.items() if kind & self._values or not self._values)

    def add(self, payloads: list[bytes]) -> None:
        self.count += len(payloads)
        self.size += sum(map(len, payloads))
        for payload in payloads:
            if self._kinds[self._named] >= _SAMPLED_OF_A_KIND:
                return
            fields = self._fields(payload)
            self._kinds[kind := self._named & fields if fields else None] += 1
            if self._kinds[kind] <= _SAMPLED_OF_A_KIND:
                self._sample.append(payload)
                lacking = self._values - fields
                self._misspelt |= {v for v in lacking for f in fields if is_misspelling(v, f)}

    def survey(self, options: ReadOptions, earlier: Layout | None) -> Layout:
        if self.misfit and self._surveyed == len(self._sample):
            raise self.misfit.with_traceback(None)
        self._surveyed, self.misfit = len(self._sample), None
        try:
            return survey_messages(self._sample, options, earlier)
        except EwabeamError as error:
            self.misfit = error
            raise

    def _fields(self, payload: bytes) -> set[str]:
        try:
            return {folded(".".join(path)) for path in parse_record(payload, self._bare)}
        except ValueError:
            return set()
