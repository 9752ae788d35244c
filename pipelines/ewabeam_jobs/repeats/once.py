"""The step between the sort and the fold, the same in a batch job, on Flink and in a refold."""

from collections.abc import Generator, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ewabeam.core.arrays import Numbers, read_only, to_arrow, to_numpy
from ewabeam.core.ordering import time_order
from ewabeam.errors import DataError
from ewabeam.options import Options
from ewabeam_jobs.connectors.files.history import ORIGIN
from ewabeam_jobs.repeats.kinship import Kinship, meetings, overlapping, presences
from ewabeam_jobs.repeats.merging import CLASHING, Merge
from ewabeam_jobs.repeats.moments import (
    Shared,
    Timeline,
    changes,
    fingerprints,
    times_meet,
    times_of,
    whole_times,
)
from ewabeam_jobs.rules import Again

_TELLING_MOMENTS, _ENOUGH_MOMENTS = 8, 1000


class Conflict(NamedTuple):
    """Two files that overlap with other readings."""

    one: int
    other: int
    message: str


class Conflicting(DataError):
    def __init__(self, conflicts: list[Conflict]) -> None:
        super().__init__(conflicts[0].message)
        self.conflicts = conflicts


@dataclass
class Outcome:
    """What a pass over some keys' rows has found."""

    kin: Kinship
    met: Numbers  # the files that shared a moment outside their family
    tally: Numbers  # as a `Merge` keeps it
    conflicts: dict[tuple[int, int], Conflict] = field(default_factory=dict)
    misjudged: bool = False  # rows of what is now one family have gone by as mere ties

    def would_differ(self, families: Numbers, known: Numbers) -> bool:
        """Whether `known` makes one family of files that met as strangers in `families`."""
        return len(np.unique(known[self.met])) < len(np.unique(families[self.met]))


def conclude(kin: Kinship, outcomes: list[Outcome]) -> None:
    """Raises Again if the passes must be repeated with what `kin` now knows, or Conflicting."""
    for outcome in outcomes:
        if outcome.kin is not kin:
            kin.learn(outcome.kin)
    if any(one.misjudged or one.would_differ(one.kin.families, kin.families) for one in outcomes):
        raise Again
    _disband_shards(kin, outcomes)
    if conflicts := sorted(conflict for one in outcomes for conflict in one.conflicts.values()):
        raise Conflicting(conflicts)


def _disband_shards(kin: Kinship, outcomes: list[Outcome]) -> None:
    tally = np.zeros((len(kin.families), 4), np.int64)
    for outcome in outcomes:
        np.add.at(tally, kin.families, outcome.tally)
    clashing = np.flatnonzero(tally[:, CLASHING]).tolist()
    if shards := [family for family in clashing if _are_shards(kin, family, tally[family])]:
        for family in shards:
            kin.disband(family)
        raise Again


def _are_shards(kin: Kinship, family: int, tally: Numbers) -> bool:
    """Where a key has many rows at one time, files may each hold some of them.

    Two exports would mostly agree, or at least have equally many rows at each time.
    """
    alike, as_many, unlike, _ = tally.tolist()
    are_exports = alike >= as_many + unlike or alike + as_many >= max(_TELLING_MOMENTS, 3 * unlike)
    return kin.mixes_series or (kin.has_ties[kin.families == family].any() and not are_exports)


class Once:
    """Drops the rows that repeat others."""

    def __init__(self, options: Options, kin: Kinship) -> None:
        self.dropped, files = 0, len(kin.families)
        self.outcome = Outcome(kin, np.zeros(files, np.bool_), np.zeros((files, 4), np.int64))
        self._options, self._kin = options, kin
        is_rewritten = (kin.lineages != np.arange(files)).any()
        self._all_shards = kin.are_shards[kin.file_of].all() and not is_rewritten
        self._timeline = Timeline(options.key)
        # The moments and files that an overlap with the next batch would begin with.
        self._open = np.empty((2, 0), np.int64)

    def rows(self, batches: Iterable[pa.RecordBatch]) -> Generator[pa.RecordBatch, None, None]:
        """Takes rows with an ORIGIN, in time order. May raise Conflicting or Again at the end."""
        for batch in map(self.merged, whole_times(batches)):
            if not (self.outcome.conflicts or self.outcome.misjudged):
                yield batch
            elif self.outcome.tally.sum() > _ENOUGH_MOMENTS:
                _disband_shards(self._kin, [self.outcome])
        conclude(self._kin, [self.outcome])

    def merged(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        origins = read_only(to_numpy(batch.column(ORIGIN), np.int32))
        if self._all_shards or not (self._open.size or times_meet(times_of(batch), origins)):
            return batch
        shared = self._timeline.shared(batch, origins, self._kin.file_of, self._kin.has_ties)
        files, times = self._kin.file_of[origins[shared.rows]], times_of(batch)[shared.rows]
        if self._kin.overlaps:
            self._find_overlaps(shared.moments, files, times)
        circles = (self._kin.families if self._kin.overlaps else self._kin.lineages)[files]
        order = time_order(shared.moments, circles)
        if not (changes(files[order]) & ~changes(shared.moments[order], circles[order])).any():
            return batch
        prints = fingerprints(batch, self._options.numeric_inputs)[shared.rows]
        merge = Merge(self._kin, shared.moments, circles, files, times, prints)
        self.outcome.tally += merge.tally
        for pair, row in merge.conflicts.items():
            example = batch.slice(shared.rows[row], 1)
            self.outcome.conflicts.setdefault(pair, self._conflict(*pair, example))
        return self._applied(batch, shared, merge)

    def _find_overlaps(self, moments: Numbers, files: Numbers, times: Numbers) -> None:
        kin, seen = self._kin, np.concatenate([self._open, [moments, files]], axis=1)
        self._open = seen[:, self._timeline.is_latest(seen[0])]
        ones, others = overlapping(seen[0], seen[1], kin)
        if len(ones):
            before = kin.families.copy()
            kin.unite(ones, others)
            self.outcome.misjudged |= self.outcome.would_differ(before, kin.families)
        places = presences(moments, files, kin)
        for side in meetings(moments[places], files[places], kin):
            self.outcome.met[files[places[side]]] = True
            np.minimum.at(kin.first_ties, files[places[side]], times[places[side]])

    def _applied(self, batch: pa.RecordBatch, shared: Shared, merge: Merge) -> pa.RecordBatch:
        order, kept = np.arange(len(batch)), np.ones(len(batch), np.bool_)
        order[shared.rows], kept[shared.rows] = shared.rows[merge.order], merge.kept
        origins = to_numpy(batch.column(ORIGIN), np.int32).copy()
        origin_of = np.zeros(len(self._kin.families), np.int32)
        origin_of[self._kin.file_of[origins[shared.rows]]] = origins[shared.rows]
        origins[shared.rows] = np.where(
            merge.files == self._kin.file_of[origins[shared.rows]],
            origins[shared.rows],
            origin_of[merge.files],
        )
        self.dropped += len(batch) - int(kept.sum())
        batch = batch.set_column(batch.schema.get_field_index(ORIGIN), ORIGIN, to_arrow(origins))
        return batch.take(to_arrow(order[kept]))

    def _conflict(self, one: int, other: int, row: pa.RecordBatch) -> Conflict:
        key, names = self._options.key, [self._kin.files[n].path for n in (one, other)]
        cells = [row.column(name).cast(pa.string())[0].as_py() or "" for name in key]
        if (time := str(self._options.time)) in row.schema.names:
            cells.append(row.column(time).cast(pa.string())[0].as_py())
        place = f" (as for {' '.join(cells)})" if cells else ""
        apart = "" if key else ", or --key-from-file if each file is a series of its own"
        message = (
            f"{names[0]} and {names[1]} have other readings for the same times{place}: "
            f"give --duplicates first|last|all to say which count{apart}"
        )
        return Conflict(one, other, message)
