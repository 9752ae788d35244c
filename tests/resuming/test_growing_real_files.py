"""Real files that grow by random numbers of bytes between runs."""

import json
import random
from pathlib import Path

import polars as pl
import pytest

from ewabeam_jobs.cli import main
from resuming.jobs import rejects


@pytest.mark.parametrize("index", range(10))
def test_etl_over_a_growing_file_equals_batch(shared, index):
    case = json.loads((shared / "data" / "expected.json").read_text())[index]
    whole, chance = (shared / "data" / case["file"]).read_bytes(), random.Random(index)
    etl = ["etl", "in", "-o", "out", "--state", "state", *case["flags"]]
    for end in (*sorted(chance.sample(range(len(whole) // 2, len(whole)), 3)), len(whole)):
        Path("in", case["file"]).write_bytes(whole[:end])
        assert main([*etl, "--settle", "0" if end == len(whole) else "1h"]) == 0
    assert main(["batch", "in", "-o", "all.parquet", *case["flags"]]) == 0
    found, expected = pl.read_parquet("out"), pl.read_parquet("all.parquet")
    assert len(found) == case["rows_written"]
    assert found.sort(found.columns).equals(expected.sort(expected.columns))
    assert sorted(rejects(), key=str) == sorted(rejects("all.parquet.rejects.jsonl"), key=str)
