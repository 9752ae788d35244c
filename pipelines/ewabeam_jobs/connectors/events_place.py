"""Where a job's events go, checked so that they harm nothing and never come back as input."""

import glob
import os
from collections.abc import Iterable
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path

from ewabeam.errors import UsageError
from ewabeam_jobs.connectors.addresses import Address, parse_address
from ewabeam_jobs.formats.files import is_url
from ewabeam_jobs.settings import Settings

_EVENT_START = b'{"event":'


def with_events(settings: Settings, output: Path | None, rejects: Path) -> Settings:
    """The settings with `events` filled in. `output` is the rows' file or folder, if any."""
    if not settings.watch:
        return settings
    if address := parse_address(settings.events or "-"):
        _check_broker(address, settings)
        return settings
    if settings.events == "-" or is_url(settings.events or ""):
        raise UsageError("--events must name a file, or be a kafka:// or mqtt:// URL")
    if settings.events:
        file = Path(os.path.abspath(os.path.expanduser(settings.events)))
    elif output:
        file = Path(f"{output}.events.jsonl")
    elif settings.command == "batch":
        file = Path("ewabeam.events.jsonl").absolute()
    else:
        file = settings.state_folder.absolute() / "events.jsonl"
    if file.is_dir() or (settings.events or "").endswith(("/", os.sep)):
        raise UsageError(f"--events {file} is a folder; it must name a file")
    if file.is_file() or not file.exists():
        _check_file(file, settings, output, rejects)
    return replace(settings, events=str(file))


def _check_broker(address: Address, settings: Settings) -> None:
    if address == settings.source:
        raise UsageError(f"--events {address} would feed the job's own source")
    if address == settings.sink:
        raise UsageError(f"--events {address} is also the output: give the events another topic")


def _check_file(file: Path, settings: Settings, output: Path | None, rejects: Path) -> None:
    real = file.resolve()
    for name in _inputs_with(real, settings.inputs):
        raise UsageError(
            f"the events' file {file} lies in the input {name}: name another place with --events"
        )
    if output and real.is_relative_to(output.resolve()):
        raise UsageError(f"--events {file} must lie outside the output")
    for flag, other in (("--rejects", rejects), ("--summary", settings.summary)):
        if other and real == Path(other).resolve():
            raise UsageError(f"--events and {flag} both name {file}")
    if file.exists():
        with file.open("rb") as earlier:
            if not _EVENT_START.startswith(earlier.read(len(_EVENT_START))):
                raise UsageError(
                    f"{file} holds something other than events: name another file with --events"
                )


def _inputs_with(file: Path, inputs: Iterable[str]) -> Iterable[str]:
    """The inputs that would take `file` in, once it is there."""
    for name in (name for name in inputs if name != "-" and not is_url(name)):
        place = Path(name).expanduser().resolve()
        is_glob = glob.has_magic(name) and not place.exists()
        if _matches(file.parts, place.parts) if is_glob else file.is_relative_to(place):
            yield name


def _matches(parts: tuple[str, ...], pattern: tuple[str, ...]) -> bool:
    """Whether the glob matches this path, or a folder that holds it."""
    if not (parts and pattern):
        return not pattern
    if pattern[0] == "**":
        return _matches(parts, pattern[1:]) or _matches(parts[1:], pattern)
    return fnmatch(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])
