"""The numbers inside the report's file, against pandas."""

import base64
import gzip
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ewabeam_jobs.cli import main
from ewabeam_jobs.formats import limits
from ewabeam_jobs.report import page, sketches


def contents(path):
    packed = re.search(r'id="data"[^>]*>([^<]*)', path.read_text(encoding="utf-8"))[1]
    return json.loads(gzip.decompress(base64.b64decode(packed)))


@pytest.fixture
def report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(frame, *flags, status=0):
        frame.to_parquet("in.parquet", index=False, row_group_size=max(len(frame) // 20, 500))
        words = ["report", "in.parquet", "--key", "k", "--time", "t", "-o", "r.html", *flags]
        assert main(words) == status
        return None if status else contents(Path("r.html"))

    return run


def noise(keys, readings, seed=0):
    rows = np.arange(keys * readings)
    x = np.random.default_rng(seed).normal(20, 1, len(rows))
    return pd.DataFrame({"t": rows // keys, "k": (rows % keys).astype(str), "x": x})


def check_against_pandas(series, rows):
    rows = rows.dropna().sort_values("t").reset_index(drop=True)
    averages = [rows.x.ewm(alpha=alpha).mean() for alpha in (0.5, 0.1, 0.02)]
    cell = rows.index // series["stride"]
    edges = [rows.x.groupby(cell).min(), rows.x.groupby(cell).max()][series["stride"] == 1 :]
    lines = [line.groupby(cell).last() for line in (*averages, rows.x.expanding().mean())]

    def close(found, expected):
        np.testing.assert_allclose(found, expected, rtol=10.0 ** (1 - series["digits"]))

    assert series["count"] == len(rows)
    assert series["times"] == list(rows.t.groupby(cell).last())
    assert series["cells"][: len(edges)] == [list(edge) for edge in edges]
    close(series["cells"][len(edges) :], lines)
    length = len(series["start"][0])
    raw = averages[1] * (1 - 0.9 ** (rows.index + 1))
    close(series["start"], [averages[1][:length], raw[:length]])
    if series["stride"] > 1:
        close(series["head"], [line[:length] for line in (rows.x, *averages)])
    errors = [rows.x - average.shift() for average in averages]
    usual = max(errors[1].abs().mean(), min(rows.x.diff().abs().min(), averages[1].iloc[-1] / 100))
    expected = [usual, *(np.sqrt((error**2).mean()) for error in errors)]
    np.testing.assert_allclose([series["usualMiss"], *series["errors"]], expected, rtol=1e-3)
    worst = errors[1].abs().idxmax()
    assert series["surprises"][0] == pytest.approx(
        [rows.t[worst], rows.x[worst], averages[1][worst - 1]]
    )


def test_short_series_are_whole_even_from_shuffled_rows(report):
    frame = noise(3, 300).sample(frac=1, random_state=1)
    frame.loc[frame.t % 50 == 0, "x"] = np.nan
    found = report(frame)["series"]
    assert len(found) == 3
    for series in found:
        assert (series["stride"], series["missing"]) == (1, 6)
        check_against_pandas(series, frame[frame.k == series["key"]])


def test_cells_stay_right_as_more_rows_and_keys_arrive(report, monkeypatch):
    monkeypatch.setattr(sketches, "ALL_CELLS", 2048)
    monkeypatch.setattr(limits, "BATCH_ROWS", 512)
    monkeypatch.setattr(page, "_CELLS", 900)
    frame = noise(40, 700).sort_values(["k", "t"])
    frame = frame[frame.t < 700 - 17 * frame.k.astype(int)]
    found = report(frame)["series"]
    assert len(found) == 40
    for series in found:
        assert series["stride"] > 1
        check_against_pandas(series, frame[frame.k == series["key"]])


def test_every_spike_of_a_long_series_shows(report):
    frame = noise(1, 1_000_000)
    spikes = {20_011 * n: (-1) ** n * (100.0 + n) for n in range(1, 49)}
    frame.loc[list(spikes), "x"] = list(spikes.values())
    [series] = report(frame)["series"]
    assert len(series["times"]) <= 4096
    assert set(spikes.values()) <= {*series["cells"][0], *series["cells"][1]}


def test_ten_thousand_keys_fit_with_the_spike_first(report):
    frame = noise(10_000, 60)
    frame.loc[(frame.k == "8765") & (frame.t == 41), "x"] = 77.0
    found = report(frame)["series"]
    assert Path("r.html").stat().st_size < 10**7
    assert len(found) == 10_000
    assert (found[0]["key"], found[0]["surprises"][0][:2]) == ("8765", [41, 77])
    check_against_pandas(found[-1], frame[frame.k == found[-1]["key"]])


def test_detail_and_then_series_give_way_to_the_size_limit(report, monkeypatch):
    report(noise(1, 2))
    limit = Path("r.html").stat().st_size + 50_000
    monkeypatch.setattr(page, "MAX_BYTES", limit)
    found = report(noise(300, 50))
    assert Path("r.html").stat().st_size <= limit
    assert found["total"] == 300 > len(found["series"]) > 30


def test_a_spike_is_one_surprise_even_in_a_flat_series(report):
    frame = noise(1, 500).assign(x=5.0)
    frame.loc[[100, 300], "x"] = [1000.0, -30.0]
    [series] = report(frame)["series"]
    assert [surprise[:2] for surprise in series["surprises"]] == [[100, 1000], [300, -30]]


@pytest.mark.parametrize("beta", ["0.2", "0.5", "0.9", "0.98"])
def test_each_spike_and_step_is_one_surprise_however_close(report, beta):
    frame = noise(1, 3000)
    spikes = {200: 90, 212: 40, 900: -70, 903: -60, 1500: 50, 1700: 45, 1900: -42, 2100: 38}
    frame.loc[list(spikes), "x"] += list(spikes.values())
    frame.loc[2500:, "x"] += 55
    [series] = report(frame, "--beta", beta)["series"]
    assert {time for time, _, _ in series["surprises"][:9]} == {*spikes, 2500}


@pytest.mark.parametrize(("level", "step"), [(20, 0.1), (21.5, 0.0625), (0, 1), (1013, 2)])
def test_a_flickering_last_digit_ranks_below_a_spike(report, level, step):
    frame = noise(3, 500)
    frame.loc[frame.k != "0", "x"] = level
    frame.loc[frame.t == 250, "x"] += [10, step, 400]
    assert [series["key"] for series in report(frame)["series"]] == ["2", "0", "1"]


@pytest.mark.parametrize("cells", [200_000, 200])
def test_outages_are_found_at_any_detail_and_a_slower_pace_is_none(report, monkeypatch, cells):
    monkeypatch.setattr(sketches, "ALL_CELLS", min(cells * 4, sketches.ALL_CELLS))
    monkeypatch.setattr(page, "_CELLS", cells)
    rng = np.random.default_rng(2)
    pauses = np.concatenate([rng.integers(4, 7, 3000), rng.integers(90, 110, 1000)])
    places = np.arange(100, 4000, 400) + rng.integers(0, 100, 10)
    pauses[places] = 5000
    times = pauses.cumsum()
    [series] = report(noise(1, 4000).assign(t=times))["series"]
    assert (series["stride"] > 1) == (cells < 4000)
    assert series["outages"] == [[n // series["stride"], times[n - 1], times[n]] for n in places]


def test_each_columns_best_decay_is_that_of_tune(report):
    frame = noise(4, 400)
    frame["y"] = (frame.x - 20).groupby(frame.k).cumsum()
    decays = ["--value", "*", "--beta", "0.2", "--beta", "0.7", "--beta", "0.95"]
    best = report(frame, *decays)["best"]
    words = ["tune", "in.parquet", "--key", "k", "--time", "t", "--summary", "s.json"]
    assert main([*words, *decays]) == 0
    assert best == json.loads(Path("s.json").read_text())["best"]
    assert best == {"x": "--beta 0.95", "y": "--beta 0.2"}


def test_overlong_keys_keep_their_ends(report):
    frame = noise(2, 5)
    found = report(frame.assign(k="a" * 500 + frame.k))["series"]
    assert sorted(series["key"][-2:] for series in found) == ["a0", "a1"]


def test_small_changes_on_a_large_level_keep_their_digits(report):
    frame = noise(1, 200)
    [series] = report(frame.assign(x=frame.x + 1e9))["series"]
    expected = frame.x.ewm(alpha=0.1).mean()
    np.testing.assert_allclose(np.array(series["cells"][2]) - 1e9, expected, atol=0.02)


def test_only_draws_the_named_keys(report, capsys):
    frame = noise(50, 100)
    found = report(frame, "--only", "7", "--only", "31")["series"]
    assert {series["key"] for series in found} == {"7", "31"}
    check_against_pandas(found[0], frame[frame.k == found[0]["key"]])
    report(frame, "--only", "311", status=2)
    assert "did you mean '31'" in capsys.readouterr().err


def test_a_batch_jobs_output_can_be_drawn(report):
    frame = noise(1, 30)
    [series] = report(frame.assign(x_mean=0.0, x_ewa=0.0), "--value", "x")["series"]
    check_against_pandas(series, frame)


def test_a_failed_run_keeps_the_earlier_page(report, capsys):
    report(noise(1, 5))
    earlier = Path("r.html").read_bytes()
    report(noise(1, 5).assign(x=np.nan), status=1)
    assert "nothing to draw" in capsys.readouterr().err
    report(noise(1, 5), "--valid", "x=0:20", "--strict", status=1)
    report(noise(1, 5), "-o", "in.parquet", status=2)
    assert Path("r.html").read_bytes() == earlier


def test_real_files_end_at_the_right_averages(shared, tmp_path):
    for case in json.loads((shared / "data/expected.json").read_text()):
        path = tmp_path / "r.html"
        assert main(["report", shared / "data" / case["file"], *case["flags"], "-o", path]) == 0
        found = {series["key"]: series for series in contents(path)["series"]}
        last = case["last"]
        series = found[", ".join(map(str, last["key"].values()))]
        assert series["count"] == last["count"]
        ends = [series["cells"][line][-1] for line in (-3, -1)]
        assert ends == pytest.approx([last["ewa"], last["mean"]], rel=1e-3)


def test_a_counter_is_drawn_as_its_rate(report):
    frame = pd.DataFrame({"t": [0, 10, 20, 25], "k": "a", "x": [5.0, 25, 1, 21]})
    [series] = report(frame, "--counter", "x", "--time-unit", "s", "--beta", "0")["series"]
    assert series["column"] == "x_rate"
    assert series["cells"] == [[2, 4], [2, 4], [2, pytest.approx(40 / 15, rel=1e-3)]]


def test_a_held_reading_surprises_against_the_average_up_to_it(report):
    frame = pd.DataFrame({"t": [0, 10, 20], "k": "a", "x": [0.0, 3, 90]})
    [series] = report(frame, "--hold", "--time-unit", "s", "--halflife", "10s")["series"]
    assert series["surprises"][0][1:] == [90, pytest.approx(2)]
