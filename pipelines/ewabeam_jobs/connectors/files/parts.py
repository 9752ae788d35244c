"""The parts of an output folder, as the state knows them, and how to read them back."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ewabeam.core.arrays import Numbers, to_arrow, to_numpy
from ewabeam.core.columns import TIME
from ewabeam.core.keys import KeyIndex, key_bytes
from ewabeam.errors import StateError
from ewabeam.state.notes import Notes
from ewabeam.state.records import FOLDER, FORGOTTEN, ID, PARTS, Part
from ewabeam_jobs.connectors.files import history
from ewabeam_jobs.connectors.files.history import ORIGIN, SETTLED
from ewabeam_jobs.connectors.sink import Undo

BATCH_ROWS = 1 << 18


class Parts:
    def __init__(self, notes: Notes, folder: Path, form: str) -> None:
        self.notes, self.folder, self.form = notes, folder, form
        self.prefix = f"rows-{notes.get(ID)}-"

    def name(self, number: int) -> str:
        shard = self.notes.shard
        place = f"{number:09}" if shard is None else f"{shard:03}-{number:06}"
        return f"{self.prefix}{place}.{self.form}"

    def last(self) -> Part | None:
        return folder.last if (folder := self.notes.get(FOLDER)) else None

    def is_intact(self, part: Part) -> bool:
        file = self.folder / self.name(part.number)
        return file.is_file() and file.stat().st_size == part.size

    def can_refold(self, part: Part) -> bool:
        files = [history.history_folder(self.notes) / n for n in history.history_names(part.number)]
        return part.latest is not None and self.is_intact(part) and all(map(Path.exists, files))

    def since(self, time: int) -> list[Part]:
        """The parts from the first that reaches `time`, as far back as the history is whole."""
        known = self.notes.all(PARTS)
        parts = []
        part = self.last()
        while part and self.can_refold(part):
            parts.append(part)
            part = known.get(str(part.number - 1))
        while parts and (parts[-1].latest or 0) < time:
            parts.pop()
        return parts[::-1]

    def undo(self, part: Part) -> Undo:
        try:
            undo = history.read_undo(self.notes, part.number)
        except (OSError, pa.ArrowException) as error:
            raise self.notes.damaged(error) from error
        for key in self._forgotten_since(part):
            undo.pop(key, None)
        return undo

    def rows(self, part: Part, key: tuple[str, ...]) -> Iterator[pa.RecordBatch]:
        """A Parquet part's rows, with TIME and ORIGIN if it has a history."""
        forgotten = set(self._forgotten_since(part))
        try:
            if part.latest is None:
                yield from self._batches(part)
                return
            for batch, (times, origins) in _side_by_side(self._batches(part), self._order(part)):
                if forgotten:
                    origins = _settle(origins, key_bytes(batch, key), forgotten)
                yield batch.append_column(TIME, times).append_column(ORIGIN, origins)
        except (OSError, pa.ArrowException) as error:
            file = self.folder / self.name(part.number)
            raise StateError(f"cannot read {file} or its history back: {error}") from error

    def origins(self, part: Part | None) -> Numbers | None:
        if not (part and self.can_refold(part)):
            return None
        return np.concatenate([to_numpy(batch[ORIGIN], np.int32) for batch in self._order(part)])

    def _batches(self, part: Part) -> Iterator[pa.RecordBatch]:
        with pq.ParquetFile(self.folder / self.name(part.number)) as parquet:
            yield from parquet.iter_batches(BATCH_ROWS, use_threads=False)

    def _order(self, part: Part) -> Iterator[pa.RecordBatch]:
        return history.read_order(self.notes, part.number, BATCH_ROWS)

    def _forgotten_since(self, part: Part) -> list[bytes]:
        marks = self.notes.all(FORGOTTEN) if part.latest is not None else {}
        return [bytes.fromhex(key) for key, commit in marks.items() if commit >= part.commit]


def _settle(origins: pa.Array, keys: pa.Array, forgotten: set[bytes]) -> pa.Array:
    index = KeyIndex()
    slots = index.slots(keys)
    settled = np.array([key in forgotten for key in index.keys().to_pylist()])
    return to_arrow(np.where(settled[slots], np.int32(SETTLED), to_numpy(origins, np.int32)))


def _side_by_side(
    batches: Iterator[pa.RecordBatch], others: Iterator[pa.RecordBatch]
) -> Iterator[tuple[pa.RecordBatch, list[pa.Array]]]:
    """Pairs two readers of the same rows, whose batches need not end at the same places."""
    other = next(others)
    for batch in batches:
        while len(batch):
            if not len(other):
                other = next(others)
            count = min(len(batch), len(other))
            yield batch[:count], other[:count].columns
            batch, other = batch[count:], other[count:]
