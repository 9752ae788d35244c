"""The transforms beside a textbook stateful DoFn, on a Flink cluster of two task managers."""

import argparse
import json
import math
import os
import sys
import tempfile
from pathlib import Path

import apache_beam as beam
import pyarrow.compute as pc
import pyarrow.parquet as pq

import ewabeam
from ewabeam_jobs.flink.launch import launch
from inputs import Readings
from textbook import TextbookFn

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent / "tests"))
from servers import process  # noqa: E402
from servers.flink import Flink  # noqa: E402

COLUMNS = {"key": "sensor", "value": "temp", "time": "ts"}
KEYS = 1000
FILES = 16


def read_batches(path):
    return pq.ParquetFile(path, read_dictionary=["sensor"]).iter_batches(1 << 19)


def read_pairs(path):
    for batch in read_batches(path):
        keys, micros = batch["sensor"].dictionary_decode(), batch["ts"].cast("int64")
        columns = keys.to_pylist(), micros.to_pylist(), batch["temp"].to_pylist()
        for key, time, reading in zip(*columns, strict=True):
            yield beam.window.TimestampedValue(
                (key, reading), beam.utils.timestamp.Timestamp(0, time)
            )


class Total(beam.DoFn):
    """Sums `ewa_of` each result over a bundle: the cheapest use that proves the work was done."""

    def __init__(self, ewa_of):
        self.ewa_of = ewa_of

    def start_bundle(self):
        self.total = 0.0

    def process(self, result):
        self.total += self.ewa_of(result)

    def finish_bundle(self):
        yield beam.window.GlobalWindows.windowed_value(self.total)


def pairs(files):
    return files | beam.FlatMap(read_pairs).with_output_types(tuple[str, float])


def textbook(files):
    return pairs(files) | "Fold" >> beam.ParDo(TextbookFn()), lambda pair: pair[1][0]


def smooth(files):
    return pairs(files) | ewabeam.Smooth(), lambda pair: pair[1].ewa


def smooth_batches(files):
    results = files | beam.FlatMap(read_batches) | ewabeam.SmoothBatches(**COLUMNS)
    return results, lambda batch: pc.sum(batch["temp_ewa"]).as_py()


def run_job(flink, build, rows, parallelism):
    """The job's seconds on the cluster, and the bytes that its stateful step was sent."""
    folder = Readings(rows, keys=KEYS, files=FILES).path()
    result = flink.folder / "total"
    with launch("flink", [*flink.beam_args, f"--parallelism={parallelism}"]) as cluster:
        pipeline = beam.Pipeline(options=cluster.options())
        results, ewa_of = build(pipeline | beam.Create(sorted(map(str, folder.iterdir()))))
        total = results | beam.ParDo(Total(ewa_of)) | beam.CombineGlobally(sum)
        _ = total | beam.Map(lambda number: result.write_text(json.dumps(number)))
        cluster.finish(pipeline)
    expected = pc.sum(ewabeam.smooth(pq.read_table(folder), **COLUMNS)["temp_ewa"]).as_py()
    assert math.isclose(json.loads(result.read_text()), expected, rel_tol=1e-9), build.__name__
    result.unlink()
    job = flink.master.call(f"/jobs/{flink.jobs()[0]['jid']}")
    (fold,) = (vertex for vertex in job["vertices"] if "GroupReduce at [" in vertex["name"])
    return job["duration"] / 1000, fold["metrics"]["read-bytes"]


def main(scale):
    # Rows for each slot. Starting a job takes seconds and is timed too, so the faster get more.
    rivals = {
        "textbook DoFn": (textbook, 1_000_000),
        "`Smooth`": (smooth, 3_000_000),
        "`SmoothBatches`": (smooth_batches, 20_000_000),
    }
    process.ENVIRONMENT["PYTHONPATH"] += os.pathsep + str(HERE)
    print("| transform | parallelism | rows | seconds | rows/s | shuffled bytes a row | speed |")
    print("|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder, Flink(folder, jvm=process.IPV4_JVM) as flink:
        run_job(flink, smooth, 100_000, 2)  # warms the cluster and compiles the kernel
        for parallelism in (1, 2):
            rates = []
            for name, (build, rows) in rivals.items():
                rows = max(int(rows * min(scale, 1) * parallelism), FILES)
                seconds, shuffled = run_job(flink, build, rows, parallelism)
                rates.append(rows / seconds)
                print(
                    f"| {name} | {parallelism} | {rows:,} | {seconds:.1f} | {rates[-1]:,.0f} "
                    f"| {shuffled / rows:.1f} | {rates[-1] / rates[0]:.1f}× |",
                    flush=True,
                )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="a factor on the rows, up to 1")
    main(parser.parse_args().scale)
