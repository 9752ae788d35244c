"""The parts of an output folder, as the state knows them, and how to read them back."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ewabeam.core.arrays import to_arrow, to_numpy
from ewabeam.core.columns import TIME
from ewabeam.core.keys import KeyIndex, key_bytes
from ewabeam.errors import StateError
from ewabeam.state.store import Store
from ewabeam_jobs.connectors.files import history
from ewabeam_jobs.connectors.files.history import ORIGIN, SETTLED
from ewabeam_jobs.connectors.sink import Undo

_BATCH_ROWS = 1 << 18


@dataclass(frozen=True)
class Part:
    number: int
    commit: int
    rows: int
    ties: int
    size: int
    rewritten: int
    """Rows written for it so far, over all the times that it was replaced."""
    latest: int | None
    """Its greatest event time; None if it has no history, and so cannot be folded again."""


class Parts:
    def __init__(self, store: Store, folder: Path, form: str) -> None:
        self.store, self.folder, self.form = store, folder, form
        self.prefix = f"rows-{store.get('id')}-"

    def name(self, number: int) -> str:
        return f"{self.prefix}{number:09}.{self.form}"

    def last(self) -> Part | None:
        note = (self.store.get("folder") or {}).get("last")
        return Part(**note) if note else None

    def is_intact(self, part: Part) -> bool:
        file = self.folder / self.name(part.number)
        return file.is_file() and file.stat().st_size == part.size

    def can_refold(self, part: Part) -> bool:
        files = [history.history_folder(self.store) / n for n in history.history_names(part.number)]
        return part.latest is not None and self.is_intact(part) and all(map(Path.exists, files))

    def since(self, time: int) -> list[Part]:
        """The parts from the first that reaches `time`, as far back as the history is whole."""
        known = self.store.get_all("part")
        parts = []
        part = self.last()
        while part and self.can_refold(part):
            parts.append(part)
            note = known.get(str(part.number - 1))
            part = Part(**note) if note else None
        while parts and (parts[-1].latest or 0) < time:
            parts.pop()
        return parts[::-1]

    def undo(self, part: Part) -> Undo:
        try:
            undo = history.read_undo(self.store, part.number)
        except (OSError, pa.ArrowException) as error:
            raise self.store.damaged(error) from error
        for key in self._forgotten_since(part):
            undo.pop(key, None)
        return undo

    def rows(self, part: Part, key: tuple[str, ...]) -> Iterator[pa.RecordBatch]:
        """A Parquet part's rows, with TIME and ORIGIN if it has a history."""
        file = self.folder / self.name(part.number)
        forgotten = set(self._forgotten_since(part))
        try:
            with pq.ParquetFile(file) as parquet:
                batches = parquet.iter_batches(_BATCH_ROWS)
                if part.latest is None:
                    yield from batches
                    return
                order = history.read_order(self.store, part.number, _BATCH_ROWS)
                for batch, (times, origins) in _side_by_side(batches, order):
                    if forgotten:
                        origins = _settle(origins, key_bytes(batch, key), forgotten)
                    yield batch.append_column(TIME, times).append_column(ORIGIN, origins)
        except (OSError, pa.ArrowException) as error:
            raise StateError(f"cannot read {file} or its history back: {error}") from error

    def _forgotten_since(self, part: Part) -> list[bytes]:
        marks = self.store.get_all("forgotten") if part.latest is not None else {}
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
