"""What the families share."""

import sys
from typing import Any

import numpy as np

from ewabeam.core.arrays import Numbers
from ewabeam.core.compiling import step
from ewabeam.core.instructions import prefetch, words_at

index: Any = np.uint64  # spares the test for a negative index
HUGE = 2.0**990  # sums past this are kept scaled down
LARGEST = sys.float_info.max  # a total weight stops here
SHRINK, GROW = 2.0**-530, 2.0**530  # squares and products near overflow are scaled by these, twice
_AHEAD = 16


@step
def part_of(records: Numbers, slots: Numbers, row: int, at: int, words: int) -> Numbers:
    """This row's part of its record. That of a later row is fetched meanwhile."""
    coming = slots[index(min(row + _AHEAD, len(slots) - 1))] * records.shape[1] + at
    prefetch(records, coming)
    prefetch(records, coming + words - 1)
    return words_at(records, slots[index(row)] * records.shape[1] + at)


@step
def of_row(numbers: Numbers, row: int) -> Any:
    """From one number for each row, or one for them all."""
    return numbers[index(row if len(numbers) > 1 else 0)]


@step
def nanos_between(earlier: int, later: int) -> float:
    return float(np.uint64(later) - np.uint64(earlier))


@step
def two_sum(a: float, b: float) -> tuple[float, float]:
    """The rounded sum and exactly what the rounding lost."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


@step
def between(x: float, a: float, b: float) -> float:
    """`x`, kept between `a` and `b`. If `a` is NaN, that is `b`."""
    low, high = a if a < b else b, a if a > b else b  # spelled so, each is one instruction
    x = x if x > low else low
    return x if x < high else high
