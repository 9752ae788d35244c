"""Forgetting keys by their rows' times, so that it does not matter how the rows were batched."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ewabeam.core.arrays import to_arrow, to_mask, to_numpy
from ewabeam.core.columns import NEVER, TIME
from ewabeam.core.plan import plan_for
from ewabeam.core.series import SeriesTable
from ewabeam.watch.table import EVER


def stretches(batch: pa.RecordBatch, expire: int) -> Iterator[pa.RecordBatch]:
    """Rows in time order, cut so that no key can expire between two rows of one piece."""
    times, start = to_numpy(batch.column(TIME), np.int64), 0
    while start < len(batch):
        end = int(np.searchsorted(times, min(int(times[start]) + expire, EVER), "right"))
        yield batch[start:end]
        start = end


def restart_returning(series: SeriesTable, rows: pa.RecordBatch, expire: int) -> pa.Array:
    """Blanks and gives the keys whose first of these rows follows a gap of more than `expire`."""
    slots, firsts = np.unique(series.slots(rows), return_index=True)
    last, times = series.records[slots, 0], to_numpy(rows.column(TIME), np.int64)[firsts]
    gaps = (times - last).view(np.uint64)
    returning = slots[(last != NEVER) & (times > last) & (gaps > expire)]
    series.records[returning] = plan_for(series.options).blank
    return series.keys().take(to_arrow(returning))


def without_keys(series: SeriesTable, keys: pa.Array) -> SeriesTable:
    kept = np.flatnonzero(~to_mask(pc.is_in(series.keys(), keys)))
    smaller = SeriesTable(series.options)
    smaller.add(series.keys().take(to_arrow(kept)), series.records[kept])
    return smaller
