import gzip
import random

import pyarrow as pa
import pytest

from ewabeam.errors import DataError, UsageError
from ewabeam_jobs.formats.blocks import Block, Position
from ewabeam_jobs.formats.delimited.reader import Dialect
from ewabeam_jobs.formats.rows import NoRows
from reading.tools import nanos, read

TIMES = [nanos(f"2024-03-{day} 10:00") for day in (13, 14, 15)]
HEADER = "ts,sensor,temp\n"
ROWS = "2024-03-13 10:00,a,1.5\n2024-03-14 10:00,b,-2\n2024-03-15 10:00,a,1234.25\n"
CLEAN = HEADER + ROWS
SEMICOLONS = CLEAN.replace(",", ";")

FORMS = {
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", " | "),
    "runs of spaces": CLEAN.replace(",", "   "),
    "spaces and quotes": CLEAN.replace("2024", '"2024').replace(":00,", ':00",').replace(",", " "),
    "decimal comma": SEMICOLONS.replace(".", ","),
    "decimal comma in quotes": CLEAN.replace("1.5", '"1,5"').replace("1234.25", '"1234,25"'),
    "thousands comma": CLEAN.replace("1234.25", '"1,234.25"'),
    "thousands point": SEMICOLONS.replace(".", ",").replace("1234", "1.234"),
    "thousands space": SEMICOLONS.replace(".", ",").replace("1234", "1\u202f234"),
    "thousands apostrophe": SEMICOLONS.replace("1234", "1'234"),
    "typographic minus": CLEAN.replace(",-2", ",\u22122"),
    "padded": CLEAN.replace(",", " , "),
    "padded quotes": CLEAN.replace(",a,", ', "a", ').replace(",b,", ', "b", '),
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "cr cr lf": CLEAN.replace("\n", "\r\r\n"),
    "no last line end": CLEAN.rstrip(),
    "title": "Greenhouse, March 2024\n\n" + CLEAN,
    "title padded by a spreadsheet": "Greenhouse,,\n,,\n" + CLEAN,
    "separator hint": "sep=;\n" + SEMICOLONS,
    "comments": "# logger 7, firmware 1.2\n# unit: C\n" + CLEAN,
    "commented header": "# exported\n# " + CLEAN,
    "small table above": "site,lat,lon\nfarm,52.1,4.3\n" + CLEAN,
    "details above": "Serial,1234\nExported,2024-04-01 09:00\nRows,3\n" + CLEAN,
    "group names": "when,what,\n" + CLEAN,
    "units": HEADER + "UTC,,°C\n,,Avg\n" + ROWS,
    "upper case and spaces": " TS , Sensor ,TEMP \n" + ROWS,
    "empty rows": HEADER + "\n" + ROWS.replace("\n", "\n,,\n   \n"),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "delimiter after each row only": HEADER + ROWS.replace("\n", ",\n"),
    "delimiter after the header only": "ts,sensor,temp,\n" + ROWS,
    "row numbers without a name": HEADER
    + "".join(f"{n},{row}\n" for n, row in enumerate(ROWS.splitlines(), 1)),
}


def assert_clean(result):
    assert result.times == TIMES
    assert result.values == [1.5, -2, 1234.25]
    assert result.rejects == []


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "flags", [{"key": "sensor", "value": "temp", "time": "ts"}, {"no_key": True}]
)
def test_every_form_gives_the_clean_result(save, form, flags):
    result = read(save(FORMS[form]), **flags)
    assert_clean(result)
    sensor = next(name for name in result.table.column_names if name.lower() == "sensor")
    assert result[sensor] == ["a", "b", "a"]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-8-sig"])
def test_a_byte_order_mark_names_the_encoding(save, encoding):
    assert_clean(
        read(save(CLEAN.replace("temp", "°C"), encoding=encoding), value="°C", no_key=True)
    )


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le", "utf-16-be"])
def test_other_encodings_are_asked_for(save, encoding):
    path = save(CLEAN.replace(",b,", ",süd,"), encoding=encoding)
    with pytest.raises(DataError, match="--encoding"):
        read(path)
    assert read(path, encoding=encoding, no_key=True)["sensor"] == ["a", "süd", "a"]


@pytest.mark.parametrize("codec", ["gzip", "zstd", "bz2"])
def test_compression_is_told_by_content(tmp_path, codec):
    with pa.CompressedOutputStream(str(tmp_path / "log.1"), codec) as file:
        file.write(CLEAN.encode())
    assert_clean(read(tmp_path / "log.1", no_key=True))


def test_gzip_members_are_all_read(save):
    assert_clean(
        read(save(gzip.compress(HEADER.encode()) + gzip.compress(ROWS.encode())), no_key=True)
    )


def test_no_header(save):
    path = save(ROWS)
    assert_clean(read(path))
    assert_clean(read(path, columns=["t", "k", "v"], value="v", key="k"))
    with pytest.raises(UsageError, match="--columns"):
        read(path, value="temp")
    with pytest.raises(UsageError, match="--columns names 2 columns"):
        read(path, columns=["t", "v"])


def test_comments_are_no_header(save):
    result = read(save("# a b c\n" * 20 + "#1 5\n#2 6\n"), columns=["k", "v"], key="k")
    assert (result["k"], result.values, result.rejects) == (["#1", "#2"], [5, 6], [])


def test_flags_override_what_is_found(save):
    path = save("1:2:3\n4:5:6\na:b:c\n7:8:9\n")
    assert read(path, delimiter=":", skip_rows=2, value="b").values == [8]


def test_numbers_as_names(save):
    result = read(save("date,10,20\n2024-03-13,1,2\n2024-03-14,3,4\n"), value="*")
    assert (result["10"], result["20"]) == ([1, 3], [2, 4])
    assert read(save("site,2023,2024\na,1,2\nb,3,4\n"), value="2024", no_key=True).values == [2, 4]


@pytest.mark.parametrize("text", ["temp\n1.5\n2\n", "temp\n1,5\n2\n", '"temp"\r\n"1,5"\r\n"2"'])
def test_one_column(save, text):
    assert read(save(text)).values == [1.5, 2]


def test_bad_rows_are_rejected_by_line(save):
    lines = [
        "ts,sensor,temp",
        "never,a,1",
        "2024-03-13,a,?0.2",
        "2024-03-14,,3",
        "2024-03-15,a,4,5",
        *(f"2024-03-{day},a,{day}" for day in range(16, 22)),
        "Total,,99",
        "2024-03-2",
    ]
    result = read(save("\n".join(lines)), key="sensor")
    assert result.values == [None, *range(16, 22)]
    assert result.lines == [3, *range(6, 12)]
    assert [(r.number, r.raw) for r in result.rejects] == [
        (number, lines[number - 1]) for number in (2, 3, 4, 5, 12, 13)
    ]
    assert result.read == 12


@pytest.mark.parametrize("first", ["bad,a,oops", "2024-13-45,c,x", ",a,", "ERR,c,7"])
def test_a_bad_first_row_is_not_taken_for_units(save, first):
    result = read(save(f"{HEADER}{first}\n{ROWS}"), no_key=True)
    assert (result.times, result.rejected) == (TIMES, [2])


def test_totals_are_no_reading_where_there_is_no_time(save):
    result = read(save("run,loss\n1,0.5\n2,0.25\n,\nTotal,0.75\n"), value="loss")
    assert (result.values, result.rejected) == ([0.5, 0.25], [5])


def test_a_stray_quote_costs_one_row(save):
    rows = [f"2024-03-{day},{day},ok" for day in range(10, 30)]
    rows[3], rows[9] = '2024-03-13,"13,ok', '2024-03-19,19,5" pipe'
    result = read(save("ts,temp,note\n" + "\n".join(rows)))
    assert result.values == [day for day in range(10, 30) if day != 13]
    assert result.rejected == [5]
    assert '5" pipe' in result["note"]


def test_quoted_line_ends_across_blocks(save, small_blocks):
    notes = [f'line, "one"\nline {n}\n' * (n % 3) for n in range(300)]
    cells = [note.replace('"', '""') for note in notes]
    path = save("temp,note\n" + "".join(f'{n},"{cell}"\n' for n, cell in enumerate(cells)))
    result = read(path)
    assert (result.values, result["note"], result.rejects) == (list(range(300)), notes, [])
    assert result.lines[:4] == [2, 3, 6, 11]


def test_text_that_passes_through_is_kept(save):
    result = read(save("id,temp,code\n007,1,1.50\n7,2,NA\nNA,3, x\n"), key="id", value="temp")
    assert (result["id"], result["code"]) == (["007", "7", "NA"], ["1.50", "NA", " x"])


def test_keys_match_however_their_accents_are_stored(save):
    assert read(save("k,v\nsüd,1\nsu\u0308d ,2\n"), key="k")["k"] == ["süd", "süd"]


def test_unquoted_decimal_commas_are_refused(save):
    with pytest.raises(DataError, match="decimal commas"):
        read(save("ts,temp\n2024-03-13,1,5\n2024-03-14,2,25\n"), value="temp")


def test_noise_in_one_line_rejects_that_line(save):
    rows = b"".join(b"%d,a\n" % n for n in range(200))
    result = read(save(b"v,k\n" + rows + b"7,\xff\xfe\n" + rows))
    assert (len(result.values), result.rejected) == (400, [202])
    assert "--encoding" in result.rejects[0].reason


@pytest.mark.parametrize("head", ["", "Log\n", '"TOA5","CR1000","63162","v1.2","x"\n'])
@pytest.mark.parametrize("units", ["", "TS,,Deg C\n,,Avg\n"])
def test_a_header_without_rows_holds_no_rows(save, head, units):
    with pytest.raises(NoRows):
        read(save(head + HEADER + units), value="temp")


@pytest.mark.parametrize("flags", [{}, {"value": "GHI"}])
def test_a_small_table_of_numbers_above_the_header(save, flags):
    above = "Source,Latitude,Longitude,Zone,Height\nmodel,40.1,-105.2,-7,1600\n"
    rows = "".join(f"2024,3,{day},10,{day}\n" for day in (13, 14, 15))
    result = read(save(above + "Year,Month,Day,Hour,GHI\n" + rows), **flags)
    assert (result.times, result.values, result.rejects) == (TIMES, [13, 14, 15], [])


@pytest.mark.parametrize("cell", ["", "NA", "ERR"])
def test_first_rows_without_a_reading_are_kept(save, cell):
    path = save(f"k,v\nx,{cell}\ny,{cell}\na,1\nb,2\nc,3\n")
    assert read(path).values == read(path, value="v").values == [None, None, 1, 2, 3]


def test_a_header_may_repeat_but_not_change(save):
    result = read(save("a,b\n1,2\n3,4\nA,B\n5,6\n"), value="a")
    assert (result.values, result.rejected) == ([1, 3, 5], [4])
    with pytest.raises(DataError, match="line 4: a second header reorders"):
        read(save("a,b\n1,2\n3,4\nb,a\n6,5\n"), value="a")


def test_a_name_that_stands_twice_must_be_told_apart(save):
    path = save("v,v\n1,2\n")
    with pytest.raises(UsageError, match="'v_1', 'v_2'"):
        read(path, value="v")
    assert read(path, value="v_2").values == [2]


@pytest.mark.parametrize("line", ['{n},"x,{n}",y\n', "{n},,y\n", "{n},{long},\r\n"])
def test_the_quick_parser_agrees_with_the_careful_one(line):
    rng = random.Random(6)
    dialect, taken = Dialect(",", ("a", "b", "c")), 0
    noise = ['"', '""', ",", ",,", "\n", "\r", "\r\n", " ", "\0", "é", ""]
    for _ in range(2000):
        text = "".join(line.format(n=n, long="xyz" * n) for n in range(45))
        for _ in range(rng.randrange(3)):
            at = rng.randrange(len(text))
            text = text[:at] + rng.choice(noise) + text[at + rng.randrange(3) :]
        block = Block(text.encode(), "test", Position(0, 7))
        if quick := dialect.quick_cells(block):
            careful = dialect.careful_cells(block)
            assert filled_rows(quick) == filled_rows(careful), text
            assert quick.rejects == careful.rejects
            taken += bool(quick.rejects)
    assert taken > 100


def filled_rows(cells):
    rows = [[cell.strip() for cell in row.values()] for row in cells.batch.to_pylist()]
    return [(cells.numbers[i], cells.raw(i), row) for i, row in enumerate(rows) if any(row)]
