"""What befalls a session on a real Mosquitto: each heals, or is named and listed."""

import json
import socket
import threading
import uuid
from contextlib import contextmanager, suppress
from itertools import pairwise

import pytest

from ewabeam.durations import SECOND
from ewabeam.errors import UsageError
from ewabeam_jobs import status
from ewabeam_jobs.connectors.mqtt.gaps import Gaps, Rivalry
from resuming.jobs import batch_of, bits, messages, readings, rejects, rows_in, streaming
from resuming.threaded import threaded
from servers.mosquitto import Mosquitto
from servers.process import HOST

ROWS = readings(40)
PROTOCOLS = pytest.mark.parametrize("protocol", ["protocol=5", "protocol=3.1.1"])
BY_TOPIC = ["--key-from-message", "--value", "temperature"]


@pytest.fixture
def broker(mosquitto, tmp_path):
    """One of its own, to be harmed."""
    with Mosquitto(tmp_path / "broker") as own:
        yield own


@pytest.fixture(autouse=True)
def quick_status(monkeypatch):
    monkeypatch.setattr(status, "EVERY_SECONDS", 0.2)


def reasons():
    return [reject["reason"] for reject in rejects()]


@PROTOCOLS
def test_a_lost_session_is_listed_and_a_kept_one_is_not(broker, protocol):
    with threaded(broker.url("t"), "--source-option", protocol) as stream:
        stream.until_said("subscribed to")
        broker.publish("t", messages(ROWS[:10]))
        stream.until_rows(10)
        broker.stop()
        stream.until_said("lag unknown")
        broker.start()
        stream.until_said("subscribed to", 2)
        assert "missing" not in stream.log
        broker.forget_sessions()
        stream.until_said("subscribed to", 3)
        broker.publish("t", messages(ROWS[10:20]))
        stream.until_rows(20)
    assert len(reasons()) == 1
    broker.forget_sessions()
    broker.publish("t", messages(ROWS[20:30]))
    with threaded(broker.url("t"), "--source-option", protocol) as stream:
        stream.until_said("subscribed to")
        broker.publish("t", messages(ROWS[30:]))
        stream.until_rows(30)
    assert bits(rows_in()) == batch_of(ROWS[:20] + ROWS[30:])
    assert len(reasons()) == 2
    assert all("may be missing; the broker no longer had" in reason for reason in reasons())
    assert reasons()[1] in stream.log and "the last run" not in reasons()[1]


def test_a_gap_outlives_a_kill_before_its_commit(broker):
    with threaded(broker.url("t")) as stream:
        stream.until_said("subscribed to")
        broker.publish("t", [b"{}"])  # no commit comes while no message fits
        stream.until_said("do not fit")
        broker.forget_sessions()
        stream.until_said("may be missing")
    assert reasons() == []
    with streaming(broker.url("t"), "--wait", "0") as stream:
        stream.until_said("subscribed to")
    with threaded(broker.url("t")) as stream:
        broker.publish("t", messages(ROWS))
        stream.until_rows(40)
    assert sum("no longer had" in reason for reason in reasons()) == 1


@PROTOCOLS
def test_with_qos_0_granted_each_absence_is_a_gap(broker, protocol):
    from paho.mqtt.publish import single

    broker.stop()
    broker.configure("max_qos 0\n")
    broker.start()
    for run, row in enumerate(messages(ROWS[:2])):
        with threaded(broker.url("t"), "--source-option", protocol) as stream:
            stream.until_said("subscribed to")
            single("t", row, hostname=HOST, port=broker.port)
            stream.until_rows(run + 1)
        assert "grants only QoS 0" in stream.log
        assert ["only QoS 0" in reason for reason in reasons()] == [True] * run


@contextmanager
def limiting_sessions(broker, seconds):
    """A relay that adds a Session Expiry Interval to the CONNACK, which Mosquitto never sends."""

    def pass_on(source, target):
        with suppress(OSError):
            while data := source.recv(65536):
                target.sendall(data)

    def relay():
        with door.accept()[0] as client, socket.create_connection((HOST, broker.port)) as server:
            upward = threading.Thread(target=pass_on, args=[client, server], daemon=True)
            upward.start()
            kind, length = server.recv(2, socket.MSG_WAITALL)
            flags, reason, size, *properties = server.recv(length, socket.MSG_WAITALL)
            limit = [0x11, *seconds.to_bytes(4)]
            client.sendall(bytes([kind, length + 5, flags, reason, size + 5, *properties, *limit]))
            pass_on(server, client)

    with socket.create_server((HOST, 0)) as door:
        threading.Thread(target=relay, daemon=True).start()
        yield f"mqtt://{HOST}:{door.getsockname()[1]}/t"


def test_a_shorter_session_expiry_is_named(broker):
    with limiting_sessions(broker, 3600) as url, threaded(url) as stream:
        stream.until_said("subscribed to")
    assert "keeps this job's session for only 3,600 seconds" in stream.log


@PROTOCOLS
def test_a_shared_client_id_is_named_and_listed(broker, protocol):
    import paho.mqtt.client as paho

    flags = ["--source-option", protocol, "--source-option", "client_id=shared"]
    rival = paho.Client(paho.CallbackAPIVersion.VERSION2, "shared", clean_session=False)
    rival.on_connect = lambda *_: rival.subscribe("other", qos=1)
    rival.reconnect_delay_set(0.2, 0.2)
    with threaded(broker.url("t"), *flags) as stream:
        stream.until_said("subscribed to")
        rival.connect(HOST, broker.port)
        rival.loop_start()
        stream.until_said("rejected; another client seems to use")
        stream.until(reasons)
        rival.disconnect()
        rival.loop_stop()
        broker.publish("other", messages(ROWS[:1]))
        broker.publish("t", messages(ROWS[1:]))
        stream.until_rows(39)
    assert "may be missing; another client seems to use this job's client_id" in reasons()[0]
    assert [json.loads(r["raw"]) for r in rejects() if "outside" in r["reason"]] == ROWS[:1]
    assert bits(rows_in()) == batch_of(ROWS[1:])


def test_a_new_job_says_that_its_client_id_has_a_session(broker):
    broker.open_session("shared", "t")
    with threaded(broker.url("t"), "--source-option", "client_id=shared") as stream:
        stream.until_said("already has a session for this client_id")


@pytest.mark.parametrize(
    ("lasted", "reason", "was_away", "is_rivalry"),
    [
        (1, None, False, [False, False, True, True]),
        (600, "Session taken over", False, [True] * 4),
        (600, None, False, [False] * 4),
        (1, None, True, [False] * 4),
    ],
)
def test_only_a_rival_is_taken_for_one(lasted, reason, was_away, is_rivalry):
    rivalry, now, found = Rivalry(), SECOND, []
    rivalry.opened(now)
    for _ in is_rivalry:
        rivalry.lost(now := now + lasted * SECOND, reason)
        if was_away:
            rivalry.lost(now, None)
        found.append(rivalry.opened(now := now + SECOND) is not None)
    assert found == is_rivalry
    assert not rivalry.goes_on(now + 60 * SECOND)


def test_gaps_in_quick_succession_are_joined():
    lines = []
    gaps = Gaps(lines.append)
    for second in range(3600, 3700):
        gaps.add("why", second * SECOND, (second + 1) * SECOND)
    gaps.list_due(None)
    spans = [(words[2][11:], words[4][11:]) for words in map(str.split, lines)]
    times = ["01:00:00Z", "01:00:01Z", "01:01:01Z", "01:01:40Z"]
    assert spans == list(pairwise(times))


def test_a_rare_thermometer_among_plugs(mosquitto):
    home = uuid.uuid4().hex
    plugs = [json.dumps({"power": n, "device_temperature": 40}).encode() for n in range(700)]
    with threaded(mosquitto.url(f"{home}/+"), columns=BY_TOPIC) as stream:
        stream.until_said("subscribed to")
        mosquitto.publish(f"{home}/plug", [*plugs, b"online"])
        stream.until_said("701 messages do not fit the flags yet: unknown column 'temperature'")
        for count, reading in enumerate([b'"broken"', b"20", b"23"], 1):
            mosquitto.publish(f"{home}/hall", [b'{"temperature": %b}' % reading])
            mosquitto.publish(f"{home}/plug", plugs[:50])
            stream.until_rows(count)
        stream.until(lambda: len(rejects()) == 852)
    assert [row["temperature_mean"] for row in rows_in()] == [None, 20, 21.5]
    assert set(rows_in()[0]) >= {"key", "time"} and "power" not in rows_in()[0]


def test_mixed_devices_on_kafka(kafka):
    plugs = [b'{"sensor": "plug", "power": 5}'] * 3000
    topic = kafka.topic()
    kafka.send(topic, plugs)
    with threaded(kafka.url(topic)) as stream:
        stream.until_said("3,000 messages do not fit the flags yet")
        kafka.send(topic, messages(ROWS))
        stream.until_rows(40)
    assert bits(rows_in()) == batch_of(ROWS)
    assert len(rejects()) == 3000


def test_a_misspelt_value_ends_the_job_and_costs_no_message(mosquitto):
    topic, rows = uuid.uuid4().hex, readings(100)
    with threaded(mosquitto.url(topic), columns=["--key", "sensor", "--value", "tmep"]) as stream:
        stream.until_said("subscribed to")
        mosquitto.publish(topic, messages(rows))
        error = stream.failure()
    assert isinstance(error, UsageError) and "did you mean 'temp'" in str(error)
    with threaded(mosquitto.url(topic)) as stream:
        stream.until_rows(100)
    assert bits(rows_in()) == batch_of(rows)
