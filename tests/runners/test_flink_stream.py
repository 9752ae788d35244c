"""`ewabeam stream --runner flink`: every row once, with the bits of a batch job."""

import json
import random
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from confluent_kafka import Consumer, TopicPartition

from ewabeam_jobs.cli import main
from runners.tools import FLAGS, Running, listeners, only_loopback, read, rows_in

STEP = 3000
# Savepoints file the state under these ids. If they change, no user's savepoint opens any more.
OPERATORS = {
    "bc764cd8ddf7a0cff126f51c16239658",
    "4827aca32ee2fbe7296831fc5626d1c4",
    "c09e50be5c3a644d78b792c44fac7adb",
    "6ed4c6476704ad082118910fadcda4cf",
    "edb41c302612b8d5c71e60ebb1077906",
}


def readings(count):
    """Four a second, each up to two seconds out of order."""
    chance, start = random.Random(2), datetime(2025, 1, 1, tzinfo=UTC)
    rows = [
        {
            "ts": (start + timedelta(seconds=row / 4)).isoformat(timespec="milliseconds"),
            "sensor": f"s{chance.randrange(20)}",
            "temp": chance.gauss(20, 5),
        }
        for row in range(count)
    ]
    for first in range(0, count, 8):
        rows[first : first + 8] = chance.sample(rows[first : first + 8], 8)
    return [json.dumps(row) for row in rows]


def write(path, lines):
    Path(path).write_text("".join(line + "\n" for line in lines))


def test_kafka_to_folder_through_a_killed_task_manager_and_a_rescale(flink, kafka):
    lines, topic = readings(6 * STEP), kafka.topic(partitions=3)

    def send(step):
        """Keyed by nothing that matters, so each sensor's rows are spread over the partitions."""
        some = lines[step * STEP : (step + 1) * STEP]
        kafka.send(topic, some, keys=[str(row) for row in range(len(some))])

    def has(steps):
        return lambda: rows_in("out") >= steps * STEP

    def checkpoints():
        return flink.master.call(f"/jobs/{flink.jobs()[0]['jid']}/checkpoints")

    write("all.jsonl", lines)
    write("history.jsonl", lines[:STEP])
    assert main(["batch", "all.jsonl", *FLAGS, "-o", "expected"]) == 0
    assert main(["batch", "history.jsonl", *FLAGS, "-o", "out", "--state", "state"]) == 0
    command = ["stream", kafka.url(topic), *FLAGS, "-o", "out", "--state", "state", "--wait", "3s"]
    command += ["--runner", "flink", "--", *flink.beam_args, "--checkpointing_interval=3600000"]

    send(1)
    with Running(*command, "--parallelism=2") as job:
        job.until(has(2))
        processes = [flink.job_manager, *flink.task_managers]
        assert only_loopback(listeners(job.process.pid, *(p.process.pid for p in processes)))
        vertices = flink.master.call(f"/jobs/{flink.jobs()[0]['jid']}")["vertices"]
        assert {vertex["id"] for vertex in vertices} == OPERATORS
        flink.master.call(f"/jobs/{flink.jobs()[0]['jid']}/checkpoints", {})
        job.until(lambda: checkpoints()["counts"]["completed"])
        # All this is written after the last checkpoint, so it will be read and written again.
        kafka.send(topic, ["not JSON", lines[0]])
        send(2)
        job.until(has(3))
        assert "goes back" not in job.said
        flink.task_managers[0].kill()
        flink.task_managers[0].launch()
        send(3)
        job.until(has(4))
        assert checkpoints()["counts"]["restored"] >= 1
        job.stop()
    assert "goes back to the last checkpoint" in job.said
    assert "9,002 rows read, 9,000 written, 2 rejected" in job.said

    send(4)
    with Running(*command, "--parallelism=1") as abandoned:
        abandoned.until(has(5))
    assert "savepoint-" in abandoned.said

    with Running(*command, "--parallelism=2") as job:
        job.until(lambda: "Flink job" in job.said)
        send(5)
        job.until(has(6))
        job.stop()
    assert "which still runs" in job.said

    assert read("out") == read("expected")
    rejects = [json.loads(line) for line in Path("out.rejects.jsonl").read_text().splitlines()]
    assert len(rejects) == 2 and all(r["source"].startswith(topic) and r["offset"] for r in rejects)
    assert sorted("late" in reject["reason"] for reject in rejects) == [False, True]


def test_embedded_folder_to_kafka_goes_on_after_a_stop(flink_runner, kafka, capsys):
    lines, topic, messages = readings(2 * 400), kafka.topic(), []
    consumer = Consumer({"bootstrap.servers": kafka.address, "group.id": "test"})
    consumer.assign([TopicPartition(topic, 0, 0)])

    def received():
        messages.extend(json.loads(message.value()) for message in consumer.consume(1000, 0.1))
        return len(messages)

    Path("in").mkdir()
    command = ["stream", "in", *FLAGS, "-o", kafka.url(topic), "--state", "state", "--wait", "1s"]
    for half in (1, 2):
        write(f"in/{half}.jsonl", lines[400 * (half - 1) : 400 * half])
        with Running(*command, "--runner", "flink", "--", f"--parallelism={half}") as job:
            job.until(lambda half=half: received() >= 400 * half)
            assert only_loopback(listeners(job.process.pid))
            job.stop()
        assert "400 rows read, 400 written" in job.said
    received()
    consumer.close()

    assert main(["batch", "in", *FLAGS, "-o", "expected.jsonl"]) == 0
    expected = map(json.loads, Path("expected.jsonl").read_text().splitlines())
    assert sorted(messages, key=str) == sorted(expected, key=str)
    # The SQLite file has only the seed, so nothing else may take it for the averages.
    for other in (command, ["state", "state"]):
        assert main(other) == 1
        assert "belongs to a stream on Flink" in capsys.readouterr().err
    assert main([*command, "--beta", "0.5", "--runner", "flink"]) == 1
    assert "beta" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("- -o out --runner flink", "standard input"),
        ("mqtt://127.0.0.1/a -o out --runner flink", "MQTT"),
        ("in --runner flink", "standard output"),
        ("in -o out --late refold --runner flink", "--late refold"),
        ("in -o out --runner SparkRunner", "local or flink"),
        ("in -o out --runner flink -- --job_name=mine", "--job_name"),
        ("in -o out --runner flink -- --checkpointing_interval=-1", "would lose"),
    ],
)
def test_what_flink_cannot_keep_its_promises_for_is_refused(words, cause, capsys):
    assert main(["stream", "--state", "state", *words.split()]) == 2
    assert cause in capsys.readouterr().err and not Path("state").exists()
