"""The layout of a resumed run's input: settled once, and then kept in the state."""

import time
from collections.abc import Callable
from typing import Any, Literal

from ewabeam.errors import DataError, StateError, UsageError
from ewabeam.options import Options
from ewabeam.state.store import Store
from ewabeam_jobs import console
from ewabeam_jobs.formats.layout import Layout
from ewabeam_jobs.formats.options import ReadOptions
from ewabeam_jobs.formats.rows import NoRows

Kind = Literal["files", "stdin", "messages"]
Survey = Callable[[ReadOptions, Layout | None], Layout]

# These change what a reading or a time means, so they hold for as long as the state does.
_MEANINGS = ("timezone", "time_format", "time_unit", "decimal", "missing", "valid")
# So many rows show whether the options fit. Fewer could be a few strays and no more.
TELLING_ROWS = 100
_PATIENCE_SECONDS = 10.0
_PATIENCE_ROWS = 10


def layout_notes(kind: Kind, layout: Layout, options: Options) -> dict[tuple[str, str], Any]:
    return {
        ("", "layout"): {"kind": kind, "layout": layout.to_json()},
        ("", "options"): options.arguments(),
    }


class Layouts:
    """`layout` and `options` are set once `settled`. `notes` must go into the next commit."""

    layout: Layout
    options: Options

    def __init__(
        self,
        store: Store,
        kind: Kind,
        reading: ReadOptions,
        options_for: Callable[[Layout], Options],
        gather_seconds: float = 0,
    ) -> None:
        self._gather_seconds = gather_seconds
        self._first_seen: float | None = None
        self._puzzled = False
        self.reading = reading
        self.settled = False
        self.notes: dict[tuple[str, str], Any] = {}
        self._store, self._kind, self._options_for = store, kind, options_for
        saved = store.get("layout")
        self.earlier = Layout.from_json(saved["layout"]) if saved else None
        if self.earlier:
            same_medium = (saved["kind"] == "messages") == (kind == "messages")
            if same_medium:
                self._check_meanings(self.earlier.options)
            is_text = bool(self.earlier.dialect or self.earlier.shape)
            if same_medium and reading == self.earlier.options and (is_text or kind == "files"):
                self._take(self.earlier)

    def settle(self, survey: Survey) -> Layout:
        if not self.settled:
            self._take(survey(self.reading, self.earlier))
            self.notes = layout_notes(self._kind, self.layout, self.options)
        return self.layout

    def settle_live(self, survey: Survey, rows: int) -> bool:
        """`settle` on the first `rows` of a live source. False while it is better to see more."""
        if self.settled:
            return True
        self._first_seen = self._first_seen or time.monotonic()
        waited = time.monotonic() - self._first_seen
        if rows < TELLING_ROWS and waited < self._gather_seconds:
            return False
        try:
            self.settle(survey)
        except (UsageError, DataError, StateError) as error:
            if rows >= (TELLING_ROWS if waited < _PATIENCE_SECONDS else _PATIENCE_ROWS):
                raise
            if not (self._puzzled or (isinstance(error, NoRows) and rows == 1)):
                self._puzzled = True
                console.say(f"waiting for a row that fits: {error}")
        return self.settled

    def _take(self, layout: Layout) -> None:
        options = self._options_for(layout)
        self._store.check(options)
        self.layout, self.options, self.settled = layout, options, True
        console.note(layout.describe())

    def _check_meanings(self, earlier: ReadOptions) -> None:
        def words(options: ReadOptions, name: str) -> str:
            value = getattr(options, name)
            return (" ".join(sorted(value)) if isinstance(value, tuple) else value) or "not set"

        changes = [
            f"{name} was {words(earlier, name)}, and is now {words(self.reading, name)}"
            for name in _MEANINGS
            if words(earlier, name) != words(self.reading, name)
        ]
        if changes:
            raise self._store.made_otherwise(changes)
