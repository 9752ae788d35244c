"""Files and pieces as typed rows."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import chain
from threading import Lock

import numpy as np
import pyarrow as pa

from ewabeam.core.arrays import Numbers
from ewabeam.core.threads import ahead, map_ahead
from ewabeam_jobs.formats import limits
from ewabeam_jobs.formats.convert import to_rows, to_rows_together
from ewabeam_jobs.formats.files import InputFile
from ewabeam_jobs.formats.layout import Layout
from ewabeam_jobs.formats.rows import Cells, NoRows, Rows, gathered, joined
from ewabeam_jobs.reading.clock_changes import ClockChanges
from ewabeam_jobs.reading.pieces import Piece, Stretch, Task, tasks_of, whole_piece

_MOST_THREADS = 6
_MOST_TOGETHER, _BYTES_TOGETHER = 64, 5 * limits.MIB  # files that one thread reads in a row


def read_files(
    files: Iterable[InputFile | Stretch],
    layout: Layout,
    clock: ClockChanges | None = None,
    gently: Callable[[], bool] = lambda: False,
) -> Iterator[Rows]:
    """The rows of whole files, or of stretches of them, in source order, read ahead on threads.

    Give a `clock` where `files` are only some of the job's. While `gently()`, one thread reads.
    """
    reached: list[InputFile] = []
    changes = clock or ClockChanges(layout, reached.copy)

    def tasks(stretches: Iterable[Stretch]) -> Iterator[tuple[Task, Piece]]:
        for stretch in stretches:
            try:
                piece = whole_piece(stretch, layout.options, layout)
            except NoRows:
                continue
            yield from (
                (task, piece) for task in tasks_of(piece, layout.options, layout.coded_keys)
            )

    def steps() -> Iterator[Callable[[], Iterable[Rows]]]:
        for neighbours in _small_together(files):
            reached.extend(stretch.file for stretch in neighbours)
            if len(neighbours) > 1:
                yield partial(_run_all, tasks(neighbours), layout, changes)
            else:
                yield from (partial(_run, *task, layout, changes) for task in tasks(neighbours))

    def run(step: Callable[[], Iterable[Rows]]) -> Iterable[Rows]:
        with alone if gently() else nullcontext():
            return step()

    alone = Lock()
    threads = min(pa.cpu_count(), _MOST_THREADS)
    done = map_ahead(run, ahead(steps(), 1), threads, depth=threads)
    return gathered(rows for parts in done for rows in parts)


def _small_together(files: Iterable[InputFile | Stretch]) -> Iterator[list[Stretch]]:
    """A small file takes longer to hand from thread to thread than to read."""
    waiting: list[Stretch] = []
    size = 0
    for file in files:
        stretch = file if isinstance(file, Stretch) else Stretch(file)
        if waiting and size + stretch.file.size > _BYTES_TOGETHER:
            yield waiting
            waiting, size = [], 0
        waiting.append(stretch)
        size += max(stretch.file.size, _BYTES_TOGETHER // _MOST_TOGETHER)
    if waiting:
        yield waiting


def read_piece(piece: Piece, layout: Layout, clock: ClockChanges | None = None) -> Iterator[Rows]:
    clock = clock or ClockChanges(layout, list)
    for task in tasks_of(piece, layout.options, layout.coded_keys):
        yield from _run(task, piece, layout, clock)


def _run(task: Task, piece: Piece, layout: Layout, clock: ClockChanges) -> list[Rows]:
    parts = [_converted(cells, piece, layout, clock) for cells in task()]
    return [joined(parts)] if piece.form else parts


def _run_all(
    tasks: Iterator[tuple[Task, Piece]], layout: Layout, clock: ClockChanges
) -> Iterable[Rows]:
    """What goes beyond a batch, as well-packed files can, is left for the taker to read."""
    held: list[tuple[Cells, Piece]] = []
    rows = size = 0
    for task, piece in tasks:
        for cells in task():
            held.append((cells, piece))
            rows += len(cells.batch) + len(cells.rejects)
            size += cells.batch.get_total_buffer_size()
        if rows >= 2 * limits.BATCH_ROWS or size >= limits.BATCH_BYTES:
            break
    if not held:
        return []
    first = to_rows_together([cells for cells, _ in held], layout) or joined(
        [_converted(*part, layout, clock) for part in held]
    )
    return chain([first], (part for task in tasks for part in _run(*task, layout, clock)))


def _converted(cells: Cells, piece: Piece, layout: Layout, clock: ClockChanges) -> Rows:
    def are_later(numbers: Numbers, keys: Sequence[Hashable], walls: Numbers) -> Numbers:
        return np.isin(numbers, clock.later_rows(piece.file))

    return to_rows(cells, layout, are_later)
