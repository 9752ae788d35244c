import random
from pathlib import Path

import pytest

from ewabeam import UsageError
from ewabeam_jobs import cli
from ewabeam_jobs.cli.parsing import parse

CONFIG = "input: in.csv\nkey: no\nvalue: x\nbeta: [0.5, 0.75]\nstats: [ewa]\nmin-count: 1\n"


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in.csv").write_text("ts,no,x\n2025-01-01,007,0\n2025-01-02,007,21\n")


def run(capsys, config, *flags):
    Path("job.yaml").write_bytes(config if isinstance(config, bytes) else config.encode())
    status = cli.main(["run", "job.yaml", "-q", *flags])
    out, err = capsys.readouterr()
    return status, (out or err).splitlines()[-1]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_is_its_flags(capsys, encoding):
    config = CONFIG.replace("\n", "\r\n").replace("value", "Value").encode(encoding)
    assert run(capsys, config) == (0, "2025-01-02,007,21.0,14.0,12.0")


def test_flags_replace_what_the_config_says(capsys):
    assert run(capsys, CONFIG, "--alpha", "1", "--stats=ewa,count") == (
        0,
        "2025-01-02,007,21.0,21.0,2",
    )


def test_environment_variables(capsys, monkeypatch):
    config = CONFIG.replace("in.csv", "${EWABEAM_TEST_INPUT}.csv")
    assert "no such environment variable" in run(capsys, config)[1]
    monkeypatch.setenv("EWABEAM_TEST_INPUT", "in")
    assert run(capsys, config)[0] == 0


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (CONFIG + "max_future: 1h", "batch takes no max_future; it is for etl, stream"),
        (CONFIG + "haflife: 3", "did you mean 'halflife'"),
        (CONFIG + "beta: 0.1", "'beta' is given twice"),
        (CONFIG + "strict: maybe", "true or false"),
        (CONFIG + "start: [1, 2]", "one value"),
        (CONFIG + "job: bacth", "did you mean 'batch'"),
        (CONFIG + "\ttime: ts", "line 7"),
        ("key: a", "must name its input"),
        ("", "must hold"),
        ("[" * 5000, "nested more than"),
        ("#" * 2_000_000, "larger than"),
    ],
    ids=lambda value: value[-15:],
)
def test_bad_configs(capsys, config, message):
    status, line = run(capsys, config)
    assert status == 2
    assert message in line


def test_fuzzed_configs_parse_or_are_refused():
    chance, outcomes = random.Random(0), set()
    atoms = [
        *":-[]{},#&*!|>'\"%@?\n\t \0",
        "&a ",
        "*a",
        "!!python/object ",
        "---\n",
        "${",
        "\\U9",
        "beam: ",
    ]
    for _ in range(600):
        text = list(CONFIG)
        for _ in range(chance.randint(1, 4)):
            text.insert(chance.randrange(len(text) + 1), chance.choice(atoms))
        Path("job.yaml").write_text("".join(text))
        try:
            outcomes.add(parse(["run", "job.yaml"]).command)
        except UsageError:
            outcomes.add("refused")
    assert outcomes == {"batch", "refused"}
