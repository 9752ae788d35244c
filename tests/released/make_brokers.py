"""The scenes with Kafka or MQTT. Each fills the working folder and returns its facts."""

import re
import sqlite3
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

from released.making import ROWS, later, undone
from released.scenes import fill_topic
from resuming.jobs import append, lines, messages, rows_in
from servers.kafka import Kafka
from servers.mosquitto import Mosquitto


@contextmanager
def serving(kind, **settings):
    with tempfile.TemporaryDirectory() as folder, kind(folder, **settings) as server:
        yield server


def kafka_position(release):
    with serving(Kafka) as kafka:
        topic = kafka.topic(2, "released-position")
        fill_topic(kafka, topic, ROWS[:100])
        with release.streaming(kafka.url(topic), "--wait", "1h") as stream:
            stream.until_said("lag 0")
            stream.stop()
    assert 30 < len(rows_in()) < 80
    facts = {"topic": topic, "earlier": ROWS[:100], "later": ROWS[100:]}
    return facts | {"expected": release.batch_of(ROWS)}


def _refused_by_topic(release, rows, limit):
    append("in/a.csv", rows[:100])
    with serving(Kafka) as kafka:
        topic = kafka.topic(settings={"max.message.bytes": limit})
        release.etl(output=kafka.url(topic), status=1)
        assert kafka.committed(topic) == []
    assert list(Path("state/staging").glob("*.kafka.*"))
    later("a.csv", lines(rows[100:]))
    return {"limit": limit, "expected": release.batch_of(rows)}


def kafka_unsent(release):
    """A commit that is saved and staged. The topic took none of its messages."""
    return _refused_by_topic(release, ROWS, 100)


def kafka_wedged(release):
    """The staged commit holds a row of 300 KB, which a topic with this limit will never take."""
    rows = [*ROWS[:5], ROWS[5] | {"id": "x" * 300_000}, *ROWS[6:]]
    return _refused_by_topic(release, rows, 256 * 1024)


def mqtt_journal(release):
    """Killed between two commits, with messages that only the journal holds."""
    with serving(Mosquitto) as broker:
        with release.streaming(broker.url("home/#"), "--wait", "1h") as stream:
            stream.until_said("subscribed")
            broker.publish("home/a", messages(ROWS[:80]))
            stream.until_said("lag 0")
            # While this lock holds up the next commit, messages are journaled all the same.
            (state := sqlite3.connect("state/state.sqlite")).execute("BEGIN IMMEDIATE")
            broker.publish("home/a", messages(ROWS[80:100]))
            time.sleep(1)
        state.close()
        client = re.search(r" as (ewabeam\w+)", broker.log.read_text())[1]
    with undone(), closing(sqlite3.connect("state/mqtt.sqlite")) as journal:
        held = journal.execute("SELECT count(*) FROM messages").fetchone()
    assert held == (20,), "the kill missed its moment: try again"
    return {"client": client, "later": ROWS[100:], "expected": release.batch_of(ROWS)}


SCENES = [kafka_position, kafka_unsent, kafka_wedged, mqtt_journal]
