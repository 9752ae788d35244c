"""`--late refold`: takes back the parts that late rows belong in, and folds their rows again."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from ewabeam.core.arrays import to_arrow, to_numpy
from ewabeam.core.columns import TIME
from ewabeam.core.series import Seed, SeriesTable, stat_fields
from ewabeam.options import Options
from ewabeam.state.records import Part
from ewabeam_jobs.connectors.files.history import ORIGIN, SETTLED
from ewabeam_jobs.connectors.files.sink import FolderDraft
from ewabeam_jobs.connectors.sink import Undo
from ewabeam_jobs.local.origins import LINE
from ewabeam_jobs.repeats.kinship import FOREVER


def earliest_late(
    batches: Iterable[pa.RecordBatch], options: Options, seed: Seed, ties_until: int
) -> int | None:
    """The earliest time of a row before its key's last, or up to `ties_until` at it."""
    table = SeriesTable(options, seed)
    earliest = []
    for batch in batches:
        slots = table.slots(batch)
        times, last = to_numpy(batch.column(TIME), np.int64), table.records[slots, 0]
        late = (times < last) | ((times == last) & (times <= ties_until))
        if late.any():
            earliest.append(int(times[late].min()))
    return min(earliest, default=None)


class Rewind:
    """Undoes `taken`, the last parts of the folder."""

    def __init__(
        self, taken: list[Part], draft: FolderDraft, schema: pa.Schema, options: Options
    ) -> None:
        self._taken, self._draft = taken, draft
        self._schema, self._options = schema, options
        draft.check_columns(pa.schema([*schema, *stat_fields(options)]))
        draft.rewind(taken)
        self.rows = 0
        self.ties = sum(part.ties for part in taken)
        self.records: Undo = {}
        for part in reversed(taken):
            self.records |= draft.parts.undo(part)

    def reaches(self, time: int) -> bool:
        """Whether it holds all of the history from that time on."""
        return time == FOREVER or len(self._draft.parts.since(time)) <= len(self._taken)

    def old_rows(self) -> Iterator[pa.RecordBatch]:
        for part in self._taken:
            for batch in self._draft.parts.rows(part, self._options.key):
                settled = to_numpy(batch.column(ORIGIN), np.int32) == SETTLED
                if settled.any():
                    self._draft.write(_cast(batch.filter(to_arrow(settled)), self._schema))
                    batch = batch.filter(to_arrow(~settled))
                self.rows += len(batch)
                batch = _cast(batch.select([*self._schema.names, ORIGIN]), self._schema)
                yield batch.append_column(LINE, to_arrow(np.zeros(len(batch), np.int64)))


def _cast(batch: pa.RecordBatch, inputs: pa.Schema) -> pa.RecordBatch:
    fields = [inputs.field(f.name) if f.name in inputs.names else f for f in batch.schema]
    return batch.cast(pa.schema(fields, inputs.metadata))
