"""A lasting subscription, on threads of its own. A message is journaled, then acknowledged."""

import queue
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from ewabeam.errors import EwabeamError
from ewabeam.state.records import MqttPosition
from ewabeam_jobs import console
from ewabeam_jobs.connectors.mqtt.client import Connection
from ewabeam_jobs.connectors.mqtt.feedback import OWN_RESULT
from ewabeam_jobs.connectors.mqtt.gaps import LOST_SESSION, NOT_QUEUED, SHARED_ID, Gaps, Rivalry
from ewabeam_jobs.connectors.mqtt.journal import Entry, Journal
from ewabeam_jobs.settings import Settings

_SENT_WITH_QOS_0 = (
    "some messages are published with QoS 0, which a broker need not queue while the job is away: "
    "publish with QoS 1"
)
_Receipt = tuple[int, int, int]  # the connection's number, and the message's id and QoS


class Subscription:
    def __init__(self, settings: Settings, state_id: str, saved: MqttPosition) -> None:
        assert settings.source
        self.arrived = threading.Event()
        self.is_active = False
        self._address, options = settings.source, settings.source_option
        name = options.get("client_id", f"ewabeam{state_id}")
        self._connection = Connection(self._address, options, "--source-option", name, lasting=True)
        self._client = self._connection.client
        self._has_own_name, self._own_result = "client_id" not in options, (OWN_RESULT, state_id)
        self._filter, self._heard = saved.filter, saved.heard  # of the session, if there is one
        self._inbox: queue.SimpleQueue[tuple[Entry | None, _Receipt | None] | None]
        self._inbox = queue.SimpleQueue()
        self._gaps, self._gaps_lock, self._rivalry = (
            Gaps(self._list_gap),
            threading.Lock(),
            Rivalry(),
        )
        self._connections = 0
        self._had_session = self._skip_retained = False
        self._cause: str | None = None
        self._said: set[str] = set()
        self._failure: EwabeamError | None = None

    def start(self, journal: Journal) -> None:
        self._heard = journal.last_arrival or self._heard
        self._had_session = bool(self._filter or journal.newest)
        self._recorder = threading.Thread(target=self._record, args=[journal], daemon=True)
        self._recorder.start()
        self._connection.on_open, self._connection.on_loss = self._on_open, self._on_loss
        self._client.on_message = self._on_message
        self._connection.start()

    def check(self) -> str | None:
        """What is wrong now. Raises if waiting will not mend it."""
        if failure := self._failure or self._connection.failure:
            raise failure
        with self._gaps_lock:
            self._gaps.list_due(now := time.time_ns())
        if self._rivalry.goes_on(now):
            return "another client seems to use this client_id"
        if self.is_active:
            return None
        cause = "not subscribed yet" if self._connection.is_open else self._connection.cause
        return f"waiting for {self._address}: {cause}"

    def close(self) -> None:
        """What comes from now on is not acknowledged, so the broker keeps it."""
        with self._gaps_lock:
            self._gaps.list_due(None)
        self._inbox.put(None)
        self._recorder.join()
        self._connection.close()

    def _record(self, journal: Journal) -> None:
        """Journals and acks at once: a broker drops messages when too many wait for an ack."""
        while True:
            taken = [self._inbox.get(), *(self._inbox.get() for _ in range(self._inbox.qsize()))]
            received = [item for item in taken if item]
            try:
                journal.add([entry for entry, _ in received if entry])
            except EwabeamError as error:
                self._failure = error
                return
            self.arrived.set()
            for _, receipt in received:
                # On a later connection, that id may stand for a message that is not journaled yet.
                if receipt and receipt[0] == self._connections:
                    self._client.ack(*receipt[1:])
            if len(received) < len(taken):
                return

    def _on_open(self, flags: Any, properties: Any) -> None:
        now, topics = time.time_ns(), self._address.path
        away = self._had_session
        if rival_since := self._rivalry.opened(now):
            self._add_gap(SHARED_ID, rival_since, now)
        elif away and not flags.session_present:
            self._add_gap(LOST_SESSION, self._heard, now)
        elif flags.session_present and not (away or self._has_own_name):
            self._say_once(
                f"{self._address} already has a session for this client_id: if another job uses "
                "it, each gets only some of the messages, so give this one its own"
            )
        if (seconds := getattr(properties, "SessionExpiryInterval", None)) is not None:
            self._say_once(
                f"{self._address} keeps this job's session for only {seconds:,} seconds: raise its "
                "limit on session expiry, or a longer stop loses messages"
            )
        if self._filter not in (None, topics):
            self._client.unsubscribe(self._filter)
        self._client.on_subscribe = partial(self._on_subscribe, away and flags.session_present)
        self._had_session = True
        if self._connection.is_v5:
            # Retained messages come with a new subscription only, not again at each reconnect.
            options = self._connection.paho.SubscribeOptions(qos=1, retainHandling=1)
            self._client.subscribe(topics, options=options)
        else:
            self._skip_retained = flags.session_present and self._filter in (None, topics)
            self._client.subscribe(topics, qos=1)

    def _on_subscribe(self, resumed: bool, *answer: Any) -> None:
        now, (granted,) = time.time_ns(), answer[3]
        if granted.is_failure:
            self._failure = EwabeamError(
                f"{self._address} refuses the subscription: {granted}; let this login read it"
            )
            return
        if granted.value == 0:
            self._said.add(_SENT_WITH_QOS_0)
            if resumed:
                self._add_gap(NOT_QUEUED, self._heard, now)
            else:
                self._say_once(f"{self._address} can lose messages: {NOT_QUEUED}")
        self.is_active, self._filter, self._heard, self._cause = True, self._address.path, now, None
        if not self._rivalry.goes_on(now):
            console.note(f"subscribed to {self._address}")

    def _on_message(self, _: Any, __: Any, message: Any) -> None:
        entry: Entry | None = Entry(_topic(message), message.payload, now := time.time_ns())
        if message.retain and self._skip_retained:
            entry = None
        elif self._own_result in getattr(message.properties, "UserProperty", ()):
            entry = None
            self._say_once(
                f"this job's own results come back from {self._address}, and are passed over: "
                "give them a prefix that the filter does not match"
            )
        elif not message.qos and self.is_active:
            self._say_once(_SENT_WITH_QOS_0, console.note)
        if self.is_active:
            self._heard = now
        self._inbox.put((entry, (self._connections, message.mid, message.qos)))

    def _on_loss(self, reason: str | None) -> None:
        self.is_active = False
        self._connections += 1
        self._rivalry.lost(now := time.time_ns(), reason)
        cause, earlier = self._connection.cause, self._cause
        if cause != earlier and not (self._connection.failure or self._rivalry.goes_on(now)):
            self._cause = cause
            console.note(f"waiting for {self._address}: {cause}")

    def _add_gap(self, cause: str, start: int | None, end: int) -> None:
        with self._gaps_lock:
            self._gaps.add(cause, start, end)

    def _list_gap(self, line: str) -> None:
        """Through the journal, since after a kill the broker would not show the gap again."""
        self._inbox.put((Entry(None, line.encode(), time.time_ns()), None))

    def _say_once(self, text: str, say: Callable[[str], None] = console.say) -> None:
        if text not in self._said:
            self._said.add(text)
            say(text)


def _topic(message: Any) -> bytes:
    try:
        return str(message.topic).encode()
    except UnicodeDecodeError as error:  # which a broker should not have let through
        return error.object
