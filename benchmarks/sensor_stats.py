"""Each stat and option for a kind of sensor, beside the same work in Polars and in pandas."""

from functools import partial

import numpy as np
import polars as pl

import ewabeam
from inputs import Readings
from measure import assert_agree, race, run_call

ALPHA, BETA, HALFLIFE = 0.1, 0.9, 30
X, Y, W, METER = map(pl.col, ("temp", "other", "weight", "meter"))
SECONDS = pl.col("ts").diff().dt.total_microseconds() / 1e6


def _table(rows):
    """Rounded readings with gaps. `other` is missing where they are, which spares the peers."""
    frame, chance = (
        pl.from_arrow(Readings(rows, kind="gaps", decimals=1).table()),
        np.random.default_rng(1),
    )
    return frame.with_columns(
        other=(X + chance.normal(0, 5, rows)).round(1),
        weight=chance.integers(1, 100, rows).astype(float),
        meter=X.fill_null(0).abs().cum_sum().over("sensor").round(1),
    )


def _mean(x):
    return x.ewm_mean(alpha=ALPHA, ignore_nulls=True)


def _variance(x):
    return x.ewm_var(alpha=ALPHA, ignore_nulls=True)


def _sum(x, beta=BETA):
    return x.ewm_sum(alpha=1 - beta, ignore_nulls=True)


def _polars_drift():
    count, ones = X.cum_count(), X * 0 + 1
    mean = X.cum_sum() / count
    variance = ((X * X).cum_sum() - mean * mean * count) / (count - 1)
    return (_mean(X) - mean) * _sum(ones) / (variance * _sum(ones, BETA**2)).sqrt()


def _polars_stale():
    silence = pl.col("ts") - pl.when(X.is_not_null()).then("ts").forward_fill()
    return pl.when(silence <= pl.duration(seconds=10)).then(_mean(X).forward_fill())


def _polars_hold():
    def by_time(x):
        return x.fill_null(0).ewm_mean_by("ts", half_life=f"{HALFLIFE}s")

    return by_time(X.shift()) / by_time(X.shift() * 0 + 1)


def _polars_counter():
    return _sum(METER.diff()) / _sum(SECONDS)


def _polars_angle():
    return pl.arctan2(_mean(X.radians().sin()), _mean(X.radians().cos())).degrees() % 360


def _window(frame, x):
    return x.groupby(frame.sensor, sort=False).ewm(alpha=ALPHA, ignore_na=True)


def _pandas(frame, x, stat="mean"):
    return getattr(_window(frame, x), stat)().droplevel(0).sort_index()


def _pandas_cov(f):
    return (_pandas(f, f.temp + f.other, "var") - _pandas(f, f.temp - f.other, "var")) / 4


def _pandas_counter(f):
    steps = f.groupby("sensor", sort=False)[["meter", "ts"]].diff()
    return _pandas(f, steps.meter) / _pandas(f, steps.ts.dt.total_seconds())


def _pandas_angle(f):
    east, north = (_pandas(f, part(np.radians(f.temp))) for part in (np.sin, np.cos))
    return np.degrees(np.arctan2(east, north)) % 360


_COV = (_variance(X + Y) - _variance(X - Y)) / 4
# ewabeam's options, Polars' expression, and the same in pandas where that has a way.
WORK = {
    "sum": ({"stats": "sum"}, _sum(X), lambda f: _pandas(f, f.temp, "sum")),
    "weight": ({"stats": "weight"}, _sum(X * 0 + 1), lambda f: _pandas(f, f.temp * 0 + 1, "sum")),
    "prior": (
        {"stats": "prior"},
        _mean(X).forward_fill().shift(),
        lambda f: _pandas(f, f.temp).groupby(f.sensor, sort=False).shift(),
    ),
    "drift": ({"stats": "drift"}, _polars_drift(), None),
    "cov": ({"stats": "cov", "against": "other"}, _COV, _pandas_cov),
    "corr": (
        {"stats": "corr", "against": "other"},
        _COV / (_variance(X) * _variance(Y)).sqrt(),
        lambda f: _pandas_cov(f) / np.sqrt(_pandas(f, f.temp, "var") * _pandas(f, f.other, "var")),
    ),
    "weight_column": (
        {"weight_column": "weight"},
        _sum(X * W) / _sum(X * 0 + W),
        lambda f: _pandas(f, f.temp * f.weight) / _pandas(f, f.temp * 0 + f.weight),
    ),
    "hold": ({"hold": True, "halflife": f"{HALFLIFE}s"}, _polars_hold(), None),
    "counter": ({"value": "meter", "counter": True}, _polars_counter(), _pandas_counter),
    "angle": ({"angle": True}, _polars_angle(), _pandas_angle),
    "stale": ({"stale": "10s"}, _polars_stale(), None),
}


def sensor_stats(scale, repeats, names=WORK):
    frame = _table(int(10**7 * scale))
    table, in_pandas = frame.to_arrow(), frame.to_pandas()
    for name in names:
        options, expression, with_pandas = WORK[name]
        options = {"key": "sensor", "time": "ts", "value": "temp", "stats": "ewa"} | options
        ours = partial(ewabeam.smooth, table, **options)
        query = frame.lazy().select(expression.over("sensor"))
        peers = {
            "Polars": partial(query.collect, engine="in-memory"),
            "Polars, streaming": partial(query.collect, engine="streaming"),
        }
        peers |= {"pandas": partial(with_pandas, in_pandas)} if with_pandas else {}
        timed = {peer: partial(run_call, call) for peer, call in peers.items()}
        check = partial(_check, name, ours, peers.values())
        race(f"`{name}`, {len(table):,} rows", partial(run_call, ours), [timed], repeats, check)


def _check(name, ours, peers):
    mine = ours().columns[-1].to_numpy()
    for peer in peers:
        theirs = peer().to_numpy().ravel().copy()
        if name in ("corr", "drift"):  # of equal readings, where the peers divide rounding errors
            assert (np.isnan(mine) & np.isfinite(theirs)).sum() < 1000
            theirs[np.isnan(mine)] = np.nan
        assert_agree(mine, theirs, name)


CASES = {"sensor-stats": sensor_stats}
