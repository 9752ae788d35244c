"""The examples in the release's manual: finding them, and following a page of them."""

import json
import os
import re
import shutil
import subprocess
import tempfile
import textwrap
from pathlib import Path

BLOCK = re.compile(r"^( *)```(sh|python)\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
CHECKOUT_LINE = re.compile(r"^(\./test|pip install|.*benchmarks/).*\n", re.MULTILINE)
INPUTS = ["samples/sensors.csv", "configs/batch.yaml", "configs/beam-pipeline.yaml"]


def examples_in(page):
    text = page.read_text(encoding="utf-8")
    for block in BLOCK.finditer(text):
        if code := CHECKOUT_LINE.sub("", textwrap.dedent(block[3])):
            yield text.count("\n", 0, block.start()) + 1, block[2], code


def follow(examples, python, inputs):
    """The numbers that the examples give in a scratch copy of the folder `inputs`."""
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copytree(inputs, scratch, dirs_exist_ok=True)
        Path(scratch, "run").symlink_to(Path(python).with_name("ewabeam"))
        subprocess.run(
            [python, "-P", Path(__file__).with_name("manual_reader.py"), "found.json"],
            input=json.dumps(examples).encode(),
            cwd=scratch,
            env=os.environ | {"PATH": f"{Path(python).parent}{os.pathsep}{os.environ['PATH']}"},
            check=True,
            timeout=600,
        )
        return json.loads(Path(scratch, "found.json").read_bytes())


def manual(release):
    """The scene: the examples' inputs, and as facts each page's examples and numbers."""
    checkout, pages = release.program.parents[2], {}
    for name in INPUTS:
        Path(name).parent.mkdir(exist_ok=True)
        shutil.copy(checkout / name, name)
    for page in [checkout / "README.md", *sorted(checkout.glob("docs/*.md"))]:
        if examples := list(examples_in(page)):
            numbers = follow(examples, release.python, ".")
            pages[page.name] = {"examples": examples, "expected": numbers}
    return pages


SCENES = [manual]
