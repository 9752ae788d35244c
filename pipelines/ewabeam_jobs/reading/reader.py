"""Files and pieces as typed rows."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import chain
from threading import Lock

import numpy as np

from ewabeam.core.arrays import Numbers
from ewabeam.core.threads import ahead, map_ahead
from ewabeam_jobs.formats import limits
from ewabeam_jobs.formats.convert import to_rows, to_rows_together
from ewabeam_jobs.formats.files import InputFile
from ewabeam_jobs.formats.layout import Layout
from ewabeam_jobs.formats.pieces import Piece, Stretch, tasks_of
from ewabeam_jobs.formats.rows import Cells, NoRows, Rows, joined, neighbours
from ewabeam_jobs.formats.tables import Task
from ewabeam_jobs.inference.forms import whole_piece
from ewabeam_jobs.reading.clock_changes import ClockChanges

_MOST_TOGETHER, _BYTES_TOGETHER = 64, 4 * limits.MIB  # files that one thread reads in a row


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
            yield from ((task, piece) for task in _tasks(piece, layout))

    def steps() -> Iterator[Callable[[], Iterable[Rows]]]:
        stretches = (file if isinstance(file, Stretch) else Stretch(file) for file in files)
        for run in neighbours(stretches, _share_of_a_step):
            reached.extend(stretch.file for stretch in run)
            if len(run) > 1:
                yield partial(_run_all, tasks(run), layout, changes)
            else:
                yield from (partial(_run, *task, layout, changes) for task in tasks(run))

    def run(step: Callable[[], Iterable[Rows]]) -> Iterable[Rows]:
        with alone if gently() else nullcontext():
            return step()

    alone = Lock()
    done = map_ahead(run, ahead(steps(), 1))
    parts = (rows for step in done for rows in step)
    return (joined(some) for some in neighbours(parts, _share_of_a_batch))


def _share_of_a_batch(rows: Rows) -> float:
    """Small neighbours are joined, so that later steps pay their cost per batch less often."""
    count, size = len(rows.batch) + len(rows.rejects), rows.batch.get_total_buffer_size()
    return float(max(8 * count / limits.BATCH_ROWS, 4 * size / limits.BATCH_BYTES))


def _share_of_a_step(stretch: Stretch) -> float:
    """A small file takes longer to hand from thread to thread than to read."""
    return max(stretch.file.size / _BYTES_TOGETHER, 1 / _MOST_TOGETHER)


def read_piece(piece: Piece, layout: Layout, clock: ClockChanges | None = None) -> Iterator[Rows]:
    clock = clock or ClockChanges(layout, list)
    for task in _tasks(piece, layout):
        yield from _run(task, piece, layout, clock)


def _tasks(piece: Piece, layout: Layout) -> Iterator[Task]:
    only = layout.input_names if layout.options.keep and not layout.options.long else ()
    return tasks_of(piece, layout.options, layout.coded_keys, only)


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
