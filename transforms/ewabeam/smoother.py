"""Averages for a table in memory, with no pipeline."""

import copy
import os
import threading
from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack, closing, suppress
from typing import Annotated, Any, Literal, TypeAlias, TypeVar, Unpack

import numpy as np
import pyarrow as pa

from ewabeam.core.arrays import from_bytes, one_array, to_arrow, to_numpy
from ewabeam.core.carrying import check_same
from ewabeam.core.columns import (
    KEY,
    LATE,
    TIME,
    check_names,
    late_column,
    readings,
    settled,
    unfit_rows,
    with_time,
)
from ewabeam.core.keys import KeyIndex, coded, key_bytes
from ewabeam.core.ordering import time_order
from ewabeam.core.series import SeriesTable, Stats, stat_columns
from ewabeam.core.threads import check_threads, limited, map_ahead, stage_threads
from ewabeam.errors import DataError, UsageError
from ewabeam.frames import frame_of
from ewabeam.keywords import Keywords, OnChange, continues, spelled_out
from ewabeam.options import Options

Table = TypeVar("Table")
Late: TypeAlias = Annotated[
    Literal["error", "mark"],
    "A row older than its key's last folded one makes the update fail and change nothing, "
    "or gets null stats and true in a column `late`.",
]
Threads: TypeAlias = Annotated[
    int | None, "The most cores to use. Default: those that the process may use."
]
_CHUNK_ROWS = 1 << 18
_PAGE_WORDS = 512


@spelled_out
def smooth(table: Table, *, threads: Threads = None, **options: Unpack[Keywords]) -> Table:
    """Add each key's averages to a pyarrow, pandas or Polars table.

    Rows are folded in `time` order (row order without it) and come back in the order given.

    >>> import pyarrow as pa
    >>> smooth(pa.table({"temp": [40, 49]}), value="temp", stats="raw,mean").to_pydict()
    {'temp': [40, 49], 'temp_raw': [4.0, 8.5], 'temp_mean': [40.0, 44.5]}
    """
    return Smoother(threads=threads, **options).update(table)


class Smoother:
    """`smooth` that can go on: any series of updates gives the bits of one call over all rows.

    Threads may share one. Their updates take turns.
    """

    _loaded_with: Options | None = None
    _threads: int | None = None

    @spelled_out
    def __init__(
        self, *, late: Late = "error", threads: Threads = None, **options: Unpack[Keywords]
    ) -> None:
        """Begin with no key."""
        if late not in ("error", "mark"):
            raise UsageError(f"late={late!r} must be error or mark")
        check_threads(threads)
        self._late, self._threads, self._turn = late, threads, threading.Lock()
        self._series = SeriesTable(Options.of(**options))
        self._series.options.check_has_time()

    def __getstate__(self) -> dict[str, Any]:
        with self._turn:
            return copy.deepcopy({name: x for name, x in vars(self).items() if name != "_turn"})

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _turn=threading.Lock())

    @classmethod
    @spelled_out
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        late: Late = "error",
        threads: Threads = None,
        on_change: OnChange = None,
        **options: Unpack[Keywords],
    ) -> "Smoother":
        """Go on from a state folder that `save` or a job wrote, with the options that it holds.

        Options that are given take the place of those, if `on_change` allows.
        """
        from ewabeam.state.store import load_series

        smoother, series = cls(late=late, threads=threads), load_series(path)
        wanted = series.options.changed(**options) if options else series.options
        if "*" in wanted.value:
            wanted = wanted.changed(value=series.options.value)
        wanted.check_has_time()
        if not continues(on_change):
            check_same(series.options, wanted)
        smoother._series = series if wanted == series.options else series.continued(wanted)
        smoother._loaded_with = series.options
        return smoother

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write every key's state and the options to the folder `path`."""
        from ewabeam.state.store import save_series

        with self._turn:
            save_series(path, self._series, self._loaded_with)

    def current(self, keys: Iterable[Any] | None = None) -> pa.Table:
        """Each key's last time and stats, as a pyarrow table with the keys as text.

        Args:
            keys: Those to give, in this order; tuples, for a key of several columns. One that has
                had no row has null stats and the count 0. Default: all.
        """
        with self._turn:
            names = self._series.options.key
            return pa.table(self._series.current(None if keys is None else _keys(keys, names)))

    def update(self, table: Table) -> Table:
        """Fold more rows, and return them with their stats."""
        frame = frame_of(table)
        with self._turn, limited(self._threads):
            options = self._series.options
            if not len(self._series):
                options = settled(options, frame.numeric_columns())
                self._series = SeriesTable(options)
            check_names(frame.names(), options)
            needed = {*options.key, *options.numeric_inputs, options.time}
            stats = self._fold(frame.select([name for name in frame.names() if name in needed]))
        names = (output.name for output in options.outputs)
        added = dict(zip(names, stat_columns(options, stats), strict=True))
        if self._late == "mark":
            late = np.zeros(stats.numbers.shape[1], np.bool_) if stats.late is None else stats.late
            added.update([late_column(frame.select([LATE] * (LATE in frame.names())), late)])
        result: Table = frame.extended(added, None if stats.dropped is None else ~stats.dropped)
        return result

    def _fold(self, table: pa.Table) -> Stats:
        series, time = self._series, self._series.options.time
        if time and not pa.types.is_temporal(table[time].type):
            table = with_time(table, series.options)  # how to read these is settled over all rows
        if len(table) > max(2 * _CHUNK_ROWS, len(series)) and (stats := self._fold_as_given(table)):
            return stats
        batch, known = self._checked(table), len(series)
        starts = range(0, max(len(table), 1), _CHUNK_ROWS)
        slots = np.concatenate([series.slots(table.slice(start, _CHUNK_ROWS)) for start in starts])
        if time is None:
            return series.fold_slots(slots, batch)
        times, keeps_last = to_numpy(batch[TIME], np.int64), series.options.duplicates == "last"
        if not keeps_last and series.in_order(slots, times):
            return series.fold_slots(slots, batch)
        is_late, age = (np.less_equal, "no later") if keeps_last else (np.less, "older")
        if self._late == "error" and (late := is_late(times, series.records[:, 0][slots])).any():
            series.restore(series.records[:known].copy())
            raise DataError(
                f"row {late.argmax()} is {age} than its key's last folded row ({late.sum()} such "
                "in all), so nothing was folded; late='mark' keeps them with null stats"
            )
        order = time_order(times)
        stats = series.fold_slots(slots[order], batch.take(to_arrow(order)))
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        late_rows, dropped = (None if mask is None else mask[places] for mask in stats[1:3])
        return Stats(stats.numbers.take(places, axis=1), late_rows, dropped, stats.ties)

    def _checked(self, table: pa.Table) -> pa.RecordBatch:
        """The times, and the readings as floats, so that nothing can fail once folding begins."""
        options = self._series.options
        table = with_time(table, options)
        for reason, mask in unfit_rows(table, options).items():
            raise DataError(f"row {mask.argmax()} cannot be folded: {reason}")
        columns = {name: to_arrow(readings(table, name)) for name in options.numeric_inputs}
        return pa.record_batch(columns | ({TIME: one_array(table[TIME])} if options.time else {}))

    def _fold_as_given(self, table: pa.Table) -> Stats | None:
        """Fold each chunk while threads prepare the next. At an unfit or late row, undo it all."""
        series, numbers = self._series, self._series.room_for(len(table))
        before, dropped = series.records.copy(), np.zeros(len(table), np.bool_)
        indexes = defaultdict[int, KeyIndex](KeyIndex)  # by thread

        def prepared(start: int) -> tuple[slice, pa.RecordBatch]:
            chunk, rows = table.slice(start, _CHUNK_ROWS), slice(start, start + _CHUNK_ROWS)
            batch, keys = self._checked(chunk), key_bytes(chunk, series.options.key)
            numbers[:, rows][:, ::_PAGE_WORDS] = 0  # a page's first use is slow
            few = len(series) < _CHUNK_ROWS // 4
            return rows, batch.append_column(
                KEY, coded(keys, indexes[threading.get_ident()]) if few else keys
            )

        # With no keys to find, the fold is the longest stage, and must not share its core.
        threads = max(stage_threads() - (not series.options.key), 1)
        starts = range(0, len(table), _CHUNK_ROWS)
        with suppress(DataError), ExitStack() as undo:
            undo.callback(series.restore, before)
            with closing(map_ahead(prepared, starts, threads, max(threads, 2))) as chunks:
                for rows, batch in chunks:
                    stats = series.fold_slots(series.slots(batch), batch, numbers[:, rows])
                    if stats.late is not None:
                        return None
                    if stats.dropped is not None:
                        dropped[rows] = stats.dropped
            undo.pop_all()
            return Stats(numbers, None, dropped if dropped.any() else None, 0)
        return None


def _keys(given: Iterable[Any], names: tuple[str, ...]) -> pa.Array:
    """As bytes. Arrow spells each part, as it does for a table's rows."""
    if isinstance(given, pa.Array | pa.ChunkedArray):
        given = given.to_pylist()
    is_one = isinstance(given, str | bytes) or not hasattr(given, "__iter__")
    rows: list[Any] = [given] if is_one else list(given)
    rows = [row if isinstance(row, tuple | list) else (row,) for row in rows]
    for row in rows:
        if len(row) != len(names) or any(part is None for part in row):
            raise UsageError(f"keys holds {row!r}, which is no key of the columns {list(names)}")
    if not (rows and names):
        return from_bytes([b""] * len(rows))
    try:
        columns = [pa.array(parts) for parts in zip(*rows, strict=True)]
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise UsageError(f"keys mixes types: {error}") from None
    return key_bytes(pa.record_batch(columns, list(names)), names)
