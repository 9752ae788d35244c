"""A folder of parts. To keep them few, the last part is replaced until it is large enough."""

import os
import shutil
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

import pyarrow as pa

from ewabeam.core.columns import TIME, visible
from ewabeam.errors import StateError
from ewabeam.options import Options, is_hidden
from ewabeam.state.store import Store, sync
from ewabeam_jobs.connectors.commit import Commit, move_into, staged
from ewabeam_jobs.connectors.files.history import (
    ORIGIN,
    HistoryDraft,
    history_folder,
    history_names,
)
from ewabeam_jobs.connectors.files.parts import Part, Parts
from ewabeam_jobs.connectors.sink import Undo
from ewabeam_jobs.writing import open_writer

FULL_ROWS = 1 << 17
FULL_BYTES = 8 << 20
# Bounds the wear of rewriting a part for each row: at one row a commit it closes at 4,000 rows.
FULL_REWRITES = 8_000_000


class FolderSink:
    def __init__(self, store: Store, folder: Path, form: str, refold: bool) -> None:
        self.parts = Parts(store, folder, form)
        self._store, self._folder, self._refold = store, folder, refold
        self._check_contents()

    def draft(self, commit: Commit, options: Options) -> "FolderDraft":
        return FolderDraft(self.parts, commit, options, self._refold and options.time is not None)

    def publish(self) -> None:
        folders = {"history": history_folder(self._store), "part": self._folder}
        for role, folder in folders.items():
            if files := staged(self._store, role):
                if not folder.exists():
                    folder.mkdir(parents=True)
                    sync(folder.absolute().parent)
                move_into(folder, files)

    def close(self) -> None:
        pass

    def _check_contents(self) -> None:
        """Refuses a folder whose rows this state would write a second time."""
        folder, parts = self._folder, self.parts
        if folder.exists() and not folder.is_dir():
            raise StateError(f"the output {folder} is a file; it must be a folder")
        names = [n for n in os.listdir(folder) if n[0] not in "._"] if folder.exists() else []
        own = {name for name in names if name.startswith(parts.prefix)}
        backfill = self._store.get("backfill") == str(folder.resolve())
        for name in sorted(names):
            if name not in own and (name.startswith("rows-") or not (own or backfill)):
                raise StateError(
                    f"{folder} holds {name}, which the state in {self._store.folder} did not "
                    "write: use an empty folder, or the state that goes with this one"
                )
            if name.startswith(("rows-", "part-")) and not name.endswith(parts.form):
                raise StateError(f"{folder} holds {name}, so it cannot take {parts.form} parts")
        own -= {name for name, _ in staged(self._store, "part")}
        last = parts.last()
        newest = parts.name(last.number if last else 0)
        if own and (max(own) > newest or (last and newest in own and not parts.is_intact(last))):
            raise StateError(
                f"{folder / max(own)} is not as the state in {self._store.folder} left it: "
                "was one of the two restored from an older copy? Restore both from the same one"
            )


def end_history(commit: Commit) -> None:
    """For a commit whose rows go elsewhere: a refold of the folder's parts would miss them."""
    if (note := commit.store.get("folder")) and note["history"]:
        last = note["last"] | {"latest": None}
        commit.notes["", "folder"] = note | {"last": last, "history": False}
        commit.notes["part", str(last["number"])] = None


class FolderDraft:
    def __init__(self, parts: Parts, commit: Commit, options: Options, refold: bool) -> None:
        self._parts, self._commit, self._options, self._refold = parts, commit, options, refold
        self._last = last = parts.last()
        self._number = last.number + 1 if last else 1
        self._writer: _PartWriter | None = None
        self._columns = (commit.store.get("folder") or {}).get("columns", [])
        self._extends = last if last and self._has_room(last) else None

    def rewind(self, parts: list[Part]) -> None:
        """Takes back the last `parts`. The rows written next replace them."""
        self._number, self._extends = parts[0].number, None
        for part in parts:
            self._commit.notes["part", str(part.number)] = None
            self._commit.stage("part", self._parts.name(part.number)).touch()
            for name in history_names(part.number):
                self._commit.stage("history", name).touch()

    def write(self, batch: pa.RecordBatch) -> None:
        if self._writer is None:
            self._start(visible(batch).schema)
        assert self._writer is not None
        self._writer.write(batch)

    def cut(self, undo: Undo, ties: int) -> None:
        if self._writer is None:
            return
        if self._extends and self._refold:
            undo = undo | self._parts.undo(self._extends)
        part = asdict(
            self._writer.finish(undo, ties + (self._extends.ties if self._extends else 0))
        )
        self._commit.notes["part", str(self._number)] = part if self._refold else None
        note = {"last": part, "history": self._refold, "columns": self._columns}
        self._commit.notes["", "folder"] = note
        self._number, self._writer, self._extends = self._number + 1, None, None

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()

    def check_columns(self, schema: pa.Schema) -> None:
        columns = [f"{field.name}: {field.type}" for field in schema if not is_hidden(field.name)]
        if self._parts.form != "parquet":
            columns = [name for name in schema.names if not is_hidden(name)]
        if self._last and self._parts.is_intact(self._last) and columns != self._columns:
            changed = [column for column in columns if column not in self._columns] or columns
            raise StateError(
                f"these rows have other columns ({', '.join(changed)}) than those in "
                f"{self._parts.folder}: write them to a new folder"
            )
        self._columns = columns

    def _has_room(self, part: Part) -> bool:
        small = part.rows < FULL_ROWS and part.size < FULL_BYTES
        if not small or part.rewritten >= FULL_REWRITES:
            return False
        if self._refold:
            return self._parts.can_refold(part)
        return part.latest is None and self._parts.is_intact(part)

    def _start(self, schema: pa.Schema) -> None:
        self.check_columns(schema)
        self._number = self._extends.number if self._extends else self._number
        self._writer = _PartWriter(self._parts, self._commit, self._number, self._refold)
        self._writer.start(schema, self._options, self._extends)


class _PartWriter:
    def __init__(self, parts: Parts, commit: Commit, number: int, refold: bool) -> None:
        self._parts, self._commit, self._number = parts, commit, number
        self._file = commit.stage("part", parts.name(number))
        self._open = ExitStack()
        self._history = HistoryDraft(commit, number, self._open) if refold else None
        self._rows = self._rewritten = 0

    def start(self, schema: pa.Schema, options: Options, extends: Part | None) -> None:
        self._schema = schema
        file = self._open.enter_context(self._file.open("wb"))
        form = self._parts.form
        if extends and form != "parquet":
            with (self._parts.folder / self._parts.name(self._number)).open("rb") as earlier:
                shutil.copyfileobj(earlier, file)
            self._rows = extends.rows
        self._writer = open_writer(form, file, schema, options, header=not self._rows)
        self._open.callback(self._writer.close)
        if extends:
            self._rewritten = extends.rewritten
            for batch in self._parts.rows(extends, options.key) if form == "parquet" else ():
                self.write(batch)

    def write(self, batch: pa.RecordBatch) -> None:
        if self._history:
            self._history.write(batch.select([TIME, ORIGIN]))
        self._rows += len(batch)
        batch = visible(batch)
        # Parquet gives some types back a little changed, such as timestamps in seconds.
        self._writer.write(batch if batch.schema == self._schema else batch.cast(self._schema))

    def finish(self, undo: Undo, ties: int) -> Part:
        self.close()
        if self._history:
            self._history.finish(undo)
        return Part(
            number=self._number,
            commit=self._commit.number,
            rows=self._rows,
            ties=ties,
            size=self._file.stat().st_size,
            rewritten=self._rewritten + self._rows,
            latest=self._history.latest if self._history else None,
        )

    def close(self) -> None:
        self._open.close()
