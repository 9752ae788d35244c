"""Columns that come and go, and the types that they are written in."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ewabeam.errors import DataError
from ewabeam_jobs.cli import main
from ewabeam_jobs.formats.json import lines as json_lines
from ewabeam_jobs.formats.options import ReadOptions
from ewabeam_jobs.reading.messages import read_messages, survey_messages
from reading.tools import read


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def batch(*words):
    assert main(["batch", *words, "-o", "out.parquet", "--strict"]) == 0
    return pq.read_table("out.parquet")


def etl(*words):
    assert main(["etl", "in", "-o", "out", "--state", "state", *words]) == 0


@pytest.mark.parametrize("odd", [0, 2, 29])
@pytest.mark.parametrize("form", ["csv", "jsonl", "parquet"])
def test_files_are_joined_by_name_wherever_the_odd_one_lies(save, odd, form):
    for n in range(30):
        save(f"ts,v,w,note\n2024-01-{n + 1:02},{n},1,x\n", f"in/{n:02}.dat")
    row = {"V": odd, "extra": "new", "ts": f"2024-01-{odd + 1:02}"}
    text = jsonl([row]) if form == "jsonl" else f"V,extra,ts\n{odd},new,{row['ts']}\n"
    path = save(text, f"in/{odd:02}.dat")
    if form == "parquet":
        pq.write_table(pa.Table.from_pylist([row]), path)
    table = batch("in", "--value", "v", "--value", "w")
    columns = {name.lower(): cells for name, cells in table.to_pydict().items()}
    assert columns["v_mean"] == pytest.approx([n / 2 for n in range(30)])
    for name, usual, own in [("w", 1, None), ("note", "x", None), ("extra", None, "new")]:
        assert columns[name] == [own if n == odd else usual for n in range(30)]


@pytest.mark.parametrize(("header", "lacks"), [("k,ts,w", "v"), ("id,ts,v", "k"), ("k,n,v", "ts")])
def test_a_file_needs_the_key_the_time_and_a_value(save, header, lacks):
    save("k,ts,v\na,2024-01-01,1\n", "1.csv")
    save(f"{header}\na,2024-01-02,2\n", "2.csv")
    with pytest.raises(DataError, match=f"2.csv lacks the column '{lacks}'"):
        read(".", key="k", time="ts", value="v")


def test_a_column_whose_types_cannot_be_joined_is_named_and_can_be_left_out(capsys):
    Path("in").mkdir()
    for n, tags in enumerate([1, [1]]):
        pq.write_table(pa.table({"v": [n], "tags": [tags], "note": ["x"]}), f"in/{n}.parquet")
    assert main(["batch", "in", "--value", "v", "-o", "out.parquet"]) == 1
    assert "column 'tags' holds list<element: int64> in in/1.parquet" in capsys.readouterr().err
    assert batch("in", "--value", "v", "--keep", "NOTE").column_names[:3] == ["v", "note", "v_ewa"]


def test_a_new_column_stops_nothing(save, capsys):
    save("ts,v,note\n2024-01-01,1,x\n", "in/1.csv")
    etl()
    save("ts,volts,v\n2024-01-02,3.3,3\n", "in/2.csv")
    etl("--strict")
    assert "volts" in capsys.readouterr().err
    table = pq.read_table("out")
    assert (table["v_mean"].to_pylist(), table["note"].to_pylist()) == ([1, 2], ["x", None])
    assert batch("in")["v_mean"].to_pylist() == [1, 2]


def test_messages_with_a_new_field_stay_on_the_quick_path(monkeypatch):
    layout = survey_messages([b'{"v": 1}'], ReadOptions(no_time=True))
    monkeypatch.delattr(json_lines, "record_cells")
    rows = read_messages([b'{"v": 2}', b'{"v": 3, "rssi": -70}'], layout, "topic", [0, 1])
    assert (rows.batch.to_pydict(), rows.new_fields) == ({"v": [2, 3]}, {"rssi"})


@pytest.mark.parametrize(("fraction", "unit"), [("", "us"), (".000001", "us"), (".0000001", "ns")])
def test_times_are_microseconds_unless_any_is_finer(save, small_blocks, fraction, unit):
    times = [f"2024-01-01 00:{n // 60:02}:{n % 60:02}" for n in range(3000)]
    times[1234] += fraction
    save("ts,v\n" + "".join(f"{time},1\n" for time in times))
    assert batch("data.csv")["ts"] == pa.chunked_array([times]).cast(pa.timestamp(unit))


def test_whole_numbers_stay_whole_unless_any_has_a_fraction(save, small_blocks):
    records = [{"ts": 1710000000 + n, "id": 17, "rh": 40, "v": 1} for n in range(3000)]
    records[1234]["rh"] = 40.5
    save(jsonl(records), "a.jsonl")
    table = batch("a.jsonl", "--value", "v")
    assert table.schema.types[:4] == [pa.int64(), pa.int64(), pa.float64(), pa.float64()]
    assert table["rh"][1234].as_py() == 40.5


def test_text_output_takes_a_fraction_after_whole_numbers(save):
    for n, rh in enumerate([40, 40.5]):
        rows = [{"ts": 1710000000 + 2 * n + m + n / 2, "rh": rh, "v": 1} for m in (0, 1)]
        save(jsonl(rows).replace(".0,", ","), f"in/{n}.jsonl")
        etl("--value", "v", "--format", "jsonl", "--strict")
    text = "".join(path.read_text() for path in sorted(Path("out").glob("*.jsonl")))
    assert '{"ts":1710000000,"rh":40,"v":1.0,' in text
    assert '{"ts":1710000002.5,"rh":40.5,"v":1.0,' in text
