"""The rules, row by row, on a record of 64-bit words for each key."""

import numpy as np

from ewabeam.core.arrays import Numbers
from ewabeam.core.columns import NEVER
from ewabeam.core.compiling import kernel, step

# The words of a record. One more follows for each alert: twice its streak, plus 1 while raised.
SEEN = 0  # the time of the last row
TIES = 1  # how many rows had that time
SINCE = 2  # the time of the last reading, or while there is none, of the first row
HAS_READING = 3
IS_SILENT = 4
HEARD = 5  # when the last reading came, by the clock or the watermark
ARRIVED = 6  # when the last row came
PASSED = 7  # how many of TIES a refold has come by; never saved

RAISED, CLEARED, SILENT, RESUMED = range(4)
NO_ALERT = -1


@kernel
def watch_rows(
    slots: Numbers,
    times: Numbers,
    has_reading: Numbers,
    values: Numbers,
    limits: Numbers,
    words: Numbers,
    after: int,
    silent: int,
    replay: bool,
    records: Numbers,
    events: Numbers,
) -> int:
    """Writes a (row, kind, alert, time) to `events` for each event, and returns their number."""
    found = 0
    for row in range(len(slots)):
        if slots[row] < 0 or not _is_new(records, slots[row], times[row], replay):
            continue
        slot, time = slots[row], times[row]
        since = records[slot, SINCE]
        if silent and not records[slot, IS_SILENT] and np.uint64(time - since) > np.uint64(silent):
            records[slot, IS_SILENT] = 1
            found = _note(events, found, row, SILENT, NO_ALERT, since + silent)
        if has_reading[row]:
            records[slot, SINCE], records[slot, HAS_READING] = time, 1
            if records[slot, IS_SILENT]:
                records[slot, IS_SILENT] = 0
                found = _note(events, found, row, RESUMED, NO_ALERT, time)
        for alert in range(len(words)):
            value, state = values[alert, row], records[slot, words[alert]]
            if not np.isfinite(value):
                continue
            is_raised, streak = state & 1, (state >> 1) + 1
            if (value < limits[alert, 0] or value > limits[alert, 1]) == is_raised:
                streak = 0
            elif streak >= after:
                found = _note(events, found, row, CLEARED if is_raised else RAISED, alert, time)
                is_raised, streak = 1 - is_raised, 0
            records[slot, words[alert]] = 2 * streak + is_raised
    return found


@step
def _is_new(records: Numbers, slot: int, time: int, replay: bool) -> bool:
    """Moves the key on to this row, unless the row has been watched before."""
    seen = records[slot, SEEN]
    if time < seen:
        return False
    if time > seen:
        records[slot, SEEN], records[slot, TIES] = time, 0
        if seen == NEVER:
            records[slot, SINCE] = time
    elif replay and records[slot, PASSED] < records[slot, TIES]:
        records[slot, PASSED] += 1
        return False
    records[slot, TIES] += 1
    records[slot, PASSED] = records[slot, TIES]
    return True


@step
def _note(events: Numbers, found: int, row: int, kind: int, alert: int, time: int) -> int:
    events[found, 0], events[found, 1], events[found, 2], events[found, 3] = row, kind, alert, time
    return found + 1


@kernel
def hear_rows(
    slots: Numbers, times: Numbers, has_reading: Numbers, arrivals: Numbers, records: Numbers
) -> None:
    for row in range(len(slots)):
        slot = slots[row]
        if times[row] >= records[slot, SEEN]:
            records[slot, ARRIVED] = max(records[slot, ARRIVED], arrivals[row])
            if has_reading[row] or records[slot, HEARD] == NEVER:
                records[slot, HEARD] = max(records[slot, HEARD], arrivals[row])


@kernel
def keep_newest(times: Numbers, newest: Numbers) -> None:
    """`newest` holds the greatest distinct times, in rising order."""
    for time in times:
        place = len(newest) - 1
        while place >= 0 and time < newest[place]:
            place -= 1
        if place >= 0 and time != newest[place]:
            for lower in range(place):
                newest[lower] = newest[lower + 1]
            newest[place] = time


@kernel
def mark_overdue(
    records: Numbers, read_before: int, heard_before: int, heard_from: int, marks: Numbers
) -> None:
    """Marks the keys that are not silent yet, by last reading and by when it came."""
    for slot in range(len(marks)):
        is_due = records[slot, SINCE] < read_before
        is_due &= heard_from <= records[slot, HEARD] < heard_before
        marks[slot] = is_due and records[slot, SEEN] != NEVER and not records[slot, IS_SILENT]
