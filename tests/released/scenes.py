"""What the release 449290a left on disk, as one archive for each scene in saved/.

Beside the job's own folders, an archive holds `facts.json`, with the rows that a broker had and
will get and the bits that the release gives for them all, and `later/`, with the bytes that each
input file gains after the upgrade. `make.py` wrote them. A failing test is never mended by making
its archive again: users cannot do that to their states.
"""

import fcntl
import json
import os
import shutil
import tarfile
from contextlib import chdir, contextmanager
from pathlib import Path

import pyarrow.parquet as pq

from resuming.jobs import bits, messages, rejects, rows_in, streaming

SAVED = Path(__file__).with_name("saved")
AVERAGES = ["--beta", "0.9", "--halflife", "30min", "--stats", "ewa,mean,count,std,sma"]
AVERAGES += ["--window", "3"]


@contextmanager
def place(scene):
    """Works in the scene's own folder, whose path is fixed because states hold absolute paths."""
    folder = Path(f"/tmp/ewabeam-released-{scene}")
    lock = os.open(folder.with_suffix(".lock"), os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW, 0o644)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(0o700)
        with chdir(folder):
            yield
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        os.close(lock)


@contextmanager
def restored(scene):
    """Works in the folder as the release left it, and gives the scene's facts."""
    with place(scene):
        with tarfile.open(SAVED / f"{scene}.tar.xz") as archive:
            archive.extractall(filter="data")
        yield json.loads(Path("facts.json").read_bytes())


def grow_input():
    for gain in Path("later").iterdir():
        with Path("in", gain.name).open("ab") as file:
            file.write(gain.read_bytes())


def fill_topic(kafka, topic, rows):
    """Keyed, so that the same rows get the same partitions and offsets on any broker."""
    kafka.send(topic, messages(rows), [r["sensor"] for r in rows])


def stream_to_the_end(facts, source, *flags):
    with streaming(source, *AVERAGES, "--wait", "1s", *flags) as stream:
        stream.until(lambda: len(rows_in()) + len(rejects()) >= len(facts["expected"]), 300)
        stream.stop()
    assert rejects() == []
    check_output(facts)


def check_output(facts):
    """Each row once, with the release's bits, in a folder that reads as one table."""
    assert bits(rows_in()) == facts["expected"]
    assert pq.read_table("out").num_rows == len(facts["expected"])
