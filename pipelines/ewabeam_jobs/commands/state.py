"""`ewabeam state`."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ewabeam.errors import StateError, UsageError
from ewabeam_jobs import console

_EXAMPLES = """examples:
  ewabeam state state/
  ewabeam state state/ --forget pump-7

A key of several columns is written as a CSV row: --forget north,pump-7"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = _EXAMPLES
    parser.add_argument("folder", metavar="DIR", help="the folder that was given as --state")
    parser.add_argument("--format", choices=("csv", "jsonl"), default="csv")
    parser.add_argument(
        "--forget",
        action="append",
        metavar="KEY",
        help="start this key afresh at its next row; the job must be stopped",
    )


def run(args: Namespace) -> None:
    from ewabeam.state.store import Store
    from ewabeam_jobs.writing import open_writer

    folder = Path(args.folder).expanduser()
    with Store(folder) as store:
        if store.options is None:
            raise StateError(f"the state in {folder} has folded no rows yet")
        if args.forget:
            return _forget(folder, args.forget, len(store.options.key))
        table = store.table()
    current = table.current()
    writer = open_writer(args.format, sys.stdout.buffer, current.schema, table.options)
    writer.write(current)
    return writer.close()


def _forget(folder: Path, texts: list[str], columns: int) -> None:
    import csv

    from ewabeam.core.keys import SEPARATOR
    from ewabeam.state.store import Store
    from ewabeam_jobs.connectors.commit import forget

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
