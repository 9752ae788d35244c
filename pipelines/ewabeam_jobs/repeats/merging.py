"""Which rows are left of a moment that several files of a family, or editions of a file, hold."""

from collections.abc import Iterator
from functools import reduce
from itertools import groupby
from typing import NamedTuple

import numpy as np

from ewabeam.core.arrays import Numbers
from ewabeam.core.ordering import time_order
from ewabeam_jobs.repeats.kinship import Kinship
from ewabeam_jobs.repeats.moments import changes


class Group(NamedTuple):
    """One file's rows in a moment."""

    file: int
    rows: list[int]


# How the moments that a file shares within its family compare, and those that cannot be merged.
ALIKE, AS_MANY, UNLIKE, CLASHING = range(4)


class _Differ(Exception):
    pass


class Merge:
    """Its arguments and results are by row. `circles` is equal for files that repeat each other."""

    def __init__(
        self,
        kin: Kinship,
        moments: Numbers,
        circles: Numbers,
        files: Numbers,
        times: Numbers,
        prints: Numbers,
    ) -> None:
        self._kin, self._times, self._prints = kin, times, prints
        self.kept = np.ones(len(files), np.bool_)
        self.order = np.arange(len(files))  # the row that takes each kept place
        # A merged moment is left under one file, so that a refold does not merge it again.
        self.files = files.copy()
        self.conflicts: dict[tuple[int, int], int] = {}  # a row for each such pair of files
        self.tally = np.zeros((len(kin.families), 4), np.int64)  # by file
        for groups in self._settle_plain(moments, circles, files):
            if (groups[0].file, groups[-1].file) not in self.conflicts:
                self._settle(groups)

    def _settle_plain(
        self, moments: Numbers, circles: Numbers, files: Numbers
    ) -> Iterator[list[Group]]:
        """Settles at once the moments in which one group stands for all, and yields the others."""
        kin = self._kin
        order = time_order(moments, circles, kin.ranks[files])
        opens = changes(moments[order], circles[order])
        starts = np.flatnonzero(opens | changes(files[order]))
        # By group:
        sizes, files = np.diff(starts, append=len(order)), files[order[starts]]
        sums = np.add.reduceat(self._prints[order], starts)
        firsts, merger = np.flatnonzero(opens[starts]), np.cumsum(opens[starts]) - 1

        def in_all(flags: Numbers) -> Numbers:
            return np.logical_and.reduceat(flags, firsts)

        def as_first(numbers: Numbers) -> Numbers:
            same: Numbers = numbers == numbers[firsts][merger]
            return same

        leads = as_first(kin.lineages[files])
        inner = self._times[order[starts]] != kin.ends[files]
        as_many = in_all(as_first(sizes))
        plain = as_many & (in_all(as_first(sums)) | in_all(leads & inner))
        kinds, across = np.select([plain, as_many], [ALIKE, AS_MANY], UNLIKE), ~in_all(leads)
        np.add.at(self.tally, (files[firsts][across], kinds[across]), 1)
        latest = firsts + np.add.reduceat(leads.astype(np.int64), firsts) - 1
        self.kept[order] = np.repeat(
            ~plain[merger] | (latest[merger] == np.arange(len(starts))), sizes
        )
        ends = np.append(firsts[1:], len(starts))
        for first, end in zip(firsts[~plain].tolist(), ends[~plain].tolist(), strict=True):
            yield [
                Group(int(files[n]), order[starts[n] : starts[n] + sizes[n]].tolist())
                for n in range(first, end)
            ]

    def _settle(self, groups: list[Group]) -> None:
        editions = groupby(groups, lambda group: self._kin.lineages[group.file])
        try:
            left = reduce(self._joined, (reduce(self._replaced, some) for _, some in editions))
        except _Differ:
            return
        self.kept[[row for group in groups for row in group.rows]] = False
        self.kept[left.rows], self.files[left.rows] = True, left.file
        self.order[sorted(left.rows)] = left.rows

    def _joined(self, one: Group, other: Group) -> Group:
        """An export may begin or end amid the rows of one time."""
        twins = self._twins(one, other)
        if len(twins) == len(other.rows):
            return one
        if len(twins) == len(one.rows):
            return other
        if union := self._continued(one, other) or self._continued(other, one):
            return union
        self.tally[one.file, CLASHING] += 1
        # Rows that were all taken in before stay as they were judged then.
        if self._kin.new_starts[[one.file, other.file]].min() <= self._times[one.rows[0]]:
            self.conflicts.setdefault((one.file, other.file), one.rows[0])
        raise _Differ

    def _replaced(self, old: Group, new: Group) -> Group:
        twins = self._twins(old, new)
        if len(twins) < min(len(old.rows), len(new.rows)) and (union := self._continued(old, new)):
            return union
        if len(new.rows) >= len(old.rows):
            return new
        # An edition that begins within a moment holds that moment's end, and any other its start.
        step = -1 if self._kin.new_starts[new.file] == self._times[new.rows[0]] else 1
        unchanged = set(twins.values())
        lost = [row for row in old.rows[::step] if row not in twins]
        changed = [row for row in new.rows[::step] if row not in unchanged]
        heirs = twins | dict(zip(lost, changed, strict=False))
        return Group(old.file, [heirs.get(row, row) for row in old.rows])

    def _continued(self, earlier: Group, later: Group) -> Group | None:
        if not self._kin.abut(earlier.file, later.file, self._times[later.rows[0]]):
            return None
        twins = self._twins(later, earlier)
        return Group(later.file, earlier.rows + [row for row in later.rows if row not in twins])

    def _twins(self, some: Group, others: Group) -> dict[int, int]:
        """Pairs rows of `some` with rows of `others` that have the same readings."""
        free: dict[int, list[int]] = {}
        for row in reversed(others.rows):
            free.setdefault(self._prints[row], []).append(row)
        return {row: twins.pop() for row in some.rows if (twins := free.get(self._prints[row]))}
