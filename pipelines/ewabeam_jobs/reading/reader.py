"""Files and pieces as typed rows."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from ewabeam.arrays import Numbers
from ewabeam.threads import ahead, map_ahead
from ewabeam_jobs.reading.clock_changes import ClockChanges
from ewabeam_jobs.reading.convert import to_rows
from ewabeam_jobs.reading.files import InputFile
from ewabeam_jobs.reading.layout import Layout
from ewabeam_jobs.reading.rows import NoRows, Rows, gathered, joined
from ewabeam_jobs.reading.splitting import Piece, Stretch, Task, tasks_of, whole_piece

_MOST_THREADS = 6


def read_files(
    files: Iterable[InputFile | Stretch], layout: Layout, clock: ClockChanges | None = None
) -> Iterator[Rows]:
    """The rows of whole files, or of stretches of them, in source order, read ahead on threads.

    Give a `clock` where `files` are only some of the job's.
    """
    reached: list[InputFile] = []
    changes = clock or ClockChanges(layout, reached.copy)

    def steps() -> Iterator[Callable[[], list[Rows]]]:
        for file in files:
            stretch = file if isinstance(file, Stretch) else Stretch(file)
            reached.append(stretch.file)
            try:
                piece = whole_piece(stretch, layout.options, layout)
            except NoRows:
                continue
            for task in tasks_of(piece, layout.options, layout.coded_keys):
                yield partial(_run, task, piece, layout, changes)

    threads = min(pa.cpu_count(), _MOST_THREADS)
    done = map_ahead(lambda step: step(), ahead(steps(), 1), threads, depth=threads)
    return gathered(rows for parts in done for rows in parts)


def read_piece(piece: Piece, layout: Layout, clock: ClockChanges | None = None) -> Iterator[Rows]:
    clock = clock or ClockChanges(layout, list)
    for task in tasks_of(piece, layout.options, layout.coded_keys):
        yield from _run(task, piece, layout, clock)


def _run(task: Task, piece: Piece, layout: Layout, clock: ClockChanges) -> list[Rows]:
    def are_later(numbers: Numbers, keys: Sequence[Hashable], walls: Numbers) -> Numbers:
        return np.isin(numbers, clock.later_rows(piece.file))

    parts = [to_rows(cells, layout, are_later) for cells in task()]
    return [joined(parts)] if piece.form else parts
