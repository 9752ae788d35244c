"""A Kafka topic as a source of the commit loop."""

import time

from ewabeam.errors import StateError
from ewabeam.state.store import Store
from ewabeam_jobs import console
from ewabeam_jobs.connectors.kafka.consumer import KafkaTopic, MessagesDeleted
from ewabeam_jobs.connectors.layouts import Layouts
from ewabeam_jobs.connectors.messages import MessageSource
from ewabeam_jobs.connectors.source import Offer
from ewabeam_jobs.formats.rows import Reject

_NEW_PARTITION_SECONDS = 30.0


class KafkaSource(MessageSource):
    def __init__(self, topic: KafkaTopic, store: Store, layouts: Layouts) -> None:
        super().__init__(layouts)
        self._reader = topic.open()
        self._store = store
        self._address = topic.address
        self._saved = store.get(topic.address.path, "kafka") or {"cluster": None, "offsets": []}
        self._offsets = dict(self._saved["offsets"])
        self._next_search = 0.0

    def poll(self, timeout: float) -> Offer:
        if time.monotonic() >= self._next_search:
            self._find_partitions()
        if not self._next_search:
            return Offer()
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
        self.lag = self._reader.lag(self._offsets)
        note = {"cluster": self._reader.cluster, "offsets": [*map(list, self._offsets.items())]}
        position = {} if note == self._saved else {("kafka", self._address.path): note}
        self._saved = note
        offer = self.offer(found, position)
        offer.losses = losses
        return offer

    def close(self) -> None:
        self._reader.close()

    def _find_partitions(self) -> None:
        offsets = self._reader.find_partitions(self._offsets)
        if offsets is not None:
            if self._saved["cluster"] not in (None, self._reader.cluster):
                raise StateError(
                    f"the state in {self._store.folder} has offsets from another Kafka cluster "
                    f"than {self._address.host}: use a new state"
                )
            self._offsets = offsets
        if offsets is not None or self._next_search:
            self._next_search = time.monotonic() + _NEW_PARTITION_SECONDS
