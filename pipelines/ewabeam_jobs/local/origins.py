"""Where each row came from, as two hidden columns that stay with it while it waits or is sorted."""

import numpy as np
import pyarrow as pa

from ewabeam.core.arrays import Numbers, to_arrow, to_numpy
from ewabeam.state.store import Store
from ewabeam_jobs.connectors.files.history import ORIGIN
from ewabeam_jobs.formats.rows import Reject, Rows
from ewabeam_jobs.writing import json_lines

LINE = "__line__"  # int64 line, row number or offset


class Origins:
    """Numbers the files and partitions. `unsaved` must go into the next commit."""

    def __init__(self, store: Store) -> None:
        saved = store.get_all("origin")
        self._origins = [tuple(saved[str(number)]) for number in range(len(saved))]
        self._numbers = {origin: number for number, origin in enumerate(self._origins)}
        self.unsaved: dict[tuple[str, str], tuple[str, str]] = {}

    def mark(self, rows: Rows) -> pa.RecordBatch:
        numbers = np.array([self._number((o.source, o.unit)) for o in rows.origins], np.int32)
        origins = np.repeat(numbers, [len(origin.numbers) for origin in rows.origins])
        lines = rows.numbers.astype(np.int64, copy=False)
        batch = rows.batch.append_column(ORIGIN, to_arrow(origins))
        return batch.append_column(LINE, to_arrow(lines))

    def rejects(self, batch: pa.RecordBatch, names: list[str], reason: str) -> list[Reject]:
        """`names` are the columns to show."""
        origins = to_numpy(batch.column(ORIGIN), np.int32).tolist()
        lines = to_numpy(batch.column(LINE), np.int64).tolist()
        texts = json_lines(batch.select(names)).to_pylist()
        return [
            Reject(self._origins[n][0], line, reason, text.decode().rstrip(), self._origins[n][1])
            for n, line, text in zip(origins, lines, texts, strict=True)
        ]

    def last_name(self) -> str:
        return str(max(self._origins, default=("",))[0])

    def ranks(self) -> Numbers:
        """Each origin's place in name order, which settles ties in time as a batch job does."""
        by_name = sorted(range(len(self._origins)), key=self._origins.__getitem__)
        return np.argsort(by_name).astype(np.int64)

    def _number(self, origin: tuple[str, str]) -> int:
        if origin not in self._numbers:
            self._numbers[origin] = len(self._origins)
            self.unsaved["origin", str(len(self._origins))] = origin
            self._origins.append(origin)
        return self._numbers[origin]
