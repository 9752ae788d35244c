"""What the Kafka source and the Kafka sink share: making a client and judging its errors."""

import logging
from collections.abc import Mapping
from typing import Any

from ewabeam.errors import EwabeamError, UsageError
from ewabeam_jobs import console
from ewabeam_jobs.connectors.addresses import Address, import_client, without_secrets

# Waiting cures none of these.
_LASTING = {
    "_AUTHENTICATION",
    "SASL_AUTHENTICATION_FAILED",
    "TOPIC_AUTHORIZATION_FAILED",
    "GROUP_AUTHORIZATION_FAILED",
    "CLUSTER_AUTHORIZATION_FAILED",
    "TRANSACTIONAL_ID_AUTHORIZATION_FAILED",
    "MSG_SIZE_TOO_LARGE",
    "INVALID_RECORD",
    "TOPIC_EXCEPTION",
    "_UNSUPPORTED_FEATURE",
    "_BAD_COMPRESSION",
    "_NOT_IMPLEMENTED",
}
_CLIENT_LOG = logging.Logger("ewabeam.kafka", logging.CRITICAL + 1)


class Broker:
    """Makes clients for one cluster, and says once when it is lost and once when it is back."""

    def __init__(self, address: Address, settings: Mapping[str, str]) -> None:
        self.kafka = import_client("confluent_kafka", "kafka")
        self.address = address
        self._settings = settings
        self._errors: list[Any] = []
        self._lost = False

    def client(self, kind: str, defaults: dict[str, Any], fixed: dict[str, Any]) -> Any:
        """A Consumer or Producer. The user's settings replace `defaults` and never `fixed`."""
        fixed = {"bootstrap.servers": self.address.host, **fixed}
        if taken := fixed.keys() & self._settings.keys():
            raise UsageError(f"the Kafka option {min(taken)} is set by ewabeam and cannot change")
        common = {"client.id": "ewabeam", "reconnect.backoff.max.ms": 2000}
        config = {**common, **defaults, **self._settings, **fixed, "error_cb": self._errors.append}
        try:
            return getattr(self.kafka, kind)(config, logger=_CLIENT_LOG)
        except self.kafka.KafkaException as error:
            raise UsageError(f"Kafka options: {self._text(error.args[0])}") from None
        except (TypeError, ValueError) as error:
            cause = without_secrets(str(error), self._settings)
            raise UsageError(f"Kafka options: {cause}") from None

    def check(self, *errors: Any) -> None:
        """Raises for an error that waiting cannot cure, of these and the clients' own."""
        reported, self._errors[:] = [*self._errors, *errors], []
        for error in reported:
            if error.name() in _LASTING:
                raise EwabeamError(f"{self.address}: {self._text(error)}")
        if reported and not self._lost:
            self._lost = True
            console.note(f"waiting for {self.address}: {self._text(reported[0])}")

    def answered(self) -> None:
        if self._lost:
            self._lost = False
            console.note(f"{self.address} answers")

    def _text(self, error: Any) -> str:
        return without_secrets(error.str(), self._settings)
