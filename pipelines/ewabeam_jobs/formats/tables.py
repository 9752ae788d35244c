"""Files of typed columns, as batches of a size that suits the fold."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from ewabeam_jobs.formats import limits
from ewabeam_jobs.formats.files import InputFile, blaming, open_file
from ewabeam_jobs.formats.rows import Cells

Task = Callable[[], list[Cells]]  # the part of reading that can run beside other parts


class Run(NamedTuple):
    """Row groups that can be read apart from the others."""

    groups: range | None = None  # None for the whole file
    rows_before: int = 0


class Table(ABC):
    """A format must give `cells`. It may have quicker ways to the rest."""

    def __init__(self, file: InputFile) -> None:
        self.file = file

    @abstractmethod
    def cells(self) -> Iterator[Cells]: ...

    def runs(self) -> list[Run]:
        return [Run()]

    def tasks(self, run: Run | None, coded: Sequence[str], only: Sequence[str]) -> Iterator[Task]:
        """`coded` text is best left dictionary-encoded. Given `only`, the rest need not be read."""
        return (partial(list, [cells]) for cells in self.cells())

    def sample(self, rows: int) -> list[Cells]:
        return [replace(cells, batch=cells.batch[:rows]) for cells in islice(self.cells(), 1)]

    def schema(self) -> pa.Schema | None:
        """None if it holds no rows."""
        return next((cells.batch.schema for cells in self.cells()), None)

    def numbered(self, batch: pa.RecordBatch, before: int, size: int) -> Cells:
        limits.check_columns(batch.num_columns, self.file.path)
        numbers = range(before + 1, before + 1 + batch.num_rows)
        return Cells(batch, self.file.path, numbers, unit="row", bytes_read=size)


def parquet_footer(path: str) -> pq.FileMetaData:
    with blaming(path), open_file(path) as stream:
        return pq.read_metadata(stream)
