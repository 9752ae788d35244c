"""How the work spreads over cores: a second core's gain, and the busiest thread's share."""

import os
import statistics
from functools import partial

import polars as pl

import ewabeam
from file_jobs import M, ours_on, readings_of
from inputs import Readings
from measure import assert_agree, race, run_call


def second_core(scale, repeats):
    readings, (first, second, *_) = readings_of("ordered", scale), sorted(os.sched_getaffinity(0))
    (one, output), (two, _) = (ours_on(readings, cores=c) for c in ([second], [first, second]))

    def check():
        sums = []
        for run in (one, two):
            run(keep=True)
            ewas = pl.scan_parquet(output).select(pl.col("temp_ewa").hash().sum())
            sums.append(ewas.collect().item())
        assert sums[0] == sums[1]

    work = f"{readings.rows / M:g}M rows: Parquet, two cores"
    race(work, two, [{"ewabeam on one core": one}], repeats, check)


def thread_shares(scale, repeats):
    """No number of cores takes a job below its busiest thread's time. This holds under load."""
    for name in ("ordered", "csv", "shuffled", "400k-keys"):
        readings = readings_of(name, scale)
        run, _ = ours_on(readings, ["--threads=8"])
        runs = [run() for _ in range(repeats)]
        busiest = statistics.median(run.busiest_thread_seconds for run in runs)
        total = statistics.median(run.cpu_seconds for run in runs)
        peak = max(run.peak_bytes for run in runs) / 1e9
        print(
            f"| {readings.rows / M:g}M rows, {name}, `--threads 8` "
            f"| {total:.2f} s of CPU, {peak:.2f} GB "
            f"| its busiest thread | {busiest:.2f} s | {busiest / total:.0%} of the CPU time |",
            flush=True,
        )


def one_series(scale, repeats):
    table = Readings(int(10**7 * scale), keys=1).table()
    frame, ewa = pl.from_arrow(table), pl.col("temp").ewm_mean(alpha=0.1, ignore_nulls=True)
    ours = partial(ewabeam.smooth, table, value="temp", time="ts", stats="ewa")
    theirs = partial(frame.with_columns, temp_ewa=ewa)
    race(
        f"`smooth`, {len(table):,} rows, one series, `ewa` alone",
        partial(run_call, ours),
        [{"Polars": partial(run_call, theirs)}],
        5 * repeats,
        lambda: assert_agree(ours()["temp_ewa"], theirs()["temp_ewa"], "ewa"),
    )


CASES = {"second-core": second_core, "thread-shares": thread_shares, "smooth-one": one_series}
