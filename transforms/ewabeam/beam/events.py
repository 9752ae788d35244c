"""The transforms' further output: each event as a row with a schema."""

import typing
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.typehints.row_type import RowTypeConstraint
from apache_beam.utils import windowed_value
from apache_beam.utils.timestamp import Timestamp

from ewabeam.beam.coders import Parcel
from ewabeam.beam.watch import EVENTS, WATCHED, events_at
from ewabeam.core.columns import KEY, TIME
from ewabeam.core.keys import key_parts
from ewabeam.options import Options
from ewabeam.watch.events import event_fields
from ewabeam.watch.rules import WatchRules
from ewabeam.watch.table import WatchTable

# Beam would pickle a `float | None` field, which Parquet, SQL and Java sinks refuse.
EVENT_FIELDS: dict[str, Any] = {
    "event": str,
    "time": Timestamp,
    "key": typing.Mapping[str, str],
    "column": typing.Optional[str],  # noqa: UP045
    "value": typing.Optional[float],  # noqa: UP045
}
_EVENT = RowTypeConstraint.from_fields(list(EVENT_FIELDS.items()))


def event_rows(outputs: Any, rules: WatchRules, options: Options) -> Any:
    """From what `sorted_out` gives."""
    events, watched = outputs[EVENTS], outputs[WATCHED]
    if events.is_bounded and rules.silent:
        # Each bucket's newest times travel with its keys, and need none of them.
        newest = watched | "Newest" >> beam.Map(_without_keys).with_output_types(Parcel)
        last_look = beam.ParDo(_LastLook(rules, options), beam.pvalue.AsList(newest))
        silences = watched | "Last look" >> last_look.with_output_types(Parcel)
        events = (events, silences) | "All events" >> beam.Flatten()
    return events | "Events" >> beam.ParDo(_Scatter(options)).with_output_types(_EVENT)


def _without_keys(saved: Parcel) -> Parcel:
    return Parcel(saved.batch[:0])


class _LastLook(beam.DoFn):
    def __init__(self, rules: WatchRules, options: Options) -> None:
        self._rules, self._options = rules, options

    def process(
        self, saved: Parcel, newest: list[Parcel], now: Any = beam.DoFn.TimestampParam
    ) -> Iterator[Parcel]:
        table = WatchTable(self._rules, self._options)
        for parcel in (saved, *newest):
            table.load(parcel.batch)
        yield from (Parcel(events.batch) for events in events_at(table.finish(), now.micros))


class _Scatter(beam.DoFn):
    """An event has its own time as its Beam timestamp, where rows have theirs."""

    def __init__(self, options: Options) -> None:
        self._key, self._is_stamped = options.key, options.time == TIME

    def process(self, events: Parcel, window: Any = beam.DoFn.WindowParam) -> Iterator[Any]:
        for kind, nanos, key, column, value, stamp in event_fields(events.batch):
            time = Timestamp(micros=nanos // 1000)
            event = _EVENT.user_type(kind, time, self._named(key_parts(key)), column, value)
            stamp = min(time.micros, window.max_timestamp().micros) if self._is_stamped else stamp
            yield windowed_value.create(event, stamp, (window,))

    def _named(self, parts: tuple[str, ...]) -> dict[str, str]:
        """A pair's key is `key`, and the further parts of a tuple are `key2` and so on."""
        if self._key == (KEY,):
            return {f"key{n}" if n > 1 else "key": part for n, part in enumerate(parts, 1)}
        return dict(zip(self._key, parts, strict=False))
