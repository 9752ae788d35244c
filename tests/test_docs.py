"""Runs the examples in the README, the docs and configs/, each page in a scratch folder."""

import os
import re
import shutil
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest
from apache_beam.runners.portability.prism_runner import PrismJobServer

from ewabeam_jobs import cli
from ewabeam_jobs.cli.parsing import parse

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^( *)```(sh|python)\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
# Lines that install, test or measure the checkout. CI runs those in steps of their own.
CHECKOUT_LINE = re.compile(
    r"^(git clone|cd ewabeam|\S*python3? -m venv|(\.|source) \S+/activate|\./test|\.ci/"
    r"|.*\bpip install|.*\bbenchmarks/)(.*\\\n)*.*",
    re.MULTILINE,
)


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    for name in ("samples", "configs"):
        shutil.copytree(ROOT / name, tmp_path / name)
    # The checkout's ./run installs ewabeam and then starts it. Here it is installed already.
    (tmp_path / "run").symlink_to(Path(sys.executable).with_name("ewabeam"))
    (tmp_path / ".venv").symlink_to(sys.prefix)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setattr(
        PrismJobServer, "__init__", lambda *_: pytest.fail("the example would download Prism")
    )


def run_shell(script, where):
    for line in CHECKOUT_LINE.finditer(script):
        for path in re.findall(r"(?:\./test|\.ci/[\w-]+|benchmarks/\S*\.py)", line[0]):
            assert (ROOT / path).exists(), f"{where} names {path}, which is not there"
    command = ["bash", "-euo", "pipefail", "-c", CHECKOUT_LINE.sub("", script)]
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=180
    )
    assert done.returncode == 0, f"{where}\n{script}\n{done.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, scratch):
    text = page.read_text(encoding="utf-8")
    assert not re.search("```(bash|shell|py)\n", text), "mark examples as sh or python"
    names = {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        line, code = text.count("\n", 0, block.start()) + 1, textwrap.dedent(block[3])
        if block[2] == "sh":
            run_shell(code, f"{page.name}:{line}")
        else:
            exec(compile("\n" * line + code, str(page), "exec"), names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]


def has_rows(output):
    files = [output] if output.is_file() else output.glob("[!._]*")
    return any(file.stat().st_size for file in files)


# The pipelines in Beam's own YAML are run by beam/test_yaml.py.
JOBS = [path for path in sorted(ROOT.glob("configs/*.yaml")) if not path.name.startswith("beam-")]


@pytest.mark.parametrize("config", JOBS, ids=lambda config: config.name)
def test_configs_run(config, scratch, monkeypatch):
    for variable in re.findall(r"\$\{(\w+)\}", config.read_text(encoding="utf-8")):
        monkeypatch.setenv(variable, "example")
    args = parse(["run", str(config)])
    if args.runner != "local" or "://" in f"{args.inputs} {args.output}":
        assert args.output  # it needs a server, so only its keys are checked here
        return
    if args.command != "stream":
        assert cli.main(["run", str(config)]) == 0
    else:
        with subprocess.Popen(["ewabeam", "run", config]) as job:
            deadline = time.monotonic() + 60
            while not has_rows(Path(args.output)) and job.poll() is None:
                if time.monotonic() > deadline:
                    break
                time.sleep(0.1)
            job.terminate()
        assert job.returncode == 0
    assert has_rows(Path(args.output))
