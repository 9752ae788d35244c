"""What the commit loop asks of a sink."""

from typing import Protocol

import pyarrow as pa

from ewabeam.core.arrays import Numbers
from ewabeam.options import Options
from ewabeam_jobs.connectors.commit import Commit

Undo = dict[bytes, bytes]
"""Each key's record from before some rows were folded; empty for a key that was new."""


class Draft(Protocol):
    """One commit's output, on its way into the staging folder."""

    def write(self, batch: pa.RecordBatch) -> Numbers | None:
        """Returns a mask of the rows that are too large for the sink, if there are any."""

    def cut(self, undo: Undo, ties: int) -> None:
        """Ends a stretch of rows. A later refold can start again from `undo`."""

    def close(self) -> None:
        """Lets go of open files, whether or not the draft is whole."""


class Sink(Protocol):
    def draft(self, commit: Commit, options: Options) -> Draft: ...

    def publish(self) -> None:
        """Delivers what is committed and not delivered yet. A crash inside does no harm."""

    def close(self) -> None: ...
