"""What shows only in a later file, or far into one."""

import json
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pyarrow.parquet as pq
import pytest

from ewabeam.core.columns import TIME
from ewabeam_jobs.cli import main
from ewabeam_jobs.formats.files import find_files
from ewabeam_jobs.reading.clock_changes import ClockChanges
from ewabeam_jobs.reading.pieces import pieces
from ewabeam_jobs.reading.reader import read_piece
from reading.tools import nanos, read

INSTANTS = [datetime(2025, 10, 25, 23, tzinfo=UTC) + timedelta(minutes=10 * n) for n in range(24)]
ZONE = "Europe/Berlin"


def wall_clock_csv(instants):
    rows = (f"{at.astimezone(ZoneInfo(ZONE)):%F %R},{at.hour}\n" for at in instants)
    return "ts,v\n" + "".join(rows)


@pytest.mark.parametrize("rows", [1, 3, 5, 6, 7, 12, 14])
def test_the_repeated_hour_across_files(save, tmp_path, rows):
    for start in range(0, len(INSTANTS), rows):
        save(wall_clock_csv(INSTANTS[start : start + rows]), f"{start:02}.csv")
    result = read(tmp_path, timezone=ZONE)
    assert result.times == list(map(nanos, INSTANTS))

    files, layout, times = find_files([tmp_path]), result.layout, []
    clock = ClockChanges(layout, lambda: files)
    for piece in (piece for file in reversed(files) for piece in pieces(file, layout)):
        times += [t for part in read_piece(piece, layout, clock) for t in part.batch[TIME].tolist()]
    assert sorted(times) == result.times


def test_the_repeated_hour_across_runs(save, tmp_path):
    flags = ["-o", tmp_path / "out", "--state", tmp_path / "state", "--timezone", ZONE]
    for start in range(0, len(INSTANTS), 6):
        save(wall_clock_csv(INSTANTS[start : start + 6]), f"in/{start:02}.csv")
        assert main(["etl", tmp_path / "in", *flags]) == 0
    assert sorted(map(nanos, pq.read_table(tmp_path / "out")["ts"].to_pylist())) == list(
        map(nanos, INSTANTS)
    )


def test_a_json_field_that_the_sample_missed_gets_its_column(save, tmp_path, small_blocks):
    records = [{"v": n} for n in range(3000)]
    records[1234] = {"v": 1234, "battery": {"volts": 2.5}}
    path = save("\n".join(map(json.dumps, records)), "a.jsonl")
    assert main(["batch", path, "--value", "v", "--strict", "-o", tmp_path / "a.parquet"]) == 0
    volts = [2.5 if n == 1234 else None for n in range(3000)]
    assert pq.read_table(tmp_path / "a.parquet")["battery.volts"].to_pylist() == volts
    assert read(path, value="battery.volts").values == volts


def test_only_a_later_file_leaves_out_its_last_fields(save, tmp_path):
    save("ts,v,note\n2024-01-01,1,a\n2024-01-02,2,\n", "a.csv")
    save("ts,v,note\n2024-02-01,3\n2024-02-02,4\n", "b.csv")
    assert read(tmp_path).values == [1, 2, 3, 4]


def test_a_rare_flag_in_files_without_a_header(save, tmp_path):
    save("2024-01-01,1,,W\n2024-01-02,2,,W\n", "a.csv")
    save("2024-02-01,3,T,W\n2024-02-02,4,,W\n", "b.csv")
    assert read(tmp_path)["column_3"] == ["", "", "T", ""]
