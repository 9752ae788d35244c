"""What the stream benchmarks and the soak share: rows, commands and brokers."""

import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl

ROOT = Path(__file__).parent.parent
sys.path.insert(0, str(ROOT / "tests"))

from servers.kafka import Kafka  # noqa: E402, F401
from servers.kafka import until as wait_until  # noqa: E402, F401
from servers.kafka_pair import kafka_pair  # noqa: E402, F401
from servers.mosquitto import Mosquitto  # noqa: E402, F401

COLUMNS = ["--key", "sensor", "--value", "temp", "--time", "ts"]
START_MILLIS = 1_700_000_000_000


def readings(rows, keys, start=0, seed=0):
    """A row each millisecond, numbered from `start`."""
    chance = np.random.default_rng([seed, start])
    numbers = np.arange(start, start + rows)
    frame = pl.DataFrame(
        {
            "id": numbers,
            "ts": START_MILLIS + numbers,
            "sensor": chance.integers(0, keys, rows),
            "temp": chance.normal(20, 5, rows).round(2),
        }
    )
    return frame.with_columns(
        pl.from_epoch("ts", "ms").dt.strftime("%Y-%m-%dT%H:%M:%S%.3fZ"),
        pl.format("sensor-{}", "sensor").alias("sensor"),
    )


def as_messages(frame):
    return frame.write_ndjson().encode().splitlines()


def ewabeam(*words):
    return [sys.executable, "-m", "ewabeam_jobs", *map(str, words), *COLUMNS, "--quiet"]


@contextmanager
def running(command, **pipes):
    with subprocess.Popen(command, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()
