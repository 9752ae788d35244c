"""Files and pieces as typed rows."""

import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import lru_cache, partial

import numpy as np
import pyarrow as pa

from ewabeam.arrays import Numbers, to_numpy
from ewabeam.columns import TIME
from ewabeam.threads import ahead, map_ahead
from ewabeam_jobs.reading.convert import to_rows
from ewabeam_jobs.reading.files import InputFile
from ewabeam_jobs.reading.layout import Layout
from ewabeam_jobs.reading.rows import NoRows, Rows, gathered, joined
from ewabeam_jobs.reading.splitting import Piece, Stretch, Task, tasks_of, whole_piece
from ewabeam_jobs.reading.zones import RepeatedHour

_MOST_THREADS = 6
_looking_back = threading.Lock()


def read_files(files: Iterable[InputFile | Stretch], layout: Layout) -> Iterator[Rows]:
    """The rows of whole files, or of stretches of them, in source order, read ahead on threads."""

    def steps() -> Iterator[Callable[[], list[Rows]]]:
        for file in files:
            stretch = file if isinstance(file, Stretch) else Stretch(file)
            try:
                piece = whole_piece(stretch, layout.options, layout)
            except NoRows:
                continue
            for task in tasks_of(piece, layout.options, layout.coded_keys):
                yield partial(_run, task, piece, layout)

    threads = min(pa.cpu_count(), _MOST_THREADS)
    done = map_ahead(lambda step: step(), ahead(steps(), 1), threads, depth=threads)
    return gathered(rows for parts in done for rows in parts)


def read_piece(piece: Piece, layout: Layout) -> Iterator[Rows]:
    for task in tasks_of(piece, layout.options, layout.coded_keys):
        yield from _run(task, piece, layout)


def _run(task: Task, piece: Piece, layout: Layout) -> list[Rows]:
    def are_later(numbers: Numbers, keys: Sequence[Hashable], walls: Numbers) -> Numbers:
        with _looking_back:
            return np.isin(numbers, _rows_after_clock_changes(piece.file, layout))

    parts = [to_rows(cells, layout, are_later) for cells in task()]
    return [joined(parts)] if piece.form else parts


@lru_cache(maxsize=4)
def _rows_after_clock_changes(file: InputFile, layout: Layout) -> Numbers:
    """The rows in the second pass of a repeated hour.

    That shows only in the order of the whole file, so a file with such rows is read once more,
    and every piece of it gets the same answer.
    """
    found: list[tuple[Numbers, Sequence[Hashable], Numbers]] = []

    def collect(numbers: Numbers, keys: Sequence[Hashable], walls: Numbers) -> Numbers:
        found.append((numbers, keys, walls))
        return np.zeros(len(numbers), np.bool_)

    trend = 0
    for task in tasks_of(whole_piece(Stretch(file), layout.options, layout), layout.options):
        for cells in task():
            times = to_numpy(to_rows(cells, layout, collect).batch.column(TIME), np.int64)
            trend += int(np.sign(np.diff(times)).sum())
    hour = RepeatedHour(newest_first=trend < 0)
    later = [numbers[hour.are_later(keys, walls)] for numbers, keys, walls in found]
    return np.concatenate([np.empty(0, np.int64), *later])
