"""Averages for a table in memory, with no pipeline."""

import os
from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from ewabeam.arrays import Numbers, empty, one_array, to_arrow, to_numpy
from ewabeam.columns import (
    KEY,
    LATE,
    NEVER,
    TIME,
    check_names,
    null_rows,
    readings,
    settled,
    unfit_rows,
    with_time,
)
from ewabeam.errors import DataError, UsageError
from ewabeam.frames import frame_of
from ewabeam.keys import coded, key_bytes
from ewabeam.options import Options
from ewabeam.ordering import is_sorted, time_order
from ewabeam.series import SeriesTable, Stats, stat_columns
from ewabeam.threads import behind, map_ahead

Table = TypeVar("Table")
_CHUNK_ROWS = 1 << 18


def smooth(table: Table, **options: Any) -> Table:
    """Add each key's averages to a pyarrow, pandas or Polars table.

    Rows are folded in `time` order (row order without it) and come back in the order given.

    >>> import pyarrow as pa
    >>> smooth(pa.table({"temp": [40, 49]}), value="temp", stats="raw,mean").to_pydict()
    {'temp': [40, 49], 'temp_raw': [4.0, 8.5], 'temp_mean': [40.0, 44.5]}
    """
    return Smoother(**options).update(table)


class Smoother:
    """`smooth` that can go on: any series of updates gives the bits of one call over all rows.

    A row older than its key's last folded row is late. By default the update is then refused and
    changes nothing; with `late="mark"` such rows get null stats and true in a `late` column.
    """

    def __init__(self, *, late: str = "error", **options: Any) -> None:
        if late not in ("error", "mark"):
            raise UsageError(f"late={late!r} must be error or mark")
        self._late = late
        self._series = SeriesTable(Options.of(**options))
        self._series.options.check_has_time()

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, late: str = "error") -> "Smoother":
        """Go on from a state folder that `save` or a job wrote, with the options that it holds."""
        from ewabeam.store import load_series

        smoother = cls(late=late)
        smoother._series = load_series(path)
        return smoother

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write every key's state and the options to the folder `path`."""
        from ewabeam.store import save_series

        save_series(path, self._series)

    def update(self, table: Table) -> Table:
        """Fold more rows, and return them with their stats."""
        frame = frame_of(table)
        options = self._series.options
        if not len(self._series) and (full := settled(options, frame.numeric_columns())) != options:
            options, self._series = full, SeriesTable(full)
        check_names(frame.names(), options, [LATE] * (self._late == "mark"))
        time = [options.time] if options.time else []
        names = [*options.key, *options.value, *options.alpha_column, *time]
        stats = self._fold(frame.select(list(dict.fromkeys(names))))
        added = dict(
            zip((o.name for o in options.outputs), stat_columns(options, stats), strict=True)
        )
        if self._late == "mark":
            none = np.zeros(stats.numbers.shape[1], np.bool_)
            added[LATE] = to_arrow(none if stats.late is None else stats.late)
        result: Table = frame.extended(added, None if stats.dropped is None else ~stats.dropped)
        return result

    def _fold(self, table: pa.Table) -> Stats:
        series, options = self._series, self._series.options
        needed = {*options.value, *options.alpha_column, options.time}
        others = [name for name in table.column_names if name in needed]
        batch = pa.RecordBatch.from_arrays([one_array(table[name]) for name in others], others)
        batch = with_time(batch, options)
        for reason, mask in unfit_rows(batch, options).items():
            raise DataError(f"row {mask.argmax()} cannot be folded: {reason}")
        for name in options.key:
            if (nulls := null_rows(table[name])) is not None:
                raise DataError(f"row {nulls.argmax()} cannot be folded: its key {name!r} is null")
        # As floats now, so that no later column can fail once the first has been folded.
        numbers = {n: to_arrow(readings(batch, n)) for n in (*options.value, *options.alpha_column)}
        large = len(table) > max(_CHUNK_ROWS, len(series))
        if options.time is None and large:
            return self._fold_chunks(table, pa.record_batch(numbers))
        if options.time is None:
            return series.fold_slots(
                np.concatenate([*self._slots(table)]), pa.record_batch(numbers)
            )
        batch = pa.record_batch(numbers | {TIME: batch.column(TIME)})
        times = to_numpy(batch.column(TIME), np.int64)
        if large and times[0] >= series.records[:, 0].max(initial=NEVER) and is_sorted(times):
            return self._fold_chunks(table, batch)
        slots = np.concatenate(list(self._slots(table)))
        if series.in_order(slots, times):
            return series.fold_slots(slots, batch)
        if self._late == "error" and (late := times < series.records[:, 0][slots]).any():
            raise DataError(
                f"row {late.argmax()} is older than its key's last folded row ({late.sum()} such "
                "in all), so nothing was folded; late='mark' keeps them with null stats"
            )
        return self._fold_sorted(slots, batch, time_order(times))

    def _slots(self, table: pa.Table) -> Iterator[Numbers]:
        """A chunk at a time. Hashing keys costs more than the fold, so threads do it ahead."""
        series, key = self._series, self._series.options.key
        chunks = [table.slice(start, _CHUNK_ROWS) for start in range(0, len(table), _CHUNK_ROWS)]
        if len(chunks) < 2:
            keys = iter([key_bytes(table, key)])
        else:
            threads = pa.cpu_count()
            keys = map_ahead(lambda c: coded(key_bytes(c, key)), chunks, threads, 2 * threads)
        return (series.slots(pa.record_batch({KEY: column})) for column in keys)

    def _fold_chunks(self, table: pa.Table, batch: pa.RecordBatch) -> Stats:
        """For rows of which none can be late, so folding need not wait for the last key."""
        numbers = empty((len(self._series.options.outputs), len(table)), np.float64)
        dropped = np.zeros(len(table), np.bool_)
        start = ties = 0

        def place(chunk: tuple[slice, Stats]) -> None:
            rows, stats = chunk
            numbers[:, rows] = stats.numbers
            if stats.dropped is not None:
                dropped[rows] = stats.dropped

        with behind(place) as place_later:
            for slots in self._slots(table):
                rows = slice(start, start + len(slots))
                stats = self._series.fold_slots(slots, batch[rows])
                place_later((rows, stats))
                start, ties = rows.stop, ties + stats.ties
        return Stats(numbers, None, dropped if dropped.any() else None, ties)

    def _fold_sorted(self, slots: Numbers, batch: pa.RecordBatch, order: Numbers) -> Stats:
        stats = self._series.fold_slots(slots[order], batch.take(to_arrow(order)))
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        late, dropped = (None if mask is None else mask[places] for mask in stats[1:3])
        return Stats(stats.numbers.take(places, axis=1), late, dropped, stats.ties)
