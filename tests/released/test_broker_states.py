"""Today's code goes on from the release's positions in Kafka and MQTT, on real brokers."""

import json

from released.scenes import (
    AVERAGES,
    fill_topic,
    grow_input,
    restored,
    stream_to_the_end,
)
from resuming.jobs import bits, etl, messages, rejects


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


def test_a_state_that_a_large_row_wedged_goes_on(kafka):
    with restored("kafka_wedged") as facts:
        topic = kafka.topic(settings={"max.message.bytes": facts["limit"]})
        grow_input()
        for _ in range(2):
            assert etl(*AVERAGES, output=kafka.url(topic)) == 0
        [large] = [json.loads(reject["raw"]) for reject in rejects("state/rejects.jsonl")]
        assert len(large["id"]) > facts["limit"]
        assert bits([large, *map(json.loads, kafka.committed(topic))]) == facts["expected"]


def test_a_topic_too_small_for_offsets_with_no_topic_id_was_made_anew(kafka):
    with restored("kafka_position") as facts:
        if kafka.partitions(facts["topic"]):
            kafka.delete(facts["topic"])
        topic = kafka.topic(1, facts["topic"])
        fill_topic(kafka, topic, facts["later"])
        stream_to_the_end(facts, kafka.url(topic))


def test_mqtt_gives_the_journal_and_then_what_the_session_queued(mosquitto):
    with restored("mqtt_journal") as facts:
        mosquitto.open_session(facts["client"], "home/#")
        mosquitto.publish("home/a", messages(facts["later"]))
        stream_to_the_end(facts, mosquitto.url("home/#"))
