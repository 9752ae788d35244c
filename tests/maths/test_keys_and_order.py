import random

import numpy as np
import pyarrow as pa
import pytest

from ewabeam.core import ordering
from ewabeam.core.columns import TIME
from ewabeam.core.keys import KeyIndex, buckets_of, key_bytes


@pytest.mark.parametrize("seed", range(4))
def test_the_index_agrees_with_a_dict(seed):
    chance, index, known = random.Random(seed), KeyIndex(), {}
    stems = [b"", b"\0", b"12345678", b"x" * 15, b"x" * 16, b"y" * 40, b"z" * 3000]
    for _ in range(5):
        keys = [
            chance.choice(stems) + bytes(chance.choices(b"\0ab", k=chance.randint(0, 6)))
            for _ in range(2000)
        ]
        array = pa.array([b"unused", *keys])
        slots = index.slots((array.dictionary_encode() if seed % 2 else array)[1:])
        assert all(
            known.setdefault(key, slot) == slot for key, slot in zip(keys, slots, strict=True)
        )
    assert index.keys().to_pylist() == sorted(known, key=known.get)


def test_keys_are_their_text_and_columns_do_not_run_together():
    def keys(*columns):
        names = list(map(str, range(len(columns))))
        return key_bytes(pa.record_batch(list(columns), names), names).cast(pa.binary()).to_pylist()

    assert keys([7]) == keys(["7"]) != keys(["007"])
    assert len(set(keys(["ab", "a", "a,", "a"], ["c", "bc", "b", ",b"]))) == 4
    assert len(set(keys([b"a\xff", b"a"], [b"b", b"\xffb"]))) == 2


def test_buckets_are_even_and_never_change():
    """A runner's checkpoint finds each key by its bucket."""
    keys = pa.array([f"sensor-{i}" for i in range(16000)])
    assert np.bincount(buckets_of(keys, 16)).min() > 850
    assert buckets_of(pa.array(["", "a", "sensor-1", "x" * 40]), 1000).tolist() == [
        0,
        136,
        546,
        176,
    ]


@pytest.mark.parametrize("spread", [1, 3, 1000, 2**62])
def test_time_order_is_a_stable_sort(spread):
    chance = np.random.default_rng(0)
    times = chance.integers(-spread, spread, 40)[chance.integers(0, 40, 3000)] + chance.integers(
        0, 3, 3000
    )
    ties = chance.integers(0, 4, 3000)
    assert (ordering.time_order(times) == np.argsort(times, kind="stable")).all()
    assert (ordering.time_order(times, ties) == np.lexsort([ties, times])).all()


@pytest.mark.parametrize("ties", [(), ("x",)])
@pytest.mark.parametrize("distinct_times", [1, 3, 10**6])
def test_the_sort_on_disk_equals_arrows(monkeypatch, tmp_path, distinct_times, ties):
    monkeypatch.setattr(ordering, "RUN_BYTES", 20_000)
    chance = np.random.default_rng(1)
    batches = [
        pa.record_batch(
            {
                TIME: chance.integers(0, distinct_times, rows),
                "x": chance.integers(-5, 5, rows) / 2,
                "note": pa.array(
                    chance.choice(["a", "b", f"c{rows}", None], rows), pa.string()
                ).dictionary_encode(),
                "row": chance.random(rows),
            }
        )
        for rows in chance.integers(0, 900, 20)
    ]
    result = pa.Table.from_batches(ordering.sorted_batches(batches, ties, str(tmp_path)))
    expected = pa.Table.from_batches(batches).sort_by(
        [(name, "ascending") for name in (TIME, *ties)]
    )
    assert result.schema == expected.schema
    assert result.to_pydict() == expected.to_pydict()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("overlap", [1, 40, 10**6])
def test_batches_in_memory_are_merged_and_spill_only_if_they_overlap(monkeypatch, overlap):
    monkeypatch.setattr(ordering, "RUN_BYTES", 20_000)
    spills, spill = [], ordering._Spill
    monkeypatch.setattr(ordering, "_Spill", lambda *given: spills.append(1) or spill(*given))
    chance = np.random.default_rng(overlap)
    table = pa.table(
        {
            TIME: np.arange(9000) // 7 + chance.integers(0, overlap, 9000),
            "x": chance.permutation(9000),
            "note": pa.array(chance.choice(["a", "b", "c"], 9000)).dictionary_encode(),
        }
    )
    batches = table.to_batches(130)
    random.Random(0).shuffle(batches)
    result = pa.Table.from_batches(ordering.merged_batches([*batches, batches[0][:0]], ["x"]))
    assert (
        result.to_pylist() == table.sort_by([(TIME, "ascending"), ("x", "ascending")]).to_pylist()
    )
    assert bool(spills) == (overlap > 40)
