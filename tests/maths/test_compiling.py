import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from ewabeam.core import hashing

SCRIPT = """
import sys
import numpy as np
from ewabeam.core.compiling import kernel, step

@step
def scaled(x):
    return x * {factor}

@kernel
def total(grid, start, out) -> tuple[int, int]:
    for row in range(start, len(grid)):
        out[0] += scaled(grid[row, 1, 2])
    return len(grid), -start

if len(sys.argv) > 1:
    with open(__file__, "r+") as script:
        upgraded = script.read().replace("x * {factor}", "x * 5")
        script.seek(0)
        script.write(upgraded)
out = np.zeros(1)
print(*total(np.arange(24).reshape(4, 2, 3), 1, out), out[0], "numba" in sys.modules)
"""


def test_a_kernel_is_compiled_once_and_again_if_it_changes_or_its_code_is_damaged(tmp_path):
    def run(factor, *upgrade):
        (tmp_path / "script.py").write_text(SCRIPT.format(factor=factor))
        env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        command = [sys.executable, tmp_path / "script.py", *upgrade]
        return subprocess.check_output(command, env=env, text=True)

    assert run(2) == f"4 -1 {2.0 * (11 + 17 + 23)} True\n"
    assert run(2) == "4 -1 102.0 False\n"
    (kept,) = (tmp_path / "cache").rglob("*.kernel")
    kept.write_bytes(kept.read_bytes()[:-9])
    assert run(2) == "4 -1 102.0 True\n"
    assert run(3, "upgraded while it runs") == "4 -1 153.0 True\n"
    assert run(5) == "4 -1 255.0 True\n"


@pytest.mark.parametrize(
    "job",
    ["batch sensors.csv", "batch in.jsonl", "tune sensors.csv", "report sensors.csv -o r.html"],
)
def test_no_job_loads_numba_a_second_time(job, tmp_path):
    (tmp_path / "sensors.csv").symlink_to(Path(__file__).parents[2] / "samples/sensors.csv")
    (tmp_path / "in.jsonl").write_text('{"sensor": "a", "temp": 1.5}\n' * 5000)
    command = [sys.executable, "-X", "importtime", "-m", "ewabeam_jobs", *job.split()]
    for _ in range(2):
        done = subprocess.run(
            [*command, "--key=sensor", "--value=temp"], cwd=tmp_path, capture_output=True, text=True
        )
    assert done.returncode == 0
    assert "ewabeam.core.compiling" in done.stderr
    assert " numba\n" not in done.stderr


def test_an_array_with_gaps_is_refused_and_not_misread():
    with pytest.raises(ValueError, match="contiguous"):
        hashing.mark_used(np.zeros(8, np.int32)[::2], np.zeros(1, np.bool_))
