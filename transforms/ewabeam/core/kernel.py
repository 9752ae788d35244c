"""The kernels that keep each key's rows in time order. Those of the stats are in `stats/`."""

import numpy as np

from ewabeam.core.arrays import Numbers
from ewabeam.core.compiling import kernel

LATE, DUPLICATE = -1, -2  # what `admit` puts in place of a row's slot


@kernel
def admit(
    slots: Numbers, times: Numbers, records: Numbers, drop_ties: bool
) -> tuple[int, int, int]:
    """Move each key's last time on, and mark in `slots` the rows that must not be folded.

    Returns how many rows were late, tied with the row before, and dropped for that.
    """
    late = ties = 0
    for row in range(len(slots)):
        slot = np.uint64(slots[row])
        last = records[slot, 0]
        if times[row] > last:
            records[slot, 0] = times[row]
        elif times[row] < last:
            slots[row] = LATE
            late += 1
        else:
            ties += 1
            if drop_ties:
                slots[row] = DUPLICATE
    return late, ties, ties if drop_ties else 0


@kernel
def admit_last(
    slots: Numbers, times: Numbers, records: Numbers, last_rows: Numbers
) -> tuple[int, int, int]:
    """`admit` where a row displaces the one that it ties with. `last_rows` starts as all -1.

    What an earlier call folded cannot be displaced, so a row that ties with that is late.
    """
    late = ties = 0
    for row in range(len(slots)):
        slot = np.uint64(slots[row])
        last = records[slot, 0]
        if times[row] < last or (times[row] == last and last_rows[slot] < 0):
            slots[row] = LATE
            late += 1
            continue
        if times[row] == last:
            slots[last_rows[slot]] = DUPLICATE
            ties += 1
        records[slot, 0], last_rows[slot] = times[row], row
    return late, ties, ties


@kernel
def in_order(slots: Numbers, times: Numbers, last_times: Numbers) -> bool:
    for row in range(len(slots)):
        if times[row] < last_times[slots[row]]:
            return False
        last_times[slots[row]] = times[row]
    return True
