"""Today's code goes on from the release's positions in Kafka and MQTT, on real brokers."""

import json

from released.scenes import (
    AVERAGES,
    fill_topic,
    grow_input,
    restored,
    stream_to_the_end,
)
from resuming.jobs import bits, etl, messages


def test_kafka_is_read_from_the_saved_offsets(kafka):
    with restored("kafka_position") as facts:
        topic = kafka.topic(2, facts["topic"])
        fill_topic(kafka, topic, facts["earlier"] + facts["later"])
        stream_to_the_end(facts, kafka.url(topic))


def test_a_staged_commit_is_sent_to_kafka_once(kafka):
    with restored("kafka_unsent") as facts:
        topic = kafka.topic()
        grow_input()
        for _ in range(2):
            assert etl(*AVERAGES, output=kafka.url(topic)) == 0
        assert bits([json.loads(sent) for sent in kafka.committed(topic)]) == facts["expected"]


def test_mqtt_gives_the_journal_and_then_what_the_session_queued(mosquitto):
    with restored("mqtt_journal") as facts:
        mosquitto.open_session(facts["client"], "home/#")
        mosquitto.publish("home/a", messages(facts["later"]))
        stream_to_the_end(facts, mosquitto.url("home/#"))
