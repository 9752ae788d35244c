"""A table is whole at every moment: after a crash at any step, and for a reader that polls it."""

import multiprocessing
import os
import random
import signal
import threading
import time
from contextlib import contextmanager

import pytest
from deltalake import DeltaTable

from ewabeam_jobs.cli import main
from ewabeam_jobs.connectors.delta import parts
from ewabeam_jobs.connectors.files import sink as folder
from lakes.tables import DELTA, etl_to_table, table_rows, version
from resuming.jobs import COLUMNS, append, batch_of, bits, readings
from resuming.test_crashes import before_each_step, restore, snapshot

# For a long run, EWABEAM_REFOLDS=100 has 50 kills.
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
        while not done.wait(0.05):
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
    """Whether the job was still at work. It is forked with its libraries loaded, to start soon."""
    processes = multiprocessing.get_context("forkserver")
    modules = ("cli", "local.stream", "local.pipeline")
    processes.set_forkserver_preload([f"ewabeam_jobs.{name}" for name in modules])
    words = ["etl", "in", "-o", "out", "--state", "state", "-q", *COLUMNS, *DELTA]
    (job := processes.Process(target=main, args=[words])).start()
    while job.is_alive() and not any(".data." in name for name in os.listdir("state/staging")):
        time.sleep(0.002)
    job.join(chance.uniform(0, 0.03))
    job.kill()
    job.join()
    return job.exitcode == -signal.SIGKILL


def test_a_reader_sees_whole_tables_through_refolds_and_kills(monkeypatch):
    monkeypatch.setattr(folder, "FULL_ROWS", 100)
    chance, step = random.Random(1), REFOLDS + 1
    rows = readings(20 * step)
    # Each file's rows lie between those of all the files before it.
    append("in/000.csv", rows[::step])
    assert etl_to_table() == 0
    seen, kills = [], 0
    with polling(seen):
        for number in range(1, step):
            append(f"in/{number:03}.csv", rows[number::step])
            if kills < number / 2:
                kills += kill_within_a_commit(chance)
            assert etl_to_table() == 0
    whole = [batch_of([r for n, r in enumerate(rows) if n % step <= last]) for last in range(step)]
    print(f"{kills} kills; the reader saw {len(seen)} different tables")
    assert kills and len(seen) > 1
    assert [found for found in seen if found not in whole] == []
    assert (bits(table_rows()), version()) == (whole[-1], REFOLDS)
