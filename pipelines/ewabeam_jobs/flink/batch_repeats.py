"""Overlapping files on a runner.

Each bucket of keys is merged by itself. Where one finds an overlap that another took for mere
ties, the job runs again with what all of them have learnt.
"""

from collections.abc import Iterable, Iterator
from copy import deepcopy
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa

from ewabeam.beam.bucket import Bucket
from ewabeam.beam.fold import FoldBuckets
from ewabeam.core.arrays import to_arrow, to_numpy
from ewabeam.core.columns import ORDER
from ewabeam_jobs.connectors.files.history import ORIGIN
from ewabeam_jobs.flink.batch_steps import REPORTS, Job, Report
from ewabeam_jobs.repeats.kinship import Kinship
from ewabeam_jobs.repeats.moments import whole_times
from ewabeam_jobs.repeats.once import Once
from ewabeam_jobs.summary import Summary


class FoldOnce(FoldBuckets):
    def __init__(self, job: Job, kin: Kinship, gives_final: bool) -> None:
        super().__init__(job.options, gives_final=gives_final)
        self._job, self._kin = job, kin

    def _sorted(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        kin = deepcopy(self._kin, {id(self._kin.files): self._kin.files})
        self._once = Once(self._job.options, kin)
        in_order = super()._sorted(kin.measured(map(self._with_origin, batches)))
        return (self._once.merged(batch).drop_columns(ORIGIN) for batch in whole_times(in_order))

    def _fold(self, batches: Iterable[pa.RecordBatch], bucket: Bucket) -> Iterator[Any]:
        yield from super()._fold(batches, bucket)
        if (once := self._once).dropped or once.outcome.met.any() or once.outcome.tally.any():
            report = Report(Summary(duplicates=once.dropped), repeats=once.outcome)
            yield beam.pvalue.TaggedOutput(REPORTS, report)

    def _with_origin(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        files = to_numpy(batch.column(ORDER), np.int64) >> self._job.place_bits
        return batch.append_column(ORIGIN, to_arrow(files.astype(np.int32)))
