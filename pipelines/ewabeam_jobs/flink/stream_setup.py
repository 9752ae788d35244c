"""What must be settled before a stream goes to Flink: its layout, its start and its lanes."""

import os
from contextlib import closing, suppress
from dataclasses import replace

from ewabeam.errors import StateError
from ewabeam.state.notes import Changes, made_otherwise
from ewabeam.state.records import COMMIT, FLINK, FlinkStream
from ewabeam.state.store import Store
from ewabeam_jobs import console
from ewabeam_jobs.connectors.layouts import TELLING_ROWS, Layouts
from ewabeam_jobs.connectors.registry import open_source
from ewabeam_jobs.connectors.source import SourceJob, Withdrawn
from ewabeam_jobs.formats.names import absolute
from ewabeam_jobs.inference.checks import Checks
from ewabeam_jobs.settings import Settings
from ewabeam_jobs.stopping import Stop


def for_workers(settings: Settings) -> Settings:
    """Workers have another working folder."""
    inputs = tuple(absolute(os.path.expanduser(name)) for name in settings.inputs)
    state, rejects = str(settings.state_folder.absolute()), absolute(str(settings.rejects))
    summary = settings.summary and absolute(settings.summary)
    return replace(settings, inputs=inputs, state=state, rejects=rejects, summary=summary)


def saved_stream(settings: Settings, store: Store) -> FlinkStream:
    if store.get(COMMIT):
        raise StateError(
            f"the state in {store.folder} belongs to a local etl or stream job: "
            "give Flink a new state, or one from batch --state"
        )
    source = f"the topic {settings.source.path}" if settings.source else "files"
    stream = store.get(FLINK) or FlinkStream(source, str(settings.format))
    ends = {"source": (stream.source, source), "format": (stream.format, settings.format)}
    if changes := [f"{name} was {then}" for name, (then, now) in ends.items() if then != now]:
        raise made_otherwise(store.folder, changes)
    return stream


def first_look(
    settings: Settings, store: Store, layouts: Layouts, stop: Stop
) -> tuple[Changes, int]:
    """The source's first position and its partitions. Its first rows are seen, and not taken."""
    with closing(open_source(SourceJob(settings, store, layouts))) as source:
        while (start := source.start()) is None:
            stop.heed()
        if not layouts.settled:
            console.note("waiting for the first rows, which show the columns")
        while not layouts.settled:
            stop.heed()
            with suppress(Withdrawn):
                first = next(iter(source.poll(0.1).read()), None)
                if first and first.read >= TELLING_ROWS:
                    (checks := Checks(layouts.layout)).see(first)
                    for remark in checks.finish():
                        console.note(remark)
        return start, source.partitions
