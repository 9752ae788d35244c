"""`--metrics`, against pandas, promtool and a real Prometheus."""

import io
import re
import shutil
import socket
import sys
import time
import urllib.error
from pathlib import Path

import pandas as pd
import pytest
from prometheus_client.parser import text_fd_to_metric_families

from ewabeam_jobs.cli import main
from ewabeam_jobs.flink.java import free_port
from ewabeam_jobs.metrics import keys
from ewabeam_jobs.metrics.labels import label_names
from resuming.jobs import COLUMNS, EPOCH, append, etl, messages, readings, row, rows_in, streaming
from runners.tools import listeners
from servers.fixtures import do_without
from servers.process import HOST, NotInstalled, installed
from servers.prometheus import Prometheus, fetch, promtool

CONFIGS = Path(__file__).parents[2] / "configs"
ROWS = readings(300)
FILE = ["--metrics", "job.prom"]
ODD_KEYS = ['a"b\\', "x\ny", '"} 1\newabeam_keys 9\n#', "\\n", "a\0b\rc", "é温🌡", "{{ . }}"]


@pytest.fixture
def has_prometheus():
    try:
        installed("prometheus")
    except NotInstalled as reason:
        do_without(reason)


class Metrics:
    def __init__(self, text=None):
        self.text = Path("job.prom").read_bytes() if text is None else text
        families = text_fd_to_metric_families(io.StringIO(self.text.decode(), newline="\n"))
        self.samples = [sample for family in families for sample in family.samples]

    def by(self, label, name, **wanted):
        found = [s for s in self.samples if s.name == f"ewabeam_{name}"]
        return {s.labels.get(label): s.value for s in found if wanted.items() <= s.labels.items()}

    def __getitem__(self, name):
        return self.by(None, name).get(None)


def scrape(port):
    try:
        return Metrics(fetch(f"http://{HOST}:{port}/metrics"))
    except urllib.error.URLError:
        return Metrics(b"")


def averages(rows):
    temps = pd.DataFrame(rows).dropna().groupby("sensor").temp
    return pytest.approx({key: x.ewm(alpha=0.1).mean().iloc[-1] for key, x in temps}, rel=1e-12)


def last_times(rows):
    return {r["sensor"]: pd.Timestamp(r["ts"]).timestamp() for r in rows}


def test_etl_counts_on_from_run_to_run_and_keeps_keys_that_are_idle():
    append("in/a.csv", ROWS[:100])
    assert etl() == 0
    append("in/a.csv", ROWS[100:200])
    assert etl(*FILE) == 0
    new = [row(900, 400, "s0", 31.5), row(901, 401, "new", "bad"), row(902, 5, "s1", 3.0)]
    append("in/b.csv", new)
    started = time.time()
    assert etl(*FILE, "--late", "reject") == 0

    found, folded = Metrics(), [*ROWS[:200], new[0]]
    counts = [found[f"rows_{name}_total"] for name in ("read", "written", "rejected", "late")]
    assert counts == [103, 102, 2, 1]
    assert (found["keys"], found["keys_left_out"]) == (6, 0)
    assert (found["source_up"], found["lag_messages"]) == (1, 0)
    assert started - 1 < found["last_commit_timestamp_seconds"] <= time.time()
    assert found.by("sensor", "average", column="temp_ewa") == averages(folded)
    means = pd.DataFrame(folded).groupby("sensor").temp.mean().to_dict()
    assert found.by("sensor", "average", column="temp_mean") == pytest.approx(means)
    assert found.by("sensor", "last_reading_timestamp_seconds") == last_times(folded + new[1:2])

    assert etl(*FILE) == 0
    assert Metrics().text == found.text


def test_batch_and_etl_show_the_same_alerts_and_silence():
    temps = {"hot": [20, 90, 95], "cooled": [90, 90, 20], "dead": [20, None, None]}
    rows = [row(n, 60 * n, key, x[n]) for n in range(3) for key, x in temps.items()]
    append("in/a.csv", rows)
    flags = [*FILE, "--alert", "temp=:80", "--silent", "90s"]
    assert main(["batch", "in", *COLUMNS, "-o", "all.csv", *flags]) == 0
    of_batch = Metrics()
    assert of_batch.by("sensor", "alert", column="temp") == {"hot": 1, "cooled": 0, "dead": 0}
    assert of_batch.by("sensor", "silent") == {"hot": 0, "cooled": 0, "dead": 1}
    assert of_batch.by("sensor", "last_reading_timestamp_seconds")["dead"] == EPOCH
    for _ in range(2):
        assert etl(*flags) == 0
        by_key = [[s for s in some.samples if s.labels] for some in (Metrics(), of_batch)]
        assert by_key[0] == by_key[1]


def test_keys_past_the_limit_are_counted_and_expired_ones_go(monkeypatch):
    monkeypatch.setattr(keys, "MOST_KEYS", 3)
    append("in/a.csv", ROWS)
    for job in (["batch", "-o", "all.csv"], ["etl", "-o", "out", "--state", "state"]):
        assert main([*job, "in", *COLUMNS, *FILE]) == 0
        found = Metrics()
        assert (found["keys"], found["keys_left_out"]) == (5, 2)
        first = [r for r in ROWS if r["sensor"] < "s3"]
        assert found.by("sensor", "average", column="temp_ewa") == averages(first)
    append("in/b.csv", later := [row(n, 9000 + n, "s9", 1.0) for n in range(3)])
    assert etl(*FILE, "--expire", "1h") == 0
    assert Metrics().by("sensor", "average", column="temp_ewa") == averages(later)
    assert (Metrics()["keys"], Metrics()["keys_left_out"]) == (1, 0)


@pytest.mark.parametrize(("flags", "has_time"), [("--no-time", True), ("--time n", False)])
def test_one_series_with_no_dates(flags, has_time):
    Path("in/a.csv").write_text("n,x\n1,0\n2,19\n")
    job = ["etl", "in", "-o", "out", "--state", "state", "--value", "x", *flags.split()]
    assert main([*job, *FILE]) == 0
    assert Metrics().by("column", "average") == pytest.approx({"x_ewa": 10, "x_mean": 9.5})
    now = pytest.approx(time.time(), abs=600)
    assert Metrics()["last_reading_timestamp_seconds"] == (now if has_time else None)


def test_key_columns_become_distinct_labels():
    names = {
        "sensor id": "sensor_id_2",
        "sensor_id": "sensor_id",
        "sensorId": "sensor_id_3",
        "column": "key_column_2",
        "key_column": "key_column",
        "job": "key_job",
        "__name__": "name",
        "Gerät": "Gerat",
        "1st": "key_1st",
        "温度": "key",
        "": "key_2",
    }
    assert label_names(list(names)) == list(names.values())


def test_any_key_and_column_pass_promtool(has_prometheus):
    columns = ["column", "le", "device.id", "deviceId", "温度", "__name__x", "9"]
    frame = pd.DataFrame(dict.fromkeys(columns, ODD_KEYS) | {'x"\\': range(len(ODD_KEYS))})
    frame.to_parquet("a.parquet")
    flags = [word for column in columns for word in ("--key", column)]
    flags += ["--no-time", "--value", 'x"\\', "--alert", 'x"\\=:3', *FILE]
    assert main(["batch", "a.parquet", "-o", "out", *flags]) == 0
    promtool("check", "metrics", text=Metrics().text)
    assert b'key_column="a\\"b\\\\"' in Metrics().text


def test_refusals_come_before_anything_runs(capsys):
    append("in/a.csv", ROWS)
    Path("other.prom").write_text("node_load1 1\n")
    with socket.create_server((HOST, 0)) as taken:
        for place, reason in [
            (str(taken.getsockname()[1]), "already in use"),
            ("65536", "a port from 1 to 65535"),
            ("0", "a port from 1 to 65535"),
            ("job.txt", "ends in .prom"),
            ("other.prom", "something other than ewabeam's metrics"),
            ("out/job.prom", "must lie outside --output"),
            ("in/a.csv/job.prom", "name another file"),
        ]:
            assert etl("--metrics", place) == 2
            assert reason in capsys.readouterr().err
    assert main(["batch", "in", *COLUMNS, "-o", "out", "--metrics", "9464"]) == 2
    assert sorted(path.name for path in Path().iterdir()) == ["in", "other.prom"]
    assert Path("other.prom").read_text() == "node_load1 1\n"


def test_a_missing_client_is_named(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "prometheus_client.core", None)
    assert etl(*FILE) == 1
    assert "pip install 'ewabeam[metrics]'" in capsys.readouterr().err


def test_the_file_is_no_input_and_a_refused_run_leaves_it():
    append("in/a.csv", ROWS)
    for _ in range(2):
        assert etl("--metrics", "in/job.prom") == 0
    assert Metrics(before := Path("in/job.prom").read_bytes())["rows_read_total"] == len(ROWS)
    assert etl("--metrics", "in/job.prom", "--beta", "0.5") != 0
    assert Path("in/job.prom").read_bytes() == before


def test_a_file_that_cannot_be_read_puts_the_source_down():
    append("in/a.csv", ROWS)
    assert etl() == 0
    Path("in/b.parquet").write_bytes(b"PAR1" + bytes(100) + b"PAR1")
    assert (etl(*FILE, "--settle", "0"), Metrics()["source_up"]) == (1, 0)
    Path("in/b.parquet").unlink()
    assert (etl(*FILE), Metrics()["source_up"]) == (0, 1)


def test_a_stream_outlives_a_file_that_cannot_be_written():
    flags = ["--metrics", "folder/job.prom", "--wait", "0"]
    file = Path(flags[1])
    append("in/a.csv", ROWS[:150])
    with streaming("in", *flags) as stream:
        stream.until(lambda: file.exists() and Metrics(file.read_bytes())["rows_read_total"])
        Path("folder").rename("away")
        append("in/a.csv", ROWS[150:])
        stream.until_said("cannot write the metrics")
        Path("away").rename("folder")
        stream.until(lambda: Metrics(file.read_bytes())["rows_written_total"] == len(ROWS))
        stream.stop()
    assert stream.log.count("cannot write the metrics") == 1


def test_commits_go_on_while_scrapers_stall():
    # Long names, so that the answer is more than a socket's buffers hold.
    append("in/a.csv", [row(n, n, f"{n:0400}", 1.0) for n in range(10_001)])
    port = free_port()
    with streaming("in", "--metrics", str(port), "--wait", "0") as stream:
        stream.until(lambda: scrape(port)["keys_left_out"] == 1)
        assert listeners(stream.process.pid) == {"127.0.0.1"}
        with (
            socket.create_connection((HOST, port)),
            socket.create_connection((HOST, port)) as stalled,
            socket.create_connection((HOST, port)) as leaving,
        ):
            for scraper in (stalled, leaving):
                scraper.sendall(b"GET /metrics HTTP/1.1\r\n\r\n")
                assert scraper.recv(12).endswith(b"200")
            leaving.close()
            append("in/a.csv", [row(-1, 20_000, "last", 1.0)])
            stream.until(lambda: scrape(port)["keys_left_out"] == 2)
            stream.stop()
    assert len(rows_in()) == 10_002
    assert "Traceback" not in stream.log


def test_the_example_rules_are_valid(has_prometheus):
    promtool("check", "config", CONFIGS / "prometheus.yml")
    promtool("check", "rules", CONFIGS / "prometheus-rules.yml")


def test_prometheus_scrapes_a_live_kafka_stream(has_prometheus, kafka):
    topic, port, server = kafka.topic(partitions=2), free_port(), Prometheus("prometheus")
    shutil.copy(CONFIGS / "prometheus-rules.yml", server.folder)
    config = (CONFIGS / "prometheus.yml").read_text().replace("9464", str(port))
    (server.folder / "prometheus.yml").write_text(config.replace("15s", "1s"))
    rows = ROWS + [row(-n, 400 + n, key, 90.0 + n) for n, key in enumerate(ODD_KEYS)]
    flags = ["--metrics", f"localhost:{port}", "--wait", "0", "--alert", "temp_ewa=:80"]

    def send(some):
        kafka.send(topic, messages(some), [r["sensor"] for r in some])

    def by_sensor(expression):
        return {labels.get("sensor"): value for labels, value in server.query(expression)}

    send(rows[:200])
    with server, streaming(kafka.url(topic), *flags) as stream:
        for count in (200, len(rows)):
            stream.until(lambda n=count: by_sensor(f"ewabeam_rows_written_total == {n}"))
            assert by_sensor('ewabeam_average{column="temp_ewa"}') == averages(rows[:count])
            send(rows[count:])
        *_, last = (r for r in rows_in() if r["sensor"] == "s1")
        query = 'ewabeam_average{sensor="s1", column="temp_ewa"}'
        assert by_sensor(query) == {"s1": last["temp_ewa"]}
        firing = 'ALERTS{alertname="SensorOutOfRange", alertstate="firing"}'
        stream.until(lambda: set(by_sensor(firing)) == set(ODD_KEYS))
        promtool("check", "metrics", text=(before := scrape(port)).text)
        named = set(re.findall(r"ewabeam_\w+", (CONFIGS / "prometheus-rules.yml").read_text()))
        assert named <= {sample.name for sample in before.samples}
        assert (before["source_up"], before["lag_messages"]) == (1, 0)
        stream.stop()

    kafka.stop()
    with streaming(kafka.url(topic), *flags) as stream:
        stream.until(lambda: scrape(port)["source_up"] == 0)
        after = scrape(port)
        assert [s for s in after.samples if s.labels] == [s for s in before.samples if s.labels]
        kafka.start()
        stream.until(lambda: scrape(port)["source_up"] == 1)
        stream.stop()


def test_a_batch_job_on_a_cluster_shows_its_keys(prism):
    append("in/a.csv", ROWS)
    cluster = ["--runner", "PrismRunner", "--", *prism.beam_args]
    assert main(["batch", "in", *COLUMNS, "-o", "out", *FILE, *cluster]) == 0
    assert Metrics().by("sensor", "average", column="temp_ewa") == averages(ROWS)


def test_a_stream_on_flink_shows_its_counts_and_checkpoints(flink):
    append("in/a.csv", [*ROWS, row(900, 400, "s0", "bad")])
    port, started = free_port(), time.time()
    cluster = ["--runner", "flink", "--", *flink.beam_args, "--checkpointing_interval=1000"]
    with streaming("in", "--metrics", str(port), "--wait", "1s", *cluster) as stream:
        stream.until(lambda: scrape(port)["rows_written_total"] == len(ROWS) + 1, seconds=240)
        stream.until(lambda: scrape(port)["last_commit_timestamp_seconds"])
        stream.until(lambda: scrape(port)["rows_rejected_total"] == 1)
        found = scrape(port)
        stream.stop()
    assert (found["rows_read_total"], found["source_up"], found["keys"]) == (len(ROWS) + 1, 1, None)
    assert started < found["last_commit_timestamp_seconds"] < time.time()
    assert "the metrics have no keys" in stream.log
