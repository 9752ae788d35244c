"""Against a real cluster of two brokers: lost leaders, cut logs, quotas and logins."""

import json
import os

import pytest

from ewabeam_jobs.cli import main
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
)
from resuming.threaded import threaded
from servers.kafka import until
from servers.kafka_pair import PASSWORD, kafka_pair

ROWS = readings(1500)


@pytest.fixture(scope="module")
def pair(kafka_server, tmp_path_factory):
    with kafka_pair(tmp_path_factory.mktemp("pair")) as brokers:
        yield brokers


@pytest.fixture
def first(pair):
    return pair[0]


@pytest.fixture
def second(pair):
    return pair[1].start()


@pytest.fixture(autouse=True)
def frequent_status(monkeypatch):
    monkeypatch.setattr("ewabeam_jobs.status.EVERY_SECONDS", 0.5)


def start_again(second, topic):
    second.start()
    until(lambda: all(partition.leader > 0 for partition in second.partitions(topic)))


def test_a_partition_with_no_leader_holds_up_no_other_and_then_none_is_late(first, second):
    topic = first.topic(replicas=[[1], [2], [2]])
    first.send(topic, messages(ROWS[:100]), partition=1)
    with threaded(first.url(topic), "--wait", "1s") as stream:
        stream.until_rows(100)
        second.stop()
        first.send(topic, messages(ROWS[100:200]), partition=0)
        stream.until_rows(200)
        stream.until_said("rejected; no leader answers for partitions 1, 2")
    first.send(topic, messages(ROWS[200:300]), partition=0)
    with threaded(first.url(topic)) as stream:
        stream.until_rows(300)
        stream.until_said("lag unknown")
        start_again(second, topic)
        producer = first.producer()
        for number, message in enumerate(messages(ROWS[300:])):
            producer.produce(topic, message, partition=number // 20 % 3, timestamp=1 + number)
            if number % 20 == 19:
                assert producer.flush(60) == 0
        stream.until(lambda: len(rows_in()) + len(rejects()) >= 1500)
        stream.until(lambda: stream.log.endswith("0 rejected\n"))
    assert rejects() == [] and bits(rows_in()) == batch_of(ROWS)


def test_leaders_move_under_a_job_that_knows_only_the_broker_that_stops(first, second):
    source, topic = (first.topic(replicas=[[2, 1], [1, 2]]) for _ in range(2))

    def pass_on(start, end):
        first.send(source, messages(ROWS[start:end]), [r["sensor"] for r in ROWS[start:end]])
        stream.until(lambda: len(first.committed(topic, partitions=2)) >= end)

    with threaded(second.url(source), "--strict", output=second.url(topic)) as stream:
        pass_on(0, 500)
        second.stop()
        pass_on(500, 1000)
        second.start()
        for name in (source, topic):
            first.lead_again(name)
        pass_on(1000, 1500)
    assert bits([json.loads(m) for m in first.committed(topic, partitions=2)]) == batch_of(ROWS)


def test_a_log_that_lost_its_tail_and_grew_again_is_read_from_the_cut(first, second):
    topic = first.topic(replicas=[[2]])
    folder = second.folder / "data" / f"{topic}-0"
    second.send(topic, messages(ROWS[:100]))
    (log,) = folder.glob("*.log")
    size = log.stat().st_size
    second.send(topic, messages(ROWS[100:200]))
    with threaded(first.url(topic)) as stream:
        stream.until_rows(200)
    second.stop()
    os.truncate(log, size)  # as after a power cut
    for file in (*folder.glob("*index"), *folder.glob("*.snapshot")):
        file.unlink()
    (folder.parent / ".kafka_cleanshutdown").unlink()
    start_again(second, topic)
    second.send(topic, messages(ROWS[200:]))
    with threaded(first.url(topic), "--strict") as stream:
        stream.until_rows(1500)
    assert "the broker lost offsets 100 to 199 after they were read" in stream.log
    assert bits(rows_in()) == batch_of(ROWS)


def test_an_output_under_a_quota_goes_on_at_that_rate(first, capsys):
    """All the rows together take longer than a transaction may."""
    topic, rows = first.topic(), readings(9000)
    first.limit_rate("slow", 100_000)
    append("in/a.csv", rows)
    options = ["--sink-option=client.id=slow", "--sink-option=transaction.timeout.ms=8000"]
    assert etl(*options, output=first.url(topic)) == 0
    assert "and more wait" in capsys.readouterr().err
    assert bits([json.loads(m) for m in first.committed(topic)]) == batch_of(rows)
    assert len(first.committed(topic, isolation="read_uncommitted")) < 1.5 * len(rows)


def login(broker, kind, topic, flag, **changes):
    """The URL of a listener, and the options that it takes."""
    options = {"ssl_ca_location": "{}/issuer.pem"}
    if kind == "sasl":
        options |= {"security_protocol": "SASL_SSL", "sasl_mechanism": "PLAIN"}
        options |= {"sasl_username": "admin", "sasl_password": PASSWORD}
    else:
        options |= {"security_protocol": "SSL", "ssl_certificate_location": "{}/client.pem"}
        options |= {"ssl_key_location": "{}/client.key"}
    flags = [
        f"{flag}={name.replace('_', '.')}={value.format(broker.certificates)}"
        for name, value in (options | changes).items()
        if value
    ]
    return f"kafka://{getattr(broker, kind)}/{topic}", flags


@pytest.mark.parametrize(("reads", "writes"), [("sasl", "tls"), ("tls", "sasl")])
def test_good_logins(first, reads, writes):
    source, topic = first.topic(), first.topic()
    first.send(source, messages(ROWS))
    url, flags = login(first, reads, source, "--source-option")
    output, more = login(first, writes, topic, "--sink-option")
    with threaded(url, *flags, *more, output=output) as stream:
        stream.until(lambda: len(first.committed(topic)) == 1500)
    assert PASSWORD.encode() not in b"".join([stream.log.encode(), *contents(".").values()])


STRANGER = {"ssl_certificate_location": "{}/stranger.pem", "ssl_key_location": "{}/stranger.key"}


@pytest.mark.parametrize("flag", ["--source-option", "--sink-option"])
@pytest.mark.parametrize(
    ("kind", "changes", "remedy"),
    [
        ("sasl", {"sasl_password": f"{PASSWORD}!"}, "sasl.password"),
        ("sasl", {"sasl_username": "writer"}, "give this login the right"),
        ("sasl", {"ssl_ca_location": "{}/stranger.pem"}, "ssl.ca.location"),
        ("tls", STRANGER, "ssl.certificate.location"),
        ("tls", dict.fromkeys(STRANGER), "ssl.certificate.location"),
    ],
)
def test_bad_logins_get_one_line(first, flag, kind, changes, remedy, capfd, monkeypatch):
    monkeypatch.setattr("ewabeam_jobs.connectors.kafka.client.REQUEST_SECONDS", 0.5)
    append("in/a.csv", ROWS[:10])
    url, flags = login(first, kind, first.topic(), flag, **changes)
    ends = [url] if flag == "--source-option" else ["in", "-o", url]
    assert main(["stream", *ends, "--state", "state", *COLUMNS, *flags, "-q"]) == 1
    [line] = capfd.readouterr().err.splitlines()
    assert remedy in line and PASSWORD not in line


def test_a_login_that_may_not_ask_for_the_topics_limit(first):
    topic, rows = first.topic(settings={"max.message.bytes": 100_000}), readings(3000)
    own = [("TRANSACTIONAL_ID", "ewabeam-", "WRITE"), ("GROUP", "ewabeam-", "READ")]
    first.allow("writer", ("TOPIC", topic, "WRITE"), ("TOPIC", topic, "READ"), *own)
    large = {5: 300_000, 900: 90_000, 2000: 120_000}
    append("in/a.csv", [r | {"id": r["id"] + "x" * large.get(n, 0)} for n, r in enumerate(rows)])
    url, flags = login(first, "sasl", topic, "--sink-option", sasl_username="writer")
    assert etl(*flags, output=url) == 0
    listed = [json.loads(reject["raw"]) for reject in rejects("state/rejects.jsonl")]
    assert [r["id"].rstrip("x") for r in listed] == ["r5", "r2000"]
    found = [*listed, *map(json.loads, first.committed(topic))]
    assert bits([r | {"id": r["id"].rstrip("x")} for r in found]) == batch_of(rows)
