"""Finding input files, and opening them on the local disk, on S3 or on any Beam file system."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple
from urllib.parse import unquote

import pyarrow as pa

from ewabeam.errors import DataError, UsageError
from ewabeam_jobs.formats import lakes, stores

_NOT_DATA = re.compile(
    r"^[._]|^~\$|~$|\._COPYING_$|^(readme|license)(\.\w+)?$|^(thumbs\.db|desktop\.ini)$"
    r"|\.(tmp|part|rejects\.jsonl|prom|crc|lock|md|pdf|png|jpe?g|html|ya?ml)$",
    re.IGNORECASE,
)
# As in Hive and Spark, a partition is data whatever its name and value.
_NO_DATA_INSIDE = re.compile(r"\..*|_[^=]*|[^=]*\.(tmp|part)", re.IGNORECASE)
_SUFFIXES = re.compile(r"(\.[a-z][a-z0-9]*)?(\.\d+)?(\.(gz|zst|bz2))?$", re.IGNORECASE)


class InputFile(NamedTuple):
    path: str
    size: int


def is_url(path: str) -> bool:
    return "://" in path and re.match(r"[A-Za-z][A-Za-z0-9+.-]+://", path) is not None


def absolute_file(file: InputFile) -> InputFile:
    return file if is_url(file.path) else file._replace(path=os.path.abspath(file.path))


def find_files(inputs: Iterable[str | os.PathLike[str]], needed: bool = True) -> list[InputFile]:
    """The files that `inputs` name, each once, in name order.

    Unless `needed`, a folder or a glob may hold no file.
    """
    found: dict[str, InputFile] = {}
    real_folder = cache(os.path.realpath)

    def real_path(path: str) -> str:
        folder, _, name = path.rpartition(os.sep)
        quick = folder and not os.path.islink(path)
        return f"{real_folder(folder)}{os.sep}{name}" if quick else os.path.realpath(path)

    for name in map(str, inputs):
        try:
            files = _remote(name) if is_url(name) else _local(os.path.expanduser(name))
        except OSError as error:
            raise DataError(f"cannot read {error.filename or name}: {_cause(error)}") from None
        if needed and not files:
            raise DataError(f"{name} holds no input files")
        for file in files:
            found.setdefault(file.path if is_url(name) else real_path(file.path), file)
    return sorted(found.values())


def _local(name: str) -> list[InputFile]:
    if os.path.isdir(name):
        return lakes.without_removed(list(_walk(name)), [name] if "=" in name else [])
    if os.path.exists(name) or not glob.has_magic(name):
        size = os.stat(name).st_size
        if not os.path.isfile(name):
            raise UsageError(f"{name} is not a regular file; to read a pipe, use: ewabeam stream -")
        return [InputFile(name, size)]
    spelled = name.split(os.sep)  # a folder that the glob names is wanted, whatever its name

    def is_wanted(path: str) -> bool:
        *folders, last = (path + os.sep * os.path.isdir(path)).split(os.sep)
        return _is_data([folder for folder in folders if folder not in spelled], last)

    wanted = list(filter(is_wanted, glob.glob(name, recursive=True)))
    files = [file for path in wanted for file in _local(path)]
    return lakes.without_removed(files, {os.path.dirname(path) or "." for path in wanted})


def _is_data(folders: Iterable[str], name: str) -> bool:
    return not (_NOT_DATA.search(name) or any(map(_NO_DATA_INSIDE.fullmatch, folders)))


def _walk(folder: str, links: tuple[str, ...] = ()) -> Iterator[InputFile]:
    """`links` are the folders that links have led to on the way, so that a circle ends."""
    if lakes.has_log(folder):
        yield from map(InputFile._make, lakes.table_files(folder))
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            try:
                if entry.is_file():
                    if not _NOT_DATA.search(entry.name):
                        yield InputFile(entry.path, entry.stat().st_size)
                elif entry.is_dir() and not _NO_DATA_INSIDE.fullmatch(entry.name):
                    if not entry.is_symlink():
                        yield from _walk(entry.path, links)
                    elif _leads_on(target := os.path.realpath(entry.path), folder, links):
                        yield from _walk(entry.path, (*links, target))
            except FileNotFoundError:
                continue  # moved away while we looked


def _leads_on(target: str, folder: str, links: tuple[str, ...]) -> bool:
    return target not in links and not Path(folder).resolve().is_relative_to(target)


def _remote(url: str) -> list[InputFile]:
    root, pattern = stores.split_glob(url)
    sizes = stores.listing(url) if stores.is_s3(url) else _on_beam(url)
    if url in sizes:
        return [InputFile(url, sizes[url])]
    files = [
        InputFile(path, size)
        for path, size in lakes.as_logs_say(sizes).items()
        if stores.matches(levels := path.removeprefix(root).split("/"), pattern)
        and _is_data(levels[:-1], levels[-1])
    ]
    return lakes.without_removed(files, [root] if stores.is_s3(url) and "=" in root else [])


def _on_beam(url: str) -> dict[str, int]:
    from apache_beam.io.filesystems import FileSystems

    folder = url.rstrip("/") + "/"
    try:
        matches = FileSystems.match([url])[0].metadata_list
        named = [m for m in matches if m.path == url and m.size_in_bytes]
        if not named and not glob.has_magic(url):
            matches = FileSystems.match([folder + "**"])[0].metadata_list
    except ValueError as error:
        raise UsageError(f"cannot read {url}: {_cause(error)}") from None
    return {match.path: match.size_in_bytes for match in matches if match.size_in_bytes}


def open_file(path: str) -> pa.NativeFile:
    if not is_url(path):
        return pa.OSFile(path)
    if stores.is_s3(path):
        return stores.open_object(path)
    from apache_beam.io.filesystem import CompressionTypes
    from apache_beam.io.filesystems import FileSystems

    stream: Any = FileSystems.open(path, compression_type=CompressionTypes.UNCOMPRESSED)
    return pa.PythonFile(stream, "r")


@contextmanager
def blaming(path: str) -> Iterator[None]:
    """Turn a failure to read or to decode `path` into one line that names it."""
    try:
        yield
    except UnicodeError as error:
        raise DataError(f"cannot read {path}: {error}; check --encoding") from None
    except (pa.ArrowException, OSError) as error:
        if isinstance(error, MemoryError):
            raise
        stores.blame_store(path, error)
        state = "" if getattr(error, "errno", None) else ", which is damaged or cut short"
        raise DataError(f"cannot read {path}{state}: {_cause(error)}") from None


def _cause(error: Exception) -> str:
    number = getattr(error, "errno", None)
    return os.strerror(number) if number else " ".join(str(error).split())[:200]


def file_key(path: str) -> str:
    """A file's name without its extensions, so that pump.csv.1.gz continues pump.csv."""
    return _SUFFIXES.sub("", os.path.basename(path), count=1) or os.path.basename(path)


def folder_columns(path: str) -> dict[str, str | None]:
    """The columns of a partitioned table that stand in its folders' names, as in site=north/."""
    if "=" not in path:
        return {}
    pairs = (part.partition("=") for part in PurePosixPath(path).parent.parts)
    return {
        unquote(name): None if text == "__HIVE_DEFAULT_PARTITION__" else unquote(text)
        for name, equals, text in pairs
        if name and equals
    }
