"""Seeded rows, jobs run in this process or another, and outputs compared bit for bit."""

import json
import random
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet as pq

from ewabeam_jobs.cli import main

COLUMNS = ["--key", "sensor", "--value", "temp", "--time", "ts"]
HEADER = "id,ts,sensor,temp\n"
EPOCH = 1_700_000_000


def row(number, second, sensor, temp):
    stamp = datetime.fromtimestamp(EPOCH + second, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return {"id": f"r{number}", "ts": stamp, "sensor": sensor, "temp": temp}


def readings(count, seed=0, keys=5, ties=False):
    """Rows in time order, some with no reading."""
    chance = random.Random(seed)
    return [
        row(
            number,
            number // 8 if ties else number,
            f"s{chance.randrange(keys)}",
            None if number % 17 == 16 else round(chance.gauss(20, 5), 3),
        )
        for number in range(count)
    ]


def lines(rows):
    return "".join(",".join("" if x is None else str(x) for x in r.values()) + "\n" for r in rows)


def messages(rows):
    return [json.dumps(r).encode() for r in rows]


def append(path, rows):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        file.write(HEADER * (file.tell() == 0) + lines(rows))


def etl(*flags, inputs="in", output="out"):
    return main(["etl", inputs, "-o", output, "--state", "state", *COLUMNS, *flags])


def stream_stdin(text, *flags):
    Path("piped").write_bytes(text if isinstance(text, bytes) else text.encode())
    stdin = sys.stdin
    try:
        with open("piped") as sys.stdin:
            return main(["stream", "-", "--state", "state", *COLUMNS, *flags])
    finally:
        sys.stdin = stdin


def bits(rows):
    """Each row's averages by its id, with floats as exact text. A doubled row fails."""
    found = {
        r["id"]: {
            name: None if x is None else float(x).hex()
            for name, x in r.items()
            if name.startswith("temp")
        }
        for r in rows
    }
    assert len(found) == len(rows), "a row is there twice"
    return found


def rows_in(folder="out"):
    readers = {".parquet": pq.read_table, ".csv": pa.csv.read_csv, ".jsonl": pa.json.read_json}
    parts = sorted(path for path in Path(folder).glob("*") if path.name[0] not in "._")
    # In one read each, since a running stream may replace the last part.
    tables = [readers[part.suffix](pa.BufferReader(part.read_bytes())) for part in parts]
    return [r for table in tables for r in table.to_pylist()]


def batch_of_files(inputs, *flags):
    assert main(["batch", inputs, "-o", "expected", "-q", *COLUMNS, *flags]) == 0
    return bits(rows_in("expected"))


def batch_of(rows, *flags):
    Path("all.csv").write_text(HEADER + lines(rows))
    return batch_of_files("all.csv", *flags)


def rejects(path="out.rejects.jsonl"):
    text = Path(path).read_text() if Path(path).exists() else ""
    return [json.loads(line) for line in text.splitlines()]


def contents(*folders):
    return {p: p.read_bytes() for f in folders for p in Path(f).rglob("*") if p.is_file()}


class Running:
    def __init__(self, process):
        self.process = process

    @property
    def log(self):
        return Path("log").read_text()

    def until(self, condition, seconds=120):
        deadline = time.monotonic() + seconds
        while not condition():
            assert self.process.poll() is None, self.log
            assert time.monotonic() < deadline, f"gave up waiting:\n{self.log}"
            time.sleep(0.05)

    def until_rows(self, count):
        self.until(lambda: len(rows_in()) >= count)

    def until_said(self, text):
        self.until(lambda: text in self.log)

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        assert self.process.wait(60) == 0, self.log


@contextmanager
def streaming(source, *flags, output="out", columns=COLUMNS, **pipes):
    """A stream in a process of its own. It is killed at the end if it still runs."""
    words = ["stream", source, "-o", output, "--state", "state", *columns, *flags]
    with open("log", "w") as log:
        process = subprocess.Popen(
            [sys.executable, "-m", "ewabeam_jobs", *words], stderr=log, **pipes
        )
    with process:
        try:
            yield Running(process)
        finally:
            process.kill()
