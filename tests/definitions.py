"""Each stat of one series as the plain sums that define it, worked out afresh for every row."""

import math
from itertools import pairwise
from math import fsum

from reference import is_present


def by_definition(times, xs, *, ws=None, ys=None, counter=False, hold=False, angle=False, **how):
    """A dict of stats for each row. Times and the options `halflife` and `stale` are in seconds."""
    rows, least = [], max(how.get("min_count", 0), 1)
    if counter:
        xs, ws = _rates(times, xs)
    xs = [x if is_present(x) else None for x in xs]
    ws, mean_of = ws or [1] * len(xs), _direction if angle else _weighted_mean
    for now, x in enumerate(xs):
        seen = [i for i in range(now + 1) if xs[i] is not None]
        row = {"count": len(seen), "rate": x}
        rows.append(row)
        if len(seen) < least:
            continue
        if hold:
            row |= _held(times[: now + 1], xs, xs[seen[-1]], mean_of, how["halflife"])
        else:
            row |= _of_readings(
                [xs[i] for i in seen],
                [ws[i] for i in seen],
                _left(seen, now, times, **how),
                mean_of,
            )
            earlier = [rows[i] for i in range(now) if times[i] < times[now]]
            row["prior"] = earlier[-1].get("unhidden") if earlier else None
        if ys and len(both := [i for i in seen if is_present(ys[i])]) >= least:
            weights = [d * ws[i] for d, i in zip(_left(both, now, times, **how), both, strict=True)]
            row |= _of_pairs([xs[i] for i in both], [ys[i] for i in both], weights)
        row["unhidden"] = row["ewa"]
        before = row.get("held") if hold else rows[now - 1].get("unhidden")
        if x is not None and before is not None and len(seen) > least:
            row["error"] = 180 - (180 - x + before) % 360 if angle else x - before
        if x is None and times[now] - times[seen[-1]] > how.get("stale", math.inf):
            rows[-1] = {name: row[name] for name in ("count", "unhidden")}
    return rows


def _rates(times, counts):
    rates, seconds, base = [None] * len(times), [0] * len(times), None
    for i, count in enumerate(counts):
        if is_present(count) and (base is None or times[i] > times[base]):
            if base is not None and count >= counts[base]:
                seconds[i] = times[i] - times[base]
                rates[i] = (count - counts[base]) / seconds[i]
            base = i
    return rates, seconds


def _left(seen, now, times, beta=None, halflife=None, decay_missing=False, **_):
    """What the steps after each reading have left of it."""
    if halflife:
        return [2 ** ((times[i] - times[seen[-1]]) / halflife) for i in seen]
    return [beta ** (now - i if decay_missing else len(seen) - 1 - n) for n, i in enumerate(seen)]


def _dot(*columns):
    return fsum(map(math.prod, zip(*columns, strict=True)))


def _weighted_mean(xs, weights):
    return _dot(xs, weights) / fsum(weights) if any(weights) else None


def _direction(xs, weights):
    east, north = (_dot([f(math.radians(x)) for x in xs], weights) for f in (math.sin, math.cos))
    return math.degrees(math.atan2(east, north)) % 360 if any(weights) else None


def _covariance(xs, ys, weights):
    """Over all pairs of readings, which needs no mean and cancels nothing."""
    pairs = [(i, j) for i in range(len(xs)) for j in range(i) if weights[i] and weights[j]]
    halves = [(xs[i] - xs[j]) * (ys[i] - ys[j]) / 2 for i, j in pairs]
    return _weighted_mean(halves, [weights[i] * weights[j] for i, j in pairs])


def _of_readings(xs, ws, left, mean_of):
    weights = [d * w for d, w in zip(left, ws, strict=True)]
    ewa, mean, total = mean_of(xs, weights), mean_of(xs, ws), fsum(weights)
    stats = {"ewa": ewa, "mean": mean, "sum": _dot(xs, weights), "weight": total}
    stats["var"] = _covariance(xs, xs, weights)
    if total and (variance := _covariance(xs, xs, [1] * len(xs))):
        stats["drift"] = (ewa - mean) / math.sqrt(variance * _dot(weights, weights) / total**2)
    return stats


def _of_pairs(xs, ys, weights):
    cov, *variances = (_covariance(a, b, weights) for a, b in ((xs, ys), (xs, xs), (ys, ys)))
    return {"cov": cov, "corr": cov / math.sqrt(math.prod(variances)) if all(variances) else None}


def _held(times, xs, latest, mean_of, halflife):
    spans = {i: span for i, span in enumerate(pairwise(times)) if xs[i] is not None}
    lengths = [end - start for start, end in spans.values()]
    if not any(lengths):
        return {"ewa": mean_of([latest], [1]), "mean": mean_of([latest], [1])}
    fading = [[2 ** ((time - times[-1]) / halflife) for time in span] for span in spans.values()]
    held = [xs[i] for i in spans]
    ewa = mean_of(held, [end - start for start, end in fading])
    return {"ewa": ewa, "held": ewa, "mean": mean_of(held, lengths)}
