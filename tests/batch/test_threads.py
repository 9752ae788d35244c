import io
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ewabeam import Smoother, UsageError, smooth, smoother
from ewabeam.core import cores, fold, keys, ordering, threads
from ewabeam.options import Options
from ewabeam_jobs.cli import main
from ewabeam_jobs.formats import limits, parquet_writer, thrift
from reference import ALL_STATS, random_table, shuffled

COLUMNS = {"key": "sensor", "value": "temp", "time": "ts"}
FLAGS = ["--key", "sensor", "--value", "temp"]


@pytest.fixture(autouse=True)
def many_cores_and_small_pieces(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(threads, "visible_cores", lambda: 16)
    monkeypatch.setattr(ordering, "RUN_BYTES", 100_000)
    monkeypatch.setattr(smoother, "_CHUNK_ROWS", 1000)
    monkeypatch.setattr(keys, "_ROWS_FOR_A_THREAD", 100)
    monkeypatch.setattr(fold, "_ROWS_FOR_THREADS", 100)
    monkeypatch.setattr(limits, "BATCH_ROWS", 2000)
    monkeypatch.setattr(parquet_writer, "_GROUP_ROWS", 5000)
    monkeypatch.setattr(parquet_writer, "_PART_BYTES", 10_000)


@pytest.mark.parametrize("output", ["out.parquet", "out.csv"])
@pytest.mark.parametrize("is_shuffled", [False, True])
def test_a_job_writes_the_same_bytes_on_any_number_of_threads(output, is_shuffled):
    table = random_table(1, rows=30_000, ties=True)
    table = shuffled(table, 1) if is_shuffled else table
    pq.write_table(table, "in.parquet", row_group_size=2000)
    written = set()
    for count in (1, 2, 3, 1000):
        assert main(["batch", "in.parquet", *FLAGS, "-o", output, "--threads", str(count)]) == 0
        written.add(Path(output).read_bytes())
    assert len(written) == 1
    if output == "out.parquet":
        assert pq.read_table(output).equals(smooth(table.sort_by("ts"), **COLUMNS))


@pytest.mark.parametrize("stats", ["ewa", ALL_STATS])
@pytest.mark.parametrize("key", ["sensor", None])
def test_smooth_gives_the_same_bits_on_any_number_of_threads(stats, key):
    table = random_table(2, rows=20_000)
    options = COLUMNS | {"key": key, "stats": stats, "window": 5 if "sma" in stats else None}
    in_small_steps = Smoother(**options, threads=1)
    expected = pa.concat_tables(
        in_small_steps.update(table.sort_by("ts")[start : start + 500])
        for start in range(0, len(table), 500)
    )
    for count in (1, 2, 5, None):
        assert smooth(table.sort_by("ts"), **options, threads=count).equals(expected)


@pytest.mark.parametrize("count", [1, 2, 7])
def test_keys_are_numbered_as_they_first_come(count):
    chance, index, numbers = np.random.default_rng(0), keys.KeyIndex(), {}
    with threads.limited(count):
        for most in range(50, 1500, 50):
            texts = [f"{key:0{key % 40}}" for key in chance.integers(0, most, 3000)]
            expected = [numbers.setdefault(text, len(numbers)) for text in texts]
            assert index.slots(pa.array(texts)).tolist() == expected
        assert index.find(pa.array([texts[0], "new"] * 500)).tolist() == [expected[0], -1] * 500
    assert len(index) == len(numbers)


def test_many_values_on_threads_give_the_bits_of_each_alone():
    chance, table = np.random.default_rng(0), random_table(7, rows=5000).select(["sensor", "ts"])
    for name in "abcdefg":
        table = table.append_column(name, pa.array(chance.normal(size=len(table))))
    options = {"key": "sensor", "time": "ts", "stats": "ewa,std,mean"}
    together = smooth(table, **options, value="*", threads=3)
    for name in "abcdefg":
        alone = smooth(table, **options, value=name, threads=1)
        assert together.select(alone.column_names).equals(alone)


@pytest.mark.parametrize(
    "decay",
    [{}, {"start": "first"}, {"start": 3.0}, {"beta": 0.2, "min_count": 3}, {"halflife": "1h"}],
)
def test_a_lone_average_has_the_bits_of_one_among_others(decay):
    table = random_table(8, rows=5000).sort_by("ts")
    table = table.set_column(
        table.schema.get_field_index("temp"),
        "temp",
        pa.array([None, *table["temp"][1:].to_pylist()]),
    )
    options = {"value": "temp", "time": "ts", **decay}
    lone, among = (smooth(table, **options, stats=stats) for stats in ("ewa", "ewa,count"))
    assert lone["temp_ewa"].equals(among["temp_ewa"])


@pytest.mark.parametrize("count", [1, 2, 3])
def test_stages_within_stages_share_the_one_limit(count):
    busy, seen = set(), []

    def work(item):
        busy.add(threading.get_ident())
        time.sleep(0.002)
        seen.append(len(busy))
        busy.remove(threading.get_ident())
        return item

    def nested(item):
        return sum(threads.at_once(work, [item, 1, 2]))

    with threads.limited(count), threads.behind(nested) as hand_over:
        for item in threads.map_ahead(nested, threads.ahead(map(work, range(30)))):
            hand_over(work(item))
    assert len(seen) == 30 * 8
    assert max(seen) <= count


def test_the_items_in_flight_are_bounded_for_any_limit():
    given = iter(range(1000))
    with threads.limited(10**6):
        assert next(threads.map_ahead(str, given)) == "0"
    assert next(given) <= threads.MOST_IN_A_STAGE + 1


@pytest.mark.parametrize("count", [1, 2])
def test_an_error_comes_in_its_turn_and_frees_the_threads(count):
    taken, before = [], threading.active_count()
    with threads.limited(count), pytest.raises(ZeroDivisionError):
        taken.extend(threads.map_ahead(lambda x: 6 // x, [3, 2, 0, 1, 1, 1]))
    assert taken == [2, 3]
    assert threading.active_count() <= before


def test_the_library_leaves_the_process_as_it_was():
    before = pa.cpu_count(), pa.io_thread_count(), threads.thread_count()
    smooth(random_table(3, rows=5000), **COLUMNS, threads=1)
    assert (pa.cpu_count(), pa.io_thread_count(), threads.thread_count()) == before


@pytest.mark.parametrize("command", [["batch"], ["etl", "--state", "state"]])
def test_one_thread_is_one_core(command):
    pq.write_table(random_table(4, rows=500_000), "in.parquet", row_group_size=100_000)
    words = [*command, "in.parquet", *FLAGS, "-o", "out", "--threads", "1"]
    started, before = time.monotonic(), os.times()
    subprocess.run([sys.executable, "-m", "ewabeam_jobs", *words], check=True)
    assert sum(os.times()[2:4]) - sum(before[2:4]) < 1.05 * (time.monotonic() - started)


def test_a_config_gives_threads(monkeypatch):
    pq.write_table(random_table(5, rows=10), "in.parquet")
    Path("job.yaml").write_text(
        "{job: batch, input: in.parquet, output: out.parquet, key: sensor, value: temp, threads: 3}"
    )
    seen, close = [], parquet_writer.ParquetWriter.close
    monkeypatch.setattr(
        parquet_writer.ParquetWriter,
        "close",
        lambda w: (seen.append(threads.thread_count()), close(w)),
    )
    assert main(["run", "job.yaml"]) == 0
    assert seen == [3]


@pytest.mark.parametrize("wrong", [0, -1, 1.5, "two", True])
def test_a_wrong_number_of_threads_is_refused(wrong, capsys):
    with pytest.raises(UsageError, match=r"threads=.* 1 or more"):
        Smoother(threads=wrong)
    assert main(["batch", "in.parquet", f"--threads={wrong}"]) == 2
    assert "--threads" in capsys.readouterr().err


V1 = {"cpu/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000\n"}, 2),
        ("0::/", {"cpu.max": "max 100000\n"}, None),
        ("0::/a/b", {"a/cpu.max": "300000 100000", "a/b/cpu.max": "800000 100000"}, 3),
        ("4:cpu,cpuacct:/docker/abc\n0::/", V1 | {"cpu/cpu.cfs_quota_us": "20000\n"}, 1),
        ("1:cpu:/", V1 | {"cpu/cpu.cfs_quota_us": "-1\n"}, None),
        (None, {}, None),
    ],
)
def test_a_containers_limit(tmp_path, groups, files, expected):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | ({"proc/self/cgroup": groups} if groups else {})).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    assert cores.quota(tmp_path) == expected


def written(table):
    with open("out.parquet", "wb") as file:
        writer = parquet_writer.ParquetWriter(file, table.schema, Options.of(time="ts", value="x0"))
        for batch in table.to_batches(2500):
            writer.write(batch)
        writer.close()
        writer.close()
    return pq.read_metadata("out.parquet")


@pytest.mark.parametrize("is_nested", [False, True])
def test_every_reader_takes_a_joined_file_and_its_statistics(is_nested):
    chance, rows = np.random.default_rng(0), 82_000
    columns = {
        "ts": pa.array(np.arange(rows), pa.timestamp("us")),
        "name": pa.array([f"n{i % 7}" for i in range(rows)], mask=chance.random(rows) < 0.1),
        "flag": chance.random(rows) < 0.5,
    }
    columns |= {f"x{i}": chance.normal(size=rows).round(i) for i in range(14)}
    if is_nested:
        columns["place"] = pa.array([{"at": i, "tags": ["a"] * (i % 3)} for i in range(rows)])
    footer = written(table := pa.table(columns))
    groups = [footer.row_group(index) for index in range(footer.num_row_groups)]
    assert [group.num_rows for group in groups] == [5000] * 16 + [2000]
    assert [group.column(0).statistics.min_raw for group in groups] == list(range(0, rows, 5000))
    assert pq.read_table("out.parquet").equals(table)
    assert pl.read_parquet("out.parquet").equals(pl.from_arrow(table))
    assert pd.read_parquet("out.parquet").x13.equals(table["x13"].to_pandas())
    assert duckdb.sql("from 'out.parquet'").to_arrow_table().cast(table.schema).equals(table)
    edge = table["ts"][77_777].as_py()
    assert len(pq.read_table("out.parquet", filters=[("ts", ">=", edge)])) == rows - 77_777
    assert len(pl.scan_parquet("out.parquet").filter(pl.col("ts") >= edge).collect()) == 4223
    assert len(duckdb.sql(f"from 'out.parquet' where ts >= '{edge}'").fetchall()) == 4223


def test_a_file_with_no_rows_keeps_its_columns():
    table = pa.table({"ts": pa.array([], pa.timestamp("us")), "x0": pa.array([], pa.float64())})
    assert written(table).num_row_groups == 0
    assert pq.read_table("out.parquet").equals(table)


def test_thrift_gives_back_the_footers_of_other_writers():
    table = random_table(6, rows=2000)
    pq.write_table(table, by_arrow := io.BytesIO(), row_group_size=100, write_page_index=True)
    pl.from_arrow(table).write_parquet(by_polars := io.BytesIO(), row_group_size=100)
    for data in (by_arrow.getvalue(), by_polars.getvalue()):
        footer = data[-8 - int.from_bytes(data[-8:-4], "little") : -8]
        decoded = thrift.decode(footer, {3: {}, 4: {1: {3: {9: {}}}}})
        assert decoded[3].content == 2000
        assert thrift.encode(decoded) == footer
