"""`batch --state`: leaves a state from which `etl` or `stream` goes on."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from ewabeam.core.series import SeriesTable
from ewabeam.core.threads import Pending
from ewabeam.errors import UsageError
from ewabeam.options import Options
from ewabeam.state.notes import Changes
from ewabeam.state.records import BACKFILL, DUPLICATES, FILES, Digest, ReadFile
from ewabeam.state.store import Store, check_replaceable
from ewabeam.watch.journal import save_watch
from ewabeam.watch.table import WatchTable
from ewabeam_jobs.connectors.files.contents import Content, stamp_of
from ewabeam_jobs.connectors.files.copies import CopyRule
from ewabeam_jobs.connectors.layouts import layout_notes
from ewabeam_jobs.formats.files import InputFile
from ewabeam_jobs.formats.layout import Layout
from ewabeam_jobs.formats.names import absolute
from ewabeam_jobs.formats.stores import resolved
from ewabeam_jobs.settings import Settings


@contextmanager
def batch_state(
    settings: Settings, options: Options, layout: Layout, files: Sequence[InputFile]
) -> Iterator[Callable[[SeriesTable, WatchTable | None], None]]:
    """Holds the state while the job runs. Gives `keep`, to call once the output is in place."""
    if not settings.state:
        yield lambda *_: None
        return

    state, output = (Path(p).expanduser() for p in (settings.state, settings.output or "-"))
    if state.resolve().is_relative_to(output.resolve()):
        raise UsageError(f"--state {state} must lie outside the output")

    def as_read(file: InputFile) -> ReadFile:
        stamp = stamp_of(file)
        digest = Content(file, layout.options).extend(Digest())
        return ReadFile(absolute(file.path), digest, stamp, whole=stamp.size == file.size)

    with Store(state, write=True) as store, closing(Pending[ReadFile](1)) as read:
        check_replaceable(store, options)
        for file in files:
            read.start(as_read, file)

        def keep(table: SeriesTable, watched: WatchTable | None) -> None:
            with store.transaction():
                store.replace_series(table)
                save_watch(store, watched)
                store.update(layout_notes("files", layout, options))
                store.update({FILES[number]: None for number in store.all(FILES)})
                rule = CopyRule(layout.options, bool(layout.time), settings.duplicates == "all")
                store.update(_file_notes(list(read.results()), rule.copies_among(files)))
                store.put(DUPLICATES, settings.duplicates)
                store.put(BACKFILL, resolved(settings.output or "-"))

        yield keep


def _file_notes(read: list[ReadFile], originals: dict[str, str]) -> Changes:
    files = dict(enumerate((file for file in read if file.digest.length), 1))
    numbers = {file.path: number for number, file in files.items()}
    for copy, original in originals.items():
        while original in originals:
            original = originals[original]
        if number := numbers.get(absolute(copy)):
            files[number] = files[number]._replace(twin=numbers.get(absolute(original), 0))
    return {FILES[number]: file for number, file in files.items()}
