"""A rebuild from the job's own output. The source's position and the rows that wait stay."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np
import pyarrow as pa

from ewabeam.core.arrays import Numbers, to_arrow
from ewabeam.core.plan import plan_for
from ewabeam.options import Options
from ewabeam.state import records
from ewabeam.state.store import Store
from ewabeam_jobs import console
from ewabeam_jobs.connectors.continuing import cannot_rebuild
from ewabeam_jobs.connectors.files.history import ORIGIN, SETTLED
from ewabeam_jobs.connectors.files.sink import FolderSink
from ewabeam_jobs.connectors.files.written import WrittenFile
from ewabeam_jobs.connectors.layouts import Layouts
from ewabeam_jobs.connectors.source import Poll
from ewabeam_jobs.formats.layout import Layout
from ewabeam_jobs.formats.rows import Lacking, as_numbers
from ewabeam_jobs.local.attempt import Attempt
from ewabeam_jobs.local.job import StreamJob
from ewabeam_jobs.local.origins import LINE, Origins
from ewabeam_jobs.local.publishing import recover
from ewabeam_jobs.local.start_over import start_over
from ewabeam_jobs.reading.own_output import among, survey_output, with_true_keys
from ewabeam_jobs.reading.reader import read_files
from ewabeam_jobs.rules import sorting_if_needed
from ewabeam_jobs.settings import Settings
from ewabeam_jobs.stopping import Stop

_NO_ORIGIN = records.Origin("", "row")  # first in a tie, as a row that was written before is


@dataclass
class Replay:
    settings: Settings
    store: Store
    sink: FolderSink
    stop: Stop
    earlier: Layout
    old: Options

    def run(self, saved: records.SavedLayout) -> None:
        settings, store, old = self.settings, self.store, self.old
        if not (written := self.sink.written(store)):
            raise Lacking("the output holds no rows")
        files = [each.file for each in written]
        layout = survey_output(files, str(settings.format), self.earlier, old, settings.reading)
        self._check(new := settings.options_for(layout))
        folded = store.table().records[: store.count(), _count_word(old)].sum()
        with store.transaction():
            start_over(settings, store, self.sink, old, new)
            (layouts := Layouts(store, settings)).settle(lambda *_: layout)
            job = StreamJob(settings, store, layouts, Origins(store), self.sink, self.stop)
            attempt = sorting_if_needed(partial(self._attempt, job, written))
            if self._readings < folded:
                raise cannot_rebuild(
                    f"the output holds {self._readings:,} of the {folded:,} readings so far"
                )
            attempt.commit.changes |= job.origins.changes | layouts.changes
            attempt.commit.changes[records.LAYOUT] = self._source_layout(saved, layout)
            if attempt.table:
                store.write(attempt.table)
            attempt.commit.save()
        recover(settings, store, self.sink)
        console.note(f"rebuilt {attempt.counts.written:,} rows under the new options")

    def _check(self, new: Options) -> None:
        store, old = self.store, self.old
        waiting, clocks = store.get(records.WAITING), store.get(records.CLOCKS)
        if old.time != new.time and (waiting or clocks):
            raise Lacking("rows still wait under the earlier time (a run with --wait 0 folds them)")
        kept = (old.key, old.time, old.duplicates) == (new.key, new.time, new.duplicates)
        if old.duplicates != "all" and not kept:
            raise Lacking(f"the output lacks the rows that --duplicates {old.duplicates} dropped")

    def _source_layout(self, saved: records.SavedLayout, layout: Layout) -> records.SavedLayout:
        """If columns have other roles now, the source's next rows must show their types."""
        earlier, reading = self.earlier, self.settings.reading
        if reading == earlier.options:
            return saved
        form = earlier.time_format if earlier.time == layout.time else layout.time_format
        changed = replace(earlier, options=reading, key=layout.key, value=layout.value)
        schema = layout.schema if reading.typed_times else among(earlier, layout).schema
        changed = replace(
            changed, schema=schema, time=layout.time, time_format=form, first_source=""
        )
        return records.SavedLayout(saved.medium, changed.to_json())

    def _attempt(self, job: StreamJob, written: Sequence[WrittenFile], sort: bool) -> Attempt:
        attempt = Attempt(job, Poll(large=True), None)
        attempt.replay(self._batches(job, written, attempt), sort)
        return attempt

    def _batches(
        self, job: StreamJob, written: Sequence[WrittenFile], attempt: Attempt
    ) -> Iterator[pa.RecordBatch]:
        layout, by_path = job.layouts.layout, {each.file.path: each for each in written}
        no_origin, self._readings = job.origins.number(_NO_ORIGIN), 0
        is_stricter = self.settings.reading != self.earlier.options

        @lru_cache(1)
        def origins_in(path: str) -> Numbers | None:
            found = by_path[path].origins()
            return None if found is None else np.where(found == SETTLED, no_origin, found)

        with console.progress(sum(each.file.size for each in written), "rebuilding") as advance:
            for rows in read_files([each.file for each in written], layout):
                attempt.rules.reject([r for r in rows.rejects if is_stricter or not r.kept])
                self._readings += len(rows.rejects) + _filled(rows.batch, self.old.value[0])
                origins = [
                    np.full(len(origin.numbers), no_origin)
                    if (known := origins_in(origin.source)) is None
                    else known[as_numbers(origin.numbers) - 1]
                    for origin in rows.origins
                ]
                batch = with_true_keys(rows.batch, layout)
                batch = batch.append_column(
                    ORIGIN, to_arrow(np.concatenate(origins, dtype=np.int32))
                )
                yield batch.append_column(LINE, to_arrow(np.zeros(len(batch), np.int64)))
                advance(rows.bytes_read, rows.read)


def _count_word(options: Options) -> int:
    return int(plan_for(options).parts[options.value[0], "count", None].start)


def _filled(batch: pa.RecordBatch, name: str) -> int:
    return len(batch) - (batch[name].null_count if name in batch.schema.names else 0)
