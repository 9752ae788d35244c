"""Odd but ordinary turns of events, none of which may lose, double or change a row."""

import os
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from ewabeam.state.records import FILES
from ewabeam.state.store import Store
from ewabeam_jobs.cli import main
from ewabeam_jobs.connectors.stdio.source import StdinSource
from ewabeam_jobs.formats.options import ReadOptions
from ewabeam_jobs.reading.messages import survey_messages
from resuming.jobs import (
    COLUMNS,
    HEADER,
    append,
    batch_of,
    bits,
    etl,
    lines,
    messages,
    readings,
    rejects,
    row,
    rows_in,
)

ROWS = readings(120)
LOG = Path("in/app.csv")


@contextmanager
def trickling(chunks, monkeypatch):
    """Standard input that gives one chunk at each poll."""
    out, into = os.pipe()
    poll, left = StdinSource.poll, list(chunks)

    def fed(source, timeout):
        os.write(into, left.pop(0)) if left else os.close(into)
        return poll(source, timeout)

    with open(out) as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdin", pipe)
        patch.setattr(StdinSource, "poll", fed)
        yield


def stream(*flags, columns=COLUMNS):
    return main(["stream", "-", "-o", "out", "--state", "state", *columns, *flags])


@pytest.mark.parametrize("shared", [0, 3])
def test_a_live_log_that_begins_like_an_old_file_does_not_wait(shared):
    append("in/old.csv", ROWS[:shared])
    os.utime("in/old.csv", (1e9, 1e9))
    append("in/other.csv", ROWS[3:10])
    assert etl() == 0
    append(LOG, ROWS[:shared] + ROWS[10:])
    assert etl() == 0
    assert len(rows_in()) == shared + 117


@pytest.mark.parametrize("written", [1, 12, 25])
def test_a_log_that_rested_in_mid_line_loses_no_row(written):
    LOG.write_text(HEADER + lines(ROWS[:10]) + lines(ROWS[10:])[:written])
    assert etl("--settle", "0") == 0
    LOG.write_text(HEADER + lines(ROWS))
    assert etl() == 0
    assert bits(rows_in()) == batch_of(ROWS)
    assert [reject["line"] for reject in rejects()] == [12]


def test_a_name_that_rotation_passes_on_belongs_to_one_file():
    for start in range(0, 40, 10):
        if LOG.exists():
            LOG.replace(f"{LOG}.1")
        append(LOG, ROWS[start : start + 10])
        assert etl() == 0
    with Store("state") as store:
        assert sum(file.present for file in store.all(FILES).values()) == 2
    assert bits(rows_in()) == batch_of(ROWS[:40])


def test_a_corrected_file_is_not_folded_again_after_its_key_was_forgotten():
    rows = readings(10, keys=1)
    append(LOG, rows)
    assert etl() == main(["state", "state", "--forget", "s0"]) == 0
    LOG.write_text(HEADER + lines([rows[0] | {"temp": 123.4567}, *rows[1:]]))
    assert etl() == 0
    assert bits(rows_in()) == batch_of(rows)
    assert [reject["line"] for reject in rejects()] == [2]


def test_a_file_that_comes_back_changed_replaces_its_rows():
    append(LOG, ROWS)
    assert etl() == 0
    LOG.unlink()
    assert etl() == 0
    append(LOG, mended := [*ROWS[:-1], ROWS[-1] | {"temp": 123.4567}])
    assert etl() == 0
    assert bits(rows_in()) == batch_of(mended)


def test_no_refold_passes_over_rows_that_went_to_another_output():
    append(LOG, ROWS[1:40])
    assert etl() == 0
    append(LOG, ROWS[40:80])
    assert etl(output="-") == 0
    append(LOG, [ROWS[0], *ROWS[80:]])
    assert etl() == 0
    expected = batch_of(ROWS[1:])
    assert bits(rows_in()) == {r["id"]: expected[r["id"]] for r in ROWS[1:40] + ROWS[80:]}
    assert [reject["line"] for reject in rejects()] == [81]


def test_a_backfill_with_no_time_does_not_expire_at_once():
    job = ["in", "--state", "state", "-o", "out", "--key", "sensor", "--value", "temp", "--no-time"]
    append(LOG, ROWS[:100])
    assert main(["batch", *job]) == 0
    append(LOG, ROWS[100:101])
    assert main(["etl", *job, "--expire", "30d"]) == 0
    with Store("state") as store:
        assert store.count() == 5


def test_a_key_whose_row_waits_does_not_expire(monkeypatch):
    times = [(0, "slow"), (3000, "slow"), (4000, "quick"), (5000, "quick")]
    rows = [row(n, second, key, n) for n, (second, key) in enumerate(times)]
    with trickling([(HEADER + lines(rows)).encode(), b""], monkeypatch):
        monkeypatch.setattr("ewabeam_jobs.connectors.layouts._GATHER_SECONDS", 0)
        assert stream("--wait", "10min", "--expire", "1h") == 0
    assert bits(rows_in()) == batch_of(rows)


def test_one_bad_row_after_a_restart_is_not_most_rows():
    append(LOG, ROWS[:99])
    assert etl() == 0
    append(LOG, [ROWS[99] | {"ts": "never"}])
    assert etl() == 0 and len(rejects()) == 1


@pytest.mark.parametrize(
    "first, wait",
    [
        (b"booting", "0"),
        (b'{"status": "up"}', "0"),
        (messages([ROWS[0] | {"ts": "soon"}])[0], "0"),
        (messages([ROWS[0] | {"ts": 0}])[0], "5s"),
    ],
)
def test_a_stray_first_line_goes_to_the_rejects(first, wait, monkeypatch):
    with trickling([line + b"\n" for line in (first, *messages(ROWS[:4]))], monkeypatch):
        assert stream("--wait", wait) == 0
    assert bits(rows_in()) == batch_of(ROWS[:4])
    assert {reject["line"] for reject in rejects()} == {1}


def test_a_first_message_with_no_time_does_not_end_a_handed_over_stream(monkeypatch):
    append(LOG, ROWS[:10])
    columns = ["--key", "sensor", "--value", "temp"]
    assert main(["batch", "in", "-o", "first", "--state", "state", *columns]) == 0
    chunks = messages([{"sensor": "s0", "temp": 1}, *ROWS[10:14]])
    with trickling([line + b"\n" for line in chunks], monkeypatch):
        assert stream("--wait", "0", "--format", "jsonl", columns=columns) == 0
    assert bits(rows_in("first") + rows_in()) == batch_of(ROWS[:14])


@pytest.mark.parametrize("first, kind", [([None], "float"), (["n/a", 2], "float"), (["2"], "text")])
def test_an_odd_first_reading_does_not_make_the_readings_text(first, kind):
    layout = survey_messages(messages([{"temp": x} for x in first]), ReadOptions(value=("temp",)))
    assert dict(layout.shape.fields) == {("temp",): kind}


def test_a_misspelt_column_still_ends_a_live_stream(monkeypatch, capsys):
    with trickling([(HEADER + lines(ROWS[:2])).encode(), lines(ROWS[2:]).encode()], monkeypatch):
        assert stream("--wait", "0", columns=["--value", "tmep"]) == 2
    assert capsys.readouterr().err.count("tmep") == 2


def test_a_backfills_state_cannot_lie_in_its_output(capsys):
    append(LOG, ROWS)
    assert main(["batch", "in", "-o", "out", "--state", "out/state", *COLUMNS]) == 2
    assert "--state" in capsys.readouterr().err and not Path("out").exists()


@pytest.mark.parametrize("words", [["URL"], ["in", "-o", "URL"]])
def test_a_password_under_an_unknown_scheme_is_not_repeated(words, capsys):
    words = [word.replace("URL", "kafka+ssl://me:hunter2@127.0.0.1/t") for word in words]
    assert main(["stream", *words, "--state", "state"]) == 2
    assert "hunter2" not in capsys.readouterr().err


def test_rejects_are_never_appended_to_an_input(capsys):
    LOG.write_text(text := HEADER + "not a row\n")
    assert main(["etl", "in", *COLUMNS, "-o", "out", "--state", "state", "--rejects", LOG]) == 2
    assert "other than rejects" in capsys.readouterr().err
    assert LOG.read_text() == text
