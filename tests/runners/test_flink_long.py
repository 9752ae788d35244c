"""--long on a real Flink, whose stream publishes to a real Mosquitto."""

from pathlib import Path

from ewabeam_jobs.cli import main
from resuming.jobs import messages, rows_in
from resuming.test_long import LONG, assert_as_in_pandas, devices, in_order, write
from resuming.test_mqtt_output import subscriber
from runners.tools import Running


def test_a_batch_job_and_a_stream_that_gains_fields(flink, kafka, mosquitto):
    records, topic = devices(300), kafka.topic()
    on_flink = ["--runner", "flink", "--", *flink.beam_args]
    write(Path("all.jsonl"), records)
    assert main(["batch", "all.jsonl", *LONG, "-o", "expected"]) == 0
    assert main(["batch", "all.jsonl", *LONG, "-o", "out", *on_flink]) == 0
    expected = in_order(rows_in("expected"))
    assert in_order(rows_in("out")) == expected

    kafka.send(topic, messages(records[:100]))
    words = ["stream", kafka.url(topic), *LONG, "-o", mosquitto.url(topic), "--state", "state"]
    with (
        subscriber(mosquitto, f"{topic}/#") as got,
        Running(*words, "--wait", "1s", *on_flink) as job,
    ):
        job.until(lambda: got)
        kafka.send(topic, messages(records[100:]))
        job.until(lambda: len(got) >= len(expected))
        job.stop()
    assert all(place == f"{topic}/{row['device']}/{row['field']}" for place, row in got)
    assert in_order([row for _, row in got]) == expected
    assert_as_in_pandas(expected, records)
