"""Where the metrics go. Light to import."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ewabeam.errors import UsageError

if TYPE_CHECKING:
    from ewabeam_jobs.settings import Settings

_ENDPOINT = re.compile(r"(?:(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]{1,253}))?:)?([0-9]{1,5})", re.ASCII)


class Endpoint(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_metrics_place(text: str, flag: str) -> Endpoint | Path:
    if text.endswith(".prom") and "://" not in text:
        return Path(os.path.abspath(os.path.expanduser(text)))
    if not (found := _ENDPOINT.fullmatch(text)) or not 0 < int(found[3]) < 65536:
        raise UsageError(
            f"{flag} takes a port from 1 to 65535, HOST:PORT, or a local file that ends in .prom"
        )
    return Endpoint(found[1] or found[2] or "127.0.0.1", int(found[3]))


def check_metrics_place(settings: "Settings") -> None:
    if isinstance(place := settings.metrics, Endpoint) and settings.command == "batch":
        raise UsageError("batch has its metrics only when it ends: give --metrics FILE.prom")
    if not isinstance(place, Path):
        return
    for name in ("output", "rejects", "summary", "events"):
        other = getattr(settings, name)
        if other and place.resolve().is_relative_to(Path(other).expanduser().resolve()):
            raise UsageError(f"--metrics {place} must lie outside --{name} {other}")
