"""One wrong time costs at most its own row, and a clock that is steadily ahead costs none."""

import json
import random
import time
from pathlib import Path

import pyarrow as pa
import pytest

from ewabeam.core.columns import TIME
from ewabeam.state.codec import from_stored, to_stored
from ewabeam.state.records import FastClocks
from ewabeam_jobs.cli import main
from ewabeam_jobs.clocks import ClockWatch
from resuming.jobs import (
    COLUMNS,
    EPOCH,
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
    rows_in,
    stream_stdin,
    streaming,
)

HOUR = 3600
Y2099 = 4_070_908_800 - EPOCH


def live(number, offset, sensor="a"):
    return row(number, int(time.time()) - EPOCH + offset, sensor, 20 + number % 7)


def without_zone(rows):
    return [r | {"ts": r["ts"].removesuffix("Z")} for r in rows]


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_a_row_dated_2099_is_one_reject(form):
    rows = readings(60)
    append("in/a.csv", [*rows[:30], row(99, Y2099, "s1", 5)])
    assert etl("--format", form) == 0
    append("in/a.csv", rows[30:])
    assert etl("--format", form) == 0
    assert bits(rows_in()) == batch_of(rows)
    assert [(r["line"], "--max-future" in r["reason"]) for r in rejects()] == [(32, True)]


def test_rows_that_are_mostly_ahead_change_nothing_and_the_advice_works(capsys):
    append("in/a.csv", readings(30))
    assert etl() == 0
    ahead = [row(100 + n, Y2099 + n, "s1", n) for n in range(3)]
    append("in/a.csv", ahead)
    before = contents("out", "state")
    assert etl() == 1
    assert "--max-future never" in capsys.readouterr().err and contents("out", "state") == before
    assert etl("--max-future", "never") == 0
    assert bits(rows_in()) == batch_of(readings(30) + ahead)


def test_a_row_50_minutes_ahead_waits_for_its_time(monkeypatch, capsys):
    rows, stray = [live(n, n - 100) for n in range(40)], live(99, 3000)
    for some in (rows[:20], [stray], rows[20:]):
        assert stream_stdin(HEADER + lines(some), "-o", "out") == 0
    assert bits(rows_in()) == batch_of(rows) and not rejects()
    assert "1 rows wait" in capsys.readouterr().err
    now = time.time_ns
    monkeypatch.setattr(time, "time_ns", lambda: now() + HOUR * 10**9)
    assert stream_stdin("", "-o", "out") == 0
    assert bits(rows_in()) == batch_of([*rows, stray])


def test_a_running_stream_folds_a_lone_row_when_its_time_has_come():
    with streaming("in", "--wait", "0") as stream:
        append("in/a.csv", [live(0, -5)])
        stream.until_rows(1)
        append("in/a.csv", [live(1, 3)])
        stream.until_rows(2)
        stream.stop()


def test_local_times_with_no_zone_are_all_folded_at_once():
    rows = without_zone([live(n, 2 * HOUR + 10 * n, "ab"[n % 2]) for n in range(40)])
    for end in (10, 20, 40):
        append("in/a.csv", rows[len(rows_in()) : end])
        assert etl("--format", "csv") == 0
        assert bits(rows_in()) == batch_of(rows[:end])


def test_a_named_zone_takes_the_extra_hours_away():
    append("in/a.csv", without_zone([live(0, -9), live(1, -8), live(2, 2 * HOUR)]))
    assert etl("--timezone", "UTC") == 0
    assert [r["line"] for r in rejects()] == [4]


@pytest.mark.parametrize("seed", range(20))
def test_no_stray_makes_a_row_late_on_any_clock(seed, monkeypatch):
    chance, now = random.Random(seed), [EPOCH]
    monkeypatch.setattr(time, "time_ns", lambda: now[0] * 10**9)
    leads = {key: chance.choice([0, 90, 2 * HOUR]) for key in "abc"}
    saved, folded, sent, pending = None, [], [], []
    for tick in range(120):
        now[0] += 10
        for key, lead in leads.items():
            strays = tick > 3 and tick % 3 == 0 and chance.random() < 0.1
            sent.append((key, now[0] + lead + strays * chance.randrange(100, 3000), strays))
            pending.append(sent[-1])
        if chance.random() < 0.5 or tick == 119:
            clocks = ClockWatch(from_stored(FastClocks, json.loads(json.dumps(to_stored(saved)))))
            keys, seconds, stray = zip(*pending, strict=True)
            batch = pa.record_batch({"k": keys, TIME: [s * 10**9 for s in seconds], "s": stray})
            given = [clocks.trusted(batch, ("k",)), *clocks.due()]
            found = [tuple(r.values()) for some in given for r in some.to_pylist()]
            folded += sorted((key, nanos // 10**9, stray) for key, nanos, stray in found)
            saved, pending = clocks.saved(), []
    assert len(folded) + len(clocks) == len(sent)
    assert sorted(r for r in folded if not r[2]) == sorted(r for r in sent if not r[2])
    for key in leads:
        times = [second for its, second, _ in folded if its == key]
        assert times == sorted(times)


def test_one_wrong_time_expires_no_key(capsys):
    append("in/a.csv", [*readings(50), row(99, 86400 * 400, "stray", 1)])
    assert etl("--expire", "30d") == 0
    assert main(["state", "state"]) == 0
    assert len(capsys.readouterr().out.splitlines()) == 1 + 6


@pytest.mark.parametrize("first", ["batch", "etl"])
def test_a_lost_output_is_named_before_anything_is_written(first, capsys):
    rows = readings(60)
    append("in/a.csv", rows[:30])
    assert main([first, "in", "-o", "out", "--state", "state", *COLUMNS]) == 0
    Path("out").rename("elsewhere")
    append("in/a.csv", rows[30:])
    assert etl() == 1
    assert "is gone" in capsys.readouterr().err and not Path("out").exists()
    Path("out").mkdir()
    assert etl() == 0
    assert bits(rows_in("elsewhere") + rows_in()) == batch_of(rows)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("in -o a.csv -o b.csv", "one output"),
        ("in -o a.duckdb", "must end in .parquet"),
        ("kafka://127.0.0.1/readings", "ewabeam stream"),
    ],
)
def test_a_wrong_place_is_named(words, cause, capsys):
    append("in/a.csv", readings(5))
    assert main(["batch", *words.split(), *COLUMNS]) == 2
    assert cause in capsys.readouterr().err


def test_a_failed_run_still_gives_its_counts():
    append("in/a.csv", readings(30))
    Path("in/b.parquet").write_text("not Parquet")
    assert etl("--summary", "run.json", "--settle", "0") == 1
    summary = json.loads(Path("run.json").read_text())
    assert (summary["status"], summary["read"], summary["written"]) == ("failed", 30, 30)
