"""Delta tables as a source: their live rows, and then the files that later versions append."""

import os
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from ewabeam.errors import DataError, StateError, UsageError
from ewabeam.state.notes import Changes, Notes
from ewabeam.state.records import FILES, TABLES
from ewabeam_jobs.connectors.delta.log import Version, has_only_grown, read_version
from ewabeam_jobs.connectors.source import Poll, Source, SourceJob, Withdrawn
from ewabeam_jobs.formats.files import InputFile, is_url
from ewabeam_jobs.formats.lakes import has_log, live_files, open_table, readable, using_table
from ewabeam_jobs.formats.rows import Lacking, NoRows, Rows
from ewabeam_jobs.formats.stores import is_s3, resolved
from ewabeam_jobs.inference.roles import survey
from ewabeam_jobs.inference.sampling import sample_files
from ewabeam_jobs.reading.reader import read_files
from ewabeam_jobs.settings import Settings

if TYPE_CHECKING:
    from deltalake import DeltaTable

_LARGE_BYTES = 4 << 20
_LOOK_SECONDS, _REMOTE_LOOK_SECONDS = 0.25, 2.0  # a store charges for each look

_Files = dict[str, tuple[int, bool]]  # as `live_files` gives them


def reads_tables(settings: Settings) -> bool:
    if settings.source_kind != "files":
        return False
    named = [name for name in settings.inputs if is_s3(name) or not is_url(name)]
    tables = [name for name in named if has_log(os.path.expanduser(name))]
    if tables and len(tables) < len(settings.inputs):
        raise UsageError(
            f"{settings.command} follows either Delta tables, such as {tables[0]}, or files: "
            "give each kind a job of its own"
        )
    return bool(tables)


def check_all_rows_are_there(settings: Settings, notes: Notes) -> None:
    """Before the tables are read again from their start, in place of all that was read."""
    unseen = set(notes.all(TABLES))
    places = list(map(resolved, settings.inputs)) if reads_tables(settings) else []
    for place in places:
        with using_table(place):
            if table := open_table(place):
                unseen.discard(table.metadata().id)
                if not has_only_grown(place, table.version()):
                    raise Lacking(f"the table {place} may no longer hold all the rows it had")
    inside = tuple(f"{place}/" for place in places)
    if unseen or not all(resolved(f.path).startswith(inside) for f in notes.all(FILES).values()):
        raise Lacking("some rows came from another input")


class DeltaSource(Source):
    """Its position is each table's next version, so it remembers no file."""

    caught_up = True

    def __init__(self, job: SourceJob) -> None:
        self._job = job
        places = {resolved(name): os.path.expanduser(name) for name in job.settings.inputs}
        self._tables: dict[str, DeltaTable | None] = dict.fromkeys(places.values())
        self._next = job.notes.all(TABLES)
        self._polled: dict[str, int] = {}
        self._next_look = 0.0

    def start(self) -> Changes:
        for place in self._tables:
            with using_table(place):
                if table := self._latest(place):
                    self._position(table, place)
        return {TABLES[name]: number for name, number in self._next.items()}

    def poll(self, timeout: float) -> Poll:
        if (early := self._next_look - time.monotonic()) > 0:
            time.sleep(min(early, timeout))
            return Poll()
        pause = _REMOTE_LOOK_SECONDS if any(map(is_s3, self._tables)) else _LOOK_SECONDS
        self._next_look = time.monotonic() + pause
        self.ended = self._job.settings.once
        self._polled, files = {}, []
        for place in self._tables:
            with using_table(place):
                table = self._latest(place)
                if table and self._position(table, place) != table.version() + 1:
                    files += self._new_files(table, place)
                    self._polled[table.metadata().id] = table.version() + 1
        files.sort()
        polled = Poll(position={TABLES[name]: number for name, number in self._polled.items()})
        if files and self._settle(files):
            polled.read = lambda: self._read_in_full(files)
            polled.first_file = files[0].path
            polled.large = sum(file.size for file in files) > _LARGE_BYTES
        return polled

    def committed(self) -> None:
        self._next |= self._polled

    def _latest(self, place: str) -> "DeltaTable | None":
        """Opened anew when it has changed, or the library would gather all versions in memory."""
        table = self._tables[place]
        if table:
            before = table.version()
            table.update_incremental()
        if not table or table.version() != before:
            table = self._tables[place] = open_table(place)
        return table

    def _position(self, table: "DeltaTable", place: str) -> int:
        """The first version that is not read yet. A batch job's state knows only its files."""
        name = table.metadata().id
        if name not in self._next:
            inside = resolved(place) + "/"
            paths = (resolved(file.path) for file in self._job.notes.all(FILES).values())
            read = {os.path.basename(path) for path in paths if path.startswith(inside)}
            number = table.version() if read else -1
            while number >= 0 and (version := read_version(place, number)):
                if read & set(map(os.path.basename, version.added)):
                    break
                number -= 1
            self._next[name] = number + 1
        return self._next[name]

    def _new_files(self, table: "DeltaTable", place: str) -> list[InputFile]:
        def named(files: _Files) -> list[InputFile]:
            return [InputFile(*file) for file in readable(table, place, files)]

        if not (first := self._position(table, place)):
            return named(live_files(table))
        if first > table.version():
            raise StateError(
                f"the table {place} is at version {table.version()}, but version {first - 1} has "
                "been read: was it restored from an older copy? Restore the state as well"
            )
        unread: _Files = {}
        for number in range(first, table.version() + 1):
            if (version := read_version(place, number)) is None:
                raise StateError(
                    f"the table {place} no longer keeps version {number}, which is not read yet: "
                    "start again with a new state and output, and have it keep more versions"
                )
            added = {
                path: (action["size"], bool(action.get("deletionVector")))
                for path, action in version.added.items()
            }
            if not version.removed.keys() <= unread.keys():  # it touches rows that were read
                if not version.adds_rows or version.info.get("operation") == "DELETE":
                    continue
                self._check_all_new(named(added), version, place)
            elif not (version.adds_rows or version.removed):
                continue
            unread = {path: file for path, file in unread.items() if path not in version.removed}
            unread |= added
        return named(unread)

    def _check_all_new(self, files: list[InputFile], version: Version, place: str) -> None:
        if self._settle(files) and self._job.is_new(self._read(files)) is False:
            raise DataError(
                f"{version} of the table {place} rewrote rows that are already folded, and only "
                "appends can be followed: start again with a new state and output, or use batch"
            )

    def _settle(self, files: list[InputFile]) -> bool:
        try:
            self._job.layouts.settle(lambda options, earlier: survey(files, options, earlier))
        except NoRows:
            return False
        return True

    def _read_in_full(self, files: list[InputFile]) -> Iterator[Rows]:
        layouts = self._job.layouts
        for rows in self._read(files):
            if layouts.gains(rows.new_fields, lambda: sample_files(files, layouts.reading, True)):
                self.ended = False
                raise Withdrawn
            yield rows

    def _read(self, files: list[InputFile]) -> Iterator[Rows]:
        """The state keeps each name that rows came from. Only a refold needs their files'."""
        for rows in read_files(files, self._job.layouts.layout):
            if self._job.settings.late != "refold":
                rows.origins = [replace(o, source=self._table_of(o.source)) for o in rows.origins]
            yield rows

    def _table_of(self, path: str) -> str:
        return next(place for place in self._tables if path.startswith(place.rstrip("/") + "/"))
