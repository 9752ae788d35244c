import numpy as np
import pyarrow as pa
import pytest

from ewabeam.beam.coders import BatchCoder, to_bytes

ROWS = 10_000


def varied_batch():
    chance = np.random.default_rng(0)
    names = chance.choice(["a", "", "é" * 20], ROWS)
    columns = {
        f"{base}+{spread}": base + chance.integers(0, spread, ROWS, endpoint=True)
        for base in (-(2**63), -3, 2**63 - 1 - 2**32)
        for spread in (0, 255, 256, 2**32 - 1, 2**32)
    }
    columns |= {
        "all": np.array([-(2**63), 2**63 - 1] * (ROWS // 2)),
        "time": pa.array(np.arange(ROWS) + 2**60, pa.timestamp("ns", "Asia/Tokyo")),
        "gaps": pa.array(np.arange(ROWS), mask=np.arange(ROWS) == 70),
        "distinct": np.arange(ROWS).astype(str),
        "category": pa.array(names).dictionary_encode(),
        "unnamed": pa.array(names, mask=names == ""),
    }
    columns |= {str(t): pa.array(names).cast(t) for t in (pa.string(), pa.large_string())}
    return pa.record_batch(columns, metadata={"site": "north"})


@pytest.mark.parametrize("start", [0, 13, ROWS - 5])
def test_a_batch_comes_back_as_it_was(start):
    batch, coder = varied_batch()[start:], BatchCoder()
    decoded = coder.decode(coder.encode(batch))
    assert decoded.schema.equals(batch.schema, check_metadata=True)
    assert decoded.drop_columns("category").equals(batch.drop_columns("category"))
    assert decoded["category"].to_pylist() == batch["category"].to_pylist()


def test_a_type_that_this_process_does_not_know_keeps_its_numbers():
    class Grade(pa.ExtensionType):
        def __arrow_ext_serialize__(self):
            return b""

    grades = pa.ExtensionArray.from_storage(Grade(pa.int64(), "grade"), pa.array(range(ROWS)))
    batch, coder = pa.record_batch({"grade": grades}), BatchCoder()
    decoded = coder.decode(coder.encode(batch))
    assert decoded.equals(coder.decode(to_bytes(batch)), check_metadata=True)


def test_a_large_batch_is_packed_and_one_that_a_checkpoint_holds_unpacked_still_opens():
    batch, coder = varied_batch(), BatchCoder()
    assert len(coder.encode(batch)) < 0.7 * len(to_bytes(batch))
    assert coder.decode(to_bytes(batch)).equals(batch)
