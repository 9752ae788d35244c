"""Delta tables that another program writes, as the input."""

import json
import os
from pathlib import Path

import pytest
from deltalake import DeltaTable

from lakes.tables import batch, etl_to_table, one_error, write
from resuming.jobs import append, batch_of, batch_of_files, bits, etl, readings, rows_in, streaming

ROWS = readings(120)


@pytest.mark.parametrize("name", ["lake/t", "lake", "lake/t/*", "lake/t/**/*.parquet"])
def test_only_live_rows_count(name):
    write("lake/t", readings(50, seed=1), partition_by=["sensor"])
    write("lake/t", ROWS, "overwrite")
    DeltaTable("lake/t").delete("id = 'r7'")
    assert batch_of_files(name) == batch_of(ROWS[:7] + ROWS[8:])


def test_one_partition_gives_its_live_rows():
    write("t", readings(50, seed=1), partition_by=["sensor"])
    write("t", ROWS, "overwrite")
    assert batch_of_files("t/sensor=s1") == batch_of([r for r in ROWS if r["sensor"] == "s1"])


def test_partition_values_may_be_any_text():
    names = ["a b", "x/y", "50%", "ä=ö", "c:d+e"]
    rows = [r | {"sensor": names[int(r["sensor"][1])]} for r in ROWS]
    write("t", rows[:60], partition_by=["sensor"])
    assert etl(inputs="t") == 0
    write("t", rows[60:])
    assert etl(inputs="t") == 0
    assert bits(rows_in()) == batch_of(rows)
    assert {r["sensor"] for r in rows_in()} == set(names)


def test_etl_follows_appends_through_compaction_and_vacuum():
    write("t", ROWS[:20])
    assert batch("t", "out", "--state", "state") == 0
    write("t", ROWS[20:40])
    assert etl(inputs="t") == 0
    write("t", ROWS[40:60])
    DeltaTable("t").optimize.compact()
    write("t", ROWS[80:])
    assert etl(inputs="t") == 0
    DeltaTable("t").optimize.compact()
    DeltaTable("t").vacuum(0, dry_run=False, enforce_retention_duration=False)
    write("t", ROWS[60:80])
    assert etl(inputs="t") == etl(inputs="t") == 0
    assert bits(rows_in()) == batch_of(ROWS)


def test_deleting_old_rows_does_no_harm_and_rewriting_them_is_named(capsys):
    write("t", ROWS[:60])
    assert etl(inputs="t") == 0
    DeltaTable("t").delete("id = 'r3'")
    write("t", ROWS[60:])
    assert etl(inputs="t") == 0
    DeltaTable("t").update({"temp": "0"}, predicate="id = 'r5'")
    assert etl(inputs="t") == 1
    assert "version 3 (UPDATE)" in one_error(capsys)
    assert bits(rows_in()) == batch_of(ROWS)


def test_a_stream_follows_the_table_that_another_job_writes():
    append("in/a.csv", ROWS[:60])
    assert etl_to_table("--state", "first", "--stats", "raw", output="t") == 0
    with streaming("t", "--wait", "0") as stream:
        stream.until_rows(60)
        append("in/a.csv", ROWS[60:])
        assert etl_to_table("--state", "first", "--stats", "raw", output="t") == 0
        stream.until_rows(120)
        stream.stop()
    assert bits(rows_in()) == batch_of_files("t")


def test_a_version_that_is_gone_unread_is_named(capsys):
    write("t", ROWS[:40])
    assert etl(inputs="t") == 0
    write("t", ROWS[40:80])
    write("t", ROWS[80:])
    DeltaTable("t").create_checkpoint()
    for number in range(2):
        os.unlink(f"t/_delta_log/{number:020}.json")
    assert etl(inputs="t") == 1
    assert "no longer keeps version 1" in one_error(capsys)


@pytest.mark.parametrize(
    ("mark", "kind"),
    [("metadata/v1.metadata.json", "Iceberg"), (".hoodie/hoodie.properties", "Hudi")],
)
def test_other_tables_are_refused_by_name(mark, kind, capsys):
    append("in/t/data/a.csv", ROWS)
    (file := Path("in/t", mark)).parent.mkdir()
    file.write_text("{}")
    for run in etl, lambda: batch("in/t", "out"):
        assert run() == 1
        assert kind in one_error(capsys)


@pytest.mark.parametrize("follows", [False, True])
def test_rows_that_a_deletion_vector_hides_are_never_averaged(follows, capsys):
    write("t", ROWS[:60], configuration={"delta.enableDeletionVectors": "true"})
    assert not follows or etl(inputs="t") == 0
    write("t", ROWS[60:])
    entry = Path(f"t/_delta_log/{1:020}.json").read_text().splitlines()
    (add,) = (line["add"] for line in map(json.loads, entry) if "add" in line)
    # As Spark deletes a row: the file is added again with a vector, here one of its protocol's.
    vector = {"storageType": "u", "pathOrInlineDv": "ab^-aqEH.-t@S}K{vb[*k^", "offset": 4}
    actions = [
        {"commitInfo": {"operation": "DELETE"}},
        {"remove": {"path": add["path"], "dataChange": True}},
        {"add": add | {"deletionVector": vector | {"sizeInBytes": 40, "cardinality": 6}}},
    ]
    Path(f"t/_delta_log/{2:020}.json").write_text("\n".join(map(json.dumps, actions)))
    assert (etl(inputs="t") if follows else batch("t", "out")) == 1
    assert "deletion vectors" in one_error(capsys)
