"""A bounded sample of all rows, in runs of neighbours, that shows how many series they are."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ewabeam.core.arrays import Numbers, to_arrow, to_numpy
from ewabeam.core.columns import TIME
from ewabeam_jobs.formats.files import file_key
from ewabeam_jobs.formats.layout import Layout
from ewabeam_jobs.formats.rows import Rows
from ewabeam_jobs.formats.texts import as_text, text_array, where
from ewabeam_jobs.inference.labels import label_columns

SENDER = "__sender__"  # each row's file or message key

_FIRST_ROWS = 2**13  # are all kept
_LATER_ROWS = 2**14
_RUN_ROWS = 128
_SPREAD_RUNS, _TELLING_RUNS = 8, 4  # of a batch
_MOST_PINNED = 32


class _Run(NamedTuple):
    place: tuple[str, int]
    rows: pa.RecordBatch
    pinned: bool


class SeriesSample:
    def __init__(self, layout: Layout) -> None:
        self.labels, self.seen = label_columns(layout), 0
        self.other_labels: set[str] = set()  # columns that no longer hold the layout's sole label
        self.from_messages = False
        self._layout = layout
        self._runs: list[_Run] = []
        self._with_senders = not (layout.key or layout.options.no_key)
        self._batches, self._stride = 0, 1

    def see(self, rows: Rows) -> None:
        if not (self.labels or self._with_senders):
            return
        count, first = len(rows.batch), max(0, _FIRST_ROWS - self.seen)
        self.seen, self._batches = self.seen + count, self._batches + 1
        starts = self._where_labels_change(rows.batch)
        pinned = bool(first or starts)
        if not pinned and self._batches % self._stride:
            return
        if self._layout.time and not self._layout.key:
            starts += _where_times_turn(to_numpy(rows.batch.column(TIME), np.int64))
        starts += np.linspace(0, count - _RUN_ROWS, _SPREAD_RUNS, dtype=int).tolist()
        spans = (np.arange(max(start, 0), min(start + _RUN_ROWS, count)) for start in starts)
        chosen = np.unique(np.concatenate([np.arange(min(first, count)), *spans]))
        self._keep(rows, chosen, pinned)

    def merge(self, other: "SeriesSample") -> None:
        self.seen += other.seen
        self.other_labels |= other.other_labels
        runs = sorted(self._runs + other._runs, key=lambda run: run.place)
        self._runs = [run._replace(pinned=False) for run in runs]
        self._thin(4 * _LATER_ROWS)

    def rows(self) -> pa.RecordBatch | None:
        """In source order, with the key, the labels and the first value."""
        return pa.concat_batches([run.rows for run in self._runs]) if self._runs else None

    def _keep(self, rows: Rows, chosen: Numbers, pinned: bool) -> None:
        layout = self._layout
        names = [*layout.key, *self.labels, layout.value[0], *[TIME] * bool(layout.time)]
        taken = rows.batch.select(list(dict.fromkeys(names))).take(to_arrow(chosen))
        # A dictionary would keep all of its batch's texts alive.
        columns = [as_text(c) if pa.types.is_dictionary(c.type) else c for c in taken.columns]
        batch = pa.RecordBatch.from_arrays(columns, taken.schema.names)
        if self._with_senders:
            self.from_messages = rows.sender is not None
            batch = batch.append_column(SENDER, _senders(rows, chosen))
        origin = next(origin for origin in rows.origins if len(origin.numbers))
        self._runs.append(_Run((origin.source, int(origin.numbers[0])), batch, pinned))
        if pinned and len(self._runs) > _MOST_PINNED and all(run.pinned for run in self._runs):
            self._runs = [self._runs[0]._replace(rows=self.rows())]
        self._thin(_LATER_ROWS)

    def _thin(self, most: int) -> None:
        while len(loose := [n for n, run in enumerate(self._runs) if not run.pinned]) > 2:
            if len(loose) <= 256 and sum(len(self._runs[n].rows) for n in loose) <= most:
                return
            dropped, self._stride = set(loose[1::2]), 2 * self._stride
            self._runs = [run for n, run in enumerate(self._runs) if n not in dropped]

    def _where_labels_change(self, batch: pa.RecordBatch) -> list[int]:
        """A second sensor may have only a few rows among millions."""
        starts = []
        for name, sole in self._layout.sole_labels:
            if name in self.other_labels or name not in self.labels:
                continue
            column = batch.column(name)
            codes = column.indices if pa.types.is_dictionary(column.type) else column
            changes = np.flatnonzero(where(pc.not_equal(codes[1:], codes[:-1])))[:_RUN_ROWS] + 1
            places = np.concatenate([[0], changes])
            for place, cell in zip(
                places, as_text(column.take(to_arrow(places))).to_pylist(), strict=True
            ):
                if (cell or "").strip() not in ("", sole):
                    self.other_labels.add(name)
                    starts.append(int(place) - _RUN_ROWS // 2)
                    break
        return starts


def _where_times_turn(times: Numbers) -> list[int]:
    """There one series ends and the next starts, if they stand one after the other."""
    back = times[1:] < times[:-1]
    if 2 * np.count_nonzero(back) > len(back):
        back = times[1:] > times[:-1]
    turns = np.flatnonzero(back)
    starts: list[int] = (turns[:: len(turns) // _TELLING_RUNS + 1] - _RUN_ROWS // 2).tolist()
    return starts


def _senders(rows: Rows, chosen: Numbers) -> pa.Array:
    if rows.sender:
        keys = map(rows.sender, rows.numbers[chosen].tolist())
        return text_array(
            [key.decode(errors="replace") if isinstance(key, bytes) else key for key in keys]
        )
    ends = np.cumsum([len(origin.numbers) for origin in rows.origins])
    names = ["" if o.unit == "offset" else file_key(o.source) for o in rows.origins]
    return text_array(names).take(to_arrow(np.searchsorted(ends, chosen, "right")))
