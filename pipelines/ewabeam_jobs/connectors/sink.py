"""What the commit loop and Flink's writers ask of a sink: stage, then publish."""

from collections.abc import Callable
from contextlib import ExitStack

import pyarrow as pa

from ewabeam.core.arrays import Numbers
from ewabeam.options import Options
from ewabeam.state.notes import Notes
from ewabeam_jobs.connectors.commit import Commit
from ewabeam_jobs.settings import Settings
from ewabeam_jobs.stopping import Stop

Undo = dict[bytes, bytes]
"""Each key's record from before some rows were folded; empty for a key that was new."""


class Draft(ExitStack):
    """One commit's output, on its way into the staging folder. Closing it closes its files."""

    keeps_history = False

    def write(self, batch: pa.RecordBatch) -> Numbers | None:
        """Returns a mask of the rows that are too large for the sink, if there are any."""
        raise NotImplementedError

    def remember(self, undo: pa.RecordBatch) -> None:
        """For the history: some of the stretch's `Undo`, as the columns `key` and `record`."""

    def cut(self, ties: int) -> None:
        """Ends a stretch of rows. A later refold can start again from its beginning."""


class Sink:
    """All that it must remember is in the notes that each call is given."""

    def __init__(self, settings: Settings, stop: Stop) -> None:
        self.settings, self.stop = settings, stop
        # While a call is held up, it gives the cause every few seconds, for the status line.
        self.held_up: Callable[[str], object] = lambda trouble: None

    def check(self, notes: Notes) -> None:
        """Before a run: refuses an output that does not go with these notes."""

    def check_takes_other_columns(self, notes: Notes) -> None:
        """Before the stats change: refuses if the rows so far have fixed the columns."""

    def draft(self, commit: Commit, options: Options) -> Draft:
        raise NotImplementedError

    def publish(self, notes: Notes) -> None:
        """Delivers what is committed and not delivered yet. A crash inside does no harm."""
        raise NotImplementedError

    def newest_files(self, notes: Notes) -> list[str]:
        """The files in which delivered rows can be looked up, the latest first."""
        return []

    def roll_back(self, notes: Notes) -> None:
        """Takes back what was published after these notes, if it can: Flink saves them later."""

    def close(self) -> None:
        pass
