"""Files in the forms of particular loggers, agencies and programs."""

import random
import struct
import zipfile
from datetime import datetime, timedelta
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from ewabeam.errors import DataError
from ewabeam_jobs.formats.texts import text_array, trimmed
from ewabeam_jobs.formats.times.parsing import TimeFormat, parse_times
from ewabeam_jobs.formats.times.patterns import parse_pattern
from reading.tools import nanos, read

MARCH = "2024-03-15 13:05"


@pytest.mark.parametrize(
    ("text", "time"),
    [
        ("#YY MM DD hh mm v\n#yr mo dy hr mn m/s\n2024 03 15 13 05 1.5", MARCH),
        ("Jahr;Monat;Tag;Stunde;v\n2024;3;15;13;1,5", "2024-03-15 13:00"),
        ("year,month,day,tag,v\n2024,3,15,x,1.5", "2024-03-15"),
        ("date,hour,min,max,v\n2024-03-15,13,4,9,1.5", "2024-03-15 13:00"),
        ("date,hour,mm,v\n2024-03-15,13,4,1.5", "2024-03-15 13:00"),
        ("Date/Time (LST),Time (LST),v\n2024-03-15 13:05,13:05,1.5", MARCH),
        ("Datum;Uhrzeit;v\n15.03.2024;13:05 Uhr;1,5", MARCH),
        ("Datum;v\n15. Mär 2024 13:05;1,5", MARCH),
        ("Jour;v\n15 juil. 2024;1,5", "2024-07-15"),
        ("Jour;v\n15 juin 2024;1,5", "2024-06-15"),
        ("at,v\n2024-03-15 14:05:00 +0100 CET,1.5", MARCH),
        ("when,v\n[2024-03-15 13:05:00],1.5", MARCH),
        ("ts,v\n2024-03-15 13:05:00:025,1.5", "2024-03-15 13:05:00.025"),
        ("datetime,tz_cd,v\n2024-03-15 09:05,EDT,1.5", MARCH),
        ("created,v\n1710507900,1.5", MARCH),
        ('[[{"v": "1.5", "last_changed": "2024-03-15T13:05:00Z"}], []]', MARCH),
    ],
)
def test_the_time_is_found(save, text, time):
    result = read(save(text + "\n"), value="v")
    assert (result.times, result.values, result.rejects) == ([nanos(time)], [1.5], [])


def test_times_in_an_unknown_form_do_not_fall_back_to_row_order(save):
    with pytest.raises(DataError, match="--time-format"):
        read(save("when,v\n2024-03-15 13:05:00 IST,1\n2024-03-15 13:04:00 IST,2\n"))


def test_a_whole_reading_after_a_comma_is_no_fraction_of_a_second(save):
    path = save("ts,v\n2024-03-15 13:05:00,1\n2024-03-15 13:06:00,ERR\n2024-03-15 13:07:00,3\n")
    assert read(path).values == [1, None, 3]
    rows = "".join(f"{1710507900 + n},{n}{',' * (n < 16)}\n" for n in range(24))
    assert read(save("ts,v,note\n" + rows)).values[:16] == list(range(16))


def test_a_fraction_of_a_minute_is_not_taken_for_seconds():
    assert not parse_pattern(text_array(["2024-03-15 13:05.5"]), "year-first")[1].any()


def test_dates_and_clocks_read_apart_agree_with_whole_times():
    rng = random.Random(2)
    dates = ["15.03.2024", "1/2/24", "31.02.2024", "5-Mar-24", "15 03 2024", "Fri, 15.03.2024", ""]
    clocks = [
        "13:05",
        "1:05:09 PM",
        "24:00",
        "25:00",
        "13",
        "13:05:09+01:00",
        "13:05:09.5",
        "x",
        "",
    ]
    cells = [
        rng.choice(dates) + rng.choice([" ", "  ", ""]) + rng.choice(clocks) for _ in range(900)
    ]
    column = text_array([*cells, None])[1:]
    times = parse_times([column], TimeFormat("day-first", example="15.03.2024 13:05"))
    expected, readable, zoned = parse_pattern(trimmed(column), "day-first")
    assert (times.unreadable == ~readable).all()
    assert (times.nanos == expected)[readable].all()
    assert (times.zoned == zoned)[readable].all()


@pytest.mark.parametrize("event", [None, 0, 150, 299])
def test_rows_may_leave_out_their_last_fields(save, small_blocks, event):
    start = datetime(2024, 3, 15)
    rows = [f"{start + timedelta(minutes=n)},{n}" + ",Logged," * (n == event) for n in range(300)]
    result = read(save("\n".join(["ts,v,Coupler,End", *rows, "2024-03-16"])))
    assert (result.values, result.rejected) == (list(range(300)), [302])
    assert result["Coupler"] == ["Logged" * (n == event) for n in range(300)]


@pytest.mark.parametrize("header", ["Time, UTC,v,w", "Date,Time,v,w", "id,ts,v,w", "ts,a,b,v"])
def test_names_that_slipped_sideways_are_refused(save, header):
    with pytest.raises(DataError, match="names 4 columns"):
        read(save(f"{header}\n2024-03-15 13:05,1,2\n2024-03-15 13:06,3,4\n"), value="v")


def test_data_frames(tmp_path):
    pd.DataFrame({"v": [1, 2, 3]}, index=[5, 3, 9]).to_parquet(tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet", value="*").layout.value == ("v",)
    keys = pl.Series(["a", "b"], dtype=pl.Enum(["a", "b"]))
    pl.DataFrame({"k": keys, "v": [1, 2]}).write_ipc(tmp_path / "a.arrow")
    assert read(tmp_path / "a.arrow", key="k")["k"] == ["a", "b"]


def test_an_arrow_stream_with_a_wrong_length_is_called_damaged(save):
    table, sink = pa.table({"v": [1.0] * 200}), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write(table)
    data = (
        sink.getvalue().to_pybytes().replace(struct.pack("<q", 1600), struct.pack("<q", 2**60), 1)
    )
    with pytest.raises(DataError, match="damaged"):
        read(save(data, "a.arrows"))


def test_an_xls_workbook():
    result = read(Path(__file__).with_name("logger.xls"))
    assert result.times == [nanos(f"2024-03-0{n + 1} 0{n}:30") for n in range(3)]
    assert (result.values, result.rejected) == ([1.234, 2, None], [4])


def ods(path, last_row=""):
    rows = [
        [f'"string" office:string-value="{name}"' for name in ("ts", "v")],
        ['"date" office:date-value="2024-03-15T13:05:00"', '"float" office:value="1.234"'],
    ]
    blank = '<table:table-cell table:number-columns-repeated="1000"/>'
    cells = ("".join(f"<table:table-cell office:value-type={c}/>" for c in row) for row in rows)
    table = "".join(f"<table:table-row>{row}{blank}</table:table-row>" for row in cells)
    table += f'<table:table-row table:number-rows-repeated="90000">{blank}</table:table-row>'
    table += f"<table:table-row>{blank}{last_row}</table:table-row>"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="Log">{table}</table:table>')
    return path


def test_an_ods_workbook(tmp_path):
    result = read(ods(tmp_path / "a.ods"))
    assert (result.times, result.values) == ([nanos(MARCH)], [1.234])
    stray = '<table:table-cell office:value-type="float" office:value="1"/>'
    with pytest.raises(DataError, match="row 90,003 and column 1,001"):
        read(ods(tmp_path / "b.ods", stray))
