"""The count that accounts for every row."""

from dataclasses import dataclass, field

COUNTS = ("read", "written", "rejected", "tied", "late", "duplicates", "skipped", "events")


@dataclass
class Summary:
    read: int = 0
    written: int = 0
    rejected: int = 0  # entries in the rejects; a row with an unreadable value is also written
    tied: int = 0
    late: int = 0
    duplicates: int = 0
    skipped: int = 0  # messages that hold no row, and so are not among those read
    rejects_file: str | None = None
    events: int = 0
    events_place: str | None = None  # set where the job has rules
    ignored_columns: list[str] = field(default_factory=list)  # they came after the output's first

    def add(self, other: "Summary") -> None:
        for name in COUNTS:
            setattr(self, name, getattr(self, name) + getattr(other, name))

    def add_folded(self, written: int, tied: int, duplicates: int) -> None:
        self.written += written
        self.tied += tied
        self.duplicates += duplicates

    def add_refused(self, rows: int) -> None:
        """They were counted as written, perhaps by an earlier run."""
        self.written = max(0, self.written - rows)
        self.rejected += rows

    def __str__(self) -> str:
        where = f" (see {self.rejects_file})" if self.rejected and self.rejects_file else ""
        parts = [
            f"{self.read:,} rows read",
            f"{self.written:,} written",
            f"{self.rejected:,} rejected{where}",
            f"{self.tied:,} tied in time",
        ]
        if self.late:
            parts.append(f"{self.late:,} late")
        if self.duplicates:
            parts.append(f"{self.duplicates:,} duplicates dropped")
        if self.skipped:
            parts.append(f"{self.skipped:,} messages passed over")
        if self.events_place:
            where = f" (see {self.events_place})" if self.events else ""
            parts.append(f"{self.events:,} event{'s' * (self.events != 1)}{where}")
        return ", ".join(parts)


# What the job in this process has done so far, for the summary of one that fails.
so_far = Summary()


def tracked(summary: Summary) -> Summary:
    global so_far
    so_far = summary
    return summary
