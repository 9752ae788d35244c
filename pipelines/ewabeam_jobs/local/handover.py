"""`batch --state`: leaves a state from which `etl` or `stream` goes on."""

from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from ewabeam.core.series import SeriesTable
from ewabeam.errors import UsageError
from ewabeam.options import Options
from ewabeam.state.store import Store, check_replaceable
from ewabeam_jobs.connectors.files.contents import Content, Digest, Stamp
from ewabeam_jobs.connectors.files.watch import ReadFile, absolute
from ewabeam_jobs.connectors.layouts import layout_notes
from ewabeam_jobs.formats.files import InputFile
from ewabeam_jobs.formats.layout import Layout


@contextmanager
def batch_state(
    args: Namespace, options: Options, layout: Layout, files: Sequence[InputFile]
) -> Iterator[Callable[[SeriesTable], None]]:
    """Holds the state while the job runs. Gives `keep`, to call once the output is in place."""
    if not args.state:
        yield lambda table: None
        return

    state, output = (Path(p).expanduser() for p in (args.state, args.output or "-"))
    if state.resolve().is_relative_to(output.resolve()):
        raise UsageError(f"--state {state} must lie outside the output")

    def as_read(file: InputFile) -> ReadFile:
        stamp = Stamp.of(file)
        digest = Content(file, layout.options).extend(Digest())
        return ReadFile(absolute(file.path), digest, stamp, whole=stamp.size == file.size)

    with Store(state, write=True) as store, ThreadPoolExecutor(1) as pool:
        check_replaceable(store, options)
        read = pool.map(as_read, files)

        def keep(table: SeriesTable) -> None:
            with store.transaction():
                store.replace_series(table)
                for (topic, name), value in layout_notes("files", layout, options).items():
                    store.put(name, value, topic)
                for number in store.get_all("file"):
                    store.put(number, None, "file")
                for place, file in enumerate((file for file in read if file.digest.length), 1):
                    store.put(str(place), file, "file")
                store.put("backfill", str(output.resolve()))

        try:
            yield keep
        finally:
            pool.shutdown(cancel_futures=True)
