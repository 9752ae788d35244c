import random

import apache_beam as beam
import pyarrow as pa
import pytest
from apache_beam.testing.test_stream import TestStream as Stream
from apache_beam.transforms.window import FixedWindows, TimestampedValue

from ewabeam import Smooth, SmoothBatches, smooth
from in_process import run


def stream_of(*steps):
    """A number moves the watermark; a list adds (element, seconds) pairs."""
    stream = Stream()
    for step in steps:
        if isinstance(step, list):
            stream.add_elements([TimestampedValue(*pair) for pair in step])
        else:
            stream.advance_watermark_to(step)
    return stream.advance_watermark_to_infinity()


def test_elements_out_of_order_are_folded_in_order():
    stream = stream_of(
        0, [(("a", 49), 2.5), (("a", 1), 7)], 1, [(("a", 40), 1.5)], 5, [(("a", 2), 6)]
    )
    results, _ = run(lambda p: p | stream | Smooth(stats="raw,count"), streaming=True)
    assert [(r.value, r.count) for _, r in results] == [(40, 1), (49, 2), (2, 3), (1, 4)]
    assert [r.raw for _, r in results][:2] == [4, 8.5]


def test_an_element_is_late_only_behind_its_own_key():
    stream = stream_of([(("a", 1), 5)], 10, [(("a", 100), 3), (("b", 7), 3)], 11, [(("a", 3), 12)])
    results, _ = run(lambda p: p | stream | Smooth(), streaming=True)
    assert sorted((key, r.value, r.late, r.mean, r.count) for key, r in results) == [
        ("a", 1, False, 1, 1),
        ("a", 3, False, 2, 2),
        ("a", 100, True, None, None),
        ("b", 7, False, 7, 1),
    ]


@pytest.mark.parametrize("seed", range(3))
def test_a_jittered_stream_gives_the_bits_of_smooth_and_downstream_windows_drop_none(seed):
    chance = random.Random(seed)
    rows = [{"k": chance.choice("abc"), "t": 250 * i, "x": chance.random()} for i in range(80)]
    steps = []
    arrivals = [chance.randint(row["t"] // 1000 - 2, row["t"] // 1000) for row in rows]
    for second in range(-2, 22):
        due = [row for row, arrival in zip(rows, arrivals, strict=True) if arrival == second]
        steps += [second, [((row["k"], row["x"]), row["t"] / 1000) for row in due]]

    def build(pipeline):
        results = (
            pipeline
            | stream_of(*filter(lambda s: s != [], steps))
            | Smooth(halflife="2s", buckets=2)
        )
        return results | beam.WindowInto(FixedWindows(5)) | beam.GroupByKey()

    groups, _ = run(build, streaming=True)
    results = sorted((result for _, group in groups for result in group), key=lambda r: r.time)
    expected = smooth(pa.Table.from_pylist(rows), key="k", time="t", time_unit="ms", halflife="2s")
    assert [result.ewa for result in results] == expected["x_ewa"].to_pylist()


def test_batches_are_released_by_the_watermark_and_ordered_by_their_column():
    def batch(*times):
        return pa.record_batch({"t": times, "x": times})

    stream = stream_of([(batch(30, 10), 1.5), (batch(20), 1.2)], 2, [(batch(5, 40), 2.5)])

    def build(pipeline):
        results = pipeline | stream | SmoothBatches(time="t", value="x", stats="count")
        return results | beam.FlatMap(
            lambda rows, stamp=beam.DoFn.TimestampParam: [
                (row["t"], row["x_count"], row["late"], float(stamp)) for row in rows.to_pylist()
            ]
        )

    assert sorted(run(build, streaming=True)[0]) == [
        (5, None, True, 2.5),
        (10, 1, False, 1.5),
        (20, 2, False, 1.2),
        (30, 3, False, 1.5),
        (40, 4, False, 2.5),
    ]
