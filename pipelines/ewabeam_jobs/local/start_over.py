"""What each kind of rebuild does first."""

import numpy as np

from ewabeam.options import Options
from ewabeam.state.records import FORGOTTEN, FORGOTTEN_UNTIL, LAYOUT, OPTIONS
from ewabeam.state.store import Store
from ewabeam.watch.journal import Journal, save_watch
from ewabeam_jobs.connectors.files.sink import FolderSink
from ewabeam_jobs.settings import Settings


def start_over(
    settings: Settings, store: Store, sink: FolderSink, old: Options, new: Options
) -> None:
    """Forgets the averages and the output, in a transaction that the next commit ends."""
    store.begin()
    if (old.key, old.time) != (new.key, new.time):
        save_watch(store, None)
    elif settings.watch:  # so that the rules know which rows are behind them
        Journal(store, settings.watch, new).save(np.empty(0, np.int64))
    sink.start_over(store)
    store.clear_series()
    store.update(store.without(FORGOTTEN) | {FORGOTTEN_UNTIL: None, LAYOUT: None, OPTIONS: None})
