"""A bucket's keys in a worker's memory, where they stay from one release to the next."""

import os
import threading
import time
from collections.abc import Hashable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
from apache_beam.metrics import Metrics

from ewabeam.beam.coders import records_page
from ewabeam.beam.pages import Log
from ewabeam.core.series import Folded, Seed, SeriesTable

SHELF_BYTES = 1 << 30
_LONGEST_SECONDS = 3600
_SWEEP_SECONDS = 10
_TABLE_BYTES, _INDEX_BYTES_PER_KEY = 1 << 15, 100


class States(NamedTuple):
    """Where the runner keeps a bucket."""

    records: Any
    version: Any  # a random name for what the other states hold, new with each write
    watched: Any = None


def count(name: str, rows: int) -> None:
    if rows:
        Metrics.counter("ewabeam", name).inc(rows)


def fold_counted(table: SeriesTable, batches: Iterable[pa.RecordBatch]) -> Iterator[Folded]:
    """Fold `batches` in the order given, and count their rows in Beam's metrics."""
    for batch in batches:
        folded = table.fold(batch)
        late = 0 if folded.late is None else int(folded.late.sum())
        count("folded", len(folded.batch) - late)
        count("late", late)
        count("tied", folded.ties)
        count("duplicates", folded.duplicates)
        yield folded


class Bucket:
    def __init__(self, series: SeriesTable) -> None:
        self.series, self._series_log = series, Log()

    def fold(self, batches: Iterable[pa.RecordBatch], seed: Seed | None) -> Iterator[Folded]:
        self.series.seed = seed
        for batch in batches:
            yield from fold_counted(self.series, [batch])
            if self._series_log.is_begun:
                self._series_log.note(self.series.slots(batch))
        self.series.seed = None

    def write(self, states: States) -> None:
        self._series_log.write(states.records, len(self.series), partial(records_page, self.series))

    def size(self) -> int:
        """About how many bytes of memory it takes."""
        return table_size(self.series)


def table_size(table: Any) -> int:
    held = table.records.nbytes + table.keys().nbytes + len(table) * _INDEX_BYTES_PER_KEY
    return _TABLE_BYTES + int(held)


class _Shelved(NamedTuple):
    bucket: Bucket
    size: int
    until: float


class Shelf:
    """Spares a release the reading of its bucket's state. No result depends on it.

    A bucket is found by the version in the runner's state, so after a failure or a restore, or on
    another worker, it is missed and read anew. It is off the shelf while it changes. Beam's own
    state cache would hold the pages, not the table, and is off by default.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._buckets: dict[Hashable, _Shelved] = {}
        self._size, self._swept = 0, 0.0

    def take(self, states: States, settings: Hashable) -> Bucket | None:
        name = states.version.read(), settings
        with self._lock:
            if (shelved := self._buckets.pop(name, None)) is None:
                return None
            self._size -= shelved.size
            return shelved.bucket

    def save(self, bucket: Bucket, states: States, settings: Hashable, seconds: float) -> None:
        """Write `bucket` to the runner's state, and keep it while its window has `seconds` left."""
        bucket.write(states)
        states.version.write(version := os.urandom(16))
        size, now = bucket.size(), time.monotonic()
        with self._lock:
            if now > self._swept + _SWEEP_SECONDS:
                self._buckets = {name: s for name, s in self._buckets.items() if s.until > now}
                self._size, self._swept = sum(s.size for s in self._buckets.values()), now
            # Buckets take turns, so if one made room for the next, none would ever be found.
            if seconds > 0 and self._size + size <= SHELF_BYTES:
                until = now + min(seconds, _LONGEST_SECONDS)
                self._buckets[version, settings] = _Shelved(bucket, size, until)
                self._size += size


SHELF = Shelf()
