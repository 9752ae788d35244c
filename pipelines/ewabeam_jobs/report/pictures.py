"""From sketches to the numbers on the page, in as much detail as a given allowance permits."""

import math
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ewabeam.core.arrays import Numbers, to_arrow
from ewabeam.core.columns import readings
from ewabeam.core.series import SeriesTable
from ewabeam.decay import Decay, parse_decay
from ewabeam.durations import UNIT_NANOS
from ewabeam.errors import DataError
from ewabeam.options import Options
from ewabeam_jobs.decay_trials import flag_of
from ewabeam_jobs.report import findings, summaries
from ewabeam_jobs.report.sketches import FEWEST_CELLS, Sketch, Sketches
from ewabeam_jobs.report.trial import Trial

FEATURED = 30  # so many of the most surprising series get finer pictures
_FEATURED_SHARE = 0.2
_WIDEST_BAND = 4096  # cells; a browser fills a longer outline slowly
_ALL_MISSING, _NO_KEY = -1, -2  # scores
_POWERS = np.array([float(10**n) for n in range(23)])  # all exact


class _Series(NamedTuple):
    sketch: Sketch
    slot: int
    usual_miss: float
    start: Numbers  # the corrected and the raw average over its first readings


class Pictures:
    def __init__(self, sketches: Sketches, most: int, trial: Trial | None = None) -> None:
        """Of the `most` series with the largest surprises, or the most events, in that order."""
        self._sketches, self._trial = sketches, trial
        judge = sketches.options.decays[sketches.judge]
        # The raw average has no meaning under a decay by time.
        self.start_decay = judge if judge.beta else parse_decay("beta", 0.9)
        usual = np.array([findings.usual_misses(sketch) for sketch in sketches.columns])
        scores = np.array(list(map(_scores, sketches.columns, usual)))
        self.total = int((scores >= _ALL_MISSING).sum())
        self._all_missing = int((scores == _ALL_MISSING).sum())
        if self.total == self._all_missing:
            raise DataError("every reading is missing, so there is nothing to draw")
        ranked = np.argsort(-scores, axis=None, kind="stable")[: self.total]
        if trial:
            events = np.array([trial.counts_of(sketch) for sketch in sketches.columns])
            ranked = ranked[np.argsort(-events.ravel()[ranked], kind="stable")]
        columns, slots = np.unravel_index(ranked[:most], scores.shape)
        places = [
            (sketches.columns[column], slot, float(usual[column, slot]))
            for column, slot in zip(columns, slots.tolist(), strict=True)
        ]
        heads = np.array([sketch.heads[slot, :, 0] for sketch, slot, _ in places])
        starts = _starts(heads, self.start_decay)
        self._series = [_Series(*place, start) for place, start in zip(places, starts, strict=True)]

    def overall(self) -> dict[str, Any]:
        """What holds for all series, those with no room on the page too."""
        rules = self._trial and _rules(self._trial)
        return {"allMissing": self._all_missing, "best": self._best_flags(), "rules": rules}

    def _best_flags(self) -> dict[str, str]:
        """The decay with the least error over all keys, for each column that has one."""
        decays = self._sketches.options.decays
        places = {sketch.value: findings.best_decay(sketch) for sketch in self._sketches.columns}
        return {
            clipped(column): clipped(flag_of(decays[place]))
            for column, place in places.items()
            if place is not None
        }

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
        sketch, slot, usual_miss, start = series
        count, missing, compared, _ = sketch.counts[slot].tolist()
        listed = {
            "key": clipped(self._sketches.key(slot)),
            "column": clipped(sketch.value),
            "count": count,
            "missing": missing,
        }
        if self._trial:
            listed |= _watched(self._trial, sketch, slot, room)
        if not count:
            return listed | {"surprises": []}
        figures = sketch.figures[slot]
        cells, stride, edges = _cells(sketch, slot, room)
        digits = _digits(edges[0])
        head = sketch.heads[slot, : min(count, room)].T
        kept = sketch.surprises[slot]
        kept = kept[np.argsort(-kept[:, summaries.SIZE])[: np.count_nonzero(kept[:, 0])]]
        shown = kept if featured else kept[: max(room // 10, 1)]
        errors = np.sqrt(figures[summaries.SQUARES :] / (compared or np.nan))

        def with_averages(readings: Numbers, averages: Numbers) -> Numbers:
            return np.ascontiguousarray(np.vstack([readings, _rounded(averages, digits)]))

        return listed | {
            "stride": stride,
            "digits": digits,
            "since": float(figures[summaries.FIRST_TIME]),
            "times": cells[:, summaries.LAST_TIME].copy(),
            # The readings, or their least and greatest; each average; the mean.
            "cells": with_averages(edges, cells.T[summaries.LINES :]),
            "outages": findings.outages(cells),
            "head": with_averages(head[:1], head[1:]) if stride > 1 else None,
            "start": _rounded(start[:, : head.shape[1]], digits),
            "errors": _rounded(errors, 4),
            "isAngle": self._sketches.options.is_angle(sketch.value),
            "usualMiss": float(f"{usual_miss:.4g}"),
            "surprises": shown[:, summaries.TIME :].copy(),
            "surprisesCut": len(shown) < len(kept),
        }


def clipped(text: str, length: int = 300) -> str:
    """Without its middle, because long names often differ only at the end."""
    if len(text) > length:
        text = f"{text[: length // 2]}…{text[-length // 2 :]}"
    # A file's name need not be valid Unicode.
    return text.encode(errors="backslashreplace").decode()


def _rules(trial: Trial) -> dict[str, Any]:
    alerts = [
        alert._asdict()
        | {"column": clipped(alert.column), "of": clipped(series.value), "hasChart": bool(own)}
        for alert, series, own in trial.watched
    ]
    silent = trial.rules.silent and trial.rules.silent / UNIT_NANOS["ms"]
    return {"alerts": alerts, "after": trial.rules.after, "silent": silent, "events": trial.total}


def _watched(trial: Trial, sketch: Sketch, slot: int, room: int) -> dict[str, Any]:
    """A series' events, and by the alert's place each watched stat that needs its own chart."""
    stats = {}
    for place in trial.rules_of(sketch):
        if (own := trial.watched[place].own) and own.readings()[slot]:
            cells, _, edges = _cells(own, slot, room)
            stats[str(place)] = {
                "times": cells[:, summaries.LAST_TIME].copy(),
                "cells": _rounded(edges, _digits(edges[0])),
                "outages": [cell for cell, *_ in findings.outages(cells)],
            }
    events, cut_rules = trial.events_of(sketch, slot, room)
    return {
        "events": list(map(tuple, events)),
        "eventCount": int(trial.counts_of(sketch, slot)),
        "cutRules": cut_rules,
        "stats": stats,
    }


def _cells(sketch: Sketch, slot: int, room: int) -> tuple[Numbers, int, Numbers]:
    """At most `room` cells, the readings in each, and those readings or their bounds."""
    count, shift = sketch.counts[slot, [summaries.READINGS, summaries.SHIFT]].tolist()
    cells, stride = _merged(sketch.cells[slot, : ((count - 1) >> shift) + 1], 1 << shift, room)
    return cells, stride, cells.T[summaries.LOW + (stride == 1) : summaries.LINES]


def _scores(sketch: Sketch, usual_misses: Numbers) -> Numbers:
    """Each key's largest miss over its usual one."""
    with np.errstate(all="ignore"):
        ratios = np.nan_to_num(sketch.surprises[:, :, summaries.SIZE].max(axis=1) / usual_misses)
    has_rows = [sketch.counts[:, kind] > 0 for kind in (summaries.READINGS, summaries.MISSING)]
    return np.select(has_rows, [ratios, _ALL_MISSING], _NO_KEY)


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
    pauses = cells[:, summaries.PAUSE_FROM : summaries.PAUSE_TO + 1]
    lengths = np.pad(np.diff(pauses).ravel(), (0, -len(cells) % factor))
    longest = firsts + lengths.reshape(-1, factor).argmax(axis=1)
    merged[:, summaries.PAUSE_FROM : summaries.PAUSE_TO + 1] = pauses[longest]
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
