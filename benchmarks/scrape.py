"""A scrape of a stream with a million keys, and what --metrics costs a busy stream."""

import argparse
import os
import resource
import statistics
import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from ewabeam_jobs.flink.java import LOOPBACK, free_port
from stream_tools import ewabeam, readings, running

# isort: split
from servers.prometheus import fetch

RULES = ["--alert", "temp_ewa=:30", "--silent", "1h"]


def scrapes(keys, flags):
    """The seconds of each first scrape after a commit, since a later one has its text ready."""
    rows = readings(keys, 1).with_columns(sensor=pl.format("sensor-{}", "id"))
    rows.write_parquet("history.parquet")
    state, port = ["--state", f"state{len(flags)}", "-o", f"out{len(flags)}"], free_port()
    subprocess.run(ewabeam("batch", "history.parquet", *state, *flags), check=True)
    command = ewabeam("stream", "-", *state, *flags, "--wait", 0, "--metrics", port)
    seconds = []
    with running(command, stdin=subprocess.PIPE) as job:
        for turn in range(1, 6):
            job.stdin.write(readings(100, keys, keys + 100 * turn).write_ndjson().encode())
            job.stdin.flush()
            text = b""
            while f"ewabeam_rows_written_total {100.0 * turn}\n".encode() not in text:
                assert job.poll() is None
                time.sleep(3)
                started = time.perf_counter()
                try:
                    text = fetch(f"http://{LOOPBACK}:{port}/metrics")
                except OSError:
                    continue
            seconds.append(time.perf_counter() - started)
    series, median = text.count(b"\newabeam_"), statistics.median(seconds)
    return f"Median {median:.2f} s, slowest {max(seconds):.2f} s, {series:,} series"


def processor_seconds(turn, flags):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    name = f"{turn}-{len(flags)}"
    with open("messages.jsonl") as messages:
        command = ewabeam("stream", "-", "--state", f"s{name}", "-o", f"o{name}", *flags)
        subprocess.run(command, stdin=messages, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="a factor on the keys and rows")
    keys = int(1_000_000 * parser.parse_args().scale)
    print("| Work | Result |\n|---|---|")
    with TemporaryDirectory() as folder:
        os.chdir(folder)
        print(f"| A scrape with {keys:,} keys | {scrapes(keys, [])} |", flush=True)
        print(f"| The same, with an alert and `--silent` | {scrapes(keys, RULES)} |", flush=True)
        readings(2 * keys, 10_000).write_ndjson(Path("messages.jsonl"))
        flags = ["--metrics", free_port()]
        ratios = [processor_seconds(n, flags) / processor_seconds(n, []) for n in range(3)]
        cost = f"{statistics.median(ratios) - 1:+.0%} processor time"
        print(f"| `--metrics` on {2 * keys:,} messages from a pipe, 10,000 keys | {cost} |")


if __name__ == "__main__":
    main()
