"""The stream job on Flink: one unbounded pipeline, whose checkpoints hold the state."""

from collections.abc import Iterable
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

from ewabeam.beam.coders import BUCKETED
from ewabeam.beam.fold import FoldBuckets
from ewabeam.beam.watch import EVENTS, WatchBuckets, sorted_out
from ewabeam.core.series import Folded
from ewabeam.errors import UsageError
from ewabeam.state.notes import Notes
from ewabeam.state.records import FLINK, ID
from ewabeam.state.store import Store
from ewabeam_jobs import console
from ewabeam_jobs.connectors.continuing import carry_state
from ewabeam_jobs.connectors.layouts import Layouts
from ewabeam_jobs.connectors.places import with_places
from ewabeam_jobs.connectors.registry import open_sink
from ewabeam_jobs.flink.lanes import FlinkJob
from ewabeam_jobs.flink.launch import Launch, explained, is_flink, launch
from ewabeam_jobs.flink.stream_events import event_delivery, prepare_events, stream_watch
from ewabeam_jobs.flink.stream_folder import StreamFolder, snapshot_path
from ewabeam_jobs.flink.stream_metrics import FlinkMetrics
from ewabeam_jobs.flink.stream_setup import first_look, for_workers, saved_stream
from ewabeam_jobs.flink.stream_sink import GatherDeliveries, WriteDeliveries
from ewabeam_jobs.flink.stream_source import REJECTS, ReadLanes
from ewabeam_jobs.flink.supervisor import Supervisor, stop_abandoned
from ewabeam_jobs.flink.watermark import CELL
from ewabeam_jobs.metrics.outlets import open_outlet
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
# Both counts are fixed at the first start, and leave room to raise the parallelism.
_BUCKETS_PER_WORKER = 8
_LANES_PER_WORKER = 4
_DELIVERIES = beam.typehints.Tuple[int, Any]


class _LeftBehind(partial[None]):
    """Pickles as None: the workers get the settled layouts, but not the open state."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


def run(settings: Settings, stop: Stop) -> Summary:
    given: dict[str, Any] = PipelineOptions([*settings.beam_flags]).get_all_options(
        True, None, True
    )
    _check(settings, given)
    settings = for_workers(with_places(settings))
    folder, rejects = StreamFolder(settings.state_folder), Path(str(settings.rejects))
    with ExitStack() as stack, suppress(Stopped):
        outlet = stack.enter_context(open_outlet(settings.metrics))
        store = stack.enter_context(Store(folder.state, write=True, on_flink=True))
        state_id = str(store.get(ID))
        name = f"ewabeam-stream-{state_id}"
        sink = stack.enter_context(closing(open_sink(settings, stop)))
        stream = saved_stream(settings, store)
        layouts = Layouts(store, settings, _LeftBehind(carry_state, store, sink))
        if stream.buckets:
            layouts.keep_earlier()
        stop_abandoned(stream.master, name, folder)
        cluster = stack.enter_context(launch(settings.runner, settings.beam_flags))
        start, partitions = first_look(settings, store, layouts, stop)
        sink.check(store)
        if settings.expire and layouts.layout.time_is_counter:
            raise UsageError("--expire needs real times: say what they count with --time-unit")
        prepare_events(settings, store, stream, stop)
        folder.create()
        if stream.rejects != settings.rejects:
            folder.adopt_rejects(rejects)
        workers = max(cluster.parallelism, 2)
        stream.buckets = stream.buckets or workers * _BUCKETS_PER_WORKER
        stream.lanes = stream.lanes or min(partitions, workers * _LANES_PER_WORKER)
        stream.rejects = settings.rejects
        stream.master = cluster.master.address if cluster.master and not cluster.embedded else None
        with store.transaction():
            store.update(start | layouts.changes | {FLINK: stream})
        (first := Notes(folder.state, {})).update(start)
        cluster, run_folder = _from_last_snapshot(cluster, folder, given.get("savepoint_path"))
        own = [f"--job_name={name}", f"--state_backend_storage_path={run_folder.as_uri()}"]
        pipeline = beam.Pipeline(options=cluster.options(*DEFAULTS, *FIXED, *own))
        build(
            pipeline,
            FlinkJob(
                settings, layouts, folder, stream, state_id, name + run_folder.name, first.saved
            ),
        )
        supervisor = Supervisor(cluster, name, folder, run_folder, rejects)
        if outlet:
            supervisor.after_look = FlinkMetrics(outlet, folder).look
            stack.callback(supervisor.after_look)
        with explained():
            return replace(supervisor.run(pipeline, stop), events_place=settings.events)
    return Summary()


def build(pipeline: beam.Pipeline, job: FlinkJob) -> None:
    """Flink finds saved state by these steps' labels, so they must stay as they are."""
    read = (
        pipeline
        | "Start" >> beam.Impulse()
        | "Lanes" >> beam.FlatMap(_lanes, job.stream.lanes).with_output_types(int)
        | "Read" >> beam.ParDo(ReadLanes(job)).with_outputs(REJECTS, main="rows")
    )
    read.rows.element_type = BUCKETED
    folded, events = _fold(read.rows, job)
    results = folded | "Gather" >> beam.ParDo(GatherDeliveries(job)).with_output_types(_DELIVERIES)
    rejects = read[REJECTS] | "Rejects" >> beam.Map(lambda pair: pair).with_output_types(
        _DELIVERIES
    )
    _ = (
        (results, rejects, *events)
        | "Deliveries" >> beam.Flatten()
        | "Write" >> beam.ParDo(WriteDeliveries(job))
    )


def _fold(rows: beam.PCollection, job: FlinkJob) -> tuple[Any, list[Any]]:
    """Rules add no step that has state, so they may come and go from savepoint to savepoint."""
    make = partial(WatchBuckets, watch) if (watch := stream_watch(job)) else FoldBuckets
    # The job has checked its options, and an idle bucket may be more than one change behind.
    fold = make(job.layouts.options, job.folder.seed, CELL, continues=True)
    folded = rows | "Fold" >> beam.ParDo(fold).with_output_types(Folded)
    if not watch:
        return folded, []
    outputs = sorted_out(folded)
    deliveries = beam.Map(event_delivery, job).with_output_types(_DELIVERIES)
    return outputs.rows, [outputs[EVENTS] | "Events" >> deliveries]


def _lanes(_: bytes, count: int) -> Iterable[int]:
    return range(count)


def _check(settings: Settings, beam_flags: dict[str, Any]) -> None:
    if not is_flink(settings.runner):
        raise UsageError(f"stream runs on --runner local or flink, not on {settings.runner}")
    refused = {
        "standard input": settings.source_kind == "stdio",
        "an MQTT source": settings.source_kind == "mqtt",
        "standard output": settings.sink_kind == "stdio",
        "--format delta": settings.format == "delta",
        "--on-change rebuild": settings.on_change == "rebuild",
        "--late refold": settings.late == "refold",
    }
    for what in (what for what, used in refused.items() if used):
        raise UsageError(
            f"{what} needs --runner local; Flink reads Kafka, a folder or a Delta table, "
            "and adds to Kafka, MQTT or a plain folder"
        )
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
    return cluster, folder.new_run(last, snapshot_path(named) if named else None)
