"""Writes to Kafka in transactions, exactly once for consumers that read committed messages.

Each transaction also sets a mark, as a consumer group's offset: the commit's number and how many
of its rows are sent. After a crash or a lost broker the mark says where to go on.
"""

import queue
import threading
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ewabeam.core.arrays import Numbers, to_arrow, to_numpy
from ewabeam.core.keys import SEPARATOR, key_bytes
from ewabeam.errors import unknown
from ewabeam.options import Options
from ewabeam.state.store import Store
from ewabeam_jobs.connectors.addresses import Address
from ewabeam_jobs.connectors.commit import Commit, staged
from ewabeam_jobs.connectors.kafka.client import Broker
from ewabeam_jobs.connectors.sink import Undo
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


class KafkaSink:
    def __init__(
        self, address: Address, settings: Mapping[str, str], store: Store, stop: Stop
    ) -> None:
        self._store, self._stop = store, stop
        self._topic = address.path
        self._name = f"ewabeam-{store.get('id')}"
        self._broker = Broker(address, settings)
        self._kafka = self._broker.kafka
        self._producer = self._new_producer()
        self._room = int(settings.get("message.max.bytes", _MESSAGE_BYTES)) - _FRAMING_BYTES
        fixed = {"group.id": self._name, "isolation.level": "read_committed"}
        self._marks = self._broker.client("Consumer", {}, fixed)
        self._mark: tuple[int, int] | None = None

    def draft(self, commit: Commit, options: Options) -> "_Draft":
        return _Draft(commit.stage("kafka", "messages"), options, self._room)

    def publish(self) -> None:
        """Waits for the broker. If the run is stopped meanwhile, the next run sends the rest."""
        while True:
            try:
                self._mark = self._mark or self._recover()
                for _, file in staged(self._store, "kafka"):
                    self._send(file, self._store.get("commit"), self._mark)
                    file.unlink()
                # A state restored from a copy will reach the marked commit again, with other rows.
                self._mark = 0, 0
                return self._broker.answered()
            except self._kafka.KafkaException as error:
                self._producer.poll(0)
                self._broker.check(error.args[0])
                self._producer.purge(blocking=False)
                self._producer, self._mark = self._new_producer(), None
                if self._stop.wait(0.5):
                    raise Stopped from error

    def close(self) -> None:
        self._marks.close()

    def _new_producer(self) -> Any:
        # murmur2 is the Java client's partitioner, so joins with other topics line up.
        defaults = {"partitioner": "murmur2_random", "queue.buffering.max.kbytes": 2**31 - 1}
        fixed = {"transactional.id": self._name}
        return self._broker.client("Producer", defaults, fixed)

    def _recover(self) -> tuple[int, int]:
        """Settles any open transaction of this state, then reads the mark."""
        self._producer.init_transactions(_REQUEST_SECONDS)
        topics = self._producer.list_topics(self._topic, _REQUEST_SECONDS).topics
        if (error := topics[self._topic].error) and error.name() == "UNKNOWN_TOPIC_OR_PART":
            others = self._producer.list_topics(timeout=_REQUEST_SECONDS).topics
            raise unknown("Kafka topic", self._topic, others)
        (mark,) = self._marks.committed([self._partition()], _REQUEST_SECONDS)
        if error := error or mark.error:
            raise self._kafka.KafkaException(error)
        commit, _, rows = (mark.metadata or "0:0").partition(":")
        return int(commit), int(rows)

    def _send(self, file: Path, commit: int, mark: tuple[int, int]) -> None:
        sent = 0
        with pa.OSFile(str(file)) as stream:
            for messages in pa.ipc.open_stream(stream):
                sent += len(messages)
                if mark[0] != commit or mark[1] < sent:
                    self._transact(messages, f"{commit}:{sent}")

    def _transact(self, messages: pa.RecordBatch, mark: str) -> None:
        producer, topic = self._producer, self._topic
        producer.begin_transaction()
        for key, value in zip(*(column.to_pylist() for column in messages.columns), strict=True):
            while True:
                try:
                    producer.produce(topic, value, key)
                    break
                except BufferError:
                    self._flush()
        self._set_mark(mark)
        self._flush()
        producer.commit_transaction(_REQUEST_SECONDS)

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


class _Draft:
    def __init__(self, file: Path, options: Options, room: int) -> None:
        self._file, self._options, self._room = file, options, room
        self._open = ExitStack()
        self._writer: Any = None

    def write(self, batch: pa.RecordBatch) -> Numbers | None:
        if self._writer is None:
            stream = self._open.enter_context(self._file.open("wb"))
            self._writer = self._open.enter_context(pa.ipc.new_stream(stream, _MESSAGES))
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

    def cut(self, undo: Undo, ties: int) -> None:
        pass

    def close(self) -> None:
        self._open.close()
