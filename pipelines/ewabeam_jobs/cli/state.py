"""`ewabeam state`: prints a saved state, or forgets keys of it."""

import csv
import sys
from pathlib import Path

from ewabeam.core.keys import SEPARATOR
from ewabeam.errors import UsageError
from ewabeam.state.store import Store, load_series
from ewabeam_jobs import console
from ewabeam_jobs.connectors.commit import forget
from ewabeam_jobs.settings import Settings
from ewabeam_jobs.writing import open_writer


def run(settings: Settings) -> None:
    folder = Path(settings.inputs[0]).expanduser()
    if settings.forget:
        return _forget(folder, settings.forget)
    table = load_series(folder)
    current = table.current()
    writer = open_writer(settings.format or "csv", sys.stdout.buffer, current.schema, table.options)
    writer.write(current)
    return writer.close()


def _forget(folder: Path, texts: tuple[str, ...]) -> None:
    with Store(folder) as store:
        columns = len(store.folded_options().key)
    rows = csv.reader(texts) if columns > 1 else ([text] for text in texts)
    keys = [SEPARATOR.join(part.encode(errors="replace") for part in row) for row in rows]
    with Store(folder, write=True) as store, store.transaction():
        known = dict(store.seed(keys))
        for text, key in zip(texts, keys, strict=True):
            if key not in known:
                raise UsageError(
                    f"the state has no key {text!r}; 'ewabeam state {folder}' lists them"
                )
        forget(store, keys)
    console.note(f"forgot {', '.join(texts)}")
