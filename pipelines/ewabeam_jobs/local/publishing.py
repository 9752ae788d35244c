"""Delivers a commit's rejects and rows, also those that a killed run left."""

from pathlib import Path

from ewabeam.errors import StateError
from ewabeam.state.store import Store
from ewabeam_jobs.connectors.commit import drop_uncommitted, unpublished
from ewabeam_jobs.connectors.files.history import sweep_history
from ewabeam_jobs.connectors.files.rejects import publish_rejects
from ewabeam_jobs.connectors.places import check_output_is_there
from ewabeam_jobs.connectors.refused import publish_refused
from ewabeam_jobs.connectors.sink import Sink
from ewabeam_jobs.settings import Settings


def publish(settings: Settings, store: Store, sink: Sink) -> int:
    """Returns the number of rows that the sink refused."""
    rejects = Path(str(settings.rejects))
    publish_rejects(store, rejects)
    sink.publish(store)
    return publish_refused(store, rejects)


def recover(settings: Settings, store: Store, sink: Sink) -> int:
    """Finishes the last commit, and drops what an unfinished one left."""
    check_output_is_there(settings, store)
    sink.check(store)
    drop_uncommitted(store)
    refused = publish(settings, store, sink)
    if unpublished(store):
        raise StateError(
            f"the state in {store.folder} holds rows for another kind of output: "
            "run the earlier command once more, so that they are delivered"
        )
    sweep_history(store)
    return refused
