"""How much an output topic takes: in one message, in one batch, and in a few seconds."""

import time
from collections.abc import Sequence
from typing import Any

from ewabeam.errors import UsageError
from ewabeam_jobs.connectors.kafka.client import REQUEST_SECONDS, Broker

_MESSAGE_BYTES = 1_000_000  # the client's default, just under the broker's
_FRAMING_BYTES = 100
_KNOWN_SECONDS = 60.0
_FIRST_SHARE_BYTES, _LEAST_SHARE_BYTES = 256 << 10, 1 << 10
_TRANSACTION_MILLIS = 60_000  # the client's default


class Sizes:
    """A broker refuses a whole batch that is over the topic's max.message.bytes.

    The topic is asked for that limit. Where the login may not ask, its refusals show it.
    """

    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._client_bytes = _option(broker, "message.max.bytes", _MESSAGE_BYTES)
        self.batch = _option(broker, "batch.size", _MESSAGE_BYTES)
        self.room = self._client_bytes - _FRAMING_BYTES  # for a message's key and value
        self._stale_at = 0.0

    @property
    def stale(self) -> bool:
        return time.monotonic() >= self._stale_at

    def ask(self, admin: Any) -> None:
        broker, was_stale = self._broker, self.stale
        topic = broker.admin_api.ConfigResource("topic", broker.address.path)
        try:
            settings = admin.describe_configs([topic], request_timeout=REQUEST_SECONDS)[topic]
            limit = int(settings.result()["max.message.bytes"].value)
        except (broker.kafka.KafkaException, KeyError):
            limit = self._client_bytes
        self.batch = max(1, min(self.batch, limit - _FRAMING_BYTES))
        codec = broker.settings.get("compression.type", broker.settings.get("compression.codec"))
        if codec not in (None, "none"):  # only the broker can tell what then fits
            limit = self._client_bytes
        room = min(limit, self._client_bytes) - _FRAMING_BYTES
        self.room = room if was_stale else min(room, self.room)
        self._stale_at = time.monotonic() + _KNOWN_SECONDS

    def refused(self, sizes: Sequence[int]) -> None:
        """Learns from refused messages. One that is larger than a batch went alone."""
        if alone := [size for size in sizes if size > self.batch]:
            self.room = min(self.room, min(alone) - 1)
            self._stale_at = time.monotonic() + _KNOWN_SECONDS
        if len(alone) < len(sizes):
            self.batch = max(1, min(self.batch, sum(sizes)) // 2)


class Pace:
    """The bytes to send at once. Under a quota, a large transaction would always time out."""

    def __init__(self, broker: Broker) -> None:
        self.bytes = _FIRST_SHARE_BYTES
        self._seconds = transaction_seconds(broker) / 12

    def took(self, size: int, seconds: float) -> None:
        if seconds > self._seconds:
            self.bytes = max(_LEAST_SHARE_BYTES, int(self.bytes * self._seconds / seconds))
        elif seconds < self._seconds / 2:
            self.bytes = max(self.bytes, 2 * size)


def transaction_seconds(broker: Broker) -> float:
    return _option(broker, "transaction.timeout.ms", _TRANSACTION_MILLIS) / 1000


def _option(broker: Broker, name: str, default: int) -> int:
    try:
        return int(broker.settings.get(name, default))
    except ValueError:
        raise UsageError(f"the Kafka option {name} must be a whole number") from None
