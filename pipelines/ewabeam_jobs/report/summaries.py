"""The kernels that boil each key's folded rows down to what a picture needs."""

import math

from ewabeam.core.arrays import Numbers
from ewabeam.core.compiling import kernel, step

# A key's counts. A cell stands for 2**SHIFT readings in a row.
READINGS, MISSING, COMPARED, SHIFT = range(4)
COUNTS = 4
# A key's running figures, which end with the sum of squared errors for each decay. FINEST is the
# least change between two readings, and FLOOR the size that a new surprise must pass to be kept.
FIRST_TIME, PREVIOUS_TIME, PREVIOUS_READING, PREVIOUS_MISS, EXPECTED = range(5)
FINEST, MISSES, OPEN_EVENT, FLOOR, SQUARES = range(5, 10)
# A cell, which ends with the averages as they stood at its last reading. Its pause is the longest
# wait for one of its readings.
LAST_TIME, PAUSE_FROM, PAUSE_TO, LOW, HIGH, LINES = range(6)
# A surprise: the largest miss of an event, which is known by the number of its first reading.
SIZE, EVENT, TIME, READING, BEFORE = range(5)
SURPRISE = 5

# After a spike or a step the misses fade while the average catches up, which is no news.
_NEW_EVENT = 2  # times the miss before


@step
def _merge_pairs(cells: Numbers, used: int) -> None:
    for place in range((used + 1) // 2):
        left, right = 2 * place, min(2 * place + 1, used - 1)
        cells[right, LOW] = min(cells[left, LOW], cells[right, LOW])
        cells[right, HIGH] = max(cells[left, HIGH], cells[right, HIGH])
        start, end = cells[left, PAUSE_FROM], cells[left, PAUSE_TO]
        if end - start > cells[right, PAUSE_TO] - cells[right, PAUSE_FROM]:
            cells[right, PAUSE_FROM], cells[right, PAUSE_TO] = start, end
        for column in range(cells.shape[1]):
            cells[place, column] = cells[right, column]


@kernel
def shrink(counts: Numbers, cells: Numbers, room: int) -> None:
    """Merge cells until each key's fit into `room`."""
    for slot in range(len(counts)):
        last = counts[slot, READINGS] - 1
        while last >> counts[slot, SHIFT] >= room:
            _merge_pairs(cells[slot], (last >> counts[slot, SHIFT]) + 1)
            counts[slot, SHIFT] += 1


@step
def _smallest(kept: Numbers) -> int:
    place = 0
    for other in range(len(kept)):
        if kept[other, SIZE] < kept[place, SIZE]:
            place = other
    return place


@step
def _keep_surprise(
    kept: Numbers, size: float, event: float, time: float, reading: float, before: float
) -> float:
    """Keep the largest miss of each event, and return the size that the next one must pass."""
    place = _smallest(kept)
    for other in range(len(kept)):
        if kept[other, EVENT] == event:
            place = other
    if size > kept[place, SIZE]:
        kept[place, SIZE], kept[place, EVENT], kept[place, TIME] = size, event, time
        kept[place, READING], kept[place, BEFORE] = reading, before
    return float(kept[_smallest(kept), SIZE])


@kernel
def gather(
    slots: Numbers,
    times: Numbers,
    readings: Numbers,
    lines: Numbers,
    errors: Numbers,
    judge: int,
    holds: bool,
    counts: Numbers,
    figures: Numbers,
    cells: Numbers,
    heads: Numbers,
    surprises: Numbers,
) -> None:
    """Take in folded rows. With no `times`, a reading's number is its time.

    `lines` holds each decay's average and then the mean, and `errors` each decay's error.
    Surprises are those of the decay `judge`. An average that `holds` leaves out its own row.
    """
    room, decays = cells.shape[1], len(errors)
    for row in range(len(slots)):
        slot, reading = slots[row], readings[row]
        if slot < 0:
            continue
        if not math.isfinite(reading):
            counts[slot, MISSING] += 1
            continue
        number = counts[slot, READINGS]
        counts[slot, READINGS] = number + 1
        time = times[row] if len(times) else number + 1.0
        if number == 0:
            figures[slot, FIRST_TIME] = figures[slot, PREVIOUS_TIME] = time
            figures[slot, FINEST] = math.inf
        elif reading != figures[slot, PREVIOUS_READING]:
            change = abs(reading - figures[slot, PREVIOUS_READING])
            figures[slot, FINEST] = min(figures[slot, FINEST], change)
        if number < heads.shape[1]:
            heads[slot, number, 0] = reading
            for decay in range(decays):
                heads[slot, number, 1 + decay] = lines[decay, row]

        if number >> counts[slot, SHIFT] == room:
            _merge_pairs(cells[slot], room)
            counts[slot, SHIFT] += 1
        place = number >> counts[slot, SHIFT]
        is_first = place << counts[slot, SHIFT] == number
        cells[slot, place, LOW] = reading if is_first else min(cells[slot, place, LOW], reading)
        cells[slot, place, HIGH] = reading if is_first else max(cells[slot, place, HIGH], reading)
        pause = cells[slot, place, PAUSE_TO] - cells[slot, place, PAUSE_FROM]
        if is_first or time - figures[slot, PREVIOUS_TIME] > pause:
            cells[slot, place, PAUSE_FROM] = figures[slot, PREVIOUS_TIME]
            cells[slot, place, PAUSE_TO] = time
        cells[slot, place, LAST_TIME] = time
        for line in range(len(lines)):
            cells[slot, place, LINES + line] = lines[line, row]

        size = abs(errors[judge, row])
        if not math.isnan(size):
            counts[slot, COMPARED] += 1
            figures[slot, MISSES] += size
            for decay in range(decays):
                figures[slot, SQUARES + decay] += errors[decay, row] ** 2
            if size > _NEW_EVENT * figures[slot, PREVIOUS_MISS]:
                figures[slot, OPEN_EVENT] = number + 1
            if size > figures[slot, FLOOR]:
                event, before = figures[slot, OPEN_EVENT], figures[slot, EXPECTED]
                before = lines[judge, row] if holds else before
                figures[slot, FLOOR] = _keep_surprise(
                    surprises[slot], size, event, time, reading, before
                )
            figures[slot, PREVIOUS_MISS] = size
        figures[slot, PREVIOUS_TIME], figures[slot, PREVIOUS_READING] = time, reading
        figures[slot, EXPECTED] = lines[judge, row]
