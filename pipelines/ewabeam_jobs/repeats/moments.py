"""A moment is one key at one time. Repeats show where several files have rows in the same one."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ewabeam.core.arrays import Numbers, concat, empty, read_only, to_numpy
from ewabeam.core.columns import NEVER, TIME, readings
from ewabeam.core.compiling import kernel
from ewabeam.core.keys import KeyIndex, key_bytes

_MIXER = np.uint64(0x9E3779B97F4A7C15)


def times_of(batch: pa.RecordBatch) -> Numbers:
    return read_only(to_numpy(batch.column(TIME), np.int64))


def mixed(numbers: Numbers) -> Numbers:
    """Spreads each bit of 64-bit numbers over all bits."""
    bits = numbers.view(np.uint64)
    for _ in range(2):
        bits = (bits ^ bits >> np.uint64(32)) * _MIXER
    return bits ^ bits >> np.uint64(32)


def fingerprints(batch: pa.RecordBatch, names: Sequence[str]) -> Numbers:
    """Equal for rows with equal readings. Other columns, such as a row number, may differ."""
    prints = np.ones(len(batch), np.uint64)
    for name in names:
        numbers = readings(batch, name)
        prints = mixed(prints ^ np.where(np.isnan(numbers), np.nan, numbers + 0.0).view(np.uint64))
    return prints


def changes(*columns: Numbers) -> Numbers:
    """Marks the first row, and each that differs from the one before."""
    marks = np.zeros(len(columns[0]), np.bool_)
    marks[:1] = True
    for column in columns:
        marks[1:] |= column[1:] != column[:-1]
    return marks


def whole_times(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """The same rows, which are in time order, cut only between times."""
    held: list[pa.RecordBatch] = []
    for batch in filter(len, batches):
        times = times_of(batch)
        going_on = int(np.searchsorted(times, times_of(held[-1])[-1], "right")) if held else 0
        if going_on:
            held.append(batch[:going_on])
        if going_on < len(batch):
            if held:
                yield held[0] if len(held) == 1 else concat(held)
            held = [batch[going_on:]]
    if held:
        yield held[0] if len(held) == 1 else concat(held)


class Shared(NamedTuple):
    """The rows of a batch whose moment holds rows of more than one file."""

    rows: Numbers
    moments: Numbers  # the key's number in the high half; in the low, how many times it has had


class Timeline:
    """Numbers each key's moments, over batches that come in time order and hold whole times."""

    def __init__(self, key: tuple[str, ...]) -> None:
        self._key, self._index = key, KeyIndex()
        self._last = np.empty((0, 4), np.int64)

    def shared(
        self, batch: pa.RecordBatch, origins: Numbers, file_of: Numbers, has_ties: Numbers
    ) -> Shared:
        """Also marks in `has_ties` the files that have several rows in one moment."""
        slots = self._index.slots(key_bytes(batch, self._key))
        if (missing := len(self._index) - len(self._last)) > 0:
            blank = np.tile([NEVER, 0, 0, 0], (max(missing, len(self._last)), 1))
            self._last = np.concatenate([self._last, blank])
        rows, moments = empty((2, len(batch)), np.int64)
        times, last = times_of(batch), self._last
        count = _share(slots, times, origins, file_of, last, has_ties, rows, moments)
        return Shared(rows[:count], moments[:count])

    def is_latest(self, moments: Numbers) -> Numbers:
        latest: Numbers = self._last[moments >> 32, 1] == moments
        return latest


@kernel
def times_meet(times: Numbers, origins: Numbers) -> bool:
    """Whether rows of different origins have the same time, as they must to share a moment."""
    for row in range(1, len(times)):
        if times[row] == times[row - 1] and origins[row] != origins[row - 1]:
            return True
    return False


@kernel
def _share(
    slots: Numbers,
    times: Numbers,
    origins: Numbers,
    file_of: Numbers,
    last: Numbers,
    has_ties: Numbers,
    rows: Numbers,
    moments: Numbers,
) -> int:
    """`last` holds each key's time, moment, that moment's first row, and its latest file."""
    is_shared, any_shared = np.zeros(len(slots), np.bool_), False
    for row in range(len(slots)):
        slot, file = np.int64(slots[row]), file_of[origins[row]]
        if times[row] != last[slot, 0]:
            last[slot, 0], last[slot, 2] = times[row], row
            last[slot, 1] = slot << 32 | (last[slot, 1] + 1) & 0xFFFFFFFF
        elif file == last[slot, 3]:
            has_ties[file] = True
        else:
            is_shared[last[slot, 2]] = any_shared = True
        last[slot, 3] = file
        rows[row], moments[row] = last[slot, 2], last[slot, 1]
    count = 0
    for row in range(len(slots) if any_shared else 0):
        if is_shared[rows[row]]:
            rows[count], moments[count] = row, moments[row]
            count += 1
    return count
