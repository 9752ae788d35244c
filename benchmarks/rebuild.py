"""`--on-change rebuild` of a backfill, beside the batch job with the same options."""

import shutil
from functools import partial
from itertools import count

import polars as pl

from file_jobs import COLUMNS, EWABEAM, M
from inputs import FOLDER, Readings
from measure import race, run_process


def against_batch(scale, repeats):
    readings, work = Readings(int(100 * M * scale)), FOLDER / "rebuild"
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir(parents=True)
    summary, betas = work / "summary.json", count(50)

    def job(command, name, *flags):
        words = [command, readings.path(), *COLUMNS, "-o", work / name, "--summary", summary]
        return run_process([EWABEAM, *words, *flags], readings.path(), summary)

    def rebuild():
        flags = ["--state", work / "state", "--on-change=rebuild", f"--beta=0.{next(betas)}"]
        return job("etl", "rebuilt", *flags)

    batch = partial(job, "batch", "batch", "--beta=0.50")

    def check():
        job("batch", "rebuilt", "--state", work / "state")
        rebuild(), batch()
        scans = (pl.scan_parquet(work / name / "*.parquet") for name in ("rebuilt", "batch"))
        mine, theirs = (s.select(pl.len(), pl.col("temp_ewa").hash().sum()) for s in scans)
        assert mine.collect().equals(theirs.collect())

    race(f"{readings.rows / M:g}M rows: a rebuild", rebuild, [{"batch": batch}], repeats, check)
    shutil.rmtree(work)


CASES = {"rebuild": against_batch}
