"""Which cells are readings, and where in a record they may lie."""

import bz2
import json
import random
from datetime import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ewabeam.errors import DataError, UsageError
from ewabeam_jobs.formats import limits
from ewabeam_jobs.formats.blocks import LongLine, cut_blocks
from ewabeam_jobs.formats.files import find_files
from ewabeam_jobs.formats.options import ReadOptions
from ewabeam_jobs.reading.messages import read_messages, survey_messages
from reading.tools import nanos, read

FORMS = ["csv", "jsonl", "parquet"]


@pytest.fixture
def table(save):
    def write(form, **columns):
        rows = pa.table(columns).to_pylist()
        if form == "jsonl":
            return save("".join(json.dumps(row) + "\n" for row in rows), "a.jsonl")
        cells = [columns, *(["" if x is None else str(x) for x in row.values()] for row in rows)]
        path = save("".join(",".join(row) + "\n" for row in cells))
        if form == "parquet":
            pq.write_table(pa.table(columns), path)
        return path

    return write


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("flags", "rule"),
    [
        ([192, 0, None, 200, 0], "192:255"),
        ([192, 0, None, 200, 0], "192,200.0"),
        (["Good", "Bad", None, "ok", "Bad"], "good,OK"),
        ([True, False, None, True, False], "true"),
    ],
)
def test_a_flag_outside_valid_costs_its_rows_readings(table, form, flags, rule):
    path = table(form, a=[1, 2, 3, 4, None], b=[5, None, 7, 8, None], q=flags)
    result = read(path, value=("a", "b"), valid=[f"Q={rule}"], keep="a")
    assert result.table.to_pydict() == {
        "a": [1, None, None, 4, None],
        "b": [5, None, None, 8, None],
    }
    assert [(r.kept, "outside --valid" in r.reason) for r in result.rejects] == [(True, True)] * 2


@pytest.mark.parametrize("form", FORMS)
def test_switches_are_one_and_zero_but_no_default_value(table, form):
    path = table(form, door=["ON", "off", "True", "FALSE", "unavailable", "Unknown"], v=[1] * 6)
    result = read(path, value="door")
    assert (result.values, result.rejects) == ([1, 0, 1, 0, None, None], [])
    assert read(path).layout.value == ("v",)


def test_bare_switches_from_a_broker():
    payloads = [b"ON", b"unavailable", b"off", b"hello"]
    layout = survey_messages(payloads, ReadOptions(value="door", no_time=True))
    rows = read_messages(payloads, layout, "topic", range(4))
    assert (rows.batch["door"].to_pylist(), len(rows.rejects)) == ([1, None, 0], 1)


@pytest.mark.parametrize("form", FORMS)
def test_the_loggers_markers_are_missing_and_listed(table, form):
    markers = [-999, -999.9, -9999, -9999.9, -99999]
    path = table(form, v=[1, -998, *markers])
    for options, kept, listed in [
        ({}, [], 5),
        ({"missing": ["-999.90"]}, [], 4),
        ({"valid": ["v=-1000:5"]}, [-999, -999.9], 3),
    ]:
        result = read(path, **options)
        assert [v for v in result.values if v is not None] == [1, -998, *kept]
        assert len(result.rejects) == listed


def test_a_marker_in_single_precision(table):
    assert read(table("parquet", v=pa.array([1, -999.9], pa.float32()))).values == [1, None]


@pytest.mark.parametrize("unit", [" °C", "°F", "%", " m³/h", "kWh", "\N{NO-BREAK SPACE}W"])
@pytest.mark.parametrize(("delimiter", "mark"), [(",", "."), (";", ","), ("\t", ".")])
def test_one_unit_is_passed_over(save, unit, delimiter, mark):
    cells = [f"18{mark}4{unit}", f"-3{unit}", f"1{mark}5 k{unit.strip()}", f"7{unit}", ""]
    rows = [f"2024-03-1{n} 10:00{delimiter}{cell}\n" for n, cell in enumerate(cells)]
    result = read(save(f"Time{delimiter}Kiln\n" + "".join(rows)))
    assert (result.values, result.rejected) == ([18.4, -3, None, 7, None], [4])


def test_a_label_with_a_digit_has_no_unit(save):
    assert read(save("line,v\n1A,5\n1A,6\n")).layout.value == ("v",)


@pytest.mark.parametrize("form", FORMS[1:])
def test_dotted_names_reach_fields_and_items(table, form):
    payloads = [{"id": "a", "m": [{"t": 1}, {"t": 2}]}, {"id": "b", "m": [{"t": 3}]}]
    payloads += [{"id": "a", "m": None}, {"id": "a", "m": [{"t": 4}, {"t": 5}]}]
    result = read(table(form, p=payloads), key="p.id", value="p.m.1.t")
    assert (result["p.id"], result.values) == (list("abaa"), [2, None, None, 5])
    with pytest.raises(UsageError, match="unknown column"):
        read(table(form, p=payloads), value="p.m.2.t")


def test_list_items_of_messages():
    payloads = [b'{"p": [1, 10]}', b'{"other": 1}', b'{"p": [2, 20]}']
    layout = survey_messages(payloads, ReadOptions(value="p.1", no_time=True))
    rows = read_messages(payloads, layout, "topic", range(3))
    assert (rows.batch["p.1"].to_pylist(), len(rows.rejects)) == ([10, 20], 1)


ITEMS = [{"v": n, "tags": [{"x": 1}]} for n in range(2000)]


@pytest.mark.parametrize("indent", [None, 0, 2])
@pytest.mark.parametrize("document", [{"a": {"units": ["W"], "b": ITEMS}}, {"a": [{"b": ITEMS}]}])
def test_a_document_is_read_as_its_one_array(save, document, indent):
    assert read(save(json.dumps(document, indent=indent), "a.json")).values == list(range(2000))


def test_what_is_no_such_document(save):
    assert read(save(json.dumps(ITEMS[7]), "log.json"), value="v").values == [7]
    assert read(save("\n".join(map(json.dumps, ITEMS[:2])), "log.json")).values == [0, 1]
    with pytest.raises(DataError, match=r"2 arrays of objects \('a', 'b'\)"):
        read(save(json.dumps({"a": ITEMS, "b": ITEMS}), "a.json"))


@pytest.mark.parametrize(
    "first", ["{}", "{}000", "{} a", "2024-03-01T10:{n:02}:00Z", "2024-03-01 10:{n:02}"]
)
def test_spaces_between_fields_with_decimal_commas(save, first):
    lines = (f"{first.format(1700000000 + n, n=n)} {n + 4},5\n" for n in range(4))
    path = save("".join(lines))
    try:
        result = read(path)
    except UsageError as error:
        assert "--delimiter space" in str(error)
        result = read(path, delimiter="space")
    assert (result.values, len(set(result.times))) == ([4.5, 5.5, 6.5, 7.5], 4)


def test_a_header_may_end_in_the_mark_of_its_rows(save):
    result = read(save("MESS_DATUM;TT;eor\n2025030100; 4.5;eor\n2025030101; 4.1;eor\n"))
    assert (result.layout.time, result["TT"], result.rejects) == (("MESS_DATUM",), [4.5, 4.1], [])


@pytest.mark.parametrize("blank", [1500, 120_000])
def test_many_empty_rows_before_the_data(save, blank):
    result = read(
        save("k;ts;v\r\n" + ";;\r\n" * blank + "a;2024-03-01;1,5\r\na;2024-03-02;2,5\r\n")
    )
    assert (result.values, result.rejects) == ([1.5, 2.5], [])


def test_line_protocol_is_named(save):
    with pytest.raises(DataError, match="InfluxDB line protocol"):
        read(save('# DML\nair,room=a\\ b t=20.5,ok=true 17000\nair t=2i\nair s="x y" 17001\n'))


def test_noise_in_a_small_log_costs_its_line(save):
    result = read(save(b"v\n1\n\xff\xfe\n2\n"))
    assert (result.values, result.rejected) == ([1, 2], [3])
    assert result.rejects[0].raw == r"\xff\xfe"


def test_long_lines_anywhere_leave_the_others_and_their_places(monkeypatch):
    monkeypatch.setattr(limits, "LINE_BYTES", 20)
    rng = random.Random(3)
    for _ in range(500):
        lines = [b"x" * rng.choice([0, 3, 19, 20, 21, 22, 90]) + b"\n" for _ in range(6)]
        data = b"".join(lines)[: rng.choice([None, -1])]
        end, long = (0, 0), []
        for block in cut_blocks(pa.BufferReader(data), "", size=rng.choice([1, 7, 20, 64])):
            assert block.start == end
            end = block.end
            if isinstance(block, LongLine):
                long.append(block.start.line)
            else:
                assert block.data == data[block.start.offset : end.offset]
        assert end == (len(data), data.count(b"\n"))
        assert long == [n for n, line in enumerate(lines) if len(line) > 21]


@pytest.mark.parametrize("level", [1, 5])
def test_bzip2_of_any_level(save, level):
    assert read(save(bz2.compress(b"v\n1\n", level))).values == [1]


def test_folders_are_taken_in_as_hive_and_spark_do(save, tmp_path):
    folders = ["_day=1", "linked", "page=a.tmp", "page=index.html", "v1.md"]
    for name in [*folders, "_temporary", ".staging"]:
        save("v\n1\n", f"{'other' if name == 'linked' else 'in'}/{name}/a.csv")
    save("v\n1\n", "in/v1.md/b.csv._COPYING_")
    (tmp_path / "in/linked").symlink_to(tmp_path / "other/linked")
    (tmp_path / "other/linked/circle").symlink_to(tmp_path / "other")
    for name in ("in", "in/*", "in/*/*.csv"):
        assert [file.path.split("/")[-2] for file in find_files([tmp_path / name])] == folders
    assert len(find_files([tmp_path / "in/_temporary/*"])) == 1


def test_int96_times_keep_every_year_and_digit(tmp_path):
    ends = [datetime(9999, 12, 31), datetime(2024, 3, 1), datetime(1, 1, 1), datetime(2024, 3, 2)]
    fine = pa.array([nanos("2024-03-01") + n for n in range(4)], pa.timestamp("ns"))
    columns = pa.table({"until": ends, "ts": fine, "v": [1, 2, 3, 4]})
    pq.write_table(columns, path := tmp_path / "a.pq", flavor="spark", store_schema=False)
    result = read(path, time="ts")
    assert (result["until"], result.table["ts"].chunk(0)) == (ends, fine)
    assert read(path, time="until").rejected == [1, 3]


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("v\non\noff\non\n", [1, 0, 1]),
        ("k,v\na,off\na,on\n", [0, 1]),
        ("v\n18.4 °C\n19 °C\n20 °C\n", [18.4, 19, 20]),
    ],
)
def test_words_and_units_with_no_time_beside_them(save, text, values):
    assert read(save(text), value="v").values == values


@pytest.mark.parametrize("marker", [-127, 999.9, -1e20, 9.969209968386869e36])
def test_the_advice_for_a_suspect_marker_takes_it_out(table, marker):
    path = table("parquet", v=[20.5, marker, 21.5])
    (note,) = read(path).notes()
    assert read(path, missing=note.rpartition(" ")[2]).values == [20.5, None, 21.5]
