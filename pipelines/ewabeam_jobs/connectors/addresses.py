"""Broker URLs and client options. No message here repeats text that could be a secret."""

import importlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from ewabeam.errors import EwabeamError, UsageError

_PORTS = {"kafka": 9092, "mqtt": 1883, "mqtts": 8883}
_HOST = re.compile(r"(\[[0-9A-Fa-f:.]{2,45}\]|(?:[\w-]{1,63}\.?){1,20}+)(?::([0-9]{1,5}))?", re.A)
_TOPIC = re.compile(r"(?!\.\.?\Z)[A-Za-z0-9._-]{1,249}")
_SECRET_NAME = re.compile("pass|secret|token|key|jaas|config", re.IGNORECASE)


@dataclass(frozen=True)
class Address:
    scheme: str
    servers: tuple[tuple[str, int], ...]
    path: str
    """The Kafka topic, or the MQTT topic filter."""

    @property
    def host(self) -> str:
        return ",".join(f"{name}:{port}" for name, port in self.servers)

    def __str__(self) -> str:
        return f"{self.scheme}://{self.host}/{self.path}"


def parse_address(text: str) -> Address | None:
    """The broker that `text` names, or None if it is not a Kafka or MQTT URL."""
    scheme, is_url, rest = text.partition("://")
    if not is_url or (scheme := scheme.lower()) not in _PORTS:
        if is_url and re.match(r"[^/:@]*:[^/]*@", rest):
            raise UsageError(
                "a URL must hold no password; a broker's begins kafka://, mqtt:// or mqtts:// and "
                "takes its login from --source-option or --sink-option"
            )
        return None
    hosts, _, path = rest.partition("/")
    found = [_HOST.fullmatch(host) for host in hosts.split(",")]
    servers = tuple((host[1], int(host[2] or _PORTS[scheme])) for host in found if host)
    if "@" in rest or "?" in rest:
        raise UsageError(
            f"a {scheme} URL holds no user, password or query: pass them with --source-option or "
            "--sink-option (in a topic, write @ as %40 and ? as %3F)"
        )
    if len(servers) < len(found) or not all(0 < port < 65536 for _, port in servers):
        raise UsageError(f"the {scheme} URL has no valid host: write {scheme}://HOST:PORT/TOPIC")
    if scheme == "kafka" and not _TOPIC.fullmatch(path):
        raise UsageError(
            "the kafka URL must end in one topic, of letters, digits, '.', '_' and '-': "
            "write kafka://HOST:PORT/TOPIC"
        )
    if scheme != "kafka" and (len(servers) > 1 or not _is_filter(path := unquote(path))):
        raise UsageError(
            f"the {scheme} URL must name one host and a topic filter, in which + is a whole level "
            f"and # is the last: write {scheme}://HOST:PORT/sensors/+/temp"
        )
    return Address(scheme, servers, path)


def kind_of(place: str) -> str:
    """The connector for an input or an output."""
    if address := parse_address(place):
        return "mqtt" if address.scheme == "mqtts" else address.scheme
    return "stdio" if place == "-" else "files"


def parse_client_option(pair: str, flag: str) -> tuple[str, str]:
    name, equals, value = pair.partition("=")
    if not (name and equals):
        raise UsageError(f"{flag} takes NAME=VALUE")
    return name, value


def without_secrets(text: str, options: Mapping[str, str]) -> str:
    """A client's message on one line, with the values of secret options blanked."""
    for name, value in options.items():
        if value and _SECRET_NAME.search(name):
            text = text.replace(value, "***")
    return " ".join(text.split())


def import_client(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise EwabeamError(
            f"{extra} needs its client library: pip install 'ewabeam[{extra}]'"
        ) from error


def _is_filter(path: str) -> bool:
    levels = path.split("/")
    wildcards_stand_alone = all(len(level) == 1 or not set("+#") & set(level) for level in levels)
    return (
        path.isprintable()
        and 0 < len(path.encode()) < 65536
        and wildcards_stand_alone
        and "#" not in levels[:-1]
    )
