import json
import math

import numpy as np
import pandas as pd
import pytest

from ewabeam_jobs.cli import main
from ewabeam_jobs.tune.job import BETAS


def walk(key, step, rows, seed):
    """A random walk with steps of this size, seen through noise of size 1."""
    chance = np.random.default_rng(seed)
    x = chance.normal(0, step, rows).cumsum() + chance.normal(0, 1, rows)
    return pd.DataFrame({"t": np.arange(rows), "k": key, "x": x})


def kalman_gain(step):
    """The best learning rate for such a walk: the gain at which its Kalman filter settles."""
    return (math.sqrt(step**4 + 4 * step**2) - step**2) / 2


@pytest.fixture
def tune(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(frame, *flags, status=0):
        frame.to_parquet("in.parquet", index=False)
        assert main(["tune", "in.parquet", "--key", "k", "--time", "t", *flags]) == status
        return capsys.readouterr()

    return run


@pytest.mark.parametrize("step", [0.02, 0.1, 0.2, 0.5, 1, 3])
def test_finds_the_known_best_alpha(tune, step):
    flag, beta = tune(walk("a", step, 100_000, seed=1)).out.splitlines()[-1].split()
    assert flag == "--beta"
    assert 1 - float(beta) == pytest.approx(kalman_gain(step), rel=0.1)


def test_each_key_gets_its_own_best(tune):
    steps = {"calm": 0.05, "lively": 1}
    frame = pd.concat([walk(key, step, 50_000, seed=2) for key, step in steps.items()])
    tune(frame, "-o", "keys.csv")
    best = pd.read_csv("keys.csv", index_col="k").best_setting
    for key, step in steps.items():
        assert 1 - best[key] == pytest.approx(kalman_gain(step), rel=0.1)


def test_errors_equal_pandas_for_shuffled_rows_with_gaps(tune):
    frame = pd.concat([walk(f"k{n}", 0.1 * n, 40 + 7 * n, seed=n) for n in range(15)])
    frame.loc[frame.t % 11 == 3, "x"] = np.nan
    text = tune(frame.sample(frac=1, random_state=0), "-o", "keys.parquet", "--summary", "s.json")
    found = pd.read_parquet("keys.parquet").set_index("k").sort_index()

    rows = frame.dropna().reset_index(drop=True)

    def squares(average):
        return (rows.x - rows.groupby("k").x.transform(lambda x: average(x).shift())) ** 2

    def rmse(squared):
        return np.sqrt(squared.groupby(rows.k).mean())

    by_beta = pd.DataFrame({b: squares(lambda x, b=b: x.ewm(alpha=1 - b).mean()) for b in BETAS})
    best = by_beta.mean().idxmin()
    assert text.out.splitlines()[-1] == f"--beta {best}"
    assert f"{math.sqrt(by_beta[best].mean()):#.4g}" in text.out
    assert "and 3 more" in text.out
    assert pd.read_json("s.json", typ="series").best == {"x": f"--beta {best}"}
    assert list(found.predictions) == list(rows.groupby("k").size() - 1)
    assert list(found.best_setting.astype(float)) == list(rmse(by_beta).idxmin(axis=1))
    for column, expected in {
        "rmse_best": rmse(by_beta).min(axis=1),
        "rmse_overall_best": rmse(by_beta[best]),
        "rmse_last_reading": rmse(squares(lambda x: x)),
        "rmse_running_mean": rmse(squares(lambda x: x.expanding().mean())),
    }.items():
        np.testing.assert_allclose(found[column], expected, rtol=1e-10)


def test_the_flag_can_be_pasted_into_a_job(tune):
    frame = walk("a", 0.1, 5000, seed=3)
    frame["t"] = pd.to_datetime(frame.t, unit="m")
    halflives = [word for size in ("30s", "7min", "5h") for word in ("--halflife", size)]
    flag = tune(frame, *halflives).out.splitlines()[-1]
    assert flag == "--halflife 7min"
    assert main(["batch", "in.parquet", "--key", "k", "-o", "out.csv", *flag.split()]) == 0


def test_each_value_column_is_tuned_apart(tune):
    frame = walk("a", 0, 3000, seed=4).assign(ramp=np.arange(3000.0), flat=7.0)
    text = tune(frame, "--value", "*", "--summary", "s.json").out.split("Best for")
    assert "The running mean predicts as well" in text[0]
    assert "The last reading predicts as well" in text[1]
    assert "never change" in text[2]
    with open("s.json") as file:
        assert json.load(file)["best"]["ramp"] == "--beta 0"


def test_keys_stay_text(tune):
    frame = pd.concat([walk(key, 1, 20, seed=5) for key in ("\x1b[2Jx\ny", "=1+1")])
    assert "\\x1b[2Jx\\ny" in tune(frame).out
    assert "'=1+1" in tune(frame, "-o", "-").out


@pytest.mark.parametrize(
    ("readings", "message"), [([1.0], "no key has two readings"), ([1e200, 0.0], "--valid")]
)
def test_what_cannot_be_tuned_is_refused(tune, readings, message):
    frame = pd.DataFrame({"t": range(len(readings)), "k": "a", "x": readings})
    assert message in tune(frame, status=1).err


@pytest.mark.parametrize(
    "flags", [["--angle", "x"], ["--counter", "x"], ["--weight-column", "w"]], ids=str
)
def test_each_kind_of_sensor_is_scored_by_what_it_measures(tune, flags):
    frame = walk("a", 0.2, 50_000, seed=3)
    if "--angle" in flags:
        frame["x"] = (frame.x - frame.x.median()) / 10 % 360
    elif "--counter" in flags:
        frame["x"] = (frame.x + 1000).cumsum()
    else:
        frame["w"] = (frame.t % 100 > 0) * 1.0
        frame.loc[frame.w == 0, "x"] = 1e6
    beta = tune(frame, *flags, "--time-unit", "s").out.split()[-1]
    assert 1 - float(beta) == pytest.approx(kalman_gain(0.2), rel=0.15)


def test_held_readings_are_scored_against_baselines_in_time(tune):
    frame = pd.DataFrame({"t": [0, 30, 40], "k": "a", "x": [8.0, 0, 3]})
    tune(frame, "--hold", "--halflife", "10s", "--time-unit", "s", "-o", "keys.csv")
    [row] = pd.read_csv("keys.csv").itertuples()
    errors = (row.rmse_last_reading, row.rmse_running_mean, row.rmse_best)
    assert errors == pytest.approx([math.hypot(8, miss) / 2**0.5 for miss in (3, 3, 56 / 15 - 3)])
