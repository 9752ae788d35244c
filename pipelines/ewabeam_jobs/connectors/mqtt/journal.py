"""What the broker has delivered and the job has not committed. A broker cannot replay it."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from ewabeam.errors import StateError

READ_ENTRIES = 100_000
_READ_BYTES = 64 << 20


class Entry(NamedTuple):
    topic: bytes | None  # None for a gap, whose payload says what is missing
    payload: bytes
    arrival: int


class Journal:
    """Entries are numbered from 1. Those up to `taken` are committed, and may be gone."""

    def __init__(self, folder: Path, taken: int) -> None:
        self._folder, self._lock = folder, threading.Lock()
        with self._used():
            self._file = sqlite3.connect(folder / "mqtt.sqlite", check_same_thread=False)
            self._file.executescript(
                "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL;"
                "PRAGMA synchronous = FULL; CREATE TABLE IF NOT EXISTS messages"
                " (number INTEGER PRIMARY KEY, topic BLOB, payload BLOB, arrival INTEGER)"
            )
            query = "SELECT max(number), max(arrival) FROM messages"
            newest, arrival = self._file.execute(query).fetchone()
        self.newest: int = max(newest or 0, taken)
        self.last_arrival: int | None = arrival  # of what an earlier run left

    def add(self, entries: list[Entry]) -> None:
        rows = [(number, *entry) for number, entry in enumerate(entries, self.newest + 1)]
        with self._used(), self._file:
            self._file.executemany("INSERT INTO messages VALUES (?, ?, ?, ?)", rows)
        self.newest += len(rows)

    def after(self, number: int) -> list[tuple[int, bytes | None, bytes, int]]:
        """The next entries, each with its number in front."""
        rows, size = [], 0
        query = f"SELECT * FROM messages WHERE number > ? ORDER BY number LIMIT {READ_ENTRIES}"
        with self._used(), closing(self._file.execute(query, [number])) as found:
            for row in found:
                rows.append(row)
                if (size := size + len(row[2])) > _READ_BYTES:
                    break
        return rows

    def drop_through(self, number: int) -> None:
        with self._used(), self._file:
            self._file.execute("DELETE FROM messages WHERE number <= ?", [number])

    def close(self) -> None:
        self._file.close()

    @contextmanager
    def _used(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except sqlite3.Error as error:
            raise StateError(f"cannot use the MQTT journal in {self._folder}: {error}") from error
