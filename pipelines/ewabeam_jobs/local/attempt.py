"""One try at a commit: a poll's rows, checked, ordered and folded into the staging folder."""

import gc
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TypeVar

import pyarrow as pa

from ewabeam.core.ordering import sorted_batches
from ewabeam.core.series import Folded
from ewabeam.core.threads import behind
from ewabeam.state.records import CLOCKS, WAITING
from ewabeam_jobs.connectors.commit import Commit
from ewabeam_jobs.connectors.files.history import end_history
from ewabeam_jobs.connectors.files.rejects import RejectsDraft
from ewabeam_jobs.connectors.files.sink import FolderDraft
from ewabeam_jobs.connectors.sink import Draft
from ewabeam_jobs.connectors.source import Poll
from ewabeam_jobs.formats.rows import Rows
from ewabeam_jobs.inference.checks import Checks
from ewabeam_jobs.local.half_lines import DOUBLE
from ewabeam_jobs.local.job import StreamJob
from ewabeam_jobs.local.lineup import Lineup
from ewabeam_jobs.local.repeats import Repeats
from ewabeam_jobs.local.touched import Saved, TouchedTable
from ewabeam_jobs.local.waiting import Waiting
from ewabeam_jobs.repeats.boundary import REASON
from ewabeam_jobs.repeats.moments import whole_times
from ewabeam_jobs.rules import OutOfOrder, StreamRules

T = TypeVar("T")

# Each Beam run writes one part, and a refold starts at a part's beginning.
RUN_ROWS = 1 << 22
REFOLD_RUN_ROWS = 1 << 20
_RUN_ROWS_PER_KEY = 20  # so that passing the keys' records on stays a small share of the work


class Attempt:
    def __init__(
        self, job: StreamJob, polled: Poll, checks: Checks | None, repeats: Repeats | None = None
    ) -> None:
        self.commit = Commit(job.store)
        self.table: TouchedTable | None = None  # once there are rows to fold
        rejects = RejectsDraft(self.commit, Path(str(job.settings.rejects)), bool(job.reread))
        self.rules = StreamRules(
            job.settings, rejects.add, job.origins.locate, job.store.get(CLOCKS)
        )
        self.counts = self.rules.counts
        self.waiting = Waiting(job.store.get(WAITING))
        self.new_keys = self.refolded = 0
        self.dropped_keys: list[bytes] = []
        self._job, self._polled, self._checks = job, polled, checks
        self._repeats = repeats
        self._lineup: Lineup | None = None
        self._unsorted = False
        self._watch = job.watcher.begin() if job.watcher else None
        self.rules.reject(polled.losses)

    def fold(self, wait: int, caught_up: bool, sort: bool) -> None:
        """Without `sort` it may raise OutOfOrder."""
        job, polled = self._job, self._polled
        layout, options = job.layouts.layout, job.layouts.options
        self.waiting.conform(layout)
        self.rules.clocks.conform(layout)
        read = polled.read if polled.large else list(polled.read()).copy
        self._lineup = lineup = Lineup(job, polled, self._repeats, self.rules, self.waiting)
        self._unsorted = polled.large and not (sort or wait or lineup.needs_sort())
        with job.sink.draft(self.commit, options) as draft:
            batches: Iterable[pa.RecordBatch] = self._intake(read())
            if layout.time and wait:
                batches = lineup.after_wait(batches, wait, caught_up)
            elif layout.time and not self._unsorted:
                batches = lineup.at_once(batches, read, draft)
            batches = (
                self.rules.without_late(batch, layout, lineup.halves.doubles(batch), DOUBLE)
                for batch in batches
            )
            table = self._fold_runs(self._unless_stopped(batches), draft)
        self._account(lineup, table)
        if self.table and not isinstance(draft, FolderDraft):
            self.commit.changes |= end_history(job.store)
        self.commit.changes[WAITING] = self.waiting.saved()
        self.commit.changes[CLOCKS] = self.rules.clocks.saved()

    def replay(self, batches: Iterator[pa.RecordBatch], sort: bool) -> None:
        """Folds rows that the rules have let in before. Without `sort` it may raise OutOfOrder."""
        self._unsorted = not sort
        if sort:
            batches = whole_times(sorted_batches(batches, spill_dir=str(self._job.spill)))
        with self._job.sink.draft(self.commit, self._job.layouts.options) as draft:
            self._fold_runs(self._unless_stopped(batches), draft)

    def _account(self, lineup: Lineup, table: TouchedTable) -> None:
        counts, news = self.counts, self._polled.files
        copied = news.copied_rows() if news else 0
        counts.read += copied
        counts.duplicates += copied + lineup.duplicates
        if rewind := lineup.rewind:
            self.refolded = rewind.rows
            counts.written -= rewind.rows
            counts.tied = max(0, counts.tied - rewind.ties)
        if counts.written < 0:  # earlier rows have given way
            counts.duplicates, counts.written = counts.duplicates + counts.written, 0
        # Half a line may have had a key of its own.
        for key in lineup.undone.keys() & lineup.halves.keys:
            if lineup.undone[key]:
                table.hold(key)
            elif not table.holds(key):
                self.dropped_keys.append(key)
        self.commit.changes |= lineup.halves.changes()
        self.commit.changes |= self._job.boundary.changes if counts.read else {}
        self.commit.changes |= self._repeats.changes() if self._repeats else {}

    def _intake(self, found: Iterable[Rows]) -> Iterator[pa.RecordBatch]:
        for rows in self._unless_stopped(found):
            self.rules.read(rows)
            if self._checks:
                self._checks.see(rows)
            batch, layout = self._job.origins.mark(rows), self._job.layouts.layout
            late = self._job.boundary.late(batch, layout.key)
            batch = self.rules.admit(self.rules.without_late(batch, layout, late, REASON), layout)
            if self._repeats and layout.time:
                self._repeats.see(batch)
            if self._watch:
                self._watch.hear(batch)
            yield batch
        yield from self.rules.clocks.due()

    def _unless_stopped(self, items: Iterable[T]) -> Iterator[T]:
        for item in items:
            if self._polled.large:
                self._job.stop.heed()
            yield item

    @property
    def _is_refold(self) -> bool:
        return bool(self._lineup and self._lineup.rewind)

    def _fold_runs(self, batches: Iterator[pa.RecordBatch], draft: Draft) -> TouchedTable:
        saved = Saved(self._job.store, self._lineup.undone if self._lineup else {})
        self.table = table = TouchedTable(self._job.layouts.options, saved, draft.keeps_history)
        batches = filter(len, batches)
        for number, first in enumerate(batches):
            if number:
                gc.collect(1)  # a finished Beam run is cyclic garbage that holds its last rows
            least = REFOLD_RUN_ROWS if self._is_refold else RUN_ROWS
            limit = max(least, _RUN_ROWS_PER_KEY * table.keys_in_stretch)
            self._fold_run(table, _up_to(limit, chain([first], batches)), draft)
        self.new_keys = saved.new_keys
        return table

    def _fold_run(
        self, table: TouchedTable, batches: Iterator[pa.RecordBatch], draft: Draft
    ) -> None:
        """One bounded Beam run."""
        from ewabeam_jobs.local.pipeline import fold_into

        ties_before = self.counts.tied - self.counts.duplicates
        table.begin_stretch()
        if self._lineup:
            batches = self._lineup.halves.noting(batches, table)
        with behind(partial(self._emit, table, draft)) as emit:
            fold_into(table, batches, emit)
        draft.cut(self.counts.tied - self.counts.duplicates - ties_before)

    def _emit(self, table: TouchedTable, draft: Draft, folded: Folded) -> None:
        lineup = self._lineup
        if self._unsorted and (lineup.is_upset_by(folded) if lineup else folded.late is not None):
            raise OutOfOrder
        self.rules.deliver(folded, self._job.layouts.layout, draft)
        while table.undo:
            draft.remember(table.undo.popleft())
        if self._watch:
            self._watch.see(folded, replay=self._is_refold or bool(self._job.reread))


def _up_to(rows: int, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        yield batch
        if (rows := rows - len(batch)) <= 0:
            return
