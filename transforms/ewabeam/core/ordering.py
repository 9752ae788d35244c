"""Putting rows in time order, in memory or through spill files."""

import os
import tempfile
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain, pairwise
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ewabeam.core.arrays import Numbers, concat, empty, to_arrow, to_numpy
from ewabeam.core.columns import ORDER, TIME, readings
from ewabeam.core.compiling import kernel
from ewabeam.core.dictionaries import Dictionaries
from ewabeam.core.threads import behind, map_ahead, stage_threads

RUN_BYTES = 48 << 20  # sorted at once; a few such runs are in memory at any moment
_MOST_THREADS = 4
_FILES_PER_RUN = 6
_SAMPLES_PER_RUN = 2048


def is_sorted(numbers: Numbers) -> bool:
    return bool((numbers[1:] >= numbers[:-1]).all())


def is_rising(numbers: Numbers) -> bool:
    return bool((numbers[1:] > numbers[:-1]).all())


def time_order(times: Numbers, *ties: Numbers) -> Numbers:
    """The stable order of rows by `times`, then by each of `ties`. All are int64."""
    if not ties:
        return _stable_order(times)
    order = time_order(*ties)
    return order[_stable_order(times[order])]


def _stable_order(numbers: Numbers) -> Numbers:
    """Sort each number's leading bits packed with its row: NumPy's plain sort is vectorised."""
    if is_sorted(numbers):
        return np.arange(len(numbers))
    least, row_bits = int(numbers.min()), len(numbers).bit_length()
    cut = max((int(numbers.max()) - least).bit_length() + row_bits - 64, 0)
    numbers, packed = np.ascontiguousarray(numbers), empty((len(numbers),), np.uint64)
    _pack(numbers, least, cut, row_bits, packed)
    packed.sort()
    order: Numbers = packed.view(np.int64)
    if not _unpack(numbers, cut, row_bits, packed):
        return order[np.argsort(numbers[order], kind="stable")]
    return order


@kernel
def _pack(numbers: Numbers, least: int, cut: int, row_bits: int, packed: Numbers) -> None:
    for row in range(len(numbers)):
        leading = (np.uint64(numbers[row]) - np.uint64(least)) >> np.uint64(cut)
        packed[row] = leading << np.uint64(row_bits) | np.uint64(row)


@kernel
def _unpack(numbers: Numbers, cut: int, row_bits: int, packed: Numbers) -> bool:
    """Leave the rows alone. False if the bits that were cut would order some of them otherwise."""
    mask, before, is_right = np.uint64((1 << row_bits) - 1), packed[0], True
    for place in range(len(packed)):
        word = packed[place]
        if cut and word ^ before <= mask and numbers[word & mask] < numbers[before & mask]:
            is_right = False
        packed[place], before = word & mask, word
    return is_right


def _ranks(batch: pa.RecordBatch, name: str) -> Numbers:
    """int64 numbers in the order of a numeric column, with the missing ones last."""
    column = batch.column(name)
    if name == ORDER:
        return to_numpy(column, np.int64)
    numbers = readings(batch, name)
    bits = np.where(np.isfinite(numbers), numbers + 0.0, np.inf).view(np.int64)
    return np.where(bits < 0, bits ^ (2**63 - 1), bits)


def taken(batch: pa.RecordBatch, order: Numbers) -> pa.RecordBatch:
    """`batch` in the given order of all its rows."""
    return batch if is_sorted(order) else pc.take(batch, to_arrow(order), boundscheck=False)


def sort_batch(batch: pa.RecordBatch, ties: Sequence[str] = ()) -> pa.RecordBatch:
    """Sort by TIME, then by those of the numeric columns `ties` that it has, then as given."""
    times = _times(batch)
    if is_rising(times):
        return batch
    order = time_order(times)
    for depth in range(len(ties := [name for name in ties if name in batch.schema.names])):
        # Sort by one more column only while rows are still level on all before it.
        keys = [times, *(_ranks(batch, name) for name in ties[:depth])]
        if not np.all([np.diff(key[order]) == 0 for key in keys], axis=0).any():
            break
        order = time_order(*keys, _ranks(batch, ties[depth]))
    return taken(batch, order)


def sorted_batches(
    batches: Iterable[pa.RecordBatch], ties: Sequence[str] = (), spill_dir: str | None = None
) -> Generator[pa.RecordBatch, None, None]:
    """`sort_batch` over any number of batches, in bounded memory.

    Sorted runs go to disk. They come back one stretch of time after another, so a single key
    that holds all the rows is no harder than many.
    """
    dictionaries = Dictionaries()
    runs = _runs(map(dictionaries.encode, batches))
    first = [run for run in (next(runs, None), next(runs, None)) if run is not None]
    if len(first) < 2:
        yield from (dictionaries.decode(sort_batch(concat(run), ties)) for run in first)
        return
    with tempfile.TemporaryDirectory(prefix=".ewabeam-spill-", dir=spill_dir) as folder:
        spill, threads = _Spill(Path(folder), ties), min(stage_threads(), _MOST_THREADS)
        # Popped, so that the list does not keep the first runs in memory.
        runs = chain((first.pop(0) for _ in range(2)), runs)
        list(map_ahead(spill.add, enumerate(runs), threads))
        yield from spill.merged(dictionaries.decode, threads)


def merged_batches(
    batches: Iterable[pa.RecordBatch], ties: Sequence[str]
) -> Iterator[pa.RecordBatch]:
    """`sorted_batches` for batches that are in memory already, and whose order means nothing.

    While they hardly overlap in time, as is usual, nothing goes to disk.
    """
    waiting = deque(sorted(((_times(b).min(), b) for b in batches if len(b)), key=itemgetter(0)))
    taken_in_turn = (waiting.popleft()[1] for _ in range(len(waiting)))
    dictionaries = Dictionaries()
    rest: list[pa.RecordBatch] = []
    for some in _runs(map(dictionaries.encode, taken_in_turn)):
        run = sort_batch(concat(rest + some), ties)
        final = int(np.searchsorted(_times(run), waiting[0][0])) if waiting else len(run)
        rest = [run[final:]] if final < len(run) else []
        if final:
            yield dictionaries.decode(run[:final])
        if sum(batch.nbytes for batch in rest) > RUN_BYTES // 2:
            break
    if rest or waiting:
        yield from sorted_batches(chain(map(dictionaries.decode, rest), taken_in_turn), ties)


def _times(batch: pa.RecordBatch) -> Numbers:
    return to_numpy(batch.column(TIME), np.int64)


def _runs(batches: Iterable[pa.RecordBatch]) -> Iterator[list[pa.RecordBatch]]:
    held: list[pa.RecordBatch] = []
    size = 0
    for batch in batches:
        held.append(batch)
        size += batch.nbytes
        if size >= RUN_BYTES:
            yield held
            held, size = [], 0
    if size:
        yield held


class _Part(NamedTuple):
    """Some rows of a spill file."""

    path: str
    start: int
    end: int
    is_last: bool


class _Spill:
    """Each run is several files, so that the disk and its cache are given back along the way."""

    def __init__(self, folder: Path, ties: Sequence[str]) -> None:
        self._folder, self._ties = folder, ties
        self._samples: list[Numbers] = []  # of the runs' times
        self._paths: dict[tuple[int, int], str] = {}

    def add(self, numbered: tuple[int, list[pa.RecordBatch]]) -> None:
        number, batches = numbered
        run = concat(batches)
        batches.clear()  # to free them
        run = sort_batch(run, self._ties)
        rows = -(-len(run) // _FILES_PER_RUN)
        for start in range(0, len(run), rows):
            self._paths[number, start] = path = str(self._folder / f"{number}-{start}.arrow")
            with pa.OSFile(path, "wb") as file, pa.ipc.new_file(file, run.schema) as writer:
                writer.write_batch(run[start : start + rows])
        times = _times(run)
        self._samples.append(times[np.linspace(0, len(times) - 1, _SAMPLES_PER_RUN).astype(int)])

    def merged(
        self, finish: Callable[[pa.RecordBatch], pa.RecordBatch], threads: int
    ) -> Generator[pa.RecordBatch, None, None]:
        stretches = map_ahead(
            lambda parts: (finish(self._read(parts)), parts), self._stretches(), threads
        )
        with behind(os.remove, depth=len(self._paths)) as remove, closing(stretches):
            for batch, parts in stretches:
                for part in parts:
                    if part.is_last:
                        remove(part.path)
                yield batch

    def _stretches(self) -> Iterator[list[_Part]]:
        step = _SAMPLES_PER_RUN // 2
        edges, repeats = np.unique(
            np.sort(np.concatenate(self._samples))[::step], return_counts=True
        )
        # A time that fills a stretch gets one of its own, which needs no sorting.
        crowded = set(edges[repeats > 1].tolist())
        edges = np.unique(np.concatenate([edges, edges[repeats > 1] + 1]))
        paths = [path for _, path in sorted(self._paths.items())]
        cuts = np.array([self._cuts(path, edges) for path in paths])
        for edge, (starts, ends) in zip(edges.tolist(), pairwise(cuts.T), strict=True):
            parts = [
                _Part(paths[file], starts[file], ends[file], ends[file] == cuts[file, -1])
                for file in np.flatnonzero(starts < ends)
            ]
            if edge in crowded and not self._ties:
                yield from ([part] for part in parts)
            elif parts:
                yield parts

    def _read(self, parts: list[_Part]) -> pa.RecordBatch:
        copies = [concat([_mapped(part.path)[part.start : part.end]]) for part in parts]
        return sort_batch(concat(copies), self._ties)

    @staticmethod
    def _cuts(path: str, edges: Numbers) -> Numbers:
        times = _times(_mapped(path))
        return np.append(np.searchsorted(times, edges), len(times)).astype(np.int32)


def _mapped(path: str) -> pa.RecordBatch:
    """Mapped afresh for each slice: pages count as the process's memory until unmapped."""
    with pa.memory_map(path) as file:
        return pa.ipc.open_file(file).get_batch(0)
