"""Runs the release's program on seeded rows, and packs what it leaves."""

import json
import shutil
import subprocess
import tarfile
import tempfile
from contextlib import contextmanager
from pathlib import Path

from released.scenes import AVERAGES, SAVED
from resuming.jobs import COLUMNS, HEADER, Running, bits, lines, readings, row, rows_in

# Two minutes apart, so that an hour's wait holds back only the last rows.
ROWS = [row(n, 120 * n, r["sensor"], r["temp"]) for n, r in enumerate(readings(150, seed=11))]
JOB = [*COLUMNS, *AVERAGES, "--state", "state"]


class Release:
    def __init__(self, program):
        self.program = Path(program).absolute()
        self.python = self.program.with_name("python")

    def run(self, *words, status=0):
        done = subprocess.run([self.program, *words], capture_output=True, text=True, timeout=300)
        assert done.returncode == status, done.stderr
        return done.stderr

    def etl(self, *flags, output="out", status=0):
        return self.run("etl", "in", "-o", output, *JOB, *flags, status=status)

    @contextmanager
    def streaming(self, source, *flags):
        command = [self.program, "stream", source, "-o", "out", *JOB, *flags]
        with open("log", "w") as log, subprocess.Popen(command, stderr=log) as process:
            try:
                yield Running(process)
            finally:
                process.kill()
        Path("log").unlink()

    def batch_of(self, rows):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "all.csv").write_text(HEADER + lines(rows), encoding="utf-8")
            self.run("batch", f"{folder}/all.csv", "-o", f"{folder}/out", *COLUMNS, *AVERAGES)
            return bits(rows_in(f"{folder}/out"))


def later(name, text, encoding="utf-8"):
    Path("later").mkdir(exist_ok=True)
    Path("later", name).write_text(text, encoding=encoding)


@contextmanager
def undone():
    """Puts the working folder back as it was."""
    with tempfile.TemporaryDirectory() as copy:
        shutil.copytree(".", copy, dirs_exist_ok=True)
        yield
        for path in Path().iterdir():
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        shutil.copytree(copy, ".", dirs_exist_ok=True)


def pack(scene, facts):
    def unowned(member):
        return member.replace(uid=0, gid=0, uname="", gname="", deep=False)

    Path("facts.json").write_text(json.dumps(facts))
    with tarfile.open(SAVED / f"{scene}.tar.xz", "w:xz") as archive:
        for path in sorted(Path().iterdir()):
            archive.add(path, filter=unowned)
