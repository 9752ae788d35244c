"""Where a batch job's output goes. It appears whole or not at all, and never harms an input."""

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from ewabeam.errors import EwabeamError, UsageError
from ewabeam.options import Options
from ewabeam_jobs.connectors.files.uploads import UPLOADING, upload_folder
from ewabeam_jobs.formats import stores
from ewabeam_jobs.formats.files import is_url
from ewabeam_jobs.writing import Writer, open_writer

MARKER = "_ewabeam"  # an empty file, which readers of the folder pass over
_FORMATS = {".parquet": "parquet", ".csv": "csv", ".jsonl": "jsonl"}
_OTHER_FILES = re.compile(
    r"\.(tsv|txt|json|ndjson|xml|html?|xlsx?|ods|arrow|feather|pq|orc|avro|h5|hdf5|nc|pkl"
    r"|db|duckdb|ddb|sqlite3?|sql|gz|zst|bz2|zip|tar)$",
    re.IGNORECASE,
)
_OWN_PART = re.compile(r"part-[0-9-]+\.(parquet|csv|jsonl)")
_PART_ROWS = 1 << 24


@dataclass(frozen=True)
class Output:
    path: Path | None  # None for standard output and for S3
    form: str
    is_folder: bool
    rejects: Path
    rejects_named: bool  # by the user
    url: str | None = None

    @classmethod
    def of(cls, output: str | None, form: str | None, rejects: str | None = None) -> "Output":
        if output in (None, "-"):
            if form == "delta":
                raise UsageError("a Delta table is a folder: name it with -o")
            if form == "parquet" and sys.stdout.isatty():
                raise UsageError("Parquet is not for a terminal: name a file with -o")
            return cls(
                None, form or "csv", False, Path(rejects or "ewabeam.rejects.jsonl"), bool(rejects)
            )
        assert output is not None
        if stores.is_s3(output):
            stores.check_url(output)
        elif is_url(output):
            raise UsageError(
                f"the output {output} must be a path on a mounted file system, or s3://; "
                "only etl and stream send to Kafka or MQTT"
            )
        path = Path(os.path.abspath(os.path.expanduser(output)))
        named = None if output.endswith(("/", os.sep)) else _FORMATS.get(path.suffix.lower())
        if named and form not in (None, named):
            raise UsageError(f"--format {form} does not fit the output {output}")
        if _OTHER_FILES.search(output):
            raise UsageError(
                f"the output {output} must end in .parquet, .csv or .jsonl, or be a folder"
            )
        form = named or form or "parquet"
        if stores.is_s3(output):
            here = Path(rejects or f"{path.name}.rejects.jsonl")
            return cls(None, form, not named, here, bool(rejects), stores.resolved(output))
        return cls(path, form, not named, Path(rejects or f"{path}.rejects.jsonl"), bool(rejects))

    @property
    def place(self) -> str:
        return self.url or str(self.path or "-")

    @property
    def is_typed(self) -> bool:
        return self.form in ("parquet", "delta")

    def check(self, inputs: Iterable[str]) -> None:
        """Refuse to write over an input, or over what ewabeam did not write."""
        targets = [target for target in (self.path, self.rejects) if target and target.exists()]
        if self.path and self.rejects.resolve().is_relative_to(self.path.resolve()):
            raise UsageError(f"--rejects {self.rejects} must lie outside the output")
        for name in inputs if targets or self.url else ():
            if self.url and f"{name}/".startswith(f"{self.url}/"):
                raise UsageError(f"the output {self.url} would replace the input {name}")
            for target in () if is_url(name) else targets:
                if target.samefile(name) or target.resolve() in Path(name).resolve().parents:
                    raise UsageError(f"the output {target} would replace the input {name}")
        if self.rejects.is_dir():
            raise UsageError(f"--rejects {self.rejects} is a folder; it must name a file")
        if self.url:
            stores.check_bucket(self.url)
            if self.is_folder and self.form != "delta":
                _own_entries(self.url)
        if self.path is None or not self.path.exists():
            return
        if self.is_folder != self.path.is_dir():
            kind = "a file, not a folder" if self.is_folder else "a folder, not a file"
            raise UsageError(f"the output {self.path} is {kind}")
        if self.is_folder and self.form != "delta":
            self._check_folder(self.path)

    @staticmethod
    def _check_folder(folder: Path) -> None:
        if os.path.ismount(folder) or folder.samefile("."):
            raise UsageError(
                f"the output {folder} cannot be swapped whole: name a folder inside it"
            )
        _own_entries(str(folder))

    @contextmanager
    def staged(self, kind: Callable[["Output", Path], "Draft"] | None = None) -> Iterator["Draft"]:
        """A draft that takes the output's place if the block ends well."""
        place = self.path.resolve().parent if self.path and not _is_device(self.path) else None
        try:
            if place:
                place.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".ewabeam-", dir=place) as scratch:
                draft = (kind or Draft)(self, Path(scratch))
                yield draft
                draft.publish()
        except BrokenPipeError:
            raise
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno else str(error)
            raise EwabeamError(f"cannot write {self.path or 'the output'}: {cause}") from error


def _own_entries(folder: str) -> list[str]:
    names = stores.names_in(folder)
    own = {name for name in names if _OWN_PART.fullmatch(name)} if MARKER in names else set()
    for name in sorted(set(names) - own - {MARKER, UPLOADING}):
        raise UsageError(
            f"the output {folder} holds {name}, which no batch job of ewabeam wrote: "
            "use a new or empty folder"
        )
    return names


class Draft:
    """The output and the rejects, in a hidden folder beside where they will stand."""

    def __init__(self, output: Output, scratch: Path) -> None:
        self.output, self.scratch = output, scratch
        self.path, self.rejects = scratch / "output", scratch / "rejects"
        self.clear()

    @property
    def takes_parts(self) -> bool:
        """Whether several workers may each write a part of it."""
        return self.output.is_folder

    def clear(self) -> None:
        self.rejects.write_bytes(b"")
        if self.output.is_folder:
            shutil.rmtree(self.path, ignore_errors=True)
            self.path.mkdir()
            (self.path / MARKER).touch()

    @contextmanager
    def writer(self, schema: pa.Schema, options: Options) -> Iterator[Writer]:
        parts = _Parts(self, schema, options)
        try:
            yield parts
        finally:
            parts.close()

    def publish(self) -> None:
        rejects = self.output.rejects
        if has_rejects := self.rejects.stat().st_size:
            rejects.parent.mkdir(parents=True, exist_ok=True)
            put_in_place(self.rejects, rejects)
        self._replace_output()
        if not has_rejects and rejects.is_file():  # they are an earlier run's
            if self.output.rejects_named:
                rejects.write_bytes(b"")
            elif self.output.place != "-":
                rejects.unlink()

    def _replace_output(self) -> None:
        target = self.output.path
        if url := self.output.url:
            with stores.reaching(url, "write"):
                if self.output.is_folder:
                    upload_folder(self.path, url, _own_entries(url))
                else:
                    stores.upload(self.path, url)
        elif target is None:
            with self.path.open("rb") as draft:
                shutil.copyfileobj(draft, sys.stdout.buffer)
            sys.stdout.flush()
        elif self.output.is_folder and target.exists():
            target, old = target.resolve(), self.scratch / "old"
            Output._check_folder(target)
            target.rename(old)
            try:
                self.path.rename(target)
            except BaseException:
                old.rename(target)
                raise
        else:
            put_in_place(self.path, target)


def _is_device(path: Path) -> bool:
    return path.exists() and not (path.is_file() or path.is_dir())


def put_in_place(draft: Path, target: Path) -> None:
    if _is_device(target):
        with draft.open("rb") as source, target.open("ab") as sink:
            shutil.copyfileobj(source, sink)
    else:
        if target.is_file():
            shutil.copymode(target, draft)
        shutil.move(draft, target.resolve())


class _Parts:
    """Writes one file, or for a folder one part after another."""

    def __init__(self, draft: Draft, schema: pa.Schema, options: Options) -> None:
        self._draft, self._schema, self._options = draft, schema, options
        self._open = ExitStack()
        self._number = 0
        self._start()

    def write(self, batch: pa.RecordBatch) -> None:
        if self._draft.output.is_folder and self._rows >= _PART_ROWS:
            self.close()
            self._number += 1
            self._start()
        self._writer.write(batch)
        self._rows += len(batch)

    def close(self) -> None:
        self._open.close()

    def _start(self) -> None:
        path, output = self._draft.path, self._draft.output
        if output.is_folder:
            path /= f"part-{self._number:05}.{output.form}"
        file = self._open.enter_context(pa.OSFile(str(path), "wb"))
        self._writer = open_writer(output.form, file, self._schema, self._options)
        self._open.callback(self._writer.close)
        self._rows = 0
