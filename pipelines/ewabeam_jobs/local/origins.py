"""Where each row came from, as two hidden columns that stay with it while it waits or is sorted."""

from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa

from ewabeam.core.arrays import Numbers, to_arrow
from ewabeam.state.notes import Changes
from ewabeam.state.records import ORIGINS, Origin, ReadFile
from ewabeam.state.store import Store
from ewabeam_jobs.connectors.files.history import ORIGIN
from ewabeam_jobs.formats.names import absolute, source_order
from ewabeam_jobs.formats.rows import Rows

LINE = "__line__"  # int64 line, row number or offset; 0 for a row out of the history

Place = tuple[str, bool, int, str, int, int]


class Origins:
    """Numbers the files and partitions. `changes` must go into the next commit.

    A watched file keeps its origin under any name, and other content under its name gets another.
    """

    def __init__(self, store: Store) -> None:
        saved = store.all(ORIGINS)
        self._origins = [saved[str(number)] for number in range(len(saved))]
        self._numbers = {origin.file or origin: n for n, origin in enumerate(self._origins)}
        self._files: Mapping[str, int] = {}
        self.changes: Changes = {}

    def expect(self, files: Mapping[str, int]) -> None:
        """Takes the numbers of the watched files whose rows come next, by their names."""
        self._files = files
        for name, file in files.items():
            if file not in self._numbers:
                self.number(Origin(name, "line", file))

    def mark(self, rows: Rows) -> pa.RecordBatch:
        named = (Origin(o.source, o.unit, self._files.get(o.source, 0)) for o in rows.origins)
        numbers = np.array(list(map(self.number, named)), np.int32)
        origins = np.repeat(numbers, [len(origin.numbers) for origin in rows.origins])
        lines = rows.numbers.astype(np.int64, copy=False)
        batch = rows.batch.append_column(ORIGIN, to_arrow(origins))
        return batch.append_column(LINE, to_arrow(lines))

    def locate(self, batch: pa.RecordBatch) -> list[tuple[Origin, int]]:
        places = zip(batch[ORIGIN].to_pylist(), batch[LINE].to_pylist(), strict=True)
        return [(self._origins[number], line) for number, line in places]

    def last_name(self) -> str:
        return max((origin.source for origin in self._origins), default="")

    def files(self) -> Numbers:
        """Each origin's file number, or 0."""
        return np.array([origin.file for origin in self._origins], np.int64)

    def ranks(self, known: Mapping[int, ReadFile]) -> Numbers:
        """Each origin's place in source order, which settles ties in time as a batch job does."""
        of_files = places(known, known)
        of_origins = [
            of_files.get(origin.file) or _place(absolute(origin.source), False, 0, 0)
            for origin in self._origins
        ]
        ranks = {place: rank for rank, place in enumerate(sorted(of_origins))}
        return np.array([ranks[place] for place in of_origins], np.int64)

    def number(self, origin: Origin) -> int:
        number = self._numbers.setdefault(origin.file or origin, len(self._origins))
        if self._origins[number : number + 1] != [origin]:
            self._origins[number : number + 1] = [origin]
            self.changes[ORIGINS[number]] = origin
        return number


def places(known: Mapping[int, ReadFile], numbers: Iterable[int]) -> dict[int, Place]:
    """Sorted, these give source order. A file's editions stand in turn where its last one does."""
    firsts = {number: known[number].first_edition or number for number in sorted(numbers)}
    latest = {first: known[number] for number, first in firsts.items()}
    return {n: _place(latest[f].path, latest[f].present, f, n) for n, f in firsts.items()}


def _place(path: str, present: bool, first_edition: int, number: int) -> Place:
    """A log's rotations that are gone had no more names to tell their age by."""
    log, age, date = source_order(path)
    return log, present, age * present, date * present, first_edition, number
