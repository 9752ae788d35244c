import numpy as np
import pandas as pd
import polars as pl
import pytest

from ewabeam import smooth
from reference import random_table

COLUMNS = {"key": "sensor", "value": "temp", "time": "ts"}


def by_sensor(frame, compute):
    return pd.concat([compute(group) for _, group in frame.groupby("sensor")]).sort_index()


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-10, atol=1e-11)


@pytest.mark.parametrize("min_count", [0, 3])
@pytest.mark.parametrize("decay_missing", [False, True])
@pytest.mark.parametrize("start", ["corrected", "first"])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"beta": 0.9}, {"alpha": 0.1}),
        ({"beta": 0}, {"alpha": 1}),
        ({"alpha": 0.7}, {"alpha": 0.7}),
        ({"memory": 50}, {"alpha": 0.02}),
        ({"span": 7.5}, {"span": 7.5}),
        ({"com": 3}, {"com": 3}),
        ({"halflife": 4}, {"halflife": 4}),
    ],
)
def test_every_decay_and_start(ours, theirs, start, decay_missing, min_count):
    frame = random_table(1).to_pandas()
    rules = {"start": start, "decay_missing": decay_missing, "min_count": min_count}
    result = smooth(frame, **COLUMNS, **ours, **rules, stats="ewa,var,std,error,zscore,mean,count")

    def expected(group):
        temp = group.temp
        ewm = temp.ewm(
            **theirs,
            adjust=start == "corrected",
            ignore_na=not decay_missing,
            min_periods=min_count,
        )
        error, spread = temp - ewm.mean().shift(), ewm.std().shift()
        stats = {"ewa": ewm.mean(), "var": ewm.var(), "std": ewm.std(), "error": error}
        stats |= {"zscore": error / spread.where(spread > 0), "count": temp.notna().cumsum()}
        return pd.DataFrame(stats | {"mean": temp.expanding(max(min_count, 1)).mean()})

    for stat, column in by_sensor(frame, expected).items():
        assert_close(result[f"temp_{stat}"], column)


@pytest.mark.parametrize("seed", range(3))
def test_time_decay(seed):
    frame = random_table(seed, ties=True).to_pandas()
    expected = by_sensor(frame, lambda g: g.temp.ewm(halflife="7s", times=g.ts).mean())
    assert_close(smooth(frame, **COLUMNS, halflife="7s").temp_ewa, expected)


def test_time_decay_from_the_first_reading_matches_polars():
    frame = pl.from_arrow(random_table(4, ties=True)).drop_nulls()
    expected = frame.select(pl.col("temp").ewm_mean_by("ts", half_life="7s").over("sensor"))
    assert_close(
        smooth(frame, **COLUMNS, halflife="7s", start="first")["temp_ewa"], expected["temp"]
    )


@pytest.mark.parametrize("decay_missing", [False, True])
def test_a_numeric_start_counts_as_a_reading(decay_missing):
    temps = random_table(5, keys=1).to_pandas().temp
    ewm = pd.concat([pd.Series([3.0]), temps]).ewm(
        alpha=0.1, adjust=False, ignore_na=not decay_missing
    )
    result = smooth(temps.to_frame(), start=3, stats="ewa,var", decay_missing=decay_missing)
    begun = temps.notna().cumsum().to_numpy() > 0
    assert_close(result.temp_ewa[begun], ewm.mean()[1:][begun])
    assert_close(result.temp_var[begun], ewm.var()[1:][begun])


@pytest.mark.parametrize("window", [1, 2, 7, 500])
def test_moving_window(window):
    frame = random_table(6).to_pandas()
    expected = by_sensor(
        frame,
        lambda g: g.temp.dropna().rolling(window, min_periods=1).mean().reindex(g.index).ffill(),
    )
    assert_close(smooth(frame, **COLUMNS, stats="sma", window=window).temp_sma, expected)
