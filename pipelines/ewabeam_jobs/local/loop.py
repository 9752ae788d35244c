"""The commit loop: poll, fold, commit, publish. `etl` leaves it when its source has ended."""

import time
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain

import numpy as np

from ewabeam.core.arrays import to_numpy
from ewabeam.core.columns import NEVER, TIME
from ewabeam.durations import SECOND
from ewabeam.errors import DataError, UsageError
from ewabeam.state.notes import Changes
from ewabeam.state.records import CLOCKS, DUPLICATES, FORGOTTEN_UNTIL, PROGRESS, WAITING, Progress
from ewabeam_jobs import console
from ewabeam_jobs.clocks import ClockWatch, two_latest
from ewabeam_jobs.connectors.commit import drop_uncommitted, forget
from ewabeam_jobs.connectors.files.history import sweep_history, trim_history
from ewabeam_jobs.connectors.layouts import TELLING_ROWS
from ewabeam_jobs.connectors.places import check_output_is_there, noted_output
from ewabeam_jobs.connectors.source import Poll, Source, Withdrawn
from ewabeam_jobs.formats.rows import Rows
from ewabeam_jobs.inference.checks import Checks
from ewabeam_jobs.local.attempt import Attempt
from ewabeam_jobs.local.job import StreamJob
from ewabeam_jobs.local.publishing import publish, recover
from ewabeam_jobs.local.refold import earliest_late
from ewabeam_jobs.local.repeats import Repeats
from ewabeam_jobs.local.waiting import Waiting
from ewabeam_jobs.local.watcher import check_events_delivered
from ewabeam_jobs.repeats.kinship import FOREVER
from ewabeam_jobs.rules import sorting_if_needed
from ewabeam_jobs.status import Status
from ewabeam_jobs.summary import Summary, tracked

_POLL_SECONDS = 0.1
_TELLING_ROWS_AHEAD = 10


class Loop:
    def __init__(self, job: StreamJob) -> None:
        self.totals = tracked(
            Summary(rejects_file=job.settings.rejects, events_place=job.settings.events)
        )
        self._job = job
        self._status = Status(job.store, self.totals)
        job.sink.held_up = self._status.held_up
        if job.watcher:
            job.watcher.sink.held_up = self._status.held_up
        self._checks: Checks | None = None
        self._note_waiting(Waiting(job.store.get(WAITING)), ClockWatch(job.store.get(CLOCKS)))
        self._progress = job.store.get(PROGRESS) or Progress()
        chosen = job.settings.duplicates
        self._choice: Changes = {} if chosen == job.store.get(DUPLICATES) else {DUPLICATES: chosen}

    @property
    def held(self) -> int:
        return self._status.held

    def recover(self) -> None:
        """Finishes the last commit, and drops what an unfinished one left."""
        store = self._job.store
        if not self._job.reread:  # which has done so before it began
            self.totals.add_refused(recover(self._job.settings, store, self._job.sink))
        if self._job.watcher:
            self._job.watcher.recover()
        check_events_delivered(store)

    def run(self, source: Source, after_poll: Callable[[], None] = lambda: None) -> None:
        job = self._job
        # Rows that wait anyway may as well be committed together.
        pace = min(job.settings.wait / SECOND / 5, 1.0)
        while not (source.ended or job.stop.requested):
            started = time.monotonic()
            has_committed = self._step(source, source.poll(_POLL_SECONDS))
            after_poll()
            if has_committed:
                while source.caught_up and not (source.ended or job.stop.requested):
                    if (left := started + pace - time.monotonic()) <= 0:
                        break
                    source.pause(min(left, _POLL_SECONDS))
            if not job.settings.once:
                self._status.show(source.lag, source.trouble)
        self._step(source, source.last_poll())

    def is_new(self, found: Iterable[Rows]) -> bool | None:
        """Whether none of these rows can have been taken in before; None if there are none."""
        job = self._job
        batches = (rows.batch for rows in found if len(rows.batch))
        if (first := next(batches, None)) is None:
            return None
        if not job.layouts.layout.time:
            return False
        # The state cannot speak for rows that still wait, or for keys that it has forgotten.
        held = Waiting(job.store.get(WAITING)).rows
        bound = NEVER if held is None else to_numpy(held.column(TIME), "int64").max()
        bound = max(bound, job.store.get(FORGOTTEN_UNTIL) or NEVER)
        return all(
            to_numpy(batch.column(TIME), "int64").min() > bound
            and earliest_late([batch], job.layouts.options, job.store.seed, FOREVER) is None
            for batch in chain([first], batches)
        )

    def _step(self, source: Source, polled: Poll) -> bool:
        """Commits `polled`, and the held rows that are due. False if there was nothing to do."""
        job = self._job
        wait = 0 if source.ended or job.settings.late == "refold" else job.settings.wait
        due = job.layouts.settled and self._are_rows_due(source, wait)
        if job.watcher:
            job.watcher.polled(source, polled.has_rows)
        has_news = polled.has_rows or polled.position or polled.losses or due
        has_news = has_news or (job.layouts.settled and self._choice)
        if not (has_news or (job.watcher and job.watcher.is_due())):
            return False
        check_output_is_there(job.settings, job.store)
        news = polled.files
        repeats = Repeats(news, job.store, job.origins, job.settings) if news else None
        try:
            attempt = sorting_if_needed(partial(self._attempt, source, polled, repeats, wait, due))
            if job.reread:
                job.reread.check_taken(source, polled)
            self._save(attempt, polled)
            job.reread = None
        except Withdrawn:
            self._checks = None  # it has seen rows that do not count
            return False
        finally:
            drop_uncommitted(job.store)
        source.committed()
        self._publish()
        return True

    def _note_waiting(self, waiting: Waiting, clocks: ClockWatch) -> None:
        self._waiting_since, self._doubted_until = waiting.first_heard(), clocks.first_due()
        self._status.held = len(waiting) + len(clocks)

    def _are_rows_due(self, source: Source, wait: int) -> bool:
        now = time.time_ns()
        if self._doubted_until is not None and self._doubted_until <= now:
            return True
        if self._waiting_since is None:
            return False
        return not wait or (source.caught_up and abs(now - self._waiting_since) >= wait)

    def _attempt(
        self,
        source: Source,
        polled: Poll,
        repeats: Repeats | None,
        wait: int,
        due: bool,
        sort: bool,
    ) -> Attempt:
        is_stale = self._checks is None or polled.large or self._job.layouts.changes
        if polled.has_rows and is_stale:
            self._checks = Checks(self._job.layouts.layout)
        attempt = Attempt(self._job, polled, self._checks, repeats)
        if polled.has_rows or due:
            attempt.fold(wait, source.caught_up, sort)
            self._judge(attempt, source.ended)
        return attempt

    def _judge(self, attempt: Attempt, ended: bool) -> None:
        """Fails on wrong options. A stream is judged by its first rows, and then always goes on."""
        before, read = self._progress.rows, attempt.counts.read
        seen = self.totals.read  # The checks know only this run's rows.
        first = (before - seen < TELLING_ROWS and seen < TELLING_ROWS <= seen + read) or (
            ended and not before
        )
        if self._checks and (first or (self._job.settings.once and read >= TELLING_ROWS)):
            self._checks.refuse_wrong_options()
        if self._checks and (self._job.settings.once or before < TELLING_ROWS):
            self._checks.refuse_several_series()
        least = 2 if self._job.settings.once or ended else _TELLING_ROWS_AHEAD
        ahead = attempt.rules.in_future
        if (self._job.settings.once or first or not before) and ahead >= max(least, read // 2 + 1):
            raise DataError(
                f"most new rows are ahead of the clock ({attempt.rules.first_reject}), so none is "
                "taken: check --timezone and --time-unit, or give --max-future never"
            )

    def _save(self, attempt: Attempt, polled: Poll) -> None:
        job, commit, now = self._job, attempt.commit, time.time_ns()
        timed = job.layouts.settled and bool(job.layouts.layout.time)
        latest = np.minimum(attempt.rules.latest, now) if timed else np.array([now, now])
        newest, furthest = two_latest(latest, (self._progress.newest, self._progress.furthest))
        commit.changes |= polled.position | job.layouts.changes | job.origins.changes | self._choice
        if attempt.counts.written:
            commit.changes |= noted_output(job.settings)
        if job.layouts.settled:
            self._progress = Progress(self._progress.rows + attempt.counts.read, newest, furthest)
            commit.changes[PROGRESS] = self._progress
        with job.store.transaction():
            if attempt.table:
                job.store.write(attempt.table)
            job.store.remove(attempt.dropped_keys)
            commit.save()
            forget(job.store, expired := self._silent_keys(attempt))
            if expired:
                trim_history(job.store, self._expiry())
            if job.watcher:
                attempt.counts.events = job.watcher.commit(attempt.waiting, expired)
        job.layouts.changes, job.origins.changes, self._choice = {}, {}, {}
        if attempt.counts.read:
            job.boundary.changes = {}
        self._note_waiting(attempt.waiting, attempt.rules.clocks)
        self.totals.add(attempt.counts)
        self.totals.skipped += polled.skipped
        self.totals.ignored_columns = sorted(job.layouts.ignored)
        self._status.committed(
            attempt.new_keys - len(expired) - len(attempt.dropped_keys), attempt.rules.first_reject
        )
        self._status.advise(self._checks.notes() if self._checks else [])
        if attempt.refolded:
            console.note(f"late rows: folded {attempt.refolded:,} earlier rows again")

    def _silent_keys(self, attempt: Attempt) -> list[bytes]:
        job = self._job
        if not (job.settings.expire and attempt.table):
            return []
        if job.layouts.layout.time_is_counter:
            raise UsageError("--expire needs real times: say what they count with --time-unit")
        silent = job.store.silent_keys(self._expiry())
        waiting = attempt.waiting.keys(job.layouts.options.key) if silent else set()
        return [key for key in silent if key not in waiting]

    def _expiry(self) -> int:
        expire = self._job.settings.expire or 0
        newest, furthest = self._progress.newest, self._progress.furthest
        if furthest - newest <= expire // 4:  # a longer jump may be a wrong time
            newest = furthest
        return max(NEVER, newest - expire)

    def _publish(self) -> None:
        job = self._job
        if job.watcher:
            job.watcher.publish()
        self.totals.add_refused(publish(job.settings, job.store, job.sink))
        if job.settings.expire:
            sweep_history(job.store)
