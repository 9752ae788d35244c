"""Streams from standard input and from a folder."""

import json
import random
import signal
import subprocess
import time
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from ewabeam.core.columns import TIME
from ewabeam.state.store import Store
from ewabeam_jobs import status
from ewabeam_jobs.cli import main
from ewabeam_jobs.connectors.stdio import source as stdin
from ewabeam_jobs.formats import limits
from ewabeam_jobs.local import waiting as holding
from ewabeam_jobs.summary import Summary
from resuming.jobs import (
    EPOCH,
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
    stream_stdin,
    streaming,
)

ROWS = readings(200)


def test_standard_input_to_standard_output_resumes(capsys):
    printed = []
    for piece in (ROWS[:120], ROWS[120:]):
        assert stream_stdin(HEADER + lines(piece), "--format", "jsonl") == 0
        printed += map(json.loads, capsys.readouterr().out.splitlines())
    assert bits(printed) == batch_of(ROWS)


def test_bad_lines_go_to_the_rejects_and_the_rest_goes_on():
    bad = [b"{not json", b'{"id": "x", "sensor": "s1", "temp": 1}', b"[" * 100_000, b"\xff\xfe"]
    good = messages(ROWS)
    assert stream_stdin(b"\n".join(good[:50] + bad + good[50:]), "-o", "out") == 0
    assert bits(rows_in()) == batch_of(ROWS)
    assert sorted(reject["line"] for reject in rejects()) == [51, 52, 53, 54]


def test_a_row_from_the_future_makes_no_other_late():
    future = row("future", round(time.time()) + 7200 - EPOCH, "s1", 1.0)
    assert stream_stdin(HEADER + lines([*ROWS[:100], future]), "-o", "out") == 0
    assert stream_stdin(HEADER + lines(ROWS[100:]), "-o", "out") == 0
    assert bits(rows_in()) == batch_of(ROWS)
    assert [(r["line"], "--max-future" in r["reason"]) for r in rejects()] == [(102, True)]


def test_a_wrong_time_zone_is_named(capsys):
    ahead = datetime.fromtimestamp(time.time() + 9 * 3600, UTC).strftime("%Y-%m-%d %H:%M:%S")
    text = HEADER + lines({**r, "ts": ahead} for r in ROWS)
    assert stream_stdin(text, "-o", "out", "--timezone", "Europe/London") == 1
    assert "--timezone" in capsys.readouterr().err
    assert stream_stdin(text, "-o", "out", "--timezone", "Asia/Tokyo") == 0
    assert len(rows_in()) == len(ROWS)


def test_several_series_and_no_key_are_refused(capsys, monkeypatch):
    rows = [row(f"{n}{sensor}", n, sensor, n / 7) for n in range(60) for sensor in "abc"]
    append("in/a.csv", rows)
    assert main(["etl", "in", "-o", "out", "--state", "state", "--value", "temp"]) == 2
    assert "--key sensor" in capsys.readouterr().err


def test_a_pipe_parsed_in_pieces_gains_a_field_on_the_way(monkeypatch):
    monkeypatch.setattr(stdin, "SAMPLE_BYTES", 2000)
    monkeypatch.setattr(limits, "SAMPLE_BYTES", 2000)
    monkeypatch.setattr(stdin, "_PARSED_BYTES", 500)
    rows = [r | {"site": "north"} if n >= 90 else r for n, r in enumerate(ROWS)]
    texts = messages(rows)
    texts.insert(150, b"{torn")
    assert stream_stdin(b"\n".join(texts), "-o", "out", "--threads", "4") == 0
    assert bits(rows_in()) == batch_of(ROWS)
    assert {r["id"]: r["site"] for r in rows_in()} == {r["id"]: r.get("site") for r in rows}
    assert [(r["line"], r["raw"]) for r in rejects()] == [(151, "{torn")]


def timed(*pairs):
    keys, times = zip(*pairs, strict=True)
    return pa.record_batch({"k": list(keys), TIME: list(times)})


def released(held, batches, caught_up=False):
    due = held.release(held.before(batches), ("k",), 10, caught_up)
    return [tuple(r.values()) for batch in due for r in batch.to_pylist()]


def test_a_row_waits_for_its_own_key_or_for_the_clock(monkeypatch):
    clock = [0]
    monkeypatch.setattr(holding.time, "time_ns", lambda: clock[0])
    held = holding.Waiting(None)
    assert released(held, [timed(("a", 0), ("b", 1), ("a", 9))], caught_up=True) == []
    clock[0] = 5
    held = holding.Waiting(held.saved())
    assert released(held, [timed(("b", 0), ("b", 2), ("a", 10))]) == [("a", 0)]
    clock[0] = 10
    assert released(held, []) == []
    assert released(held, [], caught_up=True) == [("b", 0), ("b", 1), ("a", 9)]
    assert len(held) == 2


def test_of_too_many_rows_the_first_wait_for_any_key(monkeypatch):
    clock = [0]
    monkeypatch.setattr(holding.time, "time_ns", lambda: clock[0])
    monkeypatch.setattr(holding, "MOST_WAITING", 3)
    held = holding.Waiting(None)
    assert released(held, [timed(("a", 5), ("b", 6), ("c", 7), ("d", 8), ("e", 9))]) == []
    clock[0] = 1
    assert released(held, [timed(("slow", 0), ("a", 4), ("f", 16))]) == [
        ("a", 4),
        ("a", 5),
        ("b", 6),
    ]
    assert len(held) == 5


@pytest.mark.parametrize("seed", range(5))
def test_disorder_within_the_wait_comes_out_in_order(seed):
    chance = random.Random(seed)
    rows = [(chance.choice("abc"), second) for second in range(300)]
    arrived = sorted(rows, key=lambda r: r[1] + chance.uniform(0, 10))
    held, out = holding.Waiting(None), []
    for piece in np.array_split(np.arange(300), 40):
        held = holding.Waiting(held.saved())
        out += released(held, [timed(*sorted((arrived[i] for i in piece), key=lambda r: r[1]))])
    out += [tuple(r.values()) for batch in held.everything() for r in batch.to_pylist()]
    assert sorted(out, key=lambda r: r[0]) == sorted(rows)


def test_a_watched_folder_waits_stops_and_resumes(capsys):
    with streaming("in", "--wait", "1h") as stream:
        append("in/a.csv", ROWS[50:100])
        stream.until_said("key 'sensor'")
        assert etl() == 1
        assert "in use by another run" in capsys.readouterr().err
        stream.stop(signal.SIGINT)
        assert "50 rows wait" in stream.log
    assert rows_in() == []
    append("in/b.csv", ROWS[:50])
    with streaming("in", "--wait", "200ms") as stream:
        stream.until_rows(100)
        append("in/a.csv", [row("late", 0, "s1", 1.0), *ROWS[100:]])
        stream.until_rows(200)
        assert main(["state", "state"]) == 0
        stream.stop()
        assert "151 rows read, 200 written, 1 rejected" in stream.log
    assert len(capsys.readouterr().out.splitlines()) == 1 + 5
    assert bits(rows_in()) == batch_of(ROWS)
    assert [(r["source"], r["line"]) for r in rejects()] == [("in/a.csv", 52)]


def test_a_pipe_answers_each_line_as_it_comes():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with streaming("-", "--wait", "0", output="-", **pipes) as stream:
        stream.process.stdin.write(HEADER + lines([row(0, 0, "a", 40)]))
        assert stream.process.stdout.readline().startswith("id,ts,sensor,temp,temp_ewa")
        assert stream.process.stdout.readline().endswith(",1\n")
        stream.process.stdin.write(lines([row(1, 1, "a", 49)]))
        ewa = stream.process.stdout.readline().split(",")[4]
        assert float(ewa) == pytest.approx(8.5 / 0.19)
        stream.stop()


def test_the_status_line(monkeypatch, capsys):
    assert stream_stdin(HEADER + lines(ROWS), "-o", "out") == 0
    clock = iter([0.0, 10.0])
    with Store("state") as store, monkeypatch.context() as patch:
        patch.setattr(status.time, "monotonic", lambda: next(clock))
        status.Status(store, Summary(read=500, late=2, rejected=3)).show(lag=7)
    assert "50 rows/s, lag 7, 0 waiting, 5 keys, 2 late, 3 rejected" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ("stream in -o out", "--state"),
        ("stream in -o out.csv --state state", "folder"),
        ("stream in --state state --late refold", "Parquet"),
        ("stream in --state state --wait 5", "--wait"),
        ("stream in --state state --from latest", "Kafka"),
        ("stream kafka://127.0.0.1:1/a --state state --from soon", "--from"),
        ("stream kafka://127.0.0.1:1/a -o kafka://127.0.0.1:1/a --state state", "both"),
        ("stream in -o mqtt://127.0.0.1:1/a/+ --state state", "prefix"),
        ("stream mqtt://127.0.0.1:1/# -o mqtt://localhost:1/a --state state", "would read"),
        ("etl - --state state", "stream"),
        ("etl in -o in --state state", "writes"),
        ("etl in -o out --state out/state", "outside"),
        ("etl in -o out --state state --beta 2", "beta"),
    ],
)
def test_wrong_usage_changes_nothing(words, named, capsys):
    assert main(words.split()) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert named in line
    assert [path.name for path in Path().iterdir()] == ["in"]
