"""`Smooth`: single elements in and out, gathered into batches for the fold."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, repeat
from typing import Any, NamedTuple

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.utils import windowed_value
from apache_beam.utils.timestamp import Timestamp

from ewabeam.beam.base import (
    REJECTS,
    SmoothingTransform,
    by_bucket,
    note_rejects,
    with_time_and_order,
)
from ewabeam.beam.fold import STAMP, stamps
from ewabeam.beam.shapes import CARRIED, Shape, carried_field, shape_of
from ewabeam.core.arrays import Numbers, from_bytes, to_arrow
from ewabeam.core.columns import KEY, unfit_rows, without
from ewabeam.core.keys import key_bytes
from ewabeam.core.series import Folded
from ewabeam.decay import as_number
from ewabeam.errors import UsageError

_GATHERED_ROWS = 1 << 14


class Rejected(NamedTuple):
    element: Any
    reason: str


class Smooth(SmoothingTransform):
    """Each key's averages, for (key, value) pairs or, with column names, for rows or dicts.

    A pair becomes (key, result), whose result has `time`, `value`, `late` and the stats. A row or
    dict gains `<value>_<stat>` fields and `late`. Rejects have the fields `element` and `reason`.
    """

    def expand(self, pcoll: beam.PCollection) -> Any:
        shape = shape_of(self._options, pcoll.element_type, self._order)
        buckets = self._bucket_count(pcoll)
        is_windowed = not isinstance(pcoll.windowing.windowfn, beam.window.GlobalWindows)
        gather = _Gather(
            shape, self._order, buckets, self._keeps_rejects, self._timed_by, is_windowed
        )
        emit = beam.ParDo(_Scatter(shape)).with_output_types(shape.output_type)
        return self._through_fold(pcoll, shape.options, gather, emit, partial(_recover, shape))


class _Gather(beam.DoFn):
    def __init__(
        self,
        shape: Shape,
        order: str | None,
        buckets: int,
        keeps_rejects: bool,
        timed_by: str | None,
        is_windowed: bool,
    ):
        self._shape, self._order, self._timed_by = shape, order, timed_by
        self._buckets, self._keeps_rejects = buckets, keeps_rejects
        self._is_windowed = is_windowed

    def start_bundle(self) -> None:
        # Beam's wrappers and lists of windows are not kept: so many would set off the garbage
        # collector's full pass, which costs more than all else here.
        self._elements: list[Any] = []
        self._micros: list[int] = []
        self._rows_by_window: dict[Any, list[int]] = {}

    def process(self, element: Any, whole: Any = beam.DoFn.WindowedValueParam) -> Any:
        if self._is_windowed:
            for window in whole.windows:
                self._rows_by_window.setdefault(window, []).append(len(self._elements))
        self._elements.append(element)
        self._micros.append(whole.timestamp_micros)
        return self._flush() if len(self._elements) >= _GATHERED_ROWS else None

    def finish_bundle(self) -> Iterator[Any]:
        return self._flush()

    def _flush(self) -> Iterator[Any]:
        held, by_window = self._elements, self._rows_by_window
        micros = np.fromiter(self._micros, np.int64, len(held))
        self.start_bundle()
        if held and not self._is_windowed:
            yield from self._batches(held, micros, (beam.window.GlobalWindow(),))
        for window, rows in by_window.items():
            yield from self._batches([held[row] for row in rows], micros[rows], (window,))

    def _batches(self, held: list[Any], micros: Numbers, windows: tuple[Any]) -> Iterator[Any]:
        options = self._shape.options
        try:
            batch = self._to_batch(held, micros)
        except UsageError:
            raise
        except (ValueError, TypeError, OverflowError, AttributeError, pa.ArrowException) as error:
            if len(held) == 1:
                yield self._reject(held[0], micros[0], windows, str(error))
            else:  # halve until the element at fault stands alone
                for half in (slice(len(held) // 2), slice(len(held) // 2, None)):
                    yield from self._batches(held[half], micros[half], windows)
            return
        unfit = unfit_rows(batch, options)
        for reason, mask in unfit.items():
            for row in np.flatnonzero(mask):
                yield self._reject(held[row], micros[row], windows, reason)
        for pair in by_bucket(without(batch, unfit), options, self._buckets):
            yield windowed_value.create(pair, int(stamps(pair[1].batch).min()), windows)

    def _to_batch(self, held: list[Any], micros: Numbers) -> pa.RecordBatch:
        options = self._shape.options
        carried, keys, columns = self._shape.split(held)
        arrays = {
            CARRIED: carried,
            STAMP: to_arrow(micros),
            KEY: _key_column(keys, len(held)),
        }
        for name, column in columns.items():
            is_number = name in options.numeric_inputs
            arrays[name] = _float_column(column) if is_number else _typed_column(column)
        batch = with_time_and_order(
            pa.record_batch(arrays), options, micros, self._order, self._timed_by
        )
        return batch.drop_columns(list(columns.keys() - {*options.numeric_inputs}))

    def _reject(self, element: Any, micros: int, windows: tuple[Any], reason: str) -> Any:
        note_rejects(1, element, reason, self._keeps_rejects)
        rejected = Rejected(element, reason)
        stamped = windowed_value.create(rejected, int(micros), windows)
        return beam.pvalue.TaggedOutput(REJECTS, stamped)


def _recover(shape: Shape, batch: pa.RecordBatch, name: str) -> pa.Array:
    return _float_column(
        [
            as_number(+item if isinstance(item, bool) else item)
            for item in carried_field(shape, batch, name)
        ]
    )


def _float_column(numbers: Sequence[Any]) -> pa.Array:
    floats = np.fromiter(numbers, np.float64, len(numbers))
    nulls = np.array([x is None for x in numbers]) if np.isnan(floats).any() else None
    return to_arrow(floats, nulls)


def _typed_column(items: Sequence[Any] | pa.Array) -> pa.Array:
    if isinstance(items, pa.Array):
        return items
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
    def __init__(self, shape: Shape) -> None:
        self._shape = shape

    def process(self, folded: Folded, window: Any = beam.DoFn.WindowParam) -> Iterator[Any]:
        starts = range(0, len(folded.batch), _GATHERED_ROWS)
        stamped = partial(self._stamped, folded.batch, folded.late_flags(), (window,))
        return chain.from_iterable(map(stamped, starts))

    def _stamped(
        self, batch: pa.RecordBatch, late: Numbers, windows: tuple[Any], start: int
    ) -> Iterator[Any]:
        rows = slice(start, start + _GATHERED_ROWS)
        results = self._shape.results(batch[rows], late[rows].tolist())
        return map(windowed_value.create, results, stamps(batch[rows]).tolist(), repeat(windows))
