"""`ewabeam batch` beside its peers, as whole processes."""

import sys
from functools import partial
from pathlib import Path

import polars as pl

from inputs import FOLDER, Readings
from measure import assert_agree, race, run_process

EWABEAM = Path(sys.executable).with_name("ewabeam")
PEERS = [sys.executable, Path(__file__).with_name("peers.py")]
M = 10**6

# name: (the work, its input, ewabeam's flags, Polars' settings)
JOBS = {
    "ordered": ("Parquet, 10,000 keys, time order", {"rows": 100 * M}, [], []),
    "shuffled": (
        "shuffled, 700 keys",
        {"rows": 40 * M, "keys": 700, "order": "shuffled"},
        [],
        ["sort"],
    ),
    "400k-keys": ("400,000 keys", {"rows": 30 * M, "keys": 400_000}, [], []),
    "one-key": ("1 key", {"keys": 1}, [], ["one-key"]),
    "many-keys": ("1M keys", {"keys": M}, [], []),
    "by-key": ("sorted by key", {"order": "key"}, [], []),
    "many-files": ("2,000 files", {"files": 2000}, [], []),
    "halflife": ("time decay", {}, ["--halflife=30s", "--start=first"], ["halflife"]),
    "spread": ("`std` and `zscore`", {}, ["--stats=ewa,std,zscore"], ["spread"]),
    "values": ("8 values", {"values": 8}, [], []),
    "csv": ("CSV to CSV", {"rows": 15 * M, "form": "csv"}, [], []),
    "jsonl": ("JSON Lines to Parquet", {"form": "jsonl"}, [], ["timed"]),
    "skewed": ("300,000 skewed keys", {"rows": 33 * M, "keys": 300_000, "kind": "skewed"}, [], []),
    "integer": ("700 integer keys", {"rows": 33 * M, "keys": 700, "kind": "integer"}, [], []),
    "gaps": ("readings with gaps", {"rows": 33 * M, "keys": 90, "kind": "gaps"}, [], []),
    "unrounded": ("unrounded readings", {"decimals": None}, [], []),
    "small": ("small input", {"rows": M}, [], []),
}
# These also run beside what they cannot do without.
WITH_FLOORS = ("ordered", "one-key", "by-key", "many-files", "halflife", "values")
COLUMNS = ["--key=sensor", "--value=*"]


def readings_of(name, scale):
    shape = JOBS[name][1]
    return Readings(**shape | {"rows": int(shape.get("rows", 20 * M) * scale)})


def ours_on(readings, flags=(), cores=None):
    output = FOLDER / ("ours.csv" if readings.form == "csv" else "ours.parquet")
    command = [EWABEAM, "batch", readings.path(), *COLUMNS, *flags, "-o", output]
    if cores:
        command[:0] = ["taskset", "-c", ",".join(map(str, cores))]
    return partial(run_process, command, readings.path(), output), output


def _peer(name, readings, output, *settings):
    command = [*PEERS, name, readings.path(), output, *settings]
    return partial(run_process, command, readings.path(), output)


def _check(ours, mine, theirs):
    ours(keep=True)
    scan = pl.scan_csv if mine.suffix == ".csv" else pl.scan_parquet
    for name in scan(theirs).collect_schema().names()[2:]:
        assert_agree(*(scan(path).select(name).collect()[name] for path in (mine, theirs)), name)
    mine.unlink()
    theirs.unlink()


def against_polars(name, scale, repeats):
    """Polars at its fastest, which is uncompressed, and with output about as small as ours."""
    (work, _, flags, settings), readings = JOBS[name], readings_of(name, scale)
    ours, output = ours_on(readings, flags)
    theirs = output.with_stem("theirs")

    def polars(*choices):
        return _peer("polars", readings, theirs, *settings, *choices)

    keys = min(
        ["string", "categorical"], key=lambda keys: polars(keys, "uncompressed")(keep=True).seconds
    )
    rivals = [{f"Polars, {packing}": polars(keys, packing)} for packing in ("zstd", "uncompressed")]
    if readings.form == "csv":
        rivals = [{"Polars": polars(keys)}]
    if name in WITH_FLOORS:
        spare = output.with_stem("floor")
        rivals[:0] = [
            {"Arrow's reading and writing alone": _peer("io", readings, spare)},
            {"ewabeam without Beam": _peer("no-beam", readings, spare, *COLUMNS, *flags)},
        ]
    race(
        f"{readings.rows / M:g}M rows: {work}",
        ours,
        rivals,
        repeats,
        partial(_check, ours, output, theirs),
    )


def start_up(_, repeats):
    readings = Readings(1000)
    ours, output = ours_on(readings)
    theirs = output.with_stem("theirs")
    copy = _peer("beam-copy", readings, theirs)

    def check():
        ours(keep=True)
        copy(keep=True)
        assert pl.read_parquet(output, columns=["temp"]).equals(
            pl.read_parquet(theirs, columns=["temp"])
        )

    race("1,000 rows: Parquet", ours, [{"a Beam pipeline that copies": copy}], 3 * repeats, check)


CASES = {name: partial(against_polars, name) for name in JOBS} | {"startup": start_up}
