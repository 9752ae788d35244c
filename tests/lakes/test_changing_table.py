"""`--on-change` with a Delta table as the output or the input."""

import datetime as dt
import os
import random
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable

from ewabeam_jobs.cli import main
from ewabeam_jobs.connectors.delta import parts
from ewabeam_jobs.connectors.files import sink as folder
from ewabeam_jobs.local import attempt
from lakes.tables import DELTA, batch, etl_to_table, one_error, table_rows, version, write
from resuming.jobs import append, batch_of, bits, etl, readings, row, rows_in
from resuming.test_crashes import before_each_step, restore, snapshot
from resuming.test_on_change import CONTINUE, REBUILD, save, some_options, wide_rows

ROWS = readings(120)
HALF = ["--beta", "0.5"]


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(folder, "FULL_ROWS", 50)
    monkeypatch.setattr(attempt, "RUN_ROWS", 50)
    monkeypatch.setattr(parts, "MERGED_FILES", 2)


def by_id(rows):
    return {r["id"]: {n: x for n, x in r.items() if n not in ("day", "ts")} for r in rows}


@pytest.mark.parametrize("seed", range(4))
def test_random_changes_end_as_a_batch_job_under_the_last_options(seed):
    chance, rows = random.Random(seed), wide_rows(seed)
    flags = [*DELTA, *["--partition-by", "day"] * (seed // 2)]
    for number in range(6):
        shutil.rmtree("in")  # so that only the table has the rows
        save(f"in/{number}.csv", rows[25 * number :][:25])
        if number % 2 == 0:
            options = some_options(chance)
        job = ["batch"] if number == seed % 3 == 0 else ["etl", *REBUILD]
        assert main([*job, "in", "-o", "out", "--state", "state", *options, *flags]) == 0
    save("all.csv", rows)
    assert main(["batch", "all.csv", "-o", "expected", *options]) == 0
    found, expected = by_id(table_rows()), by_id(rows_in("expected"))
    for name in ("temp", "wet"):  # one that was a value once has numbers, where batch has text
        for r in (*found.values(), *expected.values()):
            r[name] = float(r[name]) if r[name] else None
    assert found == expected


def test_a_rebuild_is_one_version_whenever_it_is_killed():
    append("in/a.csv", ROWS)
    assert etl_to_table() == 0
    DeltaTable("out").alter.set_table_properties({"delta.checkpointInterval": "7"})
    table, before = DeltaTable("out").metadata(), version()
    change = [*HALF, "--stats", "ewa,std"]
    old, new, crashes = batch_of(ROWS), batch_of(ROWS, *change), []
    with before_each_step(lambda: crashes.append(snapshot(len(crashes)))):
        assert etl_to_table(*change, *REBUILD) == 0
    left = [bits(table_rows(str(Path(crash, "out")))) for crash in crashes]
    assert old in left and new in left and all(rows in (old, new) for rows in left)
    for crash in crashes[::3]:
        restore(crash)
        assert etl_to_table(*change, *REBUILD) == 0
        assert (bits(table_rows()), version()) == (new, before + 1)
        assert not os.listdir("state/staging")
    now = DeltaTable("out").metadata()
    assert (now.id, now.configuration) == (table.id, table.configuration)


def test_ties_across_partitions_are_refolded_after_a_rebuild():
    rows = [row(n, n // 8 * 40_000, f"s{n % 3}", n % 11 / 2) for n in range(120)]
    flags = ["--partition-by", "day"]
    append("in/a.csv", rows[:42])
    append("in/c.csv", rows[77:])
    assert etl_to_table(*flags) == etl_to_table(*flags, *HALF, *REBUILD) == 0
    append("in/b.csv", rows[42:77])
    assert etl_to_table(*flags, *HALF) == 0
    assert bits(table_rows()) == batch_of(rows, *HALF)


def test_rows_with_no_time_keep_their_order_through_merged_files(monkeypatch):
    monkeypatch.setattr(parts, "FULL_BYTES", 3000)
    monkeypatch.setattr(folder, "FULL_ROWS", 300)
    job, rows, start = ["in", "--key", "sensor", "--value", "temp", "--no-time"], readings(400), 0
    for count in 2, 2, 380, 6, 10:
        append("in/a.csv", rows[start : (start := start + count)])
        assert main(["etl", *job, "-o", "out", "--state", "state", *DELTA]) == 0
    assert main(["batch", *job, "-o", "expected", *HALF]) == 0
    os.unlink("in/a.csv")
    assert main(["etl", *job, "-o", "out", "--state", "state", *DELTA, *HALF, *REBUILD]) == 0
    assert bits(table_rows()) == bits(rows_in("expected"))


def test_types_that_the_table_changed_are_rebuilt():
    table = pa.Table.from_pylist(ROWS)
    table = table.append_column("took", pa.array([dt.timedelta(seconds=2)] * 120))
    pq.write_table(table.append_column("at", pa.array([dt.time(8)] * 120)), "in/a.parquet")
    assert etl_to_table() == 0
    os.unlink("in/a.parquet")
    assert etl_to_table(*HALF, *REBUILD) == 0
    assert bits(table_rows()) == batch_of(ROWS, *HALF)
    assert {(r["took"], r["at"][:8]) for r in table_rows()} == {(2_000_000, "08:00:00")}


def test_continue_changes_the_columns_at_once_and_merging_loses_none():
    rows, wet = wide_rows(0), ["--value", "wet", "--stats", "ewa"]
    for number, flags in enumerate([[], [], [*wet, *CONTINUE], wet, wet]):
        save(f"in/{number}.csv", rows[10 * number :][:10])
        assert etl_to_table("--late", "reject", *flags) == 0
    found = by_id(table_rows())
    assert [found[r["id"]]["temp_count"] is None for r in rows[:50]] == [False] * 20 + [True] * 30
    assert [found[r["id"]]["wet_ewa"] is None for r in rows[:50]] == [True] * 20 + [False] * 30
    assert batch("in", "expected", *wet, *HALF) == 0
    shutil.rmtree("in")
    os.mkdir("in")
    assert etl_to_table(*wet, *HALF, *REBUILD) == 0
    assert by_id(table_rows()) == by_id(rows_in("expected"))


def test_a_table_as_the_input_is_read_again_only_while_it_has_all_its_rows(capsys):
    write("t", ROWS[:60])
    assert batch("t", "out", "--state", "state", "--valid", "temp=15:25") == 0
    write("t", ROWS[60:])
    assert etl("--valid", "temp=15:25", inputs="t") == 0
    assert etl("--valid", "temp=10:30", *REBUILD, inputs="t") == 0
    assert bits(rows_in()) == batch_of(ROWS, "--valid", "temp=10:30")
    DeltaTable("t").delete("id = 'r3'")
    assert etl(*REBUILD, inputs="t") == 1
    assert "may no longer hold all the rows" in one_error(capsys)
    assert len(rows_in()) == 120
