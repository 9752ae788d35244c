"""Keyed state in small values, written as it changes.

Flink gives Python one kind of state, a bag that can be added to, cleared and read whole. So a
table is saved as a log: all its keys, and then the keys that each release changed.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from ewabeam.core.arrays import Numbers
from ewabeam.core.dictionaries import compact

PAGE_BYTES = 8 << 20
_NUMBER = b"ewabeam.page"
_KEYS_PER_HEADER = 16  # a page's header takes about as many bytes as these keys
_PLAIN = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


def pages(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    """`batch` in pieces of at most PAGE_BYTES, as far as its rows can be parted."""
    size, rows = batch.nbytes, len(batch)
    if size <= PAGE_BYTES or rows == 1:
        yield batch
        return
    # Each piece repeats what the rows share, such as an ordered dictionary.
    shared = _alone(batch[:0]).nbytes
    if size - shared <= PAGE_BYTES // 2:
        yield batch
        return
    step = -(-rows // max(-(-(size - shared) // PAGE_BYTES), 2))
    for start in range(0, rows, step):
        yield from pages(_alone(batch[start : start + step]))


def _alone(rows: pa.RecordBatch) -> pa.RecordBatch:
    """A slice without the text that only other rows point to."""
    columns = [
        column.cast(_PLAIN[column.type]).cast(column.type)
        if column.type in _PLAIN
        else compact(column)
        for column in rows.columns
    ]
    return pa.RecordBatch.from_arrays(columns, schema=rows.schema)


def read_log(bag: Any) -> list[pa.RecordBatch]:
    """The oldest page first. Beam promises no order in a bag."""
    return sorted(bag.read(), key=lambda page: int(page.schema.metadata.get(_NUMBER, 0)))


class Log:
    """Writes a table to its bag: whole at first, and again once the changes outweigh it."""

    def __init__(self) -> None:
        self._pages = self._added_keys = 0
        self._changed: list[Numbers] = []

    @property
    def is_begun(self) -> bool:
        return self._pages > 0

    def note(self, slots: Numbers) -> None:
        if self.is_begun and len(slots):
            self._changed.append(np.unique(slots))

    def write(self, bag: Any, keys: int, saved: Callable[[Numbers], pa.RecordBatch]) -> None:
        """The table has so many `keys`, and `saved` gives a copy of those in the given slots."""
        if self._changed:
            slots, self._changed = np.unique(np.concatenate(self._changed)), []
            self._added_keys += len(slots) + _KEYS_PER_HEADER
        elif self.is_begun:
            return
        if not self.is_begun or self._added_keys > keys:
            bag.clear()
            slots, self._pages, self._added_keys = np.arange(keys), 0, 0
        for page in pages(saved(slots)):
            about = page.schema.metadata | {_NUMBER: str(self._pages)}
            bag.add(page.replace_schema_metadata(about))
            self._pages += 1
