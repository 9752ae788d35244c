"""A table is whole at every moment: after a crash at any step, and for a reader that polls it."""

import os
import random
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress

import pytest
from deltalake import DeltaTable

from ewabeam_jobs.connectors.delta import parts
from ewabeam_jobs.connectors.files import sink as folder
from lakes.tables import DELTA, etl_to_table, table_rows, version
from resuming.jobs import COLUMNS, append, batch_of, bits, readings
from resuming.test_crashes import before_each_step, restore, snapshot

# The manual's figure is from EWABEAM_REFOLDS=100, which has 50 kills.
REFOLDS = int(os.environ.get("EWABEAM_REFOLDS", 6))


@pytest.mark.parametrize("order", ["a", "abc", "acb"], ids=["first", "merge", "refold"])
def test_a_crash_at_each_step(order, monkeypatch):
    monkeypatch.setattr(parts, "MERGED_FILES", 2)
    rows = readings(20 * len(order))
    before = {}
    for name in order:
        if name != "a":
            assert etl_to_table() == 0
            before = bits(table_rows())
        append(f"in/{name}.csv", rows[20 * "abc".index(name) :][:20])
    after, crashes = batch_of(rows), []
    with before_each_step(lambda: crashes.append(snapshot(len(crashes)))):
        assert etl_to_table() == 0
    versions = version()
    assert len(crashes) > 15
    for crash in crashes:
        restore(crash)
        assert (bits(table_rows()) if DeltaTable.is_deltatable("out") else {}) in (before, after)
        assert etl_to_table() == 0
        assert (bits(table_rows()), version()) == (after, versions)
        assert not os.listdir("state/staging")


@contextmanager
def polling(seen):
    """Notes each different content of the table, or the error that reading it gave."""
    done = threading.Event()

    def poll():
        while not done.wait(0.01):
            try:
                found = bits(table_rows())
            except Exception as error:
                found = error
            if found not in seen[-1:]:
                seen.append(found)

    (reader := threading.Thread(target=poll)).start()
    try:
        yield
    finally:
        done.set()
        reader.join()


def kill_within_a_commit(chance):
    words = ["etl", "in", "-o", "out", "--state", "state", "-q", *COLUMNS, *DELTA]
    with subprocess.Popen([sys.executable, "-m", "ewabeam_jobs", *words]) as job:
        while job.poll() is None and not any(".data." in n for n in os.listdir("state/staging")):
            time.sleep(0.002)
        with suppress(subprocess.TimeoutExpired):
            job.wait(chance.uniform(0, 0.03))
        job.kill()


def test_a_reader_sees_whole_tables_through_refolds_and_kills(monkeypatch):
    monkeypatch.setattr(folder, "FULL_ROWS", 100)
    chance, step = random.Random(1), REFOLDS + 1
    rows = readings(20 * step)
    # Each file's rows lie between those of all the files before it.
    append("in/000.csv", rows[::step])
    assert etl_to_table() == 0
    seen = []
    with polling(seen):
        for number in range(1, step):
            append(f"in/{number:03}.csv", rows[number::step])
            if number % 2:
                kill_within_a_commit(chance)
            assert etl_to_table() == 0
    whole = [batch_of([r for n, r in enumerate(rows) if n % step <= last]) for last in range(step)]
    assert len(seen) > 1
    assert [found for found in seen if found not in whole] == []
    assert (bits(table_rows()), version()) == (whole[-1], REFOLDS)
