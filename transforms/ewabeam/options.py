"""What to compute, checked once before anything runs."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from ewabeam.decay import DECAY_OPTIONS, Decay, as_number, parse_decay
from ewabeam.durations import UNIT_NANOS
from ewabeam.errors import UsageError, unknown
from ewabeam.keywords import Keywords

DECAYING_STATS = ("ewa", "raw", "var", "std", "error", "zscore")
STATS = (*DECAYING_STATS, "mean", "count", "sma")
DEFAULT_STATS = ("ewa", "mean", "count")
MAX_WINDOW = 1_000_000
COLUMN_OPTIONS = ("key", "value", "time")
_ALL_OPTIONS = tuple(Keywords.__annotations__)
AVERAGE_OPTIONS = tuple(name for name in _ALL_OPTIONS if name not in (*COLUMN_OPTIONS, "time_unit"))


def is_hidden(column: str) -> bool:
    """Columns named like `__time__` carry ewabeam's own bookkeeping."""
    return column.startswith("__") and column.endswith("__")


class Output(NamedTuple):
    """One added column."""

    name: str
    value: str
    stat: str
    decay: Decay | None


@dataclass(frozen=True)
class Options:
    """Checked options. Make them with `Options.of`."""

    key: tuple[str, ...]
    value: tuple[str, ...]
    time: str | None
    time_unit: str | None
    decays: tuple[Decay, ...]
    stats: tuple[str, ...]
    start: str | float | None
    window: int | None
    min_count: int
    decay_missing: bool
    duplicates: str

    @classmethod
    def of(cls, **given: Any) -> "Options":
        """Check the library's keyword options. None stands for an option's default."""
        for name in given.keys() - _ALL_OPTIONS:
            raise unknown("option", name, _ALL_OPTIONS)
        decays = [parse_decay(name, x) for name in DECAY_OPTIONS for x in _many(given.get(name))]
        if len(times := _names("time", given)) > 1:
            raise UsageError(f"time={list(times)} must name one column")
        options = cls(
            key=_names("key", given),
            value=_names("value", given),
            time=times[0] if times else None,
            time_unit=_choice("time_unit", given, UNIT_NANOS),
            decays=tuple(dict.fromkeys(decays)) or (_DEFAULT_DECAY,),
            stats=_stats(given.get("stats")),
            start=_start(given.get("start")),
            window=_whole("window", given, 1, MAX_WINDOW),
            min_count=_whole("min_count", given, 0, 2**53) or 0,
            decay_missing=_choice("decay_missing", given, ("true", "false")) == "true",
            duplicates=_choice("duplicates", given, ("all", "first", "last")) or "all",
        )
        options._check_combination()
        return options

    def arguments(self) -> dict[str, Any]:
        """The keywords that make these options again, fit for JSON."""
        plain = {name: getattr(self, name) for name in _ALL_OPTIONS if name not in DECAY_OPTIONS}
        for decay in self.decays:
            plain.setdefault(decay.option, []).append(decay.text)
        return {name: list(x) if isinstance(x, tuple) else x for name, x in plain.items()}

    def changed(self, **given: Any) -> "Options":
        return Options.of(**self.arguments() | given)

    def differences(self, other: "Options") -> list[str]:
        """Each option that keeps a state made with `self` from going on under `other`."""
        mine, theirs = self._identity(), other._identity()
        for name in COLUMN_OPTIONS:
            # Pairs and Beam's timestamps have no column names to compare.
            columns = _many(getattr(self, name)), _many(getattr(other, name))
            unnamed = any(map(is_hidden, columns[0] + columns[1]))
            if unnamed and (name != "value" or len(self.value) == len(other.value)):
                del mine[name]
        return [
            f"{name} was {text}, and is now {theirs[name][1]}"
            for name, (setting, text) in mine.items()
            if setting != theirs[name][0]
        ]

    def start_of(self, decay: Decay) -> str | float:
        if self.start is not None:
            return self.start
        return "first" if decay.column else "corrected"

    @property
    def alpha_column(self) -> tuple[str, ...]:
        return tuple(decay.column for decay in self.decays if decay.column)

    @property
    def further_inputs(self) -> tuple[str, ...]:
        """The columns of numbers that the fold reads beside the values."""
        return self.alpha_column

    @cached_property
    def numeric_inputs(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.value, *self.further_inputs)))

    @property
    def decays_with_time(self) -> bool:
        return any(decay.halflife_nanos for decay in self.decays)

    @cached_property
    def outputs(self) -> tuple[Output, ...]:
        several = len(self.decays) > 1
        outputs = []
        for value in self.value:
            for stat in self.stats:
                name = stat if is_hidden(value) else f"{value}_{stat}"
                for decay in self.decays if stat in DECAYING_STATS else (None,):
                    suffix = f"_{decay.label}" if decay and several else ""
                    outputs.append(Output(name + suffix, value, stat, decay))
        return tuple(outputs)

    def _identity(self) -> dict[str, tuple[object, str]]:
        """For each option that shapes the state: its setting, and that setting in words."""
        identity: dict[str, tuple[object, str]] = {}
        for name in (*COLUMN_OPTIONS, *AVERAGE_OPTIONS):
            if name in DECAY_OPTIONS:
                decays = [decay for decay in self.decays if decay.option == name]
                setting, words = _many(decays), [decay.text for decay in decays]
            elif name == "start":
                setting = [self.start_of(decay) for decay in self.decays]
                setting = words = list(dict.fromkeys(setting))
            else:
                setting = words = _many(getattr(self, name))
            identity[name] = setting, ",".join(map(str, words)) or "not set"
        del identity["duplicates"]  # it chooses among rows to come, and may change at any run
        return identity

    def _check_combination(self) -> None:
        if "sma" in self.stats and self.window is None:
            raise UsageError("the stat sma needs window, the number of readings to average")
        if "sma" not in self.stats and self.window is not None:
            raise UsageError(f"window={self.window} is for the stat sma; add sma to stats")
        if self.decays_with_time and ("raw" in self.stats or isinstance(self.start, float)):
            wanted = "the stat raw" if "raw" in self.stats else f"start={self.start}"
            raise UsageError(
                f"{wanted} has no meaning with a halflife in time: "
                "an estimate from before the first reading has no time to decay from"
            )
        if self.alpha_column and self.start == "corrected":
            raise UsageError(
                "start=corrected has no meaning with alpha_column: "
                "each row's alpha already is its share of the average"
            )
        for name in set(self.value) & {*self.key, self.time}:
            raise UsageError(f"column {name!r} cannot be a value and also the key or time")

    def check_has_time(self) -> None:
        """Refuse what needs a time, for callers that would otherwise go by row order."""
        if self.time is None and self.decays_with_time:
            raise UsageError("a halflife in time needs a time column; name it with time")
        if self.time is None and self.duplicates != "all":
            raise UsageError(f"duplicates={self.duplicates} needs a time column; name it with time")


_DEFAULT_DECAY = parse_decay("beta", 0.9)


def _many(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _names(option: str, given: dict[str, Any]) -> tuple[str, ...]:
    names = _many(given.get(option))
    if not all(isinstance(name, str) for name in names):
        raise UsageError(f"{option}={given[option]!r} must be a column's name")
    return tuple(dict.fromkeys(names))


def _stats(given: Any) -> tuple[str, ...]:
    names = [name for text in _many(given) for name in str(text).replace(",", " ").lower().split()]
    for name in names:
        if name not in STATS:
            raise unknown("stat", name, STATS)
    return tuple(dict.fromkeys(names)) or DEFAULT_STATS


def _start(given: Any) -> str | float | None:
    if given is None:
        return None
    if (word := str(given).lower()) in ("corrected", "first"):
        return word
    number = as_number(given)
    if number is None or not math.isfinite(number):
        raise UsageError(f"start={given!r} must be corrected, first or a finite number")
    return number


def _whole(option: str, given: dict[str, Any], least: int, most: int) -> int | None:
    if (value := given.get(option)) is None:
        return None
    number = as_number(value)
    if number is None or not least <= number <= most or not number.is_integer():
        raise UsageError(
            f"{option}={value} is out of range: it must be a whole number from {least} to {most:,}"
        )
    return int(number)


def _choice(option: str, given: dict[str, Any], choices: Iterable[str]) -> str | None:
    if (value := given.get(option)) is None:
        return None
    if (word := str(value).lower()) not in choices:
        raise UsageError(f"{option}={value!r} must be one of {', '.join(choices)}")
    return word
