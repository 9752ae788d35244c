"""The stream job on Flink: one unbounded pipeline, whose checkpoints hold the state."""

from argparse import Namespace
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

from ewabeam.beam.coders import BUCKETED
from ewabeam.beam.fold import FoldBuckets
from ewabeam.core.series import Folded
from ewabeam.errors import UsageError
from ewabeam.state.store import Store
from ewabeam_jobs import console
from ewabeam_jobs.flink import stream_setup
from ewabeam_jobs.flink.launch import Launch, explained, is_flink, launch
from ewabeam_jobs.flink.stream_folder import StreamFolder
from ewabeam_jobs.flink.stream_sink import Delivery, GatherDeliveries, WriteDeliveries
from ewabeam_jobs.flink.stream_source import REJECTS, Reading, ReadLanes
from ewabeam_jobs.flink.supervisor import Supervisor, stop_abandoned
from ewabeam_jobs.flink.watermark import CELL
from ewabeam_jobs.local.stream import resumed_output
from ewabeam_jobs.settings import Settings
from ewabeam_jobs.stopping import Stop, Stopped
from ewabeam_jobs.summary import Summary

DEFAULTS = (
    "--checkpointing_interval=10000",
    "--max_bundle_time_mills=250",
    "--state_backend=filesystem",
)
# The writers and the next run rely on these.
FIXED = (
    "--streaming",
    # Turns chaining off: at parallelism 1 it would rename the first step, and no restore would fit.
    "--operator_chaining",
    "--finish_bundle_before_checkpointing",
    "--externalized_checkpoints_enabled",
    "--retain_externalized_checkpoints_on_cancellation",
)
_OWN_FLAGS = ("state_backend_storage_path", "job_name", "checkpointing_mode")
_DELIVERIES = beam.typehints.Tuple[int, Any]


def run(args: Namespace) -> Summary:
    settings = Settings.of(args)
    given = _given(args.beam_args)
    _check(args, settings, given)
    folder = StreamFolder(Path(args.state).expanduser().absolute())
    output = resumed_output(args, settings, folder.state)
    summary = Summary()
    with ExitStack() as stack, suppress(Stopped):
        stack.enter_context((stop := Stop()).on_signals())
        store = stack.enter_context(Store(folder.state, write=True, on_flink=True))
        name = f"ewabeam-stream-{store.get('id')}"
        setup = stream_setup.Setup(args, settings, output, store, stop)
        stop_abandoned(setup.note.get("master"), name, folder)
        cluster = stack.enter_context(launch(args.runner, args.beam_args))
        lanes = setup.lanes(cluster.parallelism)
        writing = WriteDeliveries(setup.sink(), folder)
        folder.create()
        setup.save(cluster, folder)
        cluster, run_folder = _from_last_snapshot(cluster, folder, given.get("savepoint_path"))
        reading = Reading(
            run=str(run_folder),
            folder=folder,
            lanes=lanes,
            layout=setup.layouts.layout,
            options=setup.layouts.options,
            buckets=setup.note["buckets"],
            wait=settings.wait // 1000,
            max_future=settings.max_future,
            strict=args.strict,
        )
        own = [f"--job_name={name}", f"--state_backend_storage_path={run_folder.as_uri()}"]
        pipeline = beam.Pipeline(options=cluster.options(*DEFAULTS, *FIXED, *own))
        build(pipeline, reading, writing)
        with explained():
            summary = Supervisor(cluster, name, folder, run_folder, output.rejects).run(
                pipeline, stop
            )
    return summary


def build(pipeline: beam.Pipeline, reading: Reading, writing: WriteDeliveries) -> None:
    """Flink finds saved state by these steps' labels, so they must stay as they are."""
    read = (
        pipeline
        | "Start" >> beam.Impulse()
        | "Lanes" >> beam.FlatMap(_lanes, reading.lanes.count).with_output_types(int)
        | "Read" >> beam.ParDo(ReadLanes(reading)).with_outputs(REJECTS, main="rows")
    )
    read.rows.element_type = BUCKETED
    fold = FoldBuckets(reading.options, reading.folder.seed, CELL)
    results = (
        read.rows
        | "Fold" >> beam.ParDo(fold).with_output_types(Folded)
        | "Gather" >> beam.ParDo(GatherDeliveries(reading)).with_output_types(_DELIVERIES)
    )
    rejects = read[REJECTS] | "Rejects" >> beam.MapTuple(_rejects).with_output_types(_DELIVERIES)
    _ = (results, rejects) | "Deliveries" >> beam.Flatten() | "Write" >> beam.ParDo(writing)


def _lanes(_: bytes, count: int) -> Iterable[int]:
    return range(count)


def _rejects(lane: int, lines: list[bytes]) -> tuple[int, Any]:
    return lane, tuple(Delivery(rejects=tuple(lines)))


def _given(beam_args: list[str]) -> dict[str, Any]:
    flags: dict[str, Any] = PipelineOptions(beam_args).get_all_options(True, None, True)
    return flags


def _check(args: Namespace, settings: Settings, beam_flags: dict[str, Any]) -> None:
    if not is_flink(args.runner):
        raise UsageError(f"stream runs on --runner local or flink, not on {args.runner}")
    refused = {
        "standard input": settings.inputs == ("-",),
        "MQTT": settings.source and settings.source.scheme != "kafka",
        "standard output": args.output in (None, "-"),
        "--late refold": args.late == "refold",
        "--expire": settings.expire,
    }
    for what in (what for what, used in refused.items() if used):
        raise UsageError(f"{what} needs --runner local; Flink goes from and to Kafka or a folder")
    for name in (name for name in _OWN_FLAGS if name in beam_flags):
        raise UsageError(f"--{name} is set by ewabeam, so that the next run finds this one's state")
    if str(beam_flags.get("checkpointing_interval")) == "-1":
        raise UsageError("--checkpointing_interval=-1 would lose the averages at the first failure")


def _from_last_snapshot(
    cluster: Launch, folder: StreamFolder, named: str | None
) -> tuple[Launch, Path]:
    last = folder.last_snapshot()
    if snapshot := named or (last and last.as_uri()):
        console.note(f"going on from {named or last}")
        cluster = cluster.restoring(snapshot)
    return cluster, folder.new_run(last)
