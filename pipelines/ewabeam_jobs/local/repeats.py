"""What a resumed job remembers of its files' repeats, and which rows a poll puts in doubt."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa

from ewabeam.core.columns import NEVER
from ewabeam.state.notes import Changes
from ewabeam.state.records import DUPLICATES, FRONT, KIN, Front, Kin
from ewabeam.state.store import Store
from ewabeam_jobs.connectors.source import FileNews, Withdrawn
from ewabeam_jobs.local.origins import Origins, places
from ewabeam_jobs.repeats.kinship import FOREVER, File, Kinship
from ewabeam_jobs.repeats.moments import times_of
from ewabeam_jobs.repeats.once import Conflicting, Once
from ewabeam_jobs.settings import Settings


def with_saved_duplicates(settings: Settings, store: Store) -> Settings:
    """`--duplicates` holds from the run that gives it, until another does."""
    if settings.duplicates or not (saved := store.get(DUPLICATES)):
        return settings
    return replace(settings, averages=settings.averages | {"duplicates": saved})


class Repeats:
    """Of one poll from files. It lasts over the tries at a commit, which learn from each other."""

    def __init__(self, news: FileNews, store: Store, origins: Origins, settings: Settings) -> None:
        origins.expect(news.numbers)
        self.news, self.files = news, set(news.numbers.values())
        self.since = FOREVER  # a refold must reach back to this time
        self._store, self._origins, self._settings = store, origins, settings
        self._kin: Kinship | None = None
        self._families = np.empty(0, np.int64)  # as they were before this poll
        self._saved: dict[int, Kin] = {}
        latest = store.latest_time() if (front := store.get(FRONT)) is None else NEVER
        self._front = front or Front(0, latest, latest)
        self._latest = NEVER

    @property
    def has_editions(self) -> bool:
        return any(self.news.known[number].first_edition for number in self.news.begun)

    @property
    def reached(self) -> int:
        """No row that was taken in before is later."""
        return self._front.time

    @property
    def others_reached(self) -> int:
        """A row that is later cannot tie with one from another file or edition."""
        return self._front.others if self.files == {self._front.file} else self._front.time

    def see(self, batch: pa.RecordBatch) -> None:
        self._latest = int(times_of(batch).max(initial=self._latest))

    def kinship(self, files: Iterable[int]) -> Kinship:
        """Of the poll's files and these."""
        numbers, known = (
            (self.files | set(filter(self.news.known.__contains__, files))),
            self.news.known,
        )
        if self._kin and numbers <= self._kin.files.keys():
            return self._kin
        names = {number: name for name, number in self.news.numbers.items()}
        in_order = sorted(places(known, numbers).items(), key=lambda item: item[1])
        ranked = {
            n: File(names.get(n, known[n].path), rank, known[n].first_edition or n)
            for rank, (n, _) in enumerate(in_order, 1)
        }
        overlaps, mixes = not self._settings.duplicates, self._settings.reading.no_key
        kin = Kinship(ranked, self._origins.files(), overlaps, mixes)
        self._saved = {int(number): saved for number, saved in self._store.all(KIN).items()}
        for number, file in ranked.items():
            if saved := self._saved.get(file.first_edition):
                kin.families[number], kin.first_ties[number] = self._root(saved.family), saved.tied
        self._kin, self._families = kin, kin.families.copy()
        return kin

    def earliest_tie(self, once: Once) -> int:
        """Files that tie again may overlap, which shows only beside their earlier ties."""
        kin, files = once.outcome.kin, list(self.files)
        in_doubt = (once.outcome.met | (kin.families != self._families))[files]
        return int(kin.first_ties[files][in_doubt].min(initial=FOREVER))

    def refusal(self, conflicting: Conflicting) -> Withdrawn:
        """A file that is new is passed over before one that merely grew."""
        reasons: dict[int, str] = {}
        for one, other, message in conflicting.conflicts:
            blamed = {one, other} & self.news.begun or {one, other} & self.files or self.files
            reasons |= dict.fromkeys(blamed, message)
        return self.news.pass_over(reasons)

    def changes(self) -> Changes:
        changes: Changes = {}
        if self._latest > NEVER:
            only = min(self.files) if len(self.files) == 1 else 0
            time = max(self._latest, self.reached)
            changes[FRONT] = Front(only, time, self.others_reached if only else time)
        if kin := self._kin:
            notable = (kin.families != kin.lineages) | (kin.first_ties < FOREVER)
            for number in np.flatnonzero(notable).tolist():
                first, family = int(kin.lineages[number]), int(kin.families[number])
                saved = self._saved.get(first, Kin(first, FOREVER))
                if (now := Kin(family, min(saved.tied, int(kin.first_ties[number])))) != saved:
                    changes[KIN[first]] = self._saved[first] = now
        return changes

    def _root(self, family: int) -> int:
        while (saved := self._saved.get(family)) and saved.family < family:
            family = saved.family
        return family
