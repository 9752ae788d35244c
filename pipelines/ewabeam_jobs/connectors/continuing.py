"""`--on-change continue`: the saved averages go on under other options."""

from ewabeam.core.carrying import carry_over, check_continuable
from ewabeam.errors import StateError
from ewabeam.options import Options
from ewabeam.state.records import OPTIONS
from ewabeam.state.store import Store
from ewabeam_jobs import console
from ewabeam_jobs.connectors.files.history import end_history
from ewabeam_jobs.connectors.sink import Sink


def carry_state(store: Store, sink: Sink, old: Options, new: Options) -> None:
    """Nothing may be staged. No refold can go back past the change, so the history ends."""
    check_continuable(old, new)
    if {output.name for output in old.outputs} != {output.name for output in new.outputs}:
        sink.check_takes_other_columns(store)
    with store.transaction():
        store.rewrite_records(lambda records: carry_over(records, old, new))
        store.put(OPTIONS, new.arguments())
        store.update(end_history(store))
    console.note(f"going on under other options ({'; '.join(old.differences(new))})")


def cannot_rebuild(why: str) -> StateError:
    return StateError(f"cannot rebuild, since {why}: use --on-change continue, or a new state")
