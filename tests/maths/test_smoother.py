import doctest
import inspect
import pickle
import pydoc
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import ewabeam
import ewabeam.smoother
from ewabeam import DataError, Smoother, UsageError, smooth
from ewabeam.options import AVERAGE_OPTIONS
from reference import ALL_STATS, random_splits, random_table, shuffled

COLUMNS = {"key": "sensor", "value": "temp", "time": "ts"}
EVERYTHING = COLUMNS | {
    "stats": ALL_STATS,
    "window": 4,
    "beta": [0.5, 0.9],
    "halflife": "3s",
    "alpha_column": "rate",
    "min_count": 2,
    "decay_missing": True,
}


@pytest.mark.parametrize("seed", range(8))
def test_any_split_and_any_resume_give_the_same_bits(seed, tmp_path):
    table = random_table(seed, ties=True)
    options = EVERYTHING | {"duplicates": ["all", "first"][seed % 2]}
    smoother, results = Smoother(**options), []
    for piece in random_splits(table, seed):
        results.append(smoother.update(piece))
        smoother.save(tmp_path / "state")
        smoother = Smoother.load(tmp_path / "state")
    assert pa.concat_tables(results).equals(smooth(table, **options))


@pytest.mark.parametrize("seed", range(4))
def test_rows_are_folded_in_time_order_and_keep_their_own(seed):
    table = random_table(seed)
    assert smooth(shuffled(table, seed), **EVERYTHING).equals(
        shuffled(smooth(table, **EVERYTHING), seed)
    )


@pytest.mark.parametrize("key", [None, "sensor", ["sensor", "ts"]])
@pytest.mark.parametrize("order", [lambda table: table, lambda table: shuffled(table, 0)])
def test_a_table_of_many_chunks_gives_the_same_bits(monkeypatch, key, order):
    table, options = (
        order(random_table(0, ties=True)),
        COLUMNS | {"key": key, "duplicates": "first"},
    )
    expected = smooth(table, **options)
    monkeypatch.setattr(ewabeam.smoother, "_CHUNK_ROWS", 37)
    assert smooth(table, **options).equals(expected)


def test_several_values_and_decays_equal_each_alone():
    table = random_table(0)
    together = smooth(table, key="sensor", time="ts", value="*", beta=0.8, halflife="10min")
    for value in ("temp", "rate"):
        for label, decay in {
            "beta0.8": {"beta": 0.8},
            "halflife10min": {"halflife": "10min"},
        }.items():
            alone = smooth(table, key="sensor", time="ts", value=value, **decay)
            assert together[f"{value}_ewa_{label}"].equals(alone[f"{value}_ewa"])
            assert together[f"{value}_mean"].equals(alone[f"{value}_mean"])


@pytest.mark.parametrize("rows", [0, 50])
@pytest.mark.parametrize(
    "convert",
    [
        pa.Table.to_pandas,
        lambda table: table.to_pandas().astype({"sensor": "category", "temp": "Float64"}),
        lambda table: table.to_pandas().astype({"sensor": object}).set_index("ts"),
        pl.from_arrow,
        lambda table: pl.from_arrow(table).cast({"sensor": pl.Categorical}),
        lambda table: pa.concat_tables([table[:7], table[7:]]),
    ],
)
def test_each_kind_of_table_comes_back_as_itself(convert, rows):
    table = random_table(2)[:rows]
    given = convert(table)
    result = smooth(given, **COLUMNS)
    assert type(result) is type(given)
    for name in ("temp_ewa", "temp_count"):
        np.testing.assert_array_equal(result[name].to_numpy(), smooth(table, **COLUMNS)[name])


def test_a_pandas_result_keeps_its_index_and_can_be_edited():
    frame = pd.DataFrame({"x": [1.0, 3.0]}, index=[7, 7])
    result = smooth(frame)
    result.iloc[0, 2] = 9
    assert (list(result.index), list(result.x_mean), list(frame)) == ([7, 7], [9, 2], ["x"])


@pytest.mark.parametrize(
    "times",
    [
        [date(2025, 1, 3), date(2025, 1, 1)],
        ["2025-01-01T00:30:00Z", "2025-01-01T01:00:00+02:00"],
        ["2025-01-02", "2025-01-01 10:00"],
        [0.75, 0.5],
        [2**62 + 1, 2**62],
        pa.array([2, 1], pa.duration("s")),
    ],
)
def test_kinds_of_time(times):
    table = pa.table({"t": times, "x": [Decimal("0.1"), Decimal("0.7")]})
    assert smooth(table, time="t", beta=0, stats="ewa,count").to_pydict()["x_count"] == [2, 1]
    assert smooth(table, time="t", beta=0)["x_ewa"].to_pylist() == [0.1, 0.7]


def test_ties_all_count_unless_only_the_first_is_wanted():
    table = pa.table({"t": [2, 1, 1], "x": [5, 9, 3]})
    assert smooth(table, time="t")["x_count"].to_pylist() == [3, 1, 2]
    assert smooth(table, time="t", duplicates="first")["x_mean"].to_pylist() == [7, 9]


def test_a_late_row_is_refused_and_changes_nothing():
    smoother = Smoother(key="k", time="t")
    smoother.update(pa.table({"k": ["a"], "t": [5], "x": [1]}))
    with pytest.raises(DataError, match="row 1 is older"):
        smoother.update(pa.table({"k": ["a", "a"], "t": [9, 4], "x": [100, 100]}))
    result = smoother.update(pa.table({"k": ["a", "b"], "t": [6, 1], "x": [3, 4]}))
    assert result["x_mean"].to_pylist() == [2, 4]


def test_a_late_row_can_be_marked():
    smoother = Smoother(time="t", late="mark", stats="mean,count")
    smoother.update(pa.table({"t": [5], "x": [1]}))
    result = smoother.update(pa.table({"t": [9, 4], "x": [3, 100]})).drop_columns(["t", "x"])
    assert result.to_pydict() == {"x_mean": [2, None], "x_count": [2, None], "late": [False, True]}


@pytest.mark.parametrize(
    ("columns", "options", "error", "message"),
    [
        ({"k": ["a", None]}, {"key": "k"}, DataError, "row 1 .* key 'k' is null"),
        (
            {"k": pa.DictionaryArray.from_arrays([0, 1], ["a", None])},
            {"key": "k"},
            DataError,
            "row 1",
        ),
        ({"t": [None, 1]}, {"time": "t"}, DataError, "row 0 .* no time"),
        ({"a": [0.5, 1.5]}, {"alpha_column": "a"}, DataError, r"row 1 .* not in \[0, 1\]"),
        ({"t": [date(1600, 1, 1)] * 2}, {"time": "t"}, DataError, "1678 to 2261"),
        ({"t": ["soon", "now"]}, {"time": "t"}, DataError, "'t' cannot be read as times"),
        ({"t": [1, 2]}, {"time": "t", "halflife": "1s"}, UsageError, "time_unit"),
        ({}, {"halflife": "1s"}, UsageError, "needs a time column"),
        ({"sensor": [1, 2]}, {"key": "sensr"}, UsageError, "did you mean 'sensor'"),
        ({"s": ["a", "b"]}, {"value": "s"}, DataError, "not numbers"),
        ({"x_ewa": [1, 2]}, {}, UsageError, "already has a column 'x_ewa'"),
        ({"y": [1, 2]}, {"value": None}, UsageError, "name the column"),
        ({"k": [[1], [2]]}, {"key": "k"}, DataError, "a key must be"),
    ],
)
def test_bad_tables(columns, options, error, message):
    with pytest.raises(error, match=message):
        smooth(pa.table({"x": [1, 2]} | columns), **{"value": "x"} | options)


def test_smooth_needs_no_beam_and_importing_needs_nothing():
    script = """
import sys, ewabeam
assert not {"numba", "pyarrow"} & set(sys.modules)
import pyarrow
ewabeam.smooth(pyarrow.table({"x": [1]}))
assert "apache_beam" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_the_docstring_is_right():
    assert doctest.testmod(ewabeam.smoother)[:2] == (0, 2)


@pytest.mark.parametrize("last", [{"t": 0}, {"k": None}])
def test_a_large_update_that_is_refused_at_its_end_changes_nothing(monkeypatch, tmp_path, last):
    monkeypatch.setattr(ewabeam.smoother, "_CHUNK_ROWS", 10)
    smoother = Smoother(key="k", time="t")
    smoother.update(pa.table({"k": ["a"], "t": [5], "x": [1]}))
    rows = [{"k": "ab"[t % 2], "t": t, "x": 100} for t in range(10, 90)]
    with pytest.raises(DataError, match="row 80 "):
        smoother.update(pa.Table.from_pylist([*rows, {"k": "a", "t": 99, "x": 1} | last]))
    result = smoother.update(pa.table({"k": ["c", "b", "a"], "t": [1, 1, 6], "x": [7, 4, 3]}))
    assert result["x_mean"].to_pylist() == [7, 4, 2]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "decay",
    [{}, {"start": "first"}, {"start": 3}, {"halflife": "3s"}, {"alpha_column": "rate"}],
    ids=str,
)
def test_the_default_stats_have_the_same_bits_beside_others(seed, decay):
    table, options = random_table(seed, ties=True), COLUMNS | decay | {"duplicates": "first"}
    more = smooth(table, **options, stats="ewa,mean,count,error")
    assert smooth(table, **options).equals(more.drop_columns("temp_error"))


@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
@pytest.mark.parametrize("unit", ["s", "ns"])
def test_pandas_times_keep_their_unit_zone_and_gaps(zone, unit):
    times = pd.to_datetime(["2025-03-30 01:00", "2025-03-30 03:00", None]).tz_localize(zone)
    frame = pd.DataFrame({"t": times.as_unit(unit), "x": [0.0, 8.0, 1.0]})
    result = smooth(frame[:2], time="t", halflife="1h", start="first")
    assert list(result.x_ewa) == [0, 4 if zone else 6]
    with pytest.raises(DataError, match=r"row 2 .* no time"):
        smooth(frame, time="t")


def test_times_with_and_without_an_offset_are_refused_wherever_they_change(monkeypatch):
    monkeypatch.setattr(ewabeam.smoother, "_CHUNK_ROWS", 10)
    times = ["2020-01-01T00:00:00"] * 10 + ["2020-01-01T05:00:00+02:00"] * 20
    with pytest.raises(DataError, match="cannot be read as times"):
        smooth(pa.table({"t": times, "x": range(30)}), time="t")


def test_threads_may_share_a_smoother():
    smoother = Smoother(key="k", value="x")

    def work(thread):
        for turn in range(1, 31):
            keys = [f"{thread}-{n}" for n in range(200 * turn)]
            counts = smoother.update(pa.table({"k": keys, "x": [1.0] * len(keys)}))["x_count"]
            assert counts.to_pylist() == [turn - n // 200 for n in range(len(keys))]

    with ThreadPoolExecutor(4) as pool:
        assert len(list(pool.map(work, range(4)))) == 4


def test_a_pickled_smoother_goes_on_by_itself():
    smoother, table = Smoother(value="x"), pa.table({"x": [1.0, 3.0]})
    smoother.update(table)
    assert pickle.loads(pickle.dumps(smoother)).update(table).equals(smoother.update(table))


@pytest.mark.parametrize("name", ["smooth", "Smoother", "Smooth", "SmoothBatches"])
def test_help_names_and_explains_every_option(name):
    public = getattr(ewabeam, name)
    parameters, text = inspect.signature(public).parameters, pydoc.render_doc(public)
    for option in ("key", "value", "time", "time_unit", *AVERAGE_OPTIONS):
        assert parameters[option].annotation is not inspect.Parameter.empty
        assert re.search(rf"\s{option}: [A-Z].*\.\n", text)
