"""What happens to a real topic while a job reads it or writes to it."""

import json
from pathlib import Path

import pytest

from ewabeam.errors import EwabeamError
from ewabeam.state.records import ID
from ewabeam.state.store import Store
from ewabeam_jobs.connectors.kafka.consumer import Consumer
from resuming.jobs import append, batch_of, bits, etl, messages, readings, rejects, rows_in
from resuming.threaded import threaded

ROWS = readings(300)
LIMIT = {"max.message.bytes": 256 * 1024}


def sent(kafka, topic, **how):
    return [json.loads(message) for message in kafka.committed(topic, **how)]


def make_anew(kafka, topic, rows, partitions=1):
    kafka.delete(topic)
    kafka.topic(partitions, topic)
    kafka.send(topic, messages(rows), [r["sensor"] for r in rows])


@pytest.mark.parametrize(("first", "partitions"), [(100, 1), (250, 1), (100, 3)])
def test_a_topic_made_anew_while_the_job_is_down(kafka, first, partitions):
    topic = kafka.topic()
    kafka.send(topic, messages(ROWS[:first]))
    with threaded(kafka.url(topic), "--strict") as stream:
        stream.until_rows(first)
    make_anew(kafka, topic, ROWS[first:], partitions)
    with threaded(kafka.url(topic), "--strict") as stream:
        stream.until_rows(300)
    assert stream.log.count("was deleted and made anew") == 1
    assert bits(rows_in()) == batch_of(ROWS)


def test_a_topic_made_anew_under_a_running_job(kafka):
    topic = kafka.topic(2)
    kafka.send(topic, messages(ROWS[:20]), [r["sensor"] for r in ROWS[:20]])
    with threaded(kafka.url(topic), "--strict") as stream:
        stream.until_rows(20)
        make_anew(kafka, topic, ROWS[20:200], partitions=2)
        stream.until_rows(200)
        kafka.delete(topic)
        stream.until_said("does not exist any more")
        kafka.topic(1, topic)
        kafka.send(topic, messages(ROWS[200:]))
        stream.until_rows(300)
    assert stream.log.count("was deleted and made anew") == 2
    assert bits(rows_in()) == batch_of(ROWS)


def test_a_backlog_that_is_deleted_with_its_topic_is_listed(kafka, monkeypatch):
    topic, rows, fetch, fetches = kafka.topic(), readings(5100), Consumer.fetch, []
    kafka.send(topic, messages(rows[:5000]))

    def deleting(consumer, *arguments):
        if rows_in() and not fetches:
            fetches.append(make_anew(kafka, topic, rows[5000:]))
        return fetch(consumer, *arguments)

    monkeypatch.setattr("ewabeam_jobs.connectors.kafka.consumer._POLL_MESSAGES", 1)
    monkeypatch.setattr(Consumer, "fetch", deleting)
    with threaded(kafka.url(topic)) as stream:
        stream.until(lambda: any(r["id"] == "r5099" for r in rows_in()))
    read, [gap] = len(rows_in()) - 100, rejects()
    assert f"offsets {read} to 4999 were deleted with their topic" in gap["reason"]
    assert bits(rows_in()) == batch_of(rows[:read] + rows[5000:])


def test_a_client_that_fetches_no_more_is_replaced(kafka, monkeypatch):
    topic, fetch, first = kafka.topic(2), Consumer.fetch, []
    kafka.send(topic, messages(ROWS), [r["sensor"] for r in ROWS])

    def stuck(consumer, *arguments):
        first[:] = first or [consumer]
        return consumer is not first[0] and fetch(consumer, *arguments)

    monkeypatch.setattr("ewabeam_jobs.connectors.kafka.source._STUCK_SECONDS", 2)
    monkeypatch.setattr(Consumer, "fetch", stuck)
    with threaded(kafka.url(topic)) as stream:
        stream.until_rows(300)
    assert bits(rows_in()) == batch_of(ROWS)


def test_deleted_transaction_markers_are_no_gap(kafka):
    topic = kafka.topic()
    producer = kafka.producer(transactional_id=topic)
    producer.init_transactions(60)

    def transact(rows, end):
        producer.begin_transaction()
        for message in messages(rows):
            producer.produce(topic, message)
        producer.flush(60)
        end(60)

    transact(ROWS[20:30], producer.abort_transaction)
    for done in (10, 20):
        transact(ROWS[done - 10 : done], producer.commit_transaction)
        with threaded(kafka.url(topic), "--strict") as stream:
            stream.until_rows(done)
        assert "deleted" not in stream.log
        kafka.delete_records(topic, -1)
    assert bits(rows_in()) == batch_of(ROWS[:20])


def test_tombstones_are_counted_and_passed_over(kafka):
    topic = kafka.topic()
    payloads = [*[None] * 600, *messages(ROWS[:5]), None, b"", *messages(ROWS[5:]), b"[", None]
    kafka.send(topic, payloads)
    with threaded(kafka.url(topic)) as stream:
        stream.until_rows(300)
    assert (stream.totals.read, stream.totals.skipped) == (301, 603)
    assert [reject["offset"] for reject in rejects()] == [902]
    assert bits(rows_in()) == batch_of(ROWS)


@pytest.mark.parametrize("stamp", [1_700_000_000_000_000, 2**63 - 1])
@pytest.mark.parametrize("timed", [False, True])
def test_a_timestamp_that_is_no_time_costs_at_most_its_message(kafka, stamp, timed):
    topic = kafka.topic(2, settings={"message.timestamp.after.max.ms": 2**63 - 1})
    rows = ROWS[:9] if timed else [{"sensor": "a", "temp": number} for number in range(9)]
    columns = ["--key", "sensor", "--value", "temp", "--max-future", "never"]
    kafka.send(topic, messages(rows[:4]), partition=0)
    kafka.send(topic, messages(rows[4:5]), partition=0, timestamp=stamp)
    with threaded(kafka.url(topic), columns=columns) as stream:
        stream.until_rows(4 + timed)
        kafka.send(topic, messages(rows[5:]), partition=0)
        stream.until_rows(8 + timed)
    listed = [(r["offset"], f"timestamp {stamp} is not" in r["reason"]) for r in rejects()]
    assert listed == ([] if timed else [(4, True)])


def test_a_topic_with_a_low_limit_takes_all_rows_that_fit(kafka):
    topic, rows = kafka.topic(settings=LIMIT), readings(8000)
    append("in/a.csv", [*rows[:5], rows[5] | {"id": "x" * 300_000}, *rows[6:]])
    assert etl(output=kafka.url(topic)) == 0
    expected = batch_of(rows)
    del expected["r5"]
    assert bits(sent(kafka, topic, isolation="read_uncommitted")) == expected
    assert [reject["line"] for reject in rejects("state/rejects.jsonl")] == [7]


def test_a_limit_that_is_lowered_under_a_running_job(kafka):
    source, topic = kafka.topic(), kafka.topic()
    rows = [*ROWS[:150], ROWS[150] | {"id": "x" * 300_000}, *ROWS[151:]]
    kafka.send(source, messages(rows[:100]))
    with threaded(kafka.url(source), output=kafka.url(topic)) as stream:
        stream.until(lambda: len(kafka.committed(topic)) == 100)
        kafka.configure(topic, LIMIT)
        kafka.send(source, messages(rows[100:]))
        stream.until(lambda: len(kafka.committed(topic)) == 299)
    assert [r["id"] for r in sent(kafka, topic)] == [r["id"] for r in ROWS if r["id"] != "r150"]
    [reject] = rejects("state/rejects.jsonl")
    assert json.loads(reject["raw"])["id"] == rows[150]["id"]
    assert (stream.totals.written, stream.totals.rejected) == (299, 1)


def test_a_compressed_row_may_be_larger_than_the_limit(kafka):
    topic = kafka.topic(settings=LIMIT)
    append("in/a.csv", [ROWS[0] | {"id": "x" * 300_000}, *ROWS[1:]])
    assert etl("--sink-option", "compression.type=lz4", output=kafka.url(topic)) == 0
    assert len(kafka.committed(topic)) == 300


def test_an_output_topic_that_is_made_anew_is_waited_for(kafka):
    source, topic = kafka.topic(), kafka.topic()
    kafka.send(source, messages(ROWS[:100]))
    with threaded(kafka.url(source), output=kafka.url(topic)) as stream:
        stream.until(lambda: len(kafka.committed(topic)) == 100)
        kafka.delete(topic)
        kafka.send(source, messages(ROWS[100:]))
        stream.until_said("waiting for kafka://")
        kafka.topic(1, topic)
        stream.until(lambda: len(kafka.committed(topic)) >= 200)
    assert [r["id"] for r in sent(kafka, topic)] == [r["id"] for r in ROWS[100:]]


def test_a_fenced_producer_ends_the_job_and_loses_nothing(kafka):
    source, topic = kafka.topic(), kafka.topic()
    kafka.send(source, messages(ROWS[:100]))
    with threaded(kafka.url(source), output=kafka.url(topic)) as stream:
        stream.until(lambda: len(kafka.committed(topic)) == 100)
        with Store(Path("state")) as store:
            name = f"ewabeam-{store.get(ID)}"
        kafka.producer(transactional_id=name).init_transactions(60)
        kafka.send(source, messages(ROWS[100:]))
        error = stream.failure()
    assert type(error) is EwabeamError and "run only one of them" in str(error)
    with threaded(kafka.url(source), output=kafka.url(topic)) as stream:
        stream.until(lambda: len(kafka.committed(topic)) >= 300)
    assert bits(sent(kafka, topic)) == batch_of(ROWS)
