"""Input and output on a real S3 server."""

import gzip
import os
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from pyarrow import fs

from ewabeam_jobs.connectors.files import output
from ewabeam_jobs.formats import limits, stores
from lakes.tables import DELTA, batch, etl_to_table, one_error, table_rows, write
from resuming.jobs import (
    HEADER,
    append,
    batch_of,
    batch_of_files,
    bits,
    contents,
    etl,
    lines,
    readings,
    rows_in,
)
from servers.s3 import KEY, SECRET

ROWS = readings(120)


class Bucket:
    def __init__(self, server):
        self.client, self.name = server.client(), server.new_bucket()
        self.url = f"s3://{self.name}"
        self.options = {"storage_options": server.settings | {"AWS_ALLOW_HTTP": "true"}}

    def put(self, name, data):
        with self.client.open_output_stream(f"{self.name}/{name}", compression=None) as file:
            file.write(data)

    def names(self, folder=""):
        found = self.client.get_file_info(fs.FileSelector(f"{self.name}/{folder}", recursive=True))
        return sorted(info.base_name for info in found if info.is_file)

    def rows(self, name):
        return pq.read_table(f"{self.name}/{name}", filesystem=self.client).to_pylist()

    def table_rows(self, name="out"):
        return table_rows(f"{self.url}/{name}", **self.options)


@pytest.fixture
def bucket(s3):
    return Bucket(s3)


def csv(rows):
    return (HEADER + lines(rows)).encode()


def test_objects_folders_and_globs_are_read(bucket):
    bucket.put("in/a b.csv", csv(ROWS[:40]))
    bucket.put("in/later/b.csv.gz", gzip.compress(csv(ROWS[40:])))
    bucket.put("in/_SUCCESS", b"done")
    bucket.put("input.csv", b"not in the folder")
    for name, rows in ("in", ROWS), ("in/a b.csv", ROWS[:40]), ("in/**/*.gz", ROWS[40:]):
        assert batch_of_files(f"{bucket.url}/{name}") == batch_of(rows)


def test_etl_takes_new_objects_after_a_backfill(bucket):
    bucket.put("in/a.csv", csv(ROWS[:40]))
    assert batch(f"{bucket.url}/in", "out", "--state", "state") == 0
    bucket.put("in/b.csv", csv(ROWS[40:]))
    for _ in range(2):
        assert etl("--settle", "0", inputs=f"{bucket.url}/in") == 0
    assert bits(rows_in()) == batch_of(ROWS)


def test_a_batch_job_writes_an_object_or_replaces_a_folder(bucket, monkeypatch, capsys):
    for number in range(3):
        append(f"in/{number}.csv", ROWS[40 * number :][:40])
    expected = batch_of(ROWS)
    assert batch("in", f"{bucket.url}/one.parquet") == 0
    assert bits(bucket.rows("one.parquet")) == expected
    assert batch_of_files(f"{bucket.url}/one.parquet", "--stats", "raw")
    with monkeypatch.context() as patch:
        patch.setattr(output, "_PART_ROWS", 1)
        patch.setattr(limits, "BATCH_ROWS", 8)
        patch.setattr("ewabeam_jobs.local.file_fold._STATS_AT_ONCE", 1)
        append("many.csv", many := readings(3000))
        assert batch("many.csv", f"{bucket.url}/out") == 0
    assert len(bucket.names("out")) > 2
    assert bits(bucket.rows("out")) == batch_of(many)
    assert batch("in", f"{bucket.url}/out") == 0
    assert bucket.names("out") == ["_ewabeam", "part-00000.parquet"]
    assert bits(bucket.rows("out")) == expected
    assert batch("in", bucket.url) == 2
    assert "no batch job of ewabeam wrote" in one_error(capsys)


def test_a_table_is_backfilled_appended_to_and_refolded(bucket):
    source, out = f"{bucket.url}/source", f"{bucket.url}/out"
    flags = (*DELTA, "--partition-by", "day")
    write(source, readings(9, seed=1), **bucket.options)
    write(source, ROWS[:30], "overwrite", **bucket.options)
    assert batch(source, out, *flags, "--state", "state") == 0
    for rows in ROWS[30:60], ROWS[90:], ROWS[60:90]:
        write(source, rows, **bucket.options)
        assert etl(*flags, inputs=source, output=out) == 0
    assert bits(bucket.table_rows()) == batch_of(ROWS)
    assert sorted(os.listdir()) == ["all.csv", "expected", "in", "state"]
    assert not any(SECRET.encode() in data for data in contents("state").values())


def runs(url):
    append("in/a.csv", ROWS)
    return [
        lambda: batch(f"{url}/in", "out"),
        lambda: batch("in", f"{url}/out.parquet"),
        lambda: batch("in", f"{url}/out", *DELTA),
        lambda: etl(inputs=f"{url}/in"),
        lambda: etl_to_table(output=f"{url}/out"),
    ]


def test_a_missing_bucket_is_named(s3, capfd):
    for run in runs("s3://no-such-bucket"):
        assert run() == 1
        assert "bucket does not exist" in one_error(capfd)
    assert s3.client().get_file_info("no-such-bucket").type == fs.FileType.NotFound


@pytest.mark.parametrize("name", ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"])
def test_wrong_keys_are_named_and_not_shown(bucket, name, monkeypatch, capfd):
    monkeypatch.setenv(name, "mistyped-key")
    for run in runs(bucket.url):
        assert run() == 1
        (line,) = capfd.readouterr().err.splitlines()
        assert "access is denied" in line
        assert not any(secret in line for secret in ("mistyped-key", KEY, SECRET))


def test_a_store_that_goes_away_within_a_commit_loses_nothing(s3, bucket, monkeypatch, capfd):
    out = f"{bucket.url}/out"
    append("in/a.csv", ROWS[:60])
    assert etl_to_table(output=out) == 0
    append("in/a.csv", ROWS[60:])

    def upload_and_go_away(*arguments):
        stores.upload(*arguments)
        s3.kill()

    with monkeypatch.context() as patch:
        patch.setattr("ewabeam_jobs.connectors.delta.table.upload", upload_and_go_away)
        assert etl_to_table(output=out) == 1
    assert "does not answer" in one_error(capfd)
    assert batch(out, "again") == 1
    assert "does not answer" in one_error(capfd)
    s3.start()
    assert etl_to_table(output=out) == 0
    assert bits(bucket.table_rows()) == batch_of(ROWS)


def test_what_s3_cannot_hold_is_refused(bucket, capsys):
    append("in/a.csv", ROWS)
    for run, cause in [
        (lambda: etl("--state", f"{bucket.url}/state"), "locks and atomic renames"),
        (lambda: batch("in", "out", "--state", f"{bucket.url}/state"), "locks and atomic renames"),
        (lambda: etl(output=f"{bucket.url}/out"), "--format delta"),
        (lambda: batch("in", f"s3://{KEY}:{SECRET}/x@{bucket.name}/out"), "AWS_* variables"),
        (lambda: etl_to_table(inputs=bucket.url, output=f"{bucket.url}/out"), "must lie apart"),
    ]:
        assert run() == 2
        assert cause in (error := one_error(capsys)) and SECRET not in error
    assert not bucket.names() and not Path("s3:").exists()
