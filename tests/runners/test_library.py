"""The transforms in a user's own pipeline, on Flink and on Prism, with windows downstream."""

import json

import apache_beam as beam
import pandas as pd
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability import portable_runner

import ewabeam
from ewabeam_jobs.flink.launch import launch
from runners import user_pipeline
from runners.user_pipeline import STEPS, WINDOW_SECONDS, readings

# A bounded collection in a streaming job has a watermark that moves, unlike one in a batch job.
CASES = [("created", []), ("bounded", ["--streaming"]), ("unbounded", ["--streaming"])]


def check_windows(folder):
    rows = pd.DataFrame([r for step in range(STEPS) for r in readings(step)], columns=list("ktv"))
    local = ewabeam.smooth(rows, key="k", time="t", value="v").sort_values(["k", "t"])
    by_pandas = local.groupby("k").v.transform(lambda v: v.ewm(alpha=0.1).mean())
    assert local.v_ewa.tolist() == pytest.approx(by_pandas.tolist(), rel=1e-12)
    expected = [[r.k, r.t, r.v_ewa, r.v_count, False] for r in local.itertuples()]
    for name in ("pairs", "rows", "batches"):
        panes = [json.loads(file.read_text()) for file in folder.glob(f"{name}-*.json")]
        assert sorted(row for pane in panes for row in pane["rows"]) == expected, name
        assert len(panes) == len({pane["start"] for pane in panes})
        assert all(
            0 <= r[1] - pane["start"] < WINDOW_SECONDS for pane in panes for r in pane["rows"]
        )


@pytest.mark.parametrize(("source", "flags"), CASES)
def test_on_flink_every_result_is_on_time_with_the_local_bits(flink, tmp_path, source, flags):
    with launch("flink", [*flink.beam_args, *flags, "--max_bundle_time_mills=100"]) as cluster:
        pipeline = beam.Pipeline(options=cluster.options())
        user_pipeline.build(pipeline, source, tmp_path)
        cluster.finish(pipeline)
    check_windows(tmp_path)


@pytest.mark.parametrize(("source", "flags"), CASES)
def test_on_prism_every_result_is_on_time_with_the_local_bits(prism, tmp_path, source, flags):
    with beam.Pipeline(options=PipelineOptions([*prism.beam_args, *flags])) as pipeline:
        user_pipeline.build(pipeline, source, tmp_path)
    # Beam's default runner falls back on another engine in silence.
    assert isinstance(pipeline.result, portable_runner.PipelineResult)
    check_windows(tmp_path)
