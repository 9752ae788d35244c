"""Rows that several files hold count once, in batch and etl alike."""

import bz2
import gzip
import json
import os
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ewabeam.core import ordering
from ewabeam_jobs.cli import main
from ewabeam_jobs.formats import limits
from resuming.jobs import COLUMNS, HEADER, batch_of, bits, lines, readings, rejects, row, rows_in

ROWS = readings(200)
TIED = readings(200, ties=True, keys=3)


def write(name, rows, header=HEADER):
    path = Path("in", name)
    path.parent.mkdir(exist_ok=True)
    path.write_text(header + lines(rows))


def mended(rows, *numbers):
    return [r | {"temp": 99.5} if r["id"] in [f"r{n}" for n in numbers] else r for r in rows]


class Job:
    """`step` stands for a run between two changes of the input, which only etl has."""

    def __init__(self, command, between):
        self.command, self.between = command, between
        self.counts = dict.fromkeys(("read", "written", "rejected", "duplicates"), 0)

    def run(self, *flags, columns=COLUMNS):
        state = ["--state", "state"] * (self.command == "etl")
        words = [self.command, "in", "-o", "out", "--summary", "summary.json", *state]
        status = main([*words, *columns, *flags])
        summary = json.loads(Path("summary.json").read_text())
        self.counts = {name: count + summary[name] for name, count in self.counts.items()}
        return status

    def step(self, *flags, **columns):
        assert not self.between or self.run(*flags, **columns) == 0

    def gives(self, rows, duplicates):
        assert self.run() == 0
        assert bits(rows_in()) == batch_of(rows)
        read = len(rows) + duplicates
        assert list(self.counts.values()) == [read, len(rows), 0, duplicates]
        return True


@pytest.fixture(params=["batch", "etl at the end", "etl after each step"])
def job(request):
    return Job(request.param.split()[0], "each" in request.param)


COPIERS = {
    "a.csv.bak": shutil.copy,
    "linked.csv": os.link,
    "0.csv.gz": lambda a, b: Path(b).write_bytes(gzip.compress(Path(a).read_bytes())),
    "z.csv.bz2": lambda a, b: Path(b).write_bytes(bz2.compress(Path(a).read_bytes())),
}


@pytest.mark.parametrize("name", COPIERS)
@pytest.mark.parametrize("rows", [ROWS[:1], TIED], ids=len)
def test_a_copy_counts_once(job, name, rows):
    write("a.csv", rows)
    job.step()
    COPIERS[name]("in/a.csv", f"in/{name}")
    assert job.gives(rows, duplicates=len(rows))


def test_a_copy_of_a_table_counts_once(job):
    pq.write_table(pa.Table.from_pylist(TIED[:8]), "in/a.parquet")
    job.step()
    shutil.copy("in/a.parquet", "in/b.parquet")
    assert job.gives(TIED[:8], duplicates=8)


def test_a_backup_of_a_log_with_no_time_that_grew_since(job):
    columns = [*COLUMNS[:4], "--no-time"]
    write("a.csv", ROWS[:100])
    job.step(columns=columns)
    write("a.csv", ROWS)
    write("a.csv.bak", ROWS[:150])
    assert job.run(columns=columns) == 0
    assert bits(rows_in()) == batch_of(ROWS)


@pytest.mark.parametrize(
    ("names", "flags"),
    [
        (["site=a/x.csv", "site=b/x.csv"], []),
        (["pump.csv", "fan.csv"], ["--key-from-file"]),
        (["a.csv", "b.csv"], ["--duplicates", "all"]),
    ],
)
def test_equal_content_of_another_series_is_no_copy(job, names, flags):
    for name in names:
        write(name, ROWS)
        job.step(*flags)
    assert job.run(*flags) == 0
    assert len(rows_in()) == 400


@pytest.mark.parametrize("rows", [ROWS, TIED], ids=["plain", "tied"])
@pytest.mark.parametrize("names", ["abc", "cab"])
def test_overlapping_exports_count_once(job, rows, names):
    for name, (start, end) in zip(names, [(0, 99), (50, 150), (123, 200)], strict=True):
        job.step() if start else None
        write(f"{name}.csv", rows[start:end])
    assert job.gives(rows, duplicates=49 + 27)


def test_a_key_with_one_row_in_the_overlap_counts_once_too(job, monkeypatch):
    monkeypatch.setattr(ordering, "RUN_BYTES", 500)
    monkeypatch.setattr(limits, "BATCH_ROWS", 16)
    rows = [row(n, n, f"s{n}" if n < 90 else "steady", n / 7) for n in range(120)]
    write("a.csv", rows[:100])
    job.step()
    write("b.csv", rows[:20:-1])
    assert job.gives(rows, duplicates=79)


def test_one_shared_time_is_a_tie(job):
    rows = [row(0, 0, "s", 1.0), row(1, 1, "s", 2.0), row(2, 1, "s", 2.0), row(3, 2, "s", 3.0)]
    write("app.csv.1", rows[:2])
    job.step()
    write("app.csv", rows[2:])
    assert job.gives(rows, duplicates=0)


def test_files_that_each_hold_some_of_a_seconds_rows_all_count(job):
    rows = readings(1200, ties=True, keys=2)
    write("a.csv", rows[::2])
    job.step()
    write("b.csv", rows[1::2])
    assert job.gives(rows[::2] + rows[1::2], duplicates=0)


@pytest.mark.parametrize("choice", ["first", "last", "all"])
def test_other_readings_in_an_overlap_are_named_and_the_advice_works(job, choice, capsys):
    write("a.csv", ROWS[:100])
    job.step()
    again = [r | {"id": f"{r['id']}b"} for r in mended(ROWS[50:150], 70)]
    write("b.csv", again)
    assert job.run() == 1
    said = capsys.readouterr().err.splitlines()[-1]
    assert "a.csv and " in said and "b.csv" in said and "--duplicates first|last|all" in said
    assert job.run("--duplicates", choice) == 0
    rows = {"first": ROWS[:100] + again[50:], "last": ROWS[:50] + again, "all": ROWS[:100] + again}
    assert bits(rows_in()) == batch_of(rows[choice])
    assert rejects() == []


@pytest.mark.parametrize(("flag", "last_count"), [("--key-from-file", 9), ("--no-key", 18)])
def test_a_file_for_each_sensor_is_told_from_an_overlap(job, flag, last_count, capsys):
    for name, offset in (("pump", 0), ("fan", 50)):
        rows = [{"ts": row(n, n, "", 0)["ts"], "temp": n + offset} for n in range(9)]
        write(f"{name}.csv", rows, "ts,temp\n")
    assert job.run(columns=[]) != 0
    assert "--key-from-file" in capsys.readouterr().err
    assert job.run(flag, columns=[]) == 0
    assert len(rows_in()) == 18 and rows_in()[-1]["temp_count"] == last_count


def test_last_keeps_the_last_row_wherever_the_batches_are_cut(job, monkeypatch):
    monkeypatch.setattr(ordering, "RUN_BYTES", 500)
    monkeypatch.setattr(limits, "BATCH_ROWS", 7)
    write("a.csv", TIED[:99])
    job.step("--duplicates", "last")
    write("a.csv", TIED)
    assert job.run("--duplicates", "last") == 0
    last = {(r["ts"], r["sensor"]): r for r in TIED}
    assert bits(rows_in()) == batch_of(list(last.values()))
