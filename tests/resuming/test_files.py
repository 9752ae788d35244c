"""What counts as new in a folder."""

import gzip
import io
import os
import random
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ewabeam_jobs.cli import main
from ewabeam_jobs.connectors.files import source as folder
from ewabeam_jobs.connectors.files import watch
from resuming.jobs import HEADER, append, batch_of, bits, etl, lines, readings, rejects, rows_in

ROWS = readings(200)
LOG = Path("in/app.csv")


def rest(path):
    os.utime(path, (1e9, 1e9))


def compress(path, target):
    Path(target).write_bytes(gzip.compress(Path(path).read_bytes()))
    Path(path).unlink()


def copy_and_empty(path, target):
    shutil.copy(path, target)
    Path(path).write_text("")


ROTATIONS = {
    "app.csv.1": os.rename,
    "app.csv.1.gz": compress,
    "app.csv-20240301": copy_and_empty,
    "../elsewhere.csv": os.rename,
}


@pytest.mark.parametrize("name", ROTATIONS)
@pytest.mark.parametrize("run_between", [False, True])
def test_a_rotated_log_is_read_once(name, run_between):
    append(LOG, ROWS[:100])
    assert etl() == 0
    append(LOG, ROWS[100:150])
    if name.startswith(".."):
        assert etl() == 0
    ROTATIONS[name](LOG, f"in/{name}")
    assert not run_between or etl() == 0
    append(LOG, ROWS[150:])
    assert etl() == etl() == 0
    assert bits(rows_in()) == batch_of(ROWS)


@pytest.mark.parametrize("seed", range(3))
def test_a_chain_of_rotations_with_cut_lines(seed):
    chance = random.Random(seed)
    for start in range(0, 200, 40):
        for age in (3, 2, 1):
            if Path(f"{LOG}.{age}.gz").exists():
                os.rename(f"{LOG}.{age}.gz", f"{LOG}.{age + 1}.gz")
        if Path(f"{LOG}.0").exists():
            compress(f"{LOG}.0", f"{LOG}.1.gz")
        if LOG.exists():
            os.rename(LOG, f"{LOG}.0")
        text = HEADER + lines(ROWS[start : start + 40])
        for end in (*sorted(chance.sample(range(len(text)), 2)), None):
            LOG.write_text(text[:end])
            assert chance.random() < 0.4 or etl() == 0
    assert etl() == 0
    assert bits(rows_in()) == batch_of(ROWS)
    assert rejects() == []


def test_a_rotated_copy_that_lacks_the_last_rows_read_is_not_read_again():
    append(LOG, ROWS[:100])
    shutil.copy(LOG, "copy")
    append(LOG, ROWS[100:110])
    assert etl() == 0
    os.rename("copy", f"{LOG}.1")
    LOG.write_text(HEADER + lines(ROWS[110:]))
    assert etl() == 0
    assert bits(rows_in()) == batch_of(ROWS)


def test_a_log_that_rotates_while_it_is_read(monkeypatch):
    append(LOG, ROWS[:50])
    assert etl() == 0
    append(LOG, ROWS[50:100])
    read_files = folder.read_files

    def rotate_first(*arguments):
        if not Path(f"{LOG}.1").exists():
            os.rename(LOG, f"{LOG}.1")
            append(LOG, ROWS[100:])
        return read_files(*arguments)

    monkeypatch.setattr(folder, "read_files", rotate_first)
    assert etl() == 0
    assert bits(rows_in()) == batch_of(ROWS)
    assert rejects() == []


def test_a_last_line_waits_until_it_ends_or_rests():
    text = HEADER + lines(ROWS[:3])
    LOG.write_text(text[:-3])
    assert etl() == 0 and len(rows_in()) == 2
    LOG.write_text(text[:-1])
    assert etl() == 0 and len(rows_in()) == 2
    assert etl("--settle", "0") == 0 and len(rows_in()) == 3
    LOG.write_text(text + lines(ROWS[3:6]))
    assert etl() == 0
    assert bits(rows_in()) == batch_of(ROWS[:6])
    assert rejects() == []


def packed(form):
    if form == "csv.gz":
        return gzip.compress((HEADER + lines(ROWS[100:])).encode())
    if form == "csv":
        return (HEADER + lines(ROWS[100:])).encode("utf-16")
    pq.write_table(pa.Table.from_pylist(ROWS[100:]), file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize("form", ["csv.gz", "parquet", "csv"])
def test_a_half_written_file_waits(form):
    append(LOG, ROWS[:100])
    for end in (0, 3, len(packed(form)) // 2 + 1):
        Path(f"in/b.{form}").write_bytes(packed(form)[:end])
        assert etl() == 0 and len(rows_in()) == 100
    Path(f"in/b.{form}").write_bytes(packed(form))
    assert etl() == 0
    assert bits(rows_in()) == batch_of(ROWS)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("b.parquet", packed("parquet")[:-20]),
        ("b.csv.gz", packed("csv.gz")[:-20]),
        ("b.csv", b"when,what\n2024-01-01,1\n2024-01-02,2\n"),
    ],
    ids=["cut parquet", "cut gzip", "other columns"],
)
def test_a_broken_file_is_named_and_holds_up_no_other(name, content, capsys):
    append(LOG, ROWS[:100])
    assert etl() == 0
    Path("in", name).write_bytes(content)
    rest(f"in/{name}")
    append("in/c.csv", ROWS[100:])
    assert etl() == 1
    assert name in capsys.readouterr().err.splitlines()[-1]
    assert bits(rows_in()) == batch_of(ROWS)


@pytest.mark.parametrize("line", [0, 49, 99])
@pytest.mark.parametrize("grows", [False, True])
def test_a_changed_reading_is_found_anywhere_in_a_long_log(line, grows, monkeypatch):
    monkeypatch.setattr(watch, "_ALWAYS_COMPARED_BYTES", 0)
    rows = [r | {"temp": 1.25} for r in ROWS[: 110 if grows else 100]]
    append(LOG, rows[:100])
    assert etl() == 0
    rows[line]["temp"] = 7.25
    LOG.write_text(HEADER + lines(rows))
    assert etl() == 0
    assert bits(rows_in()) == batch_of(rows)


def test_touched_hidden_and_temporary_files_add_nothing():
    append(LOG, ROWS[:100])
    assert etl() == 0
    rest(LOG)
    for name in (".b.csv", "b.csv.tmp", "b.csv.part"):
        append(f"in/{name}", ROWS[100:])
    assert etl() == 0 and len(rows_in()) == 100
    os.rename("in/b.csv.part", "in/b.csv")
    assert etl() == 0
    assert bits(rows_in()) == batch_of(ROWS)


def test_equal_content_under_another_sensors_name_is_new():
    for name in ("pump", "fan"):
        Path(f"in/{name}.csv").write_text("ts,temp\n2024-01-01T00:00:00,1.5\n")
        os.utime(f"in/{name}.csv", (1e9 + len(name), 1e9 + len(name)))
        assert main(["etl", "in", "-o", "out", "--state", "state", "--key-from-file"]) == 0
        Path(f"in/{name}.csv").unlink()
    assert [r["file"] for r in rows_in()] == ["pump", "fan"]


def test_the_jobs_own_files_in_the_input_folder_are_not_input():
    for piece in (ROWS[:100], ROWS[100:]):
        append("data.csv", piece)
        assert etl("--summary", "summary.json", inputs=".") == 0
    assert bits(rows_in()) == batch_of(ROWS)


def test_rejects_of_appended_rows_have_their_line_and_come_once():
    append(LOG, ROWS[:100])
    assert etl() == 0
    with LOG.open("a") as file:
        file.write("broken\n")
    assert etl() == etl() == 0
    assert [(r["line"], r["raw"]) for r in rejects()] == [(102, "broken")]


def test_strict_fails_and_commits_nothing():
    LOG.write_text(HEADER + lines(ROWS) + "broken\n")
    assert etl("--strict") == 1
    assert rows_in() == rejects() == []
    assert etl() == 0
    assert len(rows_in()) == 200
