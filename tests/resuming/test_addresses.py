import random
import sys

import pytest

from ewabeam.errors import UsageError
from ewabeam_jobs.cli import main
from ewabeam_jobs.connectors.addresses import parse_address


@pytest.mark.parametrize(
    ("text", "host", "path"),
    [
        ("kafka://a.example/t", "a.example:9092", "t"),
        ("KAFKA://a:1,[::1]:2/T.x-1", "a:1,[::1]:2", "T.x-1"),
        ("mqtt://a/home/+/temp/#", "a:1883", "home/+/temp/#"),
        ("mqtts://a//me%40home", "a:8883", "/me@home"),
    ],
)
def test_urls(text, host, path):
    address = parse_address(text)
    assert (address.host, address.path) == (host, path)


@pytest.mark.parametrize(
    "text",
    [
        *("kafka://a", "kafka:///t", "kafka://a:0/t", "kafka://a:65536/t", "kafka://a/t/u"),
        *(
            "kafka://a/..",
            "mqtt://a/",
            "mqtt://a/#/b",
            "mqtt://a/b+",
            "mqtt://a,b/c",
            "mqtt://a/%00",
        ),
        *("kafka://me:hunter2@a/t", "mqtt://me:hunter2/x@a/t", "mqtt://a/t?password=hunter2"),
    ],
)
def test_bad_urls_are_refused_without_being_repeated(text):
    with pytest.raises(UsageError) as refusal:
        parse_address(text)
    assert "hunter2" not in str(refusal.value)


def test_any_text_is_an_address_a_path_or_one_clear_refusal():
    chance = random.Random(0)
    bits = [*"ab1:/,.[]#+@? \n\0é\udc80", "9092", "::1", "x" * 300, "a/b", "h:1/"]
    accepted = 0
    for _ in range(20_000):
        scheme = chance.choice(["kafka://", "mqtt://", "mqtts://h/", "kafka://h/", "kafka:/", ""])
        try:
            address = parse_address(scheme + "".join(chance.choices(bits, k=chance.randrange(6))))
        except UsageError as error:
            assert "\n" not in str(error)
            continue
        if address:
            accepted += 1
            assert parse_address(str(address)) == address
    assert accepted > 1000


@pytest.mark.parametrize(
    ("scheme", "module"), [("kafka", "confluent_kafka"), ("mqtt", "paho.mqtt.client")]
)
def test_a_missing_client_gets_its_install_command(scheme, module, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, module, None)
    assert main(["stream", f"{scheme}://127.0.0.1:1/t", "--state", "state"]) == 1
    assert f"pip install 'ewabeam[{scheme}]'" in capsys.readouterr().err
