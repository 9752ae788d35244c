"""`smooth` and the Beam transforms beside their peers, inside one process."""

import typing
from collections import UserDict
from functools import partial

import apache_beam as beam
import pandas as pd
import polars as pl
import pyarrow as pa

import ewabeam
from inputs import Readings
from measure import Run, assert_agree, race, run_call
from peers import polars_stats
from textbook import TextbookFn

COLUMNS = {"key": "sensor", "value": "temp", "time": "ts"}


def with_polars(frame):
    stats, means = polars_stats(pl, ["temp"], ())
    return frame.with_columns(**stats).with_columns(means)


def with_polars_streaming(frame):
    return with_polars(frame.lazy()).collect(engine="streaming")


def with_pandas(frame):
    groups = frame.groupby("sensor", sort=False).temp
    count = groups.cumcount() + 1
    ewa = groups.ewm(alpha=0.1, ignore_na=True).mean().droplevel(0)
    return frame.assign(temp_ewa=ewa, temp_mean=groups.cumsum() / count, temp_count=count)


def tables(kind, scale, repeats):
    table = Readings(int(10**7 * scale)).table()
    frames = {"Arrow": table, "pandas": table.to_pandas(), "Polars": pl.from_arrow(table)}
    ours = partial(ewabeam.smooth, frames[kind], **COLUMNS)
    peers = {
        "Polars": partial(with_polars, frames["Polars"]),
        "Polars, streaming": partial(with_polars_streaming, frames["Polars"]),
        "pandas": partial(with_pandas, frames["pandas"]),
    }
    _race_calls(f"`smooth`, {len(table):,} rows, {kind} table", ours, peers, repeats, 1)


def small_table(_, repeats):
    frame = Readings(1000, keys=10).table().to_pandas()
    ours, peers = partial(ewabeam.smooth, frame, **COLUMNS), {"pandas": partial(with_pandas, frame)}
    _race_calls("`smooth`, 1,000 rows, pandas table, warm", ours, peers, repeats, 200)


def _race_calls(work, ours, peers, repeats, times):
    def check():
        mine, theirs = ours(), next(iter(peers.values()))()
        for name in ("temp_ewa", "temp_mean", "temp_count"):
            assert_agree(mine[name], theirs[name], name)

    timed = {name: partial(run_call, peer, times) for name, peer in peers.items()}
    race(work, partial(run_call, ours, times), [timed], repeats, check)


class Reading(typing.NamedTuple):
    sensor: str
    temp: float


# The pipelines take their columns from here and leave their ewa here, so no file is timed.
# Not a dict, whose every item Beam would inspect for its type.
HELD = UserDict()
# With 10,000 keys the local runner spends minutes on the textbook's timers, which would flatter us.
BEAM_KEYS = 500


def _given(_, kind):
    """Single elements are made in the pipeline, as a source would make them."""
    if kind == "batches":
        yield from HELD["batches"]
        return
    for key, seconds, x in zip(*HELD["columns"], strict=True):
        yield beam.window.TimestampedValue(Reading(key, x) if kind == "rows" else (key, x), seconds)


def _keep(ewa, name):
    HELD[name].append(ewa)


def _pipeline(source, element_type, transform, ewa_of, name):
    HELD[name] = []
    with beam.Pipeline("FnApiRunner") as pipeline:
        elements = (
            pipeline | beam.Impulse() | beam.FlatMap(_given, source).with_output_types(element_type)
        )
        _ = elements | transform() | beam.Map(lambda result: _keep(ewa_of(result), name))


def transforms(kind, scale, repeats):
    rows = int(10**6 * scale)
    table = Readings(rows * 20 if kind == "batches" else rows, BEAM_KEYS).table()
    keys, micros, readings = table[:rows].columns
    seconds = micros.cast(pa.int64()).to_numpy() / 1e6
    HELD["columns"] = keys.to_pylist(), seconds.tolist(), readings.to_pylist()
    HELD["batches"] = table.to_batches(1 << 16)
    ours = {
        "pairs": (tuple[str, float], ewabeam.Smooth, lambda pair: pair[1].ewa),
        "rows": (Reading, partial(ewabeam.Smooth, key="sensor"), lambda row: row.temp_ewa),
        "batches": (
            pa.RecordBatch,
            partial(ewabeam.SmoothBatches, **COLUMNS),
            lambda b: b["temp_ewa"],
        ),
    }[kind]
    textbook = tuple[str, float], lambda: beam.ParDo(TextbookFn()), lambda pair: pair[1][0]

    def theirs():
        """Timed on `rows` elements and scaled, where ewabeam gets more."""
        return Run(
            run_call(partial(_pipeline, "pairs", *textbook, "theirs")).seconds * len(table) / rows
        )

    def check():
        _pipeline(kind, *ours, "ours")
        theirs()
        mine = pa.chunked_array(HELD["ours"])[:rows] if kind == "batches" else HELD["ours"]
        assert_agree(pd.Series(mine).sort_values(), sorted(HELD["theirs"]), "ewa")

    work = "`SmoothBatches`" if kind == "batches" else f"`Smooth` on {kind}"
    mine = partial(run_call, partial(_pipeline, kind, *ours, "ours"))
    race(f"{work}, {len(table):,} rows", mine, [{"a textbook DoFn": theirs}], repeats, check)


CASES = (
    {f"smooth-{kind.lower()}": partial(tables, kind) for kind in ("Arrow", "pandas", "Polars")}
    | {"smooth-small": small_table}
    | {f"beam-{kind}": partial(transforms, kind) for kind in ("pairs", "rows", "batches")}
)
