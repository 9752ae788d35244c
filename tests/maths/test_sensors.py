"""The stats and options for each kind of sensor: against their definitions, pandas and Polars."""

import math
import random

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from definitions import by_definition
from ewabeam import DataError, Smoother, UsageError, smooth
from ewabeam.core.plan import plan_for
from ewabeam.options import Options
from reference import START, assert_near, random_splits, random_table, shuffled

COLUMNS = {"key": "k", "time": "t", "time_unit": "s", "value": "x"}
ALL = "ewa,mean,count,var,error,sum,weight,prior,drift,cov,corr"
KINDS = {
    "plain": {"stats": ALL, "against": "y"},
    "weighted": {"stats": ALL, "against": "y", "weight_column": "w"},
    "counter": {"stats": ALL, "against": "y", "counter": "x"},
    "held": {"stats": "ewa,mean,count,error", "hold": True},
    "angle": {"stats": "ewa,mean,count,error,prior,weight", "angle": "x"},
    "weighted angle": {"stats": "ewa,mean,error,prior", "angle": "x", "weight_column": "w"},
    "held angle": {"stats": "ewa,mean,error", "angle": "x", "hold": True},
}


def scene(kind, seed, rows=50):
    """Two keys with ties, gaps, missing readings and resets, and a random choice of options."""
    chance = random.Random(f"{kind}{seed}")

    def holed(numbers):
        absent = [None, math.nan, math.inf, -math.inf]
        return [chance.choice(absent) if chance.random() < 0.2 else x for x in numbers]

    xs = [chance.uniform(-400, 400) for _ in range(rows)]
    table = {
        "k": chance.choices("ab", k=rows),
        "t": np.cumsum(chance.choices([0, 0, 1, 2, 9], k=rows)) - chance.choice([0, 20]),
        "x": holed(np.cumsum(np.abs(xs)) % 3000 if kind == "counter" else xs),
        "y": holed(x + chance.gauss(0, 200) for x in xs),
        "w": [chance.choice([0, 1, chance.uniform(0, 50)]) for _ in xs],
    }
    is_timed = "held" in kind or seed % 2
    how = {"halflife": chance.choice([5, 60])} if is_timed else {"beta": chance.choice([0.6, 0.95])}
    extras = {"decay_missing": True, "min_count": 3, "stale": 4}
    how |= {name: setting for name, setting in extras.items() if chance.random() < 0.4}
    options = how | {name: f"{how[name]}s" for name in how.keys() & {"halflife", "stale"}}
    return pa.table(table), COLUMNS | KINDS[kind] | options, how


def same_bits(one, other):
    names = [name for name in one.schema.names if name.startswith("x_")]
    return repr(one.select(names).to_pydict()) == repr(other.select(names).to_pydict())


def stat(name, readings, seconds=None, **options):
    columns = {"x": pa.array(readings, pa.float64()), "t": seconds or range(len(readings))}
    columns |= {column: options.pop(column) for column in options.keys() & {"w", "y"}}
    stats = "count" if name == "rate" else name
    result = smooth(pa.table(columns), value="x", time="t", time_unit="s", stats=stats, **options)
    return result[f"x_{name}"].to_pylist()


@pytest.mark.parametrize("kind", KINDS)
def test_stats_agree_with_their_definitions(kind):
    for seed in range(30):
        table, options, how = scene(kind, seed)
        result = smooth(table, **options)
        rows = result.filter(pa.array(np.array(table["k"]) == "a")).to_pydict()
        how |= {name: name in options for name in ("counter", "hold", "angle")}
        how |= {"ws": rows["w"]} if "weight_column" in options else {}
        expected = by_definition(rows["t"], rows["x"], ys=rows["y"], **how)
        for name in result.schema.names[table.num_columns :]:
            wanted = [row.get(name.removeprefix("x_")) for row in expected]
            assert_near(rows[name], wanted, 1e-9, f"{name}, {seed}, {options}", floor=1e-9)


@pytest.mark.parametrize("kind", KINDS)
def test_any_split_and_resume_gives_the_same_bits(kind, tmp_path):
    for seed in range(4):
        table, options, _ = scene(kind, seed, rows=300)
        Smoother(**options).save(folder := tmp_path / str(seed))
        parts = []
        for part in random_splits(table, seed):
            parts.append((smoother := Smoother.load(folder)).update(part))
            smoother.current()
            smoother.save(folder)
        assert same_bits(pa.concat_tables(parts), smooth(table, **options)), options


@pytest.mark.parametrize("kind", KINDS)
def test_a_stat_is_the_same_alone_and_among_others(kind):
    for seed in range(4):
        table, options, _ = scene(kind, seed)
        together = smooth(table, **options)
        for name in options["stats"].split(","):
            against = options["against"] if name in ("cov", "corr") else None
            alone = smooth(table, **options | {"stats": name, "against": against})
            assert same_bits(alone, together.select(alone.schema.names)), (name, options)


@pytest.mark.parametrize("adjust", [True, False])
@pytest.mark.parametrize("ignore_na", [True, False])
def test_cov_and_corr_agree_with_pandas(adjust, ignore_na):
    frame = random_table(1).to_pandas()
    frame["other"] = (frame.temp.fillna(0) * frame.rate).mask(frame.index % 7 == 3)
    options = {"start": "corrected" if adjust else "first", "decay_missing": not ignore_na}
    options |= {"key": "sensor", "value": "temp", "against": "other", "min_count": 3}
    for _, rows in smooth(frame, alpha=0.2, stats="cov,corr", **options).groupby("sensor"):
        window = rows.temp.ewm(alpha=0.2, adjust=adjust, ignore_na=ignore_na, min_periods=3)
        np.testing.assert_allclose(rows.temp_cov, window.cov(rows.other), rtol=1e-9)
        np.testing.assert_allclose(rows.temp_corr, window.corr(rows.other), rtol=1e-9)


def test_sum_agrees_with_polars():
    frame = pl.from_arrow(shuffled(random_table(2), 2))
    ours = smooth(frame, key="sensor", time="ts", value="temp", stats="sum", halflife=[7, "9s"])
    ours, temp = ours.sort("ts").drop_nulls("temp"), pl.col("temp")
    for name, theirs in {
        "temp_sum_halflife7": temp.ewm_sum(half_life=7),
        "temp_sum_halflife9s": temp.ewm_sum_by("ts", half_life="9s"),
    }.items():
        np.testing.assert_allclose(ours[name], ours.select(theirs.over("sensor"))["temp"], 1e-12)


@pytest.mark.parametrize(("shift", "run_length"), [(0, 503), (0.5, 48.5), (1, 11.2), (2, 3.6)])
def test_drift_alarms_after_the_known_run_lengths(shift, run_length):
    """The average run lengths of the EWMA chart at alpha 0.25 with limits of 3."""
    keys, steady, length = 400, 2000, round(8 * run_length) + 20
    x = np.random.default_rng(5).normal(0, 1, (keys, steady + length))
    x[:, steady:] += shift
    table = pa.table({"k": np.arange(keys).repeat(x.shape[1]), "x": 20 + 3 * x.ravel()})
    drift = smooth(table, key="k", value="x", alpha=0.25, stats="drift")["x_drift"].to_numpy()
    alarms = abs(drift.reshape(x.shape)[:, steady:]) > 3
    waits = np.where(alarms.any(axis=1), alarms.argmax(axis=1) + 1, length)
    assert waits.mean() == pytest.approx(run_length, rel=0.15)


def test_prior_without_a_time_is_of_the_earlier_rows():
    result = smooth(pa.table({"x": [2, 8, None, 4]}), value="x", beta=0.5, stats="prior")
    assert result["x_prior"].to_pylist() == [None, 2, 6, 6]


@pytest.mark.parametrize("kind", KINDS)
def test_extreme_numbers_poison_no_key(kind):
    """Averages stay within the readings, and the decaying stats recover once those have faded."""
    extremes = [1.7e308, -1.7e308, 1e200, 5e-324, 1e-200, 0.0, 1.0]
    for seed in range(5):
        chance, (table, options, _) = random.Random(seed), scene(kind, seed, rows=2000)
        options |= {"key": None, "beta": None, "halflife": "1s", "stale": None, "min_count": None}
        wild = {name: chance.choices(extremes, k=40) for name in "xyw"}
        wild |= {"k": ["a"] * 40, "t": range(-70, -30), "w": np.abs(wild["w"])}
        result = smooth(pa.concat_tables([pa.table(wild, table.schema), table]), **options)
        averages = np.concatenate([result[f"x_{s}"].drop_null() for s in ("ewa", "mean")])
        assert np.isfinite(averages).all()
        assert result["x_mean"][-1].is_valid
        calm = smooth(table, **options)
        for name in set(calm.schema.names) - {*table.schema.names, "x_mean", "x_count", "x_drift"}:
            assert result[name][-50:].to_pylist() == pytest.approx(calm[name][-50:].to_pylist())


def test_the_numerical_promises_hold():
    weights = [1e-300, 3, 1e300, 0, 0.7]
    for name in ("ewa", "mean"):
        assert stat(name, [0.1] * 5, w=weights, weight_column="w") == [0.1] * 5
        assert stat(name, [0.1] * 5, [0, 1, 7, 7, 900], hold=True, halflife="3s") == [0.1] * 5
        assert stat(name, [123.4] * 500, angle=True) == [123.4] * 500
    assert stat("mean", [1e16, 1, -1e16, 1], w=[2] * 4, weight_column="w")[-1] == 0.5
    assert stat("cov", [1e9 - 1, 1e9 + 1], y=[1e9 + 1, 1e9 - 1], against="y")[-1] == pytest.approx(
        -2
    )
    assert stat("corr", [1e300, -1e300, 1e300], y=[1, -1, 1], against="y")[-1] == pytest.approx(1)
    assert stat("corr", [1, 2, 3], y=[0.1] * 3, against="y") == [None] * 3
    assert stat("drift", [0.1] * 50) == [None] * 50
    steps = [0, 1, 0, 3, 4, 3]
    assert stat("drift", [1e9 + x for x in steps]) == pytest.approx(stat("drift", steps), abs=1e-6)


def test_angles_keep_to_their_ranges():
    degrees = [-1e-20, 360, 720.5, -90, 1e18, *np.linspace(-360, 360, 1001)]
    expected = [x % 360 % 360 for x in degrees]
    assert stat("ewa", degrees, angle=True, beta=0) == expected
    assert stat("error", [0, 180, 0, 350, 10], angle=True, beta=0) == [None, 180, 180, -10, 20]
    assert stat("mean", [0, 120, 240, 7], angle=True) == pytest.approx([0, 60, None, 7])
    assert stat("sma", [350, 10, 30], angle=True, window=2) == pytest.approx([350, 0, 20], abs=1e-9)


@pytest.mark.parametrize("weight", [-1, math.nan, math.inf, None])
def test_a_bad_weight_is_refused_unless_its_reading_is_missing(weight):
    with pytest.raises(DataError, match=r"row 1 .* its weight 'w' is not a finite number"):
        stat("ewa", [1, 2], w=[1.0, weight], weight_column="w")
    assert stat("mean", [1, None, 3], w=[1.0, weight, 1.0], weight_column="w") == [1, 1, 2]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"stats": "cov"}, "needs against"),
        ({"against": "y"}, "add corr or cov to stats"),
        ({"hold": True}, "hold needs a halflife in time"),
        ({"hold": True, "halflife": "1s", "stats": "std"}, "averages over time"),
        ({"hold": True, "halflife": "1s", "counter": "x"}, "each gives the readings their weights"),
        ({"counter": "x", "weight_column": "w"}, "each gives the readings their weights"),
        ({"weight_column": "w", "start": "first"}, "a share that the weights decide"),
        ({"weight_column": "w", "alpha_column": "y"}, "a share that the weights decide"),
        ({"angle": "x", "stats": "sum"}, "359 lies beside 0"),
        ({"angle": "x", "start": 5}, "one of vectors"),
        ({"angle": "x", "counter": "x"}, "a counter and also an angle"),
        ({"weight_column": "t"}, "cannot be the weight and also the key or time"),
        ({"counter": "x", "time": None}, "counter needs a time column"),
        ({"stale": "1h", "time_unit": None}, "for stale, say what they count"),
        ({"stale": "0s"}, "must be above 0"),
    ],
)
def test_what_has_no_meaning_is_refused_with_the_reason(options, reason):
    with pytest.raises(UsageError, match=reason):
        smooth(scene("plain", 0)[0], **COLUMNS | options)


def test_each_value_column_is_of_its_own_kind():
    table = scene("counter", 0)[0]
    options = COLUMNS | {"value": "w"}
    mixed = smooth(table, **options, counter="x", angle="y")
    for alone in (options, COLUMNS | {"counter": True}, COLUMNS | {"value": None, "angle": "y"}):
        added = smooth(table, **alone).drop_columns(table.schema.names)
        assert added.equals(mixed.select(added.schema.names))


def test_the_default_record_has_no_word_for_other_stats():
    assert len(plan_for(Options.of(value="x")).blank) == 8


@pytest.mark.parametrize("kind", KINDS)
def test_current_gives_the_last_averages_of_each_key(kind):
    for seed in range(6):
        table, options, _ = scene(kind, seed)
        smoother = Smoother(**options)
        last = {row["k"]: row for row in smoother.update(table).to_pylist()}
        *known, new = smoother.current(["b", "a", "new"]).to_pylist()
        for key, row in zip("ba", known, strict=True):
            assert row.pop("t").timestamp() == last[key]["t"]
            assert row == {name: last[key][name] for name in row} | dict.fromkeys(
                row.keys() & {"x_error", "x_rate"}
            )
        assert {name: x for name, x in new.items() if x} == {"k": "new"}
        assert sorted(smoother.current()["k"].to_pylist()) == ["a", "b"]


def test_current_takes_keys_of_several_columns():
    smoother = Smoother(key=["site", "n"], value="x", time="t")
    times = pd.to_datetime([START, START])
    smoother.update(pd.DataFrame({"site": "north", "n": [7, 8], "x": [1, 2], "t": times}))
    assert smoother.current([("north", 8)])["x_ewa"].to_pylist() == [2]
    with pytest.raises(UsageError, match="no key of the columns"):
        smoother.current(["north"])
