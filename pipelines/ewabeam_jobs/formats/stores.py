"""S3, through Arrow's client. It is set up by the usual AWS_* variables and files."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any

import pyarrow as pa

from ewabeam.errors import EwabeamError, UsageError

_SECRETS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
# By the words of either client, Arrow's or deltalake's.
_CAUSES = {
    "NO_SUCH_BUCKET|NoSuchBucket|Bucket '[^']*' not found": "its bucket does not exist",
    "ACCESS_DENIED|INVALID_ACCESS_KEY|SIGNATURE_DOES_NOT|ExpiredToken|InvalidToken|403 Forbidden": (
        "access is denied; check the AWS keys, and what they may do"
    ),
    "NETWORK_CONNECTION|REQUEST_TIMEOUT|error sending request": (
        "the store does not answer; check the network and AWS_ENDPOINT_URL"
    ),
}


class StoreError(EwabeamError):
    """Unlike a DataError it is no fault of one file, so no file is passed over for it."""


def is_s3(place: str) -> bool:
    return place.startswith("s3://")


def resolved(place: str) -> str:
    """One spelling for a path or a URL, whatever the working folder."""
    return place.rstrip("/") if "://" in place else str(Path(place).expanduser().resolve())


def check_url(url: str) -> None:
    if not re.match(r"s3://[\w.-]+(/|$)", url, re.ASCII):
        raise UsageError("an S3 URL is s3://BUCKET/PATH; its keys go in the AWS_* variables")


def check_bucket(url: str, verb: str = "write") -> None:
    with reaching(url, verb):
        store, path = locate(url)
        if store.get_file_info(path.partition("/")[0]).type.name == "NotFound":
            raise OSError("NoSuchBucket")


def locate(place: str) -> tuple[Any, str]:
    """The file system of a local path or an s3:// URL, and the path in it."""
    from pyarrow import fs

    if not is_s3(place):
        return fs.LocalFileSystem(), place
    check_url(place)
    path = place.removeprefix("s3://").rstrip("/")
    settings = tuple(item for item in os.environ.items() if item[0].startswith("AWS_"))
    return _client(path.partition("/")[0], settings), path


@cache
def _client(bucket: str, settings: tuple[tuple[str, str], ...]) -> Any:
    from pyarrow import fs

    region = os.getenv("AWS_REGION") or os.getenv("AWS_DEFAULT_REGION")
    if not (region or _endpoint()):
        region = fs.resolve_s3_region(bucket)
    return fs.S3FileSystem(
        region=region, endpoint_override=_endpoint(), connect_timeout=10, request_timeout=30
    )


def _endpoint() -> str | None:
    return os.getenv("AWS_ENDPOINT_URL_S3") or os.getenv("AWS_ENDPOINT_URL") or None


def delta_options(place: str) -> dict[str, str]:
    """Sends deltalake's own client where Arrow's goes. It finds the keys by itself."""
    if not is_s3(place):
        return {}
    options = {"AWS_REGION": locate(place)[0].region or "us-east-1"}
    if endpoint := _endpoint():
        options["AWS_ENDPOINT_URL"] = endpoint
        options["AWS_ALLOW_HTTP"] = str(endpoint.startswith("http://")).lower()
    return options


def store_cause(error: Exception) -> str | None:
    """Why a store refused or failed, in words that repeat no request. None for other errors."""
    text = " ".join(str(error).split())
    for words, cause in _CAUSES.items():
        if re.search(words, text):
            return cause
    return without_keys(text) if "AWS Error" in text else None


def without_keys(text: str) -> str:
    for secret in filter(None, map(os.getenv, _SECRETS)):
        text = text.replace(secret, "***")
    return re.sub(r"://[^/@\s]*@", "://", " ".join(text.split()))[:300]


@contextmanager
def reaching(url: str, verb: str = "read") -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowInvalid) as error:
        cause = store_cause(error) or without_keys(str(error))
        raise StoreError(f"cannot {verb} {url}: {cause}") from None


def blame_store(url: str, error: Exception) -> None:
    """Raises if it is the store's fault, and not the file's, that `url` cannot be read."""
    if is_s3(url) and (cause := store_cause(error)):
        raise StoreError(f"cannot read {url}: {cause}") from None


def open_object(url: str) -> pa.NativeFile:
    """Buffered, since each read is a request."""
    store, path = locate(url)
    return pa.PythonFile(io.BufferedReader(store.open_input_file(path), 1 << 20), "r")


def names_in(folder: str) -> list[str]:
    """The entries of a local folder, or of one on S3. There are none if it is missing."""
    if not is_s3(folder):
        return os.listdir(folder) if os.path.isdir(folder) else []
    from pyarrow import fs

    with reaching(folder):
        store, path = locate(folder)
        found = store.get_file_info(fs.FileSelector(path, allow_not_found=True))
    return [info.base_name for info in found]


def is_folder(place: str) -> bool:
    if not is_s3(place):
        return os.path.isdir(place)
    with reaching(place):
        store, path = locate(place)
        return bool(store.get_file_info(path).type.name == "Directory")


def objects_under(url: str) -> dict[str, int]:
    """The size of each object under a prefix, by its name from there on."""
    from pyarrow import fs

    store, path = locate(url)
    found = store.get_file_info(fs.FileSelector(path, allow_not_found=True, recursive=True))
    if not found:
        check_bucket(url, "read")
    return {info.path[len(path) + 1 :]: info.size for info in found if info.is_file}


def split_glob(url: str) -> tuple[str, list[str]]:
    """The folder before any wildcard, with its slash, and the levels after it."""
    root = re.split(r"[^/]*[*?\[]", url.rstrip("/") + "/")[0]
    return root, [level for level in url[len(root) :].split("/") if level]


def listing(url: str) -> dict[str, int]:
    """Sizes by URL: of the object that `url` names, or else of all that it could match."""
    with reaching(url):
        store, path = locate(url)
        if not url.endswith("/") and (info := store.get_file_info(path)).is_file:
            return {url: info.size}
        root, _ = split_glob(url)
        return {root + name: size for name, size in objects_under(root).items()}


def matches(levels: list[str], pattern: list[str]) -> bool:
    """As a local glob does: a folder that matches brings all that is in it."""
    if not pattern or not levels:
        return not pattern
    if pattern[0] == "**":
        return matches(levels, pattern[1:]) or matches(levels[1:], pattern)
    return fnmatchcase(levels[0], pattern[0]) and matches(levels[1:], pattern[1:])


def upload(file: Path, url: str) -> None:
    """The object appears whole or not at all."""
    from pyarrow import fs

    store, path = locate(url)
    fs.copy_files(str(file.absolute()), path, fs.LocalFileSystem(), store, chunk_size=8 << 20)
