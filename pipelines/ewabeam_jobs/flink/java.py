"""Finds Java, and the jars of Beam's Flink runner."""

import os
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from ewabeam.errors import EwabeamError

LOOPBACK = "127.0.0.1"
FLINK_VERSION = "1.20"
# The runner's release that the tests run with. Other Flink versions take the Python SDK's release.
TESTED_RUNNERS = {FLINK_VERSION: "2.77.0"}
# Flink's own start scripts open these.
OPENED = "lang lang.reflect io net nio text time util util.concurrent util.concurrent.atomic"


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])


def find_java() -> str:
    home = os.environ.get("JAVA_HOME")
    java = shutil.which("java", path=home and os.path.join(home, "bin")) or shutil.which("java")
    if java is None:
        raise EwabeamError("--runner flink needs Java: install a JDK 17, or set JAVA_HOME")
    return java


def loopback_command(java: str, class_path: str, main: str, flags: Sequence[str]) -> list[str]:
    """Runs `main` with its servers on loopback, until its standard input closes."""
    packages = [f"java.{name}" for name in OPENED.split()] + ["sun.nio.ch"]
    opens = [f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in packages]
    launcher = str(Path(__file__).with_name("Loopback.java"))
    return [java, *opens, "-XX:-UsePerfData", *flags, "-cp", class_path, launcher, main]


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ewabeam"


def runner_jar(flink_version: str = FLINK_VERSION) -> Path:
    return cache_folder() / f"beam-{_beam_version(flink_version)}-flink-{flink_version}.jar"


def fetch_runner(flink_version: str = FLINK_VERSION) -> Path:
    """The job server's jar, which the user's own Maven set-up puts together on first use."""
    jar = runner_jar(flink_version)
    if jar.is_file():
        return jar
    other_way = "name Beam's job server with -- --flink_job_server_jar=FILE"
    maven = shutil.which("mvn")
    if maven is None:
        raise EwabeamError(f"--runner flink needs Beam's Flink jars: install Maven, or {other_way}")
    versions = [f"-Dflink={flink_version}", f"-Dbeam={_beam_version(flink_version)}"]
    jar.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=jar.parent, prefix=".fetching-") as scratch:
        shutil.copy(Path(__file__).with_name("job-server.pom.xml"), Path(scratch, "pom.xml"))
        command = [maven, "-B", "-q", *versions, "package"]
        done = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
        if done.returncode:
            reason = (done.stdout + done.stderr).partition("[ERROR]")[2].partition("\n")[0].strip()
            raise EwabeamError(f"Maven could not fetch Beam's runner ({reason}); {other_way}")
        Path(scratch, "target", "job-server-1.jar").replace(jar)
    return jar


def _beam_version(flink_version: str) -> str:
    return TESTED_RUNNERS.get(flink_version) or version("apache-beam")
