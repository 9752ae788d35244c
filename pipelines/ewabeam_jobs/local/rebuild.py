"""`--on-change rebuild`: all the rows so far are folded again, in one commit.

The old averages are dropped inside a transaction that only that commit ends, so a kill or a
refusal leaves them. The rows come from the job's output, or from its files where cells are needed.
"""

from collections.abc import Callable
from functools import partial

from ewabeam.options import Options
from ewabeam.state.records import HALF_ROWS, LAYOUT, PROGRESS
from ewabeam.state.store import Store
from ewabeam_jobs import console
from ewabeam_jobs.connectors.continuing import cannot_rebuild
from ewabeam_jobs.connectors.files.sink import FolderSink
from ewabeam_jobs.connectors.sink import Sink
from ewabeam_jobs.formats.layout import Layout
from ewabeam_jobs.formats.rows import Lacking
from ewabeam_jobs.local.publishing import recover
from ewabeam_jobs.local.replay import Replay
from ewabeam_jobs.local.reread import Reread
from ewabeam_jobs.reading.own_output import OF_THE_SOURCE
from ewabeam_jobs.settings import Settings
from ewabeam_jobs.stopping import Stop

_YOUNG_ROWS = 10_000


def rebuild(settings: Settings, store: Store, sink: Sink, stop: Stop) -> Reread | None:
    """Rebuilds from the output, or gives the `Reread` by which the job's first commit does."""
    saved, old = store.get(LAYOUT), store.options
    if old is None:
        return None
    if saved is None:
        store.check(Options.of(**old.arguments() | settings.averages))
        return None
    earlier = Layout.from_json(saved.layout)
    reread = Reread(settings, store, earlier, old)
    reads_otherwise = any(
        setting != getattr(earlier.options, name)
        for name, setting in vars(settings.reading).items()
        if name not in (*OF_THE_SOURCE, "typed_times")
    )
    has_changed = reads_otherwise or _differ(old, settings.options_for(earlier))
    adds_columns = isinstance(sink, FolderSink) and reread.adds_columns()
    if not (has_changed or adds_columns):
        return None
    if not isinstance(sink, FolderSink):
        raise cannot_rebuild("rows that were sent on cannot be taken back")
    recover(settings, store, sink)
    replay = partial(Replay(settings, store, sink, stop, earlier, old).run, saved)
    ways: list[Callable[[], Reread | None]] = [replay] * has_changed
    needs_files = reads_otherwise or adds_columns or store.get(HALF_ROWS)
    ways.insert(0 if needs_files else 1, partial(reread.begin, sink))
    reasons: list[str] = []
    for way in ways:
        try:
            return way()
        except Lacking as lacking:
            reasons += lacking.args
    if has_changed:
        raise cannot_rebuild(", and ".join(dict.fromkeys(reasons)))
    console.note(f"no column is added, since {reasons[0]}")
    return None


def reread_with_set_clock(settings: Settings, store: Store, sink: Sink) -> Reread | None:
    """A young job starts over once its files show that what it took for a counter were uptimes."""
    saved, old, progress = store.get(LAYOUT), store.options, store.get(PROGRESS)
    if not (saved and old and progress and progress.rows < _YOUNG_ROWS):
        return None
    earlier = Layout.from_json(saved.layout)
    if not (earlier.time_is_counter and isinstance(sink, FolderSink)):
        return None
    reread = Reread(settings, store, earlier, old)
    if settings.reading != earlier.options or not reread.shows_dates():
        return None
    recover(settings, store, sink)
    try:
        return reread.begin(sink)
    except Lacking as lacking:
        why = "".join(f", since {reason}" for reason in lacking.args)
        console.note(f"the time now holds dates, but stays a counter{why}: start a new state")
        return None


def _differ(old: Options, new: Options) -> bool:
    return bool(old.differences(new)) or old.duplicates != new.duplicates
