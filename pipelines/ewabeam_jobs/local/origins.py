"""Where each row came from, as two hidden columns that stay with it while it waits or is sorted."""

import numpy as np
import pyarrow as pa

from ewabeam.core.arrays import Numbers, to_arrow
from ewabeam.state.notes import Changes
from ewabeam.state.records import ORIGINS, Origin
from ewabeam.state.store import Store
from ewabeam_jobs.connectors.files.history import ORIGIN
from ewabeam_jobs.formats.rows import Rows

LINE = "__line__"  # int64 line, row number or offset


class Origins:
    """Numbers the files and partitions. `changes` must go into the next commit."""

    def __init__(self, store: Store) -> None:
        saved = store.all(ORIGINS)
        self._origins = [saved[str(number)] for number in range(len(saved))]
        self._numbers = {origin: number for number, origin in enumerate(self._origins)}
        self.changes: Changes = {}

    def mark(self, rows: Rows) -> pa.RecordBatch:
        numbers = np.array([self.number(Origin(o.source, o.unit)) for o in rows.origins], np.int32)
        origins = np.repeat(numbers, [len(origin.numbers) for origin in rows.origins])
        lines = rows.numbers.astype(np.int64, copy=False)
        batch = rows.batch.append_column(ORIGIN, to_arrow(origins))
        return batch.append_column(LINE, to_arrow(lines))

    def locate(self, batch: pa.RecordBatch) -> list[tuple[Origin, int]]:
        places = zip(batch[ORIGIN].to_pylist(), batch[LINE].to_pylist(), strict=True)
        return [(self._origins[number], line) for number, line in places]

    def last_name(self) -> str:
        return max((origin.source for origin in self._origins), default="")

    def ranks(self) -> Numbers:
        """Each origin's place in name order, which settles ties in time as a batch job does."""
        by_name = sorted(range(len(self._origins)), key=self._origins.__getitem__)
        return np.argsort(by_name).astype(np.int64)

    def number(self, origin: Origin) -> int:
        if origin not in self._numbers:
            self._numbers[origin] = len(self._origins)
            self.changes[ORIGINS[len(self._origins)]] = origin
            self._origins.append(origin)
        return self._numbers[origin]
