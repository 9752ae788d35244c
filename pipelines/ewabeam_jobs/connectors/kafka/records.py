"""Kafka's messages as the `Messages` that all brokers' sources decode."""

from collections.abc import Callable, Iterator, Sequence
from itertools import compress
from typing import Any

import pyarrow as pa

from ewabeam_jobs.connectors.kafka.consumer import written
from ewabeam_jobs.connectors.messages import Messages
from ewabeam_jobs.formats.json.lines import raw_text
from ewabeam_jobs.formats.layout import Layout
from ewabeam_jobs.formats.rows import Origin, Reject, Rows


def as_messages(source: str, partition: int, got: list[Any]) -> Messages | None:
    """Leaves out tombstones, and other messages with no value."""
    payloads = list(map(type(got[0]).value, got)) if got else []
    if not all(payloads):
        got, payloads = list(compress(got, payloads)), list(filter(None, payloads))
    if not got:
        return None
    offsets: Sequence[int] = range(got[0].offset(), got[-1].offset() + 1)
    if len(offsets) != len(got):  # Compaction and transactions leave gaps.
        offsets = [message.offset() for message in got]
    keys = _OnDemand(got, lambda message: message.key())
    return _KafkaMessages(source, payloads, offsets, keys, _OnDemand(got, _arrival), partition)


class _KafkaMessages(Messages):
    def pieces(self, layout: Layout) -> Iterator[Rows]:
        """Producers set the timestamps, so one may be no time at all."""
        if not layout.arrival:
            yield from super().pieces(layout)
            return
        arrivals = self.arrivals[:]
        timed = [0 <= arrival < 2**63 for arrival in arrivals]
        keys = self.keys[:] if layout.source_key else ()
        fields = (list(compress(x, timed)) for x in (self.payloads, self.offsets, keys, arrivals))
        yield from Messages(self.source, *fields).pieces(layout)  # type: ignore[arg-type]
        if rejects := [self._untimed(row) for row, fits in enumerate(timed) if not fits]:
            nothing = pa.RecordBatch.from_pylist([], layout.schema)
            yield Rows(nothing, [Origin(self.source, range(0), "offset")], rejects)

    def _untimed(self, row: int) -> Reject:
        stamp = self.arrivals[row] // 10**6
        reason = f"its Kafka timestamp {stamp} is not a time in milliseconds since 1970"
        raw = raw_text(self.payloads[row])
        return Reject(self.source, self.offsets[row], reason, raw, "offset")


def _arrival(message: Any) -> int:
    return written(message) * 10**6


class _OnDemand(Sequence[Any]):
    """A field of each message, which most jobs never look at."""

    def __init__(self, messages: list[Any], field_of: Callable[[Any], Any]) -> None:
        self._messages, self._field_of = messages, field_of

    def __len__(self) -> int:
        return len(self._messages)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return list(map(self._field_of, self._messages[index]))
        return self._field_of(self._messages[index])
