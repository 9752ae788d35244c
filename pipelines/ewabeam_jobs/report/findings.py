"""What the sketches tell: each key's usual miss, its outages, and the best decay."""

import numpy as np

from ewabeam.core.arrays import Numbers
from ewabeam_jobs.report import summaries
from ewabeam_jobs.report.sketches import Sketch

_COARSEST_SHARE = 0.01  # of the level: sensors seldom measure in larger steps
_DECIMAL_UNITS = 10.0 ** -np.arange(7)
_OUTAGE = 10  # times the series' median pause
_OUTAGE_NEARBY = 3  # times the pauses around it, so that a slower pace is no outage


def usual_misses(sketch: Sketch) -> Numbers:
    """Each key's mean miss, but at least its resolution: a flickering last digit is no surprise."""
    with np.errstate(all="ignore"):
        means = sketch.figures[:, summaries.MISSES] / sketch.counts[:, summaries.COMPARED]
        return np.maximum(means, _resolutions(sketch.figures))


def _resolutions(figures: Numbers) -> Numbers:
    """The least change, unless it is too large for a sensor's step, like a flat line's spike."""
    finest: Numbers = np.nan_to_num(figures[:, summaries.FINEST], posinf=0)
    multiples = finest[:, None] / _DECIMAL_UNITS
    is_unit = np.isclose(multiples, np.rint(multiples), atol=0)
    last_digit = (is_unit * _DECIMAL_UNITS).max(axis=1)
    level = np.abs(figures[:, summaries.EXPECTED])
    coarsest: Numbers = np.maximum(last_digit, _COARSEST_SHARE * level)
    return np.minimum(coarsest, finest)


def outages(cells: Numbers) -> list[list[float]]:
    """The cell, the start and the end of each pause that is far longer than the others."""
    starts, ends = cells[:, summaries.PAUSE_FROM], cells[:, summaries.PAUSE_TO]
    places = np.flatnonzero(ends > starts)
    pauses = (ends - starts)[places]
    if len(pauses) < 2:
        return []
    median = np.sort(pauses)[(len(pauses) - 1) // 2]
    # The shorter of two pauses on each side, because one reading may stand between two outages.
    padded = np.pad(pauses, 2)
    shorter = np.minimum(padded[:-1], padded[1:])
    nearby = np.maximum(shorter[:-3], shorter[3:])
    places = places[(pauses > _OUTAGE * median) & (pauses > _OUTAGE_NEARBY * nearby)]
    return [[place, float(starts[place]), float(ends[place])] for place in places.tolist()]


def best_decay(sketch: Sketch) -> int | None:
    """The place of the decay with the least squared error over all keys, if they differ."""
    with np.errstate(over="ignore"):
        squares = sketch.figures[:, summaries.SQUARES :].sum(axis=0)
    return int(squares.argmin()) if squares.min() < squares.max() else None
