"""`Smooth` in Beam YAML pipelines."""

from operator import itemgetter
from pathlib import Path

import pandas as pd
import pytest
from apache_beam.yaml import main as beam_yaml
from apache_beam.yaml.yaml_transform import YamlTransform

from ewabeam.beam.yaml import Smooth
from in_process import run

ROOT = Path(__file__).parents[2]
PIPELINE = """
type: composite
transforms:
  - type: Create
    config:
      elements:
        - {{sensor: a, ts: "2025-03-01T00:01:00Z", temp: 49.0}}
        - {{sensor: a, ts: "2025-03-01T00:00:00Z", temp: 40.0}}
        - {{sensor: a, ts: "soon", temp: 7.0}}
  - type: Smooth
    input: Create
    config: {{key: sensor, time: ts, value: temp, {more}}}
  - {{type: LogForTesting, name: Seen, input: {seen}}}
output: {{good: Smooth, seen: Seen}}
"""


def outputs(more, seen="Smooth"):
    transform = YamlTransform(PIPELINE.format(more=more, seen=seen), {"Smooth": Smooth})
    return run(lambda pipeline: itemgetter("good", "seen")(pipeline | transform))


def test_the_example_finds_the_spike(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("samples").symlink_to(ROOT / "samples")
    beam_yaml.run(["--yaml_pipeline_file", str(ROOT / "configs/beam-pipeline.yaml")])
    [row] = pd.read_parquet("out").itertuples()
    boiler = pd.read_csv("samples/sensors.csv").query("sensor == 'boiler' and ts <= @row.ts")
    assert (row.sensor, row.temp) == ("boiler", 72.9)
    assert row.temp_ewa == pytest.approx(boiler.temp.dropna().ewm(alpha=0.1).mean().iloc[-1])


def test_error_handling_takes_the_rows_that_cannot_be_folded():
    good, [bad], _ = outputs("stats: raw, error_handling: {output: bad}", "Smooth.bad")
    assert sorted(row.temp_raw for row in good) == [4, 8.5]
    assert bad.element.temp == 7
    assert "cannot be read as times" in bad.msg


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("beta: 0.9", "cannot be folded"),
        ("beta: 2", "beta=2 is out of range"),
        ("halflive: 3", "did you mean 'halflife'"),
    ],
)
def test_mistakes_are_named(more, message):
    with pytest.raises(Exception, match=message):
        outputs(more)


def test_a_threshold_is_refused_and_not_ignored():
    with pytest.raises(ValueError, match="error_handling takes one setting"):
        outputs("error_handling: {output: bad, threshold: 0.1}", "Smooth.bad")


def test_a_kind_of_sensor_is_named_as_in_the_library():
    more = "counter: temp, stats: [ewa, sum], stale: 1h, error_handling: {output: bad}"
    good, _, _ = outputs(more, "Smooth.bad")
    last = max(good, key=lambda row: row.ts)
    assert (last.temp_rate, last.temp_ewa, last.temp_sum) == pytest.approx((0.15, 0.15, 9))
