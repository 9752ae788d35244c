"""Folders that are tables with a log. Only the log says which of their files count."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import compress
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import unquote

from ewabeam.errors import DataError, EwabeamError
from ewabeam_jobs.formats.stores import (
    StoreError,
    delta_options,
    is_folder,
    is_s3,
    names_in,
    resolved,
    store_cause,
    without_keys,
)

if TYPE_CHECKING:
    from deltalake import DeltaTable

File = TypeVar("File", bound=tuple[str, int])  # a path and a size

DELTA_LOG = "_delta_log"
_IN_A_LOG = re.compile(r"(.*?)/(_delta_log/|\.hoodie/|metadata/[^/]*\.metadata\.json)")
# With these, a file's rows and columns still mean what Parquet says.
_PLAIN_FEATURES = {
    "columnMapping",  # unless it is switched on
    "deletionVectors",  # unless a file has one
    "timestampNtz",
    "typeWidening",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
}


def has_log(folder: str) -> bool:
    """Whether it is a Delta table. A table of another kind is refused."""
    folder = folder.rstrip("/")
    if is_folder(f"{folder}/.hoodie"):
        _refuse(folder, "a Hudi")
    if any(".metadata.json" in name for name in names_in(f"{folder}/metadata")):
        _refuse(folder, "an Iceberg")
    return is_folder(f"{folder}/{DELTA_LOG}")


def as_logs_say(sizes: dict[str, int]) -> dict[str, int]:
    """A listing of URLs, in which each table has its live files and no others."""
    roots = {match[1] for match in map(_IN_A_LOG.match, sizes) if match}
    for root in sorted(roots):
        if not is_s3(root):
            raise DataError(f"{root} is a table with a log, which is read from a disk or from S3")
        if has_log(root):
            others = {path: size for path, size in sizes.items() if not path.startswith(root + "/")}
            sizes = others | dict(table_files(root))
    return sizes


def without_removed(files: list[File], folders: Iterable[str]) -> list[File]:
    """For files that were picked from `folders`, which may be tables or their partitions."""
    for root in set(map(_above_partitions, folders)):
        if has_log(root):
            live = {resolved(path) for path, _ in table_files(root)}
            inside, paths = resolved(root) + "/", [resolved(file[0]) for file in files]
            counts = (path in live or not path.startswith(inside) for path in paths)
            files = list(compress(files, counts))
    return files


def _above_partitions(folder: str) -> str:
    folder = folder.rstrip("/")
    while "=" in folder.rpartition("/")[2]:
        folder = folder.rpartition("/")[0] if "/" in folder else "."
    return folder


def _refuse(folder: str, kind: str) -> None:
    raise DataError(
        f"{folder} is {kind} table, whose files may hold deleted rows: "
        "export it to Parquet or to a Delta table"
    )


def deltalake() -> Any:
    try:
        import deltalake
    except ImportError as error:
        raise EwabeamError(
            "a Delta table needs its library: pip install 'ewabeam[delta]'"
        ) from error
    return deltalake


@contextmanager
def using_table(place: str, verb: str = "read") -> Iterator[None]:
    library_error = deltalake().exceptions.DeltaError
    try:
        yield
    except (library_error, OSError) as error:
        number = getattr(error, "errno", None)
        cause = os.strerror(number) if number else store_cause(error) or without_keys(str(error))
        raise StoreError(f"cannot {verb} the Delta table {place}: {cause}") from None


def open_table(place: str) -> "DeltaTable | None":
    """None if it has no version yet."""
    library = deltalake()
    if "://" not in place:
        place = os.path.abspath(place)
        if not os.path.isdir(os.path.join(place, DELTA_LOG)):
            return None
    try:
        table: DeltaTable = library.DeltaTable(place, storage_options=delta_options(place))
    except library.exceptions.TableNotFoundError:
        return None
    return table


def check_plain(table: "DeltaTable", place: str) -> None:
    features = set(table.protocol().reader_features or ()) - _PLAIN_FEATURES
    if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
        features.add("column mapping")
    if features:
        raise DataError(
            f"the Delta table {place} uses {', '.join(sorted(features))}, which ewabeam cannot "
            "read: copy it to a table without"
        )


def live_files(table: "DeltaTable") -> dict[str, tuple[int, bool]]:
    """By its path in the log: each file's size, and whether it has a deletion vector."""
    actions = table.get_add_actions(flatten=True)
    paths, sizes = (actions.column(name).to_pylist() for name in ("path", "size_bytes"))
    deleted: list[Any] = [None] * len(paths)
    if "deletion_vector.cardinality" in actions.column_names:
        deleted = actions.column("deletion_vector.cardinality").to_pylist()
    return {path: (size, bool(n)) for path, size, n in zip(paths, sizes, deleted, strict=True)}


def readable(
    table: "DeltaTable", place: str, files: dict[str, tuple[int, bool]]
) -> list[tuple[str, int]]:
    """The full names and sizes of some of a table's files, if they can be read as they are."""
    check_plain(table, place)
    partitioned_by = set(table.metadata().partition_columns)
    found = []
    for logged, (size, has_deleted_rows) in files.items():
        path = unquote(logged)
        in_folders = {unquote(level.partition("=")[0]) for level in path.split("/")[:-1]}
        if has_deleted_rows:
            fault = "has deletion vectors: run REORG TABLE ... APPLY (PURGE) on it"
        elif path.startswith("/") or ":/" in path:
            fault = "is a shallow clone, whose files lie elsewhere: make a deep one"
        elif not partitioned_by <= in_folders:
            fault = "has partitions that its folders do not name: copy it to a plain table"
        else:
            found.append((f"{place.rstrip('/')}/{path}", size))
            continue
        raise DataError(f"the Delta table {place} {fault}")
    return found


def table_files(place: str) -> list[tuple[str, int]]:
    """The files that hold a Delta table's live rows."""
    with using_table(place):
        table = open_table(place)
        return readable(table, place, live_files(table)) if table else []
