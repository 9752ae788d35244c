"""What `stream` and `etl` cost in CPU seconds and memory, which a busy machine changes little.

python benchmarks/stream_costs.py [keys features versions] [--scale 0.5] [--against PYTHON]
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import polars as pl

from stream_tools import ewabeam, readings

PIPED = ["stream", "-", "-o", "-", "--format", "jsonl", "--state", "state"]
# A small parent, since a child inherits its parent's peak.
PARENT = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9)
"""


def cost(command, stdin="/dev/null", afresh=True):
    """CPU seconds, and the peak in GB."""
    for folder in ("state", "out") if afresh else ():
        shutil.rmtree(folder, ignore_errors=True)
    with open(stdin) as rows:
        printed = subprocess.check_output([sys.executable, "-c", PARENT, *command], stdin=rows)
    return tuple(map(float, printed.split()))


def keys(args):
    count = round(5_000_000 * args.scale)
    names = pl.format("sensor-{}", pl.lit(pl.Series(np.random.default_rng(0).permutation(count))))
    first, later = (readings(count, 1, start).with_columns(sensor=names) for start in (0, count))
    Path("in").mkdir()
    etl = ewabeam("etl", "in", "-o", "out", "--state", "state")
    first.write_parquet("in/1.parquet")
    runs = {"etl, all new": cost(etl)}
    later.write_parquet("in/2.parquet")
    runs["etl, all saved"] = cost(etl, afresh=False)
    assert pl.scan_parquet("out").select(pl.col("temp_count").sum()).collect().item() == 3 * count
    first.write_ndjson("in.jsonl")
    runs["stream, all new"] = cost(
        ewabeam("stream", "-", "-o", "out", "--state", "state"), "in.jsonl"
    )
    assert pl.scan_parquet("out").select(pl.len()).collect().item() == count
    for name, (seconds, peak) in runs.items():
        print(f"- A row for each of {count:,} keys, {name}: {peak:.2f} GB, {seconds:.0f} CPU s")


def features(args):
    frame = readings(round(4_000_000 * args.scale), 10_000).drop("id")
    frame.write_ndjson("in.jsonl")
    long = [word for word in ewabeam(*PIPED, "--long") if word not in ("--value", "temp")]
    rules = ["--alert", "temp_ewa=:30", "--silent", "1h"]
    commands = {
        "no option": ewabeam(*PIPED),
        "--long": long,
        "--alert and --silent": ewabeam(*PIPED, *rules),
        "--metrics": ewabeam(*PIPED, "--metrics", "ewabeam.prom"),
    }
    turns = [[cost(c, "in.jsonl")[0] for c in commands.values()] for _ in range(args.repeats)]
    show(f"{len(frame):,} JSON messages", commands, turns)


def versions(args):
    """Clean input, beside the ewabeam of --against."""
    pythons = {"the other": args.against, "this": sys.executable}

    def compare(what, *words, stdin="/dev/null"):
        commands = [[python, *ewabeam(*words)[1:]] for python in pythons.values()]
        show(what, pythons, [[cost(c, stdin)[0] for c in commands] for _ in range(args.repeats)])

    rows = round(4_000_000 * args.scale)
    readings(rows, 10_000).write_ndjson("in.jsonl")
    compare(f"{rows:,} JSON messages", *PIPED, stdin="in.jsonl")
    frame = readings(4 * rows, 10_000)
    frame.write_csv("in.csv")
    frame.with_columns(pl.col("ts").str.to_datetime(time_zone="UTC")).write_parquet("in.parquet")
    for file in ("in.csv", "in.parquet"):
        compare(f"etl, {len(frame):,} rows of {file}", "etl", file, "-o", "out", "--state", "state")


def show(what, names, turns):
    """Each one's median, and the median of its ratios to the first."""
    seconds = np.array(turns)
    medians, ratios = np.median(seconds, axis=0), np.median(seconds / seconds[:, :1], axis=0)
    figures = (
        f"{n} {x:.2f} ({r - 1:+.0%})" for n, x, r in zip(names, medians, ratios, strict=True)
    )
    print(f"- {what}, CPU s: {', '.join(figures)}")


def main():
    known = {run.__name__: run for run in (keys, features, versions)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["keys", "features"])
    parser.add_argument("--scale", type=float, default=1.0, help="the share of the full sizes")
    parser.add_argument("--repeats", type=int, default=3, help="turns to take the median of")
    parser.add_argument("--against", default=sys.executable, help="another ewabeam's Python")
    args = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    for name in args.names:
        with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
            known[name](args)


if __name__ == "__main__":
    main()
