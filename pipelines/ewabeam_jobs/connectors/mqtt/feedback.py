"""Keeps what a job publishes from coming back to it as input."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from ewabeam.errors import UsageError
from ewabeam_jobs.connectors.addresses import Address
from ewabeam_jobs.connectors.mqtt.filters import filter_levels, overlap

if TYPE_CHECKING:
    from ewabeam_jobs.settings import Settings

OWN_RESULT = "ewabeam-state"  # a user property, whose value is the id of the state that sent it


def prefix_of(output: Address) -> str:
    return output.path.rstrip("/") or "/"


def key_is_topic(settings: "Settings") -> bool:
    return settings.reading.key_from_message and settings.source_kind == "mqtt"


def check_output(output: Address, options: Mapping[str, str], settings: "Settings") -> None:
    if set("+#") & set(output.path):
        raise UsageError(f"{output} must end in a prefix for the topics, with no + or #")
    source = settings.source
    if not (source and settings.source_kind == "mqtt" and _is_one_broker(source, output)):
        return
    if may_come_back(output, settings):
        raise UsageError(
            f"the job would read what it publishes to {output}, since its filter {source.path} "
            "matches those topics: give a prefix outside the filter, or a narrower filter"
        )
    if options.get("client_id", "") == settings.source_option.get("client_id"):
        raise UsageError(f"{output} needs another client_id than the source's")


def may_come_back(output: Address, settings: "Settings") -> bool:
    """Whether the filter matches the topics. Another name or a bridge may lead to its broker."""
    if not (settings.source and settings.source_kind == "mqtt"):
        return False
    taken, levels = filter_levels(settings.source.path), prefix_of(output).split("/")
    levels += taken if key_is_topic(settings) else []
    levels += ["+"] * len({name.lower() for name in settings.reading.key})
    levels += ["+"] if settings.reading.long else []
    return overlap(taken, levels)


def _is_one_broker(first: Address, second: Address) -> bool:
    """One host's plain port and its TLS port are most likely one broker's."""
    (host, port), (other_host, other_port) = first.servers[0], second.servers[0]
    same_door = port == other_port or first.scheme != second.scheme
    return same_door and _plain_name(host) == _plain_name(other_host)


def _plain_name(host: str) -> str:
    name = host.lower().rstrip(".")
    return "localhost" if name in ("127.0.0.1", "[::1]") else name
