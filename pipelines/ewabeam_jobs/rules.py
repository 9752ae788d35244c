"""What becomes of a row, on every runner: it is written, rejected, or counted as a duplicate."""

import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TypeAlias, TypeVar

import pyarrow as pa

from ewabeam.core.arrays import Numbers, to_arrow, to_numpy
from ewabeam.core.columns import NEVER, TIME
from ewabeam.core.series import Folded
from ewabeam.durations import SECOND
from ewabeam.errors import DataError
from ewabeam.state.records import FastClocks, Origin
from ewabeam_jobs.clocks import ClockWatch, two_latest
from ewabeam_jobs.connectors.sink import Draft
from ewabeam_jobs.formats.layout import Layout
from ewabeam_jobs.formats.rows import Reject, Rows
from ewabeam_jobs.settings import Settings
from ewabeam_jobs.summary import Summary
from ewabeam_jobs.writing import json_lines

_FURTHEST_ZONE = 14 * 3600 * SECOND
T = TypeVar("T")
Keep: TypeAlias = Callable[[list[bytes]], object]  # takes lines of the rejects file
Locate: TypeAlias = Callable[[pa.RecordBatch], Iterable[tuple[Origin, int]]]  # and line or offset


class LaterFields(Exception):
    """The input has columns, or finer numbers or times, that its layout lacks."""


class Again(Exception):
    """The fold must start again, with sorted rows and with what it has learnt of them."""


class OutOfOrder(Again):
    """Rows that were folded as they came turned out to need sorting."""


def sorting_if_needed(fold: Callable[[bool], T]) -> T:
    """Most input is in order, so `fold(sort)` is first tried with no sort."""
    sort = False
    while True:
        with suppress(Again):
            return fold(sort)
        sort = True


class Account:
    """Counts rows, and passes the rejects on. Reading and writing may use it from two threads."""

    def __init__(self, strict: bool, keep: Keep) -> None:
        self.counts = Summary()
        self.first_reject: Reject | None = None
        self._strict, self._keep, self._lock = strict, keep, threading.Lock()

    def read(self, rows: Rows) -> None:
        self.counts.read += rows.read
        self.reject(rows.rejects)

    def reject(self, rejects: list[Reject]) -> None:
        if not rejects:
            return
        if self._strict:
            raise DataError(f"{rejects[0]} (--strict)")
        with self._lock:
            self.first_reject = self.first_reject or rejects[0]
            self.counts.rejected += len(rejects)
            self._keep([reject.to_json() + b"\n" for reject in rejects])


class StreamRules(Account):
    """The rules of a job that goes on. `locate` says where a batch's rows came from."""

    def __init__(
        self, settings: Settings, keep: Keep, locate: Locate, clocks: FastClocks | None = None
    ) -> None:
        super().__init__(settings.strict, keep)
        self.clocks = ClockWatch(clocks)
        self.in_future = 0
        self.latest = NEVER, NEVER
        self._settings, self._locate = settings, locate

    def admit(self, batch: pa.RecordBatch, layout: Layout) -> pa.RecordBatch:
        """The rows that may be folded now, with those that they bear out."""
        if not has_clock(layout):
            return batch
        if (allowed := self._settings.max_future) is not None:
            allowed += 0 if _has_zone(layout) else _FURTHEST_ZONE
            ahead = to_numpy(batch[TIME], "int64") > min(time.time_ns() + allowed, 2**63 - 1)
            self.in_future += int(ahead.sum())
            reason = "its time is ahead of the clock by more than --max-future"
            batch = self.clocks.trusted(self._without(batch, layout, ahead, reason), layout.key)
        self.latest = two_latest(to_numpy(batch[TIME], "int64"), self.latest)
        return batch

    def deliver(self, folded: Folded, layout: Layout, draft: Draft) -> None:
        """Writes the rows that were not late."""
        reason = "it is late: a later row of its key is already folded"
        if self._settings.late == "refold":
            reason += ", and the output does not hold the history to fold again"
        batch = self.without_late(folded.batch, layout, folded.late, reason)
        if len(batch):
            reason = "it is folded, but is larger than the output's message.max.bytes"
            batch = self._without(batch, layout, draft.write(batch), reason)
        self.counts.add_folded(len(batch), folded.ties, folded.duplicates)

    def without_late(
        self, batch: pa.RecordBatch, layout: Layout, late: Numbers | None, reason: str
    ) -> pa.RecordBatch:
        if late is not None:
            with self._lock:
                self.counts.late += int(late.sum())
        return self._without(batch, layout, late, reason)

    def _without(
        self, batch: pa.RecordBatch, layout: Layout, unfit: Numbers | None, reason: str
    ) -> pa.RecordBatch:
        if unfit is None or not unfit.any():
            return batch
        rows = batch.filter(to_arrow(unfit))
        texts = json_lines(rows.select([n for n in layout.schema.names if n != TIME])).to_pylist()
        self.reject(
            [
                Reject(origin.source, number, reason, text.decode().rstrip(), origin.unit)
                for (origin, number), text in zip(self._locate(rows), texts, strict=True)
            ]
        )
        return batch.filter(to_arrow(~unfit))


def has_clock(layout: Layout) -> bool:
    return bool(layout.time) and not layout.time_is_counter


def _has_zone(layout: Layout) -> bool:
    column = layout.schema.field(layout.time[0]).type
    zoned = layout.time_format and layout.time_format.zoned
    return bool(zoned or layout.options.timezone or getattr(column, "tz", None))
