"""A crash at each step of a commit, and a disk that fills at each step."""

import errno
import os
import resource
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from ewabeam.state.store import Store
from ewabeam_jobs.connectors.files import sink as folder
from resuming.jobs import COLUMNS, append, batch_of, bits, etl, readings, rejects, rows_in

ROWS = readings(100)
KEPT = ("state", "out", "out.rejects.jsonl")


@contextmanager
def before_each_step(act):
    """Calls `act` before every change that a commit makes on disk."""
    steps = [
        (os, "fsync"),
        (os, "replace"),
        (os, "unlink"),
        (shutil, "copyfileobj"),
        (Store, "put"),
    ]
    acting = False

    def hooked(step):
        def run(*arguments, **options):
            nonlocal acting
            if not acting:
                acting = True
                try:
                    act()
                finally:
                    acting = False
            return step(*arguments, **options)

        return run

    with pytest.MonkeyPatch.context() as patch:
        for owner, name in steps:
            patch.setattr(owner, name, hooked(getattr(owner, name)))
        yield


def snapshot(place):
    ignore = shutil.ignore_patterns("in", "expected", "all.csv")
    return shutil.copytree(".", f"../{place}", ignore=ignore)


def restore(place):
    for name in KEPT:
        shutil.rmtree(name) if Path(name).is_dir() else Path(name).unlink(missing_ok=True)
    shutil.copytree(place, ".", dirs_exist_ok=True)


def add(name, rows):
    append(f"in/{name}.csv", rows)
    with open(f"in/{name}.csv", "a") as file:
        file.write(f"broken {name}\n")


@pytest.fixture(params=["first", "csv", "refold"])
def scene(request, monkeypatch):
    """Input that waits for one more run. Gives the run's flags and a check of its result."""
    monkeypatch.setattr(folder, "FULL_ROWS", 25)
    flags = ["--format", "csv"] if request.param == "csv" else []
    pieces = {"a": ROWS[:30], "b": ROWS[30:60], "c": ROWS[60:80], "d": ROWS[80:]}
    for name in "acd" if request.param == "refold" else "abc":
        add(name, pieces.pop(name))
        assert request.param == "first" or etl(*flags) == 0
    add(*pieces.popitem())
    expected = batch_of(ROWS)

    def check():
        assert etl(*flags) == 0
        assert bits(rows_in()) == expected
        assert sorted(r["raw"] for r in rejects()) == [f"broken {name}" for name in "abcd"]
        assert not os.listdir("state/staging")
        assert all(name.startswith("rows-") for name in os.listdir("out"))

    return flags, check


def test_a_crash_at_each_step(scene):
    flags, check = scene
    # A copy taken between two steps is what a kill at that moment leaves.
    crashes = []
    with before_each_step(lambda: crashes.append(snapshot(len(crashes)))):
        assert etl(*flags) == 0
    assert len(crashes) > 15
    for crash in crashes:
        restore(crash)
        check()


@pytest.mark.parametrize("scene", ["refold"], indirect=True)
def test_no_space_at_each_step(scene, capsys):
    flags, check = scene
    start = snapshot("start")
    for failing in range(100):
        restore(start)
        steps = iter(range(failing))

        def fill(steps=steps):
            if next(steps, None) is None:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        with before_each_step(fill):
            status = etl(*flags)
        assert status == 0 or "No space left" in capsys.readouterr().err.splitlines()[-1]
        check()
        if status == 0:
            break
    assert 15 < failing < 99


def test_writes_that_the_system_cuts_short(scene, capsys):
    flags, check = scene
    start, limits = snapshot("start"), resource.getrlimit(resource.RLIMIT_FSIZE)
    for size in (0, 50, 300, 1000, 3000, 9000):
        restore(start)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
        try:
            assert etl(*flags) == 1
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert "damaged" not in capsys.readouterr().err
        check()


def test_rejects_that_were_half_appended_are_finished(monkeypatch):
    add("a", ROWS[:50])
    assert etl() == 0
    add("b", ROWS[50:])

    def half(source, target):
        target.write(source.read(20))
        raise OSError(errno.ENOSPC, "full")

    with monkeypatch.context() as patch:
        patch.setattr(shutil, "copyfileobj", half)
        assert etl() == 1
    assert etl() == 0
    assert [r["raw"] for r in rejects()] == ["broken a", "broken b"]


def test_an_output_on_another_file_system(monkeypatch):
    replace = os.replace

    def within_a_folder(source, target):
        if Path(source).parent.name == "staging" and Path(target).parent.name == "out":
            raise OSError(errno.EXDEV, "another device")
        replace(source, target)

    monkeypatch.setattr(os, "replace", within_a_folder)
    for piece in (ROWS[50:], ROWS[:50]):
        append("in/a.csv", piece)
        assert etl() == 0
    assert bits(rows_in()) == batch_of(ROWS)
    assert len(os.listdir("out")) == 1


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="this system has no /dev/full")
def test_rows_that_standard_output_could_not_take_come_with_the_next_run(capsys):
    append("in/a.csv", ROWS)
    command = [sys.executable, "-m", "ewabeam_jobs", "etl", "in", "--state", "state", *COLUMNS]
    with open("/dev/full", "w") as full:
        assert subprocess.run(command, stdout=full, stderr=subprocess.DEVNULL).returncode != 0
    assert etl() == 1
    assert "another kind of output" in capsys.readouterr().err
    assert etl(output="-") == 0
    assert len(capsys.readouterr().out.splitlines()) == 1 + len(ROWS)
