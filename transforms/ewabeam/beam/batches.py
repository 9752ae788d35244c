"""`SmoothBatches`: Arrow in and out."""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.utils import windowed_value

from ewabeam.beam.base import (
    REJECTS,
    SmoothingTransform,
    by_bucket,
    groups,
    note_rejects,
    timed_options,
    with_time_and_order,
)
from ewabeam.beam.fold import STAMP, stamps
from ewabeam.core.arrays import concat, from_bytes, to_arrow
from ewabeam.core.columns import TIME, check_names, readings, unfit_rows, visible, without
from ewabeam.core.series import Folded
from ewabeam.errors import DataError, UsageError, unknown
from ewabeam.options import Options


class SmoothBatches(SmoothingTransform):
    """Add each key's averages, and a `late` column, to pyarrow RecordBatches or Tables.

    Rows come out regrouped, in RecordBatches that have the Beam timestamp of the batch that the
    rows came in. Rejects are batches of the input's columns and a `reason`.
    """

    def _check(self) -> None:
        if self._options.value in ((), ("*",)):
            raise UsageError("SmoothBatches needs value, the names of the columns to average")

    def expand(self, pcoll: beam.PCollection) -> Any:
        options = timed_options(self._options)
        buckets = self._bucket_count(pcoll)
        split = _Split(options, self._order, buckets, self._keeps_rejects, self._timed_by)
        emit = beam.ParDo(_Restamp()).with_output_types(pa.RecordBatch)
        return self._through_fold(pcoll, options, split, emit)


class _Split(beam.DoFn):
    def __init__(
        self,
        options: Options,
        order: str | None,
        buckets: int,
        keeps_rejects: bool,
        timed_by: str | None,
    ):
        self._options, self._order, self._timed_by = options, order, timed_by
        self._buckets, self._keeps_rejects = buckets, keeps_rejects

    def process(self, element: Any, stamp: Any = beam.DoFn.TimestampParam) -> Iterator[Any]:
        if not isinstance(element, pa.RecordBatch | pa.Table):
            raise DataError(f"SmoothBatches takes Arrow batches, not {type(element).__name__}")
        for batch in element.to_batches() if isinstance(element, pa.Table) else [element]:
            yield from self._split(batch, stamp.micros)

    def _split(self, batch: pa.RecordBatch, stamp: int) -> Iterator[Any]:
        options, names = self._options, batch.schema.names
        check_names([*names, TIME] if options.time == TIME else names, options)
        if self._order and self._order not in names:
            raise unknown("column", self._order, names)
        for name in options.numeric_inputs:
            readings(batch[:0], name)  # a wrong type fails here, not after the wait
        if STAMP not in names:
            batch = batch.append_column(STAMP, to_arrow(np.full(len(batch), stamp)))
        batch = with_time_and_order(batch, options, stamps(batch), self._order, self._timed_by)
        unfit = unfit_rows(batch, options)
        for reason, mask in unfit.items():
            rows = visible(batch.filter(to_arrow(mask)))
            note_rejects(len(rows), rows[:1].to_pylist()[0], reason, self._keeps_rejects)
            reasons = from_bytes([reason.encode()] * len(rows)).cast(pa.string())
            yield beam.pvalue.TaggedOutput(REJECTS, rows.append_column("reason", reasons))
        yield from by_bucket(without(batch, unfit), options, self._buckets)


class _Restamp(beam.DoFn):
    def process(self, folded: Folded, window: Any = beam.DoFn.WindowParam) -> Iterator[Any]:
        batch = folded.marked()
        for stamp, rows in groups(batch, stamps(batch)):
            # A copy, since Beam would pickle a slice with all that it was cut from.
            yield windowed_value.create(concat([visible(rows)]), stamp, (window,))
