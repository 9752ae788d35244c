import typing

import apache_beam as beam
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from apache_beam.io.restriction_trackers import OffsetRange, OffsetRestrictionTracker
from apache_beam.transforms.display import DisplayData
from apache_beam.utils.timestamp import Timestamp

from ewabeam import Smooth, SmoothBatches, Smoother, StateError, UsageError, smooth
from ewabeam.beam.coders import BatchCoder
from in_process import run, stamped
from reference import ALL_STATS, random_splits, random_table, shuffled

COLUMNS = {"key": "sensor", "value": "temp", "time": "ts"}
MATHS = {"stats": ALL_STATS, "window": 3, "halflife": "5s"}
STATS = ALL_STATS.split(",")


class Reading(typing.NamedTuple):
    sensor: str
    ts: Timestamp
    temp: float | None
    tags: typing.Sequence[str]


def triples(table):
    seconds = [
        Timestamp(micros=nanos // 1000) for nanos in table["ts"].cast(pa.int64()).to_pylist()
    ]
    return list(zip(table["sensor"].to_pylist(), seconds, table["temp"].to_pylist(), strict=True))


def expected_stats(table, **options):
    result = smooth(table, **COLUMNS, **options).to_pylist()
    return [[row[f"temp_{stat}"] for stat in STATS] for row in result]


@pytest.mark.parametrize("buckets", [1, 3])
def test_pairs_give_the_bits_of_smooth(buckets):
    table = random_table(0)
    elements = triples(shuffled(table, 0))
    results, counters = run(
        lambda p: stamped(p, elements) | Smooth(**MATHS, buckets=buckets) | beam.Reshuffle()
    )
    results.sort(key=lambda pair: pair[1].time)
    assert [(key, result.time, result.value) for key, result in results] == triples(table)
    assert [[getattr(r, stat) for stat in STATS] for _, r in results] == expected_stats(
        table, **MATHS
    )
    assert counters == {"folded": len(table)}


def test_rows_keep_their_fields_and_have_a_schema():
    table = random_table(1)
    rows = [Reading(*triple, ["x"]) for triple in triples(shuffled(table, 1))]

    def build(pipeline):
        smoothed = (
            pipeline | beam.Create(rows).with_output_types(Reading) | Smooth(**COLUMNS, **MATHS)
        )
        return smoothed | beam.Reshuffle(), smoothed | beam.Select("temp_count")

    results, counts, _ = run(build)
    results.sort(key=lambda row: row.ts)
    assert [row[:3] for row in results] == triples(table)
    assert [list(row[4:-1]) for row in results] == expected_stats(table, **MATHS)
    assert {(tuple(row.tags), row.late) for row in results} == {(("x",), False)}
    assert len(counts) == len(table)


@pytest.mark.parametrize("seed", range(3))
def test_batches_give_the_bits_of_smooth_for_any_split(seed):
    table = random_table(seed, ties=True)
    table = table.append_column("line", pa.array(range(len(table))))
    pieces = random_splits(shuffled(table, seed), seed)
    transform = SmoothBatches(**COLUMNS, **MATHS, order="line", buckets=seed + 1)
    batches, _ = run(lambda p: p | beam.Create(pieces) | transform)
    result = pa.Table.from_batches(batches).sort_by("line")
    assert result.drop_columns("late").equals(smooth(table, **COLUMNS, **MATHS))


def test_batches_may_differ_in_the_types_that_arrow_inferred():
    pieces = [pa.table({"t": [t], "x": [x]}) for t, x in enumerate([1, None, 2.5])]
    batches, _ = run(lambda p: p | beam.Create(pieces) | SmoothBatches(time="t", value="x"))
    assert pa.Table.from_batches(batches)["x_mean"].to_pylist() == [1, 1, 1.75]


def test_batches_may_order_their_columns_differently():
    def piece(t, *names):
        texts = {name: pa.array([f"{name}{t}"]).dictionary_encode() for name in names}
        return pa.table(texts | {"t": [t], "x": [t]})

    pieces = [piece(1, "a", "b"), piece(2, "b", "a")]
    batches, _ = run(lambda p: p | beam.Create(pieces) | SmoothBatches(time="t", value="x"))
    assert pa.Table.from_batches(batches)["a"].to_pylist() == ["a1", "a2"]


class Backwards(beam.DoFn, beam.RestrictionProvider):
    """Gives the times 5 to 1, and asks to be resumed after each."""

    def initial_restriction(self, _):
        return OffsetRange(0, 5)

    def create_tracker(self, restriction):
        return OffsetRestrictionTracker(restriction)

    def restriction_size(self, _, restriction):
        return restriction.size()

    def process(self, _, tracker=beam.DoFn.RestrictionParam()):  # noqa: B008
        if tracker.try_claim(place := tracker.current_restriction().start):
            yield beam.window.TimestampedValue(("a", 5 - place), 5 - place)
            tracker.defer_remainder()


def test_a_source_that_pauses_is_awaited_to_its_end():
    results, _ = run(lambda p: p | beam.Impulse() | beam.ParDo(Backwards()) | Smooth())
    assert [(result.value, result.count) for _, result in results] == [(t, t) for t in range(1, 6)]


def test_ties_go_by_value_and_timestamps_are_floored_to_the_millisecond():
    elements = [("a", 1.0001, 9), ("a", 1.0009, 3), ("a", 1.0005, None), ("a", 1.0003, -2)]
    results, counters = run(lambda p: stamped(p, elements) | Smooth())
    assert [(r.value, r.count, r.time) for _, r in results] == [
        (-2, 1, 1),
        (3, 2, 1),
        (9, 3, 1),
        (None, 3, 1),
    ]
    assert counters["tied"] == 3


def test_keys_come_back_as_they_went_in():
    keys = ["a", 7, ("a", 1), ("a", 2), b"\xff", 2.5, ("a", 1, "b")]
    results, _ = run(lambda p: stamped(p, [(key, t, t) for key in keys for t in (1, 3)]) | Smooth())
    assert {key: result.mean for key, result in results} == dict.fromkeys(keys, 2)


@pytest.mark.parametrize("keys", [["a", "é", ""], [7, -1, 2**62], [1, 1.5, 2.0], [True, False]])
def test_keys_of_one_kind_and_shared_times_come_back_too(keys):
    triples = [(key, t, t) for key in keys for t in (-1.5, 1, 3.25)]
    results, _ = run(lambda p: stamped(p, triples) | Smooth())
    back = [(type(key), key, float(result.time), result.value) for key, result in results]
    assert len(back) == len(triples) and set(back) == {(type(t[0]), *t) for t in triples}


def test_results_keep_their_event_time_in_downstream_windows():
    def build(pipeline):
        results = stamped(pipeline, [("a", t, t) for t in range(25)]) | Smooth()
        return (
            results | beam.WindowInto(beam.window.FixedWindows(10)) | beam.combiners.Count.PerKey()
        )

    assert sorted(count for _, count in run(build)[0]) == [5, 10, 10]


BAD = [("a", 1, 1), (None, 2, 1), ("a", 3, "warm"), ("a", 4, [1]), ("a", 5, 3)]


def test_rejects_have_an_output_and_a_counter():
    results, rejects, counters = run(lambda p: stamped(p, BAD) | Smooth().with_rejects())
    assert [result.mean for _, result in results] == [1, 2]
    assert [reject.element for reject in rejects] == [(None, 1), ("a", "warm"), ("a", [1])]
    assert "no key" in rejects[0].reason
    assert counters == {"folded": 2, "rejected": 3}


def test_rejected_rows_of_a_batch():
    batch = pa.record_batch(
        {"k": ["a", None, "a", "a"], "t": [1, None, None, 2], "x": [1] * 4, "a": [1, 1, 1, 2]}
    )
    transform = SmoothBatches(key="k", time="t", value="x", alpha_column="a").with_rejects()
    results, rejects, _ = run(lambda p: p | beam.Create([batch]) | transform)
    assert [len(result) for result in results] == [1]
    assert pa.Table.from_batches(rejects)["reason"].to_pylist() == [
        "its key 'k' is null",
        "it has no time",
        "its alpha 'a' is not in [0, 1]",
    ]


def test_without_that_output_a_reject_fails_the_pipeline():
    with pytest.raises(Exception, match=r"\(None, 1\) cannot be folded: it has no key"):
        run(lambda p: stamped(p, BAD) | Smooth())


def test_elements_with_no_time_are_refused():
    with pytest.raises(Exception, match="has no timestamp"):
        run(lambda p: p | beam.Create([("a", 1)]) | Smooth().with_rejects())


def test_windows():
    def windowed(windows, **options):
        elements = [("a", t, t) for t in (1, 3, 11)]
        return run(lambda p: stamped(p, elements) | beam.WindowInto(windows) | Smooth(**options))[0]

    with pytest.raises(UsageError, match="per_window=True"):
        windowed(beam.window.FixedWindows(10))
    with pytest.raises(UsageError, match="merges windows"):
        windowed(beam.window.Sessions(10), per_window=True)
    assert sorted(r.mean for _, r in windowed(beam.window.FixedWindows(10), per_window=True)) == [
        1,
        2,
        11,
    ]
    sliding = windowed(beam.window.SlidingWindows(20, 10), per_window=True)
    assert sorted(r.mean for _, r in sliding) == [1, 1, 2, 2, 5, 11]


def test_a_saved_state_seeds_the_transform(tmp_path):
    table = random_table(2)
    smoother = Smoother(**COLUMNS, **MATHS)
    smoother.update(table[:200])
    smoother.save(tmp_path)
    elements = triples(table[:1]) + triples(table[200:])
    results, counters = run(
        lambda p: stamped(p, elements) | Smooth(**MATHS, initial_state=tmp_path)
    )
    assert counters == {"folded": 200, "late": 1}
    (_, late), *rest = sorted(results, key=lambda pair: pair[1].time)
    assert (late.late, late.ewa) == (True, None)
    assert [[getattr(r, s) for s in STATS] for _, r in rest] == expected_stats(table, **MATHS)[200:]
    with pytest.raises(StateError, match="halflife was 5s"):
        run(lambda p: stamped(p, elements) | Smooth(initial_state=tmp_path))


def test_chained_and_parallel_steps_give_every_row():
    def build(pipeline):
        pairs = stamped(pipeline, [("a", 1, 2), ("a", 2, 8), ("b", 1, 1)])
        once = pairs | Smooth(beta=0.5)
        twice = once | beam.MapTuple(lambda key, r: (key, r.ewa)) | "Again" >> Smooth(beta=0.5)
        return once, twice, pairs | "Beside" >> Smooth(beta=0)

    *outputs, _ = run(build)
    assert [sorted(result.ewa for _, result in some) for some in outputs] == [
        [1, 2, 6],
        [1, 2, pytest.approx(14 / 3)],
        [1, 2, 8],
    ]


@pytest.mark.parametrize("kind", ["rows", "dicts", "batches"])
@pytest.mark.parametrize(
    ("given", "flags"),
    [
        ([False, True, False], {"late": [True, True, False]}),
        ([5, 0, 7], {"late": [5, 0, 7], "ewabeam_late": [True, False, False]}),
    ],
)
def test_a_field_named_late_is_kept(kind, given, flags, tmp_path):
    smoother = Smoother(time="t", value="x", late="mark")
    smoother.update(pa.table({"t": [1], "x": [0.0]}))
    smoother.save(tmp_path)
    table = pa.table({"t": [0, 2, 3], "late": given, "x": [1.0, 2.0, 4.0]})
    options = {"time": "t", "value": "x", "initial_state": tmp_path}

    def field(name, kind):
        return beam.typehints.with_output_types(kind)(lambda fields: fields[name])

    def build(pipeline):
        if kind == "batches":
            batches = pipeline | beam.Create([table]) | SmoothBatches(**options)
            return batches | beam.FlatMap(lambda batch: batch.to_pylist())
        dicts = pipeline | beam.Create(table.to_pylist())
        if kind == "dicts":
            return dicts | Smooth(**options)
        rows = dicts | beam.Select(
            t=field("t", int), late=field("late", type(given[0])), x=field("x", float)
        )
        return rows | Smooth(**options) | beam.Map(lambda result: result._asdict())

    results = sorted(run(build)[0], key=lambda result: result["t"])
    assert {name: [result[name] for result in results] for name in flags} == flags
    assert results == smoother.update(table).to_pylist()


def test_dicts_from_parquet_give_the_bits_of_smooth(tmp_path):
    table = random_table(3)
    table = table.set_column(
        table.schema.get_field_index("ts"), "ts", table["ts"].cast(pa.timestamp("us", "UTC"))
    )
    pq.write_table(shuffled(table, 3), tmp_path / "in.parquet")
    read = beam.io.ReadFromParquet(str(tmp_path / "in.parquet"))
    results, _ = run(lambda p: p | read | Smooth(**COLUMNS, **MATHS))
    results.sort(key=lambda row: row["ts"])
    assert [[row[f"temp_{s}"] for s in STATS] for row in results] == expected_stats(table, **MATHS)


def test_a_dict_that_lacks_a_field_is_a_reject():
    elements = [{"t": 1, "x": 2}, {"t": 2}, None]
    transform = Smooth(time="t", value="x").with_rejects()
    [result], rejects, _ = run(
        lambda p: p | beam.Create(elements).with_output_types(typing.Any) | transform
    )
    assert result == {"t": 1, "x": 2, "x_ewa": 2, "x_mean": 2, "x_count": 1, "late": False}
    assert rejects[0].reason == "it has no field 'x'"
    assert "needs dicts or rows" in rejects[1].reason


def test_an_ordered_dictionary_stays_as_it_is_in_our_batches_and_in_others():
    levels = pa.DictionaryArray.from_arrays([2, 0], ["low", "mid", "high"], ordered=True)
    batch = pa.record_batch({"level": levels, "t": [1, 2], "x": [1, 2]})

    def build(pipeline):
        batches = pipeline | beam.Create([batch])
        keyed = batches | beam.Map(lambda b: (0, b)).with_output_types(tuple[int, pa.RecordBatch])
        ours = batches | SmoothBatches(time="t", value="x", buckets=2) | beam.Reshuffle()
        return keyed | beam.GroupByKey() | beam.FlatMap(lambda group: group[1]), ours

    [others], [ours], _ = run(build)
    assert others["level"].equals(levels) and ours["level"].equals(levels)
    assert not isinstance(beam.coders.registry.get_coder(pa.RecordBatch), BatchCoder)


def test_a_runner_is_shown_the_options():
    shown = DisplayData.create_from(Smooth(key=["a", "b"], value="x", halflife="5s", buckets=3))
    items = {item.key: item.value for item in shown.items}
    assert items.items() >= {"key": "a,b", "halflife": "5s", "buckets": "3"}.items()


def test_pairs_can_be_counters_but_have_no_further_columns():
    counts = [("a", 0, 5), ("a", 10, 25)]
    results, _ = run(lambda p: stamped(p, counts) | Smooth(counter=True))
    assert {(r.value, r.rate, r.ewa) for _, r in results} == {(5, None, None), (25, 2, 2)}
    with pytest.raises(UsageError, match="pairs have no column 'w'"):
        run(lambda p: stamped(p, counts) | Smooth(weight_column="w"))
