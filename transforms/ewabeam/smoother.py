"""Averages for a table in memory, with no pipeline."""

import os
from contextlib import closing, suppress
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from ewabeam.core.arrays import Numbers, one_array, to_arrow, to_numpy
from ewabeam.core.columns import (
    KEY,
    LATE,
    TIME,
    check_names,
    readings,
    settled,
    unfit_rows,
    with_time,
)
from ewabeam.core.keys import coded, key_bytes
from ewabeam.core.ordering import time_order
from ewabeam.core.series import SeriesTable, Stats, stat_columns
from ewabeam.core.threads import map_ahead
from ewabeam.errors import DataError, UsageError
from ewabeam.frames import frame_of
from ewabeam.options import Options

Table = TypeVar("Table")
_CHUNK_ROWS = 1 << 18
_PAGE_WORDS = 512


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
        from ewabeam.state.store import load_series

        smoother = cls(late=late)
        smoother._series = load_series(path)
        return smoother

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write every key's state and the options to the folder `path`."""
        from ewabeam.state.store import save_series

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
        series, time = self._series, self._series.options.time
        if time and not pa.types.is_temporal(table[time].type):
            table = with_time(table, series.options)  # how to read these is settled over all rows
        if len(table) > max(2 * _CHUNK_ROWS, len(series)):
            before, stats = series.records.copy(), None
            try:
                stats = self._fold_hopefully(table)
            finally:
                if stats is None:
                    series.restore(before)
            if stats is not None:
                return stats
        batch = self._checked(table)
        starts = range(0, max(len(table), 1), _CHUNK_ROWS)
        slots = np.concatenate([series.slots(table.slice(start, _CHUNK_ROWS)) for start in starts])
        if time is None:
            return series.fold_slots(slots, batch)
        times = to_numpy(batch.column(TIME), np.int64)
        if series.in_order(slots, times):
            return series.fold_slots(slots, batch)
        if self._late == "error" and (late := times < series.records[:, 0][slots]).any():
            raise DataError(
                f"row {late.argmax()} is older than its key's last folded row ({late.sum()} such "
                "in all), so nothing was folded; late='mark' keeps them with null stats"
            )
        return self._fold_sorted(slots, batch, time_order(times))

    def _checked(self, table: pa.Table) -> pa.RecordBatch:
        """The times, and the readings as floats, so that nothing can fail once folding begins."""
        options = self._series.options
        table = with_time(table, options)
        for reason, mask in unfit_rows(table, options).items():
            raise DataError(f"row {mask.argmax()} cannot be folded: {reason}")
        columns = {n: to_arrow(readings(table, n)) for n in (*options.value, *options.alpha_column)}
        return pa.record_batch(columns | ({TIME: one_array(table[TIME])} if options.time else {}))

    def _fold_hopefully(self, table: pa.Table) -> Stats | None:
        """Fold each chunk while threads prepare the next. None at a row that is unfit or late."""
        series, numbers = self._series, self._series.room_for(len(table))
        dropped, ties = np.zeros(len(table), np.bool_), 0

        def prepared(start: int) -> tuple[int, pa.RecordBatch]:
            chunk = table.slice(start, _CHUNK_ROWS)
            batch, keys = self._checked(chunk), key_bytes(chunk, series.options.key)
            numbers[:, start : start + len(chunk) : _PAGE_WORDS] = 0  # a page's first use is slow
            few = len(series) < _CHUNK_ROWS // 4
            return start, batch.append_column(KEY, coded(keys) if few else keys)

        starts, threads = range(0, len(table), _CHUNK_ROWS), min(max(pa.cpu_count() - 1, 2), 4)
        with suppress(DataError), closing(map_ahead(prepared, starts, threads, threads)) as chunks:
            for start, batch in chunks:
                stats = series.fold_slots(series.slots(batch), batch, numbers, start)
                if stats.late is not None:
                    return None
                if stats.dropped is not None:
                    dropped[start : start + len(batch)] = stats.dropped
                ties += stats.ties
            return Stats(numbers, None, dropped if dropped.any() else None, ties)
        return None

    def _fold_sorted(self, slots: Numbers, batch: pa.RecordBatch, order: Numbers) -> Stats:
        stats = self._series.fold_slots(slots[order], batch.take(to_arrow(order)))
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        late, dropped = (None if mask is None else mask[places] for mask in stats[1:3])
        return Stats(stats.numbers.take(places, axis=1), late, dropped, stats.ties)
