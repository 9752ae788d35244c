"""Against a real Mosquitto with its default limits."""

import time
import uuid

import pytest

from resuming.jobs import batch_of, bits, messages, readings, rejects, rows_in, streaming

ROWS = readings(3600)


def publish(broker, topic, payloads, retain=False):
    from paho.mqtt.publish import multiple

    sent = [(topic, payload, 1, retain) for payload in payloads]
    multiple(sent, "127.0.0.1", broker.port)


def test_a_burst_a_stop_and_a_lost_broker_lose_nothing(mosquitto):
    topic = uuid.uuid4().hex
    with streaming(mosquitto.url(f"{topic}/#"), "--wait", "100ms") as stream:
        stream.until_said("subscribed")
        publish(mosquitto, f"{topic}/a", [b"{broken", *messages(ROWS[:3000])])
        stream.until_rows(3000)
        stream.stop()
    publish(mosquitto, f"{topic}/a", messages(ROWS[3000:3300]))
    with streaming(mosquitto.url(f"{topic}/#"), "--wait", "100ms") as stream:
        stream.until_rows(3300)
        mosquitto.stop()
        stream.until_said("waiting for mqtt://")
        mosquitto.start()
        publish(mosquitto, f"{topic}/a", messages(ROWS[3300:]))
        stream.until_rows(3600)
        stream.stop()
    assert bits(rows_in()) == batch_of(ROWS)
    assert [r["raw"] for r in rejects()] == ["{broken"]


def test_a_kill_loses_nothing_that_was_acknowledged(mosquitto):
    topic, flags = uuid.uuid4().hex, ["--duplicates", "first", "--wait", "0"]
    with streaming(mosquitto.url(topic), *flags) as stream:
        stream.until_said("subscribed")
        publish(mosquitto, topic, messages(ROWS[:900]))
    with streaming(mosquitto.url(topic), *flags) as stream:
        stream.until_rows(900)
        stream.stop()
    assert bits(rows_in()) == batch_of(ROWS[:900])


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_bare_numbers_by_topic_and_a_retained_one_counts_once(mosquitto, protocol):
    home, started = uuid.uuid4().hex, time.time()
    flags = ["--wait", "0", "--source-option", f"protocol={protocol}"]
    publish(mosquitto, f"{home}/hall", [b"40"], retain=True)
    for count, (room, payload) in enumerate([("attic", b"7.5"), ("hall", b"49")], 2):
        with streaming(
            mosquitto.url(f"{home}/+"), *flags, columns=["--key-from-message"]
        ) as stream:
            stream.until_said("subscribed")
            publish(mosquitto, f"{home}/{room}", [payload])
            stream.until_rows(count)
            stream.stop()
    found = [(r["key"].removeprefix(home), r["value_mean"]) for r in rows_in()]
    assert found == [("/hall", 40), ("/attic", 7.5), ("/hall", 44.5)]
    assert all(started < r["time"].timestamp() < time.time() for r in rows_in())
