"""What to compute, checked once before anything runs."""

import math
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from ewabeam.combinations import STAT_OPTIONS, check_combination
from ewabeam.decay import DECAY_OPTIONS, Decay, as_number, parse_decay
from ewabeam.durations import UNIT_NANOS, duration_text, parse_duration
from ewabeam.errors import UsageError, unknown
from ewabeam.keywords import Keywords


class Allowed(NamedTuple):
    """A reading is folded only if the row's number in some further column is in this range."""

    noun: str
    least: float
    most: float
    words: str


DECAYING_STATS = (
    *("ewa", "raw", "var", "std", "error", "zscore"),
    *("sum", "weight", "prior", "drift", "cov", "corr"),
)
STATS = (*DECAYING_STATS, "mean", "count", "sma")
DEFAULT_STATS = ("ewa", "mean", "count")
MAX_WINDOW = 1_000_000
COLUMN_OPTIONS = ("key", "value", "time")
ALPHAS = Allowed("alpha", 0, 1, "in [0, 1]")
WEIGHTS = Allowed("weight", 0, sys.float_info.max, "a finite number from 0 up")
# The options that name a column of numbers to read beside the values, with what it may hold.
FURTHER_INPUTS = {"alpha_column": ALPHAS, "weight_column": WEIGHTS, "against": None}
VALUE_KINDS = ("counter", "angle")  # these name value columns, and "*" names them all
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
    weight_column: str | None
    against: str | None
    hold: bool
    counter: tuple[str, ...]
    angle: tuple[str, ...]
    stale: int | None  # nanoseconds

    @classmethod
    def of(cls, **given: Any) -> "Options":
        """Check the library's keyword options. None stands for an option's default."""
        for name in given.keys() - _ALL_OPTIONS:
            raise unknown("option", name, _ALL_OPTIONS)
        decays = [parse_decay(name, x) for name in DECAY_OPTIONS for x in _many(given.get(name))]
        kinds = {kind: _value_names(kind, given) for kind in VALUE_KINDS}
        values = _names("value", given)
        if "*" not in values:
            values += tuple(name for names in kinds.values() for name in names if name != "*")
        options = cls(
            key=_names("key", given),
            value=tuple(dict.fromkeys(values)),
            time=_name("time", given),
            time_unit=_choice("time_unit", given, UNIT_NANOS),
            decays=tuple(dict.fromkeys(decays)) or (_DEFAULT_DECAY,),
            stats=_stats(given.get("stats")),
            start=_start(given.get("start")),
            window=_whole("window", given, 1, MAX_WINDOW),
            min_count=_whole("min_count", given, 0, 2**53) or 0,
            decay_missing=_choice("decay_missing", given, ("true", "false")) == "true",
            duplicates=_choice("duplicates", given, ("all", "first", "last")) or "all",
            weight_column=_name("weight_column", given),
            against=_name("against", given),
            hold=_choice("hold", given, ("true", "false")) == "true",
            counter=kinds["counter"],
            angle=kinds["angle"],
            stale=_stale(given.get("stale")),
        )
        check_combination(options)
        return options

    def arguments(self) -> dict[str, Any]:
        """The keywords that make these options again, fit for JSON."""
        plain = {name: getattr(self, name) for name in _ALL_OPTIONS if name not in DECAY_OPTIONS}
        plain["stale"] = self.stale and duration_text(self.stale)
        for decay in self.decays:
            plain.setdefault(decay.option, []).append(decay.text)
        return {name: list(x) if isinstance(x, tuple) else x for name, x in plain.items()}

    def changed(self, **given: Any) -> "Options":
        """With `given` in place of the options of those names. Any decay replaces all of them."""
        kept = self.arguments()
        if any(given.get(name) is not None for name in DECAY_OPTIONS):
            kept |= dict.fromkeys(DECAY_OPTIONS)
        if "stats" in given:
            stats = set(_stats(given["stats"]))
            kept |= {name: None for name, users in STAT_OPTIONS.items() if not stats & users}
        return Options.of(**kept | given)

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
        return tuple(name for option in FURTHER_INPUTS for name in self.columns_of(option))

    def columns_of(self, option: str) -> list[str]:
        return _many(getattr(self, option))

    def is_counter(self, value: str) -> bool:
        return value in self.counter or "*" in self.counter

    def is_angle(self, value: str) -> bool:
        return value in self.angle or "*" in self.angle

    def readings_of(self, value: str) -> str:
        """The column that holds what is averaged: the value's own, or a counter's rate."""
        return _output_name(value, "rate") if self.is_counter(value) else value

    @cached_property
    def numeric_inputs(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.value, *self.further_inputs)))

    @property
    def decays_with_time(self) -> bool:
        return any(decay.halflife_nanos for decay in self.decays)

    @property
    def weighed_by(self) -> list[str]:
        """The options that give the readings weights of their own."""
        return [name for name in ("weight_column", "counter", "hold") if getattr(self, name)]

    @property
    def timed_by(self) -> str | None:
        """In words, an option that measures how much time passes between rows."""
        timed = {"a halflife in time": self.decays_with_time, "counter": self.counter}
        return next(
            (words for words, used in (timed | {"stale": self.stale}).items() if used), None
        )

    @cached_property
    def outputs(self) -> tuple[Output, ...]:
        """Every added column, in order."""
        several = len(self.decays) > 1
        outputs = []
        for value in self.value:
            for stat in ("rate",) * self.is_counter(value) + self.stats:
                name = _output_name(value, stat)
                for decay in self.decays if stat in DECAYING_STATS else (None,):
                    suffix = f"_{decay.label}" if decay and several else ""
                    outputs.append(Output(name + suffix, value, stat, decay))
        return tuple(outputs)

    def _identity(self) -> dict[str, tuple[object, str]]:
        """For each option that shapes the state: its setting, and that setting in words."""
        identity: dict[str, tuple[object, str]] = {}
        arguments = self.arguments()
        for name in (*COLUMN_OPTIONS, *AVERAGE_OPTIONS):
            if name in DECAY_OPTIONS:
                decays = [decay for decay in self.decays if decay.option == name]
                setting, words = _many(decays), [decay.text for decay in decays]
            elif name == "start":
                setting = [self.start_of(decay) for decay in self.decays]
                setting = words = list(dict.fromkeys(setting))
            elif name in VALUE_KINDS:  # by place, since pairs have no names
                words = list(getattr(self, name))
                setting = [i for i, value in enumerate(self.value) if {value, "*"} & {*words}]
            else:
                setting = words = _many(arguments[name])
            identity[name] = setting, ",".join(map(str, words)) or "not set"
        del identity["duplicates"]  # it chooses among rows to come, and may change at any run
        return identity

    def check_has_time(self) -> None:
        """Refuse what needs a time, for callers that would otherwise go by row order."""
        if self.time is None and self.timed_by:
            raise UsageError(f"{self.timed_by} needs a time column; name it with time")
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


def _name(option: str, given: dict[str, Any]) -> str | None:
    if len(names := _names(option, given)) > 1:
        raise UsageError(f"{option}={list(names)} must name one column")
    return names[0] if names else None


def _value_names(option: str, given: dict[str, Any]) -> tuple[str, ...]:
    return ("*",) * given[option] if isinstance(given.get(option), bool) else _names(option, given)


def _output_name(value: str, stat: str) -> str:
    return stat if is_hidden(value) else f"{value}_{stat}"


def _stale(given: Any) -> int | None:
    if given is not None and not parse_duration(given, "stale"):
        raise UsageError(f"stale={given} is out of range: it must be above 0")
    return None if given is None else parse_duration(given, "stale")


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
