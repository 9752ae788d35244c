"""Standard output. A crash while it writes repeats that commit's rows on the next run."""

import shutil
import sys
from typing import Any

import pyarrow as pa

from ewabeam.options import Options
from ewabeam.state.notes import Notes
from ewabeam_jobs.connectors.commit import Commit, staged
from ewabeam_jobs.connectors.sink import Draft, Sink
from ewabeam_jobs.writing import open_writer


class StdoutSink(Sink):
    _header_written = False

    def draft(self, commit: Commit, options: Options) -> Draft:
        return _Draft(commit, options, str(self.settings.format))

    def publish(self, notes: Notes) -> None:
        # By name, the header comes before the rows.
        for name, file in staged(notes, "stdout"):
            if name == "rows" or not self._header_written:
                with file.open("rb") as text:
                    shutil.copyfileobj(text, sys.stdout.buffer, 1 << 20)
                sys.stdout.buffer.flush()
                self._header_written = True
        for _, file in reversed(staged(notes, "stdout")):
            file.unlink()


class _Draft(Draft):
    def __init__(self, commit: Commit, options: Options, form: str) -> None:
        self._commit, self._options, self._form = commit, options, form
        super().__init__()
        self._writer: Any = None

    def write(self, batch: pa.RecordBatch) -> None:
        if self._writer is None:
            with self._commit.stage("stdout", "header").open("wb") as header:
                open_writer(self._form, header, batch.schema, self._options).close()
            file = self.enter_context(self._commit.stage("stdout", "rows").open("wb"))
            self._writer = open_writer(self._form, file, batch.schema, self._options, header=False)
            self.callback(self._writer.close)
        self._writer.write(batch)
