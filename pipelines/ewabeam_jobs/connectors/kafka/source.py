"""A Kafka topic as a source."""

import time

from ewabeam.errors import StateError
from ewabeam.state.notes import Changes
from ewabeam.state.records import KAFKA, KafkaPosition
from ewabeam_jobs import console
from ewabeam_jobs.connectors.kafka.consumer import KafkaReader, MessagesDeleted
from ewabeam_jobs.connectors.messages import MessageSource
from ewabeam_jobs.connectors.source import Poll, SourceJob
from ewabeam_jobs.formats.rows import Reject, Rows

_NEW_PARTITION_SECONDS = 30.0


class KafkaSource(MessageSource):
    """Lane N reads the partitions that leave N when divided by the number of lanes."""

    def __init__(self, job: SourceJob) -> None:
        super().__init__(job.layouts)
        settings, self._job = job.settings, job
        assert settings.source
        self._address = settings.source
        self._reader = KafkaReader(self._address, settings.source_option, settings.start_at)
        self._note = KAFKA[self._address.path]
        self._saved = job.notes.get(self._note) or KafkaPosition(None, {})
        self._offsets = self._own(self._saved.offsets)
        self.behind = list(self._offsets)
        self._next_search = 0.0

    def start(self) -> Changes | None:
        self._find_partitions()
        return {self._note: self._position_now()} if self._next_search else None

    def poll(self, timeout: float) -> Poll:
        if time.monotonic() >= self._next_search and self.start() is None:
            return Poll()
        losses, found = [], []
        try:
            found = self._reader.poll(self._offsets, timeout)
        except MessagesDeleted as gap:
            source = f"{self._address.path}[{gap.partition}]"
            losses.append(Reject(source, self._offsets[gap.partition], str(gap), "", "offset"))
            self._offsets[gap.partition] = gap.offset
            console.say(str(gap))
        self._offsets |= {messages.partition: messages.next_offset for messages in found}
        self.caught_up = self._reader.caught_up
        self.behind = () if self.caught_up else self._reader.behind()
        self.lag = self._reader.lag(self._offsets)
        before, self._saved = self._saved, self._position_now()
        polled = self.decoded(found, {} if self._saved == before else {self._note: self._saved})
        polled.losses = losses
        return polled

    def partition_of(self, rows: Rows) -> int:
        return int(rows.source.rpartition("[")[2].removesuffix("]"))

    def close(self) -> None:
        self._reader.close()

    def _position_now(self) -> KafkaPosition:
        return KafkaPosition(self._reader.cluster, dict(self._offsets))

    def _own(self, offsets: dict[int, int]) -> dict[int, int]:
        return {p: at for p, at in offsets.items() if p % self._job.lanes == self._job.lane}

    def _find_partitions(self) -> None:
        offsets = self._reader.find_partitions(self._offsets)
        if offsets is not None:
            if self._saved.cluster not in (None, self._reader.cluster):
                raise StateError(
                    f"the state in {self._job.settings.state_folder} has offsets from another "
                    f"Kafka cluster than {self._address.host}: use a new state"
                )
            self._offsets, self.partitions = self._own(offsets), len(offsets)
        if offsets is not None or self._next_search:
            self._next_search = time.monotonic() + _NEW_PARTITION_SECONDS
