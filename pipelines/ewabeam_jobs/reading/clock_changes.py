"""Which rows of a file fall in the second pass of the hour that repeats.

That shows only in the order of the whole file, so a file with such rows is read once more, and
every piece of it gets the same answer.
"""

import threading
from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ewabeam.core.arrays import Numbers, to_numpy
from ewabeam.core.columns import TIME
from ewabeam.errors import DataError
from ewabeam_jobs.formats.convert import to_rows
from ewabeam_jobs.formats.files import InputFile, absolute_file
from ewabeam_jobs.formats.layout import Layout
from ewabeam_jobs.formats.pieces import Stretch, tasks_of
from ewabeam_jobs.formats.times.zones import ONE_CHANGE, RepeatedHour
from ewabeam_jobs.inference.forms import whole_piece


class _Repeated(NamedTuple):
    """A file's rows in a repeated hour, oldest first."""

    numbers: Numbers
    keys: list[Hashable]
    walls: Numbers
    opens_the_file: bool  # no row is older
    fills_the_file: bool


class ClockChanges:
    """`inputs` gives all the files of the job, read already or not, and is rarely asked."""

    def __init__(self, layout: Layout, inputs: Callable[[], Iterable[InputFile]]) -> None:
        self._layout, self._inputs = layout, inputs
        self._lock = threading.Lock()
        self._files: list[InputFile] = []
        self._hour, self._fed = RepeatedHour(), 0  # it has seen the files before this one
        self._answers: dict[str, Numbers] = {}

    def later_rows(self, file: InputFile) -> Numbers:
        with self._lock:
            rows = _repeated_rows(file, self._layout)
            later = RepeatedHour()(rows.numbers, rows.keys, rows.walls)
            if rows.fills_the_file and not later.any():
                later = self._after_earlier_files(absolute_file(file), rows)
            elif rows.opens_the_file:
                first_change = rows.walls < rows.walls.min() + ONE_CHANGE
                if not later[first_change].any():
                    later |= first_change  # only the second pass leads into the next hour
            return rows.numbers[later]

    def _after_earlier_files(self, file: InputFile, rows: _Repeated) -> Numbers:
        if file.path in self._answers:
            return self._answers[file.path]
        if not self._files or self._files[-1].path < file.path:
            sizes = dict(map(absolute_file, self._inputs()))
            self._files = sorted(map(InputFile._make, sizes.items()))
        start = end = bisect_left(self._files, file.path, key=lambda other: other.path)
        earlier = []
        while start not in (0, self._fed) and (found := self._rows_of(self._files[start - 1])):
            earlier.append(found)
            start -= 1
        if start != self._fed:
            self._hour = RepeatedHour()
        for other, found in zip(
            [*self._files[start:end], file], [*reversed(earlier), rows], strict=True
        ):
            self._answers[other.path] = self._hour(found.numbers, found.keys, found.walls)
        self._fed = end + 1
        return self._answers[file.path]

    def _rows_of(self, file: InputFile) -> _Repeated | None:
        try:
            rows = _repeated_rows(file, self._layout)
        except DataError:  # it is empty or gone, or will be named when its own turn comes
            nothing = np.empty(0, np.int64)
            return _Repeated(nothing, [], nothing, False, False)
        return rows if rows.keys else None


@lru_cache(maxsize=64)
def _repeated_rows(file: InputFile, layout: Layout) -> _Repeated:
    numbers: list[int] = []
    keys: list[Hashable] = []
    walls: list[int] = []

    def collect(at: Numbers, of: Sequence[Hashable], times: Numbers) -> Numbers:
        numbers.extend(at.tolist())
        keys.extend(of)
        walls.extend(times.tolist())
        return np.zeros(len(at), np.bool_)

    trend = count = 0
    oldest = []
    for task in tasks_of(whole_piece(Stretch(file), layout.options, layout), layout.options):
        for cells in task():
            rows = to_rows(cells, layout, collect)
            times = to_numpy(rows.batch.column(TIME), np.int64)
            trend, count = trend + int(np.sign(np.diff(times)).sum()), count + len(times)
            if len(times):
                oldest.append((int(times.min()), int(rows.numbers[times.argmin()])))
    step = -1 if trend < 0 else 1
    opens = bool(oldest) and min(oldest)[1] in numbers
    return _Repeated(
        np.array(numbers[::step], np.int64),
        keys[::step],
        np.array(walls[::step], np.int64),
        opens,
        len(numbers) >= count,
    )
