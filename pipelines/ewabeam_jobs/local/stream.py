"""`etl` and `stream` on one machine."""

import errno
import os
import shutil
from contextlib import ExitStack, closing
from importlib import import_module

from ewabeam.errors import DataError, EwabeamError
from ewabeam.state.store import Store
from ewabeam_jobs import console
from ewabeam_jobs.connectors.files.source import FolderSource
from ewabeam_jobs.connectors.layouts import Layouts
from ewabeam_jobs.connectors.places import with_places
from ewabeam_jobs.connectors.registry import open_sink, open_source
from ewabeam_jobs.connectors.source import SourceJob
from ewabeam_jobs.local.attempt import StreamJob
from ewabeam_jobs.local.loop import Loop
from ewabeam_jobs.local.metrics import loop_metrics
from ewabeam_jobs.local.origins import Origins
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
        layouts = Layouts(store, settings)
        sink = opened.enter_context(closing(open_sink(settings, stop)))
        job = StreamJob(settings, store, layouts, Origins(store), sink, stop)
        if settings.watch:
            job.watcher = opened.enter_context(closing(Watcher(settings, store, layouts, stop)))
        shutil.rmtree(job.spill, ignore_errors=True)
        job.spill.mkdir()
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
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            raise EwabeamError(
                f"cannot write to the state {settings.state} or the output {settings.output} "
                f"({os.strerror(error.errno)}): make room and run again; no row is lost"
            ) from error
    if held := loop.held:
        console.note(f"{held:,} rows wait in the state for the next run")
    if settings.once and isinstance(source, FolderSource) and source.watch.problems:
        *others, last = (text for _, text in source.watch.problems.values())
        console.note(str(loop.totals))
        for text in others:
            console.say(f"error: {text}")
        raise DataError(last)
    return loop.totals
