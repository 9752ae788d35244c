"""Reads a Kafka topic from given offsets. The offsets live in the state, not in the broker."""

import time
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from types import NoneType
from typing import Any

from ewabeam.errors import EwabeamError, StateError, unknown
from ewabeam_jobs.connectors.addresses import Address
from ewabeam_jobs.connectors.kafka.client import Broker
from ewabeam_jobs.connectors.messages import Messages

_POLL_MESSAGES = 400_000
_POLL_BYTES = 64 << 20
_GATHER_SECONDS = 1.0
_REQUEST_SECONDS = 3.0

Position = Mapping[int, int]
"""The next offset to read in each partition."""


class KafkaReader:
    """With no position it begins at `start`: earliest, latest, or a time in nanoseconds."""

    def __init__(self, address: Address, settings: Mapping[str, str], start: str | int) -> None:
        self._address, self._name, self._start = address, address.path, start
        self._broker = Broker(address, settings)
        self._kafka = self._broker.kafka
        self._consumer = self._broker.client(
            "Consumer",
            {"group.id": "ewabeam", "fetch.wait.max.ms": 100, "fetch.queue.backoff.ms": 10},
            {
                "enable.auto.commit": False,
                "enable.partition.eof": True,
                "auto.offset.reset": "error",
            },
        )
        self.cluster: str | None = None
        self._position: dict[int, int] = {}
        self._fetched: dict[int, list[Any]] = {}
        self._at_end: set[int] = set()
        self._paused: set[int] = set()
        self._written: dict[int, int] = {}

    def close(self) -> None:
        self._consumer.close()

    def find_partitions(self, position: Position) -> dict[int, int] | None:
        """`position` with a start for each partition that it lacks; None if the broker is away."""
        try:
            cluster = self._consumer.list_topics(timeout=_REQUEST_SECONDS)
            if self._name not in cluster.topics:
                others = [name for name in cluster.topics if not name.startswith("__")]
                raise unknown("Kafka topic", self._name, others or ["(the broker has none)"])
            self.cluster = cluster.cluster_id
            start = "earliest" if position else self._start
            new = cluster.topics[self._name].partitions.keys() - position.keys()
            found = {partition: self._first_offset(partition, start) for partition in sorted(new)}
        except self._kafka.KafkaException as error:
            if not position:
                self._consumer.poll(0)  # Delivers the client's own account of the failure.
            self._broker.check(error.args[0])
            return None
        self._broker.answered()
        return {**position, **found} or None

    def poll(self, position: Position, timeout: float) -> list[Messages]:
        """The next messages of the partitions in `position`, waiting `timeout` for the first."""
        if position != self._position:
            self._assign(position)
        count = size = 0
        deadline = time.monotonic() + _GATHER_SECONDS
        first = self._consumer.poll(0 if any(self._fetched.values()) else timeout)
        messages = [] if first is None else [first]
        while True:
            messages += self._consumer.consume(2000, 0.005 if count else 0)
            self._take(messages)
            count += len(messages)
            size += sum(map(len, messages))
            full = count >= _POLL_MESSAGES or size >= _POLL_BYTES
            if full or not count or not self.behind() or time.monotonic() > deadline:
                break
            messages = []
        self._broker.check()
        return self._release()

    @property
    def caught_up(self) -> bool:
        """Whether what is left was written in the last second, as it is on a busy topic."""
        recent = time.time() * 1000 - 1000
        behind = self.behind()
        return bool(self._position) and all(self._written.get(p, 0) > recent for p in behind)

    def lag(self, position: Position) -> int:
        ends = {p: self._end(p) for p in position if p not in self._at_end}
        return sum(max(0, end - position[partition]) for partition, end in ends.items())

    def _first_offset(self, partition: int, start: str | int) -> int:
        if isinstance(start, int):
            at = self._kafka.TopicPartition(self._name, partition, max(0, start // 10**6))
            offset = self._consumer.offsets_for_times([at], timeout=_REQUEST_SECONDS)[0].offset
            if offset >= 0:
                return int(offset)
        low, high = self._range(partition)
        return low if start == "earliest" else high

    def _range(self, partition: int) -> tuple[int, int]:
        at = self._kafka.TopicPartition(self._name, partition)
        low, high = self._consumer.get_watermark_offsets(at, timeout=_REQUEST_SECONDS)
        return low, high

    def _end(self, partition: int) -> int:
        """The partition's end as of the last fetch; negative before the first."""
        at = self._kafka.TopicPartition(self._name, partition)
        return int(self._consumer.get_watermark_offsets(at, cached=True)[1])

    def _assign(self, position: Position) -> None:
        self._pause(set())
        self._consumer.assign(
            [self._kafka.TopicPartition(self._name, *at) for at in position.items()]
        )
        self._position = dict(position)
        self._fetched = {partition: [] for partition in sorted(position)}
        self._written = {}
        self._at_end.clear()

    def _take(self, messages: list[Any]) -> None:
        kind = self._kafka.Message
        # By runs, so that no Python code runs for each message.
        for _, run in groupby(messages, kind.partition):
            got = list(run)
            partition = got[0].partition()
            if set(map(type, map(kind.error, got))) == {NoneType}:
                self._fetched[partition] += got
                self._at_end.discard(partition)
                self._broker.answered()
            else:
                for message in got:
                    self._take_one(message, partition)

    def _take_one(self, message: Any, partition: int) -> None:
        if (error := message.error()) is None:
            self._fetched[partition].append(message)
            self._at_end.discard(partition)
        elif error.name() == "_PARTITION_EOF":
            self._at_end.add(partition)
        elif error.name() == "_AUTO_OFFSET_RESET":
            raise self._out_of_range(partition)
        else:
            return self._broker.check(error)
        return self._broker.answered()

    def _out_of_range(self, partition: int) -> EwabeamError:
        low, high = self._range(partition)
        offset = self._position[partition]
        where = f"{self._address}, partition {partition}"
        if offset < low:
            return MessagesDeleted(partition, low, f"{where}: offsets {offset} to {low - 1}")
        return StateError(
            f"{where} ends at offset {high}, before this state's {offset}: "
            "the topic was made anew or cut short, so it needs a new state"
        )

    def behind(self) -> list[int]:
        """The partitions that hold messages not fetched yet."""
        return [
            partition
            for partition, got in self._fetched.items()
            if partition not in self._at_end
            and not 0
            <= self._end(partition)
            <= (got[-1].offset() + 1 if got else self._position[partition])
        ]

    def _release(self) -> list[Messages]:
        """Keeps partitions abreast in time, or in a backlog one would make another's rows late."""
        fetched = self._fetched
        self._written |= {partition: _written(got[-1]) for partition, got in fetched.items() if got}
        slowest = min(
            ((_written(fetched[p][-1]) if fetched[p] else -2) for p in self.behind()), default=None
        )
        released = []
        for partition, got in fetched.items():
            if slowest is None or (got and _written(got[-1]) <= slowest):
                count = len(got)
            else:
                count = bisect_right(got, slowest, key=_written)
            if count:
                released.append(self._messages(partition, got[:count]))
                self._position[partition] = released[-1].next_offset
                del got[:count]
        share = _POLL_MESSAGES // len(fetched)
        self._pause(
            {
                p
                for p, got in fetched.items()
                if len(got) > share or sum(map(len, got)) > _POLL_BYTES
            }
        )
        return released

    def _pause(self, partitions: set[int]) -> None:
        for partition in partitions ^ self._paused:
            change = self._consumer.pause if partition in partitions else self._consumer.resume
            change([self._kafka.TopicPartition(self._name, partition)])
        self._paused = partitions

    def _messages(self, partition: int, got: list[Any]) -> Messages:
        payloads = list(map(self._kafka.Message.value, got))
        offsets: Sequence[int] = range(got[0].offset(), got[-1].offset() + 1)
        if len(offsets) != len(got):  # Compaction and transactions leave gaps.
            offsets = [message.offset() for message in got]
        return Messages(
            source=f"{self._name}[{partition}]",
            payloads=payloads if all(payloads) else [payload or b"" for payload in payloads],
            offsets=offsets,
            keys=_OnDemand(got, lambda message: message.key()),
            arrivals=_OnDemand(got, lambda message: _written(message) * 10**6),
            partition=partition,
        )


class MessagesDeleted(EwabeamError):
    """The broker dropped messages before they were read. `offset` is the first that it has."""

    def __init__(self, partition: int, offset: int, span: str) -> None:
        super().__init__(f"{span} were deleted by the broker before they were read")
        self.partition, self.offset = partition, offset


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


def _written(message: Any) -> int:
    return int(message.timestamp()[1])
