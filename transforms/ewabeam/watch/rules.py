"""What to watch for, checked before anything runs. Light to import."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any, NamedTuple, Self

from ewabeam.decay import as_number
from ewabeam.durations import parse_duration
from ewabeam.errors import UsageError, unknown
from ewabeam.options import STATS, Options, is_hidden

MAX_AFTER = 10**9
FIELD, VALUE = "field", "value"  # a long table's last key, and its only value
_NEVER_IN_A_FIELD = ("ewa", "drift", "zscore", "sma")  # as count or mean could be


class Alert(NamedTuple):
    """The range in which a column should stay. Both ends belong to it."""

    column: str
    low: float
    high: float
    only: tuple[str, str] | None = None  # in a long table: its fields, and their real column

    def covers(self, field: str) -> bool:
        return self.only is None or matches(field, self.only[:1])


@dataclass(frozen=True)
class WatchRules:
    """They are no part of a state's options, so they may change from run to run."""

    alerts: tuple[Alert, ...] = ()
    after: int = 1
    silent: int | None = None  # in nanoseconds

    def __bool__(self) -> bool:
        return bool(self.alerts or self.silent)

    @classmethod
    def of(cls, alert: Any = None, alert_after: Any = None, silent: Any = None) -> Self:
        if isinstance(alert, Mapping):
            alert = [f"{column}={limits}" for column, limits in alert.items()]
        texts = alert if isinstance(alert, list | tuple) else [] if alert is None else [alert]
        alerts = tuple(dict.fromkeys(map(_alert, texts)))
        after = 1.0 if alert_after is None else as_number(alert_after)
        if after is None or not 1 <= after <= MAX_AFTER or not after.is_integer():
            raise UsageError(
                f"alert_after={alert_after} is out of range: "
                f"it must be a whole number from 1 to {MAX_AFTER:,}"
            )
        if alert_after is not None and not alerts:
            raise UsageError("alert_after needs an alert, such as temp_ewa=:80")
        nanos = None if silent is None else parse_duration(silent, "silent")
        if nanos == 0:
            raise UsageError("silent=0 would make every key silent at once; leave it out for never")
        return cls(alerts, int(after), nanos)

    def fitted(self, options: Options) -> Self:
        """The rules under the exact names of these options' columns."""
        columns = {shown(name): name for name in options.value}
        columns |= {output.name: output.name for output in options.outputs}
        loosely = {_loose(name): column for name, column in columns.items()}
        alerts: dict[str, Alert] = {}
        for alert in self.alerts:
            name = shown(alert.column)
            if (column := columns.get(name) or loosely.get(_loose(name))) is None:
                if not _is_long(options) or name.lower().startswith(f"{VALUE}_"):
                    raise _no_such_column(name, options, columns)
                column, alert = name, alert._replace(only=_field_and_column(name, columns))
            if column in alerts:
                raise UsageError(
                    f"two alerts watch {name!r}, and their events could not be told apart: "
                    "give it one range, as MIN:MAX"
                )
            alerts[column] = alert._replace(column=column)
        return replace(self, alerts=tuple(alerts.values()))

    def check_expire(self, expire: int | None) -> None:
        if expire == 0:
            raise UsageError("expire=0 would forget every key at once; leave it out for never")
        if expire and self.silent and expire < self.silent:
            raise UsageError("expire is shorter than silent, so no key would ever be found silent")


def matches(field: str, patterns: Iterable[str]) -> bool:
    """In any letter case. Only * and ? are wild, since names hold brackets: temp [C]."""
    name = field.strip().casefold()
    return any(fnmatchcase(name, p.strip().casefold().replace("[", "[[]")) for p in patterns)


def _no_such_column(name: str, options: Options, columns: Iterable[str]) -> UsageError:
    """The nearest name would be another stat, so a stat's own name gets its own advice."""
    value, _, stat = _loose(name).rpartition("_")
    values = {"" if is_hidden(column) else _loose(column): column for column in options.value}
    if stat not in STATS or value not in values:
        return unknown("alert column", name, columns)
    if stat not in options.stats:
        stats = ",".join([*options.stats, stat])
        return UsageError(f"unknown alert column {name!r}: add its stat, as in stats={stats}")
    each = [repr(o.name) for o in options.outputs if (o.value, o.stat) == (values[value], stat)]
    return UsageError(
        f"unknown alert column {name!r}: with several decays, choose from {', '.join(each)}"
    )


def _is_long(options: Options) -> bool:
    return options.key[-1:] == (FIELD,) and options.value == (VALUE,)


def _field_and_column(name: str, columns: Iterable[str]) -> tuple[str, str]:
    """`temp_ewa` is `value_ewa` in the rows of the field `temp`."""
    for column in sorted(columns, key=len, reverse=True):
        if (stat := column.removeprefix(VALUE)) and name.lower().endswith(stat.lower()):
            return name[: -len(stat)], column
    if "_" in name and name.lower().rpartition("_")[2] in _NEVER_IN_A_FIELD:
        raise UsageError(f"alert column {name!r} is not among the output's: check stats and decays")
    return name, VALUE


def shown(column: str) -> str:
    """A pair's value has a hidden column, and is `value` to the user."""
    return column.strip("_") if is_hidden(column) else column


def _loose(column: str) -> str:
    """The jobs find columns in any case, and a Beam row has `ewa_beta0_9` for `ewa_beta0.9`."""
    return re.sub(r"\W", "_", column.lower())


def _alert(text: object) -> Alert:
    column, _, limits = str(text).rpartition("=")
    try:
        least, greatest = (limit.strip() for limit in limits.split(":"))
        low, high = float(least or "-inf"), float(greatest or "inf")
    except ValueError:
        low = high = math.nan
    if not column.strip() or math.isnan(low) or math.isnan(high):
        raise UsageError(
            f"alert {text!r} must be COLUMN=MIN:MAX, such as temp_drift=-3:3 or temp_ewa=:80"
        )
    if low > high or math.inf in (low, -high):
        raise UsageError(f"alert {text!r} has an empty range: write the lower limit first")
    if (low, high) == (-math.inf, math.inf):
        raise UsageError(f"alert {text!r} has no limit, so it could never be raised")
    return Alert(column.strip(), low, high)
