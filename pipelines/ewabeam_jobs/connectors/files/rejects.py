"""Appends each commit's rejects to one file, exactly once."""

import os
import shutil
from pathlib import Path

from ewabeam.state.notes import Notes
from ewabeam.state.store import sync
from ewabeam_jobs.connectors.commit import Commit, staged

_COMPARED_BYTES = 1 << 16


class RejectsDraft:
    """With `anew`, all the input is read again, so these rejects replace the earlier ones."""

    def __init__(self, commit: Commit, target: Path, anew: bool = False) -> None:
        if anew:
            commit.stage("anew", "rejects").touch()
        # The name says where the lines will start, so a repeat can tell how far it had come.
        start = target.stat().st_size if target.is_file() and not anew else 0
        self._file = commit.stage("rejects", start)

    def add(self, lines: list[bytes]) -> None:
        with self._file.open("ab") as file:
            file.writelines(lines)


def publish_rejects(notes: Notes, target: Path) -> None:
    for _, mark in staged(notes, "anew"):
        if target.is_file():
            target.write_bytes(b"")
        mark.unlink()
    for start, file in staged(notes, "rejects"):
        target.parent.mkdir(parents=True, exist_ok=True)
        with file.open("rb") as lines, target.open("ab") as rejects:
            if target.is_file():
                lines.seek(_already_there(file, target, int(start)))
            shutil.copyfileobj(lines, rejects)
        if target.is_file():
            sync(target)
            sync(target.parent)
        file.unlink()


def _already_there(file: Path, target: Path, start: int) -> int:
    with file.open("rb") as lines, target.open("rb") as rejects:
        there = max(0, rejects.seek(0, os.SEEK_END) - start)
        rejects.seek(start)
        head = rejects.read(min(file.stat().st_size, _COMPARED_BYTES))
        return there if lines.read(len(head)) == head else 0
