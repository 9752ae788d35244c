import csv
import io
import json
import math
import os
import pty
import resource
import subprocess
import sys
import termios
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ewabeam import smooth
from ewabeam.core import ordering
from ewabeam_jobs.cli import main
from ewabeam_jobs.connectors.files import output
from reference import ALL_STATS, random_splits, random_table, shuffled

FLAGS = ["--key", "sensor", "--value", "temp"]
COLUMNS = {"key": "sensor", "value": "temp", "time": "ts"}
COMMAND = [sys.executable, "-m", "ewabeam_jobs"]


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pq.write_table(table := random_table(0, rows=3000), "in.parquet")
    return table


def batch(*arguments):
    return main(["batch", *arguments])


def test_ordered_input_keeps_its_rows_and_gives_the_bits_of_smooth(table, capsys):
    flags = ["--stats", ALL_STATS, "--window", "5", "--beta", "0.9", "--halflife", "10min"]
    assert batch("in.parquet", *FLAGS, *flags, "-o", "out.parquet") == 0
    expected = smooth(table, **COLUMNS, stats=ALL_STATS, window=5, beta=0.9, halflife="10min")
    assert pq.read_table("out.parquet").equals(expected)
    assert "3,000 rows read, 3,000 written, 0 rejected, 0 tied" in capsys.readouterr().err
    assert sorted(os.listdir()) == ["in.parquet", "out.parquet"]


@pytest.mark.parametrize("run_bytes", [10_000, 10**9])
@pytest.mark.parametrize("duplicates", ["all", "first"])
def test_shuffled_files_with_ties_go_by_time_then_source_order(monkeypatch, run_bytes, duplicates):
    monkeypatch.setattr(ordering, "RUN_BYTES", run_bytes)
    table = shuffled(random_table(1, rows=150_000, ties=True), 1)
    os.mkdir("many")
    for number, piece in enumerate(random_splits(table, 1)):
        pq.write_table(piece, f"many/{number}.parquet")
    assert batch("many", *FLAGS, "--duplicates", duplicates, "-o", "out.parquet") == 0
    expected = smooth(table.sort_by("ts"), **COLUMNS, duplicates=duplicates)
    assert pq.read_table("out.parquet").equals(expected)


def test_a_folder_opens_as_one_table_and_is_replaced_whole(table, monkeypatch):
    monkeypatch.setattr(output, "_PART_ROWS", 1)
    pq.write_table(big := random_table(3, rows=600_000), "big.parquet", row_group_size=300_000)
    assert batch("big.parquet", *FLAGS, "-o", "out") == 0
    assert len(os.listdir("out")) > 2
    expected = smooth(big, **COLUMNS)["temp_ewa"]
    for read in (pd.read_parquet, pl.read_parquet, pq.read_table):
        np.testing.assert_array_equal(read("out")["temp_ewa"].to_numpy(), expected)
    assert batch("in.parquet", *FLAGS, "-o", "out") == 0
    assert len(pq.read_table("out")) == len(table)


def test_floats_in_text_read_back_to_the_same_bits(capsys):
    floats = np.random.default_rng(0).integers(0, 2**64, 100_000, np.uint64).view(np.float64)
    floats = floats[np.isfinite(floats)]
    pq.write_table(pa.table({"x": floats}), "in.parquet")
    assert (
        batch("in.parquet", "--no-time", "-o", "out.jsonl") == batch("in.parquet", "--no-time") == 0
    )
    expected = smooth(pa.table({"x": floats})).to_pylist()
    with open("out.jsonl") as lines:
        assert list(map(json.loads, lines)) == expected
    rows = csv.DictReader(io.StringIO(capsys.readouterr().out))
    assert [{name: float(cell) for name, cell in row.items()} for row in rows] == expected


ODD = {
    "=note": ['a,"b"\nc', "=1+1", "-21", "-a", None, "@x\\", "é"],
    "x": [1, 2, 3, 4, 5, 6, 7],
    "f": [math.inf, -math.inf, math.nan, None, 1e-7, 0.0, 1e22],
    "flag": [True, False, None, True, True, True, True],
    "day": [date(2025, 1, 2)] * 7,
    "price": [Decimal("-1.50")] * 7,
    "tags": [["a"], [], None, ["b", "c"], [], [], []],
    "blob": [b"\xff"] * 7,
}


def test_odd_cells_in_each_format():
    pq.write_table(pa.table(ODD), "in.parquet")
    for name in ("out.csv", "out.jsonl", "out.parquet"):
        assert batch("in.parquet", "--no-time", "--value", "x", "--stats", "count", "-o", name) == 0
    assert pq.read_table("out.parquet")["tags"].to_pylist() == ODD["tags"]
    with open("out.csv", newline="") as file:
        cells = {name: column for name, *column in zip(*csv.reader(file), strict=True)}
    assert cells["'=note"] == ['a,"b"\nc', "'=1+1", "-21", "'-a", "", "'@x\\", "é"]
    assert cells["f"][:4] == ["inf", "-inf", "NaN", ""]
    assert [cells[name][0] for name in list(ODD)[3:]] == [
        "true",
        "2025-01-02",
        "-1.50",
        '["a"]',
        "/w==",
    ]
    with open("out.jsonl") as lines:
        rows = list(map(json.loads, lines))
    for name in ("=note", "flag", "tags"):
        assert [row[name] for row in rows] == ODD[name]
    assert [row["f"] for row in rows] == [math.inf, -math.inf, None, None, 1e-7, 0.0, 1e22]


DIRTY = "ts,sensor,temp\n" + "".join(f"2025-01-{d:02},a,{d}\n" for d in range(1, 21))
DIRTY += "2025-01-21,a,?0.2\nnever,a,1\n2025-01-22,,1\n"


def test_every_row_is_accounted_for(tmp_path):
    (tmp_path / "in.csv").write_text(DIRTY)
    assert batch("in.csv", *FLAGS, "-o", "out.csv", "--summary", "run.json", "--quiet") == 0
    rejects = [json.loads(line) for line in (tmp_path / "out.csv.rejects.jsonl").open()]
    assert [(reject["line"], reject["raw"]) for reject in rejects] == list(
        enumerate(DIRTY.splitlines(), 1)
    )[-3:]
    summary = json.loads((tmp_path / "run.json").read_text())
    assert [summary[name] for name in ("status", "read", "written", "rejected")] == [
        "done",
        23,
        21,
        3,
    ]
    assert batch("in.parquet", *FLAGS, "-o", "out.csv") == 0
    assert not (tmp_path / "out.csv.rejects.jsonl").exists()


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["in.parquet", "--beta", "1"], 2, "beta=1 is out of range"),
        (["in.parquet", "--key", "sensr"], 2, "did you mean 'sensor'"),
        (["in.parquet", "--vale", "temp"], 2, "did you mean '--value'"),
        (["in.parquet", "--format", "csv"], 2, "does not fit"),
        (["in.parquet", *FLAGS, "--rejects", "in.parquet"], 2, "would replace the input"),
        (["in.parquet", *FLAGS, "-o", "in.parquet"], 2, "would replace the input"),
        (["in.parquet", *FLAGS, "-o", "photos"], 2, "holds cat.png"),
        (["in.parquet", *FLAGS, "-o", "dirty.csv/x.csv"], 1, "cannot write"),
        (["absent.csv"], 1, "absent.csv"),
        (["empty.csv"], 1, "empty.csv"),
        (["cut.parquet"], 1, "cut.parquet"),
        (["in.parquet", "other.parquet", *FLAGS], 1, "other.parquet"),
        (["dirty.csv", *FLAGS, "--strict"], 1, "line 22"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_nothing(
    tmp_path, table, capsys, arguments, status, message
):
    (tmp_path / "out.parquet").write_text("yesterday's")
    (tmp_path / "empty.csv").touch()
    (tmp_path / "dirty.csv").write_text(DIRTY)
    (tmp_path / "cut.parquet").write_bytes((tmp_path / "in.parquet").read_bytes()[:-50])
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos/cat.png").touch()
    pq.write_table(table.drop_columns("temp"), "other.parquet")

    def contents():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    before = contents()
    output = [] if "-o" in arguments else ["-o", "out.parquet"]
    assert batch("-q", *output, *arguments) == status
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert contents() == before


@pytest.mark.parametrize("name", ["out.parquet", "out.csv", "out"])
def test_no_room_to_write(name):
    done = subprocess.run(
        [*COMMAND, "batch", "in.parquet", *FLAGS, "-q", "-o", name],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)),
        capture_output=True,
        text=True,
    )
    (line,) = done.stderr.splitlines()
    assert (done.returncode, line.endswith(f"{name}: File too large")) == (1, True)
    assert os.listdir() == ["in.parquet"]


def test_a_closed_pipe_ends_quietly():
    with subprocess.Popen(
        [*COMMAND, "batch", "in.parquet", *FLAGS, "-q"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as job:
        job.stdout.readline()
        job.stdout.close()
        assert (job.stderr.read(), job.wait()) == (b"", 0)


def test_a_bar_is_drawn_on_a_terminal_only(capsys):
    arguments = ["batch", "in.parquet", *FLAGS, "-o", "out.csv"]
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    subprocess.run([*COMMAND, *arguments], stderr=terminal, check=True)
    assert b"% |" in os.read(screen, 65536)
    assert main(arguments) == 0
    assert "%" not in capsys.readouterr().err


@pytest.mark.parametrize(
    "command", [[], ["batch"], ["etl"], ["stream"], ["report"], ["tune"], ["run"]]
)
def test_help_has_examples_and_imports_nothing_heavy(command):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], *command, "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "example" in done.stdout
    assert "apache_beam" not in done.stderr
    assert "numpy" not in done.stderr  # its threads can be limited only before it loads
