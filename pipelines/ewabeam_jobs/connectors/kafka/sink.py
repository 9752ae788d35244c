"""Writes to Kafka. The commit loop does so in transactions, and so exactly once.

A transaction's mark holds the commit's number, how many of its rows are sent, and their checksum.
"""

import time
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ewabeam.core.arrays import Numbers, to_arrow, to_numpy
from ewabeam.core.keys import SEPARATOR, key_bytes
from ewabeam.errors import unknown
from ewabeam.options import Options
from ewabeam.state.notes import Notes
from ewabeam.state.records import COMMIT, ID
from ewabeam_jobs.connectors.commit import Commit, staged
from ewabeam_jobs.connectors.kafka.client import Broker
from ewabeam_jobs.connectors.kafka.limits import Pace, Sizes
from ewabeam_jobs.connectors.kafka.producer import Producer, TransactionalProducer
from ewabeam_jobs.connectors.refused import refuse, refused_rows
from ewabeam_jobs.connectors.sink import Draft, Sink
from ewabeam_jobs.formats.rows import Reject
from ewabeam_jobs.settings import Settings
from ewabeam_jobs.stopping import Stop, Stopped
from ewabeam_jobs.writing import json_lines

_TRANSACTION_ROWS = 50_000
_SLOW_SECONDS = 5.0
_CHECKED_BYTES = 1 << 20
_TOO_LARGE = {"MSG_SIZE_TOO_LARGE", "RECORD_LIST_TOO_LARGE"}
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
    """At least once."""

    def __init__(self, settings: Settings, stop: Stop) -> None:
        super().__init__(settings, stop)
        assert settings.sink
        self._topic = settings.sink.path
        self._broker = Broker(settings.sink, settings.sink_option)
        self._sizes, self._pace = Sizes(self._broker), Pace(self._broker)
        self._producer: Producer | None = None
        self._mark: str | None = None  # as a new producer found it
        self._topic_seen = False
        self._sent = 0  # of the rows that are being published
        self._busy_since = self._checked_at = 0.0

    def check(self, notes: Notes) -> None:
        self._when_reachable(self._check_topic)

    def draft(self, commit: Commit, options: Options) -> Draft:
        return _Draft(commit.stage("kafka", "messages"), options, self._too_large)

    def publish(self, notes: Notes) -> None:
        self._sent = 0
        self._when_reachable(partial(self._send, notes))

    def close(self) -> None:
        if self._producer:
            self._producer.close()
            self._producer = None

    def _connect(self, notes: Notes) -> Producer:
        self._producer = Producer(self._broker, self._sizes.batch, self._stalled)
        return self._producer

    def _too_large(self, messages: pa.RecordBatch) -> Numbers:
        sizes = _sizes_of(messages)
        if not self._topic_seen or (self._sizes.stale and sizes.max() > self._sizes.room):
            self._when_reachable(self._check_topic)  # the limit may have been raised
        return sizes > self._sizes.room

    def _when_reachable(self, step: Callable[[], None]) -> None:
        """Waits for the broker. If the run is stopped meanwhile, the next run does the rest."""
        self._busy_since = time.monotonic()
        while True:
            try:
                step()
                return self._broker.answered()
            except self._broker.kafka.KafkaException as error:
                failure = error.args[0]
            self._give_up_producer(failure)
            self._tick()
            if self._broker.trouble and self.stop.wait(0.5):
                raise Stopped

    def _give_up_producer(self, failure: Any) -> None:
        errors = self._producer.errors(failure) if self._producer else [failure]
        failed = self._producer.failed if self._producer else []
        refused = [m for m in failed if m.error().name() in _TOO_LARGE]
        self.close()
        if refused:
            self._sizes.refused([len(m.key() or b"") + len(m.value()) for m in refused])
        else:
            self._broker.check(*errors)

    def _stalled(self, seconds: float) -> None:
        """A producer retries without a word where its topic or a leader is gone."""
        if seconds > _SLOW_SECONDS and time.monotonic() - self._checked_at > _SLOW_SECONDS:
            try:
                self._check_topic()
            except self._broker.kafka.KafkaException as error:
                self._broker.check(error.args[0])
        self._tick()

    def _tick(self) -> None:
        seconds = time.monotonic() - self._busy_since
        if self._broker.trouble or seconds > _SLOW_SECONDS:
            slow = f"{self._broker.address} has taken {self._sent:,} rows of this commit"
            self.held_up(self._broker.trouble or f"{slow}, and more wait")
        if seconds > _SLOW_SECONDS:
            self.stop.heed()

    def _check_topic(self) -> None:
        broker, admin = self._broker, self._broker.admin()
        self._checked_at = time.monotonic()
        try:
            topic = broker.metadata(admin, self._topic).topics[self._topic]
        finally:
            admin.poll(0)  # delivers the client's own account of a failure
        if topic.error and topic.error.name() == "UNKNOWN_TOPIC_OR_PART" and not self._topic_seen:
            raise unknown("Kafka topic", self._topic, broker.metadata(admin).topics)
        if topic.error:
            raise broker.kafka.KafkaException(topic.error)
        for number, partition in topic.partitions.items():
            if partition.leader < 0:
                raise broker.error("LEADER_NOT_AVAILABLE", f"partition {number} has no leader")
        self._topic_seen = True
        self._sizes.ask(admin)

    def _send(self, notes: Notes) -> None:
        if not (producer := self._producer):
            self._check_topic()
            producer = self._connect(notes)
            self._broker.answered()
        for _, file in staged(notes, "kafka"):
            commit, checksum = str(notes.get(COMMIT)), _checksum(file)
            if self._mark:
                marked, rows, *more = self._mark.split(":")
                self._sent = int(rows) if marked == commit and more in ([], [checksum]) else 0
            for messages in self._unsent(file):
                sent, started = self._sent + len(messages), time.monotonic()
                try:
                    producer.send(self._fitting(messages, notes), f"{commit}:{sent}:{checksum}")
                finally:
                    self._pace.took(messages.nbytes, time.monotonic() - started)
                self._sent = sent
                self._broker.check()
                self._broker.answered()
            file.unlink()
        self._mark = None

    def _unsent(self, file: Path) -> Iterator[pa.RecordBatch]:
        """As many at a time as the pace allows."""
        first, stored = 0, file.stat().st_size
        with pa.OSFile(str(file)) as stream:
            for messages in pa.ipc.open_stream(stream):
                while len(rest := messages[max(0, self._sent - first) :]):
                    if stored > self._pace.bytes:
                        self._tick()
                        fit = np.searchsorted(np.cumsum(_sizes_of(rest)), self._pace.bytes)
                        rest = rest[: fit + 1]
                    yield rest
                first += len(messages)

    def _fitting(self, messages: pa.RecordBatch, notes: Notes) -> pa.RecordBatch:
        """Lists those that were staged before the topic's limit was known."""
        unfit = _sizes_of(messages) > self._sizes.room
        listed = {row - self._sent - 1 for row in refused_rows(notes)}
        if new := sorted(set(np.flatnonzero(unfit).tolist()) - listed):
            source, values = str(self._broker.address), messages["value"]
            reason = "it is folded, but is larger than the topic's max.message.bytes"
            rows = [(self._sent + row + 1, values[row].as_py().decode().rstrip()) for row in new]
            refuse(notes, (Reject(source, n, reason, raw, "row") for n, raw in rows))
        unfit[[row for row in listed if 0 <= row < len(messages)]] = True
        return messages.filter(to_arrow(~unfit)) if unfit.any() else messages


class TransactionalKafkaSink(KafkaSink):
    """Exactly once."""

    def _connect(self, notes: Notes) -> Producer:
        name = f"ewabeam-{notes.get(ID)}"
        producer = TransactionalProducer(self._broker, self._sizes.batch, self._stalled, name)
        self._producer = producer
        self._mark = producer.last_mark() or "0:0"
        return producer


def _checksum(file: Path) -> str:
    """A state restored from a copy reaches the marked commit again, with other rows."""
    with file.open("rb") as messages:
        return f"{zlib.crc32(messages.read(_CHECKED_BYTES)):x}"


def _sizes_of(messages: pa.RecordBatch) -> Numbers:
    keys, values = (to_numpy(pc.binary_length(column), np.int64) for column in messages.columns)
    return keys + values


class _Draft(Draft):
    def __init__(
        self, file: Path, options: Options, too_large: Callable[[pa.RecordBatch], Numbers]
    ) -> None:
        self._file, self._options, self._too_large = file, options, too_large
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
            messages = pa.RecordBatch.from_arrays(records, schema=_MESSAGES)
            too_large[some] = self._too_large(messages)
            if too_large[some].any():
                messages = messages.filter(to_arrow(~too_large[some]))
            self._writer.write_batch(messages)
        return too_large if too_large.any() else None
