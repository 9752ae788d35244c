"""A job whose options change: `--on-change rebuild` and `--on-change continue`."""

import json
import os
import random
import shutil
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ewabeam import Smoother
from ewabeam_jobs.cli import main
from ewabeam_jobs.connectors.files import sink as folder
from ewabeam_jobs.local import attempt
from resuming.jobs import (
    append,
    batch_of,
    bits,
    contents,
    etl,
    messages,
    readings,
    rejects,
    rows_in,
    streaming,
)
from resuming.jobs import stream_stdin as stream
from resuming.test_crashes import before_each_step, restore, snapshot

ROWS = readings(120)
REBUILD, CONTINUE = ["--on-change", "rebuild"], ["--on-change", "continue"]


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(folder, "FULL_ROWS", 25)
    monkeypatch.setattr(attempt, "RUN_ROWS", 25)


def wide_rows(seed, count=150):
    chance = random.Random(seed)
    return [
        row | {"site": chance.choice(["-north", "south"]), "wet": round(chance.uniform(0, 99), 1)}
        for row in readings(count, seed, ties=seed % 2)
    ]


def save(path, rows):
    Path(path).parent.mkdir(exist_ok=True)
    pd.DataFrame(rows).to_csv(path, index=False)


def some_options(chance):
    decay = chance.choice([["--beta", "0.5"], ["--span", "7"], ["--halflife", "20s"], []])
    stats = chance.choice([[], ["--stats", "ewa,std"], ["--stats", "count"]])
    value = chance.choice([["temp"], ["wet"], ["temp", "wet"]])
    key = chance.choice([["sensor"], ["site"], ["sensor", "site"]])
    named = [("--value", name) for name in value] + [("--key", name) for name in key]
    return [*decay, *stats, "--time", "ts", *(word for pair in named for word in pair)]


def averages(place):
    rows = rows_in(place)
    stats = [name for name in rows[0] if name.startswith(("temp_", "wet_"))]
    found = {row["id"]: {n: row[n] and float(row[n]).hex() for n in stats} for row in rows}
    assert len(found) == len(rows)
    return found


@pytest.mark.parametrize("seed", range(12))
def test_random_changes_end_as_a_batch_job_under_the_last_options(seed):
    chance, rows = random.Random(seed), wide_rows(seed)
    form = ["--format", ("parquet", "csv", "jsonl")[seed % 3]]
    for number in range(5):
        if seed % 4:  # the files go, so that only the output has the rows
            shutil.rmtree("in", ignore_errors=True)
        save(f"in/{number}.csv", rows[30 * number : 30 * (number + 1)])
        options = some_options(chance)
        job = "batch" if number == 0 and seed % 5 == 0 else "etl"
        flags = [*options, *form, *REBUILD * (job == "etl")]
        assert main([job, "in", "-o", "out", "--state", "state", *flags]) == 0
    save("all.csv", rows)
    assert main(["batch", "all.csv", "-o", "expected", *options, *form]) == 0
    assert averages("out") == averages("expected")
    assert not rejects()


def test_the_refusal_names_the_flag_and_the_flag_is_needed_once(capsys):
    append("in/a.csv", ROWS[:60])
    assert etl() == 0
    before = contents("out")
    assert etl("--beta", "0.5") != 0
    assert "--on-change rebuild|continue" in capsys.readouterr().err
    assert etl(*REBUILD) == 0
    assert contents("out") == before
    assert etl("--beta", "0.5", *REBUILD) == 0
    assert bits(rows_in()) == batch_of(ROWS[:60], "--beta", "0.5")
    append("in/a.csv", ROWS[60:])
    assert etl("--beta", "0.5") == 0
    assert bits(rows_in()) == batch_of(ROWS, "--beta", "0.5")


def test_late_rows_and_ties_are_refolded_after_a_rebuild():
    rows = readings(120, ties=True)
    append("in/a.csv", rows[:42])
    append("in/c.csv", rows[77:])
    assert etl() == 0
    assert etl("--beta", "0.5", *REBUILD) == 0
    append("in/b.csv", rows[42:77])
    assert etl("--beta", "0.5") == 0
    assert bits(rows_in()) == batch_of(rows, "--beta", "0.5")


@pytest.mark.parametrize("change", [["--beta", "0.5"], ["--valid", "temp=15:25"]])
def test_a_kill_at_each_step_leaves_the_old_or_the_new(change):
    for name, start in zip("abc", (0, 40, 80), strict=True):
        append(f"in/{name}.csv", ROWS[start : start + 40])
        assert etl() == 0
    old, new = batch_of(ROWS), batch_of(ROWS, *change)
    listed = len(rejects("expected.rejects.jsonl"))
    crashes = []
    with before_each_step(lambda: crashes.append(snapshot(len(crashes)))):
        assert etl(*change, *REBUILD) == 0
    left = [bits(rows_in(Path(crash) / "out")) for crash in crashes]
    assert old in left and new in left and all(rows in (old, new) for rows in left)
    for crash in crashes[::2]:
        for leftover in Path().glob(".out.*"):
            shutil.rmtree(leftover)
        restore(crash)
        assert etl(*change, *REBUILD) == 0
        assert bits(rows_in()) == new
        assert len(rejects()) == listed
        assert not os.listdir("state/staging") and not list(Path().glob(".out.*"))


def test_a_kill_between_the_two_renames_is_mended(monkeypatch):
    append("in/a.csv", ROWS)
    assert etl() == 0
    Path("out/_SUCCESS").touch()
    rename = Path.rename

    def dying(path, target):
        if path.name == ".out.rebuilt":
            raise SystemExit
        return rename(path, target)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Path, "rename", dying)
        etl("--beta", "0.5", *REBUILD)
    assert etl("--beta", "0.5") == 0
    assert bits(rows_in()) == batch_of(ROWS, "--beta", "0.5")
    assert Path("out/_SUCCESS").exists()


def test_a_folder_that_is_a_mount_is_rebuilt_in_place(monkeypatch):
    for name, start in zip("abc", (0, 40, 80), strict=True):
        append(f"in/{name}.csv", ROWS[start : start + 40])
        assert etl() == 0
    expected, inode = batch_of(ROWS, "--beta", "0.5"), Path("out").stat().st_ino
    monkeypatch.setattr(attempt, "RUN_ROWS", 1000)
    monkeypatch.setattr(os.path, "ismount", lambda path: Path(path).name == "out")
    assert etl("--beta", "0.5", *REBUILD) == 0
    assert (bits(rows_in()), Path("out").stat().st_ino) == (expected, inode)


def test_a_later_column_is_added_from_the_files(capsys):
    rows = wide_rows(0)
    append("in/a.csv", readings(150)[:70])
    assert etl() == 0
    save("in/b.csv", rows[70:])
    assert etl() == 0
    assert "wet" not in rows_in()[-1]
    assert etl(*REBUILD) == 0
    assert main(["batch", "in", "-o", "expected", "--key", "sensor", "--value", "temp"]) == 0
    assert rows_in() == rows_in("expected")
    assert rows_in()[-1]["wet"] == str(rows[-1]["wet"])


@pytest.mark.parametrize(
    ("harm", "change", "cause"),
    [
        ("part", ["--beta", "0.5"], "000000001.parquet is gone"),
        ("rows", ["--beta", "0.5"], "of the 113 readings"),
        (None, ["--timezone", "Asia/Tokyo"], "the earlier --timezone"),
        (None, ["--key-from-file"], "the earlier --key-from-file"),
    ],
)
def test_a_rebuild_without_what_it_needs_is_refused(harm, change, cause, capsys):
    for name, start in zip("abc", (0, 40, 80), strict=True):
        append(f"in/{name}.csv", ROWS[start : start + 40])
        assert etl() == 0
    Path("in/a.csv").unlink()
    first = min(Path("out").iterdir())
    if harm == "part":
        first.unlink()
    if harm == "rows":
        pq.write_table(pq.read_table(first)[5:], first)
    before = contents("out", "state/history"), Smoother.load("state").current()
    capsys.readouterr()
    assert etl(*change, *REBUILD) != 0
    line = capsys.readouterr().err.splitlines()[-1]
    assert "cannot rebuild" in line and cause in line
    assert (contents("out", "state/history"), Smoother.load("state").current()) == before
    assert etl() == 0


def test_files_are_read_again_under_other_names_and_a_conflict_is_named(capsys):
    rows, wet = wide_rows(0), ["--value", "wet"]
    append("in/a.csv", readings(150)[:70])
    shutil.copy("in/a.csv", "in/a.csv.bak")
    assert etl() == 0
    save("in/b.csv", rows[50:])
    assert etl() == 0
    Path("in/a.csv.bak").unlink()
    Path("in/a.csv").rename("in/a-old.csv")
    assert etl(*wet, *REBUILD) != 0
    assert "give --duplicates" in capsys.readouterr().err
    assert etl(*wet, *REBUILD, "--duplicates", "last") == 0
    columns = ["--key", "sensor", "--value", "temp", *wet, "--duplicates", "last"]
    assert main(["batch", "in", "-o", "expected", *columns]) == 0
    assert averages("out") == averages("expected")


def test_rows_that_were_sent_on_are_not_rebuilt(capsys):
    text = "".join(json.dumps(row) + "\n" for row in ROWS)
    assert stream(text) == 0
    assert stream("", "--beta", "0.5", *REBUILD) != 0
    assert "cannot be taken back" in capsys.readouterr().err


def test_a_rebuild_repeats_no_event():
    rule = ["--alert", "temp=:26"]
    append("in/a.csv", ROWS[:60])
    assert etl(*rule) == 0
    append("in/b.csv", ROWS[60:90])
    assert etl(*rule, "--beta", "0.5", *REBUILD) == 0
    append("in/c.csv", ROWS[90:])
    assert etl(*rule, "--missing", "-200", *REBUILD) == 0
    batch_of(ROWS, *rule)
    assert rejects("out.events.jsonl") == rejects("expected.events.jsonl") != []


def ewa_by_hand(rows, betas):
    """The corrected average, whose decay changes on the way."""
    found, sums = {}, {}
    for row, beta in zip(rows, betas, strict=True):
        total, weight = sums.get(row["sensor"], (0, 0))
        if row["temp"] is not None:
            sums[row["sensor"]] = total, weight = beta * total + row["temp"], beta * weight + 1
        found[row["id"]] = total / weight
    return found


def test_continue_takes_the_estimate_over():
    append("in/a.csv", ROWS[:60])
    assert etl("--beta", "0.9") == 0
    assert etl("--beta", "0.5", *CONTINUE) == 0
    append("in/b.csv", ROWS[60:])
    assert etl("--beta", "0.5") == 0
    expected = ewa_by_hand(ROWS, [0.9] * 60 + [0.5] * 60)
    assert {row["id"]: row["temp_ewa"] for row in rows_in()} == pytest.approx(expected)
    means = {name: row["temp_mean"] for name, row in batch_of(ROWS).items()}
    assert {name: row["temp_mean"] for name, row in bits(rows_in()).items()} == means


def test_no_refold_goes_back_past_a_change():
    append("in/a.csv", ROWS[1:60])
    assert etl() == 0
    append("in/b.csv", ROWS[60:80] + ROWS[90:])
    assert etl("--beta", "0.5", *CONTINUE) == 0
    append("in/c.csv", ROWS[:1] + ROWS[80:90])
    assert etl("--beta", "0.5") == 0
    assert [json.loads(reject["raw"])["id"] for reject in rejects()] == ["r0"]
    expected = ewa_by_hand(ROWS[1:], [0.9] * 59 + [0.5] * 60)
    assert {row["id"]: row["temp_ewa"] for row in rows_in()} == pytest.approx(expected)


def test_other_columns_need_a_new_folder_and_the_advice_works(capsys):
    rows, wet = wide_rows(0), ["--value", "wet"]
    save("in/a.csv", rows[:60])
    assert etl() == 0
    save("in/b.csv", rows[60:])
    assert etl(*wet, *CONTINUE) != 0
    assert "write to a new folder, or use --on-change rebuild" in capsys.readouterr().err
    assert etl(*wet, *CONTINUE, output="new") == 0
    assert bits(rows_in() + rows_in("new")) == batch_of(readings(150))
    later = pd.DataFrame(rows[60:]).groupby("sensor").wet.transform(lambda x: x.ewm(com=9).mean())
    assert [row["wet_ewa"] for row in rows_in("new")] == pytest.approx(list(later))


def test_a_mistyped_value_or_another_key_does_not_continue(capsys):
    append("in/a.csv", ROWS[:60])
    assert etl() == 0
    before = Smoother.load("state").current()
    append("in/b.csv", ROWS[60:])
    assert etl("--value", "tmep", *CONTINUE, output="new") != 0
    assert etl("--key", "id", *CONTINUE, output="new") != 0
    assert Smoother.load("state").current() == before


def test_a_kafka_stream_is_rebuilt_and_goes_on_from_its_offset(kafka):
    rows, topic = wide_rows(2), kafka.topic()
    kafka.send(topic, messages(rows[:100]), [row["sensor"] for row in rows[:100]])
    with streaming(kafka.url(topic), "--wait", "30s") as job:
        job.until_rows(30)
        job.stop()
    assert "rows wait in the state" in job.log
    kafka.send(topic, messages(rows[100:]), [row["sensor"] for row in rows[100:]])
    change = ["--value", "wet", "--halflife", "1m"]
    with streaming(kafka.url(topic), "--wait", "1s", *change, *REBUILD) as job:
        job.until_said("rebuilt")
        job.until_rows(150)
        job.stop()
    pq.write_table(pa.Table.from_pylist(rows), "all.parquet")
    columns = ["--key", "sensor", "--value", "temp"]
    assert main(["batch", "all.parquet", "-o", "expected", *columns, *change]) == 0
    assert averages("out") == averages("expected")
