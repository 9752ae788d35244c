"""Turns `--runner` and the flags after `--` into Beam's options, with defaults that work."""

import json
import logging
import os
import re
import shutil
import sysconfig
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import grpc
import yaml
from apache_beam import Pipeline
from apache_beam.options.pipeline_options import FlinkRunnerOptions, PipelineOptions
from apache_beam.portability.api import beam_job_api_pb2, beam_job_api_pb2_grpc
from apache_beam.runners import create_runner

from ewabeam import errors
from ewabeam.core.threads import thread_count
from ewabeam_jobs.console import note
from ewabeam_jobs.flink import java
from ewabeam_jobs.flink.jobserver import job_server
from ewabeam_jobs.flink.rest import Master

EMBEDDED = ("[auto]", "[local]")
SETTINGS = "config.yaml"
WORKER = "ewabeam-worker"
OUR_ERROR = re.compile(r"ewabeam\.errors\.(\w+): (.*)")
ANY_ERROR = re.compile(r"^(?:Caused by: )?([\w.$]+(?:Error|Exception): .*)", re.MULTILINE)


@dataclass(frozen=True)
class Launch:
    """How to submit one job. `master` is None on other runners than Flink."""

    flags: list[str]
    master: Master | None = None
    settings: Path | None = None  # the config.yaml of an embedded Flink
    parallelism: int = 4  # a guess, on other runners

    @property
    def embedded(self) -> bool:
        return self.settings is not None

    def restoring(self, snapshot: str) -> "Launch":
        """The launch of a job that starts from a checkpoint or a savepoint."""
        if self.settings:  # an embedded Flink ignores the flag
            _add_settings(self.settings, self.settings, {"execution.savepoint.path": snapshot})
        return replace(self, flags=[*self.flags, f"--savepoint_path={snapshot}"])

    def options(self, *defaults: str) -> PipelineOptions:
        """The user's flags come last, so they win over the job's `defaults`."""
        return PipelineOptions([*defaults, *self.flags])

    def finish(self, pipeline: Pipeline) -> None:
        """Run to the end. A cluster would carry on after Ctrl-C, so the job is cancelled."""
        try:
            with explained():
                pipeline.run().wait_until_finish()
        except KeyboardInterrupt:
            if self.master and not self.embedded:
                for job in self.master.running(pipeline.options.get_all_options()["job_name"]):
                    self.master.cancel(job)
            raise


@contextmanager
def explained() -> Iterator[None]:
    """Turns a runner's failure into one line."""
    try:
        yield
    except errors.EwabeamError:
        raise
    except Exception as error:
        raise failure(f"{type(error).__name__}: {error}") from None


def is_flink(runner: str) -> bool:
    return runner.lower() in ("flink", "flinkrunner")


@contextmanager
def launch(runner: str, beam_args: Sequence[str]) -> Iterator[Launch]:
    """Starts what the runner needs."""
    with ExitStack() as stack:
        # Beam logs a failed job's whole stack, which `failure` gives in one line.
        _mute(stack, None, "portable_runner")
        if is_flink(runner):
            # Python warns of each flag that only Flink knows; `_check_flags` knows both kinds.
            _mute(stack, None, "pipeline_options")
            _mute(stack, PipelineOptions.__module__, "pipeline_options", "logger")
            yield _launch_flink(stack, beam_args)
            return
        try:
            create_runner(runner)
        except (ValueError, ImportError) as error:
            raise errors.UsageError(f"--runner {runner}: {error}") from None
        yield Launch([f"--runner={runner}", *beam_args])


def _mute(stack: ExitStack, logger: str | None, *modules: str) -> None:
    def is_other(record: logging.LogRecord) -> bool:
        return record.module not in modules

    logging.getLogger(logger).addFilter(is_other)
    stack.callback(logging.getLogger(logger).removeFilter, is_other)


def _check_flags(beam_args: Sequence[str], endpoint: str) -> None:
    """Beam would drop a mistyped flag, and with it a master or a savepoint."""
    try:
        with grpc.insecure_channel(endpoint) as channel:
            request = beam_job_api_pb2.DescribePipelineOptionsRequest()
            service = beam_job_api_pb2_grpc.JobServiceStub(channel)
            described = service.DescribePipelineOptions(request, timeout=120)
    except grpc.RpcError:
        raise errors.EwabeamError(f"no Beam job server answers at {endpoint}") from None
    names = {option.name for option in described.options}
    known = {f"--{name}" for name in names.union(PipelineOptions([]).get_all_options())}
    for flag in (arg.partition("=")[0] for arg in beam_args if arg.startswith("--")):
        if flag not in known and PipelineOptions([flag, "1"]).get_all_options(True) == {}:
            raise errors.unknown("Beam flag", flag, sorted(known))


def _launch_flink(stack: ExitStack, beam_args: Sequence[str]) -> Launch:
    given = PipelineOptions([f"--flink_version={java.FLINK_VERSION}", *beam_args])
    flink = given.view_as(FlinkRunnerOptions)
    known = given.get_all_options(retain_unknown_options=True)
    defaults = ["--runner=PortableRunner", "--default_sdk_harness_log_level=WARN"]
    if embedded := flink.flink_master in EMBEDDED:
        port = java.free_port()
        master = Master(f"{java.LOOPBACK}:{port}")
        settings = {"rest.bind-address": java.LOOPBACK, "rest.bind-port": str(port)}
        # Workers that import and compile on busy cores can starve a heartbeat, and none is needed.
        settings |= {"heartbeat.timeout": "3600000", "pekko.ask.timeout": "10 min"}
        slots = thread_count()
    else:
        master = Master(flink.flink_master)
        slots = master.call("/overview")["slots-available"]
    parallelism = flink.parallelism if flink.parallelism > 0 else max(slots, 1)
    if parallelism > slots and not embedded:
        note(f"the job needs {parallelism} slots, and waits for them: Flink has {slots} free")
    # Python needs a process for each core. 0 leaves the number to each task manager.
    processes = parallelism if embedded else 0
    defaults += [f"--parallelism={parallelism}", f"--sdk_worker_parallelism={processes}"]
    if not known["environment_type"]:
        defaults += ["--environment_type=PROCESS", "--sdk_location=container"]
        if not known["environment_config"]:
            defaults += [f"--environment_config={json.dumps({'command': _worker_command()})}"]
    if not (endpoint := known["job_endpoint"]):
        program = java.find_java()
        jar = _job_server_jar(flink.flink_job_server_jar, flink.flink_version)
        endpoint = stack.enter_context(job_server(program, jar))
    _check_flags(beam_args, endpoint)
    own = [f"--job_endpoint={endpoint}"]
    if not embedded:  # Beam's Java side cannot read a URL that ends in a slash
        own += [f"--flink_master={master.url}"]
    file = None
    if embedded:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="ewabeam-flink-"))
        file, theirs = Path(folder, SETTINGS), known.get("flink_conf_dir")
        _add_settings(Path(theirs, SETTINGS) if theirs else None, file, settings)
        own += ["--flink_master=[local]", f"--flink_conf_dir={folder}"]
    return Launch([*defaults, *beam_args, *own], master, file, parallelism)


def _worker_command() -> str:
    found = shutil.which(WORKER, path=sysconfig.get_path("scripts")) or shutil.which(WORKER)
    if found is None:
        raise errors.EwabeamError(f"{WORKER} is not on PATH: install ewabeam with pip")
    return os.path.abspath(found)


def _job_server_jar(jar: str | None, flink_version: str) -> str:
    if jar is None:
        if not java.runner_jar(flink_version).is_file():
            note("fetching Beam's Flink runner with Maven, once")
        return str(java.fetch_runner(flink_version))
    if not os.path.isfile(jar):
        raise errors.UsageError(f"--flink_job_server_jar: no such file: {jar}")
    return jar


def _add_settings(source: Path | None, target: Path, settings: Mapping[str, str]) -> None:
    earlier = (yaml.safe_load(source.read_bytes()) if source else None) or {}
    target.write_text(yaml.safe_dump({**earlier, **settings}), encoding="utf-8")


def failure(trace: str) -> errors.EwabeamError:
    """The cause of a failed job, from the Java and Python stacks that the runner reports."""
    if ours := OUR_ERROR.findall(trace):
        kind, message = ours[-1]
        return getattr(errors, kind, errors.EwabeamError)(message.partition(" [while running")[0])
    trace = trace.rpartition("failed in state FAILED: ")[2]
    causes = ANY_ERROR.findall(trace) or trace.splitlines() or ["no reason was given"]
    return errors.EwabeamError(f"the job failed: {causes[-1][:500]}")
