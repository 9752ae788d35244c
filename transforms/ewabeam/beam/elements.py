"""`Smooth`: single elements in and out, gathered into batches for the fold."""

import pickle
from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import Any, NamedTuple

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.utils import windowed_value
from apache_beam.utils.timestamp import Timestamp

from ewabeam.arrays import from_bytes, to_arrow
from ewabeam.beam.base import (
    REJECTS,
    SmoothingTransform,
    by_bucket,
    note_rejects,
    with_time_and_order,
)
from ewabeam.beam.fold import STAMP, stamps
from ewabeam.beam.shapes import CARRIED, Pairs, Rows
from ewabeam.columns import KEY, LATE, unfit_rows
from ewabeam.errors import UsageError
from ewabeam.keys import key_bytes
from ewabeam.series import Folded

_GATHERED_ROWS = 1 << 14


class Rejected(NamedTuple):
    element: Any
    reason: str


class Smooth(SmoothingTransform):
    """Each key's averages, for (key, value) pairs or, with column names, for rows with a schema.

    A pair becomes (key, result), whose result has `time`, `value`, `late` and the stats. A row
    gains `<value>_<stat>` fields and `late`. Rejects have the fields `element` and `reason`.
    """

    def expand(self, pcoll: beam.PCollection) -> Any:
        options = self._options
        shape: Pairs | Rows
        if options.key or options.value or options.time or self._order:
            shape = Rows(options, pcoll.element_type, self._order)
        else:
            shape = Pairs(options, pcoll.element_type)
        gather = _Gather(shape, self._order, self._bucket_count(pcoll), self._keeps_rejects)
        emit = beam.ParDo(_Scatter(shape)).with_output_types(shape.output_type)
        return self._through_fold(pcoll, shape.options, gather, emit)


class _Gather(beam.DoFn):
    def __init__(self, shape: Pairs | Rows, order: str | None, buckets: int, keeps_rejects: bool):
        self._shape, self._order = shape, order
        self._buckets, self._keeps_rejects = buckets, keeps_rejects

    def start_bundle(self) -> None:
        self._held: list[Any] = []

    def process(self, _: Any, whole: Any = beam.DoFn.WindowedValueParam) -> Any:
        self._held.append(whole)
        return self._flush() if len(self._held) >= _GATHERED_ROWS else None

    def finish_bundle(self) -> Iterator[Any]:
        return self._flush()

    def _flush(self) -> Iterator[Any]:
        held, self._held = self._held, []
        by_window: dict[Any, list[Any]] = {}
        if held and isinstance(held[0].windows[0], beam.window.GlobalWindow):
            by_window[held[0].windows[0]] = held
        else:
            for whole in held:
                for window in whole.windows:
                    by_window.setdefault(window, []).append(whole)
        for window, elements in by_window.items():
            yield from self._batches(elements, (window,))

    def _batches(self, held: list[Any], windows: tuple[Any]) -> Iterator[Any]:
        options = self._shape.options
        try:
            batch = self._to_batch(held)
        except UsageError:
            raise
        except (ValueError, TypeError, OverflowError, AttributeError, pa.ArrowException) as error:
            if len(held) == 1:
                yield self._reject(held[0], windows, str(error))
            else:  # halve until the element at fault stands alone
                yield from self._batches(held[: len(held) // 2], windows)
                yield from self._batches(held[len(held) // 2 :], windows)
            return
        fit = np.ones(len(batch), np.bool_)
        for reason, unfit in unfit_rows(batch, options).items():
            yield from (self._reject(held[i], windows, reason) for i in np.flatnonzero(unfit & fit))
            fit &= ~unfit
        for pair in by_bucket(batch.filter(to_arrow(fit)), options, self._buckets):
            yield windowed_value.create(pair, int(stamps(pair[1]).min()), windows)

    def _to_batch(self, held: list[Any]) -> pa.RecordBatch:
        options = self._shape.options
        carried, keys, columns = self._shape.split([whole.value for whole in held])
        micros = np.array([whole.timestamp_micros for whole in held], np.int64)
        arrays = {
            CARRIED: from_bytes(list(map(pickle.dumps, carried))),
            STAMP: to_arrow(micros),
            KEY: _key_column(keys, len(held)),
        }
        for name, column in columns.items():
            is_number = name in options.value or name in options.alpha_column
            arrays[name] = _float_column(column) if is_number else _typed_column(column)
        batch = with_time_and_order(pa.record_batch(arrays), options, micros, self._order)
        return batch.drop_columns(list(columns.keys() - {*options.value, *options.alpha_column}))

    def _reject(self, whole: Any, windows: tuple[Any], reason: str) -> Any:
        note_rejects(1, whole.value, reason, self._keeps_rejects)
        rejected = Rejected(whole.value, reason)
        stamped = windowed_value.create(rejected, whole.timestamp_micros, windows)
        return beam.pvalue.TaggedOutput(REJECTS, stamped)


def _float_column(numbers: Sequence[Any]) -> pa.Array:
    floats = np.fromiter(numbers, np.float64, len(numbers))
    nulls = np.array([x is None for x in numbers]) if np.isnan(floats).any() else None
    return to_arrow(floats, nulls)


def _typed_column(items: Sequence[Any]) -> pa.Array:
    if isinstance(next((item for item in items if item is not None), None), Timestamp):
        nanos = [None if item is None else item.nanos for item in items]
        return pa.array(nanos, pa.timestamp("ns"))
    return pa.array(items)


def _key_column(columns: list[Sequence[Any]], rows: int) -> pa.Array:
    arrays = {str(place): _typed_column(column) for place, column in enumerate(columns)}
    if any(array.null_count for array in arrays.values()):
        raise ValueError("it has no key")
    keys = key_bytes(pa.record_batch(arrays), list(arrays)) if arrays else from_bytes([b""] * rows)
    return keys.cast(pa.large_binary())


class _Scatter(beam.DoFn):
    def __init__(self, shape: Pairs | Rows) -> None:
        self._shape = shape

    def process(self, folded: Folded, window: Any = beam.DoFn.WindowParam) -> Iterator[Any]:
        whole = folded.with_late(LATE)
        for start in range(0, len(whole), _GATHERED_ROWS):
            batch = whole[start : start + _GATHERED_ROWS]
            results = self._shape.results(batch)
            yield from map(
                windowed_value.create, results, stamps(batch).tolist(), repeat((window,))
            )
