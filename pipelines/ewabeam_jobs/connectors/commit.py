"""The commit protocol: stage files, save the state in one transaction, publish the files.

The transaction is the moment of commit. It holds the commit's number, and each staged file carries
that number in its name. So after a crash a staged file is either dropped, or published by a step
that may safely be repeated. On Flink a checkpoint takes the transaction's place.
"""

import errno
import shutil
import time
from pathlib import Path

from ewabeam.state.notes import Changes, Notes
from ewabeam.state.records import COMMIT, FOLDER, FORGOTTEN, FORGOTTEN_UNTIL, WATCHED_COMMIT
from ewabeam.state.store import Store, last_time, sync


class Commit:
    """What the next commit will change. Only the staging folder changes before `save`."""

    def __init__(self, notes: Notes) -> None:
        self.notes = notes
        self.number = (notes.get(COMMIT) or 0) + 1
        self.changes: Changes = {}
        self.folder = _staging(notes)
        if not self.folder.exists():
            self.folder.mkdir(parents=True)
            sync(notes.folder)
        drop_uncommitted(notes)

    def stage(self, role: str, name: object) -> Path:
        """Where to write a file that `staged(notes, role)` lists once this commit is saved."""
        return self.folder / f"{self.number}.{role}.{name}"

    def save(self) -> None:
        for file in self.folder.glob(f"{self.number}.*"):
            sync(file)
        sync(self.folder)
        self.notes.update(self.changes | {COMMIT: self.number})


def forget(store: Store, keys: list[bytes]) -> None:
    """Removes keys, inside a transaction. The marks keep their old rows from coming back."""
    if not keys:
        return
    latest = min(max(last_time(record) for _, record in store.seed(keys)), time.time_ns())
    store.put(FORGOTTEN_UNTIL, max(latest, store.get(FORGOTTEN_UNTIL) or latest))
    store.remove(keys)
    store.put(WATCHED_COMMIT, None)
    if (folder := store.get(FOLDER)) and folder.has_history:
        store.update(dict.fromkeys((FORGOTTEN[key.hex()] for key in keys), store.get(COMMIT)))


def drop_uncommitted(notes: Notes) -> None:
    for path in _staging(notes).glob(f"{(notes.get(COMMIT) or 0) + 1}.*"):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


def staged(notes: Notes, role: str) -> list[tuple[str, Path]]:
    """The names and files of `role` that are committed and not published yet."""
    files = sorted(_staging(notes).glob(f"{notes.get(COMMIT)}.{role}.*"))
    return [(file.name.split(".", 2)[2], file) for file in files]


def unpublished(notes: Notes) -> set[str]:
    """The roles that have committed files waiting."""
    return {file.name.split(".")[1] for file in _staging(notes).glob(f"{notes.get(COMMIT)}.*")}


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


def _staging(notes: Notes) -> Path:
    return notes.folder / "staging"
