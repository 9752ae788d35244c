"""Which of the rows of equal key and time count."""

import numpy as np
import pandas as pd
import pytest

from ewabeam import Smoother, smooth, smoother
from ewabeam.errors import DataError

COLUMNS = {"key": "k", "time": "t", "value": "x"}


@pytest.mark.parametrize("keep", ["first", "last"])
@pytest.mark.parametrize("in_order", [False, True])
def test_one_row_of_each_time_counts_as_in_pandas(keep, in_order, monkeypatch):
    monkeypatch.setattr(smoother, "_CHUNK_ROWS", 64)
    chance = np.random.default_rng(1)
    frame = pd.DataFrame({"k": chance.integers(3, size=500), "t": chance.integers(60, size=500)})
    frame = frame.assign(x=chance.normal(size=500))
    frame = frame.sort_values("t") if in_order else frame
    expected = smooth(frame.drop_duplicates(["k", "t"], keep=keep), **COLUMNS)
    pd.testing.assert_frame_equal(smooth(frame, **COLUMNS, duplicates=keep), expected)


def test_a_folded_row_is_not_displaced():
    row = pd.DataFrame({"k": [1], "t": [5], "x": [1.0]})
    refusing, marking = (Smoother(**COLUMNS, duplicates="last", late=x) for x in ("error", "mark"))
    refusing.update(row)
    with pytest.raises(DataError, match="no later than"):
        refusing.update(row)
    assert [marking.update(row)["late"].item() for _ in range(2)] == [False, True]
