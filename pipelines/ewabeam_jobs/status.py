"""What a running stream says on standard error."""

import time

from ewabeam.state.store import Store
from ewabeam_jobs import console
from ewabeam_jobs.formats.rows import Reject
from ewabeam_jobs.summary import Summary

EVERY_SECONDS = 10.0


def status_line(rate: float, lag: int, counts: str, totals: Summary, trouble: str | None) -> str:
    """A source in trouble cannot tell all of its lag."""
    waits = f"{lag:,}" if not trouble else f"{lag:,} or more" if lag else "unknown"
    line = (
        f"{rate:,.{1 if rate < 10 else 0}f} rows/s, lag {waits}, {counts}, "
        f"{totals.late:,} late, {totals.rejected:,} rejected"
    )
    if totals.skipped:
        line += f", {totals.skipped:,} passed over"
    return f"{line}; {trouble}" if trouble else line


class Status:
    def __init__(self, store: Store, totals: Summary) -> None:
        self.held = self._lag = 0
        self._store, self._totals = store, totals
        self._keys: int | None = None
        self._reject: Reject | None = None
        self._advised: set[str] = set()
        self._shown_at, self._shown_rows, self._shown = time.monotonic(), 0, ""

    def committed(self, more_keys: int, reject: Reject | None) -> None:
        self._reject = self._reject or reject
        if self._keys is not None:
            self._keys += more_keys

    def advise(self, notes: list[str]) -> None:
        """Says each note once, though the count of rows in it grows."""
        for note in notes:
            if (subject := note.partition(" in ")[0]) not in self._advised:
                self._advised.add(subject)
                console.note(note)

    def held_up(self, trouble: str) -> None:
        """The output waits, and so the source is not polled."""
        self.show(self._lag, trouble)

    def show(self, lag: int, trouble: str | None = None) -> None:
        """Every few seconds; an idle stream says so once, unless it is in trouble."""
        now, totals, self._lag = time.monotonic(), self._totals, lag
        if now - self._shown_at < EVERY_SECONDS or console.quiet:
            return
        if self._keys is None:
            self._keys = self._store.count()
        rate = (totals.read - self._shown_rows) / (now - self._shown_at)
        line = status_line(
            rate, lag, f"{self.held:,} waiting, {self._keys:,} keys", totals, trouble
        )
        if rate or trouble or line != self._shown:
            console.note(line + (f" (such as {self._reject})" if self._reject else ""))
        self._shown_at, self._shown_rows, self._shown, self._reject = now, totals.read, line, None
