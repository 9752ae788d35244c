"""A batch job's output as a Delta table. One version replaces all that an earlier job wrote."""

import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path

import pyarrow as pa

from ewabeam.errors import UsageError
from ewabeam.options import Options
from ewabeam.state.store import sync
from ewabeam_jobs.connectors.delta.columns import file_schema
from ewabeam_jobs.connectors.delta.data_files import DataFiles
from ewabeam_jobs.connectors.delta.table import BATCH_WRITER, OWN_FILE, Change, Table
from ewabeam_jobs.connectors.files.output import Draft, Output
from ewabeam_jobs.formats.lakes import using_table
from ewabeam_jobs.writing import Writer


class TableOutput(Draft):
    def __init__(self, output: Output, scratch: Path, partition_by: str | None) -> None:
        super().__init__(output, scratch)
        self._partition_by = partition_by
        with using_table(output.place, "write"):
            self._table = Table(output.place)
            self._check()

    @property
    def takes_parts(self) -> bool:
        return False

    @contextmanager
    def writer(self, schema: pa.Schema, options: Options) -> Iterator[Writer]:
        partitioning = self._table.partitioning(self._partition_by, schema)
        columns = self._table.schema_with(schema, partitioning, afresh=True)
        run, numbers = uuid.uuid4().hex[:12], count()

        def new_file() -> tuple[str, Path]:
            name = f"batch-{run}-{next(numbers):05}.parquet"
            return name, self.path / name

        written = file_schema(schema, columns, options.key)
        with closing(DataFiles(new_file, written, options, partitioning)) as files:
            yield files
        column = partitioning.column if partitioning else None
        self._change = Change(columns, column, files.written, kind="everything")

    def _replace_output(self) -> None:
        table = self._table
        files = [(file, self.path / Path(file.path).name) for file in self._change.added]
        with using_table(table.place, "write"):
            table.refresh()
            self._check()
            for _, draft in files:
                sync(draft)
            table.put(files)
            table.commit(self._change, BATCH_WRITER)

    def _check(self) -> None:
        self._table.check(self._partition_by)
        for path in sorted(self._table.live):
            if not (OWN_FILE.fullmatch(path) and Path(path).name.startswith("batch-")):
                raise UsageError(
                    f"the table {self._table.place} holds {path}, which no batch job of ewabeam "
                    "wrote: use a new table"
                )
