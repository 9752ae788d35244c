"""A Kafka topic as a source."""

import gc
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager

from ewabeam.durations import SECOND
from ewabeam.errors import StateError
from ewabeam.state.notes import Changes
from ewabeam.state.records import KAFKA, KafkaPosition
from ewabeam_jobs import console
from ewabeam_jobs.connectors.kafka.abreast import Abreast
from ewabeam_jobs.connectors.kafka.client import Broker
from ewabeam_jobs.connectors.kafka.consumer import Consumer, Partition, Place
from ewabeam_jobs.connectors.kafka.records import as_messages
from ewabeam_jobs.connectors.kafka.topic import EARLIEST, LATEST, Topic
from ewabeam_jobs.connectors.messages import Messages, MessageSource
from ewabeam_jobs.connectors.source import Poll, SourceJob
from ewabeam_jobs.formats.rows import Reject, Rows

_IDLE_LOOK_SECONDS = 2.0
_GRACE_SECONDS = 0.2
_RETRY_SECONDS = 0.2
_STUCK_SECONDS = 20.0
# Only librdkafka's message says where a log that was cut parts from what was read.
_CUT_AT = re.compile(r"broker end offset is (-?\d+)")


@contextmanager
def _collector_paused() -> Iterator[None]:
    """It would look at each message several times, which costs half as much as fetching it."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


class KafkaSource(MessageSource):
    """Lane N reads the partitions that leave N when divided by the number of lanes.

    A client reads on into a topic that was made anew, so its id is checked after each fetch.
    """

    def __init__(self, job: SourceJob) -> None:
        super().__init__(job.layouts)
        settings, self._job = job.settings, job
        assert settings.source
        self._address, self._note = settings.source, KAFKA[settings.source.path]
        self._broker = Broker(self._address, settings.source_option)
        self._topic = Topic(self._broker)
        self._saved = saved = job.notes.get(self._note)
        self._topic_id = saved.topic_id if saved else None
        self._partitions: dict[int, Partition] = {}
        for number in filter(self._is_own, saved.offsets if saved else ()):
            assert saved
            self._place(number, Place(saved.offsets[number], saved.epochs.get(number, -1)))
        self.behind = list(self._partitions)
        self._grace = min(settings.wait / SECOND / 25, _GRACE_SECONDS)
        self._abreast = Abreast(self._topic, self._partitions, self._grace)
        self._consumer: Consumer | None = None
        self._known_ends: dict[int, int] = {}  # as of the last look
        self._unplaced: list[int] = []  # the partitions for which --from has no offset yet
        self._wanted_since: dict[tuple[int, int], float] = {}  # by partition and offset
        self._said: str | None = None
        self._next_look = 0.0
        self._gaps: list[Reject] = []
        self._skipped = 0

    def start(self) -> Changes | None:
        if self._look() and self._consumer:
            return {self._note: self._position_now()}
        self._note_trouble()
        time.sleep(_RETRY_SECONDS)
        return None

    @_collector_paused()
    def poll(self, timeout: float) -> Poll:
        if self._consumer is None and self.start() is None:
            return Poll()
        found = self._fetch(timeout)
        before, self._saved = self._saved, self._position_now()
        position: Changes = {} if self._saved == before else {self._note: self._saved}
        polled, self._gaps = self.decoded(found, position, self._gaps), []
        if polled.position:
            polled.skipped, self._skipped = self._skipped, 0
        return polled

    def partition_of(self, rows: Rows) -> int:
        return int(rows.source.rpartition("[")[2].removesuffix("]"))

    def close(self) -> None:
        if self._consumer:
            self._consumer.close()

    def _fetch(self, timeout: float) -> list[Messages]:
        assert self._consumer
        partitions, abreast = self._partitions.values(), self._abreast
        holds = any(partition.held for partition in partitions)
        is_full = self._consumer.fetch(0 if holds else timeout, lambda: bool(self._backlogs()))
        has_news = any(p.held or p.refusal or p.fetched != p.released for p in partitions)
        is_due = has_news or time.monotonic() >= self._next_look
        if not is_due or (self._broker.trouble and not self._look()):
            self._note_progress()
            return []
        if self.partitions > 1 or not has_news or abreast.awaited():
            abreast.ask()
            if abreast.awaited() and not is_full:
                self._consumer.fetch(timeout, lambda: bool(abreast.awaited()))
        found = []
        if self._look():
            for number, got in self._abreast.release().items():
                messages = as_messages(self._name_of(number), number, got)
                self._skipped += len(got) - (len(messages.payloads) if messages else 0)
                found += [messages] if messages else []
            self._get_past_refusals()
            self._replace_stuck_client()
        self._consumer.pause_the_full()
        self._note_progress()
        return found

    def _backlogs(self) -> list[int]:
        behind = {number for number, partition in self._partitions.items() if partition.behind}
        return sorted(behind.union(self._abreast.awaited()).difference(self._abreast.absent()))

    def _note_progress(self) -> None:
        """A busy topic is caught up if what is left was written in the last second."""
        partitions, recent = self._partitions, time.time() * 1000 - 1000
        is_lost = self._broker.trouble is not None
        behind = [n for n in self._backlogs() if partitions[n].behind or not is_lost]
        self.caught_up = all(partitions[number].written > recent for number in behind)
        # Lanes find the cluster again one by one, and the first must not run ahead of the rest.
        self.behind = list(partitions) if is_lost else () if self.caught_up else behind
        self.lag = sum(partition.lag for partition in partitions.values())
        self._note_trouble()

    def _note_trouble(self) -> None:
        said, self._said = self._said, None if self._broker.trouble else self._topic_trouble()
        if self._said not in (None, said):
            console.note(str(self._said))
        self.trouble = self._broker.trouble or self._said

    def _topic_trouble(self) -> str | None:
        if not self._topic.leaders:
            return f"{self._address} does not exist any more: waiting for it to be made anew"
        if absent := self._unplaced or self._abreast.absent():
            which = f"partition{'s' * (len(absent) > 1)} {', '.join(map(str, absent))}"
            return f"no leader answers for {which} of {self._address}: check the brokers"
        for number, partition in self._partitions.items():
            if partition.fault and number in self._abreast.awaited():
                return f"{self._address}, partition {number}: {partition.fault}"
        return None

    def _look(self) -> bool:
        """Follows the topic's changes. False if the cluster does not answer."""
        topic = self._topic
        answered = topic.look()
        self._next_look = time.monotonic() + (_IDLE_LOOK_SECONDS if answered else _RETRY_SECONDS)
        if not answered:
            self._abreast.lost_cluster()
        elif self._saved and self._saved.cluster not in (None, topic.cluster):
            raise StateError(
                f"the state in {self._job.settings.state_folder} has offsets from another "
                f"Kafka cluster than {self._address.host}: use a new state"
            )
        elif topic.leaders:
            self._follow_topic()
        elif not (self._saved or self._consumer):
            raise topic.unknown()
        if answered:
            self._known_ends = {n: max(p.reached, p.end) for n, p in self._partitions.items()}
        return answered

    def _follow_topic(self) -> None:
        topic, is_new = self._topic, self._is_made_anew()
        if is_new:
            self._leave_old_topic()
        self._topic_id, self.partitions = topic.id, len(topic.leaders)
        new = [n for n in sorted(topic.leaders) if self._is_own(n) and n not in self._partitions]
        starts = self._first_offsets(new)
        self._unplaced = [number for number in new if number not in starts]
        if self._unplaced:
            return
        for number, offset in starts.items():
            self._place(number, Place(offset))
        if new or is_new or not self._consumer:
            self._reconnect()

    def _is_made_anew(self) -> bool:
        if self._topic_id and self._topic.id:
            return self._topic_id != self._topic.id
        if self._consumer or not self._partitions:
            return False
        # With no id to go by, all that shows it is a topic too small for the state.
        ends = self._topic.offsets(self._partitions, LATEST)
        return not self._partitions.keys() <= self._topic.leaders.keys() or any(
            end < self._partitions[number].fetched.offset for number, end in ends.items()
        )

    def _leave_old_topic(self) -> None:
        console.say(
            f"{self._address} was deleted and made anew, and is read from its beginning; "
            "whatever was still unread in the old topic is gone"
        )
        for number, partition in self._partitions.items():
            first = partition.held[0].offset() if partition.held else partition.released.offset
            if 0 <= first < (end := self._known_ends.get(number, 0)):
                self._list_gap(number, first, end, "were deleted with their topic")
        self._partitions.clear()
        self._topic.reconnect()
        self._abreast = Abreast(self._topic, self._partitions, self._grace)

    def _first_offsets(self, numbers: list[int]) -> dict[int, int]:
        """--from holds for a new state. A partition that comes later is all new."""
        if self._saved or self._consumer:
            return dict.fromkeys(numbers, 0)  # asked by name, a broker may answer for an old topic
        if (start := self._job.settings.start_at) == "earliest":
            return dict.fromkeys(numbers, EARLIEST)
        ends = self._topic.offsets(numbers, LATEST)
        if isinstance(start, str):
            return ends
        timed = self._topic.offsets(ends, max(0, start // 10**6))
        return {number: ends[number] if at < 0 else at for number, at in timed.items()}

    def _get_past_refusals(self) -> None:
        refused = {n: p for n, p in self._partitions.items() if p.refusal and not p.held}
        lows, highs = (self._topic.offsets(refused, at) for at in (EARLIEST, LATEST))
        for number in (answered := sorted(lows.keys() & highs.keys())):
            offset = self._way_on(number, refused[number], lows[number], highs[number])
            self._place(number, Place(offset))
        if answered:
            self._reconnect()

    def _replace_stuck_client(self) -> None:
        """One that has cached a leader or an id of the old topic may never fetch again."""
        now, partitions = time.monotonic(), self._partitions
        wanted = [(n, partitions[n].reached) for n in self._abreast.awaited()]
        self._wanted_since = {
            at: self._wanted_since.get(at, now) for at in wanted if not partitions[at[0]].held
        }
        if any(now - since > _STUCK_SECONDS for since in self._wanted_since.values()):
            self._wanted_since = {}
            self._topic.reconnect()
            self._reconnect()

    def _way_on(self, number: int, partition: Partition, low: int, high: int) -> int:
        offset, where = partition.fetched.offset, f"{self._address}, partition {number}"
        cut = _CUT_AT.search(str(partition.refusal))
        if 0 <= offset < low:
            self._list_gap(number, offset, low, "were deleted by the broker")
        elif cut and int(cut[1]) >= 0:
            console.say(
                f"{where}: the broker lost offsets {cut[1]} to {offset - 1} after they were read; "
                "the messages that replace them are read too"
            )
            return int(cut[1])
        elif cut or offset > high:
            reason = (
                f"{where} is no longer the log that was read up to offset {offset}, and any "
                f"messages that it has got since before offset {min(offset, high)} are not read"
            )
            self._list(number, min(offset, high), reason)
        return max(low, min(offset, high))

    def _list_gap(self, number: int, first: int, end: int, fate: str) -> None:
        span = f"offsets {first} to {end - 1} {fate} before they were read"
        self._list(number, first, f"{self._address}, partition {number}: {span}")

    def _list(self, number: int, offset: int, reason: str) -> None:
        self._gaps.append(Reject(self._name_of(number), offset, reason, "", "offset"))
        console.say(reason)

    def _place(self, number: int, place: Place) -> None:
        self._partitions[number] = Partition(place, place)

    def _reconnect(self) -> None:
        self.close()
        self._consumer = Consumer(self._broker, self._partitions)

    def _position_now(self) -> KafkaPosition:
        places = {number: partition.released for number, partition in self._partitions.items()}
        offsets = {number: place.offset for number, place in places.items()}
        epochs = {number: place.epoch for number, place in places.items() if place.epoch >= 0}
        return KafkaPosition(self._topic.cluster, offsets, self._topic_id, epochs)

    def _is_own(self, number: int) -> bool:
        return number % self._job.lanes == self._job.lane

    def _name_of(self, number: int) -> str:
        return f"{self._address.path}[{number}]"
