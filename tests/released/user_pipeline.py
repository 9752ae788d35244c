"""A user's unbounded pipeline around the transforms. Workers import this module.

It reads steps/N.json as they appear, each with its rows and the watermark after them, and appends
each transform's results to a file in results/. The savepoint knows the steps by their labels.
"""

import json
import sys
from pathlib import Path
from typing import NamedTuple

import apache_beam as beam
import pyarrow as pa
from apache_beam.io.restriction_trackers import OffsetRange, OffsetRestrictionTracker
from apache_beam.io.watermark_estimators import ManualWatermarkEstimator
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.utils.timestamp import Duration, Timestamp

import ewabeam

AVERAGES = {"halflife": "30min", "stats": "ewa,mean,count,std,sma", "window": 3, "buckets": 2}
COLUMNS = {"key": "sensor", "value": "temp", "time": "seconds", "time_unit": "s"}
STATS = AVERAGES["stats"].split(",")


class Reading(NamedTuple):
    sensor: str
    seconds: int
    temp: float


class Steps(beam.RestrictionProvider):
    def initial_restriction(self, _):
        return OffsetRange(0, 1000)

    def create_tracker(self, restriction):
        return OffsetRestrictionTracker(restriction)

    def restriction_size(self, _, restriction):
        return restriction.size()


STEPS = beam.DoFn.RestrictionParam(Steps())
WATERMARK = beam.DoFn.WatermarkEstimatorParam(ManualWatermarkEstimator.default_provider())


class ReadSteps(beam.DoFn):
    @beam.DoFn.unbounded_per_element()
    def process(self, _, folder, tracker=STEPS, watermark=WATERMARK):
        number = tracker.current_restriction().start
        if (file := folder / f"steps/{number}.json").exists():
            if not tracker.try_claim(number):
                return
            step = json.loads(file.read_bytes())
            yield beam.window.TimestampedValue(step["rows"], step["rows"][0][1])
            watermark.set_watermark(Timestamp(step["watermark"]))
        tracker.defer_remainder(Duration(1))


def as_pairs(rows):
    return [beam.window.TimestampedValue((key, x), seconds) for key, seconds, x in rows]


def as_rows(rows):
    return [beam.window.TimestampedValue(Reading(*row), row[1]) for row in rows]


def as_batch(rows):
    return pa.record_batch(list(zip(*rows, strict=True)), names=Reading._fields)


def of_pair(key, result):
    stats = {f"temp_{stat}": getattr(result, stat) for stat in STATS}
    return {"sensor": key, "seconds": int(float(result.time)), "late": result.late, **stats}


def save(result, folder, name):
    fields = ["sensor", "seconds", "late", *(f"temp_{stat}" for stat in STATS)]
    with (folder / "results" / name).open("a") as file:
        file.write(json.dumps([result[field] for field in fields]) + "\n")


def build(pipeline, folder):
    steps = pipeline | beam.Impulse() | "Read" >> beam.ParDo(ReadSteps(), folder)
    results = {
        "pairs": steps
        | "As pairs" >> beam.FlatMap(as_pairs)
        | "Pairs" >> ewabeam.Smooth(**AVERAGES)
        | "Of pairs" >> beam.MapTuple(of_pair),
        "rows": steps
        | "As rows" >> beam.FlatMap(as_rows).with_output_types(Reading)
        | "Rows" >> ewabeam.Smooth(**COLUMNS, **AVERAGES)
        | "Of rows" >> beam.Map(lambda row: row._asdict()),
        "batches": steps
        | "As batches" >> beam.Map(as_batch)
        | "Batches" >> ewabeam.SmoothBatches(**COLUMNS, **AVERAGES)
        | "Of batches" >> beam.FlatMap(lambda batch: batch.to_pylist()),
    }
    for name, some in results.items():
        _ = some | f"Save {name}" >> beam.Map(save, folder, name)


def submit():
    if Path("changes.json").exists():
        AVERAGES.update(json.loads(Path("changes.json").read_bytes()))
    pipeline = beam.Pipeline(options=PipelineOptions(sys.argv[1:]))
    build(pipeline, Path.cwd())
    pipeline.run()
