"""What a job says on standard error."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

quiet = False
_listener: ContextVar[Callable[[str], object] | None] = ContextVar("listener", default=None)

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def say(text: str) -> None:
    """One line. Control characters from a user's file must not reach the terminal."""
    if listener := _listener.get():
        listener(text)
        return
    line = _CONTROLS.sub(lambda match: repr(match[0])[1:-1], text)
    erase = "\r\x1b[K" if sys.stderr.isatty() else ""
    print(f"{erase}ewabeam: {line}", file=sys.stderr, flush=True)


def note(text: str) -> None:
    if not quiet:
        say(text)


@contextmanager
def diverted(listener: Callable[[str], object]) -> Iterator[None]:
    """For a worker, whose standard error no user sees."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def progress(total: int, label: str = "") -> Iterator[Callable[[int, int], None]]:
    """Gives `advance(work, rows)`, which draws a bar if standard error is a terminal."""
    if quiet or not sys.stderr.isatty():
        yield lambda work, rows: None
        return
    from tqdm import tqdm

    layout = label + " {percentage:3.0f}% |{bar}| {desc}, {remaining} left"
    with tqdm(
        total=total, bar_format=layout.strip(), desc="0 rows", leave=False, dynamic_ncols=True
    ) as bar:
        done = 0

        def advance(work: int, rows: int) -> None:
            nonlocal done
            done += rows
            rate = done / max(bar.format_dict["elapsed"], 1e-3)
            bar.set_description_str(f"{done:,} rows, {rate:,.0f} rows/s", refresh=False)
            bar.update(min(work, total - bar.n))

        yield advance
