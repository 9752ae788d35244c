"""Puts a rebuild's parts in a folder's place all at once. Each step may be repeated."""

import os
import re
import shutil
from pathlib import Path

from ewabeam.state.notes import Notes
from ewabeam.state.store import sync
from ewabeam_jobs.connectors.commit import Commit, move_into, staged

_ROLE = "swap"
_PART = re.compile(r"(rows|part)-.*\.(parquet|csv|jsonl)")


def stage_swap(commit: Commit, folder: Path) -> None:
    """A folder that cannot be renamed, such as a mount, has its parts replaced one by one."""
    if not folder.exists():
        return
    folder = folder.resolve()
    if os.path.ismount(folder) or folder.samefile(".") or not os.access(folder.parent, os.W_OK):
        for name in filter(_PART.fullmatch, os.listdir(folder)):
            commit.stage("part", name).touch()
    else:
        commit.stage(_ROLE, "folder").touch()


def is_swapping(notes: Notes) -> bool:
    return bool(staged(notes, _ROLE))


def finish_swap(notes: Notes, folder: Path) -> None:
    for _, mark in staged(notes, _ROLE):
        folder = folder.resolve()
        new, old = (folder.with_name(f".{folder.name}.{age}") for age in ("rebuilt", "replaced"))
        if parts := staged(notes, "part"):
            new.mkdir(exist_ok=True)
            shutil.copymode(folder, new)
            move_into(new, parts)
        if new.exists():
            if folder.exists():
                folder.rename(old)
            new.rename(folder)
            sync(folder.parent)
        if old.exists():
            for name in (name for name in os.listdir(old) if not _PART.fullmatch(name)):
                (old / name).rename(folder / name)
            shutil.rmtree(old)
        mark.unlink()
