"""Files that are written again, lines that go on, and files that do not fit, over several runs."""

import json
import os
import shutil
import signal
from pathlib import Path

import pytest

from ewabeam.state.store import load_series, records_of
from ewabeam_jobs.cli import main
from ewabeam_jobs.connectors.files.source import FolderSource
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

ROWS = readings(150)
TIED = readings(150, ties=True, keys=3)
LOG = Path("in/a.csv")
UNTIMED = ["etl", "in", "-o", "out", "--state", "state", *COLUMNS[:4], "--no-time"]
NO_HISTORY = [["--late", "reject"], ["--format", "csv"], ["--format", "jsonl"]]


def mended(rows, number):
    return [r | {"temp": 99.5} if r["id"] == f"r{number}" else r for r in rows]


def counted(*flags):
    assert etl("--summary", "summary.json", *flags) == 0
    summary = json.loads(Path("summary.json").read_text())
    return [summary[name] for name in ("read", "written", "rejected", "duplicates")]


def assert_averages_end_as_in_batch(*flags):
    assert main(["batch", "in", "-o", "x.csv", "--state", "whole", *flags]) == 0
    assert dict(records_of(load_series("state"))) == dict(records_of(load_series("whole")))


@pytest.mark.parametrize(
    ("rows", "step"), [(ROWS, 1), (ROWS, -1), (TIED, 1)], ids=["plain", "newest first", "tied"]
)
def test_an_export_written_again_adds_and_mends_rows(rows, step):
    append(LOG, rows[:100])
    assert etl() == 0
    LOG.write_text(HEADER + lines(mended(rows, 70)[50:][::step]))
    assert counted() == [100, 50, 0, 50]
    assert bits(rows_in()) == batch_of(mended(rows, 70))


def test_an_edit_that_leaves_a_backup_and_is_undone_from_it():
    append(LOG, ROWS)
    assert etl() == 0
    LOG.rename("in/a.csv.bak")
    append(LOG, mended(ROWS, 70))
    assert etl() == 0
    assert bits(rows_in()) == batch_of(mended(ROWS, 70))
    shutil.copy("in/a.csv.bak", LOG)
    assert etl() == 0
    assert bits(rows_in()) == batch_of(ROWS)


@pytest.mark.parametrize("flags", NO_HISTORY, ids=str)
@pytest.mark.parametrize("rows", [ROWS, TIED], ids=["plain", "tied"])
@pytest.mark.parametrize("name", ["a.csv", "b.csv"])
def test_with_no_history_a_changed_row_is_a_reject(flags, rows, name):
    append(LOG, rows[:99])
    assert etl(*flags) == 0
    Path("in", name).write_text(HEADER + lines(mended(rows, 70)[50:]))
    assert counted(*flags) == [100, 51, 1, 48]
    assert bits(rows_in()) == batch_of(rows)
    assert [json.loads(reject["raw"])["id"] for reject in rejects()] == ["r70"]


def test_an_export_written_again_after_a_backfill():
    append(LOG, ROWS[:100])
    assert main(["batch", "in", "-o", "out", "--state", "state", *COLUMNS]) == 0
    LOG.write_text(HEADER + lines(ROWS[50:]))
    assert counted() == [100, 50, 0, 50]
    assert bits(rows_in()) == batch_of(ROWS)


def test_a_growing_export_repeats_no_row_of_a_key_that_was_forgotten_and_came_back():
    for end in (50, 100, 150):
        LOG.write_text(HEADER + lines(ROWS[:end][::-1]))
        assert etl() == 0
        assert end > 50 or main(["state", "state", "--forget", "s0"]) == 0
    kept = [r for number, r in enumerate(ROWS) if number >= 50 or r["sensor"] != "s0"]
    assert bits(rows_in()) == batch_of(ROWS[:50]) | batch_of(kept)


def test_with_no_output_to_look_in_repeated_rows_are_late(capsys):
    append(LOG, ROWS[:100])
    assert etl(output="-") == 0
    LOG.write_text(HEADER + lines(ROWS[50:]))
    capsys.readouterr()
    assert etl("--rejects", "out.rejects.jsonl", output="-") == 0
    assert "100 rows read, 50 written, 50 rejected" in capsys.readouterr().err


@pytest.mark.parametrize("flags", [[], *NO_HISTORY], ids=str)
def test_a_last_line_that_goes_on(flags):
    text = HEADER + lines([r | {"temp": 21.75 + n} for n, r in enumerate(ROWS[:12])])
    for end in (text.index("26.75") + 1, text.index("26.75") + 4, text.index("30.75") + 2, None):
        LOG.write_text(text[:end])
        assert etl("--settle", "0", *flags) == 0
    assert_averages_end_as_in_batch(*COLUMNS)
    if flags:
        assert [reject["line"] for reject in rejects()] == [7, 7, 11]
    else:
        assert bits(rows_in()) == batch_of_files("in") and rejects() == []


def test_a_half_line_that_a_backfill_took_is_not_folded_twice():
    text = HEADER + lines(ROWS[:10])
    LOG.write_text(text[: text.index("\nr5") - 1])
    assert main(["batch", "in", "-o", "out", "--state", "state", *COLUMNS]) == 0
    LOG.write_text(text)
    assert counted() == [6, 5, 1, 0] and len(bits(rows_in())) == 10


def test_a_rebuild_leaves_out_the_row_that_half_a_line_made():
    text = HEADER + lines(ROWS[:10])
    for part in (text[: text.index("\nr5") - 1], text):
        LOG.write_text(part)
        assert etl("--format", "csv", "--settle", "0") == 0
    assert etl("--format", "csv", "--beta", "0.5", "--on-change", "rebuild") == 0
    assert bits(rows_in()) == batch_of(ROWS[:10], "--beta", "0.5")


def test_a_backup_that_a_backfill_saw_is_made_again():
    append(LOG, TIED[:50])
    shutil.copy(LOG, "in/a.csv.bak")
    assert main(["batch", "in", "-o", "out", "--state", "state", *COLUMNS]) == 0
    append(LOG, TIED[50:])
    assert etl() == 0
    shutil.copy(LOG, "in/a.csv.bak")
    assert counted() == [100, 0, 0, 100]


def test_a_file_from_before_since_is_no_misfit():
    append(LOG, ROWS[:10])
    append("in/b.csv", [row(f"b{n}", 86400 * 9 + n, "s", 1.5 * n) for n in range(5)])
    assert counted("--since", "2023-11-20") == [15, 5, 10, 0]


def test_a_log_that_changes_its_time_format_holds_up_no_other(capsys):
    append(LOG, ROWS[:10])
    assert etl() == 0
    append(LOG, [r | {"ts": "16.11.2023 10:00:00"} for r in ROWS])
    append("in/b.csv", ROWS[10:20])
    assert etl() == 1 and "in/a.csv is passed over" in capsys.readouterr().err
    assert bits(rows_in()) == batch_of(ROWS[:20])


def test_a_last_line_that_goes_on_with_no_time():
    text = "temp,sensor\n1.5,s1\n2.5,s1\n3.5,s12\n4.5,s12\n5.5,s1\n"
    for end in (text.index("s12") + 1, text.index("s12") + 2, text.rindex("s12") + 2, None):
        LOG.write_text(text[:end])
        assert main([*UNTIMED, "--settle", "0"]) == 0
    assert_averages_end_as_in_batch(*UNTIMED[6:])


def test_a_stream_replaces_rows_that_still_wait(monkeypatch):
    def poll_and_stop(source, timeout, poll=FolderSource.poll):
        signal.raise_signal(signal.SIGTERM)
        return poll(source, timeout)

    words = ["stream", "in", "-o", "out", "--state", "state", *COLUMNS, "--wait", "1h"]
    with monkeypatch.context() as patch:
        patch.setattr(FolderSource, "poll", poll_and_stop)
        for text in (lines(ROWS[:5])[:-4], lines(ROWS[:8])):
            LOG.write_text(HEADER + text)
            assert main([*words, "--settle", "0"]) == 0 and rows_in() == []
    LOG.write_text(HEADER + lines(mended(ROWS, 3)[2:20]))
    assert etl("--late", "reject") == 0
    assert bits(rows_in()) == batch_of(mended(ROWS, 3)[:20]) and rejects() == []


def test_an_overlap_that_shows_only_as_a_file_grows(monkeypatch):
    monkeypatch.setattr("ewabeam_jobs.connectors.files.sink.FULL_ROWS", 1)
    for start in range(0, 40, 2):
        append(LOG, ROWS[start : start + 2])
        assert (start > 20 and start < 38) or etl() == 0
    for number in range(10, 20):
        append("in/b.csv", [ROWS[number] | {"id": f"b{number}"}])
        assert etl() == 0
    assert bits(rows_in()) == batch_of(ROWS[:40])


def test_duplicates_holds_from_the_run_that_gives_it():
    append(LOG, ROWS[:100])
    assert etl() == etl("--duplicates", "last") == 0
    append("in/b.csv", mended(ROWS, 70)[50:])
    assert etl() == 0
    assert bits(rows_in()) == batch_of(mended(ROWS, 70))


@pytest.mark.parametrize("late", ["reject", "refold"])
def test_the_boundary_of_a_hand_over_counts_once(late):
    append(LOG, TIED[:48])
    assert etl() == 0
    for start, end in ((40, 99), (99, 150)):  # only the first of these follows a hand-over
        assert stream_stdin(b"\n".join(messages(TIED[start:end])), "-o", "out", "--late", late) == 0
    assert bits(rows_in()) == batch_of(TIED)
    assert [reject["line"] for reject in rejects()] == list(range(1, 9))


def test_a_backfill_hands_over_to_another_folder():
    append("old/a.csv", ROWS[:100])
    assert main(["batch", "old", "-o", "out", "--state", "state", *COLUMNS]) == 0
    append(LOG, ROWS[99:])
    assert counted() == [51, 50, 1, 0]
    assert bits(rows_in()) == batch_of(ROWS)


@pytest.mark.parametrize("name", ["0.csv", "b.csv"])
@pytest.mark.parametrize(("is_first_run", "size"), [(False, 3), (False, 200), (True, 60)])
def test_a_file_with_another_time_format_is_passed_over(name, is_first_run, size, capsys):
    append(LOG, ROWS[:50])
    assert is_first_run or etl() == 0
    odd = [row(f"x{n}", 86400 * 2 + 60 * n, "odd", n / 3) for n in range(size)]
    append(f"in/{name}", [r | {"ts": f"16.11.2023 {r['ts'][11:19]}"} for r in odd])
    append("in/c.csv", ROWS[50:])
    for _ in range(2):
        assert etl() == 1
        assert f"in/{name}" in capsys.readouterr().err.splitlines()[-1]
    assert bits(rows_in()) == batch_of(ROWS) and rejects() == []
    Path("in", name).write_text(HEADER + lines(odd))
    assert etl() == 0
    assert bits(rows_in()) == batch_of(ROWS + odd)


@pytest.mark.parametrize("bad", [b"\xff\xfe", b"x" * (9 << 20)], ids=["bytes", "9 MiB"])
@pytest.mark.parametrize("run_before", [False, True])
def test_a_bad_line_in_a_small_growing_log_costs_only_itself(bad, run_before):
    append(LOG, ROWS[:5])
    assert not run_before or etl() == 0
    with LOG.open("ab") as log:
        log.write(bad + b"\n")
    for end in (8, 11):
        append(LOG, ROWS[end - 3 : end])
        assert etl() == 0
        assert bits(rows_in()) == batch_of(ROWS[:end])
    assert [reject["line"] for reject in rejects()] == [7]


def test_a_growing_file_that_cannot_be_read_is_named_at_once(capsys):
    append(LOG, ROWS[:5])
    assert etl() == 0
    Path("in/b.csv").write_bytes(b"\xff\xfa\x81\n" * 50)
    assert etl() == 1 and "b.csv" in capsys.readouterr().err


@pytest.mark.parametrize("rotation", ["a.csv.1", "a.csv-20240301"])
def test_ties_keep_their_order_under_any_name_of_the_input(rotation):
    append(LOG, TIED[10:43])
    assert etl(inputs=os.path.abspath("in")) == 0
    append(LOG, TIED[43:75])
    LOG.rename(f"in/{rotation}")
    append(LOG, TIED[75:])
    assert etl() == 0
    append("in/0.csv", TIED[:10])
    assert etl(inputs="./in/") == 0
    assert bits(rows_in()) == batch_of(TIED) == batch_of_files("in")


@pytest.mark.parametrize("run_before", [False, True])
def test_with_no_time_rotations_are_folded_oldest_first(run_before):
    append(LOG, ROWS[:20])
    assert not run_before or main(UNTIMED) == 0
    append(LOG, ROWS[20:50])
    LOG.rename(f"{LOG}.2")
    append(f"{LOG}.1", ROWS[50:100])
    append(LOG, ROWS[100:])
    assert main(UNTIMED) == 0
    assert bits(rows_in()) == batch_of(ROWS)


def test_with_no_time_a_changed_file_is_named_and_the_advice_works(capsys):
    append(LOG, ROWS[:100])
    assert main(UNTIMED) == 0
    LOG.write_text(HEADER + lines(ROWS[50:]))
    assert main(UNTIMED) == 1 and "a.csv has changed" in capsys.readouterr().err
    LOG.unlink()
    append("in/b.csv", ROWS[100:])
    assert main(UNTIMED) == 0
    assert bits(rows_in()) == batch_of(ROWS)


@pytest.mark.parametrize("copy", ["in/a.csv.1", "elsewhere.csv"])
@pytest.mark.parametrize("timed", [False, True])
def test_copytruncate_under_a_logger_that_writes_its_header_once(copy, timed):
    run = etl if timed else lambda: main(UNTIMED)
    append(LOG, TIED[:75])
    assert run() == 0
    shutil.copy(LOG, copy)
    LOG.write_text(lines(TIED[75:76]))
    assert run() == 0
    append(LOG, TIED[76:])
    assert run() == 0
    assert bits(rows_in()) == batch_of(TIED)
    assert copy == "elsewhere.csv" or batch_of_files("in") == batch_of(TIED)
