"""Which rows a commit folds, and in what order: new ones, waiting ones and those of a refold."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from itertools import chain

import numpy as np
import pyarrow as pa

from ewabeam.core.arrays import to_arrow, to_numpy
from ewabeam.core.columns import NEVER, ORDER
from ewabeam.core.ordering import sorted_batches
from ewabeam.core.series import Folded, SeriesTable
from ewabeam.state.records import FILES
from ewabeam_jobs.connectors.files.history import ORIGIN
from ewabeam_jobs.connectors.files.sink import FolderDraft
from ewabeam_jobs.connectors.sink import Draft
from ewabeam_jobs.connectors.source import Poll
from ewabeam_jobs.formats.rows import Rows
from ewabeam_jobs.local.half_lines import HalfLines
from ewabeam_jobs.local.job import StreamJob
from ewabeam_jobs.local.recall import Outset, Recall
from ewabeam_jobs.local.refold import Rewind, earliest_late
from ewabeam_jobs.local.repeats import Repeats
from ewabeam_jobs.local.waiting import Waiting, in_time_order
from ewabeam_jobs.repeats.kinship import FOREVER
from ewabeam_jobs.repeats.moments import times_of, whole_times
from ewabeam_jobs.repeats.once import Conflicting, Once
from ewabeam_jobs.rules import Again, StreamRules

Batches = Iterable[pa.RecordBatch]


class Lineup:
    """`undone` holds the records that the fold starts from in place of the saved ones."""

    def __init__(
        self,
        job: StreamJob,
        polled: Poll,
        repeats: Repeats | None,
        rules: StreamRules,
        waiting: Waiting,
    ) -> None:
        self._job, self._polled, self._repeats = job, polled, repeats
        self._rules, self._waiting, self._options = rules, waiting, job.layouts.options
        self._refolds = job.settings.late == "refold" and bool(job.layouts.layout.time)
        self.rewind: Rewind | None = None
        self.halves = HalfLines(polled.files, job.store, job.origins, self._options)
        self._droppers: list[HalfLines | Once | Recall] = [self.halves]
        if waiting.rows is not None:
            waiting.rows = self.halves.without(waiting.rows)
        self.undone, rejects = self.halves.undo()
        rules.reject(rejects)
        self._outset = Outset(job.store, self._options, self.undone)
        if not self._refolds:
            self.halves.expect_more()

    @property
    def duplicates(self) -> int:
        return sum(step.dropped for step in self._droppers)

    def needs_sort(self) -> bool:
        """Otherwise the new rows may be folded as they come, until `is_upset_by` some."""
        has_editions = self._repeats and self._repeats.has_editions
        takes_back = self.halves.keys or has_editions or self._ties_until == FOREVER
        return bool(len(self._waiting) or takes_back)

    def is_upset_by(self, folded: Folded) -> bool:
        if folded.ties and times_of(folded.batch).min(initial=FOREVER) <= self._ties_until:
            return True
        return folded.late is not None

    def after_wait(self, new: Batches, wait: int, caught_up: bool) -> Batches:
        in_order = self._in_order(self._waiting.before(new), self._waiting_files())
        return self._waiting.release(self._recalled(in_order), self._options.key, wait, caught_up)

    def at_once(self, new: Batches, read: Callable[[], Iterable[Rows]], draft: Draft) -> Batches:
        """With all rows that wait, and with the folded ones that any of them must go before."""
        job, files, waiting = self._job, self._waiting_files(), self._waiting.everything()
        new = chain(waiting, new)
        if self._refolds and isinstance(draft, FolderDraft) and draft.parts.last():
            if self._polled.large:
                scanned: Batches = chain(waiting, map(job.origins.mark, read()))
            else:
                scanned = new = list(new)
            late = earliest_late(scanned, self._options, job.store.seed, self._ties_until)
            reach = self._repeats.since if self._repeats else FOREVER
            since = min(FOREVER if late is None else late, reach, *self.halves.times())
            if since < FOREVER and (taken := draft.parts.since(since)):
                self.rewind = Rewind(taken, draft, job.layouts.layout.schema, self._options)
                self.undone |= self.rewind.records
                files = job.origins.files().tolist()
        return self._recalled(self._in_order(new, files))

    @cached_property
    def _ties_until(self) -> int:
        """A row up to this time may have to go before, or in place of, one that it ties with."""
        if not self._refolds:
            return NEVER
        if self._options.duplicates == "last":
            return FOREVER
        if self._repeats:
            return self._repeats.others_reached
        is_earlier = (self._polled.first_file or "\U0010ffff") < self._job.origins.last_name()
        return FOREVER if is_earlier else NEVER

    def _waiting_files(self) -> list[int]:
        if not self._repeats or (rows := self._waiting.rows) is None:
            return []
        origins = np.unique(to_numpy(rows.column(ORIGIN), np.int32))
        return list(self._job.origins.files()[origins].tolist())

    def _in_order(self, new: Batches, files: list[int]) -> Iterator[pa.RecordBatch]:
        """Sorted, with each repeat once. `files` are those that gave rows beside the poll's."""
        repeats = self._repeats
        old: Batches = map(self.halves.without, self.rewind.old_rows()) if self.rewind else ()
        old = map(self._outset.refolding, old) if repeats else old
        if not repeats or len(repeats.files.union(files)) < 2:
            in_order = self._sorted(chain(old, new))
            yield from whole_times(in_order) if self._options.duplicates == "last" else in_order
            return
        kin = repeats.kinship(files)
        self._droppers.append(once := Once(self._options, kin))
        try:
            yield from once.rows(self._sorted(chain(kin.measured(old, False), kin.measured(new))))
        except Conflicting as conflicting:
            raise repeats.refusal(conflicting) from None
        if self.rewind and not self.rewind.reaches(earliest := repeats.earliest_tie(once)):
            repeats.since = earliest
            raise Again

    def _sorted(self, batches: Batches) -> Iterator[pa.RecordBatch]:
        if not (self._polled.large or self._repeats or self.rewind):
            yield from in_time_order(batches)
            return
        ties = [ORDER] if self.rewind else []
        ranked = self._ranked(batches) if ties else batches
        for batch in sorted_batches(ranked, ties, str(self._job.spill)):
            yield batch.drop_columns(ties)

    def _ranked(self, batches: Batches) -> Iterator[pa.RecordBatch]:
        news, job = self._polled.files, self._job
        known = news.known if news else {int(n): file for n, file in job.store.all(FILES).items()}
        ranks = job.origins.ranks(known)
        for batch in batches:
            order = ranks[to_numpy(batch.column(ORIGIN), np.int32)]
            yield batch.append_column(ORDER, to_arrow(order))

    def _recalled(self, batches: Batches) -> Batches:
        job = self._job
        if not self._repeats:
            return batches
        folded = SeriesTable(self._options, self._outset.seed)
        files = partial(job.sink.newest_files, job.store)
        recall = Recall(self._repeats, job.origins, folded, job.layouts.layout, self._rules, files)
        self._droppers.append(recall)
        return recall.rows(batches)
