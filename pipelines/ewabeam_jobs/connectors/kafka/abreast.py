"""Keeps partitions abreast by their timestamps, or one would make another's rows late.

That a partition brings nothing proves little: its fetches may be backing off. So messages go in
rounds. Those that a round starts with are released once every partition has been read to an end
that its leader named later. A partition whose leader is gone is waited for only a while.
"""

import math
import time
from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ewabeam_jobs.connectors.kafka.consumer import Partition, written
from ewabeam_jobs.connectors.kafka.topic import LATEST, Topic

_ELECTION_SECONDS = 5.0
_FAILOVER_SECONDS = 30.0  # a cluster takes a while to find that a broker is dead
_ASK_AGAIN_SECONDS = 10.0


@dataclass
class _Round:
    newest: float  # the timestamp of the messages that it started with
    ends: dict[int, int] = field(default_factory=dict)


class Abreast:
    def __init__(self, topic: Topic, partitions: Mapping[int, Partition], grace: float) -> None:
        """A producer's batches for the partitions may arrive `grace` seconds apart."""
        self._topic, self._partitions, self._grace = topic, partitions, grace
        self._round: _Round | None = None
        self._silent_since: dict[int, float] = {}
        self._asked: dict[int, tuple[float, int | None]] = {}  # when, and which leader

    def ask(self) -> None:
        """Starts a round, unless one is open, and finds the ends that are still awaited."""
        if self._round is None:
            lasts = [p.written for p in self._partitions.values() if p.held]
            self._round = _Round(max(lasts, default=-math.inf))
            time.sleep(self._grace if lasts else 0)
        now, leaders, ends = time.monotonic(), self._topic.leaders, self._round.ends
        numbers = self.awaited()
        numbers += [n for n in self.absent() if now - self._asked[n][0] > _ASK_AGAIN_SECONDS]
        found = self._topic.offsets(numbers, LATEST, committed=True)
        for number in numbers:
            self._asked[number] = now, leaders.get(number)
            if number in found:
                self._silent_since.pop(number, None)
                ends[number] = min(found[number], ends.get(number, found[number]))  # logs get cut
            else:
                self._silent_since.setdefault(number, now)

    def lost_cluster(self) -> None:
        """When it is back, every partition gets its full time to answer."""
        self._silent_since.clear()

    def absent(self) -> list[int]:
        """The partitions that the others no longer wait for."""
        now, leaders = time.monotonic(), self._topic.leaders
        return sorted(
            number
            for number, since in self._silent_since.items()
            if now - since
            > (_ELECTION_SECONDS if leaders.get(number) is None else _FAILOVER_SECONDS)
        )

    def awaited(self) -> list[int]:
        if self._round is None:
            return []
        ends, absent = self._round.ends, set(self.absent())
        return [
            number
            for number, partition in self._partitions.items()
            if number not in absent and partition.reached < ends.get(number, math.inf)
        ]

    def release(self) -> dict[int, list[Any]]:
        """With no round open, all that is held."""
        partitions = self._partitions
        for number in list(self._silent_since):
            if self._topic.leaders.get(number) not in (None, self._asked[number][1]):
                del self._silent_since[number]  # it has a leader that has not been asked yet
        if awaited := [partitions[number] for number in self.awaited()]:
            bound = min(p.written if p.held else -math.inf for p in awaited)
            if not any(_is_stuck(partition, bound) for partition in awaited):
                bound -= 1  # more may follow in the same millisecond
        else:
            bound, self._round = self._round.newest if self._round else math.inf, None
        return {number: p.release(_up_to(bound, p)) for number, p in partitions.items()}


def _is_stuck(partition: Partition, bound: float) -> bool:
    """Whether it fetches no more until its messages at `bound` are released."""
    stopped = bool(partition.held and (partition.paused or partition.refusal))
    return stopped and partition.written == bound <= written(partition.held[0])


def _up_to(bound: float, partition: Partition) -> int:
    held = partition.held
    return len(held) if partition.written <= bound else bisect_right(held, bound, key=written)
