"""Each key's squared one-step-ahead errors, summed for each decay."""

import math

import numpy as np
import pyarrow as pa

from ewabeam.core.arrays import Numbers, read_only
from ewabeam.core.columns import readings
from ewabeam.core.compiling import kernel
from ewabeam.core.keys import KeyIndex, key_bytes
from ewabeam.options import Options
from ewabeam_jobs.decay_trials import stat_numbers


@kernel
def _add_squares(slots: Numbers, errors: Numbers, weights: Numbers, sums: Numbers) -> None:
    for row in range(len(slots)):
        if weights[row] > 0.0 and not math.isnan(errors[row]):
            sums[slots[row]] += weights[row] * errors[row] * errors[row]


class ErrorSums:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._index = KeyIndex()
        self._squares = np.zeros((len(options.value), len(options.decays), 0))
        self._weights = np.zeros((len(options.value), 0))
        self._counts = np.zeros((len(options.value), 0), np.int64)

    def write(self, batch: pa.RecordBatch) -> None:
        slots = self._index.slots(key_bytes(batch, self._options.key))
        if (room := self._counts.shape[1]) < len(self._index):
            more = (0, max(len(self._index) - room, room))
            self._squares = np.pad(self._squares, [(0, 0), (0, 0), more])
            self._weights = np.pad(self._weights, [(0, 0), more])
            self._counts = np.pad(self._counts, [(0, 0), more])
        name = self._options.weight_column
        weights = read_only(readings(batch, name) if name else np.ones(len(batch)))
        for place, value in enumerate(self._options.value):
            columns = stat_numbers(batch, self._options, value, "error")
            for errors, sums in zip(columns, self._squares[place], strict=True):
                _add_squares(slots, errors, weights, sums)
            scored = ~np.isnan(columns[0]) & (weights > 0)
            np.add.at(self._weights[place], slots[scored], weights[scored])
            np.add.at(self._counts[place], slots[scored], 1)

    def keys(self) -> pa.Array:
        return self._index.keys()

    def of(self, value: str) -> tuple[Numbers, Numbers, Numbers]:
        """The sums by decay and key, and each key's total weight and number of errors."""
        place, keys = self._options.value.index(value), len(self._index)
        return (
            self._squares[place, :, :keys],
            self._weights[place, :keys],
            self._counts[place, :keys],
        )
