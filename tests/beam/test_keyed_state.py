"""What the fold reads from a runner's state and writes to it, counted at the runner's end."""

from collections import Counter

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pytest
from apache_beam.io.restriction_trackers import OffsetRange, OffsetRestrictionTracker
from apache_beam.runners.portability.fn_api_runner import worker_handlers

from ewabeam import SmoothBatches, smooth
from ewabeam.beam import bucket, pages
from ewabeam.beam.coders import BatchCoder
from in_process import run

COLUMNS = {"key": "sensor", "value": "temp", "time": "seconds", "time_unit": "s"}
STEPS, MOVED = [], []  # the batches, and the state bytes moved in each one's bundle
LIMIT = 16 * 10**6


class Steps(beam.DoFn, beam.RestrictionProvider):
    """Pauses after each of STEPS. FnApiRunner then fires its timers, in the next bundle."""

    def initial_restriction(self, _):
        return OffsetRange(0, len(STEPS) + 1)

    def create_tracker(self, restriction):
        return OffsetRestrictionTracker(restriction)

    def restriction_size(self, _, restriction):
        return restriction.size()

    @beam.DoFn.unbounded_per_element()
    def process(self, _, tracker=beam.DoFn.RestrictionParam()):  # noqa: B008
        if tracker.try_claim(number := tracker.current_restriction().start) and number < len(STEPS):
            MOVED.append(0)
            yield beam.window.TimestampedValue(STEPS[number], number)
            tracker.defer_remainder()


@pytest.fixture
def largest(monkeypatch):
    """Each state's largest value. No cache is in between, and logs come back out of order."""
    sizes, state = Counter(), worker_handlers.StateServicer
    get, append = state.get_raw, state.append_raw
    values = beam.coders.BytesCoder().get_impl()

    def counted_get(servicer, key, token=None):
        data, token = get(servicer, key, token)
        MOVED[-1] += len(data)
        if key.bag_user_state.user_state_id in ("records", "watched"):
            data = values.encode_all(list(values.decode_all(data))[::-1])
        return data, token

    def counted_append(servicer, key, data):
        MOVED[-1] += len(data)
        if (name := key.bag_user_state.user_state_id) in ("records", "watched", "waiting"):
            sizes[name] = max(sizes[name], *map(len, values.decode_all(data)))
        return append(servicer, key, data)

    monkeypatch.setattr(worker_handlers, "STATE_CACHE_SIZE_MB", 0)
    monkeypatch.setattr(state, "get_raw", counted_get)
    monkeypatch.setattr(state, "append_raw", counted_append)
    return sizes


def readings(keys, second):
    temps = np.random.default_rng(second).normal(size=len(keys))
    names = pa.array(keys).cast(pa.string())
    return pa.record_batch({"sensor": names, "seconds": [second] * len(keys), "temp": temps})


def check_released(steps, **options):
    """Folds each step in a release of its own, and compares the bits with those of `smooth`."""
    STEPS[:], MOVED[:] = steps, []
    transform = SmoothBatches(**COLUMNS, **options)
    results, *_ = run(lambda p: p | beam.Impulse() | beam.ParDo(Steps()) | transform)
    results = pa.Table.from_batches(results).drop_columns("late")
    order = [("seconds", "ascending"), ("sensor", "ascending")]
    expected = smooth(pa.Table.from_batches(steps), **COLUMNS)
    assert results.sort_by(order).equals(expected.sort_by(order))


def some_of(keys, touched, releases):
    """All the keys, and then other ones of them in each release."""
    chance = np.random.default_rng(0)
    later = [chance.choice(keys, touched, replace=False) for _ in range(releases)]
    return [readings(some, second) for second, some in enumerate([np.arange(keys), *later])]


@pytest.mark.parametrize("rules", [{}, {"alert": "temp=:4"}])
def test_a_release_costs_what_its_keys_cost_and_no_value_is_large(largest, rules):
    moved = {}
    for keys in (1000, 1_000_000):
        check_released(some_of(keys, 100, 20), **rules)
        moved[keys] = sum(MOVED[2:])
    assert 20 * 100 * 64 < moved[1_000_000] <= 1.2 * moved[1000]
    assert largest.keys() == {"records", "waiting", *["watched"] * len(rules)}
    assert MOVED[1] > 4 * LIMIT and max(largest.values()) < LIMIT


def test_a_worker_that_lost_its_buckets_reads_a_log_of_bounded_length(largest, monkeypatch):
    take, turns = bucket.Shelf.take, iter(range(1000))
    monkeypatch.setattr(pages, "PAGE_BYTES", 20_000)
    monkeypatch.setattr(bucket.Shelf, "take", lambda *a: take(*a) if next(turns) % 23 else None)
    check_released(some_of(1000, 200, 50))
    assert MOVED[1] < max(MOVED) < 4 * MOVED[1]


def test_a_bucket_that_ran_ahead_of_the_runners_state_is_not_used(largest, monkeypatch):
    """The runner loses one bundle's writes and gives its rows again, as after a failure."""
    steps, state = some_of(1000, 100, 5), worker_handlers.StateServicer
    append, clear = state.append_raw, state.clear

    def unless_lost(write):
        def written(servicer, key, *data):
            if len(MOVED) == 4 and key.bag_user_state.user_state_id in ("records", "version"):
                return append(servicer, type(key)(), b"")
            return write(servicer, key, *data)

        return written

    monkeypatch.setattr(state, "append_raw", unless_lost(append))
    monkeypatch.setattr(state, "clear", unless_lost(clear))
    STEPS[:], MOVED[:] = [*steps[:3], *steps[2:]], []
    transform = SmoothBatches(**COLUMNS)
    results, _ = run(lambda p: p | beam.Impulse() | beam.ParDo(Steps()) | transform)
    first, again = results[2], results.pop(3)
    expected = smooth(pa.Table.from_batches(steps), **COLUMNS)["temp_ewa"].to_pylist()
    assert first.equals(again)
    assert sorted(pa.Table.from_batches(results)["temp_ewa"].to_pylist()) == sorted(expected)


def test_buckets_beyond_the_memory_for_them_are_read_each_time(largest, monkeypatch):
    monkeypatch.setattr(bucket, "SHELF_BYTES", 0)
    check_released(some_of(5000, 10, 3))
    assert min(MOVED[1:]) > 5000 * 64


TEXTS = pa.array([f"{n:0100}" for n in range(5000)])


@pytest.mark.parametrize(
    "column",
    [
        TEXTS,
        TEXTS.dictionary_encode(),
        TEXTS.cast(pa.string_view()),
        pa.array(["x" * 30_000] * 9 + [None] * 4991),
        pa.array([[n] * 20 for n in range(5000)]),
    ],
    ids=["text", "coded", "views", "skewed", "lists"],
)
def test_rows_of_any_kind_wait_in_small_values(column, monkeypatch):
    monkeypatch.setattr(pages, "PAGE_BYTES", 50_000)
    batch, coder = pa.record_batch({"note": column}), BatchCoder()
    encoded = list(map(coder.encode, pages.pages(batch)))
    assert max(map(len, encoded)) < 60_000
    back = pa.Table.from_batches(map(coder.decode, encoded))
    assert back.schema == batch.schema and back.to_pylist() == batch.to_pylist()


def test_an_ordered_dictionary_is_not_repeated_for_each_row(monkeypatch):
    monkeypatch.setattr(pages, "PAGE_BYTES", 50_000)
    column = pa.DictionaryArray.from_arrays(np.arange(5000, dtype=np.int32), TEXTS, ordered=True)
    assert len(list(pages.pages(pa.record_batch({"level": column})))) == 1
