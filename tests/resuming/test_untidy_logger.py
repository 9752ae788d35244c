"""Whatever an untidy logger does, and wherever the job is killed, the bits are those of batch.

EWABEAM_SEEDS=START:END plays other seeds.
"""

import os
import random
import signal
from contextlib import contextmanager

import pytest

from ewabeam.state.store import Store
from ewabeam_jobs.cli import main
from ewabeam_jobs.connectors.files import sink, source
from resuming.jobs import COLUMNS, batch_of, bits, etl, rejects, rows_in
from resuming.logger import Logger
from resuming.test_crashes import before_each_step, restore, snapshot

HARD_SEEDS = (99, 204, 309, 418, 658, 685, 766, 838)
ASKED = os.environ.get("EWABEAM_SEEDS")
SEEDS = range(*map(int, ASKED.split(":"))) if ASKED else [*range(14), *HARD_SEEDS]
STEPS = 10
AVERAGES = ["--beta", "0.8", "--halflife", "20s", "--stats", "ewa,mean,count"]


class Killer:
    """Keeps the disk as it was at some step of a commit, and goes back there after the run."""

    def __init__(self, chance):
        self.chance, self.kills, self.place = chance, 0, None

    @contextmanager
    def lurking(self):
        def strike():
            if not self.place and self.kills < 2 and self.chance.random() < 0.01:
                self.kills += 1
                self.place = snapshot(self.kills)

        self.place = None
        with before_each_step(strike):
            yield
        if self.place:
            restore(self.place)


def play_etl(looks, killer, _):
    for _ in looks:
        while True:
            with killer.lurking():
                assert etl(*AVERAGES) == 0
            if not killer.place:
                break


def play_stream(looks, killer, monkeypatch):
    poll, has_ended, is_due = source.FolderSource.poll, False, True

    withdrawn, withdraw = [], source.FolderSource._withdraw

    def noted_withdrawal(self):
        withdrawn.append(self)
        return withdraw(self)

    monkeypatch.setattr(source.FolderSource, "_withdraw", noted_withdrawal)

    def poll_after_a_step(self, timeout):
        nonlocal has_ended, is_due
        if is_due and not (killer.place or withdrawn):
            has_ended = next(looks, True) is True
        if has_ended or killer.place:
            signal.raise_signal(signal.SIGTERM)
        is_due, self._next_look = True, 1e-9
        withdrawn.clear()
        return poll(self, timeout)

    monkeypatch.setattr(source.FolderSource, "poll", poll_after_a_step)
    words = ["in", "-o", "out", "--state", "state", "--late", "refold", "--wait", "0"]
    while not has_ended:
        with killer.lurking():
            assert main(["stream", *words, *COLUMNS, *AVERAGES]) == 0
        is_due = False


@pytest.mark.parametrize("seed", SEEDS)
def test_the_output_is_that_of_batch_over_the_true_rows(seed, monkeypatch):
    monkeypatch.setattr(sink, "FULL_ROWS", 20)
    if seed % 5 == 0:
        monkeypatch.setattr(source, "_LARGE_BYTES", 0)
    logger = Logger(seed)
    play = play_stream if seed % 2 else play_etl
    play(logger.play(STEPS), Killer(random.Random(seed)), monkeypatch)

    expected = batch_of(list(logger.true.values()), *AVERAGES)
    assert bits(rows_in()) == expected, logger.done
    with Store("state") as store:
        assert store.count() == len({row["sensor"] for row in logger.true.values()})
    # Only a stray time or half a line is a reject.
    whole = {",".join(str(row[name]) for name in logger.columns) for row in logger.true.values()}
    for reject in rejects():
        is_half = any(line.startswith(reject["raw"]) for line in whole - {reject["raw"]})
        assert is_half or "stray" in reject["raw"] or "late" not in reject["reason"], reject
