import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import ewabeam

STEPS = """
from ewabeam.core.compiling import step

@step
def scaled(x):
    return x * {}
"""
KERNELS = """
from ewabeam.core.compiling import kernel
from steps import scaled

@kernel
def total(x):
    return scaled(x) + 1
"""


def python(arguments, folder, **settings):
    env = {name: x for name, x in os.environ.items() if not name.startswith("NUMBA_")}
    env |= {"PYTHONDONTWRITEBYTECODE": "1"} | {name: str(x) for name, x in settings.items()}
    return subprocess.check_output([sys.executable, *arguments], cwd=folder, env=env, text=True)


def test_a_kernel_is_compiled_again_only_if_a_step_changes_or_its_code_is_damaged(tmp_path):
    def run(factor):
        (tmp_path / "steps.py").write_text(STEPS.format(factor))
        said = python(
            ["-c", "import kernels; print(kernels.total(10))"], tmp_path, NUMBA_DEBUG_CACHE=1
        )
        return int(said.split()[-1]), "data loaded" in said

    (tmp_path / "kernels.py").write_text(KERNELS)
    assert [run(2), run(2), run(3)] == [(21, False), (21, True), (31, False)]
    for kept in tmp_path.rglob("*.nb?"):
        kept.write_bytes(kept.read_bytes()[:-9])
    assert [run(3), run(3), run(3)] == [(31, False), (31, False), (31, True)]


@pytest.mark.parametrize("archive", ["all.zip", "all.whl"])
@pytest.mark.parametrize("has_cache", [True, False])
def test_kernels_run_from_an_archive(archive, has_cache, tmp_path):
    package = Path(ewabeam.__file__).parent
    with zipfile.ZipFile(tmp_path / archive, "w") as zipped:
        for file in package.rglob("*.py"):
            zipped.write(file, file.relative_to(package.parent))
    if not has_cache:
        (tmp_path / "cache").write_text("a file, so no folder can be made in it")
    script = f"""
import sys; sys.path.insert(0, {archive!r})
import numpy as np
from ewabeam.core import ordering
print({archive!r} in ordering.__file__, ordering.time_order(np.array([3, 1, 2])))
"""
    assert python(["-c", script], tmp_path, XDG_CACHE_HOME=tmp_path / "cache") == "True [1 2 0]\n"


def test_plain_python_gives_the_same_bits(tmp_path):
    rows = [
        f"{1.7e9 + n * 7 % 900 + 0.25},a name of many bytes {n % 300},{n % 17}" for n in range(900)
    ]
    (tmp_path / "in.csv").write_text("\n".join(["ts,sensor,temp", *rows]))

    def output(**settings):
        job = ["--key=sensor", "--value=temp", "--halflife=1min", "--quiet"]
        more = ["--stats=std,zscore,sma", "--window=2"]
        for flags in (["in.csv", "-o", "once.jsonl"], ["once.jsonl", *more, "-o", "twice.csv"]):
            python(["-m", "ewabeam_jobs", "batch", *job, *flags], tmp_path, **settings)
        (tmp_path / "once.jsonl").unlink()
        return (tmp_path / "twice.csv").read_text()

    compiled = output()
    (tmp_path / "twice.csv").unlink()
    assert len(compiled.splitlines()) == 901
    assert output(NUMBA_DISABLE_JIT=1) == compiled
