"""Fetches a topic's partitions from given offsets, which live in the state, not the broker."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import groupby
from types import NoneType
from typing import Any, NamedTuple

from ewabeam_jobs.connectors.kafka.client import Broker

_POLL_MESSAGES = 400_000
_POLL_BYTES = 64 << 20
_GATHER_SECONDS = 1.0


class Place(NamedTuple):
    offset: int  # the next to read
    epoch: int = -1  # of the leader that wrote the record before it, to tell if the log was cut


@dataclass
class Partition:
    released: Place  # all before it is passed on
    fetched: Place  # all before it is passed on or held
    held: list[Any] = field(default_factory=list)
    end: int = -1  # as of the last fetch
    at_end: int = -1  # where a fetch last found nothing more
    written: int = 0  # the timestamp of the last message
    paused: bool = False
    fault: str | None = None  # why the last fetch failed
    refusal: str | None = None  # why the broker will not go on from `fetched`

    @property
    def reached(self) -> int:
        return max(self.fetched.offset, self.at_end)

    @property
    def behind(self) -> bool:
        return self.at_end < max(0, self.fetched.offset) and not 0 <= self.end <= self.reached

    @property
    def lag(self) -> int:
        return len(self.held) + (max(0, self.end - self.reached) if self.reached >= 0 else 0)

    def release(self, count: int) -> list[Any]:
        messages, self.held = self.held[:count], self.held[count:]
        if not self.held:
            self.released = self.fetched
        elif messages:
            self.released = _after(messages[-1])
        return messages


class Consumer:
    """Fills `partitions`. For other partitions or places, make a new one."""

    def __init__(self, broker: Broker, partitions: Mapping[int, Partition]) -> None:
        self._broker, self._kafka, self._partitions = broker, broker.kafka, partitions
        self._client = broker.client(
            broker.kafka.Consumer,
            {"group.id": "ewabeam", "fetch.wait.max.ms": 100, "fetch.queue.backoff.ms": 10},
            {
                "enable.auto.commit": False,
                "enable.partition.eof": True,
                "auto.offset.reset": "error",
            },
        )
        for partition in partitions.values():
            partition.paused, partition.refusal = False, None
        self._client.assign(
            [
                self._named(number, p.fetched.offset, leader_epoch=p.fetched.epoch)
                for number, p in partitions.items()
            ]
        )

    def close(self) -> None:
        self._client.close()

    def fetch(self, timeout: float, wanted: Callable[[], bool]) -> bool:
        """Waits `timeout` for a message, and goes on while more are `wanted`. True if cut short."""
        count = size = 0
        deadline = time.monotonic() + _GATHER_SECONDS
        first = self._client.poll(timeout)
        messages = [] if first is None else [first]
        while True:
            messages += self._client.consume(2000, 0.005 if count else 0)
            self._take(messages)
            self._note_positions()
            count += len(messages)
            size += sum(map(len, messages))
            full = count >= _POLL_MESSAGES or size >= _POLL_BYTES or time.monotonic() > deadline
            if full or not count or not wanted():
                self._broker.check()
                return full
            messages = []

    def pause_the_full(self) -> None:
        share = _POLL_MESSAGES // max(1, len(self._partitions))
        for number, partition in self._partitions.items():
            full = len(partition.held) > share or sum(map(len, partition.held)) > _POLL_BYTES
            if full != partition.paused:
                (self._client.pause if full else self._client.resume)([self._named(number)])
                partition.paused = full

    def _named(self, number: int, *offset: int, **epoch: int) -> Any:
        return self._kafka.TopicPartition(self._broker.address.path, number, *offset, **epoch)

    def _take(self, messages: list[Any]) -> None:
        kind = self._kafka.Message
        # By runs, so that no Python code runs for each message.
        for number, run in groupby(messages, kind.partition):
            got = list(run)
            if set(map(type, map(kind.error, got))) != {NoneType}:
                for message in (message for message in got if message.error()):
                    self._take_event(message, number)
                got = [message for message in got if not message.error()]
            if got:
                partition = self._partitions[number]
                partition.held += got
                partition.fault = None
                partition.fetched, partition.written = _after(got[-1]), written(got[-1])

    def _take_event(self, message: Any, number: int) -> None:
        error, partition = message.error(), self._partitions.get(number)
        if partition is None:
            self._broker.report(error)
        elif error.name() == "_PARTITION_EOF":
            partition.at_end, partition.fault = message.offset(), None
        elif error.name() == "_AUTO_OFFSET_RESET":
            partition.refusal = error.str()
        else:
            partition.fault = error.str()
            self._broker.report(error)

    def _note_positions(self) -> None:
        """The client's position also passes transaction markers, which it does not hand out."""
        for at in self._client.position(list(map(self._named, self._partitions))):
            partition = self._partitions[at.partition]
            partition.end = self._client.get_watermark_offsets(at, cached=True)[1]
            if at.offset > partition.fetched.offset:
                partition.fetched = Place(at.offset, _known(at.leader_epoch))
            elif partition.fetched.offset < 0 <= partition.at_end:
                partition.fetched = Place(partition.at_end)


def written(message: Any) -> int:
    """Milliseconds since 1970."""
    return int(message.timestamp()[1])


def _after(message: Any) -> Place:
    return Place(message.offset() + 1, _known(message.leader_epoch()))


def _known(epoch: int | None) -> int:
    return -1 if epoch is None else epoch
