"""Kafka's mishaps on a real Flink, which has the same connectors as the local runner."""

import json
import shutil
from pathlib import Path

from resuming.jobs import COLUMNS, batch_of, bits, messages, readings, rejects
from runners.tools import Running

ROWS = readings(400)


def test_a_large_row_tombstones_a_new_topic_and_an_earlier_savepoint(flink, kafka):
    source, topic = kafka.topic(2), kafka.topic(settings={"max.message.bytes": 256 * 1024})
    command = ["stream", kafka.url(source), *COLUMNS, "-o", kafka.url(topic), "--state", "state"]
    command += ["--wait", "1s", "--runner", "flink", "--", *flink.beam_args, "--parallelism=1"]
    command += [f"--flink_master=http://{flink.address}/"]

    def send(rows):
        kafka.send(source, messages(rows), [r["sensor"] for r in rows])

    def has(count):
        return lambda: len(kafka.committed(topic)) >= count

    kafka.send(source, [None] * 600)
    send([*ROWS[:5], ROWS[5] | {"id": "x" * 300_000}, *ROWS[6:100]])
    with Running(*command) as job:
        job.until(has(99))
        kafka.delete(source)
        job.until(lambda: "rejected, 600 passed over; kafka://" in job.said)
        kafka.topic(3, source)
        send(ROWS[100:300])
        job.until(has(299))
        job.stop()
    assert "was deleted and made anew" in job.said and "goes back" not in job.said
    assert "300 rows read, 299 written, 1 rejected" in job.said

    (savepoint,) = Path("state/flink/runs").absolute().glob("1/savepoint-*")
    shutil.copytree(savepoint, Path("state/flink/runs/2", savepoint.name))
    send(ROWS[300:])
    with Running(*command, f"--savepoint_path={savepoint.as_uri()}") as job:
        job.until(has(399))
        job.stop()
    expected = batch_of(ROWS)
    del expected["r5"]
    assert bits([json.loads(sent) for sent in kafka.committed(topic)]) == expected
    [reject] = rejects("state/rejects.jsonl")
    assert "larger than" in reject["reason"]
