"""Rules on a real Flink give the events of the plain rules, each once."""

from collections import Counter
from pathlib import Path

import pyarrow as pa

from ewabeam_jobs.cli import main
from ewabeam_jobs.flink.checkpoints import WriterState
from ewabeam_jobs.flink.stream_events import append_once
from ewabeam_jobs.writing import JSON
from resuming.jobs import COLUMNS, append, row, rows_in
from runners.tools import Running
from watching.plain import RULES, eventful, expected_events, plain, seconds, sent


def test_a_backfill_and_a_stream_through_a_failure_and_a_change_of_rules(flink):
    rows, on_flink = eventful(600), ["--runner", "flink", "--", *flink.beam_args]
    append("in/1.csv", rows[:200])
    job_words = ["in", "-o", "out", "--state", "state", *COLUMNS]
    assert main(["batch", *job_words, *RULES, *on_flink]) == 0
    assert plain(sent()) == expected_events(rows[:200])

    def arrive(name, some):
        append(f"{name}.csv", some)
        Path(f"{name}.csv").rename(f"in/{name}.csv")

    # One key comes back after it has expired. The others must fall silent meanwhile.
    end = int(seconds(rows[-1]["ts"]))
    later = [row(900, end + 5000, "s2", 20), row(901, end + 5000, "new", 20)]
    # Some of these share the bucket of s3, whose state is then sure to be looked at.
    later += [row(1000 + n, end + 5000, f"other{n}", 20) for n in range(98)]
    stream = ["stream", *job_words, "--wait", "0", "--settle", "0"]
    on_flink += ["--parallelism=1", "--checkpointing_interval=3600000"]
    arrive("2", rows[200:400])
    with Running(*stream, *RULES, "--expire", "1h", *on_flink) as job:
        job.until(lambda: len(sent()) > len(expected_events(rows[:300])))
        flink.cancel_all()
    # There is no checkpoint yet, so all of that is read again.
    arrive("3", [*rows[400:], *later])
    everything = set(expected_events(rows, end=float("inf")))
    with Running(*stream, *RULES, "--expire", "1h", *on_flink) as job:
        job.until(lambda: everything <= set(plain(sent())) and len(rows_in()) == 700)
        job.stop()
    events = [event for event in plain(sent()) if event[1] < end + 5000]
    assert events == sorted(everything)
    assert {r["temp_count"] for r in rows_in() if r["id"] in ("r900", "r901")} == {1}

    # With no traffic at all, the clock takes over from the watermark.
    arrive("4", [row(902, end + 5001, "new", 20), row(904, end + 5001, "s3", 20)])
    with Running(*stream, "--silent", "2s", *on_flink) as job:
        job.until(lambda: ("new", end + 5003, "silent", "", 0) in plain(sent()))
        job.stop()
    assert "savepoint-" in job.said

    arrive("5", [row(903, end + 5002, "new", 20)])
    with Running(*stream, *on_flink) as job:
        job.until(lambda: len(rows_in()) == 703)
        job.stop()
    counts = {r["id"]: r["temp_count"] for r in rows_in()}
    # s3 had left the savepoint before its row came. With no --expire, the backfill seeds it again.
    backfilled = sum(r["sensor"] == "s3" and r["temp"] is not None for r in rows[:200])
    assert (counts["r903"], counts["r904"]) == (3, backfilled + 1)


def test_a_writer_that_goes_back_adds_only_what_the_file_lacks():
    def write(state, *lines):
        append_once(file, pa.record_batch({JSON: list(lines)}), state)

    file = Path("events.jsonl")
    write(first := WriterState(), b"a", b"b")
    write(WriterState(events_size=first.events_size), b"b", b"c", b"d")
    with file.open("ab") as torn:
        torn.write(b"e-")
    write(first, b"d")
    write(first, b"e", b"c", b"b", b"b")
    assert Counter(file.read_text().splitlines()) == Counter("abbbcde")
    assert first.events_ahead == []
