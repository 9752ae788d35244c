"""Runs user_pipeline.py on a Flink cluster, under the ewabeam of a given Python."""

import json
import subprocess
import time
from pathlib import Path

from servers.process import ENVIRONMENT

TRANSFORMS = ("pairs", "rows", "batches")


def results():
    texts = {file.name: file.read_text() for file in Path("results").iterdir()}
    return {name: sorted(texts.get(name, "").split("\n")[:-1]) for name in TRANSFORMS}


def run_until(flink, python, count, *flags):
    """Returns the id of the job, which still runs, once each transform has `count` results."""
    worker = {"command": str(Path(python).with_name("ewabeam-worker"))}
    flags = [*flags, *flink.beam_args, "--runner=PortableRunner", "--streaming", "--parallelism=1"]
    flags += ["--environment_type=PROCESS", f"--environment_config={json.dumps(worker)}"]
    flags += ["--sdk_location=container", "--max_bundle_time_mills=250"]
    flags += ["--checkpointing_interval=3600000", "--finish_bundle_before_checkpointing"]
    earlier = {job["jid"] for job in flink.jobs()}
    submit = "from released.user_pipeline import submit; submit()"
    subprocess.run([python, "-c", submit, *flags], env=ENVIRONMENT, check=True, timeout=300)
    deadline, jobs = time.monotonic() + 240, []
    while not jobs or min(map(len, results().values())) < count:
        assert time.monotonic() < deadline, f"gave up waiting for {jobs}"
        jobs = [job["jid"] for job in flink.jobs() if job["jid"] not in earlier]
        for job in jobs:
            failures = flink.master.call(f"/jobs/{job}/exceptions")["exceptionHistory"]["entries"]
            assert not failures, failures[0]["stacktrace"][-4000:]
        time.sleep(0.2)
    return jobs[0]


def from_savepoint():
    [savepoint] = Path("saved").absolute().glob("savepoint-*")
    return f"--savepoint_path={savepoint.as_uri()}"
