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
POM = """\
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>ewabeam</groupId><artifactId>job-server</artifactId><version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.beam</groupId><artifactId>{runner}</artifactId><version>{beam}</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>2.0.16</version>
    </dependency>
  </dependencies>
</project>
"""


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


def runner_folder(flink_version: str = FLINK_VERSION) -> Path:
    beam = TESTED_RUNNERS.get(flink_version) or version("apache-beam")
    return cache_folder() / f"beam-runners-flink-{flink_version}-{beam}"


def fetch_runner(flink_version: str = FLINK_VERSION) -> Path:
    """The folder of the runner's jars, which the user's own Maven set-up fills on first use."""
    folder = runner_folder(flink_version)
    if folder.is_dir():
        return folder
    other_way = "name Beam's job server with -- --flink_job_server_jar=FILE"
    maven = shutil.which("mvn")
    if maven is None:
        raise EwabeamError(f"--runner flink needs Beam's Flink jars: install Maven, or {other_way}")
    runner, beam = folder.name.rsplit("-", 1)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".fetching-") as scratch:
        Path(scratch, "pom.xml").write_text(POM.format(runner=runner, beam=beam), encoding="utf-8")
        command = [maven, "-B", "-q", "dependency:copy-dependencies", "-DoutputDirectory=jars"]
        done = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
        if done.returncode:
            reason = (done.stdout + done.stderr).partition("[ERROR]")[2].partition("\n")[0].strip()
            raise EwabeamError(f"Maven could not fetch {runner} {beam} ({reason}); {other_way}")
        if not folder.is_dir():  # another job may have fetched them meanwhile
            Path(scratch, "jars").rename(folder)
    return folder
