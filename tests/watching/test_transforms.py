"""`alert`, `silent` and `expire` in the Beam transforms, bounded and by a stream's watermark."""

import random
from itertools import chain
from operator import itemgetter
from pathlib import Path

import apache_beam as beam
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from apache_beam.testing.test_stream import TestStream as Stream
from apache_beam.transforms.window import FixedWindows, TimestampedValue
from apache_beam.yaml.yaml_transform import YamlTransform

from ewabeam import Smooth, SmoothBatches, UsageError
from ewabeam.beam import bucket, watch, yaml
from ewabeam_jobs.cli import main
from in_process import run
from resuming.jobs import COLUMNS, EPOCH, append
from watching.plain import RULES, SILENT, eventful, expected_events, plain, seconds, sent

KEYWORDS = {"alert": ["temp=12:28", "temp_mean=:20.25"], "silent": f"{SILENT}s"}
NAMES = {"key": "sensor", "value": "temp", "order": "n"}


def numbered(rows):
    return [r | {"n": n} for n, r in enumerate(rows)]


def as_plain(events):
    return sorted(
        (e.key["sensor"], float(e.time) - EPOCH, e.event, e.column or "", round(e.value or 0, 9))
        for e in events
    )


def stream_of(*steps):
    """A number moves the watermark; a list adds (element, seconds) pairs."""
    stream = Stream()
    for step in steps:
        if isinstance(step, list):
            stream.add_elements([TimestampedValue(*pair) for pair in step])
        else:
            stream.advance_watermark_to(step)
    return stream.advance_watermark_to_infinity()


@pytest.mark.parametrize(("seed", "buckets"), [(0, 1), (1, 4)])
def test_a_bounded_input_gives_the_events_of_the_plain_rules(seed, buckets):
    rows = numbered(eventful(400, seed))
    shuffled = random.Random(seed).sample(rows, len(rows))
    options = NAMES | KEYWORDS | {"time": "ts", "buckets": buckets, "alert_after": 2}
    _, events, _ = run(lambda p: p | beam.Create(shuffled) | Smooth(**options))
    assert as_plain(events) == expected_events(rows, after=2)
    table = pa.Table.from_pylist(shuffled)
    smooth = SmoothBatches(**options).with_rejects()
    _, rejects, events, _ = run(lambda p: p | beam.Create([table]) | smooth)
    assert as_plain(events) == expected_events(rows, after=2) and not rejects


@pytest.mark.parametrize("seed", range(2))
def test_a_stream_gives_them_too(seed):
    chance, rows = random.Random(seed), numbered(eventful(200, seed))
    steps, start = {}, 0
    while some := rows[start : (start := start + chance.choice([1, 3, 40]))]:
        pairs = [(r, EPOCH + seconds(r["ts"])) for r in some]
        steps.setdefault(pairs[0][1], []).extend(chance.sample(pairs, len(pairs)))
    stream, smooth = stream_of(*chain(*steps.items())), Smooth(**NAMES, **KEYWORDS, buckets=2)
    _, events, _ = run(lambda p: p | stream | smooth, streaming=True)
    assert as_plain(events) == expected_events(rows, end=float("inf"))


def test_alert_states_come_back_from_the_changes_that_releases_saved(monkeypatch):
    """Among many quiet keys only changes are saved, and now and then the worker is a new one."""
    chance, take, rows = random.Random(0), bucket.Shelf.take, eventful(100)
    rows = numbered([rows[0] | {"sensor": f"quiet{n}"} for n in range(500)] + rows)
    monkeypatch.setattr(
        bucket.Shelf, "take", lambda *a: take(*a) if chance.random() < 0.8 else None
    )
    steps = {}
    for row in rows:
        steps.setdefault(time := EPOCH + seconds(row["ts"]), []).append((row, time))
    stream = stream_of(*chain(*steps.items()))
    _, events, _ = run(lambda p: p | stream | Smooth(**NAMES, **KEYWORDS), streaming=True)
    assert as_plain(events) == expected_events(rows, end=float("inf"))


def test_an_event_falls_into_the_window_of_its_time():
    def build(pipeline):
        stream = stream_of([(("a", 99), 1)], *range(1, 30))
        events = (pipeline | stream | Smooth(alert="value=:80", silent="20s")).events
        windowed = events | beam.WindowInto(FixedWindows(10)) | beam.GroupBy("event")
        return windowed | beam.Map(lambda group, w=beam.DoFn.WindowParam: (group[0], w.start))

    assert sorted(run(build, streaming=True)[0]) == [("raised", 0), ("silent", 20)]


def test_silent_fires_with_no_new_element():
    """The key's next element is late for the watermark, so only a timer can have found silence."""
    stream = stream_of([(("a", 1), 0), (("b", 1), 0)], 10, [(("b", 1), 10)], 11, [(("a", 1), 5)])
    _, events, _ = run(lambda p: p | stream | Smooth(silent="10s"), streaming=True)
    assert sorted((e.key["key"], e.event, float(e.time)) for e in events) == [
        ("a", "resumed", 5),
        ("a", "silent", 10),
        ("a", "silent", 15),
        ("b", "silent", 20),
    ]


def test_expire_bounds_the_state_of_keys_that_keep_changing(monkeypatch):
    sizes, drop = [], watch._Bucket.drop_expired

    def measured(bucket, now):
        drop(bucket, now)
        sizes.append(max(len(bucket.series), len(bucket.table.known())))

    monkeypatch.setattr(watch._Bucket, "drop_expired", measured)
    steps = [step for n in range(60) for step in (n, [((f"k{n}", 1), n)])]
    results, _ = run(lambda p: p | stream_of(*steps) | Smooth(expire="8s"), streaming=True)
    assert (len(results), max(sizes), sizes[-1]) == (60, 10, 0)


@pytest.mark.parametrize("way", ["bounded", "backlog", "live"])
def test_a_key_starts_afresh_after_a_longer_gap_however_the_rows_come(way):
    pairs = [(("a", 99), second) for second in (0, 10, 21, 31, 100)]
    steps = [s for pair in pairs for s in (pair[1], [pair])] if way == "live" else [pairs]

    def build(pipeline):
        if way == "bounded":
            elements = pipeline | beam.Create(pairs) | beam.MapTuple(TimestampedValue)
        else:
            elements = pipeline | stream_of(*steps)
        return elements | Smooth(expire="10s", silent="10s", alert="value=:80")

    results, events, _ = run(build, streaming=way != "bounded")
    assert [r.count for _, r in sorted(results, key=lambda r: r[1].time)] == [1, 2, 1, 2, 1]
    assert sorted((float(e.time), e.event) for e in events if e.time <= 100) == [
        (0, "raised"),
        (20, "silent"),
        (21, "raised"),
        (41, "silent"),
        (100, "raised"),
    ]


def test_a_batch_job_hands_its_alerts_and_its_quiet_keys_over():
    rows = numbered(eventful(400))
    append("in/a.csv", eventful(400)[:245])
    assert main(["batch", "in", "-o", "out", "--state", "state", *COLUMNS, *RULES]) == 0
    smooth = Smooth(**NAMES, **KEYWORDS, time="ts", initial_state="state", buckets=2)
    _, events, _ = run(lambda p: p | beam.Create(rows[245:]) | smooth)
    assert sorted(plain(sent()) + as_plain(events)) == expected_events(rows)


def test_an_expired_key_is_not_seeded_again():
    Path("in/a.csv").write_text("ts,sensor,temp\n2025-01-01,a,1\n2025-01-01,b,1\n")
    assert main(["batch", "in", "-o", "out", "--state", "state", *COLUMNS]) == 0
    rows = [{"ts": f"2025-01-0{day}", "sensor": key, "temp": 2} for key, day in ("a2", "b9")]
    smooth = Smooth(key="sensor", value="temp", time="ts", initial_state="state", expire="3d")
    results, _ = run(lambda p: p | beam.Create(rows) | smooth)
    assert {r["sensor"]: r["temp_count"] for r in results} == {"a": 2, "b": 1}


def test_keys_stay_text():
    pairs = [(((7, "a/b"), 99), 0)]
    _, [event], _ = run(
        lambda p: p | beam.Create(pairs) | beam.MapTuple(TimestampedValue) | Smooth(alert="ewa=:9")
    )
    assert (event.key, event.column, event.value) == ({"key": "7", "key2": "a/b"}, "ewa", 99)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alert": "temp_ewma=:1"}, "did you mean 'temp_ewa'"),
        ({"alert": "temp=2:1"}, "empty range"),
        ({"expire": "0s"}, "every key"),
        ({"expire": "1s", "silent": "1h"}, "shorter than silent"),
    ],
)
def test_bad_rules_are_refused_as_the_pipeline_is_built(options, message):
    with pytest.raises(UsageError, match=message):
        beam.Pipeline() | beam.Create([{}]) | Smooth(value="temp", **options)


def test_plain_numbers_are_not_taken_for_times():
    rows = [{"t": 0, "x": 1}, {"t": 99, "x": 1}]
    with pytest.raises(Exception, match="for silent, say what they count"):
        run(lambda p: p | beam.Create(rows) | Smooth(value="x", time="t", silent="1s"))
    smooth = Smooth(value="x", time="t", silent="1s", time_unit="s")
    _, events, _ = run(lambda p: p | beam.Create(rows) | smooth)
    assert [(e.event, e.time, e.key) for e in events] == [("silent", 1, {}), ("resumed", 99, {})]


def test_beam_yaml_has_the_events_as_an_output():
    pipeline = """
    type: composite
    transforms:
      - type: Create
        config:
          elements:
            - {sensor: a, ts: "2025-03-01T00:00:00Z", temp: 40.0}
            - {sensor: a, ts: "2025-03-01T01:00:00Z", temp: 99.0}
      - type: Smooth
        input: Create
        config: {key: sensor, time: ts, value: temp, alert: "temp=:80", silent: 10min, expire: 1d}
      - {type: WriteToParquet, input: Smooth.events, config: {path: events}}
    output: {rows: Smooth.output, events: Smooth.events}
    """
    transform = YamlTransform(pipeline, {"Smooth": yaml.Smooth})
    rows, events, _ = run(lambda p: itemgetter("rows", "events")(p | transform))
    assert len(rows) == 2 and sorted(e.event for e in events) == ["raised", "resumed", "silent"]
    written = pq.read_table(list(Path().glob("events-*")))
    assert written["key"].to_pylist() == [[("sensor", "a")]] * 3
