"""--long against pandas' melt, and the same bits from files, a pipe and a tree of devices."""

import json
import random
import uuid
from itertools import pairwise
from pathlib import Path

import pandas as pd
import pytest

from ewabeam_jobs.cli import main
from resuming.jobs import EPOCH, messages, rejects, rows_in
from resuming.threaded import threaded

LONG = ["--long", "--key", "device", "--time", "ts"]
SWITCH = {"ON": 1.0, "OFF": 0.0}


def devices(count, seed=0):
    """Thermometers and plugs, then switches too, and at last a kind with nested fields."""
    chance, records = random.Random(seed), []
    for number in range(count):
        reading = round(chance.gauss(20, 5), 2)
        kinds = {
            "hall": {"temperature": reading, "humidity": chance.randrange(99), "model": "TH-1"},
            "attic": {"Temperature": reading, "battery_low": chance.random() < 0.3},
            "plug": {"power": chance.randrange(900), "state": chance.choice([*SWITCH])},
            "switch": {"state": chance.choice([*SWITCH]), "action": "hold"},
            "meter": {"energy": {"today": reading}, "time_zone": None, "phases": [1, 2]},
        }
        device = chance.choice([*kinds][: 3 + 3 * number // count])
        records.append({"ts": EPOCH + number, "device": device, **kinds[device]})
    return records


def by_pandas(records):
    frame = pd.json_normalize(records).melt(["ts", "device"], var_name="field")
    numbers = [
        SWITCH.get(x) if type(x) is str else None if type(x) is list else x for x in frame.value
    ]
    frame = frame.assign(value=pd.Series(numbers, dtype=float)).dropna().sort_values("ts")
    series = frame.groupby(["device", "field"]).value
    frame["value_ewa"] = series.transform(lambda x: x.ewm(alpha=0.1).mean())
    frame["value_mean"] = series.transform(lambda x: x.expanding().mean())
    return frame.assign(value_count=series.cumcount() + 1)


def assert_as_in_pandas(rows, records):
    order = ["ts", "field"]
    found, expected = (f.sort_values(order) for f in (pd.DataFrame(rows), by_pandas(records)))
    found, expected = found.reset_index(drop=True), expected.reset_index(drop=True)
    pd.testing.assert_frame_equal(found, expected, check_like=True, check_dtype=False, rtol=1e-12)


def in_order(rows):
    return sorted(rows, key=lambda row: (row["ts"], row["field"]))


def write(path, records):
    with open(path, "ab") as file:
        file.write(b"\n".join([*messages(records), b""]))


def batch(*flags, output="out"):
    assert main(["batch", "in", "-o", output, *flags]) == 0
    return rows_in(output)


def cells(text, *flags, name="a.csv", column="value"):
    Path("in", name).write_text(text)
    return [(row["field"], row[column]) for row in batch(*LONG, *flags)]


@pytest.mark.parametrize("form", ["jsonl", "csv", "parquet"])
def test_a_batch_job_agrees_with_melt(form):
    records = devices(9000 if form == "jsonl" else 600)
    if form == "jsonl":
        write("in/a.jsonl", records)
    elif form == "csv":
        records = [{n.replace("Temp", "attic_temp"): x for n, x in r.items()} for r in records]
        pd.json_normalize(records).to_csv("in/a.csv")
    else:
        pd.DataFrame(records).drop(columns="time_zone").to_parquet("in/a.parquet")
    rows = batch(*LONG)
    assert list(rows[0])[:5] == ["device", "ts", "field", "value", "value_ewa"]
    if form == "csv":
        rows = [row | {"ts": row["ts"].timestamp()} for row in rows]
    assert_as_in_pandas(rows, records)
    assert rejects() == []


@pytest.mark.parametrize("seed", range(3))
def test_etl_takes_new_fields_and_late_rows_as_batch_does(seed):
    records, chance = devices(300, seed), random.Random(seed)
    cuts = [0, 1, *sorted(chance.sample(range(2, 300), 3)), 300]
    parts = [records[start:end] for start, end in pairwise(cuts)]
    parts[2:4] = parts[3], parts[2]
    for number, part in enumerate(parts):
        write(f"in/{number}.jsonl", part)
        assert main(["etl", "in", "-o", "live", "--state", "state", *LONG]) == 0
    assert in_order(rows_in("live")) == in_order(batch(*LONG))
    assert_as_in_pandas(rows_in("live"), records)


@pytest.mark.parametrize("history", [0, 50])
def test_a_pipe_alone_or_after_a_batch_job(history, monkeypatch):
    monkeypatch.setattr("ewabeam_jobs.connectors.stdio.source.SAMPLE_BYTES", 1000)
    monkeypatch.setattr("ewabeam_jobs.formats.limits.SAMPLE_BYTES", 1000)
    records = devices(300)
    if history:
        write("in/a.jsonl", records[:history])
        batch(*LONG, "--state", "state")
    for name, some in (("first", records[history:250]), ("second", records[250:])):
        write(name, some)
        with open(name) as piped:
            monkeypatch.setattr("sys.stdin", piped)
            assert main(["stream", "-", "-o", "out", "--state", "state", *LONG]) == 0
    assert_as_in_pandas(rows_in(), records)


def test_a_tree_of_devices_gains_kinds_with_no_restart(mosquitto):
    records, home = devices(300), uuid.uuid4().hex
    write("in/a.jsonl", records)
    expected = batch(*LONG, output="expected")
    with threaded(mosquitto.url(f"{home}/#"), columns=LONG) as stream:
        stream.until_said("subscribed to")
        mosquitto.publish(f"{home}/bridge", [b'{"state": "online"}', b"online"] * 60)
        stream.until_said("waiting for a row that fits")
        for end in (100, 200, 300):
            mosquitto.publish(f"{home}/devices", messages(records[end - 100 : end]))
            stream.until_rows(len(by_pandas(records[:end])))
    assert in_order(rows_in()) == in_order(expected)
    assert_as_in_pandas(rows_in(), records)
    assert len(rejects()) == 120


def test_bare_and_json_messages_by_topic_and_arrival(mosquitto):
    home = uuid.uuid4().hex
    sent = [
        ("switch", b"ON", {"value": 1}),
        ("hall", b'{"temperature": 20, "seen": "2024-01-01T00:00:00Z"}', {"temperature": 20}),
        ("attic", b"7.5", {"value": 7.5}),
        ("switch", b"off", {"value": 0.5}),
        ("plug", b'{"ENERGY": {"Power": 4}, "POWER": "ON"}', {"ENERGY.Power": 4, "POWER": 1}),
        ("attic", b"unavailable", {"value": 7.5}),
    ]
    with threaded(mosquitto.url(f"{home}/+"), columns=["--long", "--key-from-message"]) as stream:
        stream.until_said("subscribed to")
        for device, payload, _ in sent:
            mosquitto.publish(f"{home}/{device}", [payload])
        stream.until_rows(7)
    found = [(r["key"].removeprefix(f"{home}/"), r["field"], r["value_mean"]) for r in rows_in()]
    assert found == [(device, *pair) for device, _, means in sent for pair in means.items()]


TABLE = "ts,device,temp in,temp out [C],rh,quality\n1700000000,a,20,-50,40,Good\n"


@pytest.mark.parametrize(
    ("flags", "found"),
    [
        (["--value", "TEMP*"], [("temp in", 20), ("temp out [C]", -50)]),
        (["--value", "* [C]", "--value", "rh"], [("temp out [C]", -50), ("rh", 40)]),
        (["--valid", "temp*=-40:30"], [("temp in", 20), ("temp out [C]", None), ("rh", 40)]),
        (
            ["--valid", "rh=:30", "--missing", "20"],
            [("temp in", None), ("temp out [C]", -50), ("rh", None)],
        ),
        (["--value", "rh", "--valid", "temp in=:10"], [("rh", None)]),
        (["--value", "rh", "--valid", "quality=good"], [("rh", 40)]),
        (["--value", "rh", "--valid", "quality=OK"], [("rh", None)]),
        (["--keep", "rh", "--value", "*h", "--value", "* in"], [("temp in", 20)]),
    ],
)
def test_patterns_and_valid_go_by_field(flags, found):
    assert cells(TABLE, *flags) == found


def test_each_row_is_written_or_listed_once():
    lines = ["1,a,1,2", "2,a,,unavailable", "3,a,,", "soon,a,1,2", "5,a,1.2.3,-999", "6,a,3,4"]
    found = cells("\n".join(["ts,device,x,y", *lines, ""]))
    assert found == [("x", 1), ("y", 2), ("y", None), ("y", None), ("x", 3), ("y", 4)]
    listed = [(reject["line"], reject["reason"]) for reject in rejects()]
    causes = [(4, "none of its"), (5, "its time"), (6, "marker"), (6, "'x' is not a number")]
    assert [line for line, _ in listed] == [line for line, _ in causes]
    assert all(cause in reason for (_, cause), (_, reason) in zip(causes, listed, strict=True))


def test_meters_angles_and_weights():
    text = "ts,device,kwh_a,kwh_b,wind,n\n1700000000,a,0,5,350,1\n1700000010,a,20,10,30,3\n"
    rates = cells(text, "--counter", "kwh_*", column="value_rate")
    assert rates == [("kwh_a", None), ("kwh_b", None), ("kwh_a", 2), ("kwh_b", 0.5)]
    assert cells(text, "--angle", "wind", column="value_mean")[1] == ("wind", pytest.approx(10))
    weighted = cells(text, "--weight-column", "n", column="value_mean")
    assert weighted[3:] == [("kwh_a", 15), ("kwh_b", 8.75), ("wind", 110)]


def test_an_alert_watches_one_field_or_all():
    text = "ts,device,temp,power\n1700000000,a,20,500\n1700000010,a,60,5\n"
    cells(text, "--alert", "temp_mean=:30", "--alert", "power=10:", "--alert", "value=:100")
    events = [(e["event"], e["key"]["field"], e["column"]) for e in rejects("out.events.jsonl")]
    assert events == [
        ("raised", "power", "value"),
        ("raised", "temp", "temp_mean"),
        ("raised", "power", "power"),
        ("cleared", "power", "value"),
    ]


def test_an_alert_takes_a_pattern_or_a_field_to_come_and_has_metrics_for_its_own(capsys):
    text = "ts,device,temp_in,temp_out,power\n1700000000,a,20,50,500\n"
    rules = ["--alert", "TEMP*_ewa=:30", "--alert", "co2=:1", "--alert", "powar=:1"]
    cells(text, *rules, "--value", "*", "--value", "powar", "--metrics", "m.prom")
    assert "an alert waits for the field 'co2'" in capsys.readouterr().err
    assert [e["key"]["field"] for e in rejects("out.events.jsonl")] == ["temp_out"]
    assert [line for line in Path("m.prom").read_text().splitlines() if "_alert{" in line] == [
        'ewabeam_alert{column="TEMP*_ewa",device="a",field="temp_in"} 0.0',
        'ewabeam_alert{column="TEMP*_ewa",device="a",field="temp_out"} 1.0',
    ]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--value", "temp*", "--counter", "rh"], "one job for the counters"),
        (["--value", "*", "--angle", "rh"], "one job for the angles"),
        (["--value", "tmep*"], "no field that --value 'tmep*' matches"),
        (["--value", "quality"], "holds numbers or on/off"),
        (["--alert", "value_ewe=:1"], "did you mean 'value_ewa'"),
        (["--alert", "rh_std=:1"], "add std to --stats"),
        (["--alert", "tmep in_ewa=:1"], "did you mean 'temp in'"),
        (["--alert", "rh_drift=:1"], "check stats"),
        (["--value", "temp*", "--alert", "rh_ewa=:1"], "'rh', which --value leaves out"),
        (["--key", "field"], "needs no --long"),
    ],
)
def test_what_has_no_meaning_is_refused(flags, cause, capsys):
    Path("in/a.csv").write_text(TABLE.replace("\n1", ",field\n1").replace("Good", "Good,x"))
    assert main(["batch", "in", "-o", "out", *LONG, *flags]) == 2
    assert cause in capsys.readouterr().err


def test_a_state_takes_other_patterns_but_not_the_other_form(capsys):
    etl = ["etl", "in", "-o", "out", "--state", "state", *LONG[1:]]
    for number, flags in enumerate([["--long", "--value", "x"], ["--long"], ["--value", "x"]]):
        write("in/a.jsonl", [{"ts": EPOCH + number, "device": "a", "x": 1, "y": 2}])
        assert main([*etl, *flags]) == (0 if "--long" in flags else 1)
    assert [(row["field"], row["value_count"]) for row in rows_in()] == [
        ("x", 1),
        ("x", 2),
        ("y", 1),
    ]
    assert "other options" in capsys.readouterr().err


def test_several_series_still_need_a_key(capsys):
    rows = [{"ts": EPOCH + n // 2, "room": "ab"[n % 2], "x": n / 7, "y": 2} for n in range(60)]
    Path("in/a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    assert main(["batch", "in", "-o", "out", "--long"]) == 2
    assert "--key room" in capsys.readouterr().err
    assert main(["batch", "in", "-o", "out", "--long", "--key", "room"]) == 0
    assert main(["stream", "mqtt://127.0.0.1:1/home/+", "--long", "--state", "state"]) == 2
    assert "give --key-from-message" in capsys.readouterr().err


@pytest.mark.parametrize("form", ["parquet", "csv"])
@pytest.mark.parametrize("change", [["--beta", "0.5"], ["--value", "*"]])
def test_a_rebuild_equals_a_batch_job(form, change):
    records, flags = (
        devices(200),
        [*LONG, "--format", form, "--value", "*e*", "--valid", "power=:500"],
    )
    etl = ["etl", "in", "-o", "live", "--state", "state", *flags]
    write("in/a.jsonl", records[:150])
    assert main(etl) == 0
    if "--beta" in change:
        Path("in/a.jsonl").rename("a.jsonl")  # the output alone must do
    write("in/b.jsonl", records[150:])
    assert main([*etl, *change, "--on-change", "rebuild"]) == 0
    if "--beta" in change:
        Path("a.jsonl").rename("in/a.jsonl")
    assert in_order(rows_in("live")) == in_order(batch(*flags, *change))


def test_an_overlapping_export_counts_once():
    records = devices(200)
    write("in/a.jsonl", records[:120])
    write("in/b.jsonl", records[60:])
    assert_as_in_pandas(batch(*LONG), records)


@pytest.mark.parametrize("seed", range(4))
def test_no_split_changes_which_cells_are_readings(seed):
    chance = random.Random(seed)
    names = ["a", "A", "b.c", "value", "field", "Device", "ü", "__time__", "x y"]
    kinds = [1, 2.5, -999, 10**18, True, None, "3", "on", "1,5", "x", "", [1], {"c": 4}, {}, "NaN"]
    records = [
        {"ts": EPOCH + number, "device": "d", "n": number}
        | {name: chance.choice(kinds) for name in chance.sample(names, 2 * (number > 0))}
        for number in range(60)
    ]
    for start in [0, *range(1, 60, 6)]:
        write("in/a.jsonl", records[start : start + 6 if start else 1])
        assert main(["etl", "in", "-o", "live", "--state", "state", *LONG, "--decimal", "."]) == 0
    assert in_order(rows_in("live")) == in_order(batch(*LONG, "--decimal", "."))
