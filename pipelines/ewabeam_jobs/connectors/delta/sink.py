"""A Delta table as the output of a job that goes on. Its parts and history are a folder's.

A part is a few files here: each commit appends its own, and they are merged now and then. What a
commit will do to the table is staged as a list of numbered changes. The table keeps the number of
the last one that it has, so publishing may be repeated.
"""

import json
from pathlib import Path

from ewabeam.errors import StateError
from ewabeam.options import Options
from ewabeam.state.codec import from_stored
from ewabeam.state.notes import Notes
from ewabeam.state.records import BACKFILL, DELTA, FOLDER, ID
from ewabeam_jobs.connectors.commit import Commit, staged
from ewabeam_jobs.connectors.delta.parts import CHANGES, DATA, TableDraft, TableParts
from ewabeam_jobs.connectors.delta.table import BATCH_WRITER, Change, Table
from ewabeam_jobs.connectors.delta.written import written_files
from ewabeam_jobs.connectors.files.sink import FolderSink, publish_history
from ewabeam_jobs.connectors.files.written import WrittenFile
from ewabeam_jobs.formats.lakes import deltalake, using_table
from ewabeam_jobs.settings import Settings
from ewabeam_jobs.stopping import Stop

_TRIES = 5


class DeltaSink(FolderSink):
    def __init__(self, settings: Settings, stop: Stop) -> None:
        super().__init__(settings, stop)
        with using_table(str(settings.output), "write"):
            self._table = Table(str(settings.output))
        self._checked: int | None = -1  # the version that is known to go with the state
        self._number = 0  # of the job's last change in that version

    def parts(self, notes: Notes) -> TableParts:
        return TableParts(notes, self._table, self.settings.partition_by)

    def check(self, notes: Notes) -> None:
        table = self._table
        with using_table(table.place, "write"):
            table.refresh()
            if table.version != self._checked:
                table.check(self.settings.partition_by)
                self._number = table.number_of(_writer(notes))
                self._check_in_step(notes)
                self._check_other_writers(notes)
                self._checked = table.version

    def draft(self, commit: Commit, options: Options) -> TableDraft:
        self.check(commit.notes)
        refold = self.settings.late == "refold" and options.time is not None
        parts = self.parts(commit.notes)
        return TableDraft(parts, commit, options, refold, self._number, self.starts_over)

    def written(self, notes: Notes) -> list[WrittenFile]:
        return written_files(self.parts(notes))

    def newest_files(self, notes: Notes) -> list[str]:
        table = self._table
        with using_table(table.place):
            paths = sorted(table.live, key=lambda path: Path(path).name, reverse=True)
        return [f"{table.place}/{path}" for path in paths]

    def check_takes_other_columns(self, notes: Notes) -> None:
        """It does: a column is null in the rows before it came, and in those after it went."""

    def publish(self, notes: Notes) -> None:
        publish_history(notes)
        self.starts_over &= not notes.get(FOLDER)
        for change in _staged_changes(notes):
            with using_table(self._table.place, "write"):
                for tries_left in reversed(range(_TRIES)):
                    try:
                        self._apply(notes, change)
                        break
                    except deltalake().exceptions.CommitFailedError:
                        if not tries_left:
                            raise
        for _, file in (*staged(notes, DATA), *staged(notes, CHANGES)):
            file.unlink()

    def _apply(self, notes: Notes, change: Change) -> None:
        table = self._table
        self.check(notes)
        if change.number <= self._number:
            return
        if not all(file.path in table.live for file in change.removed):
            if change.kind == "compaction":
                return  # another writer has done it
            what = "rows were moved while they were being folded again"
            raise self._changed(what, "the job's last version")
        drafts = dict(staged(notes, DATA))
        table.put((f, drafts[name]) for f in change.added if (name := Path(f.path).name) in drafts)
        if table.commit(change, _writer(notes)):
            self._checked, self._number = table.version, change.number

    def _check_in_step(self, notes: Notes) -> None:
        table, noted, waiting = self._table, notes.get(DELTA), _staged_changes(notes)
        if not (self._number or waiting or (noted and noted.place == table.place)):
            if table.live and notes.get(BACKFILL) != table.place:
                raise StateError(
                    f"the table {table.place} holds rows that the state in {notes.folder} did "
                    "not write: use a new table, or the state that goes with this one"
                )
            return
        last = noted.number if noted else 0
        if not (waiting[0].number - 1 if waiting else last) <= self._number <= last:
            if table.version is None:
                raise StateError(
                    f"the table {table.place}, which the state in {notes.folder} wrote, is gone: "
                    "put it back, or name a new one"
                )
            raise StateError(
                f"the table {table.place} is not as the state in {notes.folder} left it: "
                "was one of the two restored from an older copy? Restore both from the same one"
            )

    def _check_other_writers(self, notes: Notes) -> None:
        """They may compact the table, and drop whole files of old rows."""
        folder = notes.get(FOLDER)
        newest = {file.path for file in folder.last.files} if folder else set()
        own = _writer(notes) if self._number else BATCH_WRITER
        harm = None
        for version in self._table.versions():
            if own in version.writers:
                if version.writers[own] < self._number:
                    raise self._changed(f"it was restored to {version}", "the job's last version")
                break
            if version.adds_rows or (version.removes_rows and newest & version.removed.keys()):
                harm = version
        if harm and (self._number or self._table.live):
            raise self._changed(str(harm), f"version {harm.number - 1}")

    def _changed(self, what: str, earlier: str) -> StateError:
        return StateError(
            f"another writer has changed the table {self._table.place}: {what}. "
            f"Restore the table to {earlier}, or write to a new one"
        )


def _writer(notes: Notes) -> str:
    return f"ewabeam-{notes.get(ID)}"


def _staged_changes(notes: Notes) -> list[Change]:
    files = (file for _, file in staged(notes, CHANGES))
    return [c for file in files for c in from_stored(list[Change], json.loads(file.read_bytes()))]
