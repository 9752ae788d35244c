"""Writing rows in any output format. Hidden columns are left out."""

from typing import IO, Protocol

import pyarrow as pa

from ewabeam.core.arrays import from_bytes
from ewabeam.core.columns import visible
from ewabeam.options import Options
from ewabeam_jobs.formats import FORMATS, load
from ewabeam_jobs.formats.json.writer import objects

JSON = "__json__"  # each row's message, where that is made already


class Writer(Protocol):
    def write(self, batch: pa.RecordBatch) -> None: ...

    def close(self) -> None:
        """Finish the output. The file stays open."""


def open_writer(
    form: str, file: IO[bytes], schema: pa.Schema, options: Options, header: bool = True
) -> Writer:
    writer: Writer = load(FORMATS[form].writer)(file, schema, options, header)
    return writer


def json_lines(batch: pa.RecordBatch) -> pa.Array:
    """One JSON object for each row, as bytes with no line end."""
    if JSON in batch.schema.names:
        return batch.column(JSON)
    return objects(visible(batch), b"") if len(batch) else from_bytes([])
