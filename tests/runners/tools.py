import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

FLAGS = ["--key", "sensor", "--value", "temp"]


def in_order(table):
    """Rows in an order that does not depend on how they were spread over parts."""
    plain = [c.cast(c.type.value_type) if pa.types.is_dictionary(c.type) else c for c in table]
    table = pa.table(plain, table.column_names)
    return table.sort_by([(name, "ascending") for name in table.column_names])


def read(path):
    return in_order(pq.read_table(path))


def rows_in(folder):
    return sum(pq.ParquetFile(part).metadata.num_rows for part in Path(folder).glob("*.parquet"))


class Running:
    """The command in a process of its own, as a user runs it."""

    def __init__(self, *words):
        self.log = Path(f"job-{time.monotonic_ns()}.log").absolute()
        with self.log.open("wb") as log:
            command = [sys.executable, "-m", "ewabeam_jobs", *map(str, words)]
            self.process = subprocess.Popen(command, stderr=log, stdin=subprocess.DEVNULL)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.process.kill()
        self.process.wait()

    @property
    def said(self):
        return self.log.read_text()

    def until(self, condition, timeout=180):
        deadline = time.monotonic() + timeout
        while not condition():
            assert self.process.poll() is None and time.monotonic() < deadline, self.said
            time.sleep(0.2)

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(90) == 0, self.said


def listeners(*roots):
    """The addresses on which these processes and their descendants listen."""
    table = subprocess.run(["ps", "-eo", "pid=,ppid="], capture_output=True, text=True, check=True)
    parents = dict(map(int, line.split()) for line in table.stdout.splitlines())
    family = set(roots)
    while children := {pid for pid, parent in parents.items() if parent in family} - family:
        family |= children
    sockets = subprocess.run(["ss", "-Hltnp"], capture_output=True, text=True, check=True).stdout
    return {
        line.split()[3].rpartition(":")[0]
        for line in sockets.splitlines()
        if family & set(map(int, re.findall(r"pid=(\d+)", line)))
    }


def only_loopback(addresses):
    return bool(addresses) and addresses <= {"127.0.0.1", "[::1]", "[::ffff:127.0.0.1]"}
