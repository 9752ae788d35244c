"""What is known of the files that rows came from, and which of them repeat each other.

Two files overlap if both hold some key's rows at two successive times. Files that overlap,
directly or through others, are a family. Within a family every moment counts once.
"""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ewabeam.core.arrays import Numbers, read_only, to_numpy
from ewabeam.core.columns import NEVER
from ewabeam.core.compiling import kernel
from ewabeam.core.ordering import time_order
from ewabeam_jobs.connectors.files.history import ORIGIN
from ewabeam_jobs.formats.names import partition_of
from ewabeam_jobs.repeats.moments import changes, times_of

FOREVER = 2**63 - 1


class File(NamedTuple):
    path: str
    rank: int  # its place in source order, where an edition follows the one that it replaces
    first_edition: int  # its own number, unless it was written over an earlier file


class Kinship:
    """Files have numbers from 1. `file_of` gives each origin's, or 0 for another kind of source.

    Without `overlaps`, only a file's editions are merged. `mixes_series` says that the user wants
    several series averaged as one, so that other readings for the same times are no conflict.
    """

    def __init__(
        self, files: Mapping[int, File], file_of: Numbers, overlaps: bool, mixes_series: bool
    ) -> None:
        size = max(int(file_of.max(initial=0)), *files, 0) + 1
        self.files, self.file_of = files, file_of
        self.overlaps, self.mixes_series = overlaps, mixes_series
        self.ranks, self.lineages, self.partitions = table = np.zeros((3, size), np.int64)
        self.lineages[:] = np.arange(size)
        partitions: dict[Hashable, int] = {}
        for number, file in files.items():
            partition = partitions.setdefault(partition_of(file.path), len(partitions) + 1)
            table[:, number] = file.rank, file.first_edition, partition
        self.families = self.lineages.copy()  # each goes by the least number in it
        self.first_ties = np.full(size, FOREVER)  # when it first shared a moment outside its family
        self.has_ties = np.zeros(size, np.bool_)
        self.are_shards = np.zeros(size, np.bool_)  # share moments, but repeat nothing
        self.starts, self.ends = np.full(size, FOREVER), np.full(size, NEVER)
        self.new_starts = self.starts.copy()  # of the rows that were not taken in before

    @classmethod
    def of_paths(cls, paths: Iterable[str], mixes_series: bool) -> "Kinship":
        """For whole files in source order, whose origins count from 0."""
        files = {n: File(path, n, n) for n, path in enumerate(paths, 1)}
        return cls(files, np.arange(1, len(files) + 1), True, mixes_series)

    def measured(
        self, batches: Iterable[pa.RecordBatch], new: bool = True
    ) -> Iterator[pa.RecordBatch]:
        """Notes when each file starts and ends. All rows must pass here before any is merged."""
        for batch in batches:
            origins = read_only(to_numpy(batch.column(ORIGIN), np.int32))
            starts = self.new_starts if new else self.starts
            _widen(times_of(batch), origins, self.file_of, starts, self.ends)
            yield batch
        np.minimum(self.starts, self.new_starts, out=self.starts)

    def abut(self, earlier: int, later: int, time: int) -> bool:
        """Whether one file holds the start of a moment and the other its end, as a cut log does."""
        meet = self.ends[earlier] == time == self.new_starts[later]
        goes_on = self.starts[earlier] < self.ends[later]
        return bool(meet and goes_on and (self.has_ties[earlier] or self.has_ties[later]))

    def unite(self, ones: Numbers, others: Numbers) -> None:
        """Makes one family of each pair of files."""
        may_overlap = ~(self.are_shards[ones] | self.are_shards[others])
        for pair in np.unique((ones << 32 | others)[may_overlap]).tolist():
            least, other = sorted(self.families[[pair >> 32, pair & 0xFFFFFFFF]])
            self.families[self.families == other] = least

    def disband(self, family: int) -> None:
        members = self.families == family
        self.are_shards[members], self.families[members] = True, self.lineages[members]

    def learn(self, other: "Kinship") -> None:
        """Takes in what a worker has seen of the same files."""
        joined = np.flatnonzero(other.families != other.lineages)
        self.unite(joined, other.families[joined])
        self.has_ties |= other.has_ties
        self.starts = self.new_starts = np.minimum(self.starts, other.starts)
        self.ends = np.maximum(self.ends, other.ends)


@kernel
def _widen(
    times: Numbers, origins: Numbers, file_of: Numbers, starts: Numbers, ends: Numbers
) -> None:
    for row in range(len(times)):
        file = file_of[origins[row]]
        if times[row] < starts[file]:
            starts[file] = times[row]
        if times[row] > ends[file]:
            ends[file] = times[row]


def presences(moments: Numbers, files: Numbers, kin: Kinship) -> Numbers:
    """The place of one row for each family in a moment, by family and then moment."""
    order = time_order(families := kin.families[files], moments)
    return order[changes(families[order], moments[order])]


def meetings(moments: Numbers, files: Numbers, kin: Kinship) -> tuple[Numbers, Numbers]:
    """Of some `presences`, the places of those that follow each other in a moment and partition."""
    order = time_order(moments, partitions := kin.partitions[files])
    follows = ~changes(moments[order], partitions[order])[1:]
    return order[:-1][follows], order[1:][follows]


def overlapping(moments: Numbers, files: Numbers, kin: Kinship) -> tuple[Numbers, Numbers]:
    """The pairs of files that both have a key's moment and its next."""
    places = presences(moments, files, kin)
    moments, files = moments[places], files[places]
    goes_on = np.flatnonzero(~changes(kin.families[files])[1:] & (np.diff(moments) == 1))
    ones, others = meetings(moments[goes_on], files[goes_on], kin)
    return files[goes_on][ones], files[goes_on][others]
