"""The small cases for each kind of sensor, through each interface."""

import json

import apache_beam as beam
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from ewabeam import Smooth, smooth
from ewabeam_jobs.cli import main
from in_process import run
from reference import assert_near


def through_smooth(rows, options, folder):
    return smooth(pa.Table.from_pylist(rows), **options).to_pylist()


def through_beam(rows, options, folder):
    rows = [row | {"place": place} for place, row in enumerate(rows)]
    results, _ = run(lambda p: p | beam.Create(rows) | Smooth(order="place", **options))
    return sorted(results, key=lambda row: row["place"])


def through_command_line(rows, options, folder):
    folder.mkdir()
    pyarrow.csv.write_csv(pa.Table.from_pylist(rows), folder / "in.csv")
    flags = [f"--{name.replace('_', '-')}={x}".removesuffix("=True") for name, x in options.items()]
    assert main(["batch", folder / "in.csv", "-o", folder / "out.parquet", *flags]) == 0
    return pq.read_table(folder / "out.parquet").to_pylist()


@pytest.mark.parametrize("interface", [through_smooth, through_beam, through_command_line])
def test_sensor_cases(shared, tmp_path, interface):
    for number, case in enumerate(json.loads((shared / "sensor-cases.json").read_text())):
        stats = ",".join(stat for stat in case["expected"] if stat != "rate")
        options = case["options"] | {"stats": stats, "time": "ts", "value": "x"}
        rows = [dict(zip(case["columns"], row, strict=True)) for row in case["rows"]]
        results = interface(rows, options, tmp_path / str(number))
        for stat, expected in case["expected"].items():
            assert_near([row[f"x_{stat}"] for row in results], expected, 1e-13, case["name"])
