"""What the soaks share: waiting for a job, reading its output, and holding that against batch."""

import json
import subprocess
import time
from pathlib import Path

import polars as pl

from stream_tools import ewabeam

AVERAGES = ["--beta", "0.9", "--halflife", "2s", "--stats", "ewa,mean,count,std"]
PIECE_ROWS = 300
PATIENCE_SECONDS = 180


def wait_for(condition, process, pause=0.2):
    """Returns early if the job ends well, as etl does."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition() and process.poll() != 0:
        assert not process.poll(), "the job failed"
        assert time.monotonic() < deadline, "the job makes no progress"
        time.sleep(pause)


def rows_in(folder):
    parts = sorted(Path(folder).glob("*.parquet"))
    return pl.concat([pl.read_parquet(part.read_bytes()) for part in parts] or [pl.DataFrame()])


def rows_of(kafka, topic):
    sent = kafka.committed(topic, PATIENCE_SECONDS, len(kafka.partitions(topic)))
    return pl.DataFrame(list(map(json.loads, sent)), infer_schema_length=None)


def check_against_batch(output, rows):
    rows.write_csv("all.csv")
    subprocess.run(ewabeam("batch", "all.csv", "-o", "all.parquet", *AVERAGES), check=True)
    found, expected = (
        frame.select(pl.col("id").cast(pl.Int64), "^temp.*$").sort("id")
        for frame in (output, pl.read_parquet("all.parquet"))
    )
    assert found["id"].equals(expected["id"]), "rows are lost or doubled"
    assert found.equals(expected), "the averages differ from batch"
