"""Rows that were committed, and that the output then refused. They go to the rejects, once."""

import json
from collections.abc import Iterable
from pathlib import Path

from ewabeam.state.notes import Notes
from ewabeam.state.records import COMMIT
from ewabeam.state.store import sync
from ewabeam_jobs.connectors.commit import staged
from ewabeam_jobs.connectors.files.rejects import publish_rejects
from ewabeam_jobs.formats.rows import Reject


def refused_rows(notes: Notes) -> list[int]:
    """Their numbers among the last commit's rows."""
    return [json.loads(line)["row"] for line in _lines(notes)]


def refuse(notes: Notes, rows: Iterable[Reject]) -> None:
    """For a sink, before it goes past these rows. Each is numbered as a `row` of the commit."""
    folder = notes.folder / "staging"
    draft = folder / ".refused"
    draft.write_bytes(b"".join([*_lines(notes), *(row.to_json() + b"\n" for row in rows)]))
    sync(draft)
    draft.replace(folder / f"{notes.get(COMMIT)}.refused.rows")
    sync(folder)


def publish_refused(notes: Notes, target: Path) -> int:
    """Adds them to the rejects file, once all the other rows are published. Returns how many."""
    count = len(_lines(notes))
    for _, file in staged(notes, "refused"):
        start = target.stat().st_size if target.is_file() else 0
        file.replace(file.with_name(f"{notes.get(COMMIT)}.rejects.{start}"))
        sync(file.parent)
        publish_rejects(notes, target)
    return count


def take_refused(notes: Notes) -> list[bytes]:
    """Their lines, for a writer whose checkpoints see to it that they are listed once."""
    lines = _lines(notes)
    for _, file in staged(notes, "refused"):
        file.unlink()
    return lines


def _lines(notes: Notes) -> list[bytes]:
    files = (file for _, file in staged(notes, "refused"))
    return [line for file in files for line in file.read_bytes().splitlines(keepends=True)]
