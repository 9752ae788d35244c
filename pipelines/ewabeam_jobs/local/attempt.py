"""One try at a commit: a poll's rows, checked, ordered and folded into the staging folder."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TypeVar

import pyarrow as pa

from ewabeam.core.columns import ORDER
from ewabeam.core.ordering import sorted_batches
from ewabeam.core.series import Folded
from ewabeam.core.threads import behind
from ewabeam.state.records import CLOCKS, WAITING
from ewabeam.state.store import Store, records_of
from ewabeam_jobs.connectors.commit import Commit
from ewabeam_jobs.connectors.files.history import end_history
from ewabeam_jobs.connectors.files.rejects import RejectsDraft
from ewabeam_jobs.connectors.files.sink import FolderDraft
from ewabeam_jobs.connectors.layouts import Layouts
from ewabeam_jobs.connectors.sink import Draft, Sink, Undo
from ewabeam_jobs.connectors.source import Poll
from ewabeam_jobs.formats.rows import Rows
from ewabeam_jobs.inference.checks import Checks
from ewabeam_jobs.local.origins import Origins
from ewabeam_jobs.local.refold import Rewind, earliest_late
from ewabeam_jobs.local.reread import Reread
from ewabeam_jobs.local.waiting import Waiting
from ewabeam_jobs.local.watcher import Watcher
from ewabeam_jobs.rules import OutOfOrder, StreamRules
from ewabeam_jobs.settings import Settings
from ewabeam_jobs.stopping import Stop

T = TypeVar("T")
SPILL = "spill"  # the folder of a sort's files, in the state

# Each Beam run writes one part, and a refold starts at a part's beginning.
RUN_ROWS = 1 << 22
REFOLD_RUN_ROWS = 1 << 20
_RUN_ROWS_PER_KEY = 20  # so that passing the keys' records on stays a small share of the work


@dataclass
class StreamJob:
    """What stays the same from commit to commit."""

    settings: Settings
    store: Store
    layouts: Layouts
    origins: Origins
    sink: Sink
    stop: Stop
    watcher: Watcher | None = None
    reread: Reread | None = None  # until the commit that has all the files' rows again

    @property
    def spill(self) -> Path:
        return self.store.folder / SPILL


class Attempt:
    def __init__(self, job: StreamJob, polled: Poll, checks: Checks | None) -> None:
        self.commit = Commit(job.store)
        self.records: dict[bytes, bytes] = {}
        rejects = RejectsDraft(self.commit, Path(str(job.settings.rejects)), bool(job.reread))
        self.rules = StreamRules(
            job.settings, rejects.add, job.origins.locate, job.store.get(CLOCKS)
        )
        self.counts = self.rules.counts
        self.waiting = Waiting(job.store.get(WAITING))
        self.new_keys = 0
        self._job, self._polled, self._checks = job, polled, checks
        self._rewind: Rewind | None = None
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
        refolds = job.settings.late == "refold"
        # An earlier name's row comes first in a tie, so it may have to go before a folded one.
        ties = refolds and (polled.first_file or "\U0010ffff") < job.origins.last_name()
        self._unsorted = polled.large and not (sort or wait or len(self.waiting) or ties)
        with job.sink.draft(self.commit, options) as draft:
            batches: Iterable[pa.RecordBatch] = self._intake(read())
            if layout.time and wait:
                batches = self.waiting.release(self._sorted(batches), options.key, wait, caught_up)
            elif layout.time and not self._unsorted:
                waiting = self.waiting.everything()
                batches = chain(waiting, batches)
                if refolds and isinstance(draft, FolderDraft) and draft.parts.last():
                    scanned = chain(waiting, map(job.origins.mark, read()))
                    late = earliest_late(scanned, options, job.store.seed, ties)
                    if late is not None and (taken := draft.parts.since(late)):
                        self._rewind = Rewind(taken, draft, layout.schema, options)
                        batches = self._rewind.joined(batches, job.origins)
                batches = self._sorted(batches)
            self._fold_runs(self._unless_stopped(batches), draft)
        if self._rewind:
            self.counts.written -= self._rewind.rows
            self.counts.tied = max(0, self.counts.tied - self._rewind.ties)
        if self.records and not isinstance(draft, FolderDraft):
            self.commit.changes |= end_history(job.store)
        self.commit.changes[WAITING] = self.waiting.saved()
        self.commit.changes[CLOCKS] = self.rules.clocks.saved()

    def replay(self, batches: Iterator[pa.RecordBatch], sort: bool) -> None:
        """Folds rows that the rules have let in before. Without `sort` it may raise OutOfOrder."""
        self._unsorted = not sort
        with self._job.sink.draft(self.commit, self._job.layouts.options) as draft:
            self._fold_runs(self._unless_stopped(self._sorted(batches) if sort else batches), draft)

    @property
    def refolded(self) -> int:
        return self._rewind.rows if self._rewind else 0

    def _intake(self, found: Iterable[Rows]) -> Iterator[pa.RecordBatch]:
        for rows in self._unless_stopped(found):
            self.rules.read(rows)
            if self._checks:
                self._checks.see(rows)
            batch = self.rules.admit(self._job.origins.mark(rows), self._job.layouts.layout)
            if self._watch:
                self._watch.hear(batch)
            yield batch
        yield from self.rules.clocks.due()

    def _sorted(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        ties = (ORDER,) if self._rewind else ()
        for batch in sorted_batches(batches, ties, str(self._job.spill)):
            yield batch.drop_columns(list(ties))

    def _unless_stopped(self, items: Iterable[T]) -> Iterator[T]:
        for item in items:
            if self._polled.large:
                self._job.stop.heed()
            yield item

    def _fold_runs(self, batches: Iterator[pa.RecordBatch], draft: Draft) -> None:
        batches = filter(len, batches)
        keys = 0
        for first in batches:
            limit = max(REFOLD_RUN_ROWS if self._rewind else RUN_ROWS, _RUN_ROWS_PER_KEY * keys)
            keys = self._fold_run(_up_to(limit, chain([first], batches)), draft)

    def _fold_run(self, batches: Iterator[pa.RecordBatch], draft: Draft) -> int:
        """One bounded Beam run. Returns the number of its keys."""
        from ewabeam_jobs.local.pipeline import fold_locally

        undo: Undo = {}
        ties_before = self.counts.tied - self.counts.duplicates
        options = self._job.layouts.options
        with behind(partial(self._emit, draft)) as emit:
            table = fold_locally(batches, options, emit, lambda keys: self._seed(keys, undo))
        draft.cut(undo, self.counts.tied - self.counts.duplicates - ties_before)
        self.records.update(records_of(table))
        return len(table)

    def _seed(self, keys: list[bytes], undo: Undo) -> list[tuple[bytes, bytes]]:
        changed, rewound = self.records, self._rewind.records if self._rewind else {}
        found = {key: changed.get(key) or rewound.get(key) for key in keys}
        unseen = [key for key, record in found.items() if record is None]
        found.update(saved := self._job.store.seed(unseen))
        self.new_keys += len(unseen) - len(saved)
        undo.update((key, record or b"") for key, record in found.items())
        return [(key, record) for key, record in found.items() if record]

    def _emit(self, draft: Draft, folded: Folded) -> None:
        if folded.late is not None and self._unsorted:
            raise OutOfOrder
        self.rules.deliver(folded, self._job.layouts.layout, draft)
        if self._watch:
            self._watch.see(folded, replay=bool(self._rewind or self._job.reread))


def _up_to(rows: int, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        yield batch
        if (rows := rows - len(batch)) <= 0:
            return
