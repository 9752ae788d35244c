"""Kills etl and stream at random moments, and checks that no row is lost, doubled or changed.

python benchmarks/soak.py [--kills 200] [--seed 0] [--only etl folder kafka kafka-sink]
python benchmarks/soak.py --mishaps 200 [--seed 0] [--only kafka mqtt]

The Kafka scenes need the broker of .ci/install-servers, and kill it once on the way. With
--mishaps, things also happen to the brokers: see soak_mishaps.py.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, chdir
from pathlib import Path

import polars as pl

import soak_mishaps
from soak_tools import AVERAGES, PIECE_ROWS, check_against_batch, rows_in, rows_of, wait_for
from stream_tools import Kafka, as_messages, ewabeam, readings, running


class Scene:
    """A job, and input that arrives piece by piece. Each piece brings one unreadable line."""

    kafka = None
    rejects = "out.rejects.jsonl"

    def __init__(self, chance):
        self.chance, self.pieces = chance, []
        Path("in").mkdir()

    def next_piece(self):
        self.pieces.append(readings(PIECE_ROWS, 20, PIECE_ROWS * len(self.pieces)))
        return self.pieces[-1], f"broken {len(self.pieces)}"

    def write(self, piece, broken):
        """Appends to a log, which is sometimes rotated first."""
        log = Path("in/log.csv")
        if log.exists() and self.chance.random() < 0.2:
            log.rename(f"in/log.csv.{time.monotonic_ns()}")
        text = piece.write_csv(include_header=not log.exists()) + broken + "\n"
        with log.open("a") as file:
            file.write(text)

    def feed(self):
        self.write(*self.next_piece())

    def output(self):
        return rows_in("out")

    def is_done(self):
        return len(self.output()) >= PIECE_ROWS * len(self.pieces)

    def finish(self):
        with running(self.command()) as process:
            wait_for(self.is_done, process)
            process.terminate()
            assert process.wait(60) in (0, -15)


class Etl(Scene):
    """A quarter of the pieces come late, as files of their own."""

    delayed = None

    def command(self):
        return ewabeam("etl", "in", "-o", "out", "--state", "state", *AVERAGES)

    def feed(self):
        if self.delayed is None and self.chance.random() < 0.4:
            self.delayed = self.next_piece()
        super().feed()
        if self.chance.random() < 0.5:
            self.deliver()

    def deliver(self):
        if self.delayed:
            (piece, broken), self.delayed = self.delayed, None
            Path("late").write_text(piece.write_csv() + broken + "\n")
            os.rename("late", f"in/{broken}.csv")

    def finish(self):
        self.deliver()
        subprocess.run(self.command(), check=True)


class Folder(Scene):
    def command(self):
        return ewabeam(
            "stream", "in", "-o", "out", "--state", "state", "--wait", "100ms", *AVERAGES
        )


class FromKafka(Scene):
    def __init__(self, chance, kafka):
        super().__init__(chance)
        self.kafka, self.topic, self.sink = kafka, kafka.topic(partitions=3), "out"

    def command(self):
        source, flags = self.kafka.url(self.topic), ["--state", "state", "--wait", "100ms"]
        return ewabeam("stream", source, "-o", self.sink, *flags, *AVERAGES)

    def feed(self):
        piece, broken = self.next_piece()
        self.kafka.send(self.topic, [broken, *as_messages(piece)], ["", *piece["sensor"]])


class KafkaToKafka(FromKafka):
    rejects = "state/rejects.jsonl"

    def __init__(self, chance, kafka):
        super().__init__(chance, kafka)
        self.target = kafka.topic(partitions=2)
        self.sink = kafka.url(self.target)

    def output(self):
        return rows_of(self.kafka, self.target)


def staged():
    return set(os.listdir("state/staging")) if os.path.isdir("state/staging") else set()


def wait_for_commit(scene, process, earlier):
    """On a busy machine a whole commit can pass unseen, and then all rows are out."""
    check_at = time.monotonic() + 10

    def has_come():
        nonlocal check_at
        if time.monotonic() < check_at:
            return staged() - earlier
        check_at = time.monotonic() + 10
        return scene.is_done()

    wait_for(has_come, process, pause=0.001)


def kill_once(scene, restart_broker):
    """True if the kill found the job running. Most kills are aimed into a commit."""
    chance, earlier = scene.chance, staged()
    scene.feed()
    with running(scene.command()) as process:
        if chance.random() < 0.15 and not restart_broker:
            time.sleep(chance.uniform(0, 2))
        else:
            for _ in range(chance.randint(1, 2)):
                scene.feed()
                wait_for_commit(scene, process, earlier)
                earlier = staged()
            if restart_broker:
                scene.kafka.kill()
                scene.kafka.start()
                scene.feed()
                wait_for_commit(scene, process, earlier)
            time.sleep(chance.uniform(0, chance.choice([0.01, 0.05, 0.3])))
        assert not process.poll(), "the job failed"
    return process.returncode != 0


def soak(name, scene, kills):
    done = inside = 0
    while done < kills:
        if kill_once(scene, restart_broker=scene.kafka and done == kills // 2):
            done, inside = done + 1, inside + bool(staged())
    scene.feed()
    scene.finish()
    check_against_batch(found := scene.output(), pl.concat(scene.pieces))
    rejects = [json.loads(line)["raw"] for line in Path(scene.rejects).read_text().splitlines()]
    assert sorted(rejects) == sorted(f"broken {n + 1}" for n in range(len(scene.pieces)))
    print(f"- {name}: {kills} kills, {inside} inside a commit; {len(found):,} rows equal batch")


def main():
    scenes = {"etl": Etl, "folder": Folder, "kafka": FromKafka, "kafka-sink": KafkaToKafka}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--mishaps", type=int, help="this many events of all kinds")
    parser.add_argument("--only", nargs="+", choices=scenes | soak_mishaps.SCENES)
    args = parser.parse_args()
    known = soak_mishaps.SCENES if args.mishaps else scenes
    if not set(names := args.only or list(known)) <= set(known):
        parser.error(f"the scenes are {', '.join(known)}")
    sys.stdout.reconfigure(line_buffering=True)
    for name in names:
        chance = random.Random(args.seed)
        with tempfile.TemporaryDirectory() as scratch, chdir(scratch), ExitStack() as stack:
            if args.mishaps:
                soak_mishaps.soak(name, known[name](chance, stack), args.mishaps // len(names))
                continue
            brokers = [stack.enter_context(Kafka(f"{scratch}/broker"))] if "kafka" in name else []
            soak(name, known[name](chance, *brokers), args.kills // len(names))


if __name__ == "__main__":
    main()
