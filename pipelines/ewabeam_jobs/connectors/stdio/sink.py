"""Standard output. A crash while it writes repeats that commit's rows on the next run."""

import shutil
import sys
from contextlib import ExitStack
from typing import Any

import pyarrow as pa

from ewabeam.options import Options
from ewabeam.state.store import Store
from ewabeam_jobs.connectors.commit import Commit, staged
from ewabeam_jobs.connectors.sink import Undo
from ewabeam_jobs.writing import open_writer


class StdoutSink:
    def __init__(self, store: Store, form: str) -> None:
        self._store = store
        self._form = form
        self._header_written = False

    def draft(self, commit: Commit, options: Options) -> "_Draft":
        return _Draft(commit, options, self._form)

    def publish(self) -> None:
        # By name, the header comes before the rows.
        for name, file in staged(self._store, "stdout"):
            if name == "rows" or not self._header_written:
                with file.open("rb") as text:
                    shutil.copyfileobj(text, sys.stdout.buffer, 1 << 20)
                sys.stdout.buffer.flush()
                self._header_written = True
        for _, file in reversed(staged(self._store, "stdout")):
            file.unlink()

    def close(self) -> None:
        pass


class _Draft:
    def __init__(self, commit: Commit, options: Options, form: str) -> None:
        self._commit, self._options, self._form = commit, options, form
        self._open = ExitStack()
        self._writer: Any = None

    def write(self, batch: pa.RecordBatch) -> None:
        if self._writer is None:
            with self._commit.stage("stdout", "header").open("wb") as header:
                open_writer(self._form, header, batch.schema, self._options).close()
            file = self._open.enter_context(self._commit.stage("stdout", "rows").open("wb"))
            self._writer = open_writer(self._form, file, batch.schema, self._options, header=False)
            self._open.callback(self._writer.close)
        self._writer.write(batch)

    def cut(self, undo: Undo, ties: int) -> None:
        pass

    def close(self) -> None:
        self._open.close()
