"""A short seeded run of benchmarks/soak.py: real kills, and a killed broker."""

import subprocess
import sys
from pathlib import Path

SOAK = Path(__file__).parents[2] / "benchmarks" / "soak.py"


def soak(kills, *scenes):
    command = [sys.executable, SOAK, "--kills", str(kills), "--only", *scenes]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("rows equal batch") == len(scenes)


def test_killed_etl_and_folder_stream():
    soak(6, "etl", "folder")


def test_killed_kafka_stream(kafka):
    """The fixture is here to skip this where there is no broker. The soak starts its own."""
    soak(3, "kafka-sink")
