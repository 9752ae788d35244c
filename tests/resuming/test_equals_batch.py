"""However the rows are split into files, appends and runs, the bits are those of one batch job."""

import random
import shutil
from itertools import pairwise
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ewabeam_jobs.cli import main
from ewabeam_jobs.connectors.files import sink as folder_sink
from ewabeam_jobs.connectors.files import source as folder_source
from ewabeam_jobs.formats import limits
from ewabeam_jobs.local import attempt
from resuming.jobs import (
    COLUMNS,
    HEADER,
    append,
    batch_of,
    batch_of_files,
    bits,
    etl,
    lines,
    messages,
    readings,
    rejects,
    row,
    rows_in,
    stream_stdin,
)

AVERAGES = [
    [],
    ["--halflife", "20s", "--beta", "0.5", "--stats", "ewa,std,zscore,mean"],
    ["--stats", "ewa,sma,count", "--window", "4", "--duplicates", "first"],
    ["--start", "first", "--decay-missing", "--min-count", "3"],
]


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(folder_sink, "FULL_ROWS", 25)


@pytest.mark.parametrize("seed", range(12))
def test_random_splits_with_late_files_and_ties(seed, monkeypatch, small_parts):
    if seed % 3 == 0:  # as for a large backlog: folded unsorted at first, in several runs
        monkeypatch.setattr(folder_source, "_LARGE_BYTES", 0)
        monkeypatch.setattr(limits, "BATCH_ROWS", 64)
        monkeypatch.setattr(attempt, "RUN_ROWS", 1)
        monkeypatch.setattr(attempt, "_RUN_ROWS_PER_KEY", 0)
    chance, flags = random.Random(seed), AVERAGES[seed % len(AVERAGES)]
    rows = readings(300, seed, ties=True)
    cuts = [0, *sorted(chance.sample(range(1, 300), 14)), 300]
    pieces = [rows[start:end] for start, end in pairwise(cuts)]
    for _ in range(4):
        pieces.insert(chance.randrange(len(pieces)), pieces.pop(chance.randrange(len(pieces))))
    for piece in pieces:
        if chance.random() < 0.2:
            chance.shuffle(piece)
        append(f"in/{chance.choice('abcdef')}.csv", piece)
        if chance.random() < 0.6:
            assert etl(*flags) == 0
    assert etl(*flags) == 0
    assert bits(rows_in()) == batch_of_files("in", *flags)
    assert rejects() == []


def test_the_folder_is_one_table_with_pandas_averages(small_parts):
    rows = readings(120)
    for number in (0, 2, 3, 1):
        table = pa.Table.from_pylist(rows[30 * number : 30 * number + 30])
        pq.write_table(table, f"in/{number}.parquet")
        assert etl() == 0
    found = pd.read_parquet("out").sort_values("ts")
    expected = found.groupby("sensor", observed=True)["temp"].transform(
        lambda x: x.ewm(alpha=0.1, ignore_na=True).mean()
    )
    assert found["temp_ewa"].to_list() == pytest.approx(expected.to_list(), nan_ok=True)
    assert len(found) == len(pl.read_parquet("out")) == 120


def test_a_late_row_rewrites_only_the_parts_from_its_time_on(small_parts, capsys):
    rows = readings(120)
    late = rows.pop(100)
    for start in range(0, 120, 30):
        append("in/a.csv", rows[start : start + 30])
        assert etl() == 0
    before = {part: part.read_bytes() for part in Path("out").iterdir()}
    append("in/b.csv", [late])
    assert etl() == 0
    assert [part.read_bytes() == old for part, old in sorted(before.items())] == [1, 1, 1, 0]
    assert "1 rows read, 1 written, 0 rejected" in capsys.readouterr().err
    assert bits(rows_in()) == batch_of_files("in")


def test_refold_needs_neither_the_inputs_nor_the_oldest_parts(small_parts):
    rows = readings(120)
    late, too_old = rows[70], row("old", 3, rows[20]["sensor"], 1.5)
    for start in range(0, 120, 30):
        append(f"in/{start}.csv", [r for r in rows[start : start + 30] if r is not late])
        assert etl() == 0
        Path(f"in/{start}.csv").unlink()
    min(Path("out").iterdir()).unlink()
    append("in/late.csv", [late, too_old])
    assert etl() == 0
    assert bits(rows_in()) == dict(list(batch_of(rows).items())[30:])
    [reject] = rejects()
    assert (reject["source"], reject["line"]) == ("in/late.csv", 3)
    assert "history" in reject["reason"] and '"rold"' in reject["raw"]


@pytest.mark.parametrize("form", ["parquet", "csv", "jsonl"])
def test_late_reject_lists_the_row_and_extends_one_part(form):
    rows = readings(60)
    late = rows.pop(10)
    for piece in (rows[:30], [late], rows[30:]):
        append("in/a.csv", piece)
        assert etl("--late", "reject", "--format", form) == 0
    assert bits(rows_in()) == batch_of(rows)
    assert [(reject["line"], "late" in reject["reason"]) for reject in rejects()] == [(32, True)]
    assert len(list(Path("out").iterdir())) == 1


def test_batch_hands_over_to_etl_in_the_same_folder():
    rows = readings(90)
    append("in/a.csv", rows[:30])
    assert main(["batch", "in", "-o", "out", "--state", "state", *COLUMNS]) == 0
    append("in/a.csv", rows[60:])
    assert etl() == 0
    append("in/b.csv", rows[30:60])
    assert etl() == 0
    assert bits(rows_in()) == batch_of(rows)


@pytest.mark.parametrize("flags", AVERAGES)
def test_batch_hands_over_to_streams_of_csv_and_json(flags):
    rows = readings(90)
    append("in/a.csv", rows[:30])
    assert main(["batch", "in", "-o", "first", "--state", "state", *COLUMNS, *flags]) == 0
    assert stream_stdin(HEADER + lines(rows[30:60]), "-o", "out", *flags) == 0
    assert stream_stdin(b"\n".join(messages(rows[60:])), "-o", "out", *flags) == 0
    assert bits(rows_in("first") + rows_in()) == batch_of(rows, *flags)


def test_with_no_time_the_order_of_arrival_counts():
    rows = readings(60)
    for start in (0, 20, 40):
        append("in/a.csv", [{**r, "ts": "x"} for r in rows[start : start + 20]])
        assert main(["etl", "in", "-o", "out", "--state", "state", *COLUMNS[:4], "--no-time"]) == 0
    assert bits(rows_in()) == batch_of(rows)


def test_state_input_and_output_can_move_together(monkeypatch):
    rows = readings(60)
    append("in/a.csv", rows[:10] + rows[20:40])
    assert etl() == 0
    monkeypatch.chdir(shutil.copytree(".", "../moved"))
    append("in/a.csv", rows[10:20] + rows[40:])
    assert etl() == 0
    assert bits(rows_in()) == batch_of(rows)


def test_a_part_that_grows_row_by_row_closes_late_enough_for_a_week():
    rows = rewritten = 0
    while rows < folder_sink.FULL_ROWS and rewritten < folder_sink.FULL_REWRITES:
        rows += 1
        rewritten += rows
    assert 7 * 86400 / rows < 1000


def test_a_part_closes_after_its_share_of_rewrites(monkeypatch):
    monkeypatch.setattr(folder_sink, "FULL_REWRITES", 1 + 2 + 3)
    for reading in readings(7):
        append("in/a.csv", [reading])
        assert etl() == 0
    assert [pq.read_metadata(part).num_rows for part in sorted(Path("out").iterdir())] == [3, 3, 1]
