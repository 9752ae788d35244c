"""The commit protocol: stage files, save the state in one transaction, publish the files.

The transaction is the moment of commit. It holds the commit's number, and each staged file carries
that number in its name. So after a crash a staged file is either dropped, or published by a step
that may safely be repeated.
"""

import errno
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ewabeam.state.store import Store, last_time, sync


class Commit:
    """What the next commit will change. Only the staging folder changes before `save`."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.number: int = (store.get("commit") or 0) + 1
        self.notes: dict[tuple[str, str], Any] = {}
        """New values by (topic, name); None removes a note."""
        self.records: dict[bytes, bytes] = {}
        self.folder = _staging(store)
        if not self.folder.exists():
            self.folder.mkdir()
            sync(store.folder)
        drop_uncommitted(store)

    def stage(self, role: str, name: object) -> Path:
        """Where to write a file that `staged(store, role)` lists once this commit is saved."""
        return self.folder / f"{self.number}.{role}.{name}"

    def save(self, heard: int | None, silent: Callable[[], list[bytes]]) -> int:
        """Commits, forgets the keys that are `silent` after it, and returns their number."""
        for file in self.folder.glob(f"{self.number}.*"):
            sync(file)
        sync(self.folder)
        with self.store.transaction():
            self.store.write(self.records.items(), heard)
            for (topic, name), value in self.notes.items():
                self.store.put(name, value, topic)
            self.store.put("commit", self.number)
            forget(self.store, expired := silent())
        return len(expired)


def forget(store: Store, keys: list[bytes]) -> None:
    """Removes keys, inside a transaction. The marks keep their old rows from coming back."""
    if not keys:
        return
    latest = min(max(last_time(record) for _, record in store.seed(keys)), time.time_ns())
    store.put("forgotten_until", max(latest, store.get("forgotten_until") or latest))
    store.remove(keys)
    if (store.get("folder") or {}).get("history"):
        number = store.get("commit")
        for key in keys:
            store.put(key.hex(), number, "forgotten")


def drop_uncommitted(store: Store) -> None:
    for path in _staging(store).glob(f"{(store.get('commit') or 0) + 1}.*"):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


def staged(store: Store, role: str) -> list[tuple[str, Path]]:
    """The names and files of `role` that are committed and not published yet."""
    files = sorted(_staging(store).glob(f"{store.get('commit')}.{role}.*"))
    return [(file.name.split(".", 2)[2], file) for file in files]


def unpublished(store: Store) -> set[str]:
    """The roles that have committed files waiting."""
    return {file.name.split(".")[1] for file in _staging(store).glob(f"{store.get('commit')}.*")}


def move_into(folder: Path, files: list[tuple[str, Path]]) -> None:
    """Publishes files, each by one rename. An empty one stands for the removal of its name."""
    for name, file in files:
        if file.stat().st_size == 0:
            (folder / name).unlink(missing_ok=True)
        else:
            _move(file, folder / name)
    sync(folder)
    for _, file in files:
        file.unlink(missing_ok=True)


def _move(file: Path, target: Path) -> None:
    try:
        file.replace(target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        copy = target.with_name(f".{target.name}.tmp")
        try:
            shutil.copyfile(file, copy)
            sync(copy)
            copy.replace(target)
        finally:
            copy.unlink(missing_ok=True)


def _staging(store: Store) -> Path:
    return store.folder / "staging"
