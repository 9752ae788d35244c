"""The parts of a resumed job."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ewabeam.state.store import Store
from ewabeam_jobs.connectors.layouts import Layouts
from ewabeam_jobs.connectors.sink import Sink
from ewabeam_jobs.local.origins import Origins
from ewabeam_jobs.local.reread import Reread
from ewabeam_jobs.local.watcher import Watcher
from ewabeam_jobs.repeats.boundary import Boundary
from ewabeam_jobs.settings import Settings
from ewabeam_jobs.stopping import Stop

SPILL = "spill"  # the folder of a sort's files, in the state


@dataclass
class StreamJob:
    """What stays the same from commit to commit."""

    settings: Settings
    store: Store
    layouts: Layouts
    origins: Origins
    sink: Sink
    stop: Stop
    watcher: Watcher | None = None
    reread: Reread | None = None  # until the commit that has all the files' rows again

    @cached_property
    def boundary(self) -> Boundary:
        return Boundary(self.store, self.settings)

    @property
    def spill(self) -> Path:
        return self.store.folder / SPILL
