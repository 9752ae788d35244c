"""The options for each kind of sensor, through the jobs."""

import json
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

from ewabeam import smooth
from ewabeam_jobs.cli import main
from resuming.jobs import batch_of_files, bits, etl, readings, rejects, rows_in, stream_stdin

KINDS = [
    {"weight_column": "w", "against": "y", "stats": "ewa,mean,sum,weight,prior,drift,cov,corr"},
    {"hold": True, "halflife": "20s", "stale": "3s"},
    {"counter": "temp", "halflife": "1min", "stats": "ewa,std,sum"},
    {"angle": "temp", "stats": "ewa,mean,error"},
]
ROWS = [r | {"w": n % 4, "y": n * 7 % 11 or None} for n, r in enumerate(readings(240, ties=True))]


def flags_of(options):
    return [f"--{name.replace('_', '-')}={x}".removesuffix("=True") for name, x in options.items()]


def by_library(options):
    table = pa.Table.from_pylist(ROWS)
    return bits(smooth(table, key="sensor", time="ts", value="temp", **options).to_pylist())


def write(name, rows):
    Path(name).parent.mkdir(exist_ok=True)
    pd.DataFrame(rows).to_csv(name, index=False, sep=";", decimal=",")


@pytest.mark.parametrize("options", KINDS, ids=lambda options: next(iter(options)))
def test_batch_etl_and_stream_give_the_bits_of_the_library(options):
    expected, flags = by_library(options), flags_of(options)
    # The second file is late, and is folded again.
    for number, rows in ((0, ROWS[:80]), (2, ROWS[120:160]), (1, ROWS[80:120])):
        write(f"in/{number}.csv", rows)
        assert etl(*flags) == 0
    assert batch_of_files("in", *flags).items() < expected.items()
    assert stream_stdin("".join(json.dumps(r) + "\n" for r in ROWS[160:]), "-o", "out", *flags) == 0
    assert bits(rows_in()) == expected
    assert rejects() == []


def test_a_bad_weight_costs_only_its_reading():
    weights = ["1", "-1", "heavy", "", "inf", "9999", "", "3"]
    temps = ["10", "50", "50", "50", "50", "50", "", "20"]
    lines = [f"{n},{1e9 + n:.0f},a,{temps[n]},{weight}" for n, weight in enumerate(weights)]
    Path("in.csv").write_text("\n".join(["id,ts,sensor,temp,W", *lines]) + "\n")
    assert etl("--weight-column", "w", "--missing", "9999", inputs="in.csv") == 0
    assert [r["temp_mean"] for r in rows_in()] == [10] * 7 + [17.5]
    assert [r["line"] for r in rejects()] == [3, 4, 5, 6, 7]
    assert all("'W' is no weight" in r["reason"] for r in rejects())


def test_a_config_names_the_kinds_in_any_letter_case():
    Path("in.csv").write_text("ts,kWh,Wind\n1700000000,5,350\n1700000010,25,20\n")
    Path("job.yaml").write_text("input: in.csv\noutput: out\ncounter: kwh\nangle: [wind]\n")
    assert main(["run", "job.yaml"]) == 0
    last = rows_in()[-1]
    assert (last["kWh_rate"], last["kWh_ewa"], last["Wind_mean"]) == pytest.approx((2, 2, 5))


def test_a_stream_goes_on_under_names_in_another_letter_case():
    flags = ["--counter", "TEMP", "--against", "Y", "--stats", "corr", "-o", "out"]
    for rows in (ROWS[:120], ROWS[120:]):
        assert stream_stdin("".join(json.dumps(r) + "\n" for r in rows), *flags) == 0
    assert bits(rows_in()) == by_library({"counter": "temp", "against": "y", "stats": "corr"})


def test_a_counter_needs_to_know_what_its_times_count(capsys):
    Path("in.csv").write_text("step,kwh\n1,5\n2,25\n")
    job = ["batch", "in.csv", "-o", "out", "--time", "step", "--counter", "kwh"]
    assert main(job) == 2
    assert "for counter, say what they count with --time-unit" in capsys.readouterr().err
    assert main([*job, "--time-unit", "min"]) == 0
    assert rows_in()[-1]["kwh_rate"] == pytest.approx(20 / 60)
