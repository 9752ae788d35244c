"""`batch`, `etl` and a pipe give the events of the plain rules, each once."""

import json
import random
import shutil
from itertools import pairwise
from pathlib import Path

import pytest

from ewabeam.state.records import WATCH_PAGES
from ewabeam.state.store import Store
from ewabeam.watch.journal import Journal, from_page
from ewabeam.watch.rules import WatchRules
from ewabeam_jobs.cli import main
from ewabeam_jobs.local.attempt import Attempt
from ewabeam_jobs.rules import OutOfOrder
from resuming.jobs import COLUMNS, HEADER, append, etl, lines, row, stream_stdin
from resuming.test_crashes import before_each_step
from watching.plain import RULES, SILENT, eventful, expected_events, plain, sent

YEAR = 365 * 86400


def batch(*flags, inputs="in"):
    return main(["batch", inputs, "-o", "out", *COLUMNS, *flags])


def series(sensor, *readings):
    return [row(0, second, sensor, temp) for second, temp in readings]


def kinds(path="out.events.jsonl"):
    return [(key, second, event) for key, second, event, *_ in plain(sent(path))]


def test_the_form_of_an_event(capsys):
    append("in/a.csv", series("a", (0, 1), (1, 90.5), (2, None), (3, 80), (20, 1)))
    assert batch("--alert", "temp=:80", "--silent", "10.25s") == 0
    key = {"sensor": "a"}
    assert sent() == [
        {"event": "raised", "time": "2023-11-14T22:13:21Z", "key": key}
        | {"column": "temp", "value": 90.5},
        {"event": "cleared", "time": "2023-11-14T22:13:23Z", "key": key}
        | {"column": "temp", "value": 80},
        {"event": "silent", "time": "2023-11-14T22:13:33.25Z", "key": key},
        {"event": "resumed", "time": "2023-11-14T22:13:40Z", "key": key},
    ]
    assert "4 events (see" in capsys.readouterr().err
    assert batch("--alert", "temp=:99") == 0
    assert Path("out.events.jsonl").read_text() == ""


@pytest.mark.parametrize("seed", range(6))
def test_any_split_gives_the_events_of_batch(seed):
    chance, rows, after = random.Random(seed), eventful(500, seed), 1 + seed % 3
    rules = [*RULES, "--alert-after", str(after)]
    expected = expected_events(rows, after=after)
    assert {event for _, _, event, *_ in expected} == {"raised", "cleared", "silent", "resumed"}
    append("all.csv", sorted(rows, key=lambda r: r["ts"][-2]) if seed % 2 else rows)
    assert batch(*rules, "--events", "batch.jsonl", inputs="all.csv") == 0
    assert plain(sent("batch.jsonl")) == expected
    shutil.rmtree("out")

    cuts = [0, *sorted(chance.sample(range(1, len(rows)), 7)), len(rows)]
    while seed % 3 == 2 and rows[cuts[1]]["ts"] == rows[cuts[1] - 1]["ts"]:
        cuts[1] -= 1  # another source cannot go on amid a time
    for number, (start, end) in enumerate(pairwise(cuts)):
        if seed % 3 == 2 and number:
            assert stream_stdin(HEADER + lines(rows[start:end]), "-o", "out", *rules) == 0
        else:
            append(f"in/{number}.csv", rows[start:end])
            hands_over = seed % 3 == 1 and not number
            assert (batch("--state", "state", *rules) if hands_over else etl(*rules)) == 0
        assert plain(sent()) == expected_events(rows[:end], after=after)
    assert sorted(map(json.dumps, sent())) == sorted(map(json.dumps, sent("batch.jsonl")))


def test_a_crash_at_any_step_neither_repeats_nor_loses_an_event():
    rows, places = eventful(300), []
    append("in/a.csv", rows[:150])
    assert etl(*RULES) == 0
    append("in/b.csv", rows[150:])

    def snapshot():
        ignore = shutil.ignore_patterns("in")
        places.append(shutil.copytree(".", f"../{len(places)}", ignore=ignore))

    with before_each_step(snapshot):
        assert etl(*RULES) == 0
    assert len(places) > 10
    for place in places:
        for name in ("state", "out"):
            shutil.rmtree(name)
        shutil.copytree(place, ".", dirs_exist_ok=True)
        assert etl(*RULES) == 0
        assert plain(sent()) == expected_events(rows), place


def test_a_try_at_a_commit_that_is_dropped_leaves_no_trace(monkeypatch):
    rows, fold, tries = eventful(300), Attempt.fold, []

    def fails_once(attempt, *given):
        fold(attempt, *given)
        tries.append(attempt)
        if len(tries) == 1:
            raise OutOfOrder

    append("in/a.csv", rows[:150])
    assert etl(*RULES) == 0
    append("in/b.csv", rows[150:])
    monkeypatch.setattr(Attempt, "fold", fails_once)
    assert etl(*RULES) == 0
    assert len(tries) == 2 and plain(sent()) == expected_events(rows)


def test_committed_events_are_not_dropped_with_their_rule(monkeypatch, capsys):
    append("in/a.csv", series("a", (0, 99)))
    Path("blocked").touch()
    assert etl("--alert", "temp=:80", "--events", "blocked/events.jsonl") == 1
    assert etl() == 1
    assert "holds events" in capsys.readouterr().err
    assert etl("--alert", "temp=:80") == 0
    assert kinds() == [("a", 0, "raised")]


def test_a_refold_takes_nothing_back_and_sends_nothing_twice(capsys):
    append("in/1.csv", series("a", (0, 1), (10, 99), (20, 1)) + series("b", (20, 99), (20, 1)))
    assert etl("--alert", "temp=:80") == 0
    before = sent()
    append("in/2.csv", series("a", (5, 2), (30, 99)) + series("b", (20, 98)))
    assert etl("--alert", "temp=:80") == 0
    assert "again" in capsys.readouterr().err
    assert sent()[: len(before)] == before
    assert [(e["key"]["sensor"], e["event"], e["value"]) for e in sent()[len(before) :]] == [
        ("b", "raised", 98),
        ("a", "raised", 99),
    ]


def test_rules_may_change_at_any_run():
    def run(rows, *rules):
        known = len(sent())
        append("in/a.csv", rows)
        assert etl(*rules) == 0
        return [(e["key"]["sensor"], e["event"]) for e in sent()[known:]]

    assert run(series("dead", (0, 1)) + series("b", (0, 1))) == []
    assert run(series("a", (1, 85)), "--alert", "temp=:80") == [("a", "raised")]
    assert run(series("a", (2, 85)), "--alert", "temp_count=:9", "--alert", "temp=:84") == []
    assert run(series("a", (50, 85)) + series("b", (95, 1))) == []
    assert run(series("a", (100, 85)), "--silent", "1min") == [("dead", "silent")]
    assert run(series("a", (101, 85)), "--alert", "temp=:90") == [("a", "cleared")]
    assert run([], "--silent", "5s") == [("b", "silent")]


@pytest.mark.parametrize("way", [["--expire", "1min"], []])
def test_a_forgotten_key_starts_afresh(way):
    append("in/a.csv", series("a", (0, 99)) + series("b", (99, 1), (100, 1)))
    assert etl("--alert", "temp=:80", *way) == 0
    assert way or main(["state", "state", "--forget", "a"]) == 0
    append("in/a.csv", series("a", (101, 99)))
    assert etl("--alert", "temp=:80", *way) == 0
    assert kinds() == [("a", 0, "raised"), ("a", 101, "raised")]


def test_a_key_that_expires_within_a_backlog_is_silent_first(monkeypatch):
    for name in ("_POLL_BYTES", "_PIPE_BYTES"):
        monkeypatch.setattr(f"ewabeam_jobs.connectors.stdio.source.{name}", 400_000)
    rows = eventful(80_000)
    flags = ["-o", "out", "--wait", "0", "--expire", "1h", "--silent", f"{SILENT}s"]
    assert stream_stdin(HEADER + lines(rows), *flags) == 0
    assert plain(sent()) == expected_events(rows, alerts={})
    with Store("state") as store:
        assert store.count() == 5


@pytest.mark.parametrize("job", [batch, etl])
@pytest.mark.parametrize("ahead", [2 * 86400, YEAR])
def test_one_wrong_time_makes_no_other_key_silent(job, ahead):
    rows = [row(0, second, sensor, 1) for second in range(0, 300, 10) for sensor in "ab"]
    append("in/a.csv", [*series("dead", (0, 1)), *rows, row(0, ahead, "wrong", 1)])
    assert job("--silent", "1min") == 0
    assert kinds() == [("dead", 60, "silent")]


@pytest.mark.parametrize("job", [batch, etl])
def test_the_first_row_after_an_outage_shows_who_is_silent(job):
    append("in/a.csv", [*series("dead", (0, 1)), *series("a", (0, 1), (3600, 1))])
    assert job("--silent", "1min") == 0
    assert kinds() == [("a", 60, "silent"), ("a", 3600, "resumed"), ("dead", 60, "silent")]


def test_keys_stay_text():
    names = ["007", 'a"b\\', "x\ny", "1e3", "é/#+", "null", "=1+1"]
    rows = [{"site": 7, "sensor": name, "temp": 99} for name in names]
    Path("in/a.jsonl").write_text("".join(json.dumps(r) + "\n" for r in rows))
    flags = ["--key", "site", "--key", "sensor", "--value", "temp", "--no-time"]
    assert main(["batch", "in", "-o", "out", *flags, "--alert", "TEMP=:80"]) == 0
    assert [e["key"] for e in sent()] == [{"site": "7", "sensor": name} for name in names]
    assert {(e["time"], e["column"]) for e in sent()} == {(None, "temp")}


@pytest.mark.parametrize("steps", [[1, 2], [0.5, 1.5]])
def test_plain_numbers_as_times_stay_numbers(steps, capsys):
    Path("in/a.csv").write_text(
        "ts,sensor,temp\n" + "".join(f"{t},a,{99 - 40 * t}\n" for t in steps)
    )
    assert batch("--alert", "temp=:50") == 0
    assert [e["time"] for e in sent()] == steps
    assert batch("--silent", "1s") == 2
    assert "needs real times" in capsys.readouterr().err


@pytest.mark.parametrize("job", [batch, etl])
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--alert temp_ewma=:80", "did you mean 'temp_ewa'"),
        ("--alert temp_sum=:80 --stats ewa", "add its stat, as in stats="),
        ("--alert temp_ewa=:80 --beta 0.5 --beta 0.7", "choose from 'temp_ewa_beta0.5'"),
        ("--silent 1h --wait 1s", "takes no --wait; it is for stream"),
        ("--alert temp=80:20", "empty range"),
        ("--alert temp=:", "no limit"),
        ("--alert temp=nan:1", "COLUMN=MIN:MAX"),
        ("--alert temp>80", "COLUMN=MIN:MAX"),
        ("--alert temp=:1 --alert temp=:2", "two alerts"),
        ("--alert temp=:1 --alert-after 0", "out of range"),
        ("--alert-after 3", "needs an alert"),
        ("--silent 0", "every key"),
        ("--events e.jsonl", "needs a rule"),
        ("--silent 1h --events in/e.jsonl", "lies in the input"),
        ("--silent 1h --events link/e.jsonl", "lies in the input"),
        ("--silent 1h --events out/e.jsonl", "outside the output"),
        ("--silent 1h --events out.rejects.jsonl", "both name"),
        ("--silent 1h --events notes.txt", "other than events"),
        ("--silent 1h --events .", "is a folder"),
        ("--silent 1h --events s3://bucket/e.jsonl", "must name a file"),
    ],
)
def test_bad_rules_and_places_are_refused_before_anything_runs(job, flags, message, capsys):
    append("in/a.csv", series("a", (0, 1)))
    Path("notes.txt").write_text("mine")
    Path("link").symlink_to("in")
    assert job(*flags.split()) == 2
    assert message in capsys.readouterr().err
    assert sorted(path.name for path in Path().iterdir()) == ["in", "link", "notes.txt"]


def test_a_glob_is_refused_only_if_it_would_take_the_events():
    append("a.csv", series("a", (0, 1)))
    assert batch("--silent", "1h", inputs="*") == 2
    assert batch("--silent", "1h", inputs="*.csv") == 0


def test_a_commit_saves_only_its_keys_and_the_pages_stay_bounded(monkeypatch):
    def pages():
        with Store("state") as store:
            return [len(from_page(page)) for page in store.all(WATCH_PAGES).values()]

    append("in/a.csv", [row(0, 0, f"s{number}", 99) for number in range(300)])
    assert etl() == 0
    assert pages() == [] and not Path("state/events").exists()
    monkeypatch.setattr("ewabeam.watch.journal._SPARE_KEYS", 500)
    for second in range(1, 9):
        append("in/a.csv", series("s7", (second, 99)))
        assert etl("--alert", "temp=:80") == 0
        assert sorted(pages()) == [1] * (len(pages()) - 1) + [300] and len(pages()) <= 5
    assert kinds() == [("s7", 1, "raised")]
    with Store("state") as store:
        now = Journal(store, WatchRules.of("temp=:80"), store.options).table.current().to_pylist()
    assert [tuple(key.values()) for key in now if key["temp"]] == [
        (b"s7", 1_700_000_008 * 10**9, False, True)
    ]
