"""One producer's life, which its first failure ends: plain, or with transactions.

Each transaction also sets a mark, as a consumer group's offset. After a crash or a lost broker the
mark says where to go on.
"""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from typing import Any

import pyarrow as pa

from ewabeam.errors import EwabeamError
from ewabeam_jobs.connectors.kafka.client import REQUEST_SECONDS, Broker
from ewabeam_jobs.connectors.kafka.limits import transaction_seconds

_TICK_SECONDS = 1.0
_QUIET_SECONDS = 5.0
_LOST_SECONDS = 7.0
_FENCED = {"_FENCED", "PRODUCER_FENCED", "INVALID_PRODUCER_EPOCH"}


class Producer:
    """With no time limit for a message, a lost broker is waited for. `tick` is told how long."""

    def __init__(
        self,
        broker: Broker,
        batch_bytes: int,
        tick: Callable[[float], None],
        name: str | None = None,
    ) -> None:
        self.failed: list[Any] = []  # the messages that were not delivered
        self._broker, self._tick, self._topic = broker, tick, broker.address.path
        # murmur2 is the Java client's partitioner, so joins with other topics line up.
        defaults = {"partitioner": "murmur2_random", "queue.buffering.max.kbytes": 2**31 - 1}
        own = {"batch.size": batch_bytes, "delivery.report.only.error": True}
        self._client = broker.client(
            broker.kafka.Producer,
            defaults if name else defaults | {"message.timeout.ms": 0},
            {"transactional.id": name} if name else {"enable.idempotence": True},
            on_delivery=partial(_note_failure, self.failed),
            **own,
        )

    def send(self, messages: pa.RecordBatch, mark: str) -> None:
        self._produce(messages)
        self._flush()

    def errors(self, error: Any) -> list[Any]:
        """All that is known of the failure that `error` tells of."""
        errors = [error]
        try:
            self._client.poll(0)
        except self._broker.kafka.KafkaException as fatal:
            errors.append(fatal.args[0])
        return errors + list({m.error().code(): m.error() for m in self.failed}.values())

    def close(self) -> None:
        with suppress(self._broker.kafka.KafkaException):
            self._client.purge(blocking=False)
            self._client.poll(0)

    def _produce(self, messages: pa.RecordBatch) -> None:
        produce, topic = self._client.produce, self._topic
        for key, value in zip(*(column.to_pylist() for column in messages.columns), strict=True):
            try:
                produce(topic, value, key)
            except BufferError:
                self._flush()
                produce(topic, value, key)

    def _flush(self) -> None:
        since = time.monotonic()
        while self._client.flush(_TICK_SECONDS) and not self.failed:
            self._wait(since)
        if self.failed:
            raise self._broker.kafka.KafkaException(self.failed[0].error())

    def _wait(self, since: float) -> None:
        seconds = time.monotonic() - since
        self._broker.check()
        if self._broker.cause and seconds > _QUIET_SECONDS:  # a quota breaks no connection
            self._broker.check(self._broker.cause)
        self._tick(seconds)


class TransactionalProducer(Producer):
    def __init__(
        self, broker: Broker, batch_bytes: int, tick: Callable[[float], None], name: str
    ) -> None:
        super().__init__(broker, batch_bytes, tick, name)
        fixed = {"group.id": name, "isolation.level": "read_committed"}
        self._marks = broker.client(broker.kafka.Consumer, {}, fixed)
        self._timeout = transaction_seconds(broker)
        self._began = time.time()  # the clock that also runs while the machine sleeps

    def last_mark(self) -> str | None:
        """Settles any open transaction of this name first."""
        self._until_done(self._client.init_transactions)
        (mark,) = self._marks.committed([self._partition()], REQUEST_SECONDS)
        if mark.error:
            raise self._broker.kafka.KafkaException(mark.error)
        return mark.metadata or None

    def send(self, messages: pa.RecordBatch, mark: str) -> None:
        self._began = time.time()
        self._client.begin_transaction()
        self._produce(messages)
        self._set_mark(mark)
        self._flush()
        self._until_done(self._client.commit_transaction)

    def errors(self, error: Any) -> list[Any]:
        errors = super().errors(error)
        # The broker also fences a producer whose transaction took too long. That one may go on.
        if time.time() - self._began < self._timeout and any(e.name() in _FENCED for e in errors):
            raise EwabeamError(
                f"{self._broker.address}: another job with a copy of this state has taken over "
                "the output (this producer is fenced): run only one of them"
            )
        return errors

    def close(self) -> None:
        super().close()
        self._marks.close()

    def _until_done(self, call: Callable[[float], None]) -> None:
        since = time.monotonic()
        while True:
            try:
                return call(_TICK_SECONDS)
            except self._broker.kafka.KafkaException as error:
                if not error.args[0].retriable():
                    raise
            self._client.poll(0.05)
            self._wait(since)

    def _set_mark(self, mark: str) -> None:
        """On a thread: after a broker restart librdkafka can block here past its timeout."""
        client, group = self._client, self._marks.consumer_group_metadata()
        offsets, timeout = [self._partition(0, mark)], self._timeout
        outcome: Future[None] = Future()

        def send() -> None:
            try:
                outcome.set_result(client.send_offsets_to_transaction(offsets, group, timeout))
            except Exception as error:
                outcome.set_exception(error)

        threading.Thread(target=send, daemon=True).start()
        since = time.monotonic()
        while wait([outcome], _TICK_SECONDS).not_done:
            client.poll(0)
            self._wait(since)
        outcome.result()

    def _wait(self, since: float) -> None:
        super()._wait(since)
        if time.monotonic() - since > (_LOST_SECONDS if self._broker.trouble else self._timeout):
            raise self._broker.error("_TIMED_OUT", "a transaction timed out")

    def _partition(self, *offset_and_note: object) -> Any:
        return self._broker.kafka.TopicPartition(self._topic, 0, *offset_and_note)


def _note_failure(failed: list[Any], _: Any, message: Any) -> None:
    failed.append(message)
