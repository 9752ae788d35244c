"""Running streams: silence by the clock, kills, and events that go to real brokers."""

import json
import random
import time
from datetime import UTC, datetime
from pathlib import Path
from subprocess import PIPE

import pytest

from ewabeam_jobs.cli import main
from resuming.jobs import COLUMNS, append, etl, messages, streaming
from watching.plain import RULES, eventful, expected_events, plain, sent


def now_as_text(shift=0):
    return datetime.fromtimestamp(time.time() + shift, UTC).isoformat()


def test_sensors_that_stop_fall_silent_with_no_other_traffic_whatever_their_clocks():
    with streaming("-", "--silent", "2s", "--wait", "0", stdin=PIPE, text=True) as stream:

        def send(*sensors):
            for sensor, shift in sensors:
                line = json.dumps({"ts": now_as_text(shift), "sensor": sensor, "temp": 1})
                print(line, file=stream.process.stdin, flush=True)

        send(("first", 0))
        stream.until(lambda: len(sent()) == 1)
        began = time.monotonic()
        send(("right", 0), ("slow", -7200))
        stream.until(lambda: len(sent()) > 1)
        assert time.monotonic() - began >= 2
        stream.until(lambda: len(sent()) == 3)
        send(("slow", -7200))
        stream.until(lambda: len(sent()) == 5)
        stream.stop()
    assert sorted((e["key"]["sensor"], e["event"]) for e in sent()) == [
        ("first", "silent"),
        ("right", "silent"),
        ("slow", "resumed"),
        ("slow", "silent"),
        ("slow", "silent"),
    ]


def test_a_backlog_whose_partitions_are_read_unevenly_gives_the_events_of_batch(kafka):
    rows, source = eventful(6000), kafka.topic(partitions=3)
    kafka.send(source, messages(rows), [r["sensor"] for r in rows])
    # Once it is caught up, the stream goes on to find every key silent.
    expected = expected_events(rows, end=float("inf"))
    small_fetches = ["--source-option", "max.partition.fetch.bytes=4000"]
    with streaming(kafka.url(source), *RULES, "--wait", "0", *small_fetches) as stream:
        stream.until(lambda: len(sent()) >= len(expected))
        stream.stop()
    assert plain(sent()) == expected


def test_each_event_reaches_kafka_once_over_kills(kafka):
    rows, source, events = eventful(3000), kafka.topic(partitions=3), kafka.topic()
    expected, chance = expected_events(rows, silent=None), random.Random(0)
    flags = [*RULES[:4], "--events", kafka.url(events), "--wait", "0"]

    def send(some):
        kafka.send(source, messages(some), [r["sensor"] for r in some])

    for start in (0, 1000, 2000):
        send(rows[start : start + 500])
        with streaming(kafka.url(source), *flags) as stream:
            stream.until_rows(start + 500)
            send(rows[start + 500 : start + 1000])
            time.sleep(chance.random() / 10)
    with streaming(kafka.url(source), *flags) as stream:
        stream.until(lambda: len(kafka.committed(events)) >= len(expected))
    assert plain(map(json.loads, kafka.committed(events))) == expected


@pytest.mark.parametrize("job", ["batch", "etl"])
def test_file_jobs_send_their_events_to_kafka(job, kafka):
    rows, topic = eventful(200), kafka.topic()
    append("in/a.csv", rows)
    words = [job, "in", "-o", "out", "--state", "state", *COLUMNS, *RULES]
    assert main([*words, "--events", kafka.url(topic)]) == 0
    assert etl(*RULES, "--events", kafka.url(topic)) == 0
    assert plain(map(json.loads, kafka.committed(topic))) == expected_events(rows)
    assert not Path("out.events.jsonl").exists()
