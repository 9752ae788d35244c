"""Today's code goes on from the release's Flink savepoints, in each of which rows still wait."""

import sys
from pathlib import Path

from released import user_job
from released.scenes import fill_topic, grow_input, restored, stream_to_the_end


def on(flink):
    return ["--runner", "flink", "--", *flink.beam_args, "--parallelism=1"]


def test_a_stream_from_a_folder_that_now_has_rules(flink):
    with restored("flink_folder") as facts:
        grow_input()
        rules = ["--alert", "temp=1e9:", "--silent", "1d", "--expire", "30d"]
        stream_to_the_end(facts, "in", *rules, *on(flink))
        assert '"raised"' in Path("out.events.jsonl").read_text()


def test_a_stream_from_kafka(flink, kafka):
    with restored("flink_kafka") as facts:
        topic = kafka.topic(2, facts["topic"])
        fill_topic(kafka, topic, facts["earlier"] + facts["later"])
        stream_to_the_end(facts, kafka.url(topic), *on(flink))


def test_the_transforms_in_a_users_pipeline(flink):
    with restored("flink_transforms") as facts:
        Path("later/2.json").rename("steps/2.json")
        user_job.run_until(flink, sys.executable, len(facts["expected"]), user_job.from_savepoint())
        flink.cancel_all()
        assert user_job.results() == dict.fromkeys(user_job.TRANSFORMS, facts["expected"])
