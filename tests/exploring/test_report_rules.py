"""The events inside the report's file, against those of a batch job."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ewabeam_jobs.cli import main
from ewabeam_jobs.report import page, trial
from exploring.test_report_numbers import contents, noise

COLUMNS = ["in.parquet", "--key", "k", "--value", "x"]


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def report(frame, *flags):
    frame.to_parquet("in.parquet", index=False, row_group_size=max(len(frame) // 20, 500))
    assert main(["report", *COLUMNS, "-o", "r.html", *flags]) == 0
    return contents(Path("r.html"))


def batch_events(*flags):
    assert main(["batch", *COLUMNS, "-o", "out", *flags]) == 0
    return [json.loads(line) for line in Path("out.events.jsonl").read_text().splitlines()]


@pytest.mark.parametrize(
    "flags",
    [
        "--alert x=18:22 --alert x_mean=:20 --alert-after 2 --silent 3s",
        "--stats sma,drift --window 5 --alert x_sma=19.5: --alert x_drift=-1:1",
        "--beta 0.5 --halflife 9s --alert x_ewa_beta0.5=:21",
        "--value y --alert y=:1 --alert x_ewa=:20.3 --silent 2s",
        "--stats corr --against y --alert x_corr=-0.5:0.5",
        "--counter x --alert x_rate=:5 --alert x=:21",
    ],
)
def test_shuffled_rows_give_the_events_of_batch(flags):
    chance = np.random.default_rng(1)
    frame = noise(3, 1000).assign(y=chance.normal(size=3000)).sample(frac=0.6, random_state=1)
    frame.loc[chance.random(len(frame)) < 0.1, "x"] = np.nan
    flags = ["--time", "t", "--time-unit", "s", *flags.split()]
    found, expected = report(frame, *flags), batch_events(*flags)
    assert found["rules"]["events"] == len(expected) > 20
    columns = [alert["column"] for alert in found["rules"]["alerts"]]
    for series in found["series"]:
        listed = [
            [kind, time, [*columns, None][rule], value]
            for kind, time, rule, value in series["events"]
        ]
        assert listed == [
            [e["event"], pd.Timestamp(e["time"]).value / 1e6, e.get("column"), e.get("value")]
            for e in expected
            if e["key"]["k"] == series["key"]
            and e.get("column", series["column"])[0] == series["column"][0]
        ]


def test_with_no_time_an_event_stands_at_its_reading():
    frame = noise(3, 2000).drop(columns="t")
    frame.loc[::7, "x"] = np.nan
    flags = ["--no-time", "--alert", "x=:22", "--stats", "std", "--alert", "x_std=:9"]
    (series,) = report(frame, *flags, "--only", "1")["series"]
    own = [e["value"] for e in batch_events(*flags) if e["key"]["k"] == "1"]
    readings = frame.query("k == '1'").x.dropna().tolist()
    assert [readings[int(number) - 1] for _, number, *_ in series["events"]] == own != []
    assert series["stats"]["1"]["times"][-1] == len(readings)


def test_a_flood_of_events_fits_and_is_counted():
    frame = noise(5000, 60)
    frame.loc[frame.k == "4321", "x"] = np.resize([19.9, 20.1], 60)  # the least surprising
    flags = ["--time", "t", "--stats", "zscore", "--alert", "x=:20", "--alert", "x_zscore=:1e9"]
    found = report(frame, *flags)
    assert Path("r.html").stat().st_size <= page.MAX_BYTES
    assert found["rules"]["events"] == len(batch_events(*flags)) > trial.ALL_EVENTS
    first = found["series"][0]
    assert (first["key"], first["eventCount"]) == ("4321", 59)
    assert [time for _, time, *_ in first["events"]] == list(range(1, 7))
    assert first["cutRules"] == [0]


def test_a_rule_is_refused_as_by_batch(capsys):
    noise(1, 9).to_parquet("in.parquet")
    for flags in (["--alert", "x_drift=:1"], ["--alert", "x=2:1"], ["--no-time", "--silent", "1h"]):
        said = set()
        for job in (["report", "-o", "r.html"], ["batch", "-o", "out"]):
            assert main([*job, *COLUMNS, "-q", *flags]) == 2
            said.add(capsys.readouterr().err)
        assert len(said) == 1
    assert not Path("r.html").exists()
