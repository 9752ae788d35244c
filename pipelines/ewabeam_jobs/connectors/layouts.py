"""The layout of a resumed run's input: settled once, and then kept in the state."""

import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace

from ewabeam.core.series import stat_fields
from ewabeam.durations import SECOND
from ewabeam.errors import DataError, StateError, UsageError
from ewabeam.options import Options
from ewabeam.state.notes import Changes, made_otherwise
from ewabeam.state.records import LAYOUT, OPTIONS, SavedLayout
from ewabeam.state.store import Store
from ewabeam_jobs import console
from ewabeam_jobs.formats.layout import Layout
from ewabeam_jobs.formats.options import ReadOptions
from ewabeam_jobs.formats.rows import NoRows, TooFewRows
from ewabeam_jobs.formats.schemas import fitted, names_in_schema, widened
from ewabeam_jobs.formats.stores import names_in
from ewabeam_jobs.formats.texts import folded, listed
from ewabeam_jobs.inference.sampling import Sample
from ewabeam_jobs.inference.time_format import NO_TIME
from ewabeam_jobs.settings import Settings

Survey = Callable[[ReadOptions, Layout | None], Layout]
Carry = Callable[[Options, Options], None]

# These change what a reading or a time means, so they hold for as long as the state does.
_MEANINGS = ("timezone", "time_format", "time_unit", "decimal", "missing", "valid")
# So many rows show whether the options fit. Fewer could be a few strays and no more.
TELLING_ROWS = 100
# Rows that wait anyway may as well show the columns together: the very first could be a stray.
_GATHER_SECONDS = 2.0
_PATIENCE_SECONDS = 10.0
_PATIENCE_ROWS = 10
_MOST_IGNORED = 100  # that are named


def layout_notes(medium: str, layout: Layout, options: Options) -> Changes:
    return {
        LAYOUT: SavedLayout(medium, replace(layout, doubt="").to_json()),
        OPTIONS: options.arguments(),
    }


class Layouts:
    """`layout` and `options` are set once `settled`. `changes` must go into the next commit.

    With `--on-change continue`, `carry` takes the state from its options to those that are settled.
    """

    layout: Layout
    options: Options

    def __init__(self, store: Store, settings: Settings, carry: Carry | None = None) -> None:
        self._carry = carry if settings.on_change == "continue" else None
        self.reading, self.settled = settings.reading, False
        self.changes: Changes = {}
        self.ignored: set[str] = set()  # the input's columns that the output has no place for
        self._settings, self._saved_options = settings, store.options
        self._medium = {"files": "files", "stdio": "stdin"}.get(settings.source_kind, "messages")
        self._first_seen: float | None = None
        self._puzzled = self._is_schema_fixed = self._has_yielded = False
        saved = store.get(LAYOUT)
        self.earlier = earlier = Layout.from_json(saved.layout) if saved else None
        if saved and earlier and (saved.medium == "messages") == (self._medium == "messages"):
            self._check_unchanged(earlier.options, () if self._carry else _MEANINGS)
            is_text = bool(earlier.dialect or earlier.shape)
            # After a rebuild with other columns, no source has shown their types yet.
            is_same = self.reading == earlier.options and earlier.first_source
            if is_same and (is_text or self._medium == "files"):
                self._take(earlier)
        if not (self.settled or self._carry):
            self._check_early()

    def keep_earlier(self) -> None:
        """For a job whose rows wait where they are out of reach: no flag may change their form."""
        self._is_schema_fixed = True
        if (earlier := self.earlier) and not (self._carry and self.reading != earlier.options):
            self._check_unchanged(earlier.options, vars(self.reading))
            self.settle(lambda *_: earlier)

    def settle(self, survey: Survey) -> Layout:
        if not self.settled:
            earlier, can_wait = self.earlier, self._medium == "files"
            layout = found = (
                self._beyond_doubt(survey) if can_wait else survey(self.reading, earlier)
            )
            if earlier and self._is_schema_fixed:
                layout = _in_same_schema(found, earlier)
            elif earlier and earlier.options.typed_times == self.reading.typed_times:
                self._check(self._settings.options_for(found))
                if self._output_has_rows():
                    layout = fitted(found, earlier, self._settings.format == "delta")
            self._take(layout)
            self._ignore(found.schema.names)
            self.changes = layout_notes(self._medium, self.layout, self.options)
        return self.layout

    def yields_to(self, survey: Survey) -> bool:
        """Before a job's first commit, takes the time format of files that outnumber the rest."""
        if self.earlier or not self.changes or self._has_yielded:
            return False
        try:
            found, own = survey(self.reading, None), self.layout
        except (DataError, UsageError):
            return False
        if (found.key, found.time, found.value) != (own.key, own.time, own.value):
            return False
        self.settled, self._has_yielded = False, True
        self.settle(lambda *_: found)
        return True

    def gains(self, names: Collection[str], sample: Callable[[], Sample]) -> bool:
        """For rows with columns that the layout lacks. If it takes any in, read the rows again."""
        if len(self.ignored) >= _MOST_IGNORED or not (new := set(names) - self.ignored):
            return False
        before, settings = self.layout, self._settings
        known = names_in_schema(before.schema)
        if not (new := {name for name in new if folded(name) not in known}):
            return False
        can_grow = settings.sink_kind == "files" and settings.runner == "local"
        if can_grow and (settings.format == "delta" or not self._output_has_rows()):
            taken = {folded(field.name) for field in stat_fields(self.options)}
            taken |= {by := settings.partition_by or "", f"partition_{by}"}
            free, shown = [name for name in new if folded(name) not in taken], sample()
            self.layout = widened(before, free, shown.parts, shown.shape)
        self._ignore(new)
        if self.layout.schema == before.schema:
            self.layout = before
            return False
        self.changes = layout_notes(self._medium, self.layout, self.options)
        return True

    def settle_live(self, survey: Survey, rows: int) -> bool:
        """`settle` on the first `rows` of a live source. False while it is better to see more."""
        if self.settled:
            return True
        self._first_seen = self._first_seen or time.monotonic()
        waited = time.monotonic() - self._first_seen
        if rows < TELLING_ROWS and waited < min(self._settings.wait / SECOND, _GATHER_SECONDS):
            return False
        try:
            # Many devices send no time at all, so their first row waits only a little.
            found = self._beyond_doubt(survey, rows, may_lack_time=waited >= _PATIENCE_SECONDS)
            self.settle(lambda *_: found)
        except (UsageError, DataError, StateError) as error:
            if rows >= (TELLING_ROWS if waited < _PATIENCE_SECONDS else _PATIENCE_ROWS):
                raise
            if not (self._puzzled or (isinstance(error, NoRows) and rows == 1)):
                self._puzzled = True
                console.say(f"waiting for a row that fits: {error}")
        return self.settled

    def _beyond_doubt(self, survey: Survey, rows: int = 1, may_lack_time: bool = False) -> Layout:
        """One untypical row must settle nothing. It stays in its source until the next comes."""
        try:
            found = survey(self.reading, self.earlier)
            is_settled = rows >= _PATIENCE_ROWS or (may_lack_time and found.doubt == NO_TIME)
            if found.doubt and not is_settled:
                raise TooFewRows(found.doubt)
        except TooFewRows as error:
            if not self._puzzled:
                self._puzzled = True
                console.say(f"waiting for another row: {error}")
            raise
        return found

    def _output_has_rows(self) -> bool:
        if self._settings.sink_kind != "files":
            return False
        place = str(self._settings.output)
        return any(name[0] not in "._" for name in names_in(place))

    def _ignore(self, names: Iterable[str]) -> None:
        known = names_in_schema(self.layout.schema)
        if lacking := sorted(n for n in names if folded(n) not in known)[:_MOST_IGNORED]:
            self.ignored.update(lacking)
            shown = listed(lacking)
            can_rebuild = self._medium == self._settings.sink_kind == "files"
            advice = "; --on-change rebuild adds it" * (can_rebuild and self._settings.once)
            console.note(f"the output has no column for {shown}, which came later{advice}")

    def _take(self, layout: Layout) -> None:
        self._check(options := self._settings.options_for(layout))
        self.layout, self.options, self.settled = layout, options, True
        console.note(self._settings.describe(layout))

    def _check(self, options: Options) -> None:
        if (saved := self._saved_options) and (differences := saved.differences(options)):
            if not self._carry:
                raise self._refusal(differences)
            self._carry(saved, options)
            self._saved_options = options

    def _check_early(self) -> None:
        """Refuses other options at once, though no row has shown the columns yet."""
        if (saved := self._saved_options) is None:
            return
        columns = {"key": saved.key, "value": saved.value, "time": saved.time}
        for name, given in (("key", self.reading.key), ("value", self.reading.value)):
            known = {column.lower() for column in columns[name] or ()}
            if "*" not in given and not known >= {column.lower() for column in given}:
                columns[name] = given
        self._check(Options.of(**self._settings.averages_among(saved.numeric_inputs) | columns))

    def _check_unchanged(self, earlier: ReadOptions, names: Iterable[str]) -> None:
        def words(options: ReadOptions, name: str) -> object:
            value = getattr(options, name)
            return (" ".join(sorted(value)) if isinstance(value, tuple) else value) or "not set"

        changes = [
            f"{name} was {words(earlier, name)}, and is now {words(self.reading, name)}"
            for name in names
            if words(earlier, name) != words(self.reading, name)
        ]
        if changes:
            raise self._refusal(changes)

    def _refusal(self, differences: Iterable[str]) -> StateError:
        ways = "rebuild|continue" if self._settings.runner == "local" else "continue"
        return made_otherwise(self._settings.state_folder, differences, f"--on-change {ways}, ")


def _in_same_schema(found: Layout, earlier: Layout) -> Layout:
    layout = fitted(found, earlier, adds_columns=False)
    if other := [field.name for field in layout.schema if field not in earlier.schema]:
        raise StateError(
            f"the rows that wait in the savepoint lack {listed(other)}, or hold it in another "
            "type: use the same columns, or a new state"
        )
    return layout
