"""The transforms on a Flink cluster of two task managers.

Their speed beside a textbook stateful DoFn, and what idle keys add to the cost of a release.
"""

import argparse
import json
import math
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from apache_beam.io.restriction_trackers import OffsetRange, OffsetRestrictionTracker
from apache_beam.io.watermark_estimators import ManualWatermarkEstimator
from apache_beam.utils.timestamp import Duration, Timestamp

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
TOUCHED = 100
WARMING, RELEASES = 20, 40


def read_batches(path):
    return pq.ParquetFile(path, read_dictionary=["sensor"]).iter_batches(1 << 19)


def read_pairs(path):
    for batch in read_batches(path):
        keys, micros = batch["sensor"].dictionary_decode(), batch["ts"].cast("int64")
        columns = keys.to_pylist(), micros.to_pylist(), batch["temp"].to_pylist()
        for key, stamp, reading in zip(*columns, strict=True):
            yield beam.window.TimestampedValue((key, reading), Timestamp(0, stamp))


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


class Steps(beam.RestrictionProvider):
    def initial_restriction(self, _):
        return OffsetRange(0, 10**6)

    def create_tracker(self, restriction):
        return OffsetRestrictionTracker(restriction)

    def restriction_size(self, _, restriction):
        return restriction.size()


STEP = beam.DoFn.RestrictionParam(Steps())
WATERMARK = beam.DoFn.WatermarkEstimatorParam(ManualWatermarkEstimator.default_provider())


class Releases(beam.DoFn):
    """All the keys, and then some others of them as soon as the last ones' results are in."""

    @beam.DoFn.unbounded_per_element()
    def process(self, _, keys, done, tracker=STEP, watermark=WATERMARK):
        second = tracker.current_restriction().start
        if releases_in(done, keys) >= second:
            if not tracker.try_claim(second):
                return
            chance = np.random.default_rng(second)
            chosen = chance.choice(keys, TOUCHED if second else keys, replace=False)
            columns = {
                "sensor": [f"sensor-{key:07}" for key in chosen.tolist()],
                "ts": pa.array(np.full(len(chosen), second), pa.timestamp("s")),
                "temp": chance.normal(20, 5, len(chosen)).round(2),
            }
            yield beam.window.TimestampedValue(pa.record_batch(columns), second)
            watermark.set_watermark(Timestamp(second + 1))
        tracker.defer_remainder(Duration(micros=10_000))


def note_done(batch, done):
    """A byte for each row, which says whether its key had a record."""
    with done.open("ab") as file:
        file.write((batch["temp_count"].to_numpy() > 1).tobytes())


def releases_in(done, keys):
    rows = done.stat().st_size
    return 0 if rows < keys else 1 + (rows - keys) // TOUCHED


def cpu_seconds(pid):
    """Of a process and all below it."""
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = " ".join(map(Path.read_text, lists)).split()
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK") + sum(map(cpu_seconds, children))


def time_releases(flink, keys, rules):
    """A release's seconds, and those of processor time in the task managers and their workers."""
    (done := flink.folder / "done").write_bytes(b"")
    flags = ["--streaming", "--parallelism=1", "--max_bundle_time_mills=10"]
    flags += ["--checkpointing_interval=10000", "--finish_bundle_before_checkpointing"]
    flags += ["--state_backend=filesystem", f"--state_backend_storage_path={flink.folder.as_uri()}"]
    with launch("flink", [*flink.beam_args, *flags]) as cluster:
        pipeline = beam.Pipeline(options=cluster.options())
        batches = pipeline | beam.Impulse() | beam.ParDo(Releases(), keys, done)
        results = batches | ewabeam.SmoothBatches(**COLUMNS, buckets=16, **rules)
        _ = (results.results if rules else results) | beam.Map(note_done, done)
        pipeline.run()
        marks, deadline = [], time.monotonic() + 600
        for count in (WARMING, WARMING + RELEASES):
            while (reached := releases_in(done, keys)) < count:
                assert time.monotonic() < deadline, f"only {reached} releases came"
                time.sleep(0.02)
            cpu = sum(cpu_seconds(manager.process.pid) for manager in flink.task_managers)
            marks.append(np.array([reached, time.monotonic(), cpu]))
        flink.cancel_all()
    had_record = np.frombuffer(done.read_bytes(), np.bool_)
    assert not had_record[:keys].any() and had_record[keys:].all()
    while flink.master.call("/overview")["jobs-running"]:
        time.sleep(0.2)
    releases, *seconds = marks[1] - marks[0]
    return np.array(seconds) / releases


def idle_keys(flink, scale, repeats):
    many = max(int(10**6 * min(scale, 1)), 1000)
    print(f"| a release of {TOUCHED} keys | measure | 1,000 keys | {many:,} keys | ratio |")
    print("|---|---|---|---|---|")
    watched = {"alert": "temp=:40", "silent": "1h", "expire": "1d"}
    for name, rules in (("averages", {}), ("with rules and `expire`", watched)):
        # The larger job goes first, so that a cold cluster does not flatter it.
        turns = [[time_releases(flink, n, rules) for n in (many, 1000)] for _ in range(repeats)]
        for measure, (more, few) in zip(("time", "CPU"), np.transpose(turns), strict=True):
            cells = [f"{statistics.median(seconds) * 1000:.0f} ms" for seconds in (few, more)]
            ratio = statistics.median(more / few)
            print(f"| {name} | {measure} | {' | '.join(cells)} | {ratio:.2f}× |", flush=True)


def speed(flink, scale, _):
    # Rows for each slot. Starting a job takes seconds and is timed too, so the faster get more.
    rivals = {
        "textbook DoFn": (textbook, 1_000_000),
        "`Smooth`": (smooth, 3_000_000),
        "`SmoothBatches`": (smooth_batches, 20_000_000),
    }
    print("| transform | parallelism | rows | seconds | rows/s | shuffled bytes a row | speed |")
    print("|---|---|---|---|---|---|---|")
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


def main():
    cases = {"speed": speed, "idle-keys": idle_keys}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=cases)
    parser.add_argument("--scale", type=float, default=1, help="a factor on the rows, up to 1")
    parser.add_argument("--repeats", type=int, default=3, help="turns of idle-keys")
    args = parser.parse_args()
    process.ENVIRONMENT["PYTHONPATH"] += os.pathsep + str(HERE)
    with tempfile.TemporaryDirectory() as folder, Flink(folder, jvm=process.IPV4_JVM) as flink:
        for name in [args.only] if args.only else cases:
            cases[name](flink, args.scale, args.repeats)
            print(flush=True)


if __name__ == "__main__":
    main()
