"""What `Smooth` and `SmoothBatches` share: checks, bucketing, and the way through the DoFn."""

import copy
import os
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple, Self

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.io import iobase
from apache_beam.runners.common import DoFnSignature
from apache_beam.transforms.util import ReshufflePerKey
from apache_beam.utils.timestamp import MIN_TIMESTAMP

from ewabeam.beam.coders import BUCKETED, Parcel
from ewabeam.beam.fold import MILLISECOND, FoldBuckets, count
from ewabeam.core.arrays import Numbers, to_arrow
from ewabeam.core.columns import ORDER, TIME, with_time
from ewabeam.core.keys import buckets_of, key_bytes
from ewabeam.core.ordering import taken, time_order
from ewabeam.core.series import Folded
from ewabeam.durations import parse_duration
from ewabeam.errors import DataError, UsageError
from ewabeam.options import Options

REJECTS = "rejects"
CLUSTER_BUCKETS = 64
_FN_API_RUNNERS = ("FnApiRunner", "SwitchingDirectRunner")  # the second may fall back on the first
_ONE_WORKER_RUNNERS = (*_FN_API_RUNNERS, "BundleBasedDirectRunner")
_LAST_MILLISECOND = 2**63 // 10**6


class WithRejects(NamedTuple):
    results: beam.PCollection
    rejects: beam.PCollection


class SmoothingTransform(beam.PTransform):
    def __init__(
        self,
        *,
        order: str | None = None,
        release: object = "1s",
        per_window: bool = False,
        initial_state: str | os.PathLike[str] | None = None,
        buckets: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        self._options = Options.of(**options)
        self._release_nanos = parse_duration(release, "release")
        if self._release_nanos == 0 or self._release_nanos % 10**6:
            raise UsageError(f"release={release} is out of range: it must be whole milliseconds")
        if buckets is not None and not (isinstance(buckets, int) and 1 <= buckets <= 2**20):
            raise UsageError(f"buckets={buckets} is out of range: it must be from 1 to {2**20:,}")
        self._order, self._per_window, self._buckets = order, per_window, buckets
        self._initial_state = initial_state
        self._keeps_rejects = False

    def with_rejects(self) -> Self:
        """Give (results, rejects), where an element that cannot be folded would fail the job."""
        twin = copy.copy(self)
        twin._keeps_rejects = True
        return twin

    def _bucket_count(self, pcoll: beam.PCollection) -> int:
        return self._buckets or (1 if _runner(pcoll) in _ONE_WORKER_RUNNERS else CLUSTER_BUCKETS)

    def _through_fold(
        self, pcoll: beam.PCollection, options: Options, gather: beam.DoFn, emit: beam.PTransform
    ) -> beam.PCollection | WithRejects:
        """`gather` makes (bucket, batch) pairs and rejects; `emit` turns `Folded` into results."""
        self._check_windows(pcoll.windowing.windowfn)
        seed = None
        if self._initial_state is not None:
            from ewabeam.state.store import saved_seed

            seed = saved_seed(self._initial_state, options)
        gathered = pcoll | "Gather" >> beam.ParDo(gather).with_outputs(REJECTS, main="batches")
        batches = gathered.batches
        batches.element_type = BUCKETED
        # Beam's tagged outputs forget that their input is unbounded.
        batches.is_bounded = gathered[REJECTS].is_bounded = pcoll.is_bounded
        if pcoll.is_bounded and _runner(pcoll) in _FN_API_RUNNERS and _may_defer(pcoll):
            # Behind a splittable DoFn that defers, this runner would end the window many times.
            batches |= "Await all" >> ReshufflePerKey()
            batches.element_type = BUCKETED
        cell = None if pcoll.is_bounded else self._release_nanos // 1000
        dofn = FoldBuckets(options, seed, cell, in_memory=_runner(pcoll) in _ONE_WORKER_RUNNERS)
        fold = beam.ParDo(dofn).with_output_types(Folded)
        results = batches | "Fold" >> fold | "Emit" >> emit
        return WithRejects(results, gathered[REJECTS]) if self._keeps_rejects else results

    def _check_windows(self, windows: Any) -> None:
        name = type(windows).__name__
        if windows.is_merging():
            raise UsageError(f"{name} merges windows, and Beam keeps no state across a merge")
        if not (isinstance(windows, beam.window.GlobalWindows) or self._per_window):
            raise UsageError(
                f"the input is in {name}, so every average would start again in each window: "
                "smooth before windowing, or pass per_window=True"
            )


def _runner(pcoll: beam.PCollection) -> str:
    return type(pcoll.pipeline.runner).__name__


def _may_defer(pcoll: beam.PCollection) -> bool:
    """Whether a splittable DoFn feeds `pcoll`, other than the one that reads Beam's files."""
    producers, seen = [pcoll.producer], set()
    while producers:
        if (producer := producers.pop()) is not None and producer not in seen:
            seen.add(producer)
            fn = getattr(producer.transform, "dofn", None)
            if (
                fn
                and type(fn).__module__ != iobase.__name__
                and DoFnSignature(fn).is_splittable_dofn()
            ):
                return True
            producers += [given.producer for given in producer.inputs]
    return False


def timed_options(options: Options) -> Options:
    """The options with Beam's timestamp as the time, where they name no column."""
    return options if options.time else Options.of(**options.arguments() | {"time": TIME})


def with_time_and_order(
    batch: pa.RecordBatch, options: Options, stamps: Numbers, order: str | None
) -> pa.RecordBatch:
    """Add TIME, from the time column or else from Beam's `stamps`, and ORDER if it is named."""
    if options.time == TIME and TIME not in batch.schema.names:
        millis = stamps // MILLISECOND
        if (millis <= MIN_TIMESTAMP.micros // MILLISECOND + 1).any():
            raise UsageError(
                "an element has no timestamp, so it has no place in its key's order: "
                "give it one with TimestampedValue, or name a column with time"
            )
        batch = batch.append_column(
            TIME, to_arrow(millis * 10**6, abs(millis) >= _LAST_MILLISECOND)
        )
    if order is not None:
        column = batch.column(order)
        if not pa.types.is_integer(column.type) or column.null_count:
            raise DataError(f"the order column {order!r} must hold whole numbers, none null")
        batch = batch.append_column(ORDER, column.cast(pa.int64()))
    return with_time(batch, options)


def by_bucket(batch: pa.RecordBatch, options: Options, buckets: int) -> list[tuple[int, Parcel]]:
    """The elements that `FoldBuckets` takes, whose Beam type is BUCKETED."""
    if buckets == 1:
        return [(0, Parcel(batch))] if len(batch) else []
    labels = buckets_of(key_bytes(batch, options.key), buckets).astype(np.int64)
    return [(bucket, Parcel(rows)) for bucket, rows in groups(batch, labels)]


def groups(batch: pa.RecordBatch, labels: Numbers) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Each label with its rows, which keep their order."""
    if len(batch):
        order = time_order(labels)
        batch, labels = taken(batch, order), labels[order]
        edges = [0, *(np.flatnonzero(np.diff(labels)) + 1).tolist(), len(labels)]
        yield from ((int(labels[start]), batch[start:end]) for start, end in pairwise(edges))


def note_rejects(rows: int, example: object, reason: str, keeps_rejects: bool) -> None:
    count("rejected", rows)
    if not keeps_rejects:
        raise DataError(
            f"{example!r:.200} cannot be folded: {reason}; "
            ".with_rejects() sends such elements to a second output"
        )
