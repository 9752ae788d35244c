"""From sketches to the numbers on the page, in as much detail as a given allowance permits."""

import math
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ewabeam.core.arrays import Numbers, to_arrow
from ewabeam.core.columns import readings
from ewabeam.core.series import SeriesTable
from ewabeam.decay import Decay, parse_decay
from ewabeam.errors import DataError
from ewabeam.options import Options
from ewabeam_jobs.report import summaries
from ewabeam_jobs.report.sketches import FEWEST_CELLS, Sketch, Sketches

FEATURED = 30  # so many of the most surprising series get finer pictures
_FEATURED_SHARE = 0.2
_WIDEST_BAND = 4096  # cells; a browser fills a longer outline slowly
_POWERS = np.array([float(10**n) for n in range(23)])  # all exact


class _Series(NamedTuple):
    sketch: Sketch
    slot: int
    start: Numbers  # the corrected and the raw average over its first readings


class Pictures:
    def __init__(self, sketches: Sketches, most: int) -> None:
        """Of the `most` series with the largest surprises, in that order."""
        self._sketches = sketches
        judge = sketches.options.decays[sketches.judge]
        # The raw average has no meaning under a decay by time.
        self.start_decay = judge if judge.beta else parse_decay("beta", 0.9)
        scores = np.array([_scores(sketch) for sketch in sketches.columns])
        self.total = int((scores >= 0).sum())
        if not self.total:
            raise DataError("every reading is missing, so there is nothing to draw")
        ranked = np.argsort(-scores, axis=None, kind="stable")[: min(self.total, most)]
        columns, slots = np.unravel_index(ranked, scores.shape)
        places = [(sketches.columns[c], s) for c, s in zip(columns, slots.tolist(), strict=True)]
        heads = np.array([sketch.heads[slot, :, 0] for sketch, slot in places])
        starts = _starts(heads, self.start_decay)
        self._series = [_Series(*place, start) for place, start in zip(places, starts, strict=True)]

    def within(self, cells: int) -> list[dict[str, Any]]:
        """As many series as about `cells` cells can show."""
        series = self._series[: max(cells // FEWEST_CELLS, 1)]
        plain = max(int(cells * (1 - _FEATURED_SHARE)) // len(series), FEWEST_CELLS)
        fine = max(int(cells * _FEATURED_SHARE) // FEATURED, plain)
        return [
            self._picture(one, fine if rank < FEATURED else plain, rank < FEATURED)
            for rank, one in enumerate(series)
        ]

    def _picture(self, series: _Series, room: int, featured: bool) -> dict[str, Any]:
        sketch, slot, start = series
        count, missing, compared, shift = sketch.counts[slot].tolist()
        figures = sketch.figures[slot]
        cells, stride = _merged(sketch.cells[slot, : ((count - 1) >> shift) + 1], 1 << shift, room)
        head = sketch.heads[slot, : min(count, room)]
        columns = cells.T[summaries.LOW + (stride == 1) :]
        digits = _digits(columns[0])
        shown = _rounded(columns, digits)
        if featured:
            shown[: 1 + (stride > 1)] = columns[: 1 + (stride > 1)]
        kept = sketch.surprises[slot]
        kept = kept[np.argsort(-kept[:, summaries.SIZE])[: np.count_nonzero(kept[:, 0])]]
        if not featured:
            kept = kept[: max(room // 10, 1)]
        sums = figures[[summaries.MISSES, *range(summaries.SQUARES, len(figures))]]
        misses = sums / compared if compared else sums * np.nan
        misses[1:] **= 0.5
        return {
            "key": clipped(self._sketches.key(slot)),
            "column": clipped(sketch.value),
            "count": count,
            "missing": missing,
            "stride": stride,
            "digits": digits,
            "since": float(figures[summaries.FIRST_TIME]),
            "times": cells[:, summaries.LAST_TIME].copy(),
            "cells": shown,  # the readings, or their least and greatest; each average; the mean
            "head": _rounded(head.T, digits) if stride > 1 else None,
            "start": _rounded(start[:, : len(head)], digits),
            "misses": _rounded(misses, 4),  # the judge's mean error, and each decay's rms error
            "surprises": kept[:, summaries.TIME :].copy(),
        }


def clipped(text: str, length: int = 300) -> str:
    # A file's name need not be valid Unicode.
    return text[:length].encode(errors="backslashreplace").decode() + "…" * (len(text) > length)


def _scores(sketch: Sketch) -> Numbers:
    """Each key's largest miss over its mean miss, or -1 where it has no reading."""
    largest = sketch.surprises[:, :, summaries.SIZE].max(axis=1)
    with np.errstate(all="ignore"):
        ratio = largest / sketch.figures[:, summaries.MISSES] * sketch.counts[:, summaries.COMPARED]
    return np.where(sketch.counts[:, summaries.READINGS], np.nan_to_num(ratio), -1)


def _starts(heads: Numbers, decay: Decay) -> Numbers:
    """The corrected and the raw average along each row of readings."""
    series, length = heads.shape
    options = Options.of(key="row", value="x", stats="ewa,raw", **{decay.option: decay.text})
    rows = {"row": to_arrow(np.arange(series).repeat(length)), "x": to_arrow(heads.ravel())}
    folded = SeriesTable(options).fold(pa.record_batch(rows)).batch
    return np.stack([readings(folded, o.name).reshape(heads.shape) for o in options.outputs], 1)


def _merged(cells: Numbers, stride: int, room: int) -> tuple[Numbers, int]:
    if stride > 1 or len(cells) > room:
        room = min(room, _WIDEST_BAND)
    if (factor := math.ceil(len(cells) / room)) == 1:
        return cells, stride
    firsts = np.arange(0, len(cells), factor)
    merged = cells[np.minimum(firsts + factor, len(cells)) - 1]
    merged[:, summaries.LOW] = np.minimum.reduceat(cells[:, summaries.LOW], firsts)
    merged[:, summaries.HIGH] = np.maximum.reduceat(cells[:, summaries.HIGH], firsts)
    return merged, stride * factor


def _digits(numbers: Numbers) -> int:
    """Enough significant digits to show the usual step between these numbers finely."""
    steps = np.sort(np.abs(np.diff(numbers / 2)))
    steps = steps[steps > 0]
    level = np.sort(np.abs(numbers))[len(numbers) // 2]
    if not len(steps):
        return 15
    spare = math.log10(level) - math.log10(steps[len(steps) // 2]) if level else 0
    return min(max(math.ceil(spare) + 2, 4), 15)


def _rounded(numbers: Numbers, digits: int) -> Numbers:
    """To significant digits, which makes their text short."""
    with np.errstate(all="ignore"):
        places = digits - 1 - np.floor(np.log10(np.abs(numbers)))
        usable = np.abs(places) < len(_POWERS)
        scale = _POWERS[np.abs(np.where(usable, places, 0)).astype(int)]
        short = np.where(
            places >= 0, np.rint(numbers * scale) / scale, np.rint(numbers / scale) * scale
        )
    return np.ascontiguousarray(np.where(usable, short, numbers))
