"""One server of each kind for the whole test run, started when first asked for."""

import os

import pytest

from ewabeam_jobs.flink.java import runner_jar
from servers.flink import Flink
from servers.kafka import Kafka
from servers.mosquitto import Mosquitto
from servers.prism import Prism
from servers.process import NotInstalled
from servers.s3 import S3


def do_without(reason):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(str(reason))


def serve(kind, tmp_path_factory):
    try:
        server = kind(tmp_path_factory.mktemp(kind.__name__.lower())).start()
    except NotInstalled as reason:
        do_without(reason)
    with server:
        yield server


@pytest.fixture(scope="session")
def kafka_server(tmp_path_factory):
    yield from serve(Kafka, tmp_path_factory)


@pytest.fixture(scope="session")
def mosquitto_server(tmp_path_factory):
    yield from serve(Mosquitto, tmp_path_factory)


@pytest.fixture(scope="session")
def flink_cluster(tmp_path_factory):
    yield from serve(Flink, tmp_path_factory)


@pytest.fixture(scope="session")
def prism(tmp_path_factory):
    yield from serve(Prism, tmp_path_factory)


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    yield from serve(S3, tmp_path_factory)


@pytest.fixture(scope="session")
def flink_runner():
    """For an embedded Flink, which would otherwise fetch its jars in the middle of a test."""
    if not runner_jar().is_file():
        do_without(NotInstalled("Beam's Flink runner"))


# These start the server again where an earlier test left it stopped.
@pytest.fixture
def kafka(kafka_server):
    return kafka_server.start()


@pytest.fixture
def mosquitto(mosquitto_server):
    return mosquitto_server.start()


@pytest.fixture
def flink(flink_cluster):
    yield flink_cluster.start()
    flink_cluster.cancel_all()


@pytest.fixture
def s3(s3_server, monkeypatch):
    """Also points this process and its children at the server, and at nothing else."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in s3_server.settings.items():
        monkeypatch.setenv(name, value)
    return s3_server.start()
