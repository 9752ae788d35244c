import json

import pandas as pd
import pytest

from ewabeam_jobs.cli import main


@pytest.mark.parametrize("index", range(10))
def test_public_files_give_the_results_of_pandas(shared, tmp_path, index):
    case = json.loads((shared / "data" / "expected.json").read_text())[index]
    output, rejects = tmp_path / "out.parquet", tmp_path / "rejects.jsonl"
    source = shared / "data" / case["file"]
    assert main(["batch", source, *case["flags"], "-o", output, "--rejects", rejects]) == 0

    frame, value, last = pd.read_parquet(output), case["value"], dict(case["last"])
    key = last.pop("key")
    assert len(frame) == case["rows_written"]
    assert (len(frame[list(key)].drop_duplicates()) if key else 1) == case["series"]
    assert frame[f"{value}_ewa"].sum() == pytest.approx(case["sum_of_ewa"], rel=1e-11)
    for name, text in key.items():
        frame = frame[frame[name] == text]
    assert {stat: frame[f"{value}_{stat}"].iloc[-1] for stat in last} == pytest.approx(
        last, rel=1e-11
    )
    assert (rejects.read_text().count("\n") if rejects.exists() else 0) <= case["most_rejects"]
