"""The saved state: one SQLite file that holds the options, each key's record and a job's notes."""

from __future__ import annotations

import json
import os
import sqlite3
import sys
import time
import uuid
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow.compute as pc

from ewabeam.core.arrays import Numbers, to_numpy
from ewabeam.core.columns import NEVER
from ewabeam.core.series import Seed, SeriesTable
from ewabeam.errors import StateError
from ewabeam.options import Options
from ewabeam.state.migrations import STEPS, VERSION
from ewabeam.state.notes import Note, Notes, Topic, made_otherwise
from ewabeam.state.records import COMMIT, FLINK, ID, OPTIONS

FILE_NAME = "state.sqlite"
_APPLICATION_ID = int.from_bytes(b"EWAB")
_KEYS_PER_QUERY = 500
_KEYS_AT_ONCE = 1 << 16
# A larger file is checked only where it is read, so that opening does not slow with idle keys.
_FULL_CHECK_BYTES = 16 << 20
_SCHEMA = f"""
    PRAGMA application_id = {_APPLICATION_ID};
    PRAGMA user_version = {VERSION};
    CREATE TABLE series (key BLOB PRIMARY KEY, record BLOB, last INTEGER, crc INTEGER)
        WITHOUT ROWID;
    CREATE TABLE notes (topic TEXT, name TEXT, value BLOB, crc INTEGER, PRIMARY KEY (topic, name));
"""


class Store(Notes):
    """An open state. A writer has it to itself until it closes; readers may look on."""

    def __init__(
        self, folder: str | os.PathLike[str], *, write: bool = False, on_flink: bool = False
    ) -> None:
        super().__init__(Path(folder), {})
        file = self.folder / FILE_NAME
        with ExitStack() as opened, self._explained():
            if write:
                self.folder.mkdir(parents=True, exist_ok=True)
                opened.enter_context(self._lock())
                if not file.exists():
                    _create(file)
            elif not file.exists():
                raise StateError(f"{self.folder} holds no saved state")
            self._db = opened.enter_context(closing(_connect(file, timeout=600)))
            if (version := self._check_format(file)) < VERSION and write:
                self._migrate(version)
            if not on_flink and self.get(FLINK) is not None:
                raise StateError(
                    f"the state in {self.folder} belongs to a stream on Flink, whose checkpoints "
                    "hold the averages: only stream --runner flink can use it"
                )
            self._opened = opened.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._opened.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All changes made inside are on disk at the end, or none is."""
        with self._explained(), self._db:
            self.begin()
            yield

    def begin(self) -> None:
        """The changes from here on are saved by the next `transaction`, or never."""
        if not self._db.in_transaction:
            self._query("BEGIN IMMEDIATE")

    @property
    def options(self) -> Options | None:
        """The options that made this state; None until something has been folded."""
        arguments = self.get(OPTIONS)
        return None if arguments is None else Options.of(**arguments)

    def folded_options(self) -> Options:
        if (options := self.options) is None:
            raise StateError(f"the state in {self.folder} has folded no rows yet")
        return options

    def check(self, options: Options) -> None:
        if (saved := self.options) and (differences := saved.differences(options)):
            raise made_otherwise(self.folder, differences)

    def seed(self, keys: list[bytes]) -> list[tuple[bytes, bytes]]:
        """The saved records of those of `keys` that have one."""
        found = []
        for start in range(0, len(keys), _KEYS_PER_QUERY):
            some = keys[start : start + _KEYS_PER_QUERY]
            found += self._records(f"WHERE key IN ({','.join('?' * len(some))})", some)
        return found

    def table(self, limit: int = -1) -> SeriesTable:
        """Every key's state, or that of the first `limit`, in the order of the keys."""
        table = SeriesTable(self.folded_options())
        for saved in self._pages(limit):
            table.add([key for key, _ in saved], _as_table(saved))
        return table

    def write(self, table: SeriesTable) -> None:
        """Saves its records, some at a time and in the file's order. With no time, as of now."""
        all_keys, now = table.keys(), time.time_ns()
        order = pc.sort_indices(all_keys)
        for start in range(0, len(order), _KEYS_AT_ONCE):
            slots = order[start : start + _KEYS_AT_ONCE]
            words = table.records[to_numpy(slots, np.int64)]
            keys, records = all_keys.take(slots).to_pylist(), _as_saved(words)
            lasts = words[:, 0].tolist() if table.options.time else repeat(now)
            crcs = map(zlib.crc32, records, map(zlib.crc32, keys))
            # It takes half the time with many rows to a statement, and bytearrays to bind.
            rows = zip(map(bytearray, keys), map(bytearray, records), lasts, crcs, strict=False)
            while cells := list(chain.from_iterable(islice(rows, _KEYS_PER_QUERY // 4))):
                places = ",".join(["(?, ?, ?, ?)"] * (len(cells) // 4))
                self._db.execute(f"INSERT OR REPLACE INTO series VALUES {places}", cells)

    def replace_series(self, table: SeriesTable) -> None:
        self.put(OPTIONS, table.options.arguments())
        self.clear_series()
        self.write(table)

    def rewrite_records(self, change: Callable[[Numbers], Numbers]) -> None:
        """`change` maps a table of records, some keys at a time."""
        for saved in self._pages():
            changed = _as_saved(change(_as_table(saved)))
            pairs = zip((key for key, _ in saved), changed, strict=True)
            self._db.executemany(
                "UPDATE series SET record = ?, crc = ? WHERE key = ?",
                ((record, zlib.crc32(key + record), key) for key, record in pairs),
            )

    def clear_series(self) -> None:
        self._db.execute("DELETE FROM series")

    def clear_notes(self, but: Collection[Note[Any] | Topic[Any]]) -> None:
        for topic, name in self._query("SELECT topic, name FROM notes"):
            if (note := Note(name, object, topic)) not in but and Topic(topic, object) not in but:
                self._write(note, None)

    def remove(self, keys: Iterable[bytes]) -> None:
        self._db.executemany("DELETE FROM series WHERE key = ?", ((key,) for key in keys))

    def silent_keys(self, since: int) -> list[bytes]:
        """The keys last heard of before the time `since`."""
        self._query("CREATE INDEX IF NOT EXISTS series_by_last ON series (last)")
        return [key for (key,) in self._query("SELECT key FROM series WHERE last < ?", [since])]

    def last_times(self, limit: int = -1) -> list[tuple[bytes, int]]:
        """The keys that `table` gives, each with when it was last heard of."""
        return self._query("SELECT key, last FROM series ORDER BY key LIMIT ?", [limit])

    def latest_time(self) -> int:
        """When any key was last heard of."""
        return int(self._query("SELECT coalesce(max(last), ?) FROM series", [NEVER])[0][0])

    def count(self) -> int:
        return int(self._query("SELECT count(*) FROM series")[0][0])

    def read(self, topic: str, name: str | None = None) -> dict[str, Any]:
        query = "SELECT name, value, crc FROM notes WHERE topic = ?" + " AND name = ?" * bool(name)
        rows = self._query(query, [topic, name] if name else [topic])
        if any(not _matches(crc, str(name).encode(), value) for name, value, crc in rows):
            raise self.damaged("a note fails its checksum")
        return {
            n: value[1:] if value[:1] == b"B" else json.loads(value[1:]) for n, value, _ in rows
        }

    def _write(self, note: Note[Any], value: Any) -> None:
        place = [note.topic, note.name]
        if value is None:
            self._db.execute("DELETE FROM notes WHERE topic = ? AND name = ?", place)
            return
        tagged = b"B" + value if isinstance(value, bytes) else b"J" + json.dumps(value).encode()
        crc = zlib.crc32(note.name.encode() + tagged)
        self._db.execute("INSERT OR REPLACE INTO notes VALUES (?, ?, ?, ?)", [*place, tagged, crc])

    def _migrate(self, version: int) -> None:
        """Leaves its transaction open, so that a run that is refused changes nothing."""
        self._db.execute("BEGIN IMMEDIATE")
        for step in STEPS[version - 1 :]:
            step(self)
        self._db.execute(f"PRAGMA user_version = {VERSION}")

    def _pages(self, limit: int = -1) -> Iterator[list[tuple[bytes, bytes]]]:
        """All records, or the first `limit`, some at a time."""
        left, after = sys.maxsize if limit < 0 else limit, list[bytes]()
        while saved := self._records(
            f"{'WHERE key > ?' if after else ''} ORDER BY key LIMIT {min(left, _KEYS_AT_ONCE)}",
            after,
        ):
            yield saved
            left, after = left - len(saved), [saved[-1][0]]

    def _records(self, clause: str, parameters: Iterable[bytes] = ()) -> list[tuple[bytes, bytes]]:
        rows = self._query(f"SELECT key, record, crc FROM series {clause}", parameters)
        if any(not _matches(crc, key, record) for key, record, crc in rows):
            raise self.damaged("a key's record fails its checksum")
        return [(key, record) for key, record, _ in rows]

    def _query(self, sql: str, parameters: Iterable[object] = ()) -> list[Any]:
        with self._explained():
            return self._db.execute(sql, list(parameters)).fetchall()

    def _check_format(self, file: Path) -> int:
        if self._query("PRAGMA application_id") != [(_APPLICATION_ID,)]:
            raise self.damaged(f"{FILE_NAME} is empty or not ewabeam's")
        if (version := self._query("PRAGMA user_version")[0][0]) > VERSION:
            raise StateError(
                f"the state in {self.folder} was saved by a newer release (format {version}; "
                f"this one reads up to {VERSION}): upgrade ewabeam"
            )
        small = file.stat().st_size <= _FULL_CHECK_BYTES
        if small and self._query("PRAGMA integrity_check(1)") != [("ok",)]:
            raise self.damaged("its pages do not fit together")
        if self.get(ID) is None:
            raise self.damaged("it has lost its name")
        # EXTRA also syncs the journal's removal, which is the moment of commit.
        self._query("PRAGMA synchronous = EXTRA")
        return int(version)

    @contextmanager
    def _lock(self) -> Iterator[None]:
        """SQLite's own file lock: it works on every platform and ends with the process."""
        with closing(_connect(self.folder / "lock", timeout=0)) as lock:
            lock.execute("PRAGMA journal_mode = OFF")
            lock.execute("BEGIN EXCLUSIVE")
            yield

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (FileExistsError, NotADirectoryError) as error:
            raise StateError(f"{self.folder} is not a folder, so it cannot hold a state") from error
        except sqlite3.DatabaseError as error:
            code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
            if code == sqlite3.SQLITE_BUSY:
                raise StateError(f"the state in {self.folder} is in use by another run") from error
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR):
                raise self.damaged(error) from error
            raise StateError(f"cannot use the state in {self.folder}: {error}") from error


def records_of(table: SeriesTable) -> Iterator[tuple[bytes, bytes]]:
    """Each key of `table` with its record as it is saved."""
    return zip(table.keys().to_pylist(), _as_saved(table.records), strict=True)


def last_time(record: bytes) -> int:
    return int.from_bytes(record[:8], "little", signed=True)


def check_replaceable(store: Store, options: Options) -> None:
    """A job's averages go with its source position and output, so they are never overwritten."""
    store.check(options)
    if store.get(COMMIT):
        raise StateError(
            f"the state in {store.folder} belongs to an etl or stream job: save to a new folder"
        )


def save_series(path: str | os.PathLike[str], table: SeriesTable, earlier: Options | None) -> None:
    """Makes `table` the state in the folder `path`, which may have the `earlier` options still."""
    with Store(path, write=True) as store, store.transaction():
        check_replaceable(store, earlier if earlier and earlier == store.options else table.options)
        store.replace_series(table)


def load_series(path: str | os.PathLike[str]) -> SeriesTable:
    with Store(path) as store:
        return store.table()


def saved_seed(path: str | os.PathLike[str], options: Options) -> Seed:
    """A picklable seed that looks keys up in the state at `path`, which `options` must fit."""
    with Store(path) as store:
        store.check(options)
    return _SavedSeed(os.path.abspath(path))


def sync(path: Path) -> None:
    """Puts a file's content, or a folder's names, on disk."""
    if os.name == "nt" and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@dataclass(frozen=True)
class _SavedSeed:
    path: str

    def __call__(self, keys: list[bytes]) -> list[tuple[bytes, bytes]]:
        with Store(self.path) as store:
            return store.seed(keys)


def _as_saved(records: Numbers) -> list[bytes]:
    words = np.ascontiguousarray(records, "<i8")
    return list(words.view(f"V{words.shape[1] * 8}").ravel().tolist())


def _as_table(saved: list[tuple[bytes, bytes]]) -> Numbers:
    records = np.frombuffer(b"".join(record for _, record in saved), "<i8")
    return records.reshape(len(saved), -1).astype(np.int64)


def _connect(file: Path, timeout: float) -> sqlite3.Connection:
    return sqlite3.connect(file, timeout=timeout, isolation_level=None, check_same_thread=False)


def _create(file: Path) -> None:
    """Builds the file aside, so that an empty one can only mean damage."""
    fresh = file.with_suffix(".new")
    fresh.unlink(missing_ok=True)
    name = b'J"%s"' % uuid.uuid4().hex[:12].encode()
    with closing(_connect(fresh, timeout=0)) as db:
        db.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;" + _SCHEMA)
        db.execute("INSERT INTO notes VALUES ('', 'id', ?, ?)", [name, zlib.crc32(b"id" + name)])
    sync(fresh)
    fresh.replace(file)
    sync(file.parent)


def _matches(crc: object, name: object, value: object) -> bool:
    return isinstance(name, bytes) and isinstance(value, bytes) and crc == zlib.crc32(name + value)
