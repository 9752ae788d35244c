"""The soak in which brokers fail too. Each message must be written once, or be in a listed gap.

Messages are sent before and after each event, and the job need not have caught up between events.
"""

import json
import logging
import re
import subprocess
import time
from collections import Counter
from pathlib import Path

import polars as pl

from soak_tools import AVERAGES, PIECE_ROWS, check_against_batch, rows_in, rows_of, wait_for
from stream_tools import Mosquitto, as_messages, ewabeam, kafka_pair, readings, wait_until


class Scene:
    """`EVENTS` has each event's method, and how often it is drawn."""

    def __init__(self, chance, stack):
        self.chance, self.pieces, self.job = chance, [], None
        self.gone = set()  # the rows that the broker dropped while the job was down
        stack.callback(self.kill)

    def next_piece(self):
        self.pieces.append(readings(PIECE_ROWS, 20, PIECE_ROWS * len(self.pieces)))
        return self.pieces[-1]

    def start(self):
        self.job = self.job or subprocess.Popen(self.command())

    def kill(self):
        if self.job:
            job, self.job = self.job, None
            status = job.poll()
            job.kill()
            job.wait()
            assert status is None, "the job ended"

    def catch_up(self):
        self.start()
        count = PIECE_ROWS * len(self.pieces) - len(self.gone)
        try:
            wait_for(lambda: len(self.output()) >= count, self.job, pause=0.1)
        except AssertionError as error:
            error.add_note(f"{len(self.output())} of {count} rows; then {self.rejects()[-3:]}")
            raise

    def rejects(self):
        file = Path(self.rejects_file)
        lines = file.read_text().split("\n")[:-1] if file.exists() else []
        return [json.loads(line) for line in lines]

    def kill_the_job(self):
        self.catch_up()
        self.feed()
        time.sleep(self.chance.uniform(0, 0.25))
        self.kill()


class KafkaScene(Scene):
    """Kafka to Kafka on two brokers. Each sensor's rows are spread over the partitions."""

    EVENTS = (
        ("kill_the_job", 4),
        ("make_the_topic_anew", 3),
        ("make_the_topic_anew_while_down", 3),
        ("delete_unread_messages", 2),
        ("move_leaders", 2),
        ("kill_a_leader", 1),
    )
    rejects_file = "state/rejects.jsonl"

    def __init__(self, chance, stack):
        super().__init__(chance, stack)
        self.first, self.second = stack.enter_context(kafka_pair(Path.cwd()))
        self.topic, self.target = self.new_topic(), self.first.topic(replicas=[[2, 1], [1, 2]])
        self.gaps = []  # (source, first offset, last offset)

    def new_topic(self, name=None):
        self.partitions = self.chance.randint(1, 4)
        replicas = [[2, 1], [1, 2], [2, 1], [1, 2]][: self.partitions]
        name = self.first.topic(name=name, replicas=replicas)
        wait_until(lambda: self.second.partitions(name))
        return name

    def command(self):
        source, sink = self.first.url(self.topic), self.first.url(self.target)
        return ewabeam("stream", source, "-o", sink, "--state", "state", "--wait", 0, *AVERAGES)

    def feed(self):
        """In turn to each partition, with rising timestamps. Returns where the rows went."""
        piece, places = self.next_piece(), []
        producer = self.first.producer(enable_idempotence=True, linger_ms=0)
        for start in range(0, PIECE_ROWS, 50):
            partition = self.chance.randrange(self.partitions)
            for number, message in enumerate(as_messages(piece[start : start + 50]), start):
                producer.produce(
                    self.topic,
                    message,
                    partition=partition,
                    timestamp=1 + piece["id"][number],
                    on_delivery=lambda error, sent: places.append(error or sent),
                )
            assert producer.flush(120) == 0
        return [(sent.partition(), sent.offset()) for sent in places]

    def output(self):
        return rows_of(self.first, self.target)

    def make_the_topic_anew(self, down=False):
        self.catch_up()
        if down:
            self.kill()
        self.first.delete(self.topic)
        # Producers name no topic id, so a broker that lags would put messages into the old topic.
        wait_until(lambda: not self.second.partitions(self.topic))
        self.new_topic(self.topic)
        for _ in range(self.chance.randint(0, 3)):
            self.feed()

    def make_the_topic_anew_while_down(self):
        self.make_the_topic_anew(down=True)

    def delete_unread_messages(self):
        self.catch_up()
        self.kill()
        places = self.feed()
        self.gone |= set(self.pieces[-1]["id"])
        for partition in {partition for partition, _ in places}:
            offsets = [offset for own, offset in places if own == partition]
            self.first.delete_records(self.topic, max(offsets) + 1, partition)
            self.gaps.append((f"{self.topic}[{partition}]", min(offsets), max(offsets)))
        self.start()
        wait_for(lambda: len(self.rejects()) >= len(self.gaps), self.job)

    def move_leaders(self, killed=False):
        self.catch_up()
        self.feed()
        (self.second.kill if killed else self.second.stop)()
        self.feed()
        self.second.start()
        self.feed()
        for topic in (self.topic, self.target):
            self.first.lead_again(topic)

    def kill_a_leader(self):
        self.move_leaders(killed=True)

    def check_rejects(self):
        listed = []
        for reject in self.rejects():
            span = re.search(r"offsets (\d+) to (\d+) were deleted", reject["reason"])
            assert span, reject
            listed.append((reject["source"], int(span[1]), int(span[2])))
        assert sorted(listed) == sorted(self.gaps), "other gaps are listed than there are"
        return f"{len(listed)} gaps listed to the offset"


class MqttScene(Scene):
    EVENTS = (
        ("kill_the_job", 4),
        ("restart_mosquitto", 4),
        ("restart_mosquitto_while_down", 2),
        ("lose_the_session", 2),
    )
    rejects_file = "out.rejects.jsonl"

    def __init__(self, chance, stack):
        super().__init__(chance, stack)
        logging.getLogger("paho").setLevel(logging.CRITICAL)  # it calls each disconnect an error
        settings = "max_queued_messages 0\nlog_type subscribe\n"
        self.broker = stack.enter_context(Mosquitto(Path.cwd() / "broker", settings))
        self.lost_sessions = 0
        self.start()
        wait_for(lambda: "home/#" in self.broker.log.read_text(), self.job)

    def command(self):
        flags = ["--state", "state", "--wait", 0, "--duplicates", "first", *AVERAGES]
        return ewabeam("stream", self.broker.url("home/#"), "-o", "out", *flags)

    def feed(self):
        self.broker.publish("home/a", as_messages(self.next_piece()))

    def output(self):
        return rows_in("out")

    def restart_mosquitto(self):
        self.start()
        self.feed()
        time.sleep(self.chance.uniform(0, 0.05))
        self.broker.stop()
        self.broker.start()

    def restart_mosquitto_while_down(self):
        self.kill_the_job()
        self.feed()
        self.broker.stop()
        self.broker.start()

    def lose_the_session(self):
        self.catch_up()
        self.kill()
        self.feed()
        self.gone |= set(self.pieces[-1]["id"])
        self.broker.forget_sessions()
        self.lost_sessions += 1
        self.start()
        wait_for(lambda: len(self.listed_gaps()) >= self.lost_sessions, self.job)

    def listed_gaps(self):
        return [r for r in self.rejects() if "no longer had this job's session" in r["reason"]]

    def check_rejects(self):
        """A repeat of an earlier row is late. Restarts in quick succession look like a rival."""
        assert len(self.listed_gaps()) == self.lost_sessions, self.listed_gaps()
        repeats = [json.loads(reject["raw"])["id"] for reject in self.rejects() if reject["raw"]]
        assert not self.gone.intersection(repeats)
        doubts = len(self.rejects()) - len(repeats) - self.lost_sessions
        listed = f"{self.lost_sessions} gaps listed, and {doubts} more where nothing was lost"
        return f"{listed}; {len(repeats):,} repeats rejected"


SCENES = {"kafka": KafkaScene, "mqtt": MqttScene}


def soak(name, scene, count):
    """The first events are one of each kind."""
    kinds, weights = zip(*scene.EVENTS, strict=True)
    events = [*kinds, *scene.chance.choices(kinds, weights, k=count)][:count]
    for event in events:
        scene.feed()
        getattr(scene, event)()
    scene.feed()
    scene.catch_up()
    scene.kill()
    kept = pl.concat(scene.pieces).filter(~pl.col("id").is_in(scene.gone))
    check_against_batch(scene.output(), kept)
    done = ", ".join(f"{n} {event.replace('_', ' ')}" for event, n in Counter(events).items())
    print(f"- {name}: {done}; {len(kept):,} rows equal batch; {scene.check_rejects()}")
