"""Which times can be trusted. One wrong time must cost no other row.

Folded at once, a row from the future would make its key's true rows late. So a row that is ahead
of our clock is trusted only if its key's row before was ahead too, and it is in step with that.
Otherwise it waits, until a trusted row of its key is as late or its time has come.
"""

import time

import numpy as np
import pyarrow as pa

from ewabeam.core.arrays import Numbers, concat, to_arrow, to_numpy
from ewabeam.core.columns import NEVER, TIME
from ewabeam.core.keys import KeyIndex, key_bytes
from ewabeam.core.ordering import time_order
from ewabeam.durations import SECOND
from ewabeam.state.records import FastClocks
from ewabeam_jobs.formats.held import held_rows_in
from ewabeam_jobs.formats.layout import Layout

_TOLERANCE = SECOND  # clocks that are kept right differ by less
_LEAST_STEP, _FIRST_STEP = SECOND, 60 * SECOND
_REMEMBERED = 7 * 86400 * SECOND


class ClockWatch:
    def __init__(self, saved: FastClocks | None) -> None:
        self._last, self._doubted = (saved.last_rows, saved.doubted) if saved else (None, None)

    def __len__(self) -> int:
        """The rows that wait."""
        return 0 if self._doubted is None else len(self._doubted)

    def saved(self) -> FastClocks | None:
        return None if self._last is None and not self else FastClocks(self._last, self._doubted)

    def conform(self, layout: Layout) -> None:
        self._doubted = self._doubted and held_rows_in(layout, self._doubted)

    def first_due(self) -> int | None:
        return None if self._doubted is None else int(_times(self._doubted).min())

    def due(self) -> list[pa.RecordBatch]:
        """Gives up the rows whose time has come."""
        if (rows := self._doubted) is None:
            return []
        return [self._keeping(rows, _times(rows) > time.time_ns())]

    def trusted(self, batch: pa.RecordBatch, key: tuple[str, ...]) -> pa.RecordBatch:
        """Takes rows in the order of their arrival, and gives those that need not wait."""
        now = time.time_ns()
        if not self.saved() and _times(batch).max(initial=NEVER) <= now + _TOLERANCE:
            return batch
        earlier = len(self)
        rows = batch if self._doubted is None else concat([self._doubted, batch])
        index, times = KeyIndex(), _times(rows)
        slots = index.slots(key_bytes(rows, key))
        is_trusted = self._judged(index, slots[earlier:], times[earlier:], now)
        reached = np.full(len(index), now)
        np.maximum.at(reached, slots[earlier:][is_trusted], times[earlier:][is_trusted])
        return self._keeping(rows, times > reached[slots])

    def _judged(self, index: KeyIndex, slots: Numbers, times: Numbers, now: int) -> Numbers:
        """Whether each row is trusted. Remembers the last row of each key, if it was ahead."""
        rows = len(slots)
        heard, steps = np.full(rows, now), np.full(rows, float(_FIRST_STEP))
        if (last := self._last) is not None:
            slots = np.append(index.slots(last["key"]), slots)
            times = np.append(_times(last), times)
            heard = np.append(to_numpy(last["heard"], np.int64), heard)
            steps = np.append(to_numpy(last["step"], np.float64), steps)
        order = time_order(slots.astype(np.int64))
        slots, times, heard, steps = slots[order], times[order], heard[order], steps[order]
        follows, gaps = slots[1:] == slots[:-1], np.diff(times.astype(np.float64))
        steps[1:][follows] = np.maximum(gaps[follows], _LEAST_STEP)
        ahead = times > heard + _TOLERANCE
        in_step = (
            follows & ahead[:-1] & (gaps <= np.maximum(np.diff(heard), steps[:-1]) + steps[:-1])
        )
        kept = np.append(~follows, True) & ahead & (heard > now - _REMEMBERED)
        columns = {TIME: times, "heard": heard, "step": steps}
        last_rows = {name: to_arrow(column[kept]) for name, column in columns.items()}
        last_rows["key"] = index.keys().take(to_arrow(slots[kept]))
        self._last = pa.record_batch(last_rows) if kept.any() else None
        is_trusted = np.empty(len(order), np.bool_)
        is_trusted[order] = ~ahead | np.append(False, in_step)
        return is_trusted[len(order) - rows :]

    def _keeping(self, rows: pa.RecordBatch, doubted: Numbers) -> pa.RecordBatch:
        self._doubted = rows.filter(to_arrow(doubted)) if doubted.any() else None
        return rows if self._doubted is None else rows.filter(to_arrow(~doubted))


def two_latest(times: Numbers, earlier: tuple[int, int]) -> tuple[int, int]:
    """The two greatest of these times and the `earlier` two. The lesser is no lone stray."""
    found = list(earlier)
    if len(times):
        at = int(times.argmax())
        found += [times[at], times[:at].max(initial=NEVER), times[at + 1 :].max(initial=NEVER)]
    lesser, greater = sorted(found)[-2:]
    return int(lesser), int(greater)


def _times(batch: pa.RecordBatch) -> Numbers:
    return to_numpy(batch.column(TIME), np.int64)
