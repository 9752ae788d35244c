"""What all servers share: where they are installed, free ports, starting and stopping."""

import os
import shutil
import socket
import subprocess
import time
from pathlib import Path

from ewabeam_jobs.flink.java import LOOPBACK as HOST
from ewabeam_jobs.flink.java import cache_folder, free_port

IPV4_JVM = ["-Djava.net.preferIPv4Stack=true"]
# These JVMs live for seconds on few cores: the optimizing compiler would cost more than it gains.
QUICK_JVM = ["-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", *IPV4_JVM]
# Lets a cluster's Python workers import the tests' own transforms.
ENVIRONMENT = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1])}


class NotInstalled(Exception):
    def __init__(self, name):
        super().__init__(f"{name} is not installed: run .ci/install-servers")


def installed(name):
    folder = cache_folder() / "servers" / name
    if not folder.is_dir():
        raise NotInstalled(name)
    return folder


def program(name):
    path = shutil.which(name) or shutil.which(name, path="/usr/sbin")
    if path is None:
        raise NotInstalled(name)
    return path


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


class Server:
    """One process that keeps its port and its folder from one start to the next."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.port = free_port()
        self.address = f"{HOST}:{self.port}"
        self.log = self.folder / "server.log"
        self.process = None

    def command(self):
        raise NotImplementedError

    def ready(self):
        return accepts(self.port)

    def launch(self):
        if self.process is None:
            with self.log.open("ab") as log:
                self.process = subprocess.Popen(
                    self.command(), stdin=subprocess.PIPE, stdout=log, stderr=log, env=ENVIRONMENT
                )

    def start(self, timeout=180):
        self.launch()
        deadline = time.monotonic() + timeout
        while not self.ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                tail = self.log.read_text(errors="replace")[-4000:]
                raise RuntimeError(f"{type(self).__name__} did not start:\n{tail}")
            time.sleep(0.1)
        return self

    def stop(self):
        if self.process is not None:
            self.process.terminate()
            try:
                self.process.wait(30)
            finally:
                self.kill()

    def kill(self):
        if self.process is not None:
            self.process.kill()
            self.process.communicate()
            self.process = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *error):
        self.kill()
