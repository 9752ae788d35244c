import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ewabeam.errors import DataError, UsageError
from ewabeam_jobs.formats.files import find_files
from ewabeam_jobs.reading.reader import read_files
from reading.tools import Result, read


def table(cells, delimiter=";"):
    return f"k{delimiter}v\n" + "".join(f'a{delimiter}"{cell}"\n' for cell in cells)


def test_missing_markers_keep_their_row_and_are_no_rejects(save):
    cells = ["1", "", "NA", "n/a", "NaN", "NAN", "null", "#N/A", "?", "-200", "-200,0", "2,5"]
    result = read(save(table(cells)), value="v", missing=["?", "-200"])
    assert (result.values, result.rejects) == ([1, *[None] * 10, 2.5], [])


@pytest.mark.parametrize(
    "cell", ["?0.2", "#DIV/0!", "1,5", "1.2.3", "12 5", "10²", "½", "0x10", "1_000", "5%", "1,23"]
)
def test_an_unreadable_value_is_missing_and_listed(save, cell):
    result = read(save(table(["0.5", cell, "2.5"])), value="v")
    assert result.values == [0.5, None, 2.5]
    assert [(r.number, r.kept, cell in r.reason) for r in result.rejects] == [(3, True, True)]


@pytest.mark.parametrize(
    ("cells", "delimiter"),
    [(["1.234", "2.500"], ";"), (["1,234", "987"], ","), (["1.234", "987"], "\t")],
)
def test_a_mark_that_could_be_either_is_refused(save, cells, delimiter):
    path = save(table(cells, delimiter))
    with pytest.raises(UsageError, match="--decimal"):
        read(path)
    assert {read(path, decimal=mark).values[0] for mark in ".,"} == {1.234, 1234}


def test_three_decimals_are_plain_where_thousands_are_not_written_so(save):
    assert read(save(table(["1.234", "2.500"], ","))).values == [1.234, 2.5]
    assert read(save(table(["1.234", "2.500"], "\t"))).values == [1.234, 2.5]


def test_other_columns_settle_the_mark(save):
    assert read(save("a;v\n0.418;234.840\n"), value="v").values == [234.84]
    assert read(save("a;v\n0,418;234.840\n"), value="v").values == [234840]


@pytest.mark.parametrize(("late", "first"), [("0,5", 1234), ("0.5", 1.234)])
def test_a_late_row_settles_the_mark(save, small_blocks, late, first):
    result = read(save(table(["1.234"] * 2000 + [late] + ["7"] * 911)))
    assert (result.values[0], result.values[2000]) == (first, 0.5)


@pytest.mark.parametrize(("delimiter", "half"), [(",", "0.5"), (";", "0,5"), ("\t", "0,5")])
def test_a_fraction_after_many_whole_numbers(save, small_blocks, delimiter, half):
    result = read(save(table(["3"] * 2000 + [half] + ["4"] * 911, delimiter)))
    assert (result.values[1999:2002], result.rejects) == ([3, 0.5, 4], [])


def test_valid_range(save):
    result = read(save(table([1, 85, 86, -41, "NA"])), valid=["V=-40:85"])
    assert (result.values, result.rejected) == ([1, 85, None, None, None], [4, 5])
    assert read(save(table([1, -1])), valid=["v=0:"]).values == [1, None]


@pytest.mark.parametrize("text", ["v", "v=2:1", "=1:2", "v=a:b", "v=nan:1", "k=1:2"])
def test_a_wrong_valid_range_is_refused(save, text):
    with pytest.raises(UsageError, match="--valid"):
        read(save(table([1])), valid=[text])


def test_missing_and_valid_apply_to_typed_files(tmp_path):
    pq.write_table(pa.table({"v": pa.array([1, -99.9, 500], pa.float32())}), tmp_path / "a.pq")
    result = read(tmp_path / "a.pq", missing=["-99.9"], valid=["v=:100"])
    assert (result.values, result.rejected) == ([1, None, None], [3])


def test_a_bad_alpha_empties_its_reading(save):
    result = read(save("v,a\n1,0.5\n2,1.5\n3,\n,\n5,1\n,9\n"), value="v", alpha_column="A")
    assert (result.values, result.rejected) == ([1, None, None, 5, None], [3, 4])


def test_a_suspect_marker_is_pointed_out_and_kept(save):
    result = read(save(table([20.5, -200, 21.5, -200])))
    assert result.values == [20.5, -200, 21.5, -200]
    assert ["--missing -200" in note and "in 2 of" in note for note in result.notes()] == [True]
    assert read(save(table([20.5, -200])), missing=["-200"]).notes() == []
    assert read(save(table(range(1000)))).notes() == []


def test_a_column_that_is_mostly_not_numbers_fails(save):
    with pytest.raises(DataError, match=r"most of 'v' is not numbers.*12 kg"):
        read(save(table(["12 kg", "13 lb", "1"])), value="v")


def test_the_value_may_be_left_out_only_where_one_remains(save):
    path = save("ts,k,a,b\n2024-03-13,x,1,2\n")
    with pytest.raises(UsageError, match="give --value: 'a', 'b'"):
        read(path)
    assert read(path, value="*").layout.value == ("a", "b")
    assert read(path, key="a").layout.value == ("b",)
    with pytest.raises(UsageError, match="did you mean 'ts'"):
        read(path, time="tss")


def test_a_mark_that_no_earlier_row_showed_is_not_guessed_later(save):
    layout = read(save(table([1, 2]))).layout
    later = find_files([save(table(["0,5", "0.25", "1.234", "1,234", "1.234,5"]), "later.csv")])
    result = Result(layout, read_files(later, layout))
    assert (result.values, result.rejected) == ([0.5, 0.25, None, None, 1234.5], [4, 5])
