"""Writers for Parquet, CSV and JSON Lines. Hidden columns are left out."""

from typing import IO, Protocol

import pyarrow as pa

from ewabeam.options import Options
from ewabeam_jobs.writing.text import CsvWriter, JsonLinesWriter, json_lines

__all__ = ["Writer", "json_lines", "open_writer"]


class Writer(Protocol):
    def write(self, batch: pa.RecordBatch) -> None: ...

    def close(self) -> None:
        """Finish the output. The file stays open."""


def open_writer(
    form: str, file: IO[bytes], schema: pa.Schema, options: Options, header: bool = True
) -> Writer:
    if form == "parquet":
        from ewabeam_jobs.writing.parquet import ParquetWriter

        return ParquetWriter(file, schema, options)
    return CsvWriter(file, schema, header) if form == "csv" else JsonLinesWriter(file)
