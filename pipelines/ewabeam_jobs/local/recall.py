"""Repeats that no refold can reach are looked up in the output, which is only read.

A row that it holds already is a duplicate, and one that it holds with another reading a reject.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ewabeam.core.arrays import Numbers, to_arrow, to_mask, to_numpy
from ewabeam.core.keys import KeyIndex, key_bytes
from ewabeam.core.plan import plan_for
from ewabeam.core.series import SeriesTable
from ewabeam.options import Options
from ewabeam.state.records import FORGOTTEN_UNTIL
from ewabeam.state.store import Store
from ewabeam_jobs.connectors.files.history import ORIGIN
from ewabeam_jobs.connectors.sink import Undo
from ewabeam_jobs.formats.files import open_file
from ewabeam_jobs.formats.layout import Layout
from ewabeam_jobs.formats.stores import blame_store
from ewabeam_jobs.local.origins import LINE, Origins
from ewabeam_jobs.local.repeats import Repeats
from ewabeam_jobs.repeats.kinship import FOREVER
from ewabeam_jobs.repeats.moments import fingerprints, times_of
from ewabeam_jobs.rules import StreamRules

_LEAST_LOOKED_AT = 1 << 21
_LOOKED_AT_PER_ROW = 10
_CHANGED = "its key and time are folded already, and the output holds no history to fold again"


class Outset:
    """The records that a fold starts from. A key with none may have been forgotten once.

    Its rows from before that are in the output, though no refold takes them up.
    """

    def __init__(self, store: Store, options: Options, undone: Undo) -> None:
        self._store, self._options, self._undone = store, options, undone
        self._forgotten_until = store.get(FORGOTTEN_UNTIL)
        self._refolded_from: dict[bytes, int] = {}

    def refolding(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Must see the history's rows before it gives a `seed`."""
        if self._forgotten_until is not None:
            slots = (index := KeyIndex()).slots(key_bytes(batch, self._options.key))
            np.minimum.at(firsts := np.full(len(index), FOREVER), slots, times_of(batch))
            for key, time in zip(index.keys().to_pylist(), firsts.tolist(), strict=True):
                self._refolded_from[key] = min(time, self._refolded_from.get(key, time))
        return batch

    def seed(self, keys: list[bytes]) -> Iterator[tuple[bytes, bytes]]:
        saved, blank = dict(self._store.seed(keys)), np.array(plan_for(self._options).blank, "<i8")
        for key in keys:
            if record := self._undone.get(key, saved.get(key)):
                yield key, record
            elif self._forgotten_until is not None:
                blank[0] = min(self._forgotten_until, self._refolded_from.get(key, FOREVER) - 1)
                yield key, blank.tobytes()


class Recall:
    """`folded` is seeded with the records that the fold starts from."""

    def __init__(
        self,
        repeats: Repeats,
        origins: Origins,
        folded: SeriesTable,
        layout: Layout,
        rules: StreamRules,
        newest_files: Callable[[], list[str]],
    ) -> None:
        self._repeats, self._file_of, self._folded = repeats, origins.files(), folded
        self.dropped = 0
        self._layout, self._rules, self._newest_parts = layout, rules, newest_files
        known, begun = repeats.news.known, repeats.news.begun
        self._editions = [number for number in repeats.files if known[number].first_edition]
        self._suspects = [*self._editions, *begun]
        # The files that are known to go over old ground. The others' ties are mere ties.
        self._repeating = {number for number in self._editions if number in begun}

    def rows(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Takes rows in time order."""
        for batch in filter(len, batches):
            may_repeat = self._suspects and times_of(batch)[0] <= self._repeats.reached
            yield self._sifted(batch) if may_repeat else batch

    def _sifted(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        files, times = self._file_of[to_numpy(batch.column(ORIGIN), np.int32)], times_of(batch)
        slots = self._folded.slots(batch)
        last = self._folded.records[slots, 0]
        is_suspect = np.isin(files, self._suspects) & (to_numpy(batch[LINE], np.int64) > 0)
        behind = is_suspect & (times < last)
        going_back = [*self._repeating, *np.unique(files[behind])]
        rows = np.flatnonzero(is_suspect & (times <= last) & np.isin(files, going_back))
        if not len(rows):
            return batch
        held, contradicted, known = self._look_up(batch.take(to_arrow(rows)))
        evidence = behind[rows] & (known | (not self._newest_parts()))
        self._repeating |= set(files[rows][evidence].tolist())
        # An emptied log may go on amid a time's rows, and so may an export that begins there.
        goes_on = ~np.isin(files[rows], files[behind]) & (times[rows] < times[-1])
        repeating = np.isin(files[rows], list(self._repeating))
        changed = repeating & ~held & (contradicted | ~known) & ~goes_on & (known | ~behind[rows])
        dropped, refused = np.zeros((2, len(batch)), np.bool_)
        dropped[rows], refused[rows] = repeating & held, changed
        self.dropped += int(dropped.sum())
        batch, refused = batch.filter(to_arrow(~dropped)), refused[~dropped]
        return self._rules.without_late(batch, self._layout, refused, _CHANGED)

    def _look_up(self, rows: pa.RecordBatch) -> tuple[Numbers, Numbers, Numbers]:
        """Whether the output holds each row, another of its moment in its place, and its moment."""
        moments = self._moments(rows)
        distinct = pc.unique(moments)
        numbers = to_numpy(pc.index_in(moments, distinct), np.int32)
        names = self._folded.options.numeric_inputs
        written = Counter[tuple[int, int]]()
        known = np.zeros(len(distinct), np.bool_)
        left = _LEAST_LOOKED_AT + _LOOKED_AT_PER_ROW * self._rules.counts.read
        for part in self._newest_parts():
            was_done = known.all()  # a moment may begin in the part before
            for batch in self._read(part):
                found = pc.index_in(self._moments(batch), distinct)
                hits = np.flatnonzero(to_mask(found.is_valid()))
                at = to_numpy(found, np.int32)[hits]
                known[at], left = True, left - len(batch)
                prints = fingerprints(batch, names)[hits]
                written.update(zip(at.tolist(), prints.tolist(), strict=True))
            if was_done or left <= 0:
                break
        held = np.zeros(len(rows), np.bool_)
        for row, twin in enumerate(
            zip(numbers.tolist(), fingerprints(rows, names).tolist(), strict=True)
        ):
            if written.get(twin):
                held[row], written[twin] = True, written[twin] - 1
        unmatched = [moment for (moment, _), count in written.items() if count]
        return held, np.isin(numbers, unmatched), known[numbers]

    def _read(self, part: str) -> Iterator[pa.RecordBatch]:
        from pyarrow import csv, json

        layout = self._layout
        names = dict.fromkeys((*layout.key, *layout.time, *self._folded.options.numeric_inputs))
        fields = [layout.schema.field(name) for name in names]
        schema = pa.schema([f.with_type(getattr(f.type, "value_type", f.type)) for f in fields])
        try:
            if part.endswith(".parquet"):
                batches = pq.ParquetFile(open_file(part)).iter_batches(
                    columns=schema.names, use_threads=False
                )
            elif part.endswith(".csv"):
                converted = csv.ConvertOptions(column_types=schema, include_columns=schema.names)
                batches = csv.open_csv(
                    part, None, csv.ParseOptions(newlines_in_values=True), converted
                )
            else:
                parsed = json.ParseOptions(schema, unexpected_field_behavior="ignore")
                batches = json.open_json(part, parse_options=parsed)
            for batch in batches:
                yield batch.select(schema.names).cast(schema)
        except (OSError, KeyError, pa.ArrowException) as error:
            blame_store(part, error)
            return  # its rows are not found, and so are late

    def _moments(self, batch: pa.RecordBatch) -> pa.Array:
        names = tuple(dict.fromkeys((*self._layout.key, *self._layout.time)))
        texts = [batch.column(name).cast(pa.string()).fill_null("") for name in names]
        return key_bytes(pa.record_batch(texts, names), names).cast(pa.large_binary())
