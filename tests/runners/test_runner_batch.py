"""`ewabeam batch` on a runner gives what the local job gives."""

import gzip
import json
import os
import random
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from ewabeam.state.store import load_series, records_of
from ewabeam_jobs.cli import main
from ewabeam_jobs.flink import batch as on_cluster
from ewabeam_jobs.flink import batch_steps
from reference import random_table
from runners.tools import FLAGS, read
from servers.process import free_port


@pytest.fixture
def on_flink(flink):
    return ["--runner", "flink", "--", *flink.beam_args]


@pytest.fixture
def on_prism(prism):
    return ["--runner", "PrismRunner", "--", *prism.beam_args]


def write_untidy_files():
    """Out of order, with ties across files, unreadable cells and broken lines."""
    chance = random.Random(1)
    Path("in").mkdir()
    for name in "abc":
        lines = ["ts,sensor,temp"]
        for _ in range(700):
            temp = "?0.2" if chance.random() < 0.01 else repr(chance.gauss(20, 5))
            time = f"2025-01-01T00:{chance.randrange(60):02}:00Z"
            lines.append(
                "cut" if chance.random() < 0.01 else f"{time},s{chance.randrange(9)},{temp}"
            )
        Path("in", f"{name}.csv").write_text("\n".join(lines) + "\n")


def both(capsys, runner, *flags, suffix=".csv"):
    """Runs the job locally and on the runner, and returns what each said."""
    said = []
    for name, where in (("local", []), ("runner", runner)):
        outputs = ["-o", name + suffix, "--rejects", "rejects", "--state", f"{name}-state"]
        assert main(["batch", *flags, *outputs, *where]) == 0
        rejects = Path("rejects").read_text() if Path("rejects").exists() else ""
        series = dict(records_of(load_series(f"{name}-state")))
        said.append((capsys.readouterr().err, rejects, series))
    assert said[1] == said[0]
    return said[0]


@pytest.mark.parametrize("runner", ["on_flink", "on_prism"])
def test_output_rejects_summary_and_state_are_the_local_ones(runner, request, capsys, monkeypatch):
    monkeypatch.setattr(on_cluster, "BUCKET_BYTES", 30_000)
    write_untidy_files()
    averages = ["--stats", "ewa,std,mean,count", "--beta", "0.9", "--halflife", "10min"]
    said, rejects, series = both(capsys, request.getfixturevalue(runner), "in", *FLAGS, *averages)
    assert Path("runner.csv").read_bytes() == Path("local.csv").read_bytes()
    assert "2,100 rows read" in said and len(rejects.splitlines()) > 20 and len(series) == 9
    assert not [name for name in os.listdir() if name.startswith(".")]


@pytest.mark.parametrize("runner", ["on_flink", "on_prism"])
def test_copies_and_overlaps_count_once(runner, request, capsys, monkeypatch):
    """Only one key shows the overlap, so the other buckets must learn of it."""
    monkeypatch.setattr(on_cluster, "BUCKET_BYTES", 3_000)
    sensors = ["steady" if n % 10 == 0 else f"s{n}" for n in range(150)]
    rows = [f"{1_700_000_000 + n},{sensor},{n / 7}\n" for n, sensor in enumerate(sensors)]
    Path("in").mkdir()
    for name, some in (("a.csv", rows[:100]), ("a.csv.bak", rows[:100]), ("b.csv", rows[50:])):
        Path("in", name).write_text("ts,sensor,temp\n" + "".join(some))
    where = request.getfixturevalue(runner)
    said, _, _ = both(capsys, where, "in", *FLAGS)
    assert "300 rows read, 150 written" in said and "150 duplicates" in said
    assert Path("runner.csv").read_bytes() == Path("local.csv").read_bytes()
    Path("in/b.csv").write_text("ts,sensor,temp\n" + "".join(rows[50:]).replace(",11.0", ",1.0"))
    assert main(["batch", "in", *FLAGS, "-o", "other.csv", *where]) == 1
    assert "in/a.csv and in/b.csv have other readings" in capsys.readouterr().err


def test_a_folder_is_written_by_the_task_managers(flink, on_flink, capsys):
    pq.write_table(random_table(0, rows=600_000, keys=500), "in.parquet", row_group_size=50_000)
    both(capsys, on_flink, "in.parquet", *FLAGS, suffix="")
    assert read("runner") == read("local")
    assert len(list(Path("runner").glob("part-*"))) > 2
    job = flink.jobs()[0]["jid"]
    vertices = flink.master.call(f"/jobs/{job}")["vertices"]
    (fold,) = (vertex for vertex in vertices if "Fold" in vertex["name"])
    # Grouped by piece, so that no bundle grows with the input.
    assert any("GroupReduce" in v["name"] and "Read" in v["name"] for v in vertices)
    subtasks = flink.master.call(f"/jobs/{job}/vertices/{fold['id']}")["subtasks"]
    assert (
        len({task["taskmanager-id"] for task in subtasks if task["metrics"]["read-records"]}) == 2
    )


def test_a_workers_error_is_one_line_and_leaves_no_output(on_flink, capsys):
    Path("in.csv").write_text("ts,sensor,temp\n1,a,1\n2,a,oops\n3,a,2\n4,a,3\n")
    flags = ["batch", "in.csv", *FLAGS, "--time", "ts", "--strict", "--quiet", "-o", "out"]
    assert main(flags) == 1
    local = capsys.readouterr().err
    assert main([*flags, *on_flink]) == 1
    assert capsys.readouterr().err == local
    assert "in.csv, line 3" in local and os.listdir() == ["in.csv"]


@pytest.mark.parametrize("flags", [["--no-time"], ["--duplicates", "first"]])
def test_source_order_decides_across_files(on_prism, capsys, flags):
    write_untidy_files()
    both(capsys, on_prism, "in", *FLAGS, *flags)
    assert Path("runner.csv").read_bytes() == Path("local.csv").read_bytes()


def test_a_large_compressed_file_is_read_in_pieces(on_prism, capsys, monkeypatch):
    monkeypatch.setattr(batch_steps, "PACKED_PIECE_BYTES", 4000)
    monkeypatch.setattr(batch_steps, "BUNDLE_BYTES", 15_000)
    write_untidy_files()
    Path("a.csv.gz").write_bytes(gzip.compress(Path("in/a.csv").read_bytes()))
    both(capsys, on_prism, "a.csv.gz", *FLAGS)
    assert Path("runner.csv").read_bytes() == Path("local.csv").read_bytes()


def test_a_piece_that_would_hang_flink_is_refused(on_prism, capsys, monkeypatch):
    monkeypatch.setattr(batch_steps, "BUNDLE_BYTES", 1000)
    pq.write_table(random_table(0), "in.parquet")
    assert main(["batch", "in.parquet", *FLAGS, "-o", "out", *on_prism]) == 1
    assert "in.parquet has a row group" in capsys.readouterr().err


def test_real_files_give_the_local_bytes(shared, on_prism, capsys):
    for case in json.loads((shared / "data" / "expected.json").read_text()):
        os.mkdir(case["file"])
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(case["file"])
            both(capsys, on_prism, str(shared / "data" / case["file"]), *case["flags"])
            assert Path("runner.csv").read_bytes() == Path("local.csv").read_bytes(), case["file"]


def test_checks_over_all_rows_join_what_the_workers_saw(on_prism, capsys):
    Path("in").mkdir()
    for name in "ab":
        lines = [f"2025-01-01T00:{minute:02}:00Z,{name},{minute}.5\n" for minute in range(60)]
        Path("in", f"{name}.csv").write_text("ts,site,temp\n" + "".join(lines))
    assert main(["batch", "in", "--value", "temp", "-o", "out", *on_prism]) == 2
    assert "--key site" in capsys.readouterr().err and not Path("out").exists()


def test_buckets_follow_the_size_of_the_input():
    for size in (0, 10**6, 10**9, 10**12):
        buckets = on_cluster.bucket_count(size, workers=2)
        assert buckets >= 2 and size / buckets <= on_cluster.BUCKET_BYTES
    assert on_cluster.bucket_count(1000, workers=2) == 2


def refusal(capsys, *runner):
    Path("in.csv").write_text("ts,sensor,temp\n2025-01-01,a,1\n")
    status = main(["batch", "in.csv", *FLAGS, "--quiet", "-o", "out", "--runner", *runner])
    (line,) = capsys.readouterr().err.splitlines()
    assert not Path("out").exists()
    return status, line


def test_what_is_missing_is_named_in_one_line(capsys, monkeypatch):
    master = f"127.0.0.1:{free_port()}"
    status, line = refusal(capsys, "flink", "--", f"--flink_master={master}")
    assert status == 1 and f"no Flink master answers at {master}" in line
    status, line = refusal(capsys, "flink", "--", "--flink_job_server_jar=absent.jar")
    assert status == 2 and "absent.jar" in line
    status, line = refusal(capsys, "flinq")
    assert status == 2 and "flinq" in line
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("JAVA_HOME", raising=False)
    status, line = refusal(capsys, "flink")
    assert status == 1 and "needs Java" in line


def test_a_mistyped_beam_flag_is_refused(flink, capsys):
    status, line = refusal(capsys, "flink", "--", *flink.beam_args, "--paralelism=2")
    assert status == 2 and "did you mean '--parallelism'" in line
