"""A rebuild from the source files: the job forgets them, and its next commit takes them all."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from ewabeam.errors import DataError, UsageError
from ewabeam.options import Options
from ewabeam.state import records
from ewabeam.state.store import Store
from ewabeam_jobs import console
from ewabeam_jobs.connectors.continuing import cannot_rebuild
from ewabeam_jobs.connectors.delta.source import check_all_rows_are_there, reads_tables
from ewabeam_jobs.connectors.files.contents import Content, stamp_of
from ewabeam_jobs.connectors.files.sink import FolderSink
from ewabeam_jobs.connectors.files.source import FolderSource
from ewabeam_jobs.connectors.source import Poll, Source
from ewabeam_jobs.formats.files import InputFile, find_files
from ewabeam_jobs.formats.layout import Layout
from ewabeam_jobs.formats.names import absolute
from ewabeam_jobs.formats.rows import Lacking
from ewabeam_jobs.formats.texts import folded
from ewabeam_jobs.inference.roles import survey
from ewabeam_jobs.local.start_over import start_over
from ewabeam_jobs.settings import Settings

# What the state knows of other things than its rows.
_KEPT = (records.ID, records.COMMIT, records.OUTPUT, records.DELTA, records.EVENTS)
_KEPT_WATCH = (records.WATCHED_COMMIT, records.WATCH_PAGES)


def _outgrows(kind: pa.DataType, earlier: pa.DataType | None) -> bool:
    units = [getattr(each, "unit", None) for each in (earlier, kind)]
    return earlier is None or (earlier, kind) == (pa.int64(), pa.float64()) or units == ["us", "ns"]


@dataclass
class Reread:
    settings: Settings
    store: Store
    earlier: Layout
    old: Options

    @cached_property
    def layout(self) -> Layout:
        return survey(list(self._files.values()), self.settings.reading, every_field=True)

    @cached_property
    def _files(self) -> dict[str, InputFile]:
        is_files = self.settings.source_kind == "files"
        files = find_files(self.settings.inputs, needed=False) if is_files else []
        return {absolute(file.path): file for file in files}

    def adds_columns(self) -> bool:
        """The files hold a new column, or one that has become finer than its type."""
        if not self._files:
            return False
        known = {folded(field.name): field.type for field in self.earlier.schema}
        try:
            return any(_outgrows(f.type, known.get(folded(f.name))) for f in self.layout.schema)
        except DataError:
            return False  # the run itself names what is wrong

    def shows_dates(self) -> bool:
        """With no option changed, the files' times are no counter."""
        with suppress(DataError, UsageError):
            if self._files:
                found = survey(list(self._files.values()), self.settings.reading)
                is_same = not self.old.differences(self.settings.options_for(self.earlier))
                return is_same and found.time == self.earlier.time and not found.time_is_counter
        return False

    def begin(self, sink: FolderSink) -> "Reread":
        store = self.store
        if self.settings.source_kind != "files":
            raise Lacking
        origins = store.all(records.ORIGINS).values()
        if any(o.unit not in ("line", "row") or o.source == "standard input" for o in origins):
            raise Lacking("some rows came from no file")
        read_files = store.all(records.FILES)
        if reads_tables(self.settings) or store.all(records.TABLES):
            check_all_rows_are_there(self.settings, store)
            read_files = {}
        self._owed = set(map(self._holder, read_files.values()))
        new = self.settings.options_for(self.layout)
        start_over(self.settings, store, sink, self.old, new)
        store.clear_notes(but=(*_KEPT, *_KEPT_WATCH))
        console.note(f"rebuilding from {len(self._files):,} files")
        return self

    def check_taken(self, source: Source, polled: Poll) -> None:
        """Before the commit that replaces the output."""
        taken = {file.path for file in polled.position.values() if hasattr(file, "path")}
        problems = source.watch.problems if isinstance(source, FolderSource) else {}
        for path in sorted(self._owed - taken):
            if path in problems:
                raise DataError(f"nothing is rebuilt: {problems[path][1]}")
            raise cannot_rebuild(f"{path} cannot be read now")

    def _holder(self, read: records.ReadFile) -> str:
        """The file that has this content now: it may have been renamed, or been a copy."""
        if (file := self._files.get(read.path)) and stamp_of(file) == read.stamp:
            return read.path
        for path, content in self._contents.items():
            if content.starts_with(read.digest):
                return path
        raise Lacking(f"{read.path} is no longer there as it was read")

    @cached_property
    def _contents(self) -> dict[str, Content]:
        contents = {}
        for path, file in self._files.items():
            with suppress(DataError):
                contents[path] = Content(file, self.earlier.options)
        return contents
