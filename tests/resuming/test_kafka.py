"""Against a real broker."""

import json
import shutil
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest

from ewabeam_jobs.cli import main
from ewabeam_jobs.connectors.kafka import consumer as kafka_source
from ewabeam_jobs.connectors.kafka import sink as kafka_sink
from ewabeam_jobs.connectors.kafka.producer import TransactionalProducer
from resuming.jobs import (
    COLUMNS,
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
from resuming.threaded import threaded
from servers.kafka import until

ROWS = readings(300)


def send(kafka, topic, rows):
    kafka.send(topic, messages(rows), [r["sensor"] for r in rows])


def read(kafka, topic, count):
    """At least `count` committed messages, and all that the topic holds."""
    partitions = len(kafka.partitions(topic))
    until(lambda: len(kafka.committed(topic, partitions=partitions)) >= count)
    return [json.loads(sent) for sent in kafka.committed(topic, partitions=partitions)]


def test_a_backfill_goes_on_from_kafka_past_bad_messages_and_a_restart(kafka):
    topic = kafka.topic(partitions=3)
    append("in/a.csv", ROWS[:100])
    assert main(["batch", "in", "-o", "first", "--state", "state", *COLUMNS]) == 0
    lacking, retyped = {"ts": ROWS[0]["ts"], "temp": 1}, {**ROWS[0], "ts": {"a": 1}}
    kafka.send(topic, [b"not json", b"[", None, *messages([lacking, retyped])])
    send(kafka, topic, ROWS[100:200])
    for done, more in ((100, ROWS[200:]), (200, [])):
        with streaming(kafka.url(topic), "--wait", "100ms") as stream:
            stream.until_rows(done)
            stream.stop()
        send(kafka, topic, more)
    assert bits(rows_in("first") + rows_in()) == batch_of(ROWS)
    assert len({(r["source"], r["offset"]) for r in rejects()}) == len(rejects()) == 4


def test_kafka_to_kafka_outlives_the_broker(kafka):
    source, sink = kafka.topic(), kafka.topic(partitions=2)
    send(kafka, source, ROWS[:150])
    with streaming(kafka.url(source), "--wait", "0", output=kafka.url(sink)) as stream:
        read(kafka, sink, 150)
        kafka.stop()
        stream.until_said("waiting for kafka://")
        kafka.start()
        send(kafka, source, ROWS[150:])
        read(kafka, sink, 300)
        stream.stop()
    assert bits(read(kafka, sink, 300)) == batch_of(ROWS)


class Crash(BaseException):
    pass


@pytest.mark.parametrize("transaction", [1, 3])
@pytest.mark.parametrize("committed", [False, True])
def test_a_crash_around_a_transaction_doubles_nothing(kafka, transaction, committed, monkeypatch):
    topic = kafka.topic()
    monkeypatch.setattr(kafka_sink, "_TRANSACTION_ROWS", 100)
    name = "send" if committed else "_flush"
    step, calls = getattr(TransactionalProducer, name), []

    def crashing(*arguments):
        calls.append(step(*arguments))
        if len(calls) == transaction:
            raise Crash

    monkeypatch.setattr(TransactionalProducer, name, crashing)
    append("in/a.csv", ROWS)
    with pytest.raises(Crash):
        etl(output=kafka.url(topic))
    assert etl(output=kafka.url(topic)) == 0
    assert bits(read(kafka, topic, 300)) == batch_of(ROWS)


def test_from_latest_is_kept_though_no_message_came(kafka):
    topic = kafka.topic()
    send(kafka, topic, ROWS[:100])
    flags, columns = ["--from", "latest", "--wait", "0"], ["--key-from-message", "--value", "temp"]
    with streaming(kafka.url(topic), *flags, columns=columns) as stream:
        stream.until(lambda: topic.encode() in b"".join(contents("state").values()))
        stream.stop()
    send(kafka, topic, ROWS[100:])
    with streaming(kafka.url(topic), *flags, columns=columns) as stream:
        stream.until_rows(200)
    assert bits(rows_in()) == batch_of(ROWS[100:])
    assert all(r["key"] == r["sensor"] for r in rows_in())


def test_from_a_time(kafka):
    topic = kafka.topic()
    send(kafka, topic, ROWS[:100])
    time.sleep(0.01)
    start = datetime.now(UTC).isoformat()
    time.sleep(0.01)
    send(kafka, topic, ROWS[100:])
    with streaming(kafka.url(topic), "--from", start, "--wait", "0") as stream:
        stream.until_rows(200)
    assert bits(rows_in()) == batch_of(ROWS[100:])


def test_partitions_of_a_backlog_are_read_abreast(kafka, monkeypatch):
    topic, producer, rows = kafka.topic(partitions=2), kafka.producer(), readings(12_000)
    for number, message in enumerate(messages(rows)):
        producer.produce(topic, message, partition=int(number % 4 == 0), timestamp=1 + number // 7)
    assert producer.flush(60) == 0
    monkeypatch.setattr(kafka_source, "_POLL_MESSAGES", 2000)
    with threaded(kafka.url(topic)) as stream:
        stream.until(lambda: len(rows_in()) + len(rejects()) >= 12_000)
    assert rejects() == [] and bits(rows_in()) == batch_of(rows)


def test_messages_that_the_broker_deleted_unread_are_named(kafka):
    topic = kafka.topic()
    send(kafka, topic, ROWS[:100])
    with streaming(kafka.url(topic), "--wait", "0") as stream:
        stream.until_rows(100)
    send(kafka, topic, ROWS[100:])
    kafka.delete_records(topic, 150)
    with streaming(kafka.url(topic), "--wait", "0") as stream:
        stream.until_rows(250)
    assert ["offsets 100 to 149 were deleted" in r["reason"] for r in rejects()] == [True]


def test_mistakes_get_one_line_and_no_secret(kafka, capfd):
    topic = kafka.topic()
    send(kafka, topic, ROWS)
    append("in/a.csv", ROWS)
    secret = ["--source-option", "sasl.password=hunter2"]
    for words, cause in [
        ([kafka.url(topic + "x"), *secret], "unknown Kafka topic"),
        (["in", "-o", kafka.url(topic + "x")], "unknown Kafka topic"),
        ([kafka.url(topic), *secret, "--value", "tmp"], "did you mean 'temp'"),
        ([kafka.url(topic), *secret, "--source-option", "acks=hunter2"], "Kafka options"),
        ([kafka.url(topic), "--source-option", "enable.auto.commit=true"], "set by ewabeam"),
    ]:
        assert main(["stream", *words, "--state", "state", "--key", "sensor", "-q"]) == 2
        [line] = capfd.readouterr().err.splitlines()
        assert cause in line and "hunter2" not in line
    assert b"hunter2" not in b"".join(contents("state").values())


def test_a_row_too_large_for_the_output_holds_up_no_other(kafka):
    topic = kafka.topic()
    append("in/a.csv", [*ROWS[:5], ROWS[5] | {"id": "x" * 1_000_000}, *ROWS[6:10]])
    assert etl(output=kafka.url(topic)) == 0
    expected = batch_of(ROWS[:10])
    del expected["r5"]
    assert bits(read(kafka, topic, 9)) == expected
    assert [reject["line"] for reject in rejects("state/rejects.jsonl")] == [7]


def test_a_state_restored_from_a_copy_skips_no_row(kafka):
    topic = kafka.topic()
    append("in/a.csv", ROWS[:10])
    assert etl(output=kafka.url(topic)) == 0
    shutil.copytree("state", "copy")
    append("in/a.csv", ROWS[10:20])
    assert etl(output=kafka.url(topic)) == 0
    shutil.copytree("copy", "state", dirs_exist_ok=True)
    Path("in/a.csv").unlink()
    append("in/b.csv", ROWS[20:25])
    assert etl(output=kafka.url(topic)) == 0
    assert [r["id"] for r in read(kafka, topic, 20)] == [r["id"] for r in ROWS[:25]]
