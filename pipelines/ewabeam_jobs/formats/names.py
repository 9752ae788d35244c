"""What the names of files say: which comes first, and which may be a copy of which."""

import os
import re
from collections.abc import Iterable

from ewabeam_jobs.formats.files import InputFile, file_key, folder_columns, is_url

# As logrotate and Python's logging name an old log: app.csv.2.gz, or app.csv-20240301.
_ROTATED = re.compile(
    r"(?P<log>.*\.[a-z][a-z0-9]*)"
    r"(\.(?P<age>0|[1-9]\d{0,2})|[-._](?P<date>\d{4}-?\d\d[-_T\d]*))(\.(gz|zst|bz2))?",
    re.IGNORECASE,
)


def absolute(path: str) -> str:
    return path if is_url(path) else os.path.abspath(path)


def source_order(path: str) -> tuple[str, int, str]:
    """By the absolute `path`, but a log follows its rotations, so rotating changes no order."""
    if not (rotated := _ROTATED.fullmatch(path)):
        return path, 1, ""
    return rotated["log"], -int(rotated["age"] or 0), rotated["date"] or ""


def in_source_order(files: Iterable[InputFile]) -> list[InputFile]:
    return sorted(files, key=lambda file: source_order(absolute(file.path)))


def is_rotation(path: str, earlier: str) -> bool:
    """Whether a log that was at `earlier` would be at `path` after rotating, in any folder."""
    name, earlier = os.path.basename(path), os.path.basename(earlier)
    same_log = source_order(name)[0] == source_order(earlier)[0]
    return name != earlier and same_log and _ROTATED.fullmatch(name) is not None


def partition_of(path: str) -> tuple[tuple[str, str | None], ...]:
    return tuple(folder_columns(path).items())


def are_named_alike(one: str, other: str) -> bool:
    """As app.csv and app.csv.bak are, or app.csv.1 and app.csv.2.gz."""
    short, long = sorted((source_order(os.path.basename(p))[0] for p in (one, other)), key=len)
    return (
        is_rotation(one, other)
        or file_key(one) == file_key(other)
        or ("." in short and long.startswith(short) and not long[len(short) :][:1].isalnum())
    )


def is_backup(path: str, original: str) -> bool:
    """As a.csv.bak is, which an editor leaves when it writes a.csv again."""
    return are_named_alike(path, original) and not is_rotation(path, original)
