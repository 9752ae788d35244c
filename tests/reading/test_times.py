import random
from datetime import date, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ewabeam.errors import DataError, EwabeamError, UsageError
from ewabeam_jobs.formats.files import find_files
from ewabeam_jobs.formats.layout import Layout
from ewabeam_jobs.formats.options import ReadOptions
from ewabeam_jobs.formats.texts import text_array
from ewabeam_jobs.formats.times.parsing import TimeFormat, parse_times
from ewabeam_jobs.formats.times.patterns import FAMILIES
from ewabeam_jobs.inference.roles import survey
from ewabeam_jobs.reading.reader import read_files
from reading.tools import Result, nanos, read

NOON = "2024-03-15 13:05:09"


def column(cells):
    return "ts;v\n" + "".join(f"{cell};{n}\n" for n, cell in enumerate(cells))


@pytest.mark.parametrize(
    ("cell", "meaning"),
    [
        ("2024-03-15T13:05:09", NOON),
        ("2024-03-15T13:05:09Z", NOON),
        ("2024-03-15 15:05:09+02:00", NOON),
        ("2024-03-15 07:35:09 -0530", NOON),
        ("2024-03-15 13:05:09 UTC", NOON),
        ("2024-03-15 14:05:09 CET", NOON),
        ("2024-03-15T14:05:09+01:00[Europe/Paris]", NOON),
        ("2024-03-15 13:05:09,25", NOON + ".25"),
        ("2024/3/15 13:05:09", NOON),
        ("2024年3月15日 13:05:09", NOON),
        ("15/03/2024 13:05:09", NOON),
        ("15.03.2024, 13.05.09", NOON),
        ("3/15/2024 1:05:09 PM", NOON),
        ("3/15/24, 1:05:09\u202fp.m.", NOON),
        ("3/15/2024 12:05 AM", "2024-03-15 00:05"),
        ("3/15/2024 12:05 PM", "2024-03-15 12:05"),
        ("15-Mar-24", "2024-03-15"),
        ("March 15th, 2024 at 1pm", "2024-03-15 13:00"),
        ("Fri, 15 Mar 2024 13:05:09 GMT", NOON),
        ("Fri Mar 15 13:05:09 2024", NOON),
        ("15/Mar/2024:13:05:09 +0000", NOON),
        ("2024-03", "2024-03-01"),
        ("Mar 2024", "2024-03-01"),
        ("20240315", "2024-03-15"),
        ("2024031513", "2024-03-15 13:00"),
        ("20240315130509", NOON),
        ("20240315T130509Z", NOON),
        ("2024-03-14 24:00", "2024-03-15"),
        ("1710507909", NOON),
        ("1710507909.25", NOON + ".25"),
        ("1.710507909e9", NOON),
        ("1710507909000", NOON),
        ("1710507909000000", NOON),
        ("1710507909000000000", NOON),
    ],
)
def test_formats(save, cell, meaning):
    assert read(save(column([cell]))).times == [nanos(meaning)]


@pytest.mark.parametrize("cell", ["2024-03-15 13:05:09.000000001", "1710507909.000000001"])
def test_nanoseconds_survive(save, cell):
    assert read(save(column([cell]))).times == [nanos(NOON) + 1]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("Date,Time,v\n15/03/2024,13:05:09,1", []),
        ("Time,Date,v\n1:05:09 PM,2024-03-15 00:00:00,1", ["Time", "Date"]),
        ("Date Time Half v\n3/15/2024 1:05:09 PM 1", []),
        ("ts,half,v\n2024-03-15 13:05:09,PM,1", []),
        ("YYYYMMDD,hour,min,sec,v\n20240315,13,5,9,1", []),
        ("ts,hour,v\n2024-03-15 13:05:09,13,1", []),
        ("d,t,v\n20240315,130509,1", ["d", "t"]),
        ("year,month,day,hour,minute,second,v\n2024,3,15,13,5,9,1", []),
        (
            "sec,min,hr,day,month,year,v\n9,5,13,15,Mar,2024.0,1",
            ["sec", "min", "hr", "day", "month", "year"],
        ),
        ("year,doy,hour,min,sec,v\n2024,75,13,5,9,1", []),
        ("YYYY MM DD hh mm ss v\n2024 03 15 13 05 09 1", ["YYYY", "MM", "DD", "hh", "mm", "ss"]),
    ],
)
def test_time_in_several_columns(save, text, names):
    assert read(save(text), time=names, value="v").times == [nanos(NOON)]


def test_a_clock_written_as_a_number(save):
    result = read(save("d,t,v\n2024-03-15,15,1\n2024-03-15,930,2\n"), time=["d", "t"])
    assert result.times == [nanos("2024-03-15 00:15"), nanos("2024-03-15 09:30")]


def test_a_day_of_the_year_with_a_clock(save):
    result = read(save("Year,DOY,HHMM,v\n2024,75,30,1\n2024,75,2400,2\n"))
    assert result.times == [nanos("2024-03-15 00:30"), nanos("2024-03-16")]


def test_a_row_that_lacks_a_part_of_its_time_is_rejected(save):
    result = read(save("year,month,day,hour,v\n2024,3,1,5,1\n2024,3,1,,2\n2024,3,1,7,3\n"))
    assert (result.values, result.rejected) == ([1, 3], [3])


@pytest.mark.parametrize("cell", ["2023-02-29", "2024-03-15 25:00", "9999-01-01", "2024-00-01", ""])
def test_impossible_times_are_rejected(save, cell):
    result = read(save(column(["2024-03-15", cell, "2024-03-16"])))
    assert (result.values, result.rejected) == ([0, 2], [3])


def test_day_or_month_first_is_never_guessed(save):
    path = save(column(["01/02/2024", "01/03/2024"]))
    with pytest.raises(UsageError, match="--time-format"):
        read(path)
    assert read(path, time_format="day-first").times[0] == nanos("2024-02-01")
    assert read(path, time_format="month-first").times[0] == nanos("2024-01-02")
    assert read(path, time_format="%m/%d/%Y").times[0] == nanos("2024-01-02")
    with pytest.raises(UsageError, match="short-year-first"):
        read(save(column(["24-03-15", "24-03-16"])))


@pytest.mark.parametrize(
    ("late", "first"), [("13/01/2024", "2024-02-01"), ("01/13/2024", "2024-01-02")]
)
def test_one_late_row_settles_the_whole_column(save, small_blocks, late, first):
    result = read(save(column(["01/02/2024"] * 1500 + [late] + ["01/02/2024"] * 777)))
    assert (result.times[0], result.times[1500]) == (nanos(first), nanos("2024-01-13"))


def test_dates_in_both_orders_are_refused(save):
    with pytest.raises(DataError, match="mixes day-first"):
        read(save(column(["13/01/2024", "01/02/2024", "01/14/2024"])))


def test_a_resumed_run_keeps_the_format(save):
    saved = read(save(column(["13/01/2024"]))).layout.to_json()
    layout, files = Layout.from_json(saved), find_files([save(column(["01/02/2024"]), "b.csv")])
    assert Result(layout, read_files(files, layout)).times == [nanos("2024-02-01")]
    assert survey(files, ReadOptions(), earlier=layout).time_format == layout.time_format


def test_seconds_among_milliseconds_are_rejected(save):
    result = read(save(column([1710507909000, 1710507910, 1710507911000])))
    assert (result.values, result.rejected) == ([0, 2], [3])


def test_small_numbers_give_an_order_and_no_unit(save):
    path = save(column(["45366.5", "45366.75"]))
    assert read(path).layout.time_is_counter
    assert read(path, time_unit="excel").times[1] == nanos("2024-03-15 18:00")
    assert read(save(column(["-1.5", "2"])), time_unit="ms").times == [-1_500_000, 2_000_000]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("start,end,v\n2024-03-15,2024-03-16,1", "give --time"),
        ("time,v\n23:59:00,1\n00:01:00,2", "no date"),
        ("timestamp,v\nweek one,1", "--time-format"),
    ],
)
def test_an_unclear_time_is_refused_unless_row_order_is_asked_for(save, text, cause):
    with pytest.raises(EwabeamError, match=cause):
        read(save(text))
    assert read(save(text), no_time=True).layout.time == ()


def test_a_time_without_offset_among_times_with_one_needs_the_zone(save):
    path = save(column(["2024-03-15T10:00+01:00", "2024-03-15T11:00", "2024-03-15T12:00+01:00"]))
    assert read(path).rejected == [3]
    assert read(path, timezone="Europe/Paris").times[1] == nanos("2024-03-15 10:00")


def test_text_times_become_timestamps_on_request(save):
    path = save(column(["15/03/2024 13:05:09"]))
    assert read(path)["ts"] == ["15/03/2024 13:05:09"]
    assert read(path, typed_times=True)["ts"] == [datetime.fromisoformat(NOON)]


@pytest.mark.parametrize(
    "times",
    [
        pa.array([date(2024, 3, 15), None], pa.date32()),
        pa.array([datetime(2024, 3, 15), datetime(9999, 1, 1)], pa.timestamp("ms")),
        pa.array([nanos("2024-03-15"), None], pa.timestamp("ns", "Asia/Tokyo")),
        pa.array([nanos("2024-03-15") // 10**6, None]),
        pa.array([20240315, None], pa.int32()),
    ],
)
def test_typed_times(tmp_path, times):
    pq.write_table(pa.table({"ts": times.take([0, 0, 1]), "v": [1, 2, 3]}), tmp_path / "a.parquet")
    result = read(tmp_path / "a.parquet")
    assert (result.times, result.rejected) == ([nanos("2024-03-15")] * 2, [3])
    assert result.table["ts"].type == times.type


@pytest.mark.parametrize("minutes", [1, 10, 60])
@pytest.mark.parametrize("order", ["oldest first", "newest first", "by key"])
@pytest.mark.parametrize("start", ["2025-10-25T22:00Z", "2025-03-29T22:00Z"])
def test_wall_clock_times_across_the_clock_changes(save, small_blocks, minutes, order, start):
    instants = [
        datetime.fromisoformat(start) + timedelta(minutes=m) for m in range(0, 360, minutes)
    ]
    rows = [(instant, key) for instant in instants for key in "ab"]
    if order == "by key":
        rows.sort(key=lambda row: row[1])
    rows = rows[::-1] if order == "newest first" else rows
    zone = ZoneInfo("Europe/Berlin")
    lines = [f"{instant.astimezone(zone):%Y-%m-%d %H:%M},{key},1\n" for instant, key in rows]
    result = read(save("ts,k,v\n" + "".join(lines)), key="k", timezone="Europe/Berlin")
    assert result.times == [nanos(instant) for instant, _ in rows]


def test_a_time_that_the_clocks_skipped_is_rejected(save):
    path = save(column(["2025-03-30 01:30", "2025-03-30 02:30", "2025-03-30 03:30"]))
    assert read(path, timezone="Europe/Berlin").rejected == [3]
    with pytest.raises(UsageError, match="Europe/Berlin"):
        read(path, timezone="Europe/Berlinn")


def test_patterns_agree_with_strptime():
    rng = random.Random(1)
    times = [datetime(1970, 1, 1) + timedelta(seconds=rng.uniform(0, 2.5e9)) for _ in range(300)]
    for pattern in ["%d %B %Y %I:%M:%S %p", "%y%m%d-%H%M", "%Y.%j (%a) %H:%M:%S.%f", "%b %d|%Y"]:
        cells = [f"{time:{pattern}}" for time in times]
        parsed = parse_times([text_array(cells)], TimeFormat(pattern))
        assert not parsed.unreadable.any()
        assert parsed.nanos.tolist() == [nanos(datetime.strptime(c, pattern)) for c in cells]


def mangled(rng, text):
    letters = list(text)
    for _ in range(rng.randrange(4)):
        at = rng.randrange(len(letters) + 1)
        noise = rng.choice([*"0123456789-/:.,+ TZe%\\(\0٣\u017fİK", "", "9" * 20, "pm", "%Y"])
        letters[at : at + rng.randrange(2)] = noise
    return "".join(letters)


SEEDS = [NOON + "+01:00", "15 Sep 2024 1:05 pm", "20240315", "1710507909.5", "-1.7e9", "3/15/24"]


def test_no_text_breaks_the_parsers():
    rng = random.Random(2)
    cells = text_array([None, *(mangled(rng, rng.choice(SEEDS)) for _ in range(20_000))])
    forms = [TimeFormat(family) for family in FAMILIES]
    for form in [*forms, *(TimeFormat(unit=unit) for unit in ("s", "ns", "excel"))]:
        parsed = parse_times([cells], form)
        assert len(parsed.nanos) == len(cells)
        assert parsed.unreadable[0]
        assert abs(parsed.nanos[~parsed.unreadable]).max(initial=0) < nanos("2262-01-03")


def test_no_column_or_pattern_breaks_the_survey(save):
    rng = random.Random(3)
    outcomes = set()
    for _ in range(150):
        seed = rng.choice(SEEDS)
        path = save(column([mangled(rng, seed) for _ in range(rng.randint(1, 4))]))
        pattern = rng.choice([None, mangled(rng, "%Y-%m-%d %H:%M:%S%z")])
        try:
            outcomes.add(bool(read(path, time_format=pattern).read))
        except EwabeamError as error:
            assert "\n" not in str(error)
            outcomes.add(False)
    assert outcomes == {True, False}


@pytest.mark.parametrize("unit", ["s", "ms", "excel"])
@pytest.mark.parametrize("as_text", [False, True])
def test_an_odd_cell_does_not_change_how_fractional_times_are_read(unit, as_text):
    rng, middle = random.Random(unit), {"s": 1.7e9, "ms": 1.7e12, "excel": 45000}[unit]
    cells = [round(middle * rng.uniform(0.9, 1.1), rng.randrange(12)) for _ in range(500)]
    if as_text:
        cells = [*map(repr, cells), "45000", "45000.", "45000,5", "45000.000000000000001"]
    form = TimeFormat(unit=unit)
    plain, with_odd = (parse_times([pa.array(cells + odd)], form) for odd in ([], [None]))
    assert not plain.unreadable.any()
    assert plain.nanos.tolist() == with_odd.nanos[:-1].tolist()
    if unit == "s":
        assert plain.nanos[:500].tolist() == [Decimal(str(cell)) * 10**9 for cell in cells[:500]]
