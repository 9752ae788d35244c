"""Putting rows in time order, in memory or through spill files."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa

from ewabeam.arrays import Numbers, concat, to_arrow, to_numpy
from ewabeam.columns import ORDER, TIME, readings
from ewabeam.dictionaries import Dictionaries
from ewabeam.threads import ahead

RUN_BYTES = 48 << 20  # sorted at once; a few such runs are in memory at any moment
_SAMPLES_PER_RUN = 2048


def is_sorted(numbers: Numbers) -> bool:
    return bool((numbers[1:] >= numbers[:-1]).all())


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
    row_bits = len(numbers).bit_length()
    packed = (numbers - numbers.min()).view(np.uint64)
    cut = max(int(packed.max()).bit_length() + row_bits - 64, 0)
    packed >>= np.uint64(cut)
    packed <<= np.uint64(row_bits)
    packed |= np.arange(len(numbers), dtype=np.uint64)
    packed.sort()
    packed &= np.uint64(2**row_bits - 1)
    order: Numbers = packed.view(np.int64)
    if cut and not is_sorted(nearly := numbers[order]):
        return order[np.argsort(nearly, kind="stable")]
    return order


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
    return batch if is_sorted(order) else batch.take(to_arrow(order))


def sort_batch(batch: pa.RecordBatch, ties: Sequence[str] = ()) -> pa.RecordBatch:
    """Sort by TIME, then by those of the numeric columns `ties` that it has, then as given."""
    times = to_numpy(batch.column(TIME), np.int64)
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
) -> Iterator[pa.RecordBatch]:
    """`sort_batch` over any number of batches, in bounded memory.

    Sorted runs go to disk. They come back one stretch of time after another, so a single key
    that holds all the rows is no harder than many.
    """
    dictionaries = Dictionaries()
    runs = _runs(map(dictionaries.encode, batches))
    first = [run for run in (next(runs, None), next(runs, None)) if run is not None]
    if len(first) < 2:
        yield from (dictionaries.decode(sort_batch(run, ties)) for run in first)
        return
    with tempfile.TemporaryDirectory(prefix=".ewabeam-spill-", dir=spill_dir) as folder:
        spill = _Spill(Path(folder), ties)
        # Popped, so that the list does not keep the first runs in memory.
        for run in ahead(chain((first.pop(0) for _ in range(2)), runs), depth=1):
            spill.add(sort_batch(run, ties))
        yield from map(dictionaries.decode, ahead(spill.merged(), depth=1))


def _runs(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    held: list[pa.RecordBatch] = []
    size = 0
    for batch in batches:
        held.append(batch)
        size += batch.nbytes
        if size >= RUN_BYTES:
            run, held, size = concat(held), [], 0
            yield run
    if size:
        yield concat(held)


class _Spill:
    def __init__(self, folder: Path, ties: Sequence[str]) -> None:
        self._folder, self._ties = folder, ties
        self._paths: list[str] = []
        self._samples: list[Numbers] = []

    def add(self, run: pa.RecordBatch) -> None:
        self._paths.append(str(self._folder / f"{len(self._paths)}.arrow"))
        with pa.OSFile(self._paths[-1], "wb") as file, pa.ipc.new_file(file, run.schema) as writer:
            writer.write_batch(run)
        times = to_numpy(run.column(TIME), np.int64)
        self._samples.append(times[np.linspace(0, len(times) - 1, _SAMPLES_PER_RUN).astype(int)])

    def merged(self) -> Iterator[pa.RecordBatch]:
        step = _SAMPLES_PER_RUN // 2
        edges, repeats = np.unique(
            np.sort(np.concatenate(self._samples))[::step], return_counts=True
        )
        # A time that fills a stretch gets one of its own, which needs no sorting.
        crowded = set(edges[repeats > 1].tolist())
        edges = np.unique(np.concatenate([edges, edges[repeats > 1] + 1]))
        cuts = [self._cuts(path, edges) for path in self._paths]
        for edge, *bounds in zip(edges.tolist(), *map(pairwise, cuts), strict=True):
            slices = (
                _mapped(path)[start:end]
                for path, (start, end) in zip(self._paths, bounds, strict=True)
                if start < end
            )
            if edge in crowded and not self._ties:
                yield from slices
            elif parts := [concat([part]) for part in slices]:
                yield sort_batch(concat(parts), self._ties)

    @staticmethod
    def _cuts(path: str, edges: Numbers) -> list[int]:
        times = to_numpy(_mapped(path).column(TIME), np.int64)
        return [*np.searchsorted(times, edges).tolist(), len(times)]


def _mapped(path: str) -> pa.RecordBatch:
    """Mapped afresh for each slice: pages count as the process's memory until unmapped."""
    with pa.memory_map(path) as file:
        return pa.ipc.open_file(file).get_batch(0)
