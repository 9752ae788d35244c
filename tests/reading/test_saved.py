"""What a state holds about its input keeps its meaning."""

import gzip
import json
from pathlib import Path

import pytest

from ewabeam_jobs.formats.blocks import Position
from ewabeam_jobs.formats.containers import container_of, open_text
from ewabeam_jobs.formats.files import find_files
from ewabeam_jobs.formats.layout import Layout
from ewabeam_jobs.formats.options import ReadOptions
from ewabeam_jobs.reading.pieces import text_end
from ewabeam_jobs.reading.reader import read_files
from reading.tools import Result, nanos, read

SAVED = Path(__file__).with_name("saved_layouts.jsonl").read_text().splitlines()


def holds(whole, part):
    if isinstance(part, dict):
        return all(holds(whole[name], item) for name, item in part.items())
    return whole == part


@pytest.mark.parametrize("text", SAVED, ids=["csv", "json"])
def test_a_layout_is_saved_under_the_names_of_the_first_release(text):
    assert holds(json.loads(Layout.from_json(text).to_json()), json.loads(text))


def test_a_layout_of_the_first_release_reads_on(save):
    layout = Layout.from_json(SAVED[0])
    path = save("Log\nts;id;v\n1.4.2024 10:00;a;2,5\n1.4.2024 11:00;a;-1\n")
    result = Result(layout, read_files(find_files([path]), layout))
    assert (result.values, result.times[0]) == ([2.5, None], nanos("2024-04-01 08:00"))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("encoding", "counted_in"),
    [("cp1252", "cp1252"), ("utf-8-sig", "utf-8-sig"), ("utf-16", "utf-8"), ("utf-16-be", "utf-8")],
)
def test_positions_count_the_file_s_own_bytes_unless_it_is_utf16(save, pack, encoding, counted_in):
    text = "k,v\n" + "süd,1\n" * 2000
    options = ReadOptions(encoding=encoding if encoding in ("cp1252", "utf-16-be") else None)
    (file,) = find_files([save(pack(text.encode(encoding)))])
    counted = text.encode(counted_in)
    assert text_end(file, options) == Position(len(counted), 2001)
    with open_text(file.path, container_of(file.path, options), options) as stream:
        assert [stream.read(1001), stream.read(10**5)] == [counted[:1001], counted[1001:]]


def test_a_json_array_is_decoded_once(save):
    path = save('[{"k": "süd", "v": 1}]', "a.json", "cp1252")
    assert read(path, encoding="cp1252")["k"] == ["süd"]
