"""The watermark and the folder's writer, under more histories than a cluster has time for."""

import copy
import random

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from ewabeam.beam.fold import cell_spans
from ewabeam.options import Options
from ewabeam.state.notes import Notes
from ewabeam_jobs.connectors.commit import Commit
from ewabeam_jobs.connectors.files import sink as folder_sink
from ewabeam_jobs.flink.stream_folder import StreamFolder
from ewabeam_jobs.flink.watermark import CELL, NOTHING, Watermark
from ewabeam_jobs.settings import Settings
from ewabeam_jobs.stopping import Stop

READERS = {
    "parquet": pd.read_parquet,
    "csv": pd.read_csv,
    "jsonl": lambda file: pd.read_json(file, lines=True),
}


@pytest.mark.parametrize("form", READERS)
@pytest.mark.parametrize("seed", range(3))
def test_replays_cut_at_other_places_leave_each_row_once(form, seed, tmp_path, monkeypatch):
    monkeypatch.setattr(folder_sink, "FULL_ROWS", 25)
    chance = random.Random(seed)
    settings = Settings("stream", ("in",), output=str(tmp_path / "out"), format=form)
    sink = folder_sink.FolderSink(settings, Stop())
    written, position = Notes(tmp_path / "writer", {}, shard=0), 0
    checkpoint = copy.deepcopy(written), position
    for _ in range(40):
        if chance.random() < 0.2:
            checkpoint = copy.deepcopy(written), position
        elif chance.random() < 0.25:
            written, position = copy.deepcopy(checkpoint)
        rows = range(position, position + chance.choice([0, 3, 10, 20]))
        sink.roll_back(written)
        with sink.draft(commit := Commit(written), Options.of(key="k", value="row")) as draft:
            if rows:
                draft.write(pa.record_batch({"k": ["a"] * len(rows), "row": rows}))
            draft.cut(0)
        commit.save()
        sink.publish(written)
        position = rows.stop
        parts = [READERS[form](file).row for file in sorted(tmp_path.glob("out/*"))]
        assert [row for part in parts for row in part] == list(range(position))
    assert 1 < len(parts) <= position // 25 + 1


def test_a_backlog_follows_its_slowest_partition():
    watermark = Watermark()
    watermark.see(0, 100 * CELL)
    watermark.follow_backlog([0, 1], wait=5 * CELL)
    assert watermark.at == NOTHING
    watermark.see(1, 40 * CELL)
    watermark.follow_backlog([0, 1], wait=5 * CELL)
    assert watermark.at == 35 * CELL
    watermark.follow_backlog([0], wait=5 * CELL)
    assert watermark.at == 95 * CELL


def test_the_clock_releases_old_rows_and_never_runs_ahead_of_them():
    watermark, seen = Watermark(), []
    # An empty topic, then rows from long ago for four seconds, then silence.
    newest = [NOTHING] * 4 + [CELL * n // 2 for n in (21, 23, 25, 27)] + [CELL * 27 // 2] * 100
    for second, stamp in enumerate(newest):
        watermark.follow_clock((10**9 + second) * CELL, stamp, wait=2 * CELL)
        seen.append(watermark.at)
    assert seen[:6] == [NOTHING] * 6
    assert [at / CELL for at in seen[6:10]] == [10.5, 11.5, 12.5, 14]
    assert seen[-1] == 14 * CELL


def test_a_backlog_shares_timers_but_a_stray_row_delays_no_other():
    assert list(cell_spans(np.array([7, 3, 3, -2]))) == [(-2, -2), (3, 3), (7, 7)]
    spans = list(cell_spans(np.append(np.arange(100_000), 10**9)))
    assert len(spans) <= 16 and spans[-1] == (10**9, 10**9) and spans[-2][1] == 99_999


def test_the_last_whole_snapshot_is_found_and_kept(tmp_path):
    (folder := StreamFolder(tmp_path)).create()
    assert folder.last_snapshot() is None

    def snapshot(run, name, whole=True):
        (run / name).mkdir(parents=True)
        (run / name / ("_metadata" if whole else "._metadata.inprogress")).touch()
        return run / name

    saved = snapshot(folder.new_run(None), "savepoint-a")
    for _ in range(10):  # runs that die before their first checkpoint
        run = folder.new_run(folder.last_snapshot())
    assert folder.last_snapshot() == saved and len(folder.runs()) == 2
    snapshot(run, "job/chk-9")
    tenth = snapshot(run, "job/chk-10")
    snapshot(run, "job/chk-11", whole=False)
    assert folder.last_snapshot() == tenth
    folder.new_run(tenth)
    assert tenth.exists() and not saved.exists()
