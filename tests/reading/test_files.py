import gzip
import json
import pickle
import random
import zipfile
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ewabeam.errors import DataError, UsageError
from ewabeam_jobs.cli import main
from ewabeam_jobs.formats import limits
from ewabeam_jobs.formats.files import find_files
from ewabeam_jobs.formats.layout import Layout
from ewabeam_jobs.formats.options import ReadOptions
from ewabeam_jobs.formats.parquet import ParquetTable
from ewabeam_jobs.formats.pieces import Stretch
from ewabeam_jobs.formats.rows import NoRows
from ewabeam_jobs.inference.roles import survey
from ewabeam_jobs.reading.pieces import pieces, text_end
from ewabeam_jobs.reading.reader import read_files, read_piece
from reading.tools import Result, nanos, read

TABLE = pa.table({"k": ["a", "b"] * 50, "v": [n / 2 for n in range(100)]})
CSV = "k,v\n" + "".join(f"{row['k']},{row['v']}\n" for row in TABLE.to_pylist())


def parquet(table, **options):
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, **options)
    return sink.getvalue().to_pybytes()


def arrow(table, new_writer):
    sink = pa.BufferOutputStream()
    with new_writer(sink, table.schema) as writer:
        writer.write_table(table, 30)
    return sink.getvalue().to_pybytes()


FILES = {
    "a.parquet": parquet(TABLE, row_group_size=7),
    "a.arrow": arrow(TABLE, pa.ipc.new_file),
    "a.arrows": arrow(TABLE, pa.ipc.new_stream),
    "a.csv": CSV.encode(),
    "a.csv.gz": gzip.compress(CSV.encode()),
    "a.jsonl": "".join(json.dumps(row) + "\n" for row in TABLE.to_pylist()).encode(),
}


@pytest.mark.parametrize("name", FILES)
def test_pieces_read_alone_give_the_whole_file(save, monkeypatch, name):
    monkeypatch.setattr(limits, "BLOCK_BYTES", 100)
    monkeypatch.setattr(limits, "BATCH_ROWS", 16)
    path = save(FILES[name], name)
    whole = read(path, key="k")
    assert whole.table.to_pydict() == TABLE.to_pydict()
    layout = pickle.loads(pickle.dumps(whole.layout))
    assert layout == whole.layout == Layout.from_json(layout.to_json())
    copies = pickle.loads(pickle.dumps(list(pieces(find_files([path])[0], layout))))
    assert len(copies) > 1 or name.endswith(("gz", "arrow", "arrows"))
    parts = [list(read_piece(piece, layout)) for piece in reversed(copies)]
    apart = Result(layout, [rows for part in reversed(parts) for rows in part])
    assert (apart.table.to_pydict(), apart.lines) == (TABLE.to_pydict(), whole.lines)


def test_all_formats_in_one_job(save, tmp_path):
    for name, data in FILES.items():
        save(data, name)
    assert read(tmp_path, key="k").table.to_pydict() == pa.concat_tables([TABLE] * 6).to_pydict()


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow", "a.csv.gz"])
@pytest.mark.parametrize("share", [0.05, 0.5, 0.95])
def test_a_cut_file_is_named(save, name, share):
    with pytest.raises(DataError, match=f"{name}.*damaged"):
        read(save(FILES[name][: int(len(FILES[name]) * share)], name))


@pytest.mark.parametrize("content", [b"", b"\n\n", b"ts,temp\n", parquet(TABLE.slice(0, 0))])
def test_files_without_rows_are_refused_alone_and_skipped_among_others(save, content):
    empty = save(content, "0.dat")
    with pytest.raises(NoRows, match=r"0\.dat"):
        read(empty)
    assert read(empty, save(CSV)).read == 100


def test_absent_input_is_named(tmp_path):
    for name, cause in [("a.csv", "No such file"), ("*.csv", "no input files"), ("", "no input")]:
        with pytest.raises(DataError, match=cause):
            read(tmp_path / name)


def test_folders_and_globs(save, tmp_path):
    wanted = [save("", name) for name in ["a [1].csv", "b.csv.1.gz", "c/d.CSV"]]
    for name in [
        ".a.csv",
        "_SUCCESS",
        "a.tmp",
        "a.part",
        "a.rejects.jsonl",
        "_x/a.csv",
        "README.md",
    ]:
        save("", name)
    for inputs in ([tmp_path], [tmp_path / "*", wanted[0]], [tmp_path / "c", *wanted[:2]]):
        assert [file.path for file in find_files(inputs)] == list(map(str, wanted))


def test_any_beam_file_system(save, tmp_path):
    from apache_beam.io.localfilesystem import LocalFileSystem

    class Mirror(LocalFileSystem):
        @classmethod
        def scheme(cls):
            return "mirror"

        def _list(self, prefix):
            folder = prefix.removeprefix("mirror://").rpartition("/")[0]
            for found in super()._list(folder):
                found.path = "mirror://" + found.path
                yield found

        def exists(self, path):
            return super().exists(path.removeprefix("mirror://"))

        def metadata(self, path):
            found = super().metadata(path.removeprefix("mirror://"))
            found.path = path
            return found

        def open(self, path, *args, **options):
            return super().open(path.removeprefix("mirror://"), *args, **options)

    for name in ("a.parquet", "a.csv.gz"):
        save(FILES[name], name)
    save("", "_SUCCESS")
    for url, rows in [("/*", 200), ("/", 200), ("/a.parquet", 100)]:
        assert read(f"mirror://{tmp_path}{url}", key="k").read == rows


def test_columns_may_differ_in_order_case_and_dialect(save):
    result = read(save("k,v\na,1\n", "1.csv"), save("Title\nV;K\n2;b\n", "2.csv"), key="k")
    assert result.table.to_pydict() == {"k": ["a", "b"], "v": [1, 2]}
    assert [(r.source[-5:], r.number) for r in map(result.parts[0].reject, (0, 1), "xy")] == [
        ("1.csv", 2),
        ("2.csv", 3),
    ]


def test_parquet_types_may_differ_between_files(save, tmp_path):
    for number in range(30):
        odd = number == 2
        columns = {"k": pa.array(["a"]).dictionary_encode() if odd else ["a"]}
        columns |= {"v": [Decimal("0.1")] if odd else [1], "n": [0.5] if odd else [2]}
        save(parquet(pa.table(columns | {"note": ["x" if odd else None]})), f"{number:02}.parquet")
    result = read(tmp_path, key="k", value="v")
    assert result.table.slice(1, 2).to_pylist() == [
        {"k": "a", "v": 1, "n": 2, "note": None},
        {"k": "a", "v": 0.1, "n": 0.5, "note": "x"},
    ]


def test_a_parquet_row_without_a_key_is_rejected_by_its_number(save):
    result = read(save(parquet(pa.table({"k": ["a", None, "a", "a"], "v": [1, 2, 3, 4]}))), key="k")
    assert result.values == [1, 3, 4]
    reject = json.loads(result.rejects[0].to_json())
    assert (reject["row"], json.loads(reject["raw"])) == (2, {"k": None, "v": 2})


def test_keys_from_names_of_files_and_folders(save, tmp_path):
    for name in ["site=n/pump.1.csv", "site=n/pump.1.csv.1", "site=s%20w/fan.csv"]:
        save("v\n1\n", name)
    result = read(tmp_path, key_from_file=True, key="site")
    assert (result["file"], result["site"]) == (["pump.1", "pump.1", "fan"], ["n", "n", "s w"])


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_appended_rows_are_read_from_a_position(save, pack):
    first = b'title\nv,note\n1,a\n2,"b\n'
    path = save(first)
    layout = read(path).layout
    end = text_end(find_files([path])[0], layout.options)
    assert end == (first.index(b"2,"), 3)
    file = find_files([save(pack(first + b'c"\nx,d\n3,e\n'))])[0]
    later = Result(layout, read_files([Stretch(file, end)], layout))
    assert (later.values, later.lines, later.rejected) == ([2, None, 3], [4, 6, 7], [6])


def test_several_series_need_a_key(save, small_blocks):
    rows = [(t, s, p) for s in ("n", "s") for p in ("no2", "pm") for t in range(500)]
    lines = "".join(f"{1710000000 + t},{t * 7 % 90},{s},{p},1.5\n" for t, s, p in rows)
    path = save("ts,wind,site,kind,v\n" + lines)
    with pytest.raises(UsageError, match="give --key site --key kind, or --no-key"):
        read(path, value="v")
    assert read(path, value="v", no_key=True).read == 2000


def test_repeated_times_of_one_series_are_fine(save):
    lines = "".join(f"{1710000000 + n // 2},{n * 7 % 90},ok,1.5\n" for n in range(200))
    assert read(save("ts,wind,status,v\n" + lines), value="v").read == 200


def workbook(path, sheets):
    """The least that makes an .xlsx file. Style 1 is a date."""

    def cell(value):
        if isinstance(value, bytes):
            return value.decode()
        if isinstance(value, str):
            return f'<c t="inlineStr"><is><t>{value}</t></is></c>'
        return f'<c s="{int(value > 40000)}"><v>{value}</v></c>'

    with zipfile.ZipFile(path, "w") as archive:
        listed = links = ""
        for n, (name, rows) in enumerate(sheets.items(), 1):
            cells = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows)
            archive.writestr(
                f"xl/s{n}.xml", f"<worksheet><sheetData>{cells}</sheetData></worksheet>"
            )
            listed += f'<sheet name="{name}" sheetId="{n}" r:id="r{n}"/>'
            links += f'<Relationship Id="r{n}" Type="{OFFICE}/worksheet" Target="s{n}.xml"/>'
        archive.writestr(
            "_rels/.rels",
            f'<Relationships><Relationship Id="r" Type="{OFFICE}/officeDocument" '
            'Target="xl/workbook.xml"/></Relationships>',
        )
        book = f'<workbook xmlns:r="{OFFICE}"><sheets>{listed}</sheets></workbook>'
        archive.writestr("xl/workbook.xml", book)
        archive.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{links}</Relationships>")
        styles = '<cellXfs><xf numFmtId="0"/><xf numFmtId="22"/></cellXfs>'
        archive.writestr("xl/styles.xml", f"<styleSheet>{styles}</styleSheet>")
    return path


OFFICE = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"


def test_workbooks(tmp_path, save):
    rows = [["Boiler"], ["ts", "id", "temp"], [45352, 7, 1.234], [45352.75, "007", 2]]
    result = read(workbook(tmp_path / "a.xlsx", {"Empty": [], "Log": rows}), key="id")
    assert result.times == [nanos("2024-03-01"), nanos("2024-03-01 18:00")]
    assert (result["id"], result.values, result.lines) == (["7", "007"], [1.234, 2], [3, 4])
    path = workbook(tmp_path / "b.xlsx", {"Notes": [["hello"]], "Log": rows})
    with pytest.raises(UsageError, match="'Notes', 'Log': give --sheet"):
        read(path)
    assert read(path, key="id", sheet="log").values == [1.234, 2]
    with pytest.raises(DataError, match=r"c\.xlsx"):
        read(save(path.read_bytes()[:200], "c.xlsx"))


def test_error_cells_and_stray_cells_in_a_workbook(tmp_path):
    rows = [["v"], [1], [b'<c t="e"><v>#DIV/0!</v></c>'], [2], [b'<c r="ALL90000" s="1"/>']]
    result = read(workbook(tmp_path / "a.xlsx", {"Log": rows}))
    assert (result.values, result.rejected) == ([1, None, 2], [3])
    rows[-1] = [b'<c r="ALL90000"><v>1</v></c>']
    with pytest.raises(DataError, match="row 90,000 and column 1,000"):
        read(workbook(tmp_path / "b.xlsx", {"Log": rows}))


def test_reading_ahead_stops_with_its_reader(save, small_blocks, monkeypatch):
    monkeypatch.setattr(limits, "BATCH_ROWS", 8)
    files = find_files([save(CSV)])
    opened = []
    layout = survey(files, ReadOptions())
    parts = read_files((opened.append(n) or files[0] for n in range(9000)), layout)
    next(parts)
    parts.close()
    assert len(opened) < 500


@pytest.mark.parametrize("flaw", ["none", "no key", "integers", "repeated hour", "many rows"])
def test_small_files_read_together_as_they_do_alone(save, monkeypatch, flaw):
    if flaw == "many rows":
        monkeypatch.setattr(limits, "BATCH_ROWS", 130)
    start = nanos("2024-10-27 01:00" if flaw == "repeated hour" else "2024-06-01") // 10**9
    for n in range(9):
        times = pa.array(range(start + 900 * n, start + 900 * (n + 1), 9), pa.timestamp("s"))
        table = TABLE.append_column("t", times)
        if n == 4 and flaw == "no key":
            table = table.set_column(0, "k", pa.array(["a", None] * 50))
        if n == 4 and flaw == "integers":
            table = table.set_column(1, "v", pa.array(range(100)))
        folder = save(parquet(table), f"in/site={n // 2}/pump{n}.parquet").parents[1]
    options = {"key": ("k", "site"), "key_from_file": True, "timezone": "Europe/Berlin"}
    together = read(folder, **options)
    alone = [read_files([file], together.layout) for file in find_files([folder])]
    alone = Result(together.layout, [rows for parts in alone for rows in parts])
    assert len(together.parts) < len(alone.parts) or flaw == "many rows"
    assert together.table.to_pylist() == alone.table.to_pylist()
    assert (together.rejects, together.lines) == (alone.rejects, alone.lines)
    assert (together.rejects, together["k"].count("")) == ([], 50 * (flaw == "no key"))
    assert [o.source for rows in together.parts for o in rows.origins] == [
        rows.source for rows in alone.parts
    ]


@pytest.mark.parametrize("last", ["\n", ""])
def test_a_file_of_several_large_blocks_loses_no_line(save, monkeypatch, last):
    monkeypatch.setattr(limits, "BLOCK_BYTES", limits.MIB + 1)
    notes = ["x" * (40_000 if n % 5000 < 30 else n % 7) for n in range(15_000)]
    result = read(save("v,note\n" + "\n".join(f"{n},{x}" for n, x in enumerate(notes)) + last))
    assert (result.values, result["note"]) == (list(range(15_000)), notes)
    assert result.lines == list(range(2, 15_002))


@pytest.mark.parametrize(("keys", "length"), [(20, 1000), (600, 1000), (9000, 8)])
def test_long_keys_are_not_spelled_out_for_each_row(save, keys, length):
    rng = random.Random(keys)
    names = [rng.randbytes(length // 2).hex() for _ in range(keys)]
    table = pa.table({"k": rng.choices(names, k=10_000)})
    (file,) = find_files([save(parquet(table), "a.parquet")])
    (cells,) = ParquetTable(file).cells(coded=["k"])
    assert cells.batch.nbytes < 1_000_000
    assert pa.types.is_dictionary(cells.batch["k"].type) == (length > 8)


def test_a_byte_order_mark_before_the_first_row_is_no_part_of_it(save):
    assert read(save("n,v\n\ufeffx,1\ny,2\n"))["n"] == ["x", "y"]


@pytest.mark.parametrize("shuffled", [False, True])
def test_an_ordered_dictionary_keeps_its_order_through_a_batch_job(tmp_path, shuffled):
    levels = pa.array(["low", "mid", "high"])
    level = pa.DictionaryArray.from_arrays(pa.array([2, 0, 2], pa.int8()), levels, ordered=True)
    times = pa.array([3, 1, 2] if shuffled else [1, 2, 3], pa.timestamp("s"))
    pq.write_table(pa.table({"ts": times, "v": [1.0, 2, 3], "level": level}), tmp_path / "a.pq")
    output = tmp_path / "out.parquet"
    assert main(["batch", str(tmp_path / "a.pq"), "--no-key", "-o", str(output)]) == 0
    written = pq.read_table(output)["level"].chunk(0)
    assert written.type.ordered
    assert written.dictionary.equals(levels)


def test_keep_finds_its_columns_in_parquet_whatever_their_case_and_depth(tmp_path):
    columns = {"V": [1.0, 2], "spare": [7, 8], "a.b": ["x", "y"], "ok": [1, 0]}
    pq.write_table(pa.table(columns | {"at": [{"site": "n"}, {"site": "s"}]}), tmp_path / "a.pq")
    flags = ["--value=v", "--no-time", "--key=at.site", "--keep=a.b", "--valid=ok=1:1"]
    assert main(["batch", str(tmp_path / "a.pq"), *flags, "-o", str(tmp_path / "o.parquet")]) == 0
    written = pq.read_table(tmp_path / "o.parquet")
    assert "spare" not in written.column_names
    assert written.select(["V", "a.b", "at.site"]).to_pydict() == {
        "V": [1, None],
        "a.b": ["x", "y"],
        "at.site": ["n", "s"],
    }
