"""All that a job shows at one moment."""

from collections.abc import Mapping
from dataclasses import dataclass

from ewabeam_jobs.metrics.keys import ShownKeys
from ewabeam_jobs.metrics.text import as_text
from ewabeam_jobs.summary import Summary

COUNTERS = {
    "read": "Rows read.",
    "written": "Rows written with their averages.",
    "rejected": "Entries in the rejects.",
    "late": "Rows that came after a later one of their key.",
}


@dataclass(frozen=True)
class Snapshot:
    counts: Summary  # of this run
    last_commit: float | None = None  # in seconds since 1970
    key_count: int | None = None
    keys: ShownKeys | None = None
    lag: int = 0
    is_source_up: bool = True

    def text(self, earlier: Mapping[str, float]) -> bytes:
        """`earlier` holds the counters that this run adds to."""
        figures: list[tuple[str, str, float | None]] = []
        for count, about in COUNTERS.items():
            name = f"rows_{count}_total"
            figures.append((name, about, earlier.get(name, 0) + getattr(self.counts, count)))
        left_out = self.key_count and self.key_count - (len(self.keys.table) if self.keys else 0)
        figures += [
            ("lag_messages", "Messages that wait at the source.", self.lag),
            ("source_up", "1 unless something keeps rows from coming.", self.is_source_up),
            ("last_commit_timestamp_seconds", "When the job last saved.", self.last_commit),
            ("keys", "Keys that have averages.", self.key_count),
            ("keys_left_out", "Keys that have no series of their own.", left_out),
        ]
        own = as_text((name, about, [({}, x)]) for name, about, x in figures if x is not None)
        return own + (self.keys.text if self.keys else b"")
