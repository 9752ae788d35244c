"""What a user may say about the input."""

import codecs
import re
import zoneinfo
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from ewabeam.durations import SECOND, UNIT_NANOS
from ewabeam.errors import UsageError, unknown
from ewabeam.options import FURTHER_INPUTS
from ewabeam.state.naming import stored

DAY = 86400 * SECOND
TIME_UNITS = {**UNIT_NANOS, "min": 60 * SECOND, "h": 3600 * SECOND, "d": DAY, "excel": DAY}
DELIMITERS = {"comma": ",", "semicolon": ";", "tab": "\t", "pipe": "|", "space": " "}
_COLUMNS = ("key", "value", "time", *FURTHER_INPUTS)
_LISTS = (*_COLUMNS, "missing", "valid", "columns", "keep")


@dataclass(frozen=True)
class ReadOptions:
    key: tuple[str, ...] = stored("key", ())
    value: tuple[str, ...] = stored("value", ())
    time: tuple[str, ...] = stored("time", ())
    no_key: bool = stored("no_key", False)
    no_time: bool = stored("no_time", False)
    key_from_file: bool = stored("key_from_file", False)
    key_from_message: bool = stored("key_from_message", False)
    alpha_column: tuple[str, ...] = stored("alpha_column", ())
    weight_column: tuple[str, ...] = stored("weight_column", ())
    against: tuple[str, ...] = stored("against", ())
    time_format: str | None = stored("time_format", None)
    time_unit: str | None = stored("time_unit", None)
    timezone: str | None = stored("timezone", None)
    missing: tuple[str, ...] = stored("missing", ())
    valid: tuple[str, ...] = stored("valid", ())  # each COLUMN=MIN:MAX or COLUMN=A,B
    delimiter: str | None = stored("delimiter", None)
    decimal: str | None = stored("decimal", None)
    encoding: str | None = stored("encoding", None)
    skip_rows: int | None = stored("skip_rows", None)
    columns: tuple[str, ...] = stored("columns", ())
    sheet: str | None = stored("sheet", None)
    keep: tuple[str, ...] = stored("keep", ())
    long: tuple[str, ...] = stored("long", ())  # patterns of the fields that each are a series
    since: str | None = stored("since", None)
    # The output has typed columns, so a text time column becomes a timestamp column.
    typed_times: bool = stored("typed_times", False)

    def __post_init__(self) -> None:
        for name in _LISTS:
            given = getattr(self, name) or ()
            object.__setattr__(self, name, (given,) if isinstance(given, str) else tuple(given))
        if self.delimiter is not None:
            object.__setattr__(self, "delimiter", _delimiter(self.delimiter))
        self._check_conflicts()
        if self.decimal not in (None, ".", ","):
            raise UsageError(f"--decimal {self.decimal!r} must be '.' or ','")
        if self.time_unit is not None and self.time_unit not in TIME_UNITS:
            raise unknown("--time-unit", self.time_unit, TIME_UNITS)
        if self.skip_rows is not None and self.skip_rows < 0:
            raise UsageError(f"--skip-rows {self.skip_rows} must be 0 or more")
        if self.encoding is not None:
            object.__setattr__(self, "encoding", _encoding(self.encoding))
        if self.timezone is not None:
            _check_zone(self.timezone)
        self.valid_ranges()
        self.earliest()

    def _check_conflicts(self) -> None:
        if self.no_key and (self.key or self.key_from_file or self.key_from_message):
            raise UsageError("--no-key cannot be combined with a key")
        if self.no_time and self.time:
            raise UsageError("--no-time cannot be combined with --time")
        if self.no_time and self.since:
            raise UsageError("--no-time cannot be combined with --since")
        if self.time_format and self.time_unit:
            raise UsageError("give --time-format or --time-unit, not both")

    def named_columns(self) -> tuple[str, ...]:
        return tuple(name for role in _COLUMNS for name in getattr(self, role) if name != "*")

    def earliest(self) -> int | None:
        """The time of --since, in nanoseconds."""
        if self.since is None:
            return None
        try:
            text = self.since + {4: "-01-01", 7: "-01"}.get(len(self.since), "")
            moment = datetime.fromisoformat(text)
        except ValueError:
            raise UsageError(
                f"--since {self.since!r} must be a date or a time, such as 2024-03-01T12:00Z"
            ) from None
        moment = moment.replace(tzinfo=moment.tzinfo or zoneinfo.ZoneInfo(self.timezone or "UTC"))
        return (moment - datetime.fromtimestamp(0, UTC)) // timedelta(microseconds=1) * 1000

    def valid_ranges(self) -> list[tuple[str, float, float]]:
        return [_valid_range(text) for text in self.valid if not _is_list(text)]

    def valid_lists(self) -> list[tuple[str, tuple[str, ...]]]:
        pairs = (text.rpartition("=") for text in self.valid if _is_list(text))
        return [(column, tuple(items.split(","))) for column, _, items in pairs]

    def judged_columns(self) -> list[str]:
        names = (text.rpartition("=")[0] for text in self.valid)
        return [name for name in names if name != "*" and not self.long]


def _delimiter(text: str) -> str:
    mark = DELIMITERS.get(text.lower(), text.replace("\\t", "\t"))
    if len(mark) != 1 or not mark.isascii() or mark in '"\r\n\0':
        raise UsageError(
            f"--delimiter {text!r} must be one ASCII character or one of {', '.join(DELIMITERS)}"
        )
    return mark


def _encoding(name: str) -> str:
    try:
        "".encode(name)
    except (LookupError, ValueError):
        raise UsageError(
            f"unknown --encoding {name!r}; try utf-8, cp1252 (Windows), latin-1 or utf-16"
        ) from None
    return codecs.lookup(name).name


def _check_zone(name: str) -> None:
    try:
        zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise unknown("--timezone", name, sorted(zoneinfo.available_timezones())) from None


def _is_list(text: str) -> bool:
    column, _, items = text.rpartition("=")
    return bool(column) and not re.search(r"(^|\d):|:[-+.\d]|:$", items)


def _valid_range(text: str) -> tuple[str, float, float]:
    column, _, bounds = text.rpartition("=")
    try:
        least, greatest = bounds.split(":")
        low, high = float(least or "-inf"), float(greatest or "inf")
    except ValueError:
        column = ""
    if not column or not low <= high:
        raise UsageError(
            f"--valid {text!r} must be a range or a list, such as temp=-40:85 or quality=Good,OK"
        )
    return column, low, high
