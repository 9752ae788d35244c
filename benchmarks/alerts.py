"""What rules cost a stream, in CPU seconds, so that it also holds on a busy machine.

python benchmarks/alerts.py [--scale 0.5] [--repeats 5]
"""

import argparse
import os
import shutil
import statistics
import subprocess
import tempfile
from contextlib import chdir
from pathlib import Path

from stream_tools import ewabeam, readings

# The readings are normal around 20, so about two rows in 1,000 give an event.
RULES = ["--alert", "temp=3.5:36.5", "--alert", "temp_ewa=:30", "--silent", "1h"]


def cpu_seconds(source, *rules):
    shutil.rmtree("state", ignore_errors=True)
    command = ewabeam("stream", "-", "-o", "-", "--format", "jsonl", "--state", "state", *rules)
    with open(source) as rows:
        process = subprocess.Popen(command, stdin=rows, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime


def measure(rows, keys, repeats):
    """Less the start of the process, which a run on a few rows shows."""
    frame = readings(rows, keys)
    frame.write_ndjson("all.jsonl")
    frame.head(1000).write_ndjson("few.jsonl")
    cpu_seconds("few.jsonl", *RULES)  # compiles

    def work(*rules):
        return -cpu_seconds("few.jsonl", *rules) + cpu_seconds("all.jsonl", *rules)

    turns = [(work(), work(*RULES)) for _ in range(repeats)]
    events = len(Path("state/events.jsonl").read_bytes().splitlines())
    assert events >= (~frame["temp"].is_between(3.5, 36.5)).sum() > 0
    plain, watched = map(statistics.median, zip(*turns, strict=True))
    more = statistics.median(b / a for a, b in turns) - 1
    print(
        f"- {rows:,} JSON messages of {keys:,} keys from a pipe: {plain:.2f} CPU seconds, and "
        f"{watched:.2f} with two alerts and --silent, for {events:,} events ({more:+.0%})",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="a factor on the number of rows")
    parser.add_argument("--repeats", type=int, default=5, help="turns to take the median of")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        for keys in (10_000, 100_000):
            measure(round(4_000_000 * args.scale), keys, args.repeats)


if __name__ == "__main__":
    main()
