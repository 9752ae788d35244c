"""Passwords and certificates, good and bad, against a real Mosquitto."""

import subprocess

import pytest

from ewabeam_jobs.cli import main
from resuming.jobs import COLUMNS, append, contents, messages, readings
from resuming.threaded import threaded
from servers.certificates import make_certificates
from servers.mosquitto import Mosquitto
from servers.process import HOST, program

ROWS = readings(10)
PROTOCOLS = pytest.mark.parametrize("protocol", ["5", "3.1.1"])


@pytest.fixture(scope="module")
def guarded(mosquitto_server, tmp_path_factory):
    """A broker that wants a password and a client certificate, and the options that it takes."""
    folder = tmp_path_factory.mktemp("guarded")
    make_certificates(folder)
    subprocess.run(
        [program("mosquitto_passwd"), "-b", "-c", folder / "users", "me", "hunter2"], check=True
    )
    files = {"cafile": "issuer.pem", "certfile": "broker.pem", "keyfile": "broker.key"}
    settings = "".join(f"{name} {folder / file}\n" for name, file in files.items())
    settings += f"require_certificate true\npassword_file {folder}/users\nallow_anonymous false\n"
    with Mosquitto(folder, settings) as broker:
        files = {"ca_certs": "issuer.pem", "certfile": "client.pem", "keyfile": "client.key"}
        broker.tls = {name: str(folder / file) for name, file in files.items()}
        yield broker


def login(broker, flag, **changes):
    options = broker.tls | {"username": "me", "password": "hunter2"} | changes
    given = {name: value.format(broker.folder) for name, value in options.items() if value}
    return [f"{flag}={name}={value}" for name, value in given.items()]


@PROTOCOLS
def test_a_good_login(guarded, protocol):
    from paho.mqtt.publish import multiple

    flags = login(guarded, "--source-option", protocol=protocol)
    flags += login(guarded, "--events-option", protocol=protocol)
    flags += ["--alert", "temp=:0", "--events", f"mqtts://{guarded.address}/alerts"]
    with threaded(f"mqtts://{guarded.address}/t", *flags) as stream:
        stream.until_said("subscribed to")
        sent = [("t", payload, 1, False) for payload in messages(ROWS)]
        auth = {"username": "me", "password": "hunter2"}
        multiple(sent, HOST, guarded.port, auth=auth, tls=dict(guarded.tls))
        stream.until_rows(10)
    assert stream.totals.events > 0
    assert b"hunter2" not in b"".join([stream.log.encode(), *contents(".").values()])


@pytest.mark.parametrize("flag", ["--source-option", "--sink-option"])
@pytest.mark.parametrize(
    ("changes", "cause", "remedy"),
    [
        ({"password": "hunter2x"}, "refuses: Not authorized", "username=NAME and password"),
        ({"username": None, "protocol": "3.1.1"}, "refuses: Not authorized", "username=NAME"),
        ({"ca_certs": None}, "is not trusted", "ca_certs=FILE"),
        ({"certfile": None, "keyfile": None}, "wants a client certificate", "certfile=FILE"),
        (
            {"certfile": "{}/stranger.pem", "keyfile": "{}/stranger.key"},
            "refuses the client certificate",
            "certfile=FILE",
        ),
    ],
)
def test_a_bad_login_gets_one_line_and_status_1(guarded, flag, changes, cause, remedy, capsys):
    url = f"mqtts://{guarded.address}/t"
    append("in/a.csv", ROWS)
    places = ["stream", url] if flag == "--source-option" else ["etl", "in", "-o", url]
    assert (
        main([*places, "-q", "--state", "state", *COLUMNS, *login(guarded, flag, **changes)]) == 1
    )
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line and f"{flag} {remedy}" in line and "hunter2" not in line


def test_the_wrong_scheme_is_named_while_the_job_waits(guarded, mosquitto):
    for url, advice in (
        (f"mqtt://{guarded.address}/t", "write mqtts://"),
        (f"mqtts://{mosquitto.address}/t", "write mqtt://"),
    ):
        with threaded(url) as stream:
            stream.until_said(advice)
