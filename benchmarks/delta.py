"""A Delta table beside a plain folder, and the cost of a commit as the table grows old."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import time
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import polars as pl
from deltalake import DeltaTable

from file_jobs import COLUMNS, EWABEAM, M
from inputs import FOLDER, Readings

DELTA = ["--format=delta"]
WINDOW = 100  # commits, so that each figure has one checkpoint in it


def run_job(command, source, work, flags):
    """Seconds by the clock, and of CPU."""
    shutil.rmtree(work, ignore_errors=True)
    state = ["--state", work / "state", "--settle=0"] if command == "etl" else []
    before = os.times()
    subprocess.run(
        [EWABEAM, command, source, *COLUMNS, "-q", "-o", work / "out", *state, *flags], check=True
    )
    after = os.times()
    return after.elapsed - before.elapsed, sum(after[2:4]) - sum(before[2:4])


def against_a_folder(scale, repeats):
    readings, work = Readings(int(100 * M * scale)), FOLDER / "delta"
    print("| Work | Plain folder | Delta | Delta's time | Delta's CPU |\n|---|---|---|---|---|")
    for command, flags in ("batch", []), ("batch", ["--partition-by=day"]), ("etl", []):
        turns = [
            [
                run_job(command, readings.path(), work / name, given)
                for name, given in (("plain", []), ("table", DELTA + flags))
            ]
            for _ in range(repeats)
        ]
        scans = pl.scan_parquet(work / "plain/out/*.parquet"), pl.scan_delta(work / "table/out")
        plain, table = (
            s.select(pl.len(), pl.col("temp_ewa").hash().sum()).collect() for s in scans
        )
        assert plain.equals(table)
        seconds = [statistics.median(turn[side][0] for turn in turns) for side in (0, 1)]
        ratios = [statistics.median(b[kind] / a[kind] for a, b in turns) for kind in (0, 1)]
        print(
            f"| `{' '.join([command, *flags])}`, {readings.rows / M:g}M rows | {seconds[0]:.1f} s "
            f"| {seconds[1]:.1f} s | {ratios[0]:.2f}× | {ratios[1]:.2f}× |",
            flush=True,
        )
    shutil.rmtree(work)


@contextmanager
def committing(work):
    """Gives a function that makes a stream commit so many times, and says what each cost."""
    out = work / "out"
    flags = [*DELTA, "--key=sensor", "--value=temp", "--wait=0", "-q", "--state", work / "state"]
    table = DeltaTable(out) if out.exists() else None
    versions = count(table.version() + 1 if table else 0)
    with subprocess.Popen(
        [EWABEAM, "stream", "-", "-o", out, *flags], stdin=subprocess.PIPE
    ) as job:

        def commit():
            rows = ({"ts": time.time(), "sensor": f"s{key}", "temp": key} for key in range(10))
            os.write(job.stdin.fileno(), "".join(json.dumps(r) + "\n" for r in rows).encode())
            for version in versions:
                while not (entry := out / f"_delta_log/{version:020}.json").exists():
                    assert job.poll() is None
                    time.sleep(0.002)
                if '"dataChange":true' in entry.read_text():  # and not files that were merged
                    return

        def cpu():
            ticks = Path(f"/proc/{job.pid}/stat").read_text().split()[13:15]
            return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")

        def measure(commits):
            started, used = time.perf_counter(), cpu()
            for _ in range(commits):
                commit()
            return (time.perf_counter() - started) / commits, (cpu() - used) / commits

        yield measure


def as_it_ages(commits):
    shutil.rmtree(work := FOLDER / "delta", ignore_errors=True)
    print("\n| Commits so far | A commit | Its CPU | Files | Log entries |\n|---|---|---|---|---|")
    with committing(work) as measure:
        for before, total in (WINDOW // 2, WINDOW), (max(1, commits - 2 * WINDOW), commits):
            measure(before)
            seconds, cpu = measure(WINDOW)
            files, entries = (len(os.listdir(work / name)) for name in ("out", "out/_delta_log"))
            print(
                f"| {total:,} | {seconds * 1e3:.0f} ms | {cpu * 1e3:.0f} ms | {files} | {entries} |"
            )
    shutil.rmtree(work)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="a factor on rows and commits")
    parser.add_argument("--repeats", type=int, default=3, help="turns to take the median of")
    args = parser.parse_args()
    against_a_folder(args.scale, args.repeats)
    as_it_ages(int(10_000 * args.scale))
