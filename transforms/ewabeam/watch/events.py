"""Events, as columns, and as the JSON that is sent."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
import orjson
import pyarrow as pa

from ewabeam.core.arrays import Numbers, from_bytes, to_arrow, to_numpy
from ewabeam.core.columns import KEY, TIME
from ewabeam.core.keys import key_parts
from ewabeam.watch.kernels import NO_ALERT
from ewabeam.watch.rules import Alert, shown

KINDS = ("raised", "cleared", "silent", "resumed")  # as the kernels number them


def event_batch(
    kinds: Numbers,
    times: Numbers,
    keys: pa.Array,
    alerts: Sequence[Alert] = (),
    numbers: Numbers | None = None,
    values: Numbers | None = None,
) -> pa.RecordBatch:
    """`event`, TIME, KEY, `column` and `value`. `numbers` says which alert gave each, if any."""
    numbers = np.full(len(kinds), NO_ALERT) if numbers is None else numbers
    of_none = numbers == NO_ALERT
    columns = {
        "event": _texts(KINDS).take(to_arrow(kinds)),
        TIME: to_arrow(times),
        KEY: keys,
        "column": _texts([shown(alert.column) for alert in alerts]).take(
            to_arrow(numbers, of_none)
        ),
        "value": to_arrow(np.zeros(len(kinds)) if values is None else values, of_none),
    }
    return pa.RecordBatch.from_arrays(list(columns.values()), list(columns))


def event_fields(events: pa.RecordBatch) -> Iterator[tuple[Any, ...]]:
    """Each event's kind, time, key as bytes, column and value."""
    return zip(*(column.to_pylist() for column in events.columns), strict=True)


def event_lines(events: pa.RecordBatch, key: Sequence[str], times: Sequence[object]) -> list[bytes]:
    """Each event as a JSON object, with its time as it stands in `times`."""
    named = cache(lambda text: dict(zip(key, key_parts(text), strict=False)))
    lines = []
    for (kind, _, text, column, value), time in zip(event_fields(events), times, strict=True):
        event = {"event": kind, "time": time, "key": named(text)}
        if column is not None:
            event["column"], event["value"] = column, value
        lines.append(orjson.dumps(event))
    return lines


def iso_times(events: pa.RecordBatch) -> list[str]:
    """In UTC, with as many decimals as each needs."""
    moments = to_numpy(events.column(TIME), np.int64).view("datetime64[ns]")
    return [text.rstrip("0").rstrip(".") + "Z" for text in np.datetime_as_string(moments).tolist()]


def _texts(texts: Sequence[str]) -> pa.Array:
    return from_bytes([text.encode() for text in texts]).view(pa.large_string())
