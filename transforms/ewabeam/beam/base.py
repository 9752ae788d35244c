"""What `Smooth` and `SmoothBatches` share: checks, bucketing, and the way through the DoFn."""

import copy
import os
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Annotated, Any, NamedTuple, Self, TypeAlias, Unpack

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.transforms.util import ReshufflePerKey
from apache_beam.utils.timestamp import MIN_TIMESTAMP

from ewabeam.beam.bucket import count
from ewabeam.beam.coders import BUCKETED, Parcel
from ewabeam.beam.compat import is_in_process, needs_own_stage
from ewabeam.beam.events import event_rows
from ewabeam.beam.fold import MILLISECOND, FoldBuckets
from ewabeam.beam.refitting import Recover
from ewabeam.beam.watch import Watch, WatchBuckets, sorted_out
from ewabeam.core.arrays import Numbers, to_arrow
from ewabeam.core.carrying import CarriedSeed, check_continuable, check_same
from ewabeam.core.columns import ORDER, TIME, is_number, with_time
from ewabeam.core.keys import buckets_of, key_bytes
from ewabeam.core.ordering import taken, time_order
from ewabeam.core.series import Folded, Seed
from ewabeam.durations import parse_duration
from ewabeam.errors import DataError, UsageError
from ewabeam.keywords import Duration, Keywords, Names, OnChange, continues, spelled_out
from ewabeam.options import Options
from ewabeam.watch.journal import SavedWatch
from ewabeam.watch.rules import WatchRules

Folder: TypeAlias = str | os.PathLike[str]
REJECTS = "rejects"
CLUSTER_BUCKETS = 64
_LAST_MILLISECOND = 2**63 // 10**6


class WithRejects(NamedTuple):
    results: beam.PCollection
    rejects: beam.PCollection


class WithEvents(NamedTuple):
    results: beam.PCollection
    events: beam.PCollection


class WithRejectsAndEvents(NamedTuple):
    results: beam.PCollection
    rejects: beam.PCollection
    events: beam.PCollection


class SmoothingTransform(beam.PTransform):
    @spelled_out
    def __init__(
        self,
        *,
        order: Annotated[str | None, "An integer column that orders a key's tied rows."] = None,
        release: Annotated[Duration, "Unbounded input is folded at each multiple of this."] = "1s",
        per_window: Annotated[bool, "Start every average again in each window."] = False,
        initial_state: Annotated[Folder | None, "A state folder to go on from."] = None,
        buckets: Annotated[int | None, "How many Beam keys the keys are hashed into."] = None,
        on_change: OnChange = None,
        alert: Annotated[Names, "Ranges like 'temp_ewa=:80'. Gives (results, events)."] = None,
        alert_after: Annotated[int | None, "Only so many rows in a row raise or clear."] = None,
        silent: Annotated[Duration | None, "An event when a key has no reading so long."] = None,
        expire: Annotated[Duration | None, "Forget a key that has had no row for so long."] = None,
        **options: Unpack[Keywords],
    ) -> None:
        """Check the options, before any pipeline runs."""
        super().__init__()
        self._options = Options.of(**options)
        self._release_nanos = parse_duration(release, "release")
        if self._release_nanos == 0 or self._release_nanos % 10**6:
            raise UsageError(f"release={release} is out of range: it must be whole milliseconds")
        if buckets is not None and not (isinstance(buckets, int) and 1 <= buckets <= 2**20):
            raise UsageError(f"buckets={buckets} is out of range: it must be from 1 to {2**20:,}")
        self._order, self._per_window, self._buckets = order, per_window, buckets
        self._initial_state, self._continues = initial_state, continues(on_change)
        self._keeps_rejects = False
        self._rules = WatchRules.of(alert, alert_after, silent)
        self._expire = None if expire is None else parse_duration(expire, "expire")
        self._rules.check_expire(self._expire)
        self._timed_by = "silent" if self._rules.silent else "expire" if self._expire else None
        self._check()

    def _check(self) -> None:
        """Refuse what this kind of transform cannot take."""

    def with_rejects(self) -> Self:
        """Give (results, rejects), where an element that cannot be folded would fail the job."""
        twin = copy.copy(self)
        twin._keeps_rejects = True
        return twin

    def display_data(self) -> dict[str, str]:
        own = {"order": self._order, "buckets": self._buckets, "initial_state": self._initial_state}
        own |= {"release": f"{self._release_nanos // 10**6}ms", "per_window": self._per_window}
        return {
            name: ",".join(setting) if isinstance(setting, list) else str(setting)
            for name, setting in (self._options.arguments() | own).items()
            if setting not in (None, [])
        }

    def _bucket_count(self, pcoll: beam.PCollection) -> int:
        return self._buckets or (1 if is_in_process(pcoll.pipeline) else CLUSTER_BUCKETS)

    def _through_fold(
        self,
        pcoll: beam.PCollection,
        options: Options,
        gather: beam.DoFn,
        emit: beam.PTransform,
        recover: Recover | None = None,
    ) -> Any:
        """`gather` makes (bucket, batch) pairs and rejects; `emit` turns `Folded` into results."""
        self._check_windows(pcoll.windowing.windowfn)
        seed, watch = self._seed(options), self._watch(options, self._bucket_count(pcoll))
        gathered = pcoll | "Gather" >> beam.ParDo(gather).with_outputs(REJECTS, main="batches")
        batches = gathered.batches
        batches.element_type = BUCKETED
        # Beam's tagged outputs forget that their input is unbounded.
        batches.is_bounded = gathered[REJECTS].is_bounded = pcoll.is_bounded
        if pcoll.is_bounded and needs_own_stage(pcoll.pipeline):
            batches |= "Await all" >> ReshufflePerKey()
            batches.element_type = BUCKETED
        cell = None if pcoll.is_bounded else self._release_nanos // 1000
        in_memory = is_in_process(pcoll.pipeline)
        make = partial(WatchBuckets, watch) if watch else FoldBuckets
        fold = beam.ParDo(
            make(
                options, seed, cell, in_memory=in_memory, continues=self._continues, recover=recover
            )
        )
        folded = batches | "Fold" >> fold.with_output_types(Folded)
        if watch:
            folded = (outputs := sorted_out(folded)).rows
        results, rejects = folded | "Emit" >> emit, gathered[REJECTS]
        if not watch.rules:
            return WithRejects(results, rejects) if self._keeps_rejects else results
        events = event_rows(outputs, watch.rules, options)
        if self._keeps_rejects:
            return WithRejectsAndEvents(results, rejects, events)
        return WithEvents(results, events)

    def _watch(self, options: Options, buckets: int) -> Watch:
        rules = self._rules.fitted(options)
        if not rules or self._initial_state is None:
            return Watch(rules, self._expire)
        saved = SavedWatch(os.path.abspath(self._initial_state), rules, options, buckets)
        return Watch(rules, self._expire, saved)

    def _seed(self, options: Options) -> Seed | None:
        if self._initial_state is None:
            return None
        from ewabeam.state.store import Store, saved_seed

        with Store(self._initial_state) as store:
            saved = store.options or options
        (check_continuable if self._continues else check_same)(saved, options)
        return CarriedSeed(saved_seed(self._initial_state, saved), saved, options)

    def _check_windows(self, windows: Any) -> None:
        name = type(windows).__name__
        if windows.is_merging():
            raise UsageError(f"{name} merges windows, and Beam keeps no state across a merge")
        if not (isinstance(windows, beam.window.GlobalWindows) or self._per_window):
            raise UsageError(
                f"the input is in {name}, so every average would start again in each window: "
                "smooth before windowing, or pass per_window=True"
            )


def timed_options(options: Options) -> Options:
    """The options with Beam's timestamp as the time, where they name no column."""
    return options if options.time else options.changed(time=TIME)


def with_time_and_order(
    batch: pa.RecordBatch,
    options: Options,
    stamps: Numbers,
    order: str | None,
    timed_by: str | None = None,
) -> pa.RecordBatch:
    """Add TIME, from the time column or else from Beam's `stamps`, and ORDER if it is named."""
    lacks_unit = timed_by and options.time != TIME and not options.time_unit
    if lacks_unit and is_number(batch.schema.field(options.time).type):
        raise UsageError(
            f"column {options.time!r} holds plain numbers; for {timed_by}, "
            "say what they count with time_unit (s, ms, us or ns)"
        )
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
