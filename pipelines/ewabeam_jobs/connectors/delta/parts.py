"""The parts of a table: how a commit writes them, merges their files, and reads them back."""

import json
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import count, groupby
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ewabeam.core.arrays import to_arrow
from ewabeam.options import Options, is_hidden
from ewabeam.state.codec import to_stored
from ewabeam.state.notes import Notes
from ewabeam.state.records import DELTA, PARTS, OutputTable, Part, TableFile
from ewabeam_jobs.connectors.commit import Commit
from ewabeam_jobs.connectors.delta.columns import cast_to, file_schema
from ewabeam_jobs.connectors.delta.data_files import DataFiles, Partitioning
from ewabeam_jobs.connectors.delta.table import Change, Table
from ewabeam_jobs.connectors.files.parts import BATCH_ROWS, Parts
from ewabeam_jobs.connectors.files.sink import FULL_BYTES, FolderDraft, PartWriter
from ewabeam_jobs.formats.files import blaming, open_file
from ewabeam_jobs.formats.lakes import using_table

DATA, CHANGES = "data", "changes"  # the roles of staged files
MERGED_FILES = 32  # so many small files of the last part are merged into one


class TableParts(Parts):
    def __init__(self, notes: Notes, table: Table, partition_by: str | None) -> None:
        super().__init__(notes, Path(table.place), "parquet")
        self.table, self.partition_by = table, partition_by
        self.schema: pa.Schema | None = None  # to give rows back in; older files may lack columns

    def is_intact(self, part: Part) -> bool:
        with using_table(self.table.place):
            return bool(part.files) and all(file.path in self.table.live for file in part.files)

    def read(
        self, files: Sequence[TableFile], schema: pa.Schema | None
    ) -> Iterator[pa.RecordBatch]:
        for path in (f"{self.table.place}/{file.path}" for file in files):
            with blaming(path), open_file(path) as stream:
                for batch in pq.ParquetFile(stream).iter_batches(BATCH_ROWS, use_threads=False):
                    yield cast_to(batch, schema) if schema else batch

    def _batches(self, part: Part) -> Iterator[pa.RecordBatch]:
        return self.read(part.files, self.schema)

    def _order(self, part: Part) -> Iterator[pa.RecordBatch]:
        """The history has the rows as they came, and the files have them partition by partition."""
        if not self.partition_by:
            return super()._order(part)
        order = pa.concat_batches(list(super()._order(part)))
        periods = Partitioning(self.partition_by, "").periods(order)
        return iter([order.take(to_arrow(np.argsort(periods, kind="stable")))])


class TableDraft(FolderDraft):
    """`number` is that of the job's last change to the table."""

    parts: TableParts

    def __init__(
        self,
        parts: TableParts,
        commit: Commit,
        options: Options,
        refold: bool,
        number: int,
        replaces: bool,
    ) -> None:
        super().__init__(parts, commit, options, refold)
        self._changes_before, self._names = number, count()
        self._compaction: Change | None = None
        self._added: list[TableFile] = []
        self._removed: list[TableFile] = []
        self._kind = "everything" if replaces else "rows"

    def check_columns(self, schema: pa.Schema) -> None:
        table = self.parts.table
        self.parts.schema = rows = pa.schema([f for f in schema if not is_hidden(f.name)])
        self._partitioning = table.partitioning(self.parts.partition_by, rows)
        self._table_schema = table.schema_with(rows, self._partitioning, self._kind == "everything")

    def cut(self, ties: int) -> None:
        if self._writer is None:
            return
        writer = self._writer
        assert isinstance(writer, _TablePartWriter)
        super().cut(ties)
        self._added += writer.files.written
        changes = [self._compaction] if self._compaction else []
        changes.append(self._change(self._added, self._removed, self._kind))
        changes = [replace(c, number=n) for n, c in enumerate(changes, self._changes_before + 1)]
        self._commit.stage(CHANGES, "json").write_text(json.dumps(to_stored(changes)))
        self._commit.changes[DELTA] = OutputTable(self.parts.table.place, changes[-1].number)

    def _take_back(self, part: Part) -> None:
        self._removed += part.files

    def _new_writer(self) -> PartWriter:
        last = self._last
        if last and not (self._added or self._removed) and self.parts.is_intact(last):
            last = self._with_files_merged(last)
            if last.latest is not None:
                self._commit.changes[PARTS[last.number]] = last
        earlier = last.files if last and self._extends else ()
        schema = file_schema(self.parts.schema, self._table_schema, self._options.key)
        files = self._files(f"{self.parts.prefix}{self._commit.number:09}", schema)
        return _TablePartWriter(
            self.parts, self._commit, self._number, self.keeps_history, files, earlier
        )

    def _with_files_merged(self, part: Part) -> Part:
        """In a version of its own that changes no row, so that followers of the table skip it."""
        least = MERGED_FILES if self._extends else 2
        kept: list[TableFile] = []
        added: list[TableFile] = []
        removed: list[TableFile] = []
        for (_, is_small), run in groupby(part.files, _place_and_size):
            files = list(run)
            if is_small and len(files) >= least:
                removed += files
                added += (files := self._merged(files))
            kept += files
        if removed:
            self._compaction = self._change(added, removed, "compaction")
        return replace(part, files=tuple(kept), size=sum(file.size for file in kept))

    def _merged(self, files: list[TableFile]) -> list[TableFile]:
        """Named after the first of them, so that the order of names stays that of the rows."""
        column = self._partitioning and self._partitioning.column
        schema = pa.schema(field for field in self._table_schema if field.name != column)
        first = "-".join(Path(files[0].path).stem.split("-")[:4])
        with closing(self._files(first, schema, self._commit.number)) as merged:
            for batch in self.parts.read(files, schema):
                merged.write_into(files[0].partition, batch)
        return merged.written

    def _files(self, stem: str, schema: pa.Schema, commit: int | str = "") -> DataFiles:
        def new_file() -> tuple[str, Path]:
            name = f"{stem}-{commit}{next(self._names):06}.parquet"
            return name, self._commit.stage(DATA, name)

        return DataFiles(new_file, schema, self._options, self._partitioning)

    def _change(self, added: list[TableFile], removed: list[TableFile], kind: str) -> Change:
        column = self._partitioning.column if self._partitioning else None
        return Change(self._table_schema, column, added, removed, kind)


def _place_and_size(file: TableFile) -> tuple[str | None, bool]:
    return file.partition, file.size < FULL_BYTES


class _TablePartWriter(PartWriter):
    """`earlier` are the files that the part goes on with, if it is extended."""

    def __init__(
        self,
        parts: TableParts,
        commit: Commit,
        number: int,
        refold: bool,
        files: DataFiles,
        earlier: Sequence[TableFile],
    ) -> None:
        super().__init__(parts, commit, number, refold)
        self.files, self._earlier = files, earlier

    def start(self, schema: pa.Schema, options: Options, extends: Part | None) -> None:
        self._open.callback(self.files.close)
        if extends:
            self._rows, self._rewritten = extends.rows, extends.rewritten
            for batch in self._parts.rows(extends, options.key) if self._history else ():
                self._note(batch)

    def _put(self, batch: pa.RecordBatch) -> None:
        self.files.write(batch)

    def _placed(self, part: Part) -> Part:
        files = sorted((*self._earlier, *self.files.written), key=lambda file: file.partition or "")
        rewritten = part.rewritten if self._history else 0  # only a history is written again
        return replace(
            part, files=tuple(files), size=sum(f.size for f in files), rewritten=rewritten
        )
