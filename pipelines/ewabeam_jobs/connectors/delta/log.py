"""A table's log: what each version did, and dropping the versions that nobody needs any more.

The library gives only snapshots, so single versions are read as Delta's protocol lays them out.
"""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import unquote

import orjson

from ewabeam.errors import DataError
from ewabeam_jobs.formats.files import open_file
from ewabeam_jobs.formats.lakes import DELTA_LOG
from ewabeam_jobs.formats.stores import locate

KEPT_VERSIONS = 1000
# However quickly versions follow each other, a reader has this long to finish with its own.
LEAST_SECONDS = 60
MOST_SECONDS = 7 * 86400
_ENTRY = re.compile(r"(\d{20})\.(checkpoint\.parquet)?.*")


class Version(NamedTuple):
    number: int
    info: dict[str, Any]
    added: dict[str, dict[str, Any]]  # Delta's actions, by path
    removed: dict[str, dict[str, Any]]
    writers: dict[str, int]  # the number that an application gave it

    @property
    def adds_rows(self) -> bool:
        """A compaction adds files, but no rows."""
        return any(action["dataChange"] for action in self.added.values())

    @property
    def removes_rows(self) -> bool:
        return any(action["dataChange"] for action in self.removed.values())

    def __str__(self) -> str:
        return f"version {self.number} ({self.info.get('operation', 'unnamed')})"


def entry_of(place: str, number: int) -> str:
    return f"{place.rstrip('/')}/{DELTA_LOG}/{number:020}.json"


def read_version(place: str, number: int) -> Version | None:
    """None if the log no longer holds it."""
    try:
        with open_file(entry_of(place, number)) as file:
            lines = file.read().splitlines()
    except FileNotFoundError:
        return None
    actions: dict[str, list[dict[str, Any]]] = {}
    try:
        for line in filter(bytes.strip, lines):
            for kind, action in orjson.loads(line).items():
                actions.setdefault(kind, []).append(action)
    except orjson.JSONDecodeError:
        raise DataError(f"{entry_of(place, number)} is damaged") from None
    added, removed = ({a["path"]: a for a in actions.get(kind, ())} for kind in ("add", "remove"))
    writers = {action["appId"]: action["version"] for action in actions.get("txn", ())}
    return Version(number, actions.get("commitInfo", [{}])[0], added, removed, writers)


def has_only_grown(place: str, last: int) -> bool:
    """Whether its log shows that every row it ever had is still there."""
    versions = (read_version(place, number) for number in range(last + 1))
    return all(version and not version.removes_rows for version in versions)


def expire(place: str, kept: int, may_delete: Callable[[str], bool]) -> None:
    """Drops the log before a checkpoint, and the files that only those versions had.

    Delta's own clean-up goes by age alone, under which a quick stream's log grows to millions.
    """
    from pyarrow import fs

    store, root = locate(place)
    listing = store.get_file_info(fs.FileSelector(f"{root}/{DELTA_LOG}"))
    entries = sorted(
        (int(match[1]), bool(match[2]), info.path, time.time() - info.mtime_ns / 1e9)
        for info in listing
        if (match := _ENTRY.fullmatch(info.base_name))
    )
    newest = entries[-1][0]
    checkpoints = [
        number
        for number, is_checkpoint, _, age in entries
        if is_checkpoint and age >= (LEAST_SECONDS if newest - number >= kept else MOST_SECONDS)
    ]
    if not checkpoints or entries[0][0] == (start := checkpoints[-1]):
        return
    for number in range(entries[0][0], start + 1):
        version = read_version(place, number)
        for path in filter(may_delete, version.removed if version else ()):
            with suppress(FileNotFoundError):
                store.delete_file(f"{root}/{unquote(path)}")
    for number, _, path, _ in entries:
        if number < start:
            with suppress(FileNotFoundError):
                store.delete_file(path)
