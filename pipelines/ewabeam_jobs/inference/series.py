"""Whether rows that a job takes for one series are several, and which columns tell them apart.

A status and a sensor's name both split the rows. A column names series where its name says so, or
where the rows make sense only once split: times tie or step back, or readings jump to and fro.
"""

import shlex
from functools import cached_property

import numpy as np
import pyarrow as pa

from ewabeam.core.arrays import Numbers, to_arrow, to_numpy
from ewabeam.core.columns import TIME, readings
from ewabeam_jobs.formats.layout import Layout
from ewabeam_jobs.formats.texts import as_text, is_blank, listed, trimmed
from ewabeam_jobs.inference.labels import Sense, is_bare_identifier, rank_of, sense_of
from ewabeam_jobs.inference.series_sample import SENDER, SeriesSample

_MOST_TIED_PARTS = 3
_TELLING_TIES = 10  # fewer may differ in their status by chance
_CHANCE = 0.02
_JUMP = 5  # times as far as a series moves by itself


def several_series(sample: SeriesSample, layout: Layout) -> str | None:
    """What to tell the user, if the rows are several series."""
    if (rows := sample.rows()) is None:
        return None
    judge = _Judge(rows, layout, sample)
    if labels := judge.key():
        names = [label.name for label in labels]
        flags = " ".join(f"--key {shlex.quote(name)}" for name in names)
        found = f"told apart by {listed(names)}"
        if len(labels) == 1 and labels[0].has_blanks and not layout.key:
            flags += " (rows where it is empty then go to the rejects)"
    elif flags := judge.flag_for_senders():
        found = "one in each file" if "file" in flags else "one for each topic or message key"
    else:
        return None
    if layout.key:
        return f"the key leaves several series in one, {found}: add {flags}"
    return (
        f"the input holds several series, {found}: give {flags}, or --no-key to average them as one"
    )


def _codes(column: pa.Array) -> Numbers:
    indices = column.dictionary_encode(null_encoding="encode").indices
    return to_numpy(indices, np.int32).astype(np.int64)


def _split(groups: Numbers, *more: Numbers) -> Numbers:
    for codes in more:
        groups = _codes(to_arrow(groups << 32 | codes))
    return groups


def _count(codes: Numbers) -> int:
    return int(codes.max(initial=-1)) + 1


class _Label:
    def __init__(self, name: str, column: pa.Array) -> None:
        self.name = name
        self.column = trimmed(column) if column.type == pa.string() else column
        self.codes = _codes(self.column)
        self.count = _count(self.codes)
        self.blank = is_blank(self.column)
        self.has_blanks = bool(self.blank.any())

    @cached_property
    def sense(self) -> Sense:
        cells = self.column.filter(to_arrow(~self.blank)).unique()[:20]
        return sense_of(self.name, as_text(cells).to_pylist())

    @property
    def is_flag(self) -> bool:
        return self.count == 2 and "0" in as_text(self.column.unique()).to_pylist()

    @property
    def rank(self) -> tuple[Sense, int, int]:
        return self.sense, rank_of(self.name), self.count


class _Walk:
    """Each row's step from the row of its group before it, in some order of the rows."""

    def __init__(self, groups: Numbers, order: Numbers) -> None:
        order = order[np.argsort(groups[order], kind="stable")]
        follows = groups[order[1:]] == groups[order[:-1]]
        self.before = np.full(len(groups), -1)
        self.before[order[1:][follows]] = order[:-1][follows]
        self.follows = self.before >= 0

    def steps(self, numbers: Numbers) -> Numbers:
        """NaN for a group's first row."""
        return np.where(self.follows, numbers - numbers[self.before], np.nan)

    def switches(self, codes: Numbers) -> Numbers:
        switched: Numbers = self.follows & (codes != codes[self.before])
        return switched

    def turns(self, times: Numbers) -> int:
        """The steps against the run of time, which may be forward or back."""
        steps = self.steps(times)
        return int(min((steps < 0).sum(), (steps > 0).sum()))

    def steadiness(self, times: Numbers) -> float:
        """The share of the steps in time that are as long as the one before."""
        steps = self.steps(times)
        change = np.abs(self.steps(steps))
        known = ~np.isnan(change)
        return float((change < 0.1 * steps)[known].mean()) if known.sum() >= 4 else 0.0


class _Judge:
    def __init__(self, rows: pa.RecordBatch, layout: Layout, sample: SeriesSample) -> None:
        self.rows, self.layout, self.other_labels = rows, layout, sample.other_labels
        self.from_messages = sample.from_messages
        self.labels = [_Label(name, rows.column(name)) for name in sample.labels]
        self.in_source = np.arange(len(rows))
        self.times = to_numpy(rows.column(TIME), np.int64) if layout.time else self.in_source
        self.in_time = np.argsort(self.times, kind="stable")
        self.time_codes = _codes(to_arrow(self.times))
        self.values = readings(rows, layout.value[0])
        self.values = np.where(np.isfinite(self.values), self.values, np.nan)
        keys = (_codes(rows.column(name)) for name in layout.key)
        self.given = _split(np.zeros(len(rows), np.int64), *keys)

    def key(self) -> list[_Label]:
        """The fewest columns that tell all the series apart."""
        if not (left := [label for label in self.labels if self._may_be_key(label)]):
            return [label for label in self.labels if label.name in self.other_labels][:1]
        left.sort(key=lambda label: label.rank)
        chosen: list[_Label] = []
        while found := self._next_parts(self._groups(chosen), left, bool(chosen)):
            chosen += found
            left = [label for label in left if label not in found]
        if chosen:  # a block of its own may be all that sets a series apart from a later one
            chosen += [label for label in left if self._stands_in_blocks(self.given, label)]
        series = _count(self._groups(chosen))
        for label in sorted(chosen, key=lambda x: (x.has_blanks, x.rank), reverse=True):
            if _count(self._groups(others := [x for x in chosen if x is not label])) == series:
                chosen = others
        if len(chosen) == 1 and chosen[0].has_blanks and not self.layout.key:
            # Only in a key of several columns is an empty part a value.
            fixed = (x for x in self.labels if x.sense < Sense.TIME and x is not chosen[0])
            chosen += [x for x in fixed if _count(self._groups([*chosen, x])) == series][:1]
        chosen = chosen or [label for label in self.labels if label.name in self.other_labels][:1]
        return sorted(chosen, key=self.labels.index)

    def flag_for_senders(self) -> str:
        if SENDER not in self.rows.schema.names:
            return ""
        label = _Label(SENDER, self.rows.column(SENDER))
        if label.count < 2 or label.has_blanks or 2 * label.count > len(self.rows):
            return ""
        if self.from_messages:
            return "--key-from-message"
        # Files that share times are copies or overlapping exports, until their readings differ.
        apart = len(np.unique(self.times)) > 0.9 * len(self.times)
        jumps = apart and self._jumps(self.given, label)
        return "--key-from-file" if jumps else ""

    def _groups(self, labels: list[_Label]) -> Numbers:
        return _split(self.given, *(label.codes for label in labels))

    def _repeats(self, groups: Numbers) -> bool:
        """At other times: a row's own id comes twice in exports that overlap."""
        return 2 * _count(groups) <= _count(_split(groups, self.time_codes))

    def _may_be_key(self, label: _Label) -> bool:
        splits = label.count > 1 and _count(self._groups([label])) > _count(self.given)
        return splits and label.sense != Sense.TIME

    def _next_parts(self, groups: Numbers, labels: list[_Label], is_part: bool) -> list[_Label]:
        labels = [x for x in labels if _count(_split(groups, x.codes)) > _count(groups)]
        for label in labels:
            if self._is_named(groups, label, is_part):
                return [label]
        if parts := self._parts_that_untie(groups, labels):
            return parts
        for label in labels:
            if self._stands_in_blocks(groups, label) or self._takes_turns(groups, label):
                return [label]
        return [label for label in labels if self._lies_apart(groups, label)][:1]

    def _is_named(self, groups: Numbers, label: _Label, is_part: bool) -> bool:
        is_entity = label.sense == Sense.ENTITY
        if not (is_entity or (label.sense == Sense.IDENTIFIER and is_bare_identifier(label.name))):
            return False
        split, filled = _split(groups, label.codes), ~label.blank | is_part
        if len(np.unique(split[filled])) == len(np.unique(groups[filled])):
            return False
        # The numbers in a column named sensor may be its readings, and an id may be the row's.
        is_sure = is_entity and sense_of(label.name, ["0.5"]) == Sense.ENTITY
        is_text = sense_of("", as_text(label.column[:20]).drop_null().to_pylist()) != Sense.NUMBER
        return is_sure or (is_entity and is_text) or self._repeats(label.codes)

    def _parts_that_untie(self, groups: Numbers, labels: list[_Label]) -> list[_Label]:
        rows = len(groups)
        moments = _split(groups, self.time_codes)
        if _count(moments) == rows or not labels:
            return []
        # No key parts a row from its exact repeat.
        distinct = _count(
            _split(moments, _codes(to_arrow(self.values)), *(x.codes for x in labels))
        )
        ties = left = distinct - _count(moments)
        widest = int(np.bincount(moments).max())

        is_snapshot = _count(self.time_codes) == 1

        def is_plausible(label: _Label) -> bool:
            split = _split(groups, label.codes)
            count = int(np.bincount(groups[np.unique(split, True)[1]]).max())
            is_rows_own = label.count > 0.9 * _count(_split(moments, label.codes))
            if (is_rows_own and (self.layout.key or _count(moments) > 1)) or (
                label.sense == Sense.STATE and ties < _TELLING_TIES
            ):
                return False
            if label.sense == Sense.NUMBER:
                return ties * 5 >= rows and count <= 2 * widest and self._repeats(split)
            # A few chance ties do not make a remark into a key.
            return ties * 200 >= rows and (count <= 4 * widest or 2 * count <= rows)

        parts: list[_Label] = []
        labels = list(filter(is_plausible, labels))
        while left > ties / 10:
            splits = {label: _split(moments, label.codes) for label in labels}
            best = max(labels, key=lambda label: _count(splits[label]), default=None)
            if (
                not best
                or _count(splits[best]) == _count(moments)
                or len(parts) == _MOST_TIED_PARTS
            ):
                return []
            parts.append(best)
            moments, left = splits[best], distinct - _count(splits[best])
        series = _split(groups, *(part.codes for part in parts))
        if len(parts) > 1 and not (is_snapshot or self._repeats(series)):
            return []
        walk = _Walk(groups, self.in_time)
        returns = walk.switches(series) & _Walk(series, self.in_time).follows
        if 4 * ties < rows and not returns.any():
            return []  # one export ends at the time when the next begins
        if 4 * ties < rows and all(part.sense > Sense.IDENTIFIER for part in parts):
            # A label that often changes anyway will also differ at a few ties.
            onward = walk.switches(self.time_codes)
            if walk.switches(series)[onward].mean() ** (ties - left) > _CHANCE:
                return []
        return parts

    def _stands_in_blocks(self, groups: Numbers, label: _Label) -> bool:
        """Time starts over where the label changes, and the blocks cover the same stretch."""
        if label.sense == Sense.STATE or not self._repeats(split := _split(groups, label.codes)):
            return False
        pooled = _Walk(groups, self.in_source)
        if not (turns := pooled.turns(self.times)):
            return False
        switches, added = pooled.switches(label.codes).sum(), _count(split) - _count(groups)
        if switches > 2 * turns + 1 or 10 * _Walk(split, self.in_source).turns(self.times) > turns:
            return False
        return bool(_Walk(groups, self.in_time).switches(label.codes).sum() > added)

    def _takes_turns(self, groups: Numbers, label: _Label) -> bool:
        """The labels alternate, as sensors on one line do, where a state would last a while."""
        if label.sense > Sense.NUMBER or not self._repeats(split := _split(groups, label.codes)):
            return False
        if label.sense == Sense.NUMBER and 5 * _count(split) > len(split):
            return False
        pooled, own = _Walk(groups, self.in_time), _Walk(split, self.in_time)
        switches = pooled.switches(label.codes)
        returns = switches & own.follows
        if returns.sum() < 2 or (label.has_blanks and label.count == 2):
            return False
        across, within = self._moves(pooled, own, returns)
        if across < 0.75 * within:
            return False  # the readings run on from label to label
        steady = own.steadiness(self.times) >= 0.8
        if label.sense >= Sense.KIND:
            # The rows of a flag for bad readings jump too, but are few and come at no pace.
            is_common = switches.mean() > 0.3 and (steady or not label.is_flag)
            return bool(is_common and across > _JUMP * within)
        if steady and (
            pooled.steadiness(self.times) < 0.6 or switches.sum() > 0.9 * pooled.follows.sum()
        ):
            return True
        is_identifier = label.sense == Sense.IDENTIFIER
        return _is_brief(pooled, switches) and (is_identifier or across > _JUMP * within)

    def _lies_apart(self, groups: Numbers, label: _Label) -> bool:
        """The labels have levels of their own, and follow each other or have few rows each."""
        if label.sense > Sense.KIND or label.has_blanks:
            return False
        split = _split(groups, label.codes)
        pooled, own = _Walk(groups, self.in_time), _Walk(split, self.in_time)
        switches = pooled.switches(label.codes)
        is_small = len(split) <= 4 * _count(split)
        if not is_small and ((switches & own.follows).any() or np.bincount(split).min() < 2):
            return False  # a state comes back, and a remark marks a single row
        across, within = np.abs(pooled.steps(self.values))[switches], np.abs(own.steps(self.values))
        across, within = across[~np.isnan(across)], within[~np.isnan(within)]
        if not (len(across) and len(within)):
            return False
        # Few steps, or rounded readings, show too little of how far a series moves.
        usual = within.mean() * (1 + 2 / len(within)) + np.nanmin(np.abs(self.values)) / 100
        return bool(np.median(across) > 2 * _JUMP * usual > 0)

    def _jumps(self, groups: Numbers, label: _Label) -> bool:
        pooled, own = _Walk(groups, self.in_time), _Walk(_split(groups, label.codes), self.in_time)
        returns = pooled.switches(label.codes) & own.follows
        across, within = self._moves(pooled, own, returns)
        return bool(returns.sum() >= 3 and across > _JUMP * within)

    def _moves(self, pooled: _Walk, own: _Walk, rows: Numbers) -> tuple[float, float]:
        """How far `rows` typically lie from the reading before, and from their label's before."""
        moves = np.abs([walk.steps(self.values)[rows] for walk in (pooled, own)])
        moves = moves[:, ~np.isnan(moves).any(axis=0)]
        if not moves.size:
            return 0.0, 0.0
        return float(np.median(moves[0])), float(moves[1].mean())


def _is_brief(walk: _Walk, switches: Numbers) -> bool:
    """Many runs of one label end after a single row."""
    return bool(4 * (switches & switches[walk.before]).sum() >= switches.sum())
