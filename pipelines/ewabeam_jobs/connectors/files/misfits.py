"""A file that is written unlike the rest, as with another time format, costs only itself."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress

from ewabeam.errors import DataError, UsageError
from ewabeam_jobs.connectors.layouts import TELLING_ROWS
from ewabeam_jobs.formats.files import InputFile
from ewabeam_jobs.formats.layout import Layout
from ewabeam_jobs.formats.options import ReadOptions
from ewabeam_jobs.formats.rows import Reject, Rows
from ewabeam_jobs.inference.roles import survey

_MOST_TRIED = 15


def survey_most(files: Sequence[InputFile], options: ReadOptions, earlier: Layout | None) -> Layout:
    """The layout of all the files, or if they have none in common, that of most."""
    try:
        return survey(files, options, earlier)
    except (DataError, UsageError):
        tried = files[:: len(files) // _MOST_TRIED + 1] if len(files) > 1 else []
        alike: dict[object, list[InputFile]] = {}
        for file in tried:
            with suppress(DataError, UsageError):
                layout = survey([file], options, earlier)
                alike.setdefault((layout.time, layout.time_format, layout.value), []).append(file)
        most = max(alike.values(), key=lambda some: (len(some), some[0].size), default=tried)
        if len(most) == len(tried):
            raise
    return survey(most, options, earlier)


class Misfits:
    """Finds the files whose rows cannot be read. Taken in, they could not be had again.

    One that only grew is among them only where it would make the whole of a run fail.
    """

    def __init__(self, new: Iterable[str], once: bool) -> None:
        self._new, self._once = set(new), once
        self._kept, self._lost = Counter[str](), Counter[str]()
        self._examples: dict[str, Reject] = {}

    def see(self, rows: Rows) -> Rows:
        for origin in rows.origins:
            self._kept[origin.source] += len(origin.numbers)
        for reject in rows.rejects:
            if not (reject.kept or reject.stray or reject.early):
                self._lost[reject.source] += 1
                self._examples.setdefault(reject.source, reject)
        return rows

    def found(self) -> dict[str, str]:
        all_lost, kept = self._lost.total(), self._kept.total()
        fails = self._once and all_lost > kept and all_lost + kept >= TELLING_ROWS
        return {
            name: f"{name} is passed over, since most of its rows cannot be read "
            f"({self._examples[name]}): write it as the other files are, or move it away"
            for name, lost in self._lost.items()
            if lost > self._kept[name]
            and (fails or (name in self._new and lost >= (TELLING_ROWS if self._kept[name] else 2)))
        }
