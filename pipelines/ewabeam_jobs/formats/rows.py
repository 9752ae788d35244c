"""What reading passes along: raw cells on the way in, typed rows and rejects on the way out."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np
import orjson
import pyarrow as pa

from ewabeam.core.arrays import Numbers
from ewabeam.errors import DataError
from ewabeam.options import is_hidden

T = TypeVar("T")


class NoRows(DataError):
    """The input holds no row yet, so nothing can be said of its layout."""


class TooFewRows(NoRows):
    """The first rows may be untypical, and the next ones may show the layout."""


class Lacking(Exception):
    """Rows that were read once cannot be had again from here. It may give the reason."""


@dataclass(frozen=True)
class Reject:
    source: str
    number: int
    reason: str
    raw: str
    unit: str = "line"  # what `number` counts: line, row or offset
    kept: bool = False  # the row is in the output too, with the bad cell empty
    early: bool = False  # before --since or of an unset clock, but readable
    stray: bool = False  # a message that holds no reading, as from another kind of device

    def to_json(self) -> bytes:
        source, reason, raw = (
            text.encode(errors="backslashreplace").decode()
            for text in (self.source, self.reason, self.raw)
        )
        return orjson.dumps(
            {"source": source, self.unit: self.number, "reason": reason, "raw": raw}
        )

    def __str__(self) -> str:
        return f"{self.source}, {self.unit} {self.number}: {self.reason}"


@dataclass
class Cells:
    """Rows of one source, split into columns that are named and typed as the source has them."""

    batch: pa.RecordBatch
    source: str
    numbers: Numbers | range  # each row's line, row number or offset
    raw: Callable[[int], str] | None = None  # a row's own text; None for typed files
    unit: str = "line"
    rejects: list[Reject] = field(default_factory=list)
    bytes_read: int = 0
    new_fields: frozenset[str] = frozenset()
    separated: bool = False  # from separated values, where a row of empty cells is a blank line

    def reject(self, row: int, reason: str, kept: bool = False, early: bool = False) -> Reject:
        raw = self.raw(row) if self.raw else _row_text(self.batch, row)
        return Reject(self.source, int(self.numbers[row]), reason, raw, self.unit, kept, early)


@dataclass(frozen=True)
class Origin:
    """Where a run of neighbouring rows came from."""

    source: str
    numbers: Numbers | range
    unit: str


@dataclass
class Rows:
    batch: pa.RecordBatch
    origins: list[Origin]
    rejects: list[Reject]
    bytes_read: int = 0
    unreadable: dict[str, int] = field(default_factory=dict)  # cells, by value column
    new_fields: frozenset[str] = frozenset()  # columns and fields that the layout lacks
    outgrown: frozenset[str] = frozenset()  # columns with finer numbers or times than their type
    sender: Callable[[int], bytes | str | None] | None = None  # the key of the message at an offset

    @property
    def read(self) -> int:
        """Rows in the batch, and rows that went to the rejects alone."""
        return int(self.batch.num_rows) + sum(not reject.kept for reject in self.rejects)

    @property
    def source(self) -> str:
        return self.origins[0].source

    @property
    def numbers(self) -> Numbers:
        """Each row's line, row number or offset."""
        return np.concatenate([as_numbers(origin.numbers) for origin in self.origins])

    @property
    def origin_of_rows(self) -> Numbers:
        """Each row's index into `origins`."""
        return np.repeat(np.arange(len(self.origins)), [len(o.numbers) for o in self.origins])

    def reject(self, row: int, reason: str) -> Reject:
        """A reject for a row of the batch that a later step turns down."""
        raw = _row_text(self.batch, row)
        for origin in self.origins:
            if row < len(origin.numbers):
                break
            row -= len(origin.numbers)
        return Reject(origin.source, int(origin.numbers[row]), reason, raw, origin.unit)


def as_numbers(numbers: Numbers | range) -> Numbers:
    return np.arange(numbers.start, numbers.stop) if isinstance(numbers, range) else numbers


def joined(parts: Sequence[Rows]) -> Rows:
    if len(parts) == 1:
        return parts[0]
    return Rows(
        pa.concat_batches([part.batch for part in parts]),
        [origin for part in parts for origin in part.origins],
        [reject for part in parts for reject in part.rejects],
        sum(part.bytes_read for part in parts),
        sum((Counter(part.unreadable) for part in parts), Counter()),
        frozenset().union(*(part.new_fields for part in parts)),
        frozenset().union(*(part.outgrown for part in parts)),
    )


def neighbours(items: Iterable[T], share: Callable[[T], float]) -> Iterator[list[T]]:
    """Runs of items whose shares add up to about 1. An item that large stands alone."""
    run: list[T] = []
    total = 0.0
    for item in items:
        if (own := share(item)) >= 1 and run:
            yield run
            run, total = [], 0
        run.append(item)
        if (total := total + own) >= 1:
            yield run
            run, total = [], 0
    if run:
        yield run


def _row_text(batch: pa.RecordBatch, row: int) -> str:
    cells = {}
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        if not is_hidden(name):
            cell = column.slice(row, 1)
            # Python's own types hold neither nanoseconds nor every year.
            cells[name] = (cell.cast(pa.string()) if pa.types.is_temporal(cell.type) else cell)[0]
    return orjson.dumps({name: cell.as_py() for name, cell in cells.items()}, default=str).decode()
