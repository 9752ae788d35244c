"""Repeats among the files of a job that reads them all at once."""

from collections.abc import Iterable

from ewabeam_jobs import console
from ewabeam_jobs.connectors.files.copies import CopyRule, likely_originals_first
from ewabeam_jobs.formats.files import InputFile
from ewabeam_jobs.formats.layout import Layout
from ewabeam_jobs.formats.rows import Rows
from ewabeam_jobs.reading.reader import read_files
from ewabeam_jobs.repeats.kinship import Kinship
from ewabeam_jobs.settings import Settings
from ewabeam_jobs.summary import Summary


class WholeFiles:
    """`files` are those to fold. `kin` is None where no two of them can overlap."""

    def __init__(self, files: list[InputFile], layout: Layout, settings: Settings) -> None:
        rule = CopyRule(layout.options, bool(layout.time), settings.duplicates == "all")
        self._originals, self._layout = rule.copies_among(likely_originals_first(files)), layout
        self._copies = [file for file in files if file.path in self._originals]
        self.files = [file for file in files if file.path not in self._originals]
        self.kin = None
        if layout.time and len(self.files) > 1 and not settings.duplicates:
            self.kin = Kinship.of_paths([file.path for file in self.files], layout.options.no_key)

    def count_copies(self, summary: Summary) -> None:
        rows = count_as_duplicates(read_files(self._copies, self._layout), summary)
        if rows:
            console.note(copies_note(self._originals))


def count_as_duplicates(found: Iterable[Rows], summary: Summary) -> int:
    rows = sum(rows.read for rows in found)
    summary.read += rows
    summary.duplicates += rows
    return rows


def copies_note(originals: dict[str, str]) -> str:
    copy, original = min(originals.items())
    more = f", and {len(originals) - 1:,} more files are copies" * (len(originals) > 1)
    return f"{copy} repeats {original}{more}: those rows count once"
