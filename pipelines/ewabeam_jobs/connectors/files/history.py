"""What a refold needs beside a part: each row's time and origin, and the keys' earlier records."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ewabeam.core.arrays import from_bytes, to_arrow, to_mask, to_numpy
from ewabeam.core.columns import NEVER, TIME
from ewabeam.state.notes import Changes, Notes
from ewabeam.state.records import FOLDER, FORGOTTEN, PARTS
from ewabeam_jobs.connectors.commit import Commit
from ewabeam_jobs.connectors.sink import Undo

ORIGIN = "__origin__"  # int32 number of the file or partition that a row came from
SETTLED = -1  # the origin of a row whose key was forgotten since: it is never folded again

UNDO = pa.schema([("key", pa.large_binary()), ("record", pa.large_binary())])
_ORDER = pa.schema([(TIME, pa.int64()), (ORIGIN, pa.int32())])


def history_folder(notes: Notes) -> Path:
    return notes.folder / "history"


def history_names(number: int) -> list[str]:
    return [f"{number}.order", f"{number}.undo"]


def end_history(notes: Notes) -> Changes:
    """For when a refold of the parts so far would miss rows, or use other options."""
    if not ((noted := notes.get(FOLDER)) and noted.has_history):
        return {}
    ended = replace(noted, last=replace(noted.last, latest=None), has_history=False)
    return notes.without(PARTS) | notes.without(FORGOTTEN) | {FOLDER: ended}


def trim_history(notes: Notes, before: int) -> None:
    """Gives up the oldest parts that end `before` a time, and the marks that only they need."""
    parts = sorted(notes.all(PARTS).values(), key=lambda part: part.number)
    old = list(takewhile(lambda part: (part.latest or NEVER) < before, parts[:-1]))
    if old:
        first = min(part.commit for part in parts[len(old) :])
        marks = notes.all(FORGOTTEN)
        notes.update({PARTS[part.number]: None for part in old})
        notes.update({FORGOTTEN[key]: None for key, commit in marks.items() if commit < first})


def sweep_history(notes: Notes) -> None:
    """Removes the files of the parts that can be refolded no more. Nothing may be staged."""
    folder = history_folder(notes)
    if folder.is_dir():
        kept = notes.read(PARTS.name)
        for file in (file for file in folder.iterdir() if file.stem not in kept):
            file.unlink()


def read_order(notes: Notes, number: int, rows: int) -> Iterator[pa.RecordBatch]:
    file = history_folder(notes) / history_names(number)[0]
    with pq.ParquetFile(file, page_checksum_verification=True) as order:
        yield from order.iter_batches(rows, use_threads=False)


def read_undo(notes: Notes, number: int) -> Undo:
    file = history_folder(notes) / history_names(number)[1]
    with pq.ParquetFile(file, page_checksum_verification=True) as undo:
        return dict(
            zip(
                *(column.to_pylist() for column in undo.read(use_threads=False).columns),
                strict=True,
            )
        )


class HistoryDraft:
    def __init__(self, commit: Commit, number: int, closing: ExitStack) -> None:
        order, undo = (commit.stage("history", n) for n in history_names(number))
        writer = pq.ParquetWriter(
            order,
            _ORDER,
            use_dictionary=False,
            column_encoding="DELTA_BINARY_PACKED",
            write_statistics=False,
            write_page_checksum=True,
        )
        self._order = closing.enter_context(writer)
        writer = pq.ParquetWriter(
            undo, UNDO, use_dictionary=False, write_statistics=False, write_page_checksum=True
        )
        self._undo, self._earlier = closing.enter_context(writer), from_bytes([])
        self.latest = NEVER

    def write(self, batch: pa.RecordBatch) -> None:
        times, origins = batch.column(TIME), batch.column(ORIGIN)
        self._order.write_batch(pa.RecordBatch.from_arrays([times, origins], schema=_ORDER))
        unsettled = to_numpy(origins, np.int32) != SETTLED
        self.latest = int(to_numpy(times, np.int64).max(initial=self.latest, where=unsettled))

    def extend(self, earlier: Undo) -> None:
        """Takes over the records of a part that goes on. They hold against those that follow."""
        keys = from_bytes(list(earlier))
        self.remember(pa.record_batch([keys, from_bytes(list(earlier.values()))], schema=UNDO))
        self._earlier = keys

    def remember(self, undo: pa.RecordBatch) -> None:
        if len(self._earlier):
            undo = undo.filter(to_arrow(~to_mask(pc.is_in(undo["key"], self._earlier))))
        if len(undo):
            self._undo.write_batch(undo)
