"""Rows that waited in a savepoint under other options, made fit for the new ones."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from ewabeam.core.arrays import to_arrow
from ewabeam.core.columns import readings, unfit_rows
from ewabeam.options import Options

# Gives a column of numbers that the rows carry in some other form.
Recover: TypeAlias = Callable[[pa.RecordBatch, str], pa.Array]


def refitted(
    batch: pa.RecordBatch, options: Options, recover: Recover | None
) -> tuple[pa.RecordBatch, int]:
    """`batch` with each column that the fold reads, and how many rows lost their readings.

    Those are the rows with a bad weight or alpha. It is too late to send them to the rejects.
    """
    for name in options.numeric_inputs:
        if name not in batch.schema.names:
            column = recover(batch, name) if recover else pa.nulls(len(batch), pa.float64())
            batch = batch.append_column(name, column)
    if not (unfit := unfit_rows(batch, options)):
        return batch, 0
    bad = np.any(list(unfit.values()), axis=0)
    for name in options.value:
        numbers = readings(batch, name)
        column = to_arrow(numbers, bad | np.isnan(numbers))
        batch = batch.set_column(batch.schema.get_field_index(name), name, column)
    return batch, int(bad.sum())
