"""The rules in plain Python, one key at a time, and seeded rows that give every kind of event."""

import json
import random
from datetime import datetime
from pathlib import Path

from resuming.jobs import EPOCH, row

ALERTS = {"temp": (12, 28), "temp_mean": (float("-inf"), 20.25)}
SILENT = 40
RULES = ["--alert", "temp=12:28", "--alert", "temp_mean=:20.25", "--silent", f"{SILENT}s"]


def eventful(count, seed=0, keys=6):
    """In time order, with ties. Sensors pause, lose their readings, and some stop for good."""
    chance, rows, second = random.Random(seed), [], 0
    away = dict.fromkeys(range(keys), 0)
    while len(rows) < count:
        second += chance.choice([0, 0, 1, 1, 2, 5])
        sensor = chance.randrange(keys)
        if chance.random() < 0.04:
            away[sensor] = second + chance.choice([30, 40, 60, 100])
        if second >= away[sensor] and not (sensor == 0 and len(rows) > count * 0.6):
            lost = chance.random() < 0.15 or (sensor == 1 and 0.3 < len(rows) / count < 0.6)
            # In quarters, so that a plain sum is exact.
            temp = None if lost else round(chance.gauss(20, 6) * 4) / 4
            rows.append(row(len(rows), second, f"s{sensor}", temp))
    return rows


def seconds(stamp):
    return datetime.fromisoformat(stamp).timestamp() - EPOCH


def expected_events(rows, alerts=ALERTS, after=1, silent=SILENT, end=None):
    """Sorted (key, seconds, event, column, value). `end` is how far time has come."""
    end = max(seconds(r["ts"]) for r in rows) if end is None else end
    events = []
    for key in {r["sensor"] for r in rows}:
        own = [(seconds(r["ts"]), r["temp"]) for r in rows if r["sensor"] == key]
        for column, (low, high) in alerts.items():
            events += [(key, t, e, column, x) for t, e, x in _alerts(own, column, low, high, after)]
        if silent:
            events += [(key, t, event, "", 0) for t, event in _silences(own, silent, end)]
    return sorted(events)


def _alerts(own, column, low, high, after):
    readings, outside, raised = [], [], False
    for time, temp in own:
        readings += [] if temp is None else [temp]
        value = temp if column == "temp" else sum(readings) / len(readings) if readings else None
        if value is not None:
            outside.append(not low <= value <= high)
            if outside[-after:] == [not raised] * after:
                raised = not raised
                yield time, "raised" if raised else "cleared", round(value, 9)


def _silences(own, silent, end):
    last = own[0][0]
    for time in (time for time, temp in own if temp is not None):
        if time - last > silent:
            yield from [(last + silent, "silent"), (time, "resumed")]
        last = time
    if end - last > silent:
        yield last + silent, "silent"


def plain(events):
    return sorted(
        (
            e["key"]["sensor"],
            seconds(e["time"]),
            e["event"],
            e.get("column", ""),
            round(e.get("value", 0), 9),
        )
        for e in events
    )


def sent(path="out.events.jsonl"):
    """The whole lines of an events file, which a running stream may be adding to."""
    text = Path(path).read_bytes() if Path(path).exists() else b""
    return [json.loads(line) for line in text.split(b"\n")[:-1]]
