"""What the cluster says of a source's topic right now."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from ewabeam.errors import UsageError, unknown
from ewabeam_jobs.connectors.kafka.client import REQUEST_SECONDS, Broker

EARLIEST, LATEST = -2, -1  # Kafka's own stand-ins, for a time and for an offset alike


class Topic:
    """It has a client of its own, since a consumer's requests queue behind its waiting fetches."""

    def __init__(self, broker: Broker) -> None:
        self.cluster: str | None = None
        self.id: str | None = None  # a topic that is made anew has another; old brokers give none
        self.leaders: dict[int, int | None] = {}  # by partition; empty if there is no such topic
        self._broker, self._name = broker, broker.address.path
        self._admin: Any = None
        self._names: list[str] | None = None  # of all topics; None once they may have changed
        self.reconnect()

    def reconnect(self) -> None:
        """A client takes the low leader epochs of a new topic for stale news of the old one."""
        self._admin = self._broker.admin(**{"allow.auto.create.topics": False})

    def look(self) -> bool:
        """False if the cluster does not answer."""
        broker, failures = self._broker, []
        try:
            if self._names is None:
                metadata = broker.metadata(self._admin)
                self.cluster, self._names = metadata.cluster_id, list(metadata.topics)
            self._describe()
        except broker.kafka.KafkaException as error:
            if error.args[0].name() == "UNKNOWN_TOPIC_OR_PART":
                self.leaders = {}
            else:
                self._names = None
                failures.append(error.args[0])
        self._admin.poll(0)
        broker.check(*failures)
        if not failures:
            broker.answered()
        return not failures

    def unknown(self) -> UsageError:
        others = [name for name in self._names or () if not name.startswith("__")]
        return unknown("Kafka topic", self._name, others or ["(the broker has none)"])

    def offsets(
        self, partitions: Iterable[int], at: int, committed: bool = False
    ) -> dict[int, int]:
        """At EARLIEST, LATEST or a time in milliseconds, for partitions whose leader answers."""
        kafka, specs = self._broker.kafka, self._broker.admin_api.OffsetSpec
        spec = {EARLIEST: specs.earliest(), LATEST: specs.latest()}.get(at)
        spec = specs.for_timestamp(at) if spec is None else spec
        level = kafka.IsolationLevel["READ_COMMITTED" if committed else "READ_UNCOMMITTED"]
        # One request for each leader, or one that is down would fail them all.
        asked: dict[int, dict[Any, Any]] = {}
        for partition in partitions:
            if (leader := self.leaders.get(partition)) is not None:
                asked.setdefault(leader, {})[kafka.TopicPartition(self._name, partition)] = spec
        answers: dict[Any, Any] = {}
        found = {}
        for some in asked.values():
            answers |= self._admin.list_offsets(
                some, isolation_level=level, request_timeout=REQUEST_SECONDS
            )
        for place, answer in answers.items():
            with suppress(kafka.KafkaException):
                found[place.partition] = answer.result().offset
        return found

    def _describe(self) -> None:
        topics = self._broker.kafka.TopicCollection([self._name])
        answers = self._admin.describe_topics(topics, request_timeout=REQUEST_SECONDS)
        found = answers[self._name].result()
        has_id = found.topic_id and found.topic_id.get_most_significant_bits()
        self.id = str(found.topic_id) if has_id else None
        self.leaders = {p.id: p.leader.id if p.leader else None for p in found.partitions}
