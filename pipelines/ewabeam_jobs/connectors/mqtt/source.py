"""Subscribes to MQTT. The broker cannot replay, so a message is journaled, then acked."""

import queue
import sqlite3
import ssl
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import closing
from typing import Any

from ewabeam.errors import EwabeamError, StateError, UsageError, unknown
from ewabeam.state.records import ID, MQTT, MqttPosition
from ewabeam_jobs import console
from ewabeam_jobs.connectors.addresses import import_client
from ewabeam_jobs.connectors.messages import Messages, MessageSource
from ewabeam_jobs.connectors.source import Poll, SourceJob

_TLS_OPTIONS = ("ca_certs", "certfile", "keyfile", "keyfile_password")
_OPTIONS = ("username", "password", "client_id", "protocol", *_TLS_OPTIONS)
_POLL_MESSAGES = 100_000
_POLL_BYTES = 64 << 20
_NEVER_EXPIRES = 0xFFFFFFFF
_PASSING_REFUSALS = ("Server unavailable", "Server busy", "Connection rate exceeded")


class MqttSource(MessageSource):
    def __init__(self, job: SourceJob) -> None:
        super().__init__(job.layouts)
        assert job.settings.source
        self._address, self._notes = job.settings.source, job.notes
        self._saved = job.notes.get(MQTT) or MqttPosition()
        self._earlier_filter, self._taken = self._saved.filter, self._saved.number
        self._skip_retained = False
        self._inbox: queue.SimpleQueue[tuple[Any, int] | None] = queue.SimpleQueue()
        self._arrived = threading.Event()
        self._failure: EwabeamError | None = None
        self._connected: bool | None = None
        self._client = self._connect(job.settings.source_option, f"ewabeam{job.notes.get(ID)}")
        self._journal_lock = threading.Lock()
        try:
            self._open_journal()
        except sqlite3.Error as error:
            raise self._unusable(error) from error
        self._recorder = threading.Thread(target=self._record, daemon=True)
        self._recorder.start()
        self._client.loop_start()

    def poll(self, timeout: float) -> Poll:
        if self._taken == self._newest:
            self._arrived.wait(timeout)
        self._arrived.clear()
        if self._failure:
            raise self._failure
        rows = self._unread()
        self._taken = rows[-1][0] if rows else self._taken
        self.lag = max(0, self._newest - self._taken)
        self.caught_up = bool(self._connected) and self.lag < _POLL_MESSAGES
        found = []
        if rows:
            numbers, topics, payloads, arrivals = map(list, zip(*rows, strict=True))
            found.append(Messages(str(self._address), payloads, numbers, topics, arrivals))
        note = MqttPosition(self._taken, self._address.path)
        if note == self._saved or not (rows or self._connected):
            return self.decoded([], {})
        self._saved = note
        return self.decoded(found, {MQTT: note})

    def committed(self) -> None:
        number = (self._notes.get(MQTT) or MqttPosition()).number
        try:
            with self._journal_lock:
                self._journal.execute("DELETE FROM messages WHERE number <= ?", [number])
                self._journal.commit()
        except sqlite3.Error as error:
            raise self._unusable(error) from error

    def close(self) -> None:
        self._inbox.put(None)
        self._recorder.join()
        self._client.disconnect()
        self._client.loop_stop()
        self._journal.close()

    def _open_journal(self) -> None:
        self._journal = sqlite3.connect(self._notes.folder / "mqtt.sqlite", check_same_thread=False)
        self._journal.executescript(
            "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
            "CREATE TABLE IF NOT EXISTS messages"
            " (number INTEGER PRIMARY KEY, topic BLOB, payload BLOB, arrival INTEGER)"
        )
        (newest,) = self._journal.execute("SELECT max(number) FROM messages").fetchone()
        self._newest: int = max(newest or 0, self._taken)

    def _unread(self) -> list[Any]:
        rows, size = [], 0
        query = f"SELECT * FROM messages WHERE number > ? ORDER BY number LIMIT {_POLL_MESSAGES}"
        try:
            with self._journal_lock, closing(self._journal.execute(query, [self._taken])) as found:
                for row in found:
                    rows.append(row)
                    if (size := size + len(row[2])) > _POLL_BYTES:
                        break
        except sqlite3.Error as error:
            raise self._unusable(error) from error
        return rows

    def _record(self) -> None:
        """Journals and acks at once: a broker drops messages when too many wait for an ack."""
        while True:
            taken = [self._inbox.get(), *(self._inbox.get() for _ in range(self._inbox.qsize()))]
            received = [item for item in taken if item]
            rows = [
                (number, message.topic.encode(), message.payload, arrival)
                for number, (message, arrival) in enumerate(received, self._newest + 1)
            ]
            try:
                with self._journal_lock, self._journal:
                    self._journal.executemany("INSERT INTO messages VALUES (?, ?, ?, ?)", rows)
            except sqlite3.Error as error:
                self._failure = self._unusable(error)
                return
            self._newest += len(rows)
            self._arrived.set()
            for message, _ in received:
                self._client.ack(message.mid, message.qos)
            if len(received) < len(taken):
                return

    def _unusable(self, error: sqlite3.Error) -> StateError:
        return StateError(f"cannot use the MQTT journal in {self._notes.folder}: {error}")

    def _connect(self, settings: Mapping[str, str], default_name: str) -> Any:
        self._paho = paho = import_client("paho.mqtt.client", "mqtt")
        for name in settings.keys() - _OPTIONS:
            raise unknown("MQTT option", name, _OPTIONS)
        versions = {"5": paho.MQTTv5, "3.1.1": paho.MQTTv311}
        if (version := settings.get("protocol", "5")) not in versions:
            raise unknown("MQTT protocol", version, versions)
        client = paho.Client(
            paho.CallbackAPIVersion.VERSION2,
            settings.get("client_id", default_name),
            clean_session=None if version == "5" else False,
            protocol=versions[version],
            manual_ack=True,
        )
        client.username_pw_set(settings.get("username"), settings.get("password"))
        tls = {name: settings[name] for name in _TLS_OPTIONS if name in settings}
        if self._address.scheme == "mqtts":
            try:
                client.tls_set(**tls)
            except (OSError, ValueError) as error:
                raise UsageError(f"cannot load the MQTT certificates: {error}") from error
        elif tls:
            raise UsageError(f"the MQTT option {min(tls)} needs an mqtts:// URL")
        client.on_connect = self._on_connect
        client.on_subscribe = self._on_subscribe
        client.on_connect_fail = client.on_disconnect = self._on_loss
        client.on_message = self._on_message
        client.reconnect_delay_set(1, 4)
        session = {}
        if version == "5":
            properties = paho.Properties(paho.PacketTypes.CONNECT)
            properties.SessionExpiryInterval = _NEVER_EXPIRES
            properties.ReceiveMaximum = 65535
            session = {"clean_start": False, "properties": properties}
        host, port = self._address.servers[0]
        client.connect_async(host.strip("[]"), port, **session)
        return client

    def _on_connect(self, client: Any, _: Any, flags: Any, reason: Any, __: Any) -> None:
        if reason.is_failure:
            if str(reason) not in _PASSING_REFUSALS:
                hint = "; try --source-option protocol=3.1.1" if "version" in str(reason) else ""
                self._failure = EwabeamError(f"{self._address} refuses: {reason}{hint}")
            return
        if self._earlier_filter not in (None, self._address.path):
            client.unsubscribe(self._earlier_filter)
        if client.protocol == self._paho.MQTTv5:
            # Retained messages come with a new subscription only, not again at each reconnect.
            options = self._paho.SubscribeOptions(qos=1, retainHandling=1)
            client.subscribe(self._address.path, options=options)
        else:
            self._skip_retained = flags.session_present
            client.subscribe(self._address.path, qos=1)

    def _on_message(self, client: Any, _: Any, message: Any) -> None:
        if message.retain and self._skip_retained:
            client.ack(message.mid, message.qos)
        else:
            self._inbox.put((message, time.time_ns()))

    def _on_subscribe(self, _: Any, __: Any, ___: Any, reasons: list[Any], ____: Any) -> None:
        if reasons[0].is_failure:
            self._failure = EwabeamError(f"{self._address} refuses the subscription: {reasons[0]}")
        else:
            self._connected = True
            console.note(f"subscribed to {self._address}")

    def _on_loss(self, *_: Any) -> None:
        # The client passes no cause, but calls this while it handles the error.
        if isinstance(error := sys.exception(), ssl.SSLCertVerificationError):
            self._failure = EwabeamError(
                f"the certificate of {self._address} is not trusted ({error.verify_message}): "
                "name its issuer with --source-option ca_certs=FILE"
            )
        if self._connected is not False and self._recorder.is_alive() and not self._failure:
            console.note(f"waiting for {self._address}")
        self._connected = False
