import json
import random

import pytest

from ewabeam.errors import DataError
from ewabeam_jobs.formats.blocks import START, Block
from ewabeam_jobs.formats.json import lines as json_lines
from reading.tools import nanos, read

RECORDS = [{"ts": f"2024-03-{day}", "id": 7, "temp": day + 0.5} for day in (13, 14, 15)]


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


FORMS = {
    "clean": lines(RECORDS),
    "windows": "\ufeff" + lines(RECORDS).replace("\n", "\r\n"),
    "cr": lines(RECORDS).replace("\n", "\r"),
    "blank and indented lines": lines(RECORDS).replace("\n", "\n\n  "),
    "commas after the objects": lines(RECORDS).replace("\n", ",\n"),
    "commas after the last fields": lines(RECORDS).replace("}", ", }"),
    "one array": json.dumps(RECORDS, indent=2),
    "numbers as text": lines({name: str(v) for name, v in r.items()} for r in RECORDS),
    "keys in any order": lines([RECORDS[0], dict(reversed(RECORDS[1].items())), RECORDS[2]]),
    "whole numbers as floats": lines(RECORDS).replace("7,", "7.0,"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_result(save, form):
    result = read(save(FORMS[form], "log.txt"), key="ID")
    assert (result.values, result["id"], result.rejects) == ([13.5, 14.5, 15.5], ["7"] * 3, [])
    assert result.times == [nanos(record["ts"]) for record in RECORDS]


def test_nested_fields_have_dotted_names_and_lists_keep_their_text(save):
    path = save(lines([{"at": {"site": "é"}, "m": {"t": 1}, "tags": [1, "x"], "ok": True}]))
    result = read(path, key="at.site", value="m.t")
    assert result.table.to_pylist() == [{"at.site": "é", "m.t": 1, "tags": '[1,"x"]', "ok": True}]


def test_names_match_whatever_their_case(save):
    path = save(lines([{"temp": 1, "t": 2, "T": 3, "at": None}, {"TEMP": 4, "at": {"x": 5}}]))
    columns = read(path, value="temp", no_time=True).table.to_pydict()
    assert columns == {"temp": [1, 4], "t": [2, None], "T": [3, None], "at.x": [None, 5]}


def test_bad_lines_are_rejected_one_by_one(save, small_blocks):
    good = [json.dumps({"k": "a", "v": n}) for n in range(400)]
    bad = ["null", "[1]", '{"k": "a", "v": ', '{"v": 1}', good[0] + good[1], '{"k": "a", "v": "x"}']
    result = read(save("\n".join(good[:200] + bad + good[200:])), key="k")
    assert result.values == [*range(200), None, *range(200, 400)]
    assert [(r.number, r.raw) for r in result.rejects] == list(enumerate(bad, 201))


def test_types_that_show_late(save, small_blocks):
    records = [{"v": 1, "other": 2, "id": 2**62}] * 3000
    records[1234] = {"v": 0.5, "other": 0.25, "id": 2**62 + 1}
    records[1235] = {"v": float("nan"), "other": "high", "id": 3, "new": 1}
    result = read(save(lines(records)), value="v", no_key=True)
    assert result.table.slice(1234, 2).to_pylist() == [
        {"v": 0.5, "other": 0.25, "id": 2**62 + 1},
        {"v": None, "other": None, "id": 3},
    ]
    assert [(r.number, r.kept) for r in result.rejects] == [(1236, True)]
    assert read(save(lines(records)), value="v", no_key=True, columns=["new"])["new"][1235] == "1"


def test_objects_spread_over_lines_are_refused(save):
    with pytest.raises(DataError, match="one JSON object a line"):
        read(save("".join(json.dumps(record, indent=1) + "\n" for record in RECORDS), "a.jsonl"))


def test_the_quick_parsers_agree_with_the_careful_one(monkeypatch):
    rng = random.Random(5)
    taken = set()
    for _ in range(1500):
        records = [
            {
                "k": rng.choice(["a", "", "é", "null", 'q"', "x: 1, y"][: rng.choice([4, 6])]),
                "in": {"v": rng.choice([1, -0.5, 1e-7, 3e15, None]), "ok": rng.random() < 0.5},
                "n": rng.choice([2**60, -3]),
            }
            for _ in range(3)
        ]
        text = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
        shape = json_lines.find_shape(text.encode().splitlines())
        if rng.random() < 0.6:
            at = rng.randrange(len(text))
            text = (
                text[:at] + rng.choice(['"', "\\", "\n", "e", "-", "x", "}", ""]) + text[at + 1 :]
            )
        block = Block(text.encode(), "test", START)
        careful = shape.careful_cells(block)
        for least in (0, 10**6):
            monkeypatch.setattr(json_lines, "_TEMPLATE_BYTES", least)
            with monkeypatch.context() as patch:
                if not least:
                    patch.setattr(json_lines, "_by_arrow", lambda *_: None)
                if quick := shape.quick_cells(block):
                    taken.add(least)
                    assert (
                        quick.batch.select(shape.names).to_pylist() == careful.batch.to_pylist()
                    ), text
    assert taken == {0, 10**6}
