"""A connection to an MQTT broker, and what its failures mean. The source and the sink share it."""

import socket
import ssl
import sys
from collections.abc import Callable, Mapping
from typing import Any

from ewabeam.errors import EwabeamError, UsageError, unknown
from ewabeam_jobs.connectors.addresses import Address, import_client

_TLS_OPTIONS = ("ca_certs", "certfile", "keyfile", "keyfile_password")
_OPTIONS = ("username", "password", "client_id", "protocol", *_TLS_OPTIONS)
_NEVER_EXPIRES = 0xFFFFFFFF
_PASSING_REFUSALS = (
    *("Server unavailable", "Server busy", "Connection rate exceeded"),
    *("Quota exceeded", "Unspecified error", "Implementation specific error"),
)
# What OpenSSL calls the alerts by which a server turns a client's certificate down.
_CERTIFICATE_ALERTS = ("CERTIFICATE", "UNKNOWN_CA", "HANDSHAKE_FAILURE", "ACCESS_DENIED")


class Connection:
    """Its callbacks run on the client's thread.

    A `lasting` one has a session that outlives it, and connects again by itself. `flag` is the one
    that gave the options. `on_open` gets the flags and properties of the broker's answer, and
    `on_loss` the broker's reason for hanging up, if it gave one.
    """

    def __init__(
        self, address: Address, options: Mapping[str, str], flag: str, name: str, lasting: bool
    ) -> None:
        self.paho = paho = import_client("paho.mqtt.client", "mqtt")
        self.is_open = False
        self.failure: EwabeamError | None = None  # what no waiting will mend
        self.cause = "no answer yet"  # why it is not open
        self.on_open: Callable[[Any, Any], object] = lambda *_: None
        self.on_loss: Callable[[str | None], object] = lambda _: None
        self._address, self._options, self._flag, self._lasting = address, options, flag, lasting
        self._error: BaseException | None = None
        self._answered = False
        for option in options.keys() - _OPTIONS:
            raise unknown("MQTT option", option, _OPTIONS)
        versions = {"5": paho.MQTTv5, "3.1.1": paho.MQTTv311}
        if (version := options.get("protocol", "5")) not in versions:
            raise unknown("MQTT protocol", version, versions)
        self.is_v5 = version == "5"
        self.client = client = paho.Client(
            paho.CallbackAPIVersion.VERSION2,
            name,
            clean_session=None if self.is_v5 else not lasting,
            protocol=versions[version],
            reconnect_on_failure=lasting,
            manual_ack=True,
        )
        client.username_pw_set(options.get("username"), options.get("password"))
        self._load_certificates()
        client.on_connect = self._on_connect
        client.on_connect_fail = self._on_connect_fail
        client.on_disconnect = self._on_disconnect
        client.on_log = self._on_log
        client.on_socket_open = _send_at_once
        client.reconnect_delay_set(1, 4)

    def start(self) -> None:
        session: dict[str, Any] = {"clean_start": not self._lasting} if self.is_v5 else {}
        if self.is_v5 and self._lasting:
            session["properties"] = properties = self.paho.Properties(self.paho.PacketTypes.CONNECT)
            properties.SessionExpiryInterval = _NEVER_EXPIRES
            properties.ReceiveMaximum = 65535
        host, port = self._address.servers[0]
        self.client.connect_async(host.strip("[]"), port, **session)
        self.client.loop_start()

    def close(self) -> None:
        self.on_loss = lambda _: None
        self.client.disconnect()
        self.client.loop_stop()

    def _load_certificates(self) -> None:
        tls = {name: self._options[name] for name in _TLS_OPTIONS if name in self._options}
        if self._address.scheme == "mqtts":
            try:
                self.client.tls_set(**tls)
            except (OSError, ValueError) as error:
                raise UsageError(f"cannot load the MQTT certificates: {error}") from error
        elif tls:
            raise UsageError(f"the MQTT option {min(tls)} needs an mqtts:// URL")

    def _on_connect(self, client: Any, _: Any, flags: Any, reason: Any, properties: Any) -> None:
        self._answered = True
        if not reason.is_failure:
            self.is_open, client.on_log = True, None  # a log line for each message is slow
            self.on_open(flags, properties)
        elif str(reason) in _PASSING_REFUSALS:
            self.cause = str(reason)
        else:
            self.failure = EwabeamError(f"{self._address} refuses: {reason}{self._remedy(reason)}")

    def _remedy(self, reason: object) -> str:
        if "version" in str(reason):
            return f"; try {self._flag} protocol={'3.1.1' if self.is_v5 else '5'}"
        if "identifier" in str(reason):
            return f"; give another with {self._flag} client_id=NAME"
        if str(reason) in ("Not authorized", "Bad user name or password"):
            return f"; check {self._flag} username=NAME and password=SECRET"
        return ""

    def _on_log(self, *_: Any) -> None:
        # The client passes no error on, but logs and calls back while it handles one.
        self._error = self._error or sys.exception()

    def _on_connect_fail(self, *_: Any) -> None:
        self._lose(sys.exception(), None)

    def _on_disconnect(self, client: Any, _: Any, flags: Any, reason: Any, __: Any) -> None:
        client.on_log = self._on_log
        self._lose(self._error, str(reason) if flags.is_disconnect_packet_from_server else None)

    def _lose(self, error: BaseException | None, reason: str | None) -> None:
        if self.is_open:
            self.cause = reason or "the connection was lost"
        elif not self._answered:
            self.failure = self.failure or self._bad_certificate(error)
            self.cause = self._why_no_answer(error)
        self.is_open = self._answered = False
        self.on_loss(reason)
        self._error = None

    def _bad_certificate(self, error: BaseException | None) -> EwabeamError | None:
        if isinstance(error, ssl.SSLCertVerificationError):
            remedy = f"name its issuer with {self._flag} ca_certs=FILE"
            if "mismatch" in error.verify_message:
                remedy = "in the URL, name the host as its certificate does"
            elif "expired" in error.verify_message or "not yet" in error.verify_message:
                remedy = "renew it, or set this machine's clock"
            return EwabeamError(
                f"the certificate of {self._address} is not trusted ({error.verify_message}): "
                + remedy
            )
        alert = str(getattr(error, "reason", "")).partition("ALERT_")[2]
        if not any(word in alert for word in _CERTIFICATE_ALERTS):
            return None
        fault = "refuses the" if "certfile" in self._options else "wants a"
        return EwabeamError(
            f"{self._address} {fault} client certificate ({alert.replace('_', ' ').lower()}): "
            f"give one that it trusts with {self._flag} certfile=FILE and keyfile=FILE"
        )

    def _why_no_answer(self, error: BaseException | None) -> str:
        """A proxy whose broker is down hangs up too, so that is waited out."""
        if error and not isinstance(error, ssl.SSLError | ConnectionResetError | BrokenPipeError):
            return str(getattr(error, "strerror", None) or error)
        if self._address.scheme == "mqtt":
            return "it hangs up before it answers; if that port takes TLS, write mqtts://"
        return (
            "it hangs up before it answers; if that port takes no TLS, write mqtt://, and if it "
            f"wants a client certificate, give {self._flag} certfile=FILE and keyfile=FILE"
        )


def _send_at_once(_: Any, __: Any, link: socket.socket) -> None:
    """Else TCP holds a small packet back until the one before it is acknowledged."""
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
