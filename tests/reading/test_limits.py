import gzip
import json

import pytest

from ewabeam.errors import DataError
from ewabeam_jobs.formats import limits
from reading.tools import read


@pytest.mark.parametrize("before", [0, 50_000])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_line_length(save, before, pack):
    rows = b"v,note\n" + b"1,abcdefghi\n" * before
    assert read(save(pack(rows + b"2," + b"x" * (limits.LINE_BYTES - 2) + b"\n"))).values[-1] == 2
    result = read(save(pack(rows + b"2," + b"x" * (3 * limits.LINE_BYTES) + b"\n3,y\n4,z\n")))
    assert (result.values[-2:], result.lines[-1]) == ([3, 4], before + 4)
    assert [(r.number, r.reason) for r in result.rejects] == [
        (before + 2, "it is longer than the limit of 8 MiB")
    ]
    with pytest.raises(DataError, match="line 1 is longer than the limit of 8 MiB"):
        read(save(pack(b"x" * (limits.LINE_BYTES + 1))))


def test_columns(save):
    def wide(count):
        return ",".join(f"c{n}" for n in range(count)) + "\n" + ",".join(["1"] * count) + "\n"

    assert read(save(wide(limits.COLUMNS)), value="c9999").values == [1]
    with pytest.raises(DataError, match="10,001 columns, over the limit of 10,000"):
        read(save(wide(limits.COLUMNS + 1)), value="c0")
    with pytest.raises(DataError, match="limit of 10,000"):
        read(save(json.dumps({f"c{n}": 1 for n in range(limits.COLUMNS + 1)})), value="c0")


@pytest.mark.parametrize("brackets", [('{"a":', "}"), ("[", "]")])
def test_json_nesting(save, brackets):
    def nested(depth):
        return '{"v":1,"a":' + brackets[0] * (depth - 1) + "0" + brackets[1] * (depth - 1) + "}\n"

    fits = nested(limits.JSON_DEPTH)
    result = read(save(fits * 3 + nested(limits.JSON_DEPTH + 1) + nested(100_000)), value="v")
    assert (result.values, result.rejected) == ([1] * 3, [4, 5])
    assert all("limit of 32 levels" in reject.reason for reject in result.rejects)


def test_whole_files(save, monkeypatch):
    monkeypatch.setattr(limits, "WHOLE_FILE_BYTES", 1000)
    with pytest.raises(DataError, match="limit for a workbook or a JSON array"):
        read(save(gzip.compress(json.dumps([{"v": 1}] * 200).encode())))


def test_a_table_far_down_is_not_taken_for_an_empty_file(save):
    first, deep = save("v\n1\n", "1.csv"), save("# remark\n" * 2000 + "v\n2\n", "2.csv")
    with pytest.raises(DataError, match=r"2\.csv shows no table in its first 1,000 lines"):
        read(first, deep)
    assert read(deep, skip_rows=2000).values == [2]
