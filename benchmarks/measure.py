"""Timing side by side: rivals take turns, and ratios are the median of those turns."""

import os
import select
import statistics
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np


@dataclass
class Run:
    seconds: float
    peak_bytes: int | None = None
    output_bytes: int | None = None
    cpu_seconds: float | None = None
    busiest_thread_seconds: float | None = None


def run_process(command, source, output, keep=False):
    """The input is in the file cache, and no earlier output is still on its way to the disk."""
    output.unlink(missing_ok=True)
    for file in source.iterdir() if source.is_dir() else [source]:
        with file.open("rb") as stream:
            while stream.read(1 << 20):
                pass
    started, before = time.perf_counter(), os.times()
    process = subprocess.Popen(list(map(str, command)), stderr=subprocess.PIPE)
    peak, busiest = _watch_until_exit(process)
    seconds = time.perf_counter() - started
    cpu_seconds = sum(os.times()[2:4]) - sum(before[2:4])
    errors = process.communicate()[1]
    if process.returncode:
        raise RuntimeError(f"{command} failed:\n{errors.decode()}")
    size = output.stat().st_size
    if not keep:
        output.unlink()
    return Run(seconds, peak, size, cpu_seconds, busiest)


def _watch_until_exit(process):
    """The peak memory, and the busiest thread's CPU seconds.

    From /proc, because a child's ru_maxrss starts at its parent's.
    """
    peak = busiest = 0
    folder, ended = Path(f"/proc/{process.pid}"), os.pidfd_open(process.pid)
    while not select.select([ended], [], [], 0.04)[0]:
        with suppress(OSError):  # a thread has just ended
            lines = (folder / "status").read_text().splitlines()
            peak = max([peak, *(int(line.split()[1]) for line in lines if "VmHWM" in line)])
            for thread in (folder / "task").iterdir():
                busiest = max(busiest, int((thread / "schedstat").read_text().split()[0]))
    os.close(ended)
    process.wait()
    return peak * 1024, busiest / 1e9


def run_call(function, times=1):
    started = time.perf_counter()
    for _ in range(times):
        function()
    return Run((time.perf_counter() - started) / times)


def race(work, ours, rivals, repeats, check):
    """Print a row for each rival. Each is a dict of ways to run it; the fastest counts."""
    check()  # also compiles what this work needs
    chosen = dict(
        min(ways.items(), key=lambda way: way[1]().seconds if len(ways) > 1 else 0)
        for ways in rivals
    )
    turns = [[run() for run in (ours, *chosen.values())] for _ in range(repeats)]
    mine, *others = zip(*turns, strict=True)
    for name, theirs in zip(chosen, others, strict=True):
        ratio = statistics.median(b.seconds / a.seconds for a, b in zip(mine, theirs, strict=True))
        print(f"| {work} | {_cell(mine)} | {name} | {_cell(theirs)} | {ratio:.2f}× |", flush=True)


def print_header():
    print("| Work | ewabeam | Peer | Peer's cost | ewabeam's speed |")
    print("|---|---|---|---|---|")


def _cell(runs):
    seconds = statistics.median(run.seconds for run in runs)
    parts = [f"{seconds:.2f} s" if seconds >= 0.1 else f"{seconds * 1000:.2f} ms"]
    if runs[0].peak_bytes:
        parts.append(f"{max(run.peak_bytes for run in runs) / 1e9:.2f} GB")
    if runs[0].output_bytes and runs[0].output_bytes > 1e6:
        parts.append(f"writes {runs[0].output_bytes / 1e6:,.0f} MB")
    return ", ".join(parts)


def assert_agree(mine, theirs, name):
    """Where the peer has a number. Polars leaves a missing reading's row null."""
    mine, theirs = np.asarray(mine, float), np.asarray(theirs, float)
    known = np.isfinite(theirs) & np.isfinite(mine)
    assert len(mine) == len(theirs), name
    assert known.any(), name
    assert known.sum() >= np.isfinite(theirs).sum() - np.count_nonzero(theirs == 0), name
    np.testing.assert_allclose(mine[known], theirs[known], rtol=1e-6, atol=1e-7, err_msg=name)
