"""The scenes with a Flink savepoint. Each fills the working folder and returns its facts."""

import json
from pathlib import Path

from released import user_job
from released.make_brokers import serving
from released.making import ROWS, later, undone
from released.scenes import fill_topic
from resuming.jobs import EPOCH, append, lines, rows_in
from servers.flink import Flink
from servers.kafka import Kafka


def _stop_with_waiting_rows(release, source, add):
    """On an embedded Flink, since a state would remember the address of a cluster."""

    def read():
        lanes = Path("state/flink/progress").glob("lane-*")
        return sum(json.loads(lane.read_bytes())["read"] for lane in lanes)

    add(ROWS[:60])
    flags = ["--wait", "20s", "--runner", "flink", "--", "--parallelism=1"]
    with release.streaming(source, *flags) as stream:
        stream.until(lambda: len(rows_in()) == 60, 400)
        add(ROWS[60:100])
        stream.until(lambda: read() == 100)
        stream.stop()
    assert len(rows_in()) == 60 and list(Path("state").glob("flink/runs/1/savepoint-*/_metadata"))
    return {"expected": release.batch_of(ROWS)}


def flink_folder(release):
    facts = _stop_with_waiting_rows(release, "in", lambda rows: append("in/a.csv", rows))
    later("a.csv", lines(ROWS[100:]))
    return facts


def flink_kafka(release):
    with serving(Kafka) as kafka:
        topic = kafka.topic(2, "released-flink")
        url = kafka.url(topic)
        facts = _stop_with_waiting_rows(release, url, lambda rows: fill_topic(kafka, topic, rows))
    return facts | {"topic": topic, "earlier": ROWS[:100], "later": ROWS[100:]}


def flink_transforms(release):
    """The savepoint has 60 rows folded and 40 that wait. The last step comes after the upgrade."""
    rows = [[r["sensor"], EPOCH + 120 * n, r["temp"] or 0.5] for n, r in enumerate(ROWS)]
    for folder in ("steps", "later", "results"):
        Path(folder).mkdir()
    # Nothing is released before both steps are read, so the first results show that they are.
    steps = {
        "steps/0.json": (rows[:60], rows[0][1]),
        "steps/1.json": (rows[60:100], rows[59][1] + 60),
        "later/2.json": (rows[100:], rows[-1][1] + 60),
    }
    for name, (some, watermark) in steps.items():
        Path(name).write_text(json.dumps({"rows": some, "watermark": watermark}))
    with serving(Flink, task_managers=1) as flink:
        job = user_job.run_until(flink, release.python, 60)
        assert flink.master.stop_with_savepoint(job, Path("saved").absolute().as_uri())
        assert [len(some) for some in user_job.results().values()] == [60] * 3
        with undone():
            Path("later/2.json").rename("steps/2.json")
            user_job.run_until(flink, release.python, len(rows), user_job.from_savepoint())
            flink.cancel_all()
            expected = user_job.results()
    assert expected["pairs"] == expected["rows"] == expected["batches"]
    assert len(expected["pairs"]) == len(rows) and "true" not in "".join(expected["pairs"])
    return {"expected": expected["pairs"]}


SCENES = [flink_folder, flink_kafka, flink_transforms]
