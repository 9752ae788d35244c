"""Which rows are one series. The advice of each refusal is followed, and must part them all."""

import random
import re
import shlex

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ewabeam.errors import UsageError
from ewabeam_jobs.cli import main
from ewabeam_jobs.connectors.messages import Messages
from ewabeam_jobs.formats import limits
from ewabeam_jobs.formats.options import ReadOptions
from ewabeam_jobs.inference.checks import Checks
from ewabeam_jobs.reading.messages import survey_messages
from reading.tools import read

EPOCH = 1_710_000_000


def csv(header, rows):
    return header + "\n" + "".join(",".join(map(str, row)) + "\n" for row in rows)


def advised(path, **options):
    with pytest.raises(UsageError, match="several series") as refusal:
        read(path, value="v", **options)
    words = shlex.split(re.search("give (.*), or --no-key", str(refusal.value))[1])
    assert set(words[::2]) == {"--key"}
    return words[1::2]


def sensors(rng, names, count, clocks, apart):
    """Each sensor's rows, as time, name and reading."""
    for n, name in enumerate(names):
        time = EPOCH + (0 if clocks == "tied" else 7 * n + 1)
        for _ in range(count):
            yield time, name, round(rng.gauss(20 + apart * n, 1), 2)
            time += {"own": 60 + 13 * n, "random": round(rng.uniform(1, 99), 3)}.get(clocks, 60)


@pytest.mark.parametrize("count", [4, 100])
@pytest.mark.parametrize("clocks", ["tied", "offset", "own", "random"])
@pytest.mark.parametrize("order", ["time", "blocks", "newest first", "shuffled"])
@pytest.mark.parametrize(
    ("column", "names", "apart"),
    [
        ("entity_id", ["sensor.attic", "sensor.cellar"], 0),
        ("Station", [17, 88, 3], 0),
        ("Ort der Messung", ["Dach", "Keller", "Hof"], 400),
        ("src", ["n1", "n2"], 30),
        ("label", ["attic", "cellar"], 400),
    ],
)
def test_several_series_are_refused(save, count, clocks, order, column, names, apart):
    rng = random.Random(count)
    rows = [(*row, rng.choice(["ok", "warn"])) for row in sensors(rng, names, count, clocks, apart)]
    if order == "shuffled":
        rng.shuffle(rows)
    elif order != "blocks":
        rows.sort(key=lambda row: row[0], reverse=order == "newest first")
    assert advised(save(csv(f"ts,{column},v,status", rows))) == [column]


LABELS = {
    "status": lambda rng, n, v: ["ok", "warn"][n % 2],
    "quality": lambda rng, n, v: rng.choice("AAAB"),
    "zustand": lambda rng, n, v: rng.choice(["gut", "mäßig", "schlecht"]),
    "feel": lambda rng, n, v: "warm" if v > 20 else "chilly",
    "programme": lambda rng, n, v: ["wash", "spin"][n // 25 % 2],
    "batch_id": lambda rng, n, v: f"B{n // 40}",
    "id": lambda rng, n, v: n,
    "hint": lambda rng, n, v: "cleaned" if n % 50 == 7 else "",
    "wday": lambda rng, n, v: ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"][n % 7],
    "sensor": lambda rng, n, v: "only",
    "rssi": lambda rng, n, v: rng.randrange(-75, -70),
    "room": lambda rng, n, v: round(v),
    "motion_sensor": lambda rng, n, v: rng.randrange(2),
    "tag": lambda rng, n, v: rng.choice(["ok", "check"]),
    "label": lambda rng, n, v: "xyz"[n % 3],
    "millis": lambda rng, n, v: n % 10 * 100,
    "pump": lambda rng, n, v: rng.choice(["on", "off"]),
}


@pytest.mark.parametrize("count", [12, 500])
@pytest.mark.parametrize("clock", ["steady", "random", "ten a second", "none"])
@pytest.mark.parametrize("drifts", [False, True])
@pytest.mark.parametrize("column", LABELS)
def test_one_series_with_a_label_passes(save, count, clock, drifts, column):
    rng, rows, time, level = random.Random(count), [], EPOCH, 20
    for n in range(count):
        time += {"steady": 60, "random": rng.randrange(1, 99)}.get(clock, n % 10 == 0)
        level += rng.gauss(0, 0.3) * drifts
        v = round(level + rng.gauss(0, 0.1 if drifts else 1), 2)
        rows.append((time, v, LABELS[column](rng, n, v)))
    path = save(csv(f"ts,v,{column}", rows))
    assert read(path, value="v", no_time=clock == "none").notes() == []


def test_the_advice_parts_all_series_though_some_never_meet(save):
    blocks = [("rh", "lab", 0), ("t", "lab", 0), ("rh", "yard", 900), ("t", "yard", 900)]
    rows = [
        (n, EPOCH + at + t, t, *names) for n, (*names, at) in enumerate(blocks) for t in range(3)
    ]
    for header in ("_field,room", "what,whereabouts"):
        path = save(csv(f"table,ts,v,{header}", rows))
        key = advised(path)
        assert read(path, value="v", key=key).table.group_by(key).aggregate([]).num_rows == 4


def test_the_advice_rejects_no_row(save):
    rows = [(EPOCH + n, "Acme", ["", "A", "B"][n % 3], n) for n in range(30)]
    path = save(csv("ts,make,channel,v", rows))
    result = read(path, value="v", key=advised(path))
    assert (result.rejects, set(result["channel"])) == ([], {"", "A", "B"})


def test_an_empty_part_of_a_typed_key_is_a_value(tmp_path):
    table = pa.table({"k": ["a", "a", None], "channel": [1, None, 2], "v": [1, 2, 3]})
    pq.write_table(table, tmp_path / "a.parquet")
    result = read(tmp_path / "a.parquet", key=("k", "channel"))
    assert (result["k"], result["channel"]) == (["a", "a", ""], ["1", "", "2"])


@pytest.mark.parametrize(("column", "rare"), [("device", True), ("wo", False)])
def test_a_second_series_deep_in_a_large_file(tmp_path, monkeypatch, column, rare):
    monkeypatch.setattr(limits, "BATCH_ROWS", 5000)
    others = range(170_003, 170_006) if rare else range(100_000, 200_000)
    names = ["b" if n in others else "a" for n in range(200_000)]
    times = [EPOCH + (n if rare else 2 * (n % 100_000) + n // 100_000) for n in range(200_000)]
    pq.write_table(pa.table({"ts": times, column: names, "v": [1] * 200_000}), tmp_path / "a.pq")
    assert advised(tmp_path / "a.pq") == [column]


def test_keep_hides_no_series(save):
    rows = [(*row, "x") for row in sensors(random.Random(1), "ab", 5, "own", 0)]
    assert advised(save(csv("ts,device,v,note", rows)), keep="note") == ["device"]


def test_a_key_that_leaves_several_series_is_pointed_out(save):
    rows = [(EPOCH + t, site, what, t, "ok") for t in range(9) for site in "ns" for what in "xy"]
    path = save(csv("ts,site,what,v,status", rows))
    (note,) = read(path, key="site", value="v").notes()
    assert note.endswith("add --key what")
    assert read(path, key=("site", "what"), value="v").notes() == []


def test_a_series_in_each_file(save, tmp_path):
    rows = list(sensors(random.Random(1), "ab", 20, "own", 400))
    for name in "ab":
        save(csv("ts,v", [(t, v) for t, own, v in rows if own == name]), f"{name}.csv")
    with pytest.raises(UsageError, match="give --key-from-file"):
        read(tmp_path)


def test_a_series_for_each_topic():
    messages = Messages("home/+", [b"20", b"900"] * 2, range(4), [b"t", b"co2"] * 2, range(4))
    checks = Checks(layout := survey_messages(messages.payloads, ReadOptions()))
    checks.see(next(messages.pieces(layout)))
    with pytest.raises(UsageError, match="give --key-from-message"):
        checks.finish()


def test_a_second_series_in_a_later_run_is_refused(save, tmp_path, capsys):
    job = ["etl", tmp_path / "in", "-o", tmp_path / "out", "--state", tmp_path / "state"]
    save(csv("ts,sensor,v", [(EPOCH, "a", 20), (EPOCH + 1, "a", 21)]), "in/1.csv")
    assert main(job) == 0
    save(csv("ts,sensor,v", [(EPOCH + 2, "b", 900)]), "in/2.csv")
    assert main(job) == 2
    assert "give --key sensor" in capsys.readouterr().err
    assert pq.read_table(tmp_path / "out").num_rows == 2


def test_an_id_is_advised_before_a_unit_and_no_part_of_the_time(save):
    rows = [("2025-03-01", n // 2 + 1, "CK"[n % 2], "ab"[n % 2], n) for n in range(48)]
    assert advised(save(csv("date,HE,unit,entity_id,v", rows))) == ["entity_id"]


@pytest.mark.parametrize("count", [2, 50])
def test_series_that_follow_each_other_at_other_levels(save, count):
    rows = [
        (EPOCH + n, "ab"[n // count], 20 + 800 * (n // count) + n % 2) for n in range(2 * count)
    ]
    assert advised(save(csv("ts,what,v", rows))) == ["what"]


@pytest.mark.parametrize("key", [(), ("sensor",)])
def test_a_rows_own_id_is_no_key_though_rows_come_twice(save, key):
    rows = [(EPOCH + n // 4, "ab"[n % 2 * len(key)], f"r{n}", n % 5) for n in range(40)]
    assert read(save(csv("ts,sensor,id,v", rows * 2)), key=key, value="v").notes() == []


def test_a_changing_label_that_differs_at_a_few_ties_is_no_key(save):
    rng = random.Random(1)
    rows = [(EPOCH + n - (n in (9, 21)), rng.choice("xy") + "ab"[n % 2], 20) for n in range(40)]
    assert read(save(csv("ts,side,v", rows))).notes() == []


def test_a_label_that_changes_for_good_at_a_tie_is_no_key(save):
    rows = [(EPOCH + n - n // 10, "ab"[n // 10], 20 + n % 3) for n in range(20)]
    assert read(save(csv("ts,export,v", rows))).notes() == []
