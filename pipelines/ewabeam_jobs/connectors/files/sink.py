"""A folder of parts. To keep them few, the last part is replaced until it is large enough."""

import os
import shutil
from contextlib import ExitStack
from dataclasses import replace
from itertools import count, takewhile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from ewabeam.core.columns import visible
from ewabeam.errors import StateError
from ewabeam.options import Options, is_hidden
from ewabeam.state.notes import Notes
from ewabeam.state.records import BACKFILL, FLINK, FOLDER, PARTS, OutputFolder, Part
from ewabeam.state.store import sync
from ewabeam_jobs.connectors.commit import Commit, move_into, staged
from ewabeam_jobs.connectors.files.history import HistoryDraft, history_folder, history_names
from ewabeam_jobs.connectors.files.parts import Parts
from ewabeam_jobs.connectors.files.swap import finish_swap, is_swapping, stage_swap
from ewabeam_jobs.connectors.files.written import WrittenFile, written_parts
from ewabeam_jobs.connectors.sink import Draft, Sink, Undo
from ewabeam_jobs.writing import open_writer

FULL_ROWS = 1 << 17
FULL_BYTES = 8 << 20
# Bounds the wear of rewriting a part for each row: at one row a commit it closes at 4,000 rows.
FULL_REWRITES = 8_000_000


class FolderSink(Sink):
    starts_over = False  # the next commit's rows replace all that the output holds

    def parts(self, notes: Notes) -> Parts:
        return Parts(notes, Path(str(self.settings.output)), str(self.settings.format))

    def draft(self, commit: Commit, options: Options) -> "FolderDraft":
        refold = self.settings.late == "refold" and options.time is not None
        if self.starts_over:
            stage_swap(commit, self.parts(commit.notes).folder)
        return FolderDraft(self.parts(commit.notes), commit, options, refold)

    def written(self, notes: Notes) -> list[WrittenFile]:
        """All the job's rows, each key's in the order of their folding. Or it raises Lacking."""
        return written_parts(self.parts(notes))

    def newest_files(self, notes: Notes) -> list[str]:
        folder = self.parts(notes).folder
        return sorted(map(str, (*folder.glob("part-*"), *folder.glob("rows-*"))), reverse=True)

    def start_over(self, notes: Notes) -> None:
        """The notes are saved only with the commit that then replaces the output."""
        self.starts_over = True
        notes.update(notes.without(PARTS) | {FOLDER: None, BACKFILL: None})

    def check_takes_other_columns(self, notes: Notes) -> None:
        folder = self.parts(notes).folder
        if folder.is_dir() and any(name[0] not in "._" for name in os.listdir(folder)):
            raise StateError(
                f"the new options would change the columns of {folder}: "
                "write to a new folder, or use --on-change rebuild"
            )

    def publish(self, notes: Notes) -> None:
        publish_history(notes)
        finish_swap(notes, self.parts(notes).folder)
        self.starts_over &= not notes.get(FOLDER)
        _publish(notes, "part", self.parts(notes).folder)

    def roll_back(self, notes: Notes) -> None:
        parts = self.parts(notes)
        noted = notes.get(FOLDER)
        files = (parts.folder / parts.name(n) for n in count(noted.last.number if noted else 0))
        file = next(files)
        for later in reversed(list(takewhile(Path.exists, files))):
            later.unlink()
        if not noted or _is_full(last := noted.last) or not file.exists():
            return
        _shorten(file, last, parts.form)
        notes.put(FOLDER, replace(noted, last=replace(last, size=file.stat().st_size)))

    def check(self, notes: Notes) -> None:
        """Refuses a folder whose rows this state would write a second time."""
        if self.starts_over or is_swapping(notes):
            return
        parts = self.parts(notes)
        folder = parts.folder
        if folder.exists() and not folder.is_dir():
            raise StateError(f"the output {folder} is a file; it must be a folder")
        if (folder / "_delta_log").exists():
            raise StateError(f"the output {folder} is a Delta table: give --format delta")
        names = [n for n in os.listdir(folder) if n[0] not in "._"] if folder.exists() else []
        own = {name for name in names if name.startswith(parts.prefix)}
        if own and notes.get(FLINK) is not None:
            return  # only its checkpoints know its parts
        backfill = notes.get(BACKFILL) == str(folder.resolve())
        for name in sorted(names):
            if name not in own and (name.startswith("rows-") or not (own or backfill)):
                raise StateError(
                    f"{folder} holds {name}, which the state in {notes.folder} did not "
                    "write: use an empty folder, or the state that goes with this one"
                )
            if name.startswith(("rows-", "part-")) and not name.endswith(parts.form):
                raise StateError(f"{folder} holds {name}, so it cannot take {parts.form} parts")
        own -= {name for name, _ in staged(notes, "part")}
        last = parts.last()
        newest = parts.name(last.number if last else 0)
        if own and (max(own) > newest or (last and newest in own and not parts.is_intact(last))):
            raise StateError(
                f"{folder / max(own)} is not as the state in {notes.folder} left it: "
                "was one of the two restored from an older copy? Restore both from the same one"
            )


def publish_history(notes: Notes) -> None:
    _publish(notes, "history", history_folder(notes))


def _publish(notes: Notes, role: str, folder: Path) -> None:
    if files := staged(notes, role):
        if not folder.exists():
            folder.mkdir(parents=True, exist_ok=True)
            sync(folder.absolute().parent)
        move_into(folder, files)


def _shorten(file: Path, part: Part, form: str) -> None:
    """Takes a file back to the rows of `part`. In Parquet, more rows may make the same size."""
    shortened = file.with_name(f".{file.name}.tmp")
    if form == "parquet" and pq.read_metadata(file).num_rows > part.rows:
        pq.write_table(pq.ParquetFile(file).read(use_threads=False)[: part.rows], shortened)
    elif form != "parquet" and file.stat().st_size > part.size:
        shortened.write_bytes(file.read_bytes()[: part.size])
    else:
        return
    sync(shortened)
    shortened.replace(file)


def _is_full(part: Part) -> bool:
    return part.rows >= FULL_ROWS or part.size >= FULL_BYTES or part.rewritten >= FULL_REWRITES


class FolderDraft(Draft):
    def __init__(self, parts: Parts, commit: Commit, options: Options, refold: bool) -> None:
        super().__init__()
        self.parts, self._commit, self._options = parts, commit, options
        self.keeps_history = refold
        self._undo: list[pa.RecordBatch] = []  # until the stretch has a part
        self._last = last = parts.last()
        self._number = last.number + 1 if last else 1
        self._writer: PartWriter | None = None
        self._columns = noted.columns if (noted := commit.notes.get(FOLDER)) else []
        self._extends = last if last and self._has_room(last) else None

    def rewind(self, parts: list[Part]) -> None:
        """Takes back the last `parts`. The rows written next replace them."""
        self._number, self._extends = parts[0].number, None
        for part in parts:
            self._commit.changes[PARTS[part.number]] = None
            self._take_back(part)
            for name in history_names(part.number):
                self._commit.stage("history", name).touch()

    def write(self, batch: pa.RecordBatch) -> None:
        if self._writer is None:
            self._start(visible(batch).schema)
        assert self._writer is not None
        self._writer.write(batch)

    def remember(self, undo: pa.RecordBatch) -> None:
        self._undo.append(undo)
        self._pass_undo()

    def cut(self, ties: int) -> None:
        self._pass_undo()
        self._undo.clear()
        if self._writer is None:
            return
        part = self._writer.finish(ties + (self._extends.ties if self._extends else 0))
        self._commit.changes[PARTS[self._number]] = part if self.keeps_history else None
        self._commit.changes[FOLDER] = OutputFolder(part, self.keeps_history, self._columns)
        self._number, self._writer, self._extends = self._number + 1, None, None

    def check_columns(self, schema: pa.Schema) -> None:
        columns = [f"{field.name}: {field.type}" for field in schema if not is_hidden(field.name)]
        if self.parts.form != "parquet":
            columns = [name for name in schema.names if not is_hidden(name)]
        if self._last and self.parts.is_intact(self._last) and self._columns not in ([], columns):
            changed = [column for column in columns if column not in self._columns] or columns
            raise StateError(
                f"these rows have other columns ({', '.join(changed)}) than those in "
                f"{self.parts.folder}: write them to a new folder"
            )
        self._columns = columns

    def _pass_undo(self) -> None:
        while self._writer and self._undo:
            self._writer.remember(self._undo.pop(0))

    def _take_back(self, part: Part) -> None:
        self._commit.stage("part", self.parts.name(part.number)).touch()

    def _new_writer(self) -> "PartWriter":
        return PartWriter(self.parts, self._commit, self._number, self.keeps_history)

    def _has_room(self, part: Part) -> bool:
        if _is_full(part):
            return False
        if self.keeps_history:
            return self.parts.can_refold(part)
        return part.latest is None and self.parts.is_intact(part)

    def _start(self, schema: pa.Schema) -> None:
        self.check_columns(schema)
        self._number = self._extends.number if self._extends else self._number
        self._writer = self._new_writer()
        self.callback(self._writer.close)
        if self._extends and self.keeps_history:
            self._writer.remember_earlier(self.parts.undo(self._extends))
        self._writer.start(schema, self._options, self._extends)


class PartWriter:
    """Writes a part as one file, and its history."""

    def __init__(self, parts: Parts, commit: Commit, number: int, refold: bool) -> None:
        self._parts, self._commit, self._number = parts, commit, number
        self._open = ExitStack()
        self._history = HistoryDraft(commit, number, self._open) if refold else None
        self._rows = self._rewritten = 0

    def start(self, schema: pa.Schema, options: Options, extends: Part | None) -> None:
        self._schema = schema
        self._file = self._commit.stage("part", self._parts.name(self._number))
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
        self._note(batch)
        self._rows += len(batch)
        self._put(batch)

    def remember_earlier(self, undo: Undo) -> None:
        if self._history:
            self._history.extend(undo)

    def remember(self, undo: pa.RecordBatch) -> None:
        if self._history:
            self._history.remember(undo)

    def finish(self, ties: int) -> Part:
        self.close()
        part = Part(
            number=self._number,
            commit=self._commit.number,
            rows=self._rows,
            ties=ties,
            size=0,
            rewritten=self._rewritten + self._rows,
            latest=self._history.latest if self._history else None,
        )
        return self._placed(part)

    def close(self) -> None:
        self._open.close()

    def _note(self, batch: pa.RecordBatch) -> None:
        if self._history:
            self._history.write(batch)

    def _put(self, batch: pa.RecordBatch) -> None:
        batch = visible(batch)
        # Parquet gives some types back a little changed, such as timestamps in seconds.
        self._writer.write(batch if batch.schema == self._schema else batch.cast(self._schema))

    def _placed(self, part: Part) -> Part:
        """The part with what its files turned out to be."""
        return replace(part, size=self._file.stat().st_size)
