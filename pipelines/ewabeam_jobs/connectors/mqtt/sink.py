"""Publishes each row to PREFIX/KEY with QoS 1: at least once, and in order."""

import queue
import secrets
from collections import deque
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from ewabeam.core.keys import key_bytes
from ewabeam.errors import EwabeamError
from ewabeam.options import Options
from ewabeam.state.notes import Notes
from ewabeam.state.records import ID
from ewabeam_jobs import console
from ewabeam_jobs.connectors.commit import Commit, staged
from ewabeam_jobs.connectors.mqtt.client import Connection
from ewabeam_jobs.connectors.mqtt.feedback import (
    OWN_RESULT,
    key_is_topic,
    may_come_back,
    prefix_of,
)
from ewabeam_jobs.connectors.mqtt.topics import topic_of
from ewabeam_jobs.connectors.refused import refuse, refused_rows
from ewabeam_jobs.connectors.sink import Draft, Sink
from ewabeam_jobs.formats.json.lines import raw_text
from ewabeam_jobs.formats.rows import Reject
from ewabeam_jobs.settings import Settings
from ewabeam_jobs.stopping import Stop, Stopped
from ewabeam_jobs.writing import json_lines

_FILE_ROWS = 5_000  # the most that a crash sends again
_IN_FLIGHT = 200
_IN_FLIGHT_UNTOLD = 20  # MQTT 3.1.1 does not tell a broker's limit
_TOPIC_BYTES, _PACKET_BYTES = 65_535, 268_435_455
_FRAMING_BYTES = 100
_HANG_UPS = 3
_RETRY_SECONDS = 1.0
_REFUSALS_OF_A_MESSAGE = ("Topic name invalid", "Payload format invalid", "Packet too large")
_MESSAGES = pa.schema([("key", pa.large_binary()), ("value", pa.large_binary())])


class _Message(NamedTuple):
    row: int
    topic: str
    payload: bytes


class _Interrupted(Exception):
    """What is not acknowledged must be sent again, on a new connection."""


class MqttSink(Sink):
    def __init__(self, settings: Settings, stop: Stop) -> None:
        super().__init__(settings, stop)
        assert settings.sink
        self._address = settings.sink
        self._flag = "--events-option" if settings.output == settings.events else "--sink-option"
        self._marks_results = may_come_back(settings.sink, settings)
        self._connection: Connection | None = None
        self._cause: str | None = None

    def check(self, notes: Notes) -> None:
        self._connected(notes)

    def draft(self, commit: Commit, options: Options) -> Draft:
        return _Draft(commit, options)

    def publish(self, notes: Notes) -> None:
        topic = cache(
            partial(topic_of, prefix_of(self._address), key_is_topic=key_is_topic(self.settings))
        )
        for count, (first, file) in enumerate(staged(notes, "mqtt")):
            if count:
                self.stop.heed()
            refused = set(refused_rows(notes))
            rows = enumerate(_read(file), int(first) + 1)
            unsent = (_Message(n, topic(key), text) for n, (key, text) in rows if n not in refused)
            self._deliver(deque(unsent), notes)
            file.unlink()

    def close(self) -> None:
        if connection := self._connection:
            self._connection = None
            connection.close()

    def _deliver(self, unsent: deque[_Message], notes: Notes) -> None:
        """Some brokers hang up on a message that they will not take, and give no reason.

        So after a loss those that were in flight go one by one, which shows if one is to blame.
        """
        suspects, blamed = 0, list[_Message]()
        while unsent:
            connection, before = self._connected(notes), len(unsent)
            try:
                self._send(connection, unsent, notes, suspects)
            except _Interrupted as interruption:
                self.close()
                was_alone = before - len(unsent) < suspects or self._window == 1
                suspects = self._window
                blamed = [m for m in blamed if m is unsent[0]] + [unsent[0]] * was_alone
                if interruption.args:
                    blamed.clear()
                    self._wait(*interruption.args)
                elif len(blamed) == _HANG_UPS:
                    self._connected(notes)
                    self._refuse(unsent.popleft(), "it hangs up each time", notes)

    def _send(
        self, connection: Connection, unsent: deque[_Message], notes: Notes, singly: int
    ) -> None:
        """Takes from `unsent` what the broker has acknowledged or refused."""
        in_flight: dict[int, _Message] = {}
        try:
            while unsent or in_flight:
                while unsent and len(in_flight) < (1 if singly > 0 else self._window):
                    message, singly = unsent.popleft(), singly - (singly > 1)
                    if fault := self._too_large(message):
                        self._refuse(message, fault, notes)
                    else:
                        sent = connection.client.publish(*message[1:], 1, False, self._properties)
                        in_flight[sent.mid] = message
                if in_flight:
                    number, reason = self._next_answer()
                    self._judge(in_flight[number], reason, notes)
                    del in_flight[number]
                    singly -= singly == 1
        finally:
            unsent.extendleft(reversed(in_flight.values()))

    def _next_answer(self) -> tuple[int, Any]:
        """A broker that stays silent fails the client's keep-alive, which ends the connection."""
        while True:
            try:
                answer = self._answers.get(timeout=5)
            except queue.Empty:
                self.held_up(f"{self._address} does not answer")
                self.stop.heed()
                continue
            if answer is None:
                raise _Interrupted
            return answer

    def _judge(self, message: _Message, reason: Any, notes: Notes) -> None:
        if not reason.is_failure:
            self._cause = None
        elif str(reason) in _REFUSALS_OF_A_MESSAGE:
            self._refuse(message, str(reason), notes)
        elif str(reason) == "Not authorized":
            raise EwabeamError(
                f"{self._address} does not let this login publish to {message.topic[:200]!r}: "
                "allow it, or name another prefix, and run again; no row is lost"
            )
        else:
            raise _Interrupted(str(reason))

    def _too_large(self, message: _Message) -> str | None:
        if (size := len(message.topic.encode())) > _TOPIC_BYTES:
            return f"its topic is longer than {_TOPIC_BYTES:,} bytes"
        if size + len(message.payload) + _FRAMING_BYTES > self._room:
            return f"it takes packets of at most {self._room:,} bytes"
        return None

    def _refuse(self, message: _Message, fault: str, notes: Notes) -> None:
        reason = f"the broker does not take it: {fault}"
        reject = Reject(str(self._address), message.row, reason, raw_text(message.payload), "row")
        refuse(notes, [reject])

    def _connected(self, notes: Notes) -> Connection:
        while not (self._connection and self._connection.is_open):
            self.close()
            self._connection = connection = self._connect(notes)
            try:
                self._next_answer()
            except _Interrupted:
                self.close()
                if connection.failure:
                    raise connection.failure from None
                self._wait(connection.cause)
            if self._qos == 0:
                raise EwabeamError(
                    f"{self._address} takes only QoS 0, which can lose rows: allow QoS 1 there "
                    "(in Mosquitto, max_qos)"
                )
        return self._connection

    def _connect(self, notes: Notes) -> Connection:
        """The staging folder holds what is unsent, so no session is needed."""
        options, name = self.settings.sink_option, f"ewabeam{secrets.token_hex(8)}"
        if "client_id" in options:
            name = options["client_id"] + ("" if notes.shard is None else f"-{notes.shard}")
        connection = Connection(self._address, options, self._flag, name, lasting=False)
        self._answers: queue.SimpleQueue[tuple[int, Any] | None] = queue.SimpleQueue()
        answers, self._qos, self._properties = self._answers, 1, None
        if self._marks_results and connection.is_v5:
            self._properties = connection.paho.Properties(connection.paho.PacketTypes.PUBLISH)
            self._properties.UserProperty = OWN_RESULT, str(notes.get(ID)).removesuffix("-events")

        def on_open(_: Any, limits: Any) -> None:
            untold = _IN_FLIGHT if connection.is_v5 else _IN_FLIGHT_UNTOLD
            self._window: int = min(getattr(limits, "ReceiveMaximum", untold), _IN_FLIGHT)
            self._room: int = getattr(limits, "MaximumPacketSize", _PACKET_BYTES)
            self._qos = getattr(limits, "MaximumQoS", 1)
            answers.put((0, None))

        connection.on_open, connection.on_loss = on_open, lambda _: answers.put(None)
        connection.client.on_publish = lambda _, __, mid, reason, ___: answers.put((mid, reason))
        connection.client.max_inflight_messages_set(0)
        connection.start()
        return connection

    def _wait(self, cause: str) -> None:
        if cause != self._cause:
            self._cause = cause
            console.note(f"waiting for {self._address}: {cause}")
        self.held_up(f"waiting for {self._address}: {cause}")
        if self.stop.wait(_RETRY_SECONDS):
            raise Stopped


def _read(file: Path) -> list[tuple[bytes | None, bytes]]:
    keys, values = pa.ipc.read_record_batch(pa.py_buffer(file.read_bytes()), _MESSAGES).columns
    return list(zip(keys.to_pylist(), values.to_pylist(), strict=True))


class _Draft(Draft):
    """Each file is named by the number of rows before it."""

    def __init__(self, commit: Commit, options: Options) -> None:
        super().__init__()
        self._commit, self._options, self._rows = commit, options, 0

    def write(self, batch: pa.RecordBatch) -> None:
        for start in range(0, len(batch), _FILE_ROWS):
            some, names = batch[start : start + _FILE_ROWS], self._options.key
            keys = key_bytes(some, names) if names else pa.nulls(len(some))
            columns = [column.cast(pa.large_binary()) for column in (keys, json_lines(some))]
            messages = pa.RecordBatch.from_arrays(columns, schema=_MESSAGES)
            self._commit.stage("mqtt", f"{self._rows:012}").write_bytes(messages.serialize())
            self._rows += len(some)
