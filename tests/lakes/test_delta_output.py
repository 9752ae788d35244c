"""Delta tables as the output, read back by deltalake's own engine and by Polars."""

import datetime as dt
import os
import shutil
from decimal import Decimal
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable

from ewabeam_jobs.connectors.delta import log, parts, table
from ewabeam_jobs.connectors.files import sink as folder
from lakes.tables import DELTA, batch, etl_to_table, one_error, table_rows, version, write
from resuming.jobs import (
    HEADER,
    append,
    batch_of,
    bits,
    contents,
    etl,
    lines,
    readings,
    rejects,
    row,
    stream_stdin,
)

ROWS = readings(120)
# Over four months, with some in each day.
SPREAD = [row(n, n * 30_000, f"s{n % 3}", n % 11 / 2) for n in range(300)]


def test_a_batch_job_replaces_its_table_in_one_version():
    append("in/a.csv", ROWS)
    assert batch("in", "out", *DELTA, "--stats", "raw") == 0
    assert batch("in", "out", *DELTA) == 0
    assert version() == 1
    assert bits(pl.read_delta("out").to_dicts()) == batch_of(ROWS)
    assert bits(table_rows(version=0)) == batch_of(ROWS, "--stats", "raw")


@pytest.mark.parametrize("by", [None, "day", "month"])
def test_files_in_any_order_give_the_batch_job_s_bits(by, monkeypatch):
    monkeypatch.setattr(folder, "FULL_ROWS", 70)
    monkeypatch.setattr(parts, "MERGED_FILES", 2)
    flags = ("--partition-by", by) if by else ()
    # One key's clock is weeks behind, so rows do not come partition by partition.
    rows = [row(n, n * 30_000 - (n % 3 == 0) * 10**6, f"s{n % 3}", n % 11 / 2) for n in range(160)]
    for piece in [0, 1, 3, 4, 6, 2, 7, 5]:
        append(f"in/{piece}.csv", rows[piece * 20 :][:20])
        assert etl_to_table(*flags) == 0
    found = table_rows()
    assert bits(found) == batch_of(rows)
    if by:
        assert all(str(r[by]) == str(r["ts"])[: 10 if by == "day" else 7] for r in found)


def test_a_commit_and_a_refold_are_one_version_each():
    for number, (name, rows) in enumerate([("a", ROWS[:40]), ("c", ROWS[80:]), ("b", ROWS[40:80])]):
        append(f"in/{name}.csv", rows)
        assert etl_to_table() == etl_to_table() == 0
        assert version() == number
    assert bits(table_rows(version=1)) == batch_of(ROWS[:40] + ROWS[80:])
    assert bits(table_rows()) == batch_of(ROWS)


def test_a_stream_goes_on_in_a_backfill_s_table():
    append("in/a.csv", SPREAD[:200])
    flags = (*DELTA, "--partition-by", "month")
    assert batch("in", "out", *flags, "--state", "state") == 0
    assert stream_stdin(HEADER + lines(SPREAD[200:]), "-o", "out", *flags) == 0
    assert bits(table_rows()) == batch_of(SPREAD)


def test_types_that_delta_lacks_are_written_as_its_nearest():
    def columns(start):
        times = [dt.datetime(2024, 1, 1, 0, 0, start + n) for n in range(2)]
        return {
            "ts": pa.array(times, pa.timestamp("s")),
            "sensor": pa.array([1, 1], pa.uint8()),
            "temp": [1.0, 3.0],
            "big": pa.array([2**64 - 1] * 2, pa.uint64()),
            "clock": pa.array([dt.time(8, 30)] * 2, pa.time32("s")),
            "level": pa.array(["low", "high"]).dictionary_encode(),
            "nested": [{"a": [1, 2]}, None],
            "a name (odd)": [True, None],
        }

    for name, start in ("b", 10), ("a", 0):
        pq.write_table(pa.table(columns(start)), f"in/{name}.parquet")
        assert etl_to_table() == 0
    assert "timestampNtz" in DeltaTable("out").protocol().reader_features
    first, *_, last = sorted(table_rows(), key=lambda r: r["ts"])
    assert (first["big"], first["clock"][:8]) == (Decimal(2**64 - 1), "08:30:00")
    assert (first["level"], first["nested"], first["a name (odd)"]) == ("low", {"a": [1, 2]}, True)
    assert (last["ts"], last["temp_mean"]) == (dt.datetime(2024, 1, 1, 0, 0, 11), 2)


def test_files_and_log_stay_bounded(monkeypatch):
    monkeypatch.setattr(table, "_CHECKPOINT_EVERY", 4)
    monkeypatch.setattr(log, "KEPT_VERSIONS", 4)
    monkeypatch.setattr(log, "LEAST_SECONDS", 0)
    monkeypatch.setattr(parts, "MERGED_FILES", 4)
    for start in range(0, 120, 4):
        append("in/a.csv", ROWS[start : start + 4])
        assert etl_to_table() == 0
    assert version() > 30
    assert len(os.listdir("out/_delta_log")) <= 14
    assert len(os.listdir("out")) <= 14
    assert bits(table_rows()) == batch_of(ROWS)
    assert len(table_rows(version=version() - 4)) > 100


@pytest.fixture
def written():
    for name, rows in ("a", ROWS[:40]), ("b", ROWS[40:80]):
        append(f"in/{name}.csv", rows)
        assert etl_to_table() == 0
    append("in/c.csv", ROWS[80:])


@pytest.mark.parametrize(
    "change",
    [
        lambda: write("out", table_rows()[:1]),
        lambda: write("out", table_rows()[:9], "overwrite"),
        lambda: DeltaTable("out").delete("sensor = 's1'"),
        lambda: DeltaTable("out").update({"temp": "0"}),
    ],
    ids=["append", "overwrite", "delete", "update"],
)
def test_another_writer_is_named_and_the_advice_works(written, change, capsys):
    change()
    before = contents("out")
    assert etl_to_table() == 1
    error = one_error(capsys)
    assert "another writer" in error and "version 2" in error and "to version 1" in error
    assert contents("out") == before
    DeltaTable("out").restore(1)
    assert etl_to_table() == 0
    assert bits(table_rows()) == batch_of(ROWS)


def test_another_writer_may_compact(written):
    DeltaTable("out").optimize.compact()
    assert etl_to_table() == 0
    assert bits(table_rows()) == batch_of(ROWS)


@pytest.mark.parametrize("older", ["state", "out"])
def test_an_older_copy_of_either_is_refused(written, older, capsys):
    shutil.copytree(older, "copy")
    assert etl_to_table() == 0
    shutil.rmtree(older)
    os.rename("copy", older)
    assert etl_to_table() == 1
    assert "older copy" in one_error(capsys)


def test_outputs_that_do_not_fit_are_refused(written, capsys):
    write("theirs", ROWS)
    Path("plain").mkdir()
    Path("plain/notes.csv").write_text("mine")
    before = contents("out", "theirs", "plain")
    for run, cause in [
        (etl, "--format delta"),
        (lambda: etl_to_table("--partition-by", "day"), "has no partitions"),
        (lambda: etl("--partition-by", "day"), "needs --format delta"),
        (lambda: etl_to_table(output="theirs"), "did not write"),
        (lambda: etl_to_table(output="plain"), "is no Delta table"),
        (lambda: batch("in", "theirs", *DELTA), "no batch job of ewabeam wrote"),
        (lambda: batch("in", "out", *DELTA), "no batch job of ewabeam wrote"),
        (lambda: batch("in", "-", *DELTA), "is a folder"),
    ]:
        assert run() != 0
        assert cause in one_error(capsys)
    assert contents("out", "theirs", "plain") == before


def test_an_overlapping_export_is_looked_up_in_a_backfill_s_table():
    append("in/a.csv", SPREAD[:200])
    flags = ("--partition-by", "month")
    assert batch("in", "out", *DELTA, *flags, "--state", "state") == 0
    append("in/b.csv", SPREAD[150:])
    assert etl_to_table(*flags) == 0
    assert bits(table_rows()) == batch_of(SPREAD)
    assert not rejects()
