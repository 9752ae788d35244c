"""Puts an `etl` or `stream` job together from its flags, and runs it."""

import os
import shutil
from argparse import Namespace
from contextlib import ExitStack, closing
from functools import partial
from importlib import import_module
from pathlib import Path

from ewabeam.durations import SECOND
from ewabeam.errors import DataError, UsageError
from ewabeam.options import AVERAGE_OPTIONS, Options
from ewabeam.state.store import Store
from ewabeam_jobs import console, flags
from ewabeam_jobs.connectors.files.batch_output import Output
from ewabeam_jobs.connectors.files.sink import FolderSink
from ewabeam_jobs.connectors.files.source import FolderSource
from ewabeam_jobs.connectors.files.watch import FolderWatch
from ewabeam_jobs.connectors.kafka.consumer import KafkaTopic
from ewabeam_jobs.connectors.kafka.sink import KafkaSink
from ewabeam_jobs.connectors.kafka.source import KafkaSource
from ewabeam_jobs.connectors.layouts import Kind, Layouts
from ewabeam_jobs.connectors.mqtt.source import MqttSource
from ewabeam_jobs.connectors.sink import Sink
from ewabeam_jobs.connectors.source import Source
from ewabeam_jobs.connectors.stdio.sink import StdoutSink
from ewabeam_jobs.connectors.stdio.source import StdinSource
from ewabeam_jobs.formats.files import find_files, is_url
from ewabeam_jobs.formats.options import ReadOptions
from ewabeam_jobs.local.attempt import Job
from ewabeam_jobs.local.loop import Loop
from ewabeam_jobs.local.origins import Origins
from ewabeam_jobs.settings import Settings
from ewabeam_jobs.stopping import Stop, Stopped
from ewabeam_jobs.summary import Summary

# Rows that wait anyway may as well show the columns together: the very first could be a stray.
_GATHER_SECONDS = 2.0
_REJECT_START = b'{"source":'


def run_job(args: Namespace, settings: Settings, stop: Stop) -> Summary:
    state = Path(args.state).expanduser()
    output = resumed_output(args, settings, state)
    can_refold = output.is_folder and output.form == "parquet"
    if args.late == "refold" and not can_refold:
        raise UsageError("--late refold needs a Parquet folder as the output")
    refold = args.late == "refold" or (args.late is None and settings.once and can_refold)
    reading = flags.read_options(args, typed_times=output.form == "parquet")
    kind: Kind = (
        "messages" if settings.source else "stdin" if settings.inputs == ("-",) else "files"
    )
    if kind == "files":
        check_inputs(settings.inputs, output.path, state, output.rejects)
    with ExitStack() as opened:
        store = opened.enter_context(Store(state, write=True))
        gather = min(settings.wait / SECOND, _GATHER_SECONDS)
        layouts = Layouts(store, kind, reading, partial(flags.fold_options, args), gather)
        if not layouts.settled:
            _check_early(args, reading, store)
        sink = opened.enter_context(closing(_sink(settings, output, store, refold, stop)))
        parts = sink.parts if refold and isinstance(sink, FolderSink) else None
        job = Job(
            settings, store, layouts, Origins(store), sink, parts, output.rejects, args.strict, stop
        )
        shutil.rmtree(job.spill, ignore_errors=True)
        job.spill.mkdir()
        loop = Loop(job)
        own = [path for path in (output.path, state, output.rejects, args.summary) if path]
        source = opened.enter_context(closing(_source(job, loop, kind, own)))
        try:
            loop.recover()
            if not settings.once:
                import_module(
                    "ewabeam_jobs.local.pipeline"
                )  # so that the first row does not wait for Beam
            loop.run(source)
        except Stopped:
            console.note("stopped before the end of a commit; the next run takes it up")
    if held := loop.held:
        console.note(f"{held:,} rows wait in the state for the next run")
    if settings.once and isinstance(source, FolderSource) and source.watch.problems:
        *others, last = (text for _, text in source.watch.problems.values())
        console.note(str(loop.totals))
        for text in others:
            console.say(f"error: {text}")
        raise DataError(last)
    return loop.totals


def resumed_output(args: Namespace, settings: Settings, state: Path) -> Output:
    if settings.sink or args.output in (None, "-"):
        if args.format == "parquet":
            raise UsageError("standard output takes csv or jsonl: name a folder with -o")
        form = "jsonl" if settings.sink else args.format
        output = Output.of(None, form, args.rejects or str(state / "rejects.jsonl"))
    else:
        output = Output.of(args.output, args.format, args.rejects)
    if output.rejects.is_dir():
        raise UsageError(f"--rejects {output.rejects} is a folder; it must name a file")
    if args.rejects and output.rejects.is_file():
        with output.rejects.open("rb") as earlier:
            if not _REJECT_START.startswith(earlier.read(len(_REJECT_START))):
                raise UsageError(f"--rejects {output.rejects} holds something other than rejects")
    if output.path is None:
        return output
    if not output.is_folder:
        raise UsageError(f"{args.command} adds parts to a folder, not to the file {args.output}")
    for flag, path in (("--state", state), ("--rejects", output.rejects)):
        if path.resolve().is_relative_to(output.path.resolve()):
            raise UsageError(f"{flag} {path} must lie outside the output")
    return output


def check_inputs(inputs: tuple[str, ...], *own: Path | None) -> None:
    for name in (name for name in inputs if not is_url(name)):
        for path in own:
            if path and Path(name).expanduser().resolve().is_relative_to(path.resolve()):
                raise UsageError(f"the input {name} lies in {path}, which the job writes")
        if not os.path.exists(name):
            find_files([name], needed=False)


def _check_early(args: Namespace, reading: ReadOptions, store: Store) -> None:
    """Refuses other options at once, though no row has shown the columns yet."""
    if (saved := store.options) is None:
        return
    columns = {"key": saved.key, "value": saved.value, "time": saved.time}
    for name in ("key", "value"):
        given = getattr(reading, name)
        known = {column.lower() for column in columns[name] or ()}
        if "*" not in given and not known >= {column.lower() for column in given}:
            columns[name] = given
    averages = {name: getattr(args, name, None) for name in AVERAGE_OPTIONS}
    store.check(Options.of(**averages | columns))


def _sink(settings: Settings, output: Output, store: Store, refold: bool, stop: Stop) -> Sink:
    if settings.sink:
        return KafkaSink(settings.sink, settings.sink_options, store, stop)
    if output.path:
        return FolderSink(store, output.path, output.form, refold)
    return StdoutSink(store, output.form)


def _source(job: Job, loop: Loop, kind: Kind, own: list[Path | str]) -> Source:
    settings, address = job.settings, job.settings.source
    if address and job.layouts.reading.key_from_file:
        raise UsageError("--key-from-file needs files; for messages use --key-from-message")
    if address and address.scheme == "kafka":
        topic = KafkaTopic(address, settings.source_options, settings.start)
        return KafkaSource(topic, job.store, job.layouts)
    if address:
        return MqttSource(address, settings.source_options, job.store, job.layouts)
    if kind == "stdin":
        return StdinSource(job.layouts)
    ignored = tuple(os.path.realpath(path) + os.sep for path in own)
    watch = FolderWatch(settings.inputs, job.layouts.reading, settings.settle, ignored=ignored)
    return FolderSource(watch, job.store, job.layouts, loop.is_new, settings.once)
