"""A `WatchTable` in a state. Each commit adds a page that holds only the keys that it touched."""

import time
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ewabeam.core.arrays import Numbers, from_bytes
from ewabeam.core.columns import NEVER
from ewabeam.core.keys import buckets_of
from ewabeam.options import Options
from ewabeam.state.records import COMMIT, WATCH_PAGES, WATCHED_COMMIT
from ewabeam.state.store import Store
from ewabeam.watch.rules import WatchRules
from ewabeam.watch.table import WatchTable

_PAGE_KEYS = 1 << 16
_PAGE_WEIGHT = 200  # a page costs as much to read as this many keys
_SPARE_KEYS = 1 << 14


def to_page(saved: pa.RecordBatch) -> bytes:
    stream = pa.BufferOutputStream()
    with pa.ipc.new_stream(stream, saved.schema) as writer:
        writer.write_batch(saved)
    return bytes(stream.getvalue())


def from_page(page: bytes) -> pa.RecordBatch:
    return pa.ipc.open_stream(page).read_next_batch()


class Journal:
    """Reads the pages once. `table` then stands for them."""

    def __init__(self, store: Store, rules: WatchRules, options: Options) -> None:
        self.table, self._store = WatchTable(rules, options), store
        pages = store.all(WATCH_PAGES)
        self._pages = sorted(map(int, pages))
        self._weight = 0
        for number in self._pages:
            self._weight += len(self.table.load(from_page(pages.pop(str(number))))) + _PAGE_WEIGHT
        self._is_stale = store.get(WATCHED_COMMIT) != (store.get(COMMIT) or 0)
        if self._is_stale:
            self._catch_up()

    def save(self, slots: Numbers) -> None:
        """Inside a commit's transaction. Once the pages hold most keys twice, it starts anew."""
        if self._is_stale or self._weight > 2 * len(self.table) + _SPARE_KEYS:
            if len(self.table.known()) < len(self.table):
                known = self.table.saved()
                self.table = WatchTable(self.table.rules, self.table.options)
                self.table.load(known)
            self._pages = save_watch(self._store, self.table, self._pages)
            self._weight, self._is_stale = len(self.table), False
        else:
            self._pages += _add_pages(self._store, self.table, slots, max(self._pages, default=0))
            self._weight += len(slots) + _PAGE_WEIGHT * bool(len(slots))

    def _catch_up(self) -> None:
        """Keys were folded or forgotten while no rule watched."""
        table, saved = self.table, self._store.last_times()
        keys = from_bytes([key for key, _ in saved])
        times = np.array([last for _, last in saved], np.int64)
        table.adopt(keys, times, np.clip(times, NEVER + 1, time.time_ns()))
        table.forget(np.setdiff1d(np.arange(len(table)), table.slots(keys)))


@dataclass(frozen=True)
class SavedWatch:
    """Gives a bucket the alert states that a state folder holds for its keys."""

    path: str
    rules: WatchRules
    options: Options
    buckets: int
    on_flink: bool = False

    def __call__(self, bucket: int) -> pa.RecordBatch:
        with Store(self.path, on_flink=self.on_flink) as store:
            table = Journal(store, self.rules, self.options).table
        slots = table.known()
        return table.saved(slots[buckets_of(table.keys(slots), self.buckets) == bucket])


def save_watch(store: Store, table: WatchTable | None, pages: list[int] | None = None) -> list[int]:
    """Makes `table` all that the state has watched, and returns the numbers of its pages."""
    old = store.all(WATCH_PAGES) if pages is None else pages
    store.update({WATCH_PAGES[number]: None for number in old} | {WATCHED_COMMIT: None})
    return [] if table is None else _add_pages(store, table, table.known(), 0)


def _add_pages(store: Store, table: WatchTable, slots: Numbers, last: int) -> list[int]:
    starts = dict(enumerate(range(0, len(slots), _PAGE_KEYS), last + 1))
    for number, start in starts.items():
        store.put(WATCH_PAGES[number], to_page(table.saved(slots[start : start + _PAGE_KEYS])))
    store.put(WATCHED_COMMIT, store.get(COMMIT) or 0)
    return list(starts)
