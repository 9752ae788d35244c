"""What the Kafka source and the Kafka sink share: making a client and judging its errors."""

import logging
import re
from collections.abc import Mapping
from typing import Any

from ewabeam.errors import EwabeamError, UsageError
from ewabeam_jobs import console
from ewabeam_jobs.connectors.addresses import Address, import_client, without_secrets

REQUEST_SECONDS = 3.0

_LOGIN = "check the options sasl.mechanism, sasl.username and sasl.password"
_RIGHTS = "give this login the right to it"
# Waiting cures none of these. Some have a remedy to name.
_LASTING = {
    "_AUTHENTICATION": _LOGIN,
    "SASL_AUTHENTICATION_FAILED": _LOGIN,
    "TOPIC_AUTHORIZATION_FAILED": _RIGHTS,
    "GROUP_AUTHORIZATION_FAILED": _RIGHTS,
    "CLUSTER_AUTHORIZATION_FAILED": _RIGHTS,
    "TRANSACTIONAL_ID_AUTHORIZATION_FAILED": _RIGHTS,
    "INVALID_TRANSACTION_TIMEOUT": "lower the option transaction.timeout.ms",
    "INVALID_RECORD": "",
    "TOPIC_EXCEPTION": "",
    "_UNSUPPORTED_FEATURE": "",
    "_BAD_COMPRESSION": "",
    "_NOT_IMPLEMENTED": "",
}
# A TLS handshake or a login fails under the same codes when the connection merely breaks.
_BROKEN_OFF = re.compile("transport failure|timed out|disconnected", re.IGNORECASE)
_CERTIFICATES = {
    "certificate verify failed": "use the host name in the broker's certificate, and give its "
    "issuer in the option ssl.ca.location",
    "alert (bad certificate|certificate|unknown ca)": "give a client certificate that the broker "
    "trusts, in the options ssl.certificate.location and ssl.key.location",
}
_CLIENT_LOG = logging.Logger("ewabeam.kafka", logging.CRITICAL + 1)


class Broker:
    """Makes clients for one cluster, and says once when it is lost and once when it is back."""

    def __init__(self, address: Address, settings: Mapping[str, str]) -> None:
        self.kafka = import_client("confluent_kafka", "kafka")
        self.admin_api = import_client("confluent_kafka.admin", "kafka")
        self.address, self.settings = address, settings
        self.trouble: str | None = None
        self.cause: Any = None  # what a client last said of a connection, since the last answer
        self._errors: list[Any] = []
        self._servers = address.host

    def client(self, kind: Any, defaults: dict[str, Any], fixed: dict[str, Any], **own: Any) -> Any:
        """The user's settings replace `defaults`, must not name `fixed`, and give way to `own`."""
        fixed = {"bootstrap.servers": self._servers, **fixed}
        if taken := fixed.keys() & self.settings.keys():
            raise UsageError(f"the Kafka option {min(taken)} is set by ewabeam and cannot change")
        common = {"client.id": "ewabeam", "reconnect.backoff.max.ms": 2000}
        own |= {"error_cb": self._errors.append, "logger": _CLIENT_LOG}
        try:
            return kind({**common, **defaults, **self.settings, **fixed, **own})
        except self.kafka.KafkaException as error:
            raise UsageError(f"Kafka options: {self._text(error.args[0])}") from None
        except (TypeError, ValueError) as error:
            cause = without_secrets(str(error), self.settings)
            raise UsageError(f"Kafka options: {cause}") from None

    def admin(self, **own: Any) -> Any:
        return self.client(self.admin_api.AdminClient, {}, {}, **own)

    def metadata(self, client: Any, topic: str | None = None) -> Any:
        """Later clients start from all the brokers in it, as those in the URL may be down."""
        found = client.list_topics(topic, timeout=REQUEST_SECONDS)
        named = [
            (f"[{b.host}]" if ":" in b.host else b.host, b.port) for b in found.brokers.values()
        ]
        servers = dict.fromkeys([*self.address.servers, *named])
        self._servers = ",".join(f"{host}:{port}" for host, port in servers)
        return found

    def error(self, name: str, text: str) -> Any:
        code = getattr(self.kafka.KafkaError, name)
        return self.kafka.KafkaException(self.kafka.KafkaError(code, text))

    def report(self, error: Any) -> None:
        self._errors.append(error)

    def check(self, *failures: Any) -> None:
        """Raises for what waiting cannot cure, of these errors and the clients' own.

        Only `failures` count as trouble: a client also reports a broker that it can do without.
        """
        reported, self._errors[:] = self._errors[:], []
        for error in (*reported, *failures):
            if (remedy := _remedy(error)) is not None:
                text = f"{self.address}: {self._text(error)}"
                raise EwabeamError(f"{text}; {remedy}" if remedy else text)
        self.cause = next((e for e in reported if e.name() != "_ALL_BROKERS_DOWN"), self.cause)
        if failures:
            was_lost = self.trouble
            self.trouble = f"waiting for {self.address}: {self._text(self.cause or failures[0])}"
            if not was_lost:
                console.note(self.trouble)

    def answered(self) -> None:
        self.cause = None
        if self.trouble:
            self.trouble = None
            console.note(f"{self.address} answers")

    def _text(self, error: Any) -> str:
        return without_secrets(error.str(), self.settings)


def _remedy(error: Any) -> str | None:
    """None for an error that may pass."""
    for sign, remedy in _CERTIFICATES.items():
        if re.search(sign, error.str()):
            return remedy
    if error.name() == "_AUTHENTICATION" and _BROKEN_OFF.search(error.str()):
        return None
    return _LASTING.get(error.name())
