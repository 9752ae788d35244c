"""A last line that was taken and then goes on: the row that its half made is taken back.

It leaves the waiting rows or the history. Where there is no history, the key's record goes back
to what it was, which is noted whenever such a line is folded.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from ewabeam.core.arrays import Numbers, to_arrow, to_numpy
from ewabeam.core.columns import TIME
from ewabeam.core.keys import key_bytes
from ewabeam.core.series import SeriesTable
from ewabeam.options import Options
from ewabeam.state.notes import Changes
from ewabeam.state.records import HALF_ROWS, UNENDED, Unended
from ewabeam.state.store import Store
from ewabeam_jobs.connectors.files.history import ORIGIN
from ewabeam_jobs.connectors.sink import Undo
from ewabeam_jobs.connectors.source import FileNews
from ewabeam_jobs.formats.rows import Reject
from ewabeam_jobs.local.origins import LINE, Origins
from ewabeam_jobs.repeats.moments import fingerprints, times_of

_MOST_NOTED = 1000
DOUBLE = "its first half was folded as a row, and the output holds no history to fold again"
_STAYS = "the line has gone on, and the row that its first half made stays in the output"


class HalfLines:
    def __init__(
        self, news: FileNews | None, store: Store, origins: Origins, options: Options
    ) -> None:
        self.rows = list(news.half_rows()) if news else []  # not yet taken back
        self.keys = [_keys(half.rows.batch, options)[0] for half in self.rows]
        self.dropped = 0
        self._news, self._store, self._origins, self._options = news, store, origins, options
        self._saved = store.get(UNENDED) or []
        self._unended = {noted.file: noted for noted in self._saved}

    def times(self) -> list[int]:
        return [int(times_of(half.rows.batch)[0]) for half in self.rows]

    def without(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Takes rows that were taken in before."""
        for half in list(self.rows):
            row = half.rows.batch
            places = np.flatnonzero(times_of(batch) == times_of(row)[0])
            some = batch.take(to_arrow(places))
            names, (key,) = self._options.numeric_inputs, _keys(row, self._options)
            same = fingerprints(some, names) == fingerprints(row, names)
            same &= np.isin(self._files_of(some), list(half.files))
            same &= np.array([other == key for other in _keys(some, self._options)], np.bool_)
            if same.any():
                batch = batch.filter(to_arrow(np.arange(len(batch)) != places[same][-1]))
                self.rows.remove(half)
                self.dropped += 1
        return batch

    def undo(self) -> tuple[Undo, list[Reject]]:
        """For the rows that were folded with no history."""
        records, rejects = {}, []
        for half in list(self.rows):
            for noted in filter(None, (self._unended.pop(file, None) for file in half.files)):
                if noted.key is not None and noted.line == half.rows.numbers[0]:
                    key = bytes.fromhex(noted.key)
                    if self._store.seed([key]) != [(key, bytes.fromhex(noted.after))]:
                        break
                    records[key] = bytes.fromhex(noted.before)
                    rejects.append(replace(half.rows.reject(0, _STAYS), kept=True))
                    self.rows.remove(half)
                    break
        return records, rejects

    def doubles(self, batch: pa.RecordBatch) -> Numbers | None:
        """Marks the whole lines whose half could not be taken back, and stands for them."""
        if not self.rows:
            return None
        marks, files = np.zeros(len(batch), np.bool_), self._files_of(batch)
        for half in self.rows:
            at = to_numpy(batch.column(LINE), np.int64) == half.rows.numbers[0]
            at &= np.isin(files, list(half.files))
            if TIME in batch.schema.names:
                at &= times_of(batch) == times_of(half.rows.batch)[0]
            (key,) = _keys(half.rows.batch, self._options)
            marks[at] = [other == key for other in _keys(batch.filter(to_arrow(at)), self._options)]
        return marks

    def expect_more(self) -> None:
        """For a job with no history: the poll's unended lines are to be noted."""
        for file, line in self._news.unended.items() if self._news else ():
            self._unended.pop(file, None)
            self._unended[file] = Unended(file, line)
        self._unended = dict(list(self._unended.items())[-_MOST_NOTED:])

    def noting(
        self, batches: Iterable[pa.RecordBatch], table: SeriesTable
    ) -> Iterator[pa.RecordBatch]:
        """Each batch must be folded into `table` before the next is asked for."""
        lines = {file: noted.line for file, noted in self._unended.items() if noted.key is None}
        for batch in batches:
            start = 0
            for row, file in self._unended_rows(batch, lines) if lines else ():
                if row > start:
                    yield batch[start:row]
                line, start = batch[row : row + 1], row + 1
                known = len(table)
                slot = table.slots(line)[0]
                (key,) = _keys(line, self._options)
                is_new = len(table) > known and not self._store.seed([key])
                before = "" if is_new else table.records[slot].tobytes().hex()
                yield line
                after = table.records[slot].tobytes().hex()
                self._unended[file] = Unended(file, lines[file], key.hex(), before, after)
            if start < len(batch):
                yield batch[start:] if start else batch

    def changes(self) -> Changes:
        noted = list(self._unended.values())
        changes: Changes = {HALF_ROWS: True} if self.dropped < len(self.keys) else {}
        return changes if noted == self._saved else changes | {UNENDED: noted or None}

    def _unended_rows(self, batch: pa.RecordBatch, lines: dict[int, int]) -> list[tuple[int, int]]:
        files = self._files_of(batch)
        wanted = np.full(max(int(files.max()), *lines) + 1, -1)
        wanted[list(lines)] = list(lines.values())
        rows = np.flatnonzero(wanted[files] == to_numpy(batch.column(LINE), np.int64))
        if self._options.duplicates == "last" and TIME in batch.schema.names:
            times = times_of(batch)  # a row can displace only one in its own batch
            rows = rows[[np.count_nonzero(times == times[row]) == 1 for row in rows]]
        return list(zip(rows.tolist(), files[rows].tolist(), strict=True))

    def _files_of(self, batch: pa.RecordBatch) -> Numbers:
        return self._origins.files()[to_numpy(batch.column(ORIGIN), np.int32)]


def _keys(batch: pa.RecordBatch, options: Options) -> list[bytes]:
    return list(key_bytes(batch, options.key).cast(pa.large_binary()).to_pylist())
