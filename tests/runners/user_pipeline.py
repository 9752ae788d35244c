"""A user's own pipeline around the library's transforms. Workers import this module."""

import json
import random
import uuid
from pathlib import Path
from typing import NamedTuple

import apache_beam as beam
import pyarrow as pa
from apache_beam.io.restriction_trackers import OffsetRange, OffsetRestrictionTracker
from apache_beam.io.watermark_estimators import ManualWatermarkEstimator
from apache_beam.utils.timestamp import Timestamp

import ewabeam

START = 1_700_000_000
STEPS, STEP_SECONDS, WINDOW_SECONDS = 8, 5, 10
KEYS = ["a", "b", "007", "7", "é"]


class Reading(NamedTuple):
    k: str
    t: float
    v: float


def readings(step):
    """(key, seconds, value) for one stretch of time, shuffled."""
    chance = random.Random(step)
    rows = [
        (key, START + step * STEP_SECONDS + quarter / 4, chance.gauss(20, 5))
        for key in KEYS
        for quarter in chance.sample(range(4 * STEP_SECONDS), 9)
    ]
    return chance.sample(rows, len(rows))


class Steps(beam.RestrictionProvider):
    def initial_restriction(self, _):
        return OffsetRange(0, STEPS)

    def create_tracker(self, restriction):
        return OffsetRestrictionTracker(restriction)

    def restriction_size(self, _, restriction):
        return restriction.size()


STEPS_PARAM = beam.DoFn.RestrictionParam(Steps())
WATERMARK_PARAM = beam.DoFn.WatermarkEstimatorParam(ManualWatermarkEstimator.default_provider())


class ReadSteps(beam.DoFn):
    """Gives one step in each bundle, and then moves the watermark past it."""

    def process(self, _, tracker=STEPS_PARAM, watermark=WATERMARK_PARAM):
        step = tracker.current_restriction().start
        if tracker.try_claim(step):
            yield beam.window.TimestampedValue(step, START + step * STEP_SECONDS)
            watermark.set_watermark(Timestamp(START + (step + 1) * STEP_SECONDS))
            tracker.defer_remainder()


class ReadStepsUnbounded(ReadSteps):
    @beam.DoFn.unbounded_per_element()
    def process(self, _, tracker=STEPS_PARAM, watermark=WATERMARK_PARAM):
        yield from super().process(_, tracker, watermark)


def as_pairs(step):
    for key, seconds, value in readings(step):
        yield beam.window.TimestampedValue((key, value), seconds)


def as_rows(step):
    for key, seconds, value in readings(step):
        yield beam.window.TimestampedValue(Reading(key, seconds, value), seconds)


def as_batch(step):
    return pa.record_batch(dict(zip("ktv", zip(*readings(step), strict=True), strict=True)))


def smoothed(steps):
    """Each transform's results as (key, seconds, ewa, count, late)."""
    columns = {"key": "k", "time": "t", "time_unit": "s", "value": "v", "buckets": 3}
    yield (
        "pairs",
        (
            steps
            | beam.FlatMap(as_pairs)
            | "Pairs" >> ewabeam.Smooth(buckets=3)
            | "a" >> beam.MapTuple(lambda key, r: (key, float(r.time), r.ewa, r.count, r.late))
        ),
    )
    yield (
        "rows",
        (
            steps
            | beam.FlatMap(as_rows).with_output_types(Reading)
            | "Rows" >> ewabeam.Smooth(**columns)
            | "c" >> beam.Map(lambda r: (r.k, r.t, r.v_ewa, r.v_count, r.late))
        ),
    )
    yield (
        "batches",
        (
            steps
            | beam.Map(as_batch)
            | ewabeam.SmoothBatches(**columns)
            | "d" >> beam.FlatMap(lambda batch: batch.to_pylist())
            | "e" >> beam.Map(lambda r: (r["k"], r["t"], r["v_ewa"], r["v_count"], r["late"]))
        ),
    )


def save(group, folder, window=beam.DoFn.WindowParam):
    name, rows = group
    pane = {"start": float(window.start), "rows": list(rows)}
    Path(folder, f"{name}-{uuid.uuid4().hex}.json").write_text(json.dumps(pane))


def build(pipeline, source, folder):
    """Writes a file for each transform and window. A result that is late is in none."""
    if source == "created":
        stamp = beam.window.TimestampedValue
        steps = pipeline | beam.Create(range(STEPS))
        steps |= beam.Map(lambda step: stamp(step, START + step * STEP_SECONDS))
    else:
        read = ReadStepsUnbounded() if source == "unbounded" else ReadSteps()
        steps = pipeline | beam.Impulse() | beam.ParDo(read)
    named = [results | f"Name {name}" >> beam.WithKeys(name) for name, results in smoothed(steps)]
    windows = beam.WindowInto(beam.window.FixedWindows(WINDOW_SECONDS))
    return named | beam.Flatten() | windows | beam.GroupByKey() | beam.Map(save, str(folder))
