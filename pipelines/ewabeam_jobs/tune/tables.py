"""The scores as text for a person, and as rows for a file."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from ewabeam.core.arrays import from_bytes, to_arrow
from ewabeam.core.keys import key_parts
from ewabeam.decay import Decay
from ewabeam_jobs.decay_trials import flag_of, key_text, memory_of
from ewabeam_jobs.tune.scores import Scores

_AS_WELL = 1.001  # a baseline this close to the best is as good
_SHOWN_KEYS = 12
_SHOWN_DECAYS = 10
_LANDMARKS = ("0.5", "0.8", "0.9", "0.95", "0.99", "0.999")


def text_lines(scores: Scores, key_names: Sequence[str]) -> Iterator[str]:
    """Ends with the flag to paste."""
    best = scores.best
    yield _printable(
        f"{scores.value}: the error of predicting each reading by the average before it "
        f"(root mean square of {scores.counts.sum():,})"
    )
    yield ""
    yield from _overall(scores)
    if len(scores.keys) > 1:
        yield ""
        yield from _by_key(scores, ", ".join(key_names))
    yield ""
    if not any(scores.overall.values()):
        yield "The readings never change, so every decay predicts them alike."
    elif scores.overall[scores.last_reading] <= _AS_WELL * scores.overall[best]:
        yield "The last reading predicts as well as any decay tried: smoothing only adds lag."
    elif scores.overall[scores.running_mean] <= _AS_WELL * scores.overall[best]:
        yield "The running mean predicts as well as any decay tried: forgetting gains nothing."
    yield _printable(f"Best for {scores.value}, averaging {memory_of(best)}:")
    yield _printable(flag_of(best))


def _overall(scores: Scores) -> Iterator[str]:
    least = scores.overall[scores.best]

    def row(name: str, words: str, decay: Decay) -> list[str]:
        error = scores.overall[decay]
        excess = f"{error / least - 1:+.1%}" if least else ""
        return [name, words, f"{error:#.4g}", "best" if decay == scores.best else excess]

    shown = [
        decay
        for decay in scores.decays
        if len(scores.decays) <= _SHOWN_DECAYS
        or (decay.option == "beta" and decay.text in _LANDMARKS)
        or decay == scores.best
    ]
    rows = [["decay", "averages", "error", "against best"]]
    if scores.last_reading not in shown:
        rows.append(row("baseline", "the last reading", scores.last_reading))
    rows += [row(flag_of(decay), memory_of(decay), decay) for decay in shown]
    rows.append(row("baseline", "all readings: the running mean", scores.running_mean))
    return _aligned(rows)


def _by_key(scores: Scores, key_name: str) -> Iterator[str]:
    places, errors = scores.best_by_key()
    others = [
        scores.by_key[decay] for decay in (scores.best, scores.last_reading, scores.running_mean)
    ]
    rows = [
        [key_name, "best", "error", f"at {flag_of(scores.best)}", "last reading", "running mean"]
    ]
    for key in np.argsort(-scores.counts, kind="stable")[:_SHOWN_KEYS].tolist():
        name = key_text(scores.keys[key].as_py())
        figures = (f"{column[key]:#.4g}" for column in (errors, *others))
        rows.append([name[:40] + "..." * (len(name) > 40), flag_of(scores.decays[places[key]])])
        rows[-1] += figures
    yield from _aligned([rows[0], *sorted(rows[1:])])
    if (more := len(scores.keys) - _SHOWN_KEYS) > 0:
        yield f"  and {more:,} more, with no more readings than these; -o keys.csv lists them all"


def _printable(text: str) -> str:
    """Control characters from a user's file must not reach the terminal."""
    return text if text.isprintable() else repr(text)[1:-1]


def _aligned(rows: list[list[str]]) -> Iterator[str]:
    """Two columns of words, then figures."""
    rows = [[_printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (
            cell.ljust(width) if place < 2 else cell.rjust(width)
            for place, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        yield "  " + "   ".join(cells).rstrip()


def key_rows(scores: Scores, key_names: Sequence[str]) -> pa.RecordBatch:
    def texts(items: Sequence[str]) -> pa.Array:
        return from_bytes([item.encode() for item in items]).cast(pa.string())

    parts = [key_parts(key) for key in scores.keys.to_pylist()]
    places, errors = scores.best_by_key()
    columns = {
        "column": texts([scores.value] * len(parts)),
        "predictions": to_arrow(scores.counts),
        "best_option": texts([decay.option for decay in scores.decays]).take(to_arrow(places)),
        "best_setting": texts([decay.text for decay in scores.decays]).take(to_arrow(places)),
        "rmse_best": to_arrow(errors),
        "rmse_overall_best": to_arrow(scores.by_key[scores.best]),
        "rmse_last_reading": to_arrow(scores.by_key[scores.last_reading]),
        "rmse_running_mean": to_arrow(scores.by_key[scores.running_mean]),
    }
    keys = [texts([key[place] for key in parts]) for place in range(len(key_names))]
    names = [f"key_{name}" if name in columns else name for name in key_names]
    return pa.RecordBatch.from_arrays([*keys, *columns.values()], [*names, *columns])
