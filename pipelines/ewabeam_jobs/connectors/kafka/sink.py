"""Writes to Kafka. The commit loop does so in transactions, and so exactly once.

Each transaction also sets a mark, as a consumer group's offset: the commit's number and how many
of its rows are sent. After a crash or a lost broker the mark says where to go on.
"""

import queue
import threading
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ewabeam.core.arrays import Numbers, to_arrow, to_numpy
from ewabeam.core.keys import SEPARATOR, key_bytes
from ewabeam.errors import EwabeamError, unknown
from ewabeam.options import Options
from ewabeam.state.notes import Notes
from ewabeam.state.records import COMMIT, ID
from ewabeam_jobs.connectors.commit import Commit, staged
from ewabeam_jobs.connectors.kafka.client import Broker
from ewabeam_jobs.connectors.sink import Draft, Sink
from ewabeam_jobs.settings import Settings
from ewabeam_jobs.stopping import Stop, Stopped
from ewabeam_jobs.writing import json_lines

_TRANSACTION_ROWS = 50_000
_REQUEST_SECONDS = 5.0
_FLUSH_SECONDS = 30.0
_MESSAGE_BYTES = 1_000_000  # the client's default, just under the broker's
_FRAMING_BYTES = 100
_MESSAGES = pa.schema([("key", pa.large_binary()), ("value", pa.large_binary())])


def kafka_records(batch: pa.RecordBatch, options: Options) -> tuple[pa.Array, pa.Array]:
    """Each row's message: its key columns joined by a slash, and the row as JSON."""
    keys = key_bytes(batch, options.key).cast(pa.large_binary())
    keys = pc.replace_substring(keys, SEPARATOR, b"/")
    return keys, json_lines(batch).cast(pa.large_binary())


def open_kafka_sink(settings: Settings, stop: Stop) -> Sink:
    """Flink saves a writer's notes after it has published, so a mark would be of no use."""
    return (TransactionalKafkaSink if settings.runner == "local" else KafkaSink)(settings, stop)


class KafkaSink(Sink):
    """At least once. With no time limit for a message, a lost broker is waited for."""

    def __init__(self, settings: Settings, stop: Stop) -> None:
        super().__init__(settings, stop)
        assert settings.sink
        self._topic = settings.sink.path
        self._broker = Broker(settings.sink, settings.sink_option)
        self._kafka = self._broker.kafka
        self._producer = self._new_producer({"message.timeout.ms": 0}, {"enable.idempotence": True})

    def check(self, notes: Notes) -> None:
        self._when_reachable(self._check_topic)

    def draft(self, commit: Commit, options: Options) -> Draft:
        room = int(self.settings.sink_option.get("message.max.bytes", _MESSAGE_BYTES))
        return _Draft(commit.stage("kafka", "messages"), options, room - _FRAMING_BYTES)

    def publish(self, notes: Notes) -> None:
        for messages in _staged_messages(notes):
            outcomes: list[Any] = []
            self._produce(messages, on_delivery=partial(_note_outcome, outcomes))
            self._flush()
            for error in filter(None, outcomes):
                raise EwabeamError(f"{self._broker.address}: {error.str()}")

    def _new_producer(self, defaults: dict[str, Any], fixed: dict[str, Any]) -> Any:
        # murmur2 is the Java client's partitioner, so joins with other topics line up.
        common = {"partitioner": "murmur2_random", "queue.buffering.max.kbytes": 2**31 - 1}
        return self._broker.client("Producer", common | defaults, fixed)

    def _when_reachable(self, step: Callable[[], None]) -> None:
        """Waits for the broker. If the run is stopped meanwhile, the next run does the rest."""
        while True:
            try:
                step()
                return self._broker.answered()
            except self._kafka.KafkaException as error:
                self._producer.poll(0)
                self._broker.check(error.args[0])
                if self.stop.wait(0.5):
                    raise Stopped from error

    def _check_topic(self) -> None:
        topics = self._producer.list_topics(self._topic, _REQUEST_SECONDS).topics
        if (error := topics[self._topic].error) and error.name() == "UNKNOWN_TOPIC_OR_PART":
            others = self._producer.list_topics(timeout=_REQUEST_SECONDS).topics
            raise unknown("Kafka topic", self._topic, others)
        if error:
            raise self._kafka.KafkaException(error)

    def _produce(self, messages: pa.RecordBatch, **more: Any) -> None:
        produce, topic = partial(self._producer.produce, **more), self._topic
        for key, value in zip(*(column.to_pylist() for column in messages.columns), strict=True):
            try:
                produce(topic, value, key)
            except BufferError:
                self._flush()
                produce(topic, value, key)

    def _flush(self) -> None:
        self._producer.flush()


class TransactionalKafkaSink(KafkaSink):
    _marks: Any = None
    _mark: tuple[int, int] | None = None  # None while a transaction may be open

    def publish(self, notes: Notes) -> None:
        self._when_reachable(lambda: self._send(notes))

    def close(self) -> None:
        if self._marks is not None:
            self._marks.close()

    def _send(self, notes: Notes) -> None:
        mark, self._mark = self._mark, None
        mark = mark or self._recover(f"ewabeam-{notes.get(ID)}")
        commit, sent = notes.get(COMMIT), 0
        for messages in _staged_messages(notes):
            sent += len(messages)
            if mark[0] != commit or mark[1] < sent:
                self._transact(messages, f"{commit}:{sent}")
        # A state restored from a copy will reach the marked commit again, with other rows.
        self._mark = 0, 0

    def _recover(self, name: str) -> tuple[int, int]:
        """Settles any open transaction of this state, then reads the mark."""
        fixed = {"group.id": name, "isolation.level": "read_committed"}
        self._marks = self._marks or self._broker.client("Consumer", {}, fixed)
        self._producer.purge(blocking=False)
        self._producer = self._new_producer({}, {"transactional.id": name})
        self._producer.init_transactions(_REQUEST_SECONDS)
        self._check_topic()
        (mark,) = self._marks.committed([self._partition()], _REQUEST_SECONDS)
        if mark.error:
            raise self._kafka.KafkaException(mark.error)
        commit, _, rows = (mark.metadata or "0:0").partition(":")
        return int(commit), int(rows)

    def _transact(self, messages: pa.RecordBatch, mark: str) -> None:
        self._producer.begin_transaction()
        self._produce(messages)
        self._set_mark(mark)
        self._flush()
        self._producer.commit_transaction(_REQUEST_SECONDS)

    def _set_mark(self, mark: str) -> None:
        """On a thread: after a broker restart librdkafka can block here past its timeout."""
        producer, group = self._producer, self._marks.consumer_group_metadata()
        outcome: queue.SimpleQueue[Exception | None] = queue.SimpleQueue()

        def send() -> None:
            try:
                offsets = [self._partition(0, mark)]
                outcome.put(producer.send_offsets_to_transaction(offsets, group, _REQUEST_SECONDS))
            except Exception as error:
                outcome.put(error)

        threading.Thread(target=send, daemon=True).start()
        try:
            error = outcome.get(timeout=_REQUEST_SECONDS + 1)
        except queue.Empty:
            error = self._timed_out()
        if error:
            raise error

    def _timed_out(self) -> Any:
        return self._kafka.KafkaException(self._kafka.KafkaError(self._kafka.KafkaError._TIMED_OUT))

    def _flush(self) -> None:
        if self._producer.flush(_FLUSH_SECONDS):
            raise self._timed_out()

    def _partition(self, *offset_and_note: object) -> Any:
        return self._kafka.TopicPartition(self._topic, 0, *offset_and_note)


def _note_outcome(outcomes: list[Any], error: Any, _: Any) -> None:
    outcomes.append(error)


def _staged_messages(notes: Notes) -> Iterator[pa.RecordBatch]:
    """They are removed once all have been taken."""
    for _, file in staged(notes, "kafka"):
        with pa.OSFile(str(file)) as stream:
            yield from pa.ipc.open_stream(stream)
        file.unlink()


class _Draft(Draft):
    def __init__(self, file: Path, options: Options, room: int) -> None:
        self._file, self._options, self._room = file, options, room
        super().__init__()
        self._writer: Any = None

    def write(self, batch: pa.RecordBatch) -> Numbers | None:
        if self._writer is None:
            stream = self.enter_context(self._file.open("wb"))
            self._writer = self.enter_context(pa.ipc.new_stream(stream, _MESSAGES))
        too_large = np.zeros(len(batch), np.bool_)
        for start in range(0, len(batch), _TRANSACTION_ROWS):
            some = slice(start, start + _TRANSACTION_ROWS)
            records = list(kafka_records(batch[some], self._options))
            sizes = sum(to_numpy(pc.binary_length(column), np.int64) for column in records)
            too_large[some] = sizes > self._room
            messages = pa.RecordBatch.from_arrays(records, schema=_MESSAGES)
            if too_large[some].any():
                messages = messages.filter(to_arrow(~too_large[some]))
            self._writer.write_batch(messages)
        return too_large if too_large.any() else None
