"""A table that a job writes: files are put in its folder, and then named by one new version."""

import json
import os
import re
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from ewabeam.errors import DataError, StateError, UsageError
from ewabeam.state.naming import stored
from ewabeam.state.records import TableFile
from ewabeam.state.store import sync
from ewabeam_jobs.connectors.commit import move_into
from ewabeam_jobs.connectors.delta import log
from ewabeam_jobs.connectors.delta.columns import joined_schema
from ewabeam_jobs.connectors.delta.data_files import Partitioning
from ewabeam_jobs.formats.lakes import DELTA_LOG, check_plain, deltalake, live_files, open_table
from ewabeam_jobs.formats.stores import (
    check_bucket,
    delta_options,
    is_s3,
    objects_under,
    resolved,
    upload,
)

OWN_FILE = re.compile(r"(\w+=[0-9-]+/)?(batch-[0-9a-f]+-\d+|rows-[0-9a-f]+(-\d+){2,3})\.parquet")
BATCH_WRITER = "ewabeam-batch"
_CHECKPOINT_EVERY = 100
_KEPT_VERSIONS = "ewabeam.keptVersions"
# A checkpoint lists the files that were removed within this time. A week of them would be slow.
_PROPERTIES = {"delta.deletedFileRetentionDuration": "interval 1 hour"}


@dataclass(frozen=True)
class Change:
    """One version to be."""

    schema: pa.Schema = stored("schema")  # of the table from then on
    partition_column: str | None = stored("partition_column")
    added: list[TableFile] = stored("added")
    removed: list[TableFile] = stored("removed", [])
    kind: str = stored("kind", "rows")  # or compaction, or everything: all other files go
    number: int = stored("number", 0)  # a resumed job counts its versions, so none is made twice


class Table:
    def __init__(self, place: str) -> None:
        self.place = resolved(place)
        if is_s3(self.place):
            check_bucket(self.place)
        self._delta = open_table(self.place)
        self._live: set[str] | None = None
        self._tidied = False

    @property
    def version(self) -> int | None:
        return self._delta.version() if self._delta else None

    @property
    def schema(self) -> pa.Schema | None:
        return pa.schema(self._delta.schema().to_arrow()) if self._delta else None

    @property
    def live(self) -> set[str]:
        if self._live is None:
            self._live = set(live_files(self._delta)) if self._delta else set()
        return self._live

    def refresh(self) -> None:
        before = self.version
        if self._delta:
            self._delta.update_incremental()
        else:
            self._delta = open_table(self.place)
        if self.version != before:
            self._live = None

    def number_of(self, writer: str) -> int:
        return (self._delta and self._delta.transaction_version(writer)) or 0

    def versions(self) -> Iterator[log.Version]:
        """Those that made the table what it is, the latest first, as far as the log goes."""
        number = -1 if self.version is None else self.version
        while number >= 0 and (version := log.read_version(self.place, number)):
            restored = str(version.info.get("operationParameters", {}).get("version"))
            if version.info.get("operation") == "RESTORE" and restored.isdigit():
                number = min(int(restored), number - 1)
            else:
                yield version
                number -= 1

    def check(self, partition_by: str | None) -> None:
        """Refuses a place that this job cannot write a table in."""
        if self._delta is None:
            if os.path.isfile(self.place):
                raise UsageError(f"the output {self.place} is a file; a table is a folder")
            for name in self._strangers():
                raise UsageError(
                    f"the output {self.place} holds {name}, and is no Delta table: "
                    "use a new or empty folder"
                )
            return
        check_plain(self._delta, self.place)
        columns = self._delta.metadata().partition_columns
        if (by := "+".join(columns).removeprefix("partition_") or None) != partition_by:
            how = f"is partitioned by {by}" if by else "has no partitions"
            raise StateError(
                f"the table {self.place} {how}: give the same --partition-by, or a new table"
            )

    def partitioning(self, by: str | None, rows: pa.Schema) -> Partitioning | None:
        known = self._delta.metadata().partition_columns if self._delta else []
        return Partitioning.of(by, rows, known)

    def schema_with(
        self, rows: pa.Schema, partitioning: Partitioning | None, afresh: bool = False
    ) -> pa.Schema:
        """The table's columns once it has these rows; if `afresh`, once it has only these."""
        if partitioning:
            if partitioning.column in rows.names:
                raise DataError(
                    f"column {partitioning.column!r} has the name of the table's partitions: "
                    "leave it out with --keep"
                )
            rows = rows.append(partitioning.field)
        return joined_schema(None if afresh else self.schema, rows, self.place)

    def put(self, files: Iterable[tuple[TableFile, Path]]) -> None:
        """Moves files in. No reader sees them before a version names them."""
        for file, draft in files:
            if is_s3(self.place):
                upload(draft, f"{self.place}/{file.path}")
                draft.unlink()
                continue
            target = Path(self.place, file.path)
            if not target.parent.exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                sync(target.parent.parent)
            move_into(target.parent, [(target.name, draft)])

    def commit(self, change: Change, writer: str) -> bool:
        """Whether it is still the latest version. CommitFailedError: another writer came first."""
        library = deltalake()
        from deltalake.transaction import AddAction, RemoveAction, create_table_with_add_actions

        now, column = time.time_ns() // 10**6, change.partition_column
        changes_rows, replaces = change.kind != "compaction", change.kind == "everything"

        def values(file: TableFile) -> dict[str, str | None]:
            return {column: file.partition} if column else {}

        added = [
            AddAction(
                f.path, f.size, values(f), now, changes_rows, json.dumps({"numRecords": f.rows})
            )
            for f in change.added
        ]
        removed = [
            RemoveAction(f.path, changes_rows, now, f.size, values(f)) for f in change.removed
        ]
        schema, live = library.Schema.from_arrow(change.schema), self.live
        numbered = [library.Transaction(writer, change.number)]
        how = {
            "partition_by": column,
            "commit_properties": library.CommitProperties(None, 0, numbered),
            "post_commithook_properties": library.PostCommitHookProperties(False, False),
        }
        if self._delta is None:
            how |= {"configuration": _PROPERTIES, "storage_options": delta_options(self.place)}
            create_table_with_add_actions(self.place, schema, added, **how)
        else:
            self._declare_types(schema)
            if not replaces:
                self._add_columns(change)
            mode = "overwrite" if replaces else "append"
            self._delta.create_write_transaction([*added, *removed], mode, schema, **how)
        made = 0 if self.version is None else self.version + 1
        if not is_s3(self.place):
            sync(Path(log.entry_of(self.place, made)))
            sync(Path(self.place, DELTA_LOG))
        self.refresh()
        if self.version == made and not replaces:
            live.difference_update(file.path for file in change.removed)
            live.update(file.path for file in change.added)
            self._live = live
        self._tidy(checkpoint=replaces or change.number % _CHECKPOINT_EVERY == 0)
        return self.version == made

    def _declare_types(self, schema: Any) -> None:
        """A table must say that it has times with no zone before it gets any."""
        assert self._delta
        is_declared = "timestampNtz" in (self._delta.protocol().reader_features or ())
        if not is_declared and '"timestamp_ntz"' in schema.to_json():
            self._delta.alter.add_feature(deltalake().TableFeatures.TimestampWithoutTimezone, True)
            self._delta.update_incremental()

    def _add_columns(self, change: Change) -> None:
        """In a version of their own, which changes no row."""
        assert self._delta and self.schema is not None
        known = {name.lower() for name in self.schema.names}
        if new := [field for field in change.schema if field.name.lower() not in known]:
            library = deltalake()
            fields = library.Schema.from_arrow(pa.schema(new)).fields
            self._delta.alter.add_columns(
                fields, commit_properties=library.CommitProperties(None, 0)
            )
            self._delta.update_incremental()

    def _tidy(self, checkpoint: bool) -> None:
        assert self._delta
        if checkpoint:
            self._delta.create_checkpoint()
            if not is_s3(self.place):
                for file in Path(self.place, DELTA_LOG).glob(f"{self.version:020}.*"):
                    sync(file)
            # From the checkpoint now, and not from the versions before it.
            self._delta, self._live = open_table(self.place), None
        if checkpoint or not self._tidied:
            assert self._delta
            kept = self._delta.metadata().configuration.get(_KEPT_VERSIONS, "")
            log.expire(
                self.place, int(kept) if kept.isdigit() else log.KEPT_VERSIONS, self._is_spent
            )
            self._tidied = True

    def _is_spent(self, path: str) -> bool:
        return bool(OWN_FILE.fullmatch(path)) and path not in self.live

    def _strangers(self) -> list[str]:
        """A job that was killed before its first version may have left files of its own."""
        if is_s3(self.place):
            names = list(objects_under(self.place))
        else:
            files = (path for path in Path(self.place).rglob("*") if not path.is_dir())
            names = [path.relative_to(self.place).as_posix() for path in files]
        shown = (name for name in names if not re.search(r"^_delta_log/|(^|/)\.", name))
        return sorted(name for name in shown if not OWN_FILE.fullmatch(name))
