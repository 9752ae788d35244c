"""Starts Beam's job server, which turns a pipeline into a Flink job."""

import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ewabeam.errors import EwabeamError
from ewabeam_jobs.flink.java import LOOPBACK, free_port, loopback_command

MAIN = "org.apache.beam.runners.flink.FlinkJobServerDriver"
START_SECONDS = 180


@contextmanager
def job_server(java: str, class_path: str, flags: Sequence[str] = ()) -> Iterator[str]:
    """Gives the server's address. An embedded Flink runs in its process, and ends with it."""
    port = free_port()
    with tempfile.TemporaryDirectory(prefix="ewabeam-flink-", ignore_cleanup_errors=True) as folder:
        own_flags = [f"-Djava.io.tmpdir={folder}", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
        command = loopback_command(java, class_path, MAIN, [*own_flags, *flags])
        command += [f"--job-host={LOOPBACK}", f"--job-port={port}", f"--artifacts-dir={folder}"]
        command += ["--artifact-port=0", "--expansion-port=0"]
        log = Path(os.environ.get("EWABEAM_FLINK_LOG") or Path(folder, "job-server.log"))
        with log.open("ab") as output:
            # In a session of its own, so that Ctrl-C leaves time for a savepoint.
            process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=output, stderr=output, start_new_session=True
            )
        with process:
            _wait_for(port, process, log)
            yield f"{LOOPBACK}:{port}"


def _wait_for(port: int, process: "subprocess.Popen[bytes]", log: Path) -> None:
    deadline = time.monotonic() + START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex((LOOPBACK, port)) == 0:
                return
        time.sleep(0.05)
    lines = log.read_text(errors="replace").splitlines()
    said = [line for line in lines if line[:1].strip()] or ["no answer"]
    raise EwabeamError(f"Beam's Flink job server, which needs a JDK 17, did not start: {said[-1]}")
