"""Rows and events published to a real Mosquitto, as a subscriber gets them."""

import json
import random
import threading
import uuid
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from urllib.parse import unquote

import pytest

from ewabeam_jobs.cli import main
from ewabeam_jobs.connectors.mqtt import sink
from ewabeam_jobs.connectors.mqtt.filters import overlap
from resuming.jobs import COLUMNS, append, batch_of, bits, etl, messages, readings, rejects, row
from resuming.threaded import threaded
from servers.mosquitto import Mosquitto
from servers.process import HOST

ROWS = readings(300)
PROTOCOLS = pytest.mark.parametrize("protocol", ["protocol=5", "protocol=3.1.1"])
END = "the end"


@contextmanager
def subscriber(broker, topics):
    """Gives a list of (topic, JSON). It is whole once the block has ended."""
    import paho.mqtt.client as paho

    got, subscribed, ended = [], threading.Event(), threading.Event()

    def take(_, __, message):
        if message.topic == END:
            ended.set()
        else:
            got.append((message.topic, json.loads(message.payload) if message.qos == 1 else None))

    client = paho.Client(paho.CallbackAPIVersion.VERSION2, uuid.uuid4().hex, clean_session=False)
    client.on_connect = lambda *_: client.subscribe([(topics, 1), (END, 1)])
    client.on_subscribe, client.on_message = lambda *_: subscribed.set(), take
    client.connect(HOST, broker.port)
    client.loop_start()
    try:
        assert subscribed.wait(60)
        yield got
        broker.publish(END, [b""])
        assert ended.wait(60)
    finally:
        client.disconnect()
        client.loop_stop()


@pytest.fixture
def home():
    return uuid.uuid4().hex


@pytest.fixture
def broker_with(mosquitto, tmp_path):
    return lambda settings: Mosquitto(tmp_path / "broker", settings)


@PROTOCOLS
def test_each_row_goes_to_its_keys_topic_in_order(mosquitto, home, protocol, monkeypatch):
    monkeypatch.setattr(sink, "_FILE_ROWS", 17)
    with subscriber(mosquitto, f"{home}/#") as got:
        for some in (ROWS[:200], ROWS[200:]):
            append("in/a.csv", some)
            assert etl("--sink-option", protocol, output=mosquitto.url(f"{home}/")) == 0
    assert [(topic, r["id"]) for topic, r in got] == [
        (f"{home}/{r['sensor']}", r["id"]) for r in ROWS
    ]
    assert bits([r for _, r in got]) == batch_of(ROWS)


def test_any_key_is_one_level_and_stays_text(mosquitto, home):
    keys = [
        "a/b",
        "+",
        "#",
        "50%",
        "%2F",
        "$SYS",
        "a b",
        "küche",
        "a\0b",
        "a\x85b",
        "\uffff",
        "007",
    ]
    rows = [{"site": "x/", "sensor": key, "ts": 1e9, "temp": 1} for key in keys]
    Path("in/a.jsonl").write_bytes(b"\n".join([*messages(rows), b""]))
    with subscriber(mosquitto, f"{home}/+/+") as got:
        assert etl("--key", "site", output=mosquitto.url(home)) == 0
    levels = [topic.split("/")[1:] for topic, _ in got]
    assert [[*map(unquote, some)] for some in levels] == [[key, "x/"] for key in keys]
    assert [r["sensor"] for _, r in got] == keys
    assert ["küche", "x%2F"] in levels


def test_with_no_key_the_prefix_is_the_topic(mosquitto, home):
    append("in/a.csv", ROWS[:3])
    with subscriber(mosquitto, f"{home}/#") as got:
        words = ["etl", "in", "-o", mosquitto.url(home), "--state", "state", "--value", "temp"]
        assert main([*words, "--no-key"]) == 0
    assert [topic for topic, _ in got] == [home] * 3


def test_a_topic_keeps_its_levels_and_events_go_to_mqtt_too(mosquitto, home):
    flags = ["--alert", "value=:30", "--events", mosquitto.url(f"{home}/alerts")]
    source, output = mosquitto.url(f"{home}/in/+"), mosquitto.url(f"{home}/out")
    with (
        subscriber(mosquitto, f"{home}/out/#") as rows,
        subscriber(mosquitto, f"{home}/alerts/#") as events,
        threaded(source, *flags, output=output, columns=["--key-from-message"]) as stream,
    ):
        stream.until_said("subscribed to")
        mosquitto.publish(f"{home}/in/hall", [b"20", b"40", b"21"])
        stream.until(lambda: len(rows) == 3 and len(events) == 2)
    key = f"{home}/in/hall"
    assert [(topic, r["value_mean"]) for topic, r in rows] == [
        (f"{home}/out/{key}", mean) for mean in (20, 30, 27)
    ]
    assert [(topic, e["event"], e["key"], e["value"]) for topic, e in events] == [
        (f"{home}/alerts/{key}", "raised", {"key": key}, 40),
        (f"{home}/alerts/{key}", "cleared", {"key": key}, 21),
    ]


def test_batch_sends_the_events_that_a_file_gets(mosquitto, home):
    append("in/a.csv", ROWS)
    words = ["batch", "in", "-o", "out", *COLUMNS, "--alert", "temp=15:25"]
    with subscriber(mosquitto, f"{home}/+") as got:
        assert main([*words, "--events", mosquitto.url(home)]) == 0
    assert main(words) == 0
    assert [event for _, event in got] == rejects("out.events.jsonl") != []


def test_rows_wait_for_a_lost_broker_also_over_a_stop(broker_with):
    with broker_with("") as broker, subscriber(broker, "out/#") as got:
        with threaded("in", "--settle", "0", output=broker.url("out")) as stream:
            append("in/a.csv", ROWS[:100])
            stream.until(lambda: len(got) == 100)
            broker.stop()
            append("in/a.csv", ROWS[100:200])
            stream.until_said("waiting for mqtt://")
            broker.start()
            stream.until(lambda: got[-1][1]["id"] == "r199")
            broker.stop()
            append("in/a.csv", ROWS[200:])
            stream.until_said("waiting for mqtt://", 2)
        broker.start()
        assert etl(output=broker.url("out")) == 0
    assert bits([*{r["id"]: r for _, r in got}.values()]) == batch_of(ROWS)


@pytest.mark.parametrize(
    ("limit", "protocol", "fault"),
    [
        ("max_packet_size 2000", "5", "at most 2,000 bytes"),
        ("message_size_limit 2000", "5", "does not take it"),
        ("max_packet_size 2000", "3.1.1", "hangs up"),
    ],
)
def test_a_row_that_the_broker_will_not_take_is_one_reject(broker_with, limit, protocol, fault):
    large = row("x" * 3000, 50, "large", 1)
    append("in/a.csv", [*ROWS[:50], large, *ROWS[50:]])
    with broker_with(f"{limit}\n") as broker, subscriber(broker, "out/#") as got:
        for _ in range(2):
            assert etl("--sink-option", f"protocol={protocol}", output=broker.url("out")) == 0
    (reject,) = rejects("state/rejects.jsonl")
    assert fault in reject["reason"] and json.loads(reject["raw"])["id"] == large["id"]
    assert bits([*{r["id"]: r for _, r in got}.values()]) == batch_of(ROWS)


def test_a_key_too_long_for_a_topic_stops_neither_rows_nor_events(mosquitto, home, capsys):
    append("in/a.csv", [row(0, 0, "k" * 70_000, 99), row(1, 1, "short", 99)])
    flags = ["--alert", "temp=:50", "--events", mosquitto.url(f"{home}/alerts")]
    with subscriber(mosquitto, f"{home}/#") as got:
        for _ in range(2):
            assert etl(*flags, output=mosquitto.url(f"{home}/rows")) == 0
    assert sorted(topic for topic, _ in got) == [f"{home}/alerts/short", f"{home}/rows/short"]
    assert ["topic is longer" in r["reason"] for r in rejects("state/rejects.jsonl")] == [True]
    assert capsys.readouterr().err.count("is not sent") == 1


@pytest.mark.parametrize(
    ("setting", "cause"), [("acl_file {}", "not let this login publish"), ("max_qos 0", "QoS 0")]
)
def test_a_broker_that_would_drop_rows_ends_the_job(broker_with, setting, cause, capsys):
    Path("rights").write_text("topic read #\n")
    append("in/a.csv", ROWS)
    with broker_with(setting.format(Path("rights").absolute()) + "\n") as broker:
        assert etl(output=broker.url("out")) == 1
        assert cause in capsys.readouterr().err
        broker.stop()
        broker.configure("")
        with subscriber(broker.start(), "out/#") as got:
            assert etl(output=broker.url("out")) == 0
    assert bits([r for _, r in got]) == batch_of(ROWS)


@pytest.mark.parametrize(
    ("topics", "prefix", "key", "is_refused"),
    [
        ("home/#", "home/smooth", "--key=a", True),
        ("home/+", "home", "--key=a", True),
        ("home/+", "home/smooth", "--no-key", True),
        ("+/+/temp", "smooth/a", "--key=a", True),
        ("$share/jobs/home/#", "home/smooth", "--key-from-message", True),
        ("home/+", "home/smooth", "--key=a", False),
        ("home/#", "smooth", "--key-from-message", False),
        ("+/temp", "smooth", "--key-from-message", False),
    ],
)
@pytest.mark.parametrize("flag", ["-o", "--events"])
def test_what_would_be_read_again_is_refused(topics, prefix, key, is_refused, flag):
    from ewabeam.errors import UsageError
    from ewabeam_jobs.cli.parsing import parse

    words = ["stream", f"mqtt://{HOST}:1/{topics}", key, "--state=state", "--silent=1h", flag]
    assert parse([*words, f"mqtt://{HOST}:2/{prefix}"])
    if is_refused:
        with pytest.raises(UsageError, match="would read what it publishes"):
            parse([*words, f"mqtt://localhost:1/{prefix}"])
    else:
        assert parse([*words, f"mqtt://localhost:1/{prefix}"])


def test_results_that_come_back_by_another_port_are_passed_over(broker_with):
    from servers.process import free_port

    other = free_port()
    with broker_with(f"listener {other} {HOST}\n") as broker, subscriber(broker, "t/out/#") as got:
        with threaded(broker.url("t/#"), output=f"mqtt://{HOST}:{other}/t/out") as stream:
            stream.until_said("subscribed to")
            broker.publish("t/in", messages(ROWS[:5]))
            stream.until_said("own results come back")
            stream.until(lambda: len(got) >= 5)
        assert stream.totals.read == 5


def test_filters_overlap_where_the_client_matches_some_topic_to_both():
    from paho.mqtt.client import topic_matches_sub as matches

    chance = random.Random(0)
    topics = ["/".join(t) for n in range(1, 5) for t in product(["a", "b", "$c"], repeat=n)]
    for _ in range(150):
        pair = [
            [*chance.choices(["a", "b", "$c", "+"], k=chance.randrange(3)), chance.choice("a+#")]
            for _ in range(2)
        ]
        first, second = map("/".join, pair)
        assert overlap(*pair) == any(matches(first, t) and matches(second, t) for t in topics), pair
