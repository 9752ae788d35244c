"""Arrow IPC files and streams."""

from collections.abc import Iterator

import pyarrow as pa

from ewabeam.errors import DataError
from ewabeam_jobs.formats import limits
from ewabeam_jobs.formats.files import blaming, open_file
from ewabeam_jobs.formats.rows import Cells
from ewabeam_jobs.formats.tables import Table

_ON_THIS_THREAD = pa.ipc.IpcReadOptions(use_threads=False)


class ArrowTable(Table):
    def cells(self) -> Iterator[Cells]:
        before, uncounted = 0, self.file.size
        with blaming(self.file.path), open_file(self.file.path) as stream:
            for whole in self._batches(stream):
                whole.validate(full=True)  # the format itself checks no offset
                for start in range(0, whole.num_rows, limits.BATCH_ROWS):
                    batch = whole.slice(start, limits.BATCH_ROWS)
                    size = min(batch.nbytes, uncounted)
                    yield self.numbered(batch, before, size)
                    before, uncounted = before + batch.num_rows, uncounted - size

    def _batches(self, stream: pa.NativeFile) -> Iterator[pa.RecordBatch]:
        is_file = stream.read(6) == b"ARROW1"
        stream.seek(0)
        try:
            if is_file:
                reader = pa.ipc.open_file(stream, options=_ON_THIS_THREAD)
                yield from map(reader.get_batch, range(reader.num_record_batches))
            else:
                yield from pa.ipc.open_stream(stream, options=_ON_THIS_THREAD)
        except MemoryError as error:  # Arrow allocates whatever length the file states
            raise DataError(
                f"{self.file.path} is damaged, or holds a batch that is too large to load: {error}"
            ) from None
