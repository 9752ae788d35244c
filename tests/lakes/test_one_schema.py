"""One folder has one schema through any hand-over, and a Delta table takes new columns in."""

import datetime as dt
import json
import time
from decimal import Decimal
from pathlib import Path

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lakes.tables import DELTA, batch, etl_to_table, one_error, read, table_rows, write
from resuming.jobs import (
    EPOCH,
    append,
    batch_of,
    bits,
    contents,
    etl,
    readings,
    rejects,
    row,
    rows_in,
    stream_stdin,
    streaming,
)

ROWS = [r | {"sensor": int(r["sensor"][1])} for r in readings(120)]
EXTRAS = {"site": "north", "level": 3, "price": "1.50", "since": "2020-01-02", "ok": True}


def backfill(*flags, unit="ms"):
    """From partitioned Parquet, in types that no text would be given."""
    table = pa.Table.from_pylist([r | EXTRAS for r in ROWS[:60]])
    kinds = {"ts": pa.timestamp(unit, "UTC"), "sensor": pa.int32(), "level": pa.int16()}
    kinds |= {"price": pa.decimal128(6, 2), "since": pa.date32()}
    schema = pa.schema((f.name, kinds.get(f.name, f.type)) for f in table.schema)
    pq.write_to_dataset(table.cast(schema), "history", ["site"])
    assert batch("history", "out", "--state", "state", *flags) == 0


def later_rows():
    """In another order of fields. The first lack some, and the last have one more."""
    rows = [dict(reversed(r.items())) for r in ROWS[60:]]
    return rows[:30] + [r | EXTRAS | {"rssi": -70} for r in rows[30:]]


def json_lines(rows):
    return "".join(json.dumps(r) + "\n" for r in rows)


def summary():
    return json.loads(Path("summary.json").read_text())


def check_one_table():
    assert len({pq.read_schema(part) for part in Path("out").glob("*.parquet")}) == 1
    assert len(list(Path("out").glob("*.parquet"))) > 1
    expected = batch_of(ROWS)
    for table in (
        pa.Table.from_pandas(pd.read_parquet("out")),
        pl.read_parquet("out/*.parquet").to_arrow(),
        pa.table(duckdb.sql("select * from 'out/*.parquet'")),
    ):
        assert bits(table.drop_columns("ts").to_pylist()) == expected
    last = max(rows_in(), key=lambda r: r["ts"])
    assert last["ts"] == dt.datetime.fromtimestamp(EPOCH + 119, dt.UTC)
    assert (last["site"], last["level"], last["ok"]) == ("north", 3, True)
    assert (last["price"], last["since"]) == (Decimal("1.50"), dt.date(2020, 1, 2))
    assert summary()["ignored_columns"] == ["rssi"]


@pytest.mark.parametrize("unit", ["s", "ns"])
def test_a_pipe_goes_on_in_a_backfill_s_folder(unit, capsys):
    backfill(unit=unit)
    for rows in later_rows()[:30], later_rows()[30:]:
        assert stream_stdin(json_lines(rows), "-o", "out", "--summary", "summary.json") == 0
    assert capsys.readouterr().err.count("no column for 'rssi'") == 1
    check_one_table()


def test_other_files_go_on_in_it_and_refold():
    backfill()
    rows = later_rows()
    Path("in/b.jsonl").write_text(json_lines(rows[10:30]))
    assert etl("--keep", "id") == 0
    pd.DataFrame(rows[30:]).to_csv("in/c.csv", index=False)
    Path("in/a.jsonl").write_text(json_lines(rows[:10]))
    assert etl("--summary", "summary.json") == 0
    check_one_table()


def test_kafka_goes_on_in_it(kafka):
    backfill()
    topic, rows = kafka.topic(), later_rows()
    with streaming(kafka.url(topic), "--wait", "0", "--summary", "summary.json") as stream:
        for count, some in (90, rows[:30]), (120, rows[30:]):
            kafka.send(topic, [json.dumps(r).encode() for r in some])
            stream.until_rows(count)
        stream.stop()
    assert "no column for 'rssi'" in stream.log
    check_one_table()


@pytest.mark.parametrize("form", ["csv", "jsonl"])
def test_a_folder_of_text_keeps_its_columns_too(form):
    backfill("--format", form)
    assert stream_stdin(json_lines(later_rows()), "-o", "out", "--format", form) == 0
    table = getattr(pl, "read_csv" if form == "csv" else "read_ndjson")(f"out/*.{form}")
    assert bits(table.to_dicts()) == batch_of(ROWS)
    assert "rssi" not in table.columns and table["ts"].str.len_bytes().n_unique() == 1


def test_a_cell_that_does_not_fit_the_folder_s_type_costs_only_itself():
    backfill()
    rows = [r | EXTRAS for r in ROWS[60:]]
    rows[3]["level"], rows[5]["since"], rows[7]["price"], rows[9]["level"] = "low", "?", "-", 10**6
    assert stream_stdin(json_lines(rows), "-o", "out") == 0
    assert bits(rows_in()) == batch_of(ROWS)
    assert [r["line"] for r in rejects()] == [4, 6, 8, 10]
    assert sum(r["level"] == 3 for r in rows_in()) == 118


@pytest.mark.parametrize("later", ["text", "seconds"])
def test_later_times_count_what_the_folder_s_count(later):
    in_ms = [r | {"ts": (EPOCH + number) * 1000} for number, r in enumerate(ROWS)]
    pq.write_table(pa.Table.from_pylist(in_ms[:60]), "history.parquet")
    assert batch("history.parquet", "out", "--state", "state") == 0
    rows = ROWS if later == "text" else [r | {"ts": r["ts"] // 1000} for r in in_ms]
    for some, flags in (rows[60:80], []), (rows[80:100], ["--keep", "id"]):
        assert stream_stdin(json_lines(some), "-o", "out", *flags) == 0
    flags = ["--keep", "id", "--halflife", "1m"]
    assert stream_stdin(json_lines(rows[100:]), "-o", "out", *flags, "--on-change=rebuild") == 0
    assert sorted(r["ts"] for r in rows_in()) == [r["ts"] for r in in_ms]
    assert bits(rows_in()) == batch_of(ROWS, *flags)


def test_json_fills_a_folder_s_objects_and_lists():
    nested = {"m": {"level": 3, "at": {"site": "north"}, "bins": [1, 2]}, "tags": ["a"]}
    pq.write_table(pa.Table.from_pylist([r | nested for r in ROWS[:60]]), "history.parquet")
    assert batch("history.parquet", "out", "--state", "state") == 0
    rows = [r | nested for r in ROWS[60:110]] + ROWS[110:]
    rows[0]["tags"], rows[1]["m"] = "none", {"level": 2.5}
    assert stream_stdin(json_lines(rows), "-o", "out", "--summary", "summary.json") == 0
    assert bits(pl.read_parquet("out/*.parquet").to_dicts()) == batch_of(ROWS)
    for name, cell in nested.items():
        cells = [r[name] for r in rows_in()]
        assert (cells.count(cell), cells.count(None)) == (109, 11)
    assert ([r["line"] for r in rejects()], summary()["ignored_columns"]) == ([1, 2], [])


def test_a_column_that_cannot_be_joined_is_named(capsys):
    backfill()
    before = contents("out")
    assert stream_stdin(json_lines(r | {"since": 5} for r in ROWS[60:]), "-o", "out") == 1
    assert "'since' holds int64 in these rows, but date32" in one_error(capsys)
    assert contents("out") == before


def test_a_new_folder_takes_the_later_column():
    append("in/a.csv", ROWS[:60])
    assert etl() == 0
    for output, rows in ("out", ROWS[60:90]), ("new", ROWS[90:]):
        pd.DataFrame(rows).assign(note="x").to_csv(f"in/{output}.csv", index=False)
        assert etl("--summary", "summary.json", output=output) == 0
        assert summary()["ignored_columns"] == ["note"] * (output == "out")
    assert {r["note"] for r in rows_in("new")} == {"x"}
    assert bits(rows_in() + rows_in("new")) == batch_of(ROWS)


@pytest.mark.parametrize("source", ["csv", "jsonl", "delta"])
def test_a_table_adds_a_column_at_once_and_refolds_with_it(source):
    def add(name, rows):
        if source == "delta":
            write("t", rows, schema_mode="merge")
        elif source == "csv":
            pd.DataFrame(rows).to_csv(f"in/{name}.csv", index=False)
        else:
            Path(f"in/{name}.jsonl").write_text(json_lines(rows))
        assert (
            etl_to_table("--summary", "summary.json", inputs="t" if source == "delta" else "in")
            == 0
        )

    add("a", ROWS[:40])
    add("c", [r | {"note": "x", "temp_ewa": 1.0} for r in ROWS[80:]])
    assert summary()["ignored_columns"] == ["temp_ewa"]
    add("b", ROWS[40:80])
    assert bits(table_rows()) == batch_of(ROWS)
    assert {r["id"] for r in table_rows() if r["note"]} == {r["id"] for r in ROWS[80:]}


def test_a_table_adds_a_pipe_s_fields_while_rows_wait():
    rows = [row(n, int(time.time()) - EPOCH - 9 + n, "a", n) for n in range(3)]
    rows.append(row(3, int(time.time()) - EPOCH + 1800, "b", 1))  # it waits for its time
    flags = ("-o", "out", *DELTA)
    assert stream_stdin(json_lines([rows[0], rows[3]]), *flags) == 0
    assert (
        stream_stdin(json_lines([rows[1], rows[2] | {"rssi": -70, "a": {"b": "c"}}]), *flags) == 0
    )
    assert read().schema.field("rssi").type == pa.int64()
    found = {r["id"]: (r["rssi"], r["a.b"]) for r in table_rows()}
    assert found == {"r0": (None, None), "r1": (None, None), "r2": (-70, "c")}


def test_a_table_adds_a_message_s_fields_while_rows_wait(kafka):
    backfill(*DELTA)
    topic, rows = kafka.topic(), later_rows()
    for count, some, wait in (90, rows[:30], "1h"), (120, rows[30:], "0"):
        kafka.send(topic, [json.dumps(r).encode() for r in some])
        with streaming(kafka.url(topic), *DELTA, "--wait", wait) as stream:
            if wait == "0":
                stream.until(lambda count=count: len(table_rows()) == count)
            else:
                stream.until_said("key 'sensor'")
            stream.stop()
    assert bits(table_rows()) == batch_of(ROWS)
    assert [r["rssi"] for r in table_rows()].count(-70) == 30
