"""The saved state: what it refuses, what it shows and what it forgets."""

import csv
import random
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pyarrow as pa
import pytest

import ewabeam
from ewabeam.state import store
from ewabeam.state.migrations import VERSION
from ewabeam_jobs.cli import main
from ewabeam_jobs.connectors.files import sink as folder
from resuming.jobs import (
    COLUMNS,
    append,
    batch_of,
    bits,
    contents,
    etl,
    readings,
    rejects,
    row,
    rows_in,
)

ROWS = readings(120)
FILE = Path("state/state.sqlite")


@pytest.fixture
def half_done():
    append("in/a.csv", ROWS[:60])
    assert etl() == 0
    append("in/a.csv", ROWS[60:])


def refused(capsys, cause, *flags):
    before = contents("state", "out")
    assert etl(*flags) == 1
    assert cause in capsys.readouterr().err.splitlines()[-1]
    assert contents("state", "out") == before


def shown(capsys):
    capsys.readouterr()
    assert main(["state", "state"]) == 0
    return {r["sensor"]: r for r in csv.DictReader(capsys.readouterr().out.splitlines())}


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--beta 0.5", "beta was 0.9, and is now 0.5"),
        ("--stats ewa", "stats was"),
        ("--key id", "key was sensor"),
        ("--timezone Europe/Berlin", "timezone was not set"),
        ("--missing -200", "missing was not set"),
        ("--format csv", "cannot take csv"),
    ],
)
def test_other_options_are_refused(flags, cause, half_done, capsys):
    refused(capsys, cause, *flags.split())


def test_a_newer_format_is_refused(half_done, capsys):
    with closing(sqlite3.connect(FILE)) as db:
        db.execute(f"PRAGMA user_version = {VERSION + 1}")
    refused(capsys, "newer release")


@pytest.mark.parametrize("size", [0, 10, 4096, -100])
def test_a_cut_state_is_refused(size, half_done, capsys):
    FILE.write_bytes(FILE.read_bytes()[:size])
    refused(capsys, "damaged")


def test_a_flipped_bit_is_refused_or_harmless(half_done, capsys):
    expected, chance = batch_of(ROWS), random.Random(1)
    shutil.copytree(".", "../before")
    whole, refusals = FILE.read_bytes(), 0
    for place in chance.sample([place for place, byte in enumerate(whole) if byte], 60):
        shutil.rmtree("out")
        shutil.copytree("../before", ".", dirs_exist_ok=True)
        FILE.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        if etl() == 0:
            assert bits(rows_in()) == expected
        else:
            refusals += 1
            assert "the state in state" in capsys.readouterr().err.splitlines()[-1]
    assert refusals > 30


def test_a_lost_state_does_not_double_the_output(half_done, capsys):
    shutil.rmtree("state")
    assert etl() == 1
    assert "did not write" in capsys.readouterr().err
    assert len(rows_in()) == 60


def test_an_old_copy_of_the_state_does_not_double_the_output(half_done, capsys):
    old = FILE.read_bytes()
    assert etl() == 0
    FILE.write_bytes(old)
    refused(capsys, "older copy")


def test_batch_does_not_overwrite_a_jobs_state(half_done, capsys):
    assert main(["batch", "in", "-o", "b.csv", "--state", "state", *COLUMNS]) == 1
    assert "belongs to an etl or stream job" in capsys.readouterr().err


def test_state_shows_each_keys_last_averages(half_done, capsys):
    last = {r["sensor"]: r for r in rows_in()}
    current = shown(capsys)
    assert list(current) == sorted(last)
    for name in ("temp_ewa", "temp_mean", "temp_count"):
        assert {k: float(r[name]) for k, r in current.items()} == {
            k: r[name] for k, r in last.items()
        }


def test_the_library_and_the_jobs_share_one_state():
    smoother = ewabeam.Smoother(key="sensor", value="temp", time="ts")
    first = smoother.update(pa.Table.from_pylist(ROWS[:40])).to_pylist()
    smoother.save("state")
    append("in/a.csv", ROWS[40:80])
    assert etl() == 0
    last = ewabeam.Smoother.load("state").update(pa.Table.from_pylist(ROWS[80:])).to_pylist()
    assert bits(first + rows_in() + last) == batch_of(ROWS)


@pytest.mark.parametrize("part_rows", [10, 1000])
def test_a_forgotten_key_starts_afresh_and_no_refold_brings_it_back(part_rows, capsys, monkeypatch):
    monkeypatch.setattr(folder, "FULL_ROWS", part_rows)
    before, after = ROWS[:60], ROWS[60:]
    late = [next(r for r in rows if r["sensor"] == "s2") for rows in (before, after)]
    append("in/a.csv", [r for r in before if r not in late])
    assert etl() == 0
    assert main(["state", "state", "--forget", "nobody"]) == 2
    assert main(["state", "state", "--forget", "s1"]) == 0
    assert "s1" not in shown(capsys)
    for rows in ([r for r in after if r not in late], late[:1], late[1:]):
        append("in/a.csv", rows)
        assert etl() == 0
    afresh = batch_of([r for r in after if r["sensor"] == "s1"])
    assert bits(rows_in()) == batch_of(ROWS) | afresh


def test_silent_keys_expire(capsys):
    for rows in ([row(0, 0, "gone", 1.0), row(1, 50, "busy", 1.0)], [row(2, 61, "busy", 2.0)]):
        append("in/a.csv", rows)
        assert etl("--expire", "1min") == 0
    assert list(shown(capsys)) == ["busy"]
    append("in/a.csv", [row(3, 62, "gone", 5.0)])
    assert etl("--expire", "1min") == 0
    assert [r["temp_count"] for r in rows_in()] == [1, 1, 2, 1]


def test_a_state_of_format_1_goes_on():
    """Saved after etl had read two files and a stream held ten more rows. Never make it anew."""
    shutil.copytree(Path(__file__).with_name("format_1"), ".", dirs_exist_ok=True)
    flags = ["--halflife", "20s", "--beta", "0.9", "--window", "3"]
    flags += ["--stats", "ewa,mean,count,std,zscore,sma"]
    append("in/b.csv", ROWS[20:30] + ROWS[70:])
    assert etl(*flags) == 0
    assert bits(rows_in()) == batch_of(ROWS, *flags)
    assert rejects() == []


def test_records_are_saved_and_loaded_some_at_a_time(monkeypatch):
    monkeypatch.setattr(store, "_KEYS_AT_ONCE", 4)
    rows = readings(300, keys=23)
    for some in (rows[:150], rows[150:]):
        append("in/a.csv", some)
        assert etl() == 0
    assert bits(rows_in()) == batch_of(rows)
    keys = sorted({r["sensor"].encode() for r in rows})
    with store.Store("state") as saved:
        for limit, expected in ((-1, keys), (0, []), (8, keys[:8]), (10, keys[:10])):
            assert saved.table(limit).keys().to_pylist() == expected
