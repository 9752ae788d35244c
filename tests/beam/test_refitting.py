"""Rows that were gathered under old options, as in a savepoint, reach a fold with new ones."""

import apache_beam as beam
import pyarrow as pa
import pytest
from apache_beam.testing.test_stream import TestStream as Stream
from apache_beam.transforms.window import TimestampedValue

from ewabeam import Smooth, SmoothBatches
from in_process import run

OLD = {"key": "k", "time": "t", "value": "x"}
NEW = OLD | {"value": ["x", "y"], "weight_column": "w", "on_change": "continue"}
ROWS = [
    {"k": "a", "t": t, "x": x, "y": -x, "w": w}
    for t, (x, w) in enumerate([(10.0, 1), (99.0, -1), (20.0, 3)])
]


def upgraded(kind):
    class Old(kind):
        def _through_fold(self, pcoll, options, gather, *_):
            return gather

    class New(kind):
        def _through_fold(self, pcoll, options, gather, *more):
            return super()._through_fold(pcoll, options, Old(**OLD).expand(pcoll), *more)

    return New(**NEW)


@pytest.mark.parametrize("form", ["dicts", "rows", "batches"])
@pytest.mark.parametrize("streaming", [False, True])
def test_rows_that_waited_give_their_new_columns_and_a_bad_weight_costs_one_row(form, streaming):
    def build(pipeline):
        stream = Stream().add_elements([TimestampedValue(0, 5)]).advance_watermark_to_infinity()
        start = pipeline | (stream if streaming else beam.Create([0]))
        if form == "batches":
            batches = start | beam.Map(lambda _: pa.RecordBatch.from_pylist(ROWS))
            return batches | upgraded(SmoothBatches) | beam.FlatMap(lambda b: b.to_pylist())
        rows = start | beam.FlatMap(lambda _: ROWS)
        if form == "dicts":
            return rows | upgraded(Smooth)
        rows |= beam.Map(lambda r: beam.Row(k=r["k"], t=r["t"], x=r["x"], y=r["y"], w=r["w"]))
        return rows | upgraded(Smooth) | beam.Map(lambda row: row._asdict())

    results, _ = run(build, streaming)
    means = [(row["x_mean"], row["y_mean"]) for row in sorted(results, key=lambda row: row["t"])]
    assert means == [(10, -10), (10, -10), (17.5, -17.5)]
