"""One try at a commit: an offer's rows, checked, ordered and folded into the staging folder."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa

from ewabeam.core.arrays import to_arrow, to_numpy
from ewabeam.core.columns import NEVER, ORDER, TIME
from ewabeam.core.ordering import sorted_batches
from ewabeam.core.series import Folded
from ewabeam.core.threads import behind
from ewabeam.errors import DataError
from ewabeam.state.store import Store, records_of
from ewabeam_jobs.connectors.commit import Commit
from ewabeam_jobs.connectors.files.parts import Parts
from ewabeam_jobs.connectors.files.rejects import RejectsDraft
from ewabeam_jobs.connectors.files.sink import FolderDraft, end_history
from ewabeam_jobs.connectors.layouts import Layouts
from ewabeam_jobs.connectors.sink import Draft, Sink, Undo
from ewabeam_jobs.connectors.source import Offer
from ewabeam_jobs.formats.rows import Reject, Rows
from ewabeam_jobs.inference.checks import Checks
from ewabeam_jobs.local.origins import Origins
from ewabeam_jobs.local.refold import Rewind, earliest_late
from ewabeam_jobs.local.waiting import Held
from ewabeam_jobs.settings import Settings
from ewabeam_jobs.stopping import Stop, Stopped
from ewabeam_jobs.summary import Summary

T = TypeVar("T")

# Each Beam run writes one part, and a refold starts at a part's beginning.
RUN_ROWS = 1 << 22
REFOLD_RUN_ROWS = 1 << 20
_RUN_ROWS_PER_KEY = 20  # so that passing the keys' records on stays a small share of the work


@dataclass
class Job:
    """What stays the same from commit to commit."""

    settings: Settings
    store: Store
    layouts: Layouts
    origins: Origins
    sink: Sink
    refold: Parts | None
    rejects: Path
    strict: bool
    stop: Stop

    @property
    def spill(self) -> Path:
        return self.store.folder / "spill"


class OutOfOrder(Exception):
    """Rows that were folded as they came turned out to need sorting."""


class Attempt:
    def __init__(self, job: Job, offer: Offer, checks: Checks | None) -> None:
        self.commit = Commit(job.store)
        self.counts = Summary()
        self.held = Held(job.store.get("held"))
        self.newest = NEVER
        self.new_keys = self.in_future = 0
        self.first_reject: Reject | None = None
        self._rejecting = threading.Lock()
        self._job, self._offer, self._checks = job, offer, checks
        self._rejects = RejectsDraft(self.commit, job.rejects)
        self._rewind: Rewind | None = None
        self._hopeful = False
        self._reject(offer.losses)

    def fold(self, wait: int, caught_up: bool, hopeful: bool) -> None:
        """`hopeful` spares sorting, and raises OutOfOrder if that was wrong."""
        job, read = self._job, self._offer.read or list
        layout, options = job.layouts.layout, job.layouts.options
        self.held.check(layout.schema)
        if not self._offer.large:
            read = list(read()).copy
        with closing(job.sink.draft(self.commit, options)) as draft:
            batches: Iterable[pa.RecordBatch] = self._intake(read())
            # An earlier name's row comes first in a tie, so it may have to go before a folded one.
            ties = (self._offer.first_file or "\U0010ffff") < job.origins.last_name()
            self._hopeful = hopeful and not (wait or len(self.held) or (job.refold and ties))
            if not layout.time or self._hopeful:
                pass
            elif wait:
                batches = self.held.release(self._sorted(batches), options.key, wait, caught_up)
            else:
                waiting = self.held.everything()
                batches = chain(waiting, batches)
                if job.refold and job.refold.last() and isinstance(draft, FolderDraft):
                    scanned = chain(waiting, (job.origins.mark(rows) for rows in read()))
                    late = earliest_late(scanned, options, job.store.seed, ties)
                    if late is not None and (taken := job.refold.since(late)):
                        self._rewind = Rewind(job.refold, taken, draft, layout.schema, options)
                        batches = self._rewind.joined(batches, job.origins)
                batches = self._sorted(batches)
            self._fold_runs(self._unless_stopped(batches), draft)
        if self._rewind:
            self.counts.written -= self._rewind.rows
            self.counts.tied = max(0, self.counts.tied - self._rewind.ties)
        if self.commit.records and not isinstance(draft, FolderDraft):
            end_history(self.commit)
        self.commit.notes["", "held"] = self.held.saved()

    @property
    def refolded(self) -> int:
        return self._rewind.rows if self._rewind else 0

    def _intake(self, found: Iterable[Rows]) -> Iterator[pa.RecordBatch]:
        job = self._job
        layout, allowed = job.layouts.layout, job.settings.max_future
        for rows in self._unless_stopped(found):
            self.counts.read += rows.read
            self._reject(rows.rejects)
            if self._checks:
                self._checks.see(rows)
            batch = job.origins.mark(rows)
            if allowed is not None and layout.time and not layout.time_is_counter:
                ahead = to_numpy(batch.column(TIME), np.int64) > min(
                    time.time_ns() + allowed, 2**63 - 1
                )
                if ahead.any():
                    self.in_future += int(ahead.sum())
                    reason = "its time is ahead of the clock by more than --max-future"
                    self._reject_rows(batch.filter(to_arrow(ahead)), reason)
                    batch = batch.filter(to_arrow(~ahead))
            yield batch

    def _sorted(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        ties = (ORDER,) if self._rewind else ()
        for batch in sorted_batches(batches, ties, str(self._job.spill)):
            yield batch.drop_columns(list(ties))

    def _unless_stopped(self, items: Iterable[T]) -> Iterator[T]:
        for item in items:
            if self._job.stop.requested and self._offer.large:
                raise Stopped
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
        write: Callable[[Folded], None] = partial(self._emit, draft=draft)
        with behind(write) as emit:
            table = fold_locally(batches, options, emit, lambda keys: self._seed(keys, undo))
        draft.cut(undo, self.counts.tied - self.counts.duplicates - ties_before)
        self.commit.records.update(records_of(table))
        self.newest = int(table.records[:, 0].max(initial=self.newest))
        return len(table)

    def _seed(self, keys: list[bytes], undo: Undo) -> list[tuple[bytes, bytes]]:
        changed, rewound = self.commit.records, self._rewind.records if self._rewind else {}
        found = {key: changed.get(key) or rewound.get(key) for key in keys}
        unseen = [key for key, record in found.items() if record is None]
        found.update(saved := self._job.store.seed(unseen))
        self.new_keys += len(unseen) - len(saved)
        undo.update((key, record or b"") for key, record in found.items())
        return [(key, record) for key, record in found.items() if record]

    def _emit(self, folded: Folded, draft: Draft) -> None:
        batch = folded.batch
        if folded.late is not None and folded.late.any():
            if self._hopeful:
                raise OutOfOrder
            self.counts.late += int(folded.late.sum())
            reason = "it is late: a later row of its key is already folded"
            if self._job.refold:
                reason += ", and the output does not hold the history to fold again"
            self._reject_rows(batch.filter(to_arrow(folded.late)), reason)
            batch = batch.filter(to_arrow(~folded.late))
        if len(batch) and (too_large := draft.write(batch)) is not None:
            reason = "it is folded, but is larger than the output's message.max.bytes"
            self._reject_rows(batch.filter(to_arrow(too_large)), reason)
            batch = batch.filter(to_arrow(~too_large))
        self.counts.written += len(batch)
        self.counts.tied += folded.ties
        self.counts.duplicates += folded.duplicates

    def _reject_rows(self, batch: pa.RecordBatch, reason: str) -> None:
        names = [name for name in self._job.layouts.layout.schema.names if name != TIME]
        self._reject(self._job.origins.rejects(batch, names, reason))

    def _reject(self, rejects: list[Reject]) -> None:
        if not rejects:
            return
        if self._job.strict:
            raise DataError(f"{rejects[0]} (--strict)")
        with self._rejecting:  # Reading and writing run on different threads.
            self.first_reject = self.first_reject or rejects[0]
            self.counts.rejected += len(rejects)
            self._rejects.add([reject.to_json() for reject in rejects])


def _up_to(rows: int, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        yield batch
        if (rows := rows - len(batch)) <= 0:
            return
