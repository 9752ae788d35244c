"""The small cases with exact answers, through each interface."""

import json
from datetime import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ewabeam import Smooth, Smoother, smooth
from ewabeam_jobs.cli import main
from in_process import run, stamped
from reference import assert_near

COLUMNS = {"key": "k", "time": "t", "value": "x"}


def table_of(rows):
    keys, times, values = zip(*rows, strict=True)
    return pa.table({"k": keys, "t": times, "x": [x if x is None else float(x) for x in values]})


def in_order(rows):
    return sorted(rows, key=lambda row: (row["k"], datetime.fromisoformat(str(row["t"]))))


def through_smooth(rows, options, folder):
    return in_order(smooth(table_of(rows), **COLUMNS, **options).to_pylist())


def through_resumed_smoother(rows, options, folder):
    table = pa.Table.from_pylist(in_order(table_of(rows).to_pylist()))
    Smoother(**COLUMNS, **options).save(folder)
    results = []
    for start in range(0, len(table), 2):
        smoother = Smoother.load(folder)
        results += smoother.update(table[start : start + 2]).to_pylist()
        smoother.save(folder)
    return results


def through_beam(rows, options, folder):
    rows = table_of(rows).to_pylist()
    elements = [(r["k"], datetime.fromisoformat(r["t"]).timestamp(), r["x"]) for r in rows]
    results, _ = run(lambda p: stamped(p, elements) | Smooth(**options))
    results.sort(key=lambda pair: (pair[0], pair[1].time))
    return [{f"x_{name}": x for name, x in result._asdict().items()} for _, result in results]


def through_command_line(rows, options, folder):
    folder.mkdir()
    lines = [f"{key},{time},{'' if x is None else x}\n" for key, time, x in rows]
    (folder / "in.csv").write_text("k,t,x\n" + "".join(lines))
    flags = [f"--{name.replace('_', '-')}={x}" for name, x in (COLUMNS | options).items()]
    assert main(["batch", folder / "in.csv", "-o", folder / "out.parquet", *flags]) == 0
    return in_order(pq.read_table(folder / "out.parquet").to_pylist())


@pytest.mark.parametrize(
    "interface", [through_smooth, through_resumed_smoother, through_beam, through_command_line]
)
def test_cases(shared, tmp_path, interface):
    for number, case in enumerate(json.loads((shared / "cases.json").read_text())):
        options = case["options"] | {"stats": ",".join(case["expected"])}
        results = interface(case["rows"], options, tmp_path / str(number))
        for stat, expected in case["expected"].items():
            actual = [row[f"x_{stat}"] for row in results]
            assert_near(actual, expected, 1e-14, case["name"])
