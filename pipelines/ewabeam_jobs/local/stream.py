"""`etl` and `stream` on one machine."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from importlib import import_module

from ewabeam.errors import DataError, EwabeamError
from ewabeam.options import Options
from ewabeam.state.store import Store
from ewabeam_jobs import console
from ewabeam_jobs.connectors.continuing import carry_state
from ewabeam_jobs.connectors.files.source import FolderSource
from ewabeam_jobs.connectors.layouts import Layouts
from ewabeam_jobs.connectors.places import with_places
from ewabeam_jobs.connectors.registry import open_sink, open_source
from ewabeam_jobs.connectors.sink import Sink
from ewabeam_jobs.connectors.source import SourceJob
from ewabeam_jobs.local.job import SPILL, StreamJob
from ewabeam_jobs.local.loop import Loop
from ewabeam_jobs.local.metrics import loop_metrics
from ewabeam_jobs.local.origins import Origins
from ewabeam_jobs.local.publishing import recover
from ewabeam_jobs.local.rebuild import rebuild, reread_with_set_clock
from ewabeam_jobs.local.repeats import with_saved_duplicates
from ewabeam_jobs.local.watcher import Watcher
from ewabeam_jobs.metrics.outlets import open_outlet
from ewabeam_jobs.settings import Settings
from ewabeam_jobs.stopping import Stop, Stopped
from ewabeam_jobs.summary import Summary


def run(settings: Settings, stop: Stop) -> Summary:
    settings = with_places(settings)
    with ExitStack() as opened:
        outlet = opened.enter_context(open_outlet(settings.metrics))
        store = opened.enter_context(Store(settings.state_folder, write=True))
        settings = with_saved_duplicates(settings, store)
        sink = opened.enter_context(closing(open_sink(settings, stop)))
        opened.enter_context(_full_disk_explained(settings))
        try:
            job = _job(settings, store, sink, stop)
        except Stopped:
            console.note("stopped before the end of the rebuild; nothing has changed")
            return Summary()
        layouts = job.layouts
        if settings.watch:
            job.watcher = opened.enter_context(closing(Watcher(settings, store, layouts, stop)))
        loop = Loop(job)
        source = open_source(SourceJob(settings, store, layouts, loop.is_new))
        opened.callback(source.close)
        show_metrics = opened.enter_context(loop_metrics(outlet, job, source, loop.totals))
        try:
            loop.recover()
            if not settings.once:  # so that the first row does not wait for Beam
                import_module("ewabeam_jobs.local.pipeline")
            loop.run(source, show_metrics)
        except Stopped:
            console.note("stopped before the end of a commit; the next run takes it up")
        if settings.on_change == "continue" and store.options and not layouts.settled:
            console.note("no new row has shown the columns: give --on-change at the next run too")
    if held := loop.held:
        console.note(f"{held:,} rows wait in the state for the next run")
    if settings.once and isinstance(source, FolderSource) and source.watch.problems:
        *others, last = dict.fromkeys(text for _, text in source.watch.problems.values())
        console.note(str(loop.totals))
        for text in others:
            console.say(f"error: {text}")
        raise DataError(last)
    return loop.totals


def _job(settings: Settings, store: Store, sink: Sink, stop: Stop) -> StreamJob:
    """The job, with its state taken to its options as `--on-change` says."""

    def carry(old: Options, new: Options) -> None:
        recover(settings, store, sink)
        carry_state(store, sink, old, new)

    shutil.rmtree(spill := store.folder / SPILL, ignore_errors=True)
    spill.mkdir()
    reread = reread_with_set_clock(settings, store, sink)
    if not reread and settings.on_change == "rebuild":
        reread = rebuild(settings, store, sink, stop)
    layouts = Layouts(store, settings, carry)
    if reread:
        layouts.settle(lambda *_: reread.layout)
    return StreamJob(settings, store, layouts, Origins(store), sink, stop, reread=reread)


@contextmanager
def _full_disk_explained(settings: Settings) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise EwabeamError(
            f"cannot write to the state {settings.state} or the output {settings.output} "
            f"({os.strerror(error.errno)}): make room and run again; no row is lost"
        ) from error
