"""The series of each key. The keys shown are the first by name, so a restart keeps them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ewabeam.core.arrays import to_numpy
from ewabeam.core.columns import NEVER
from ewabeam.core.keys import key_parts
from ewabeam.core.series import SeriesTable
from ewabeam.durations import SECOND
from ewabeam.options import Options
from ewabeam.watch.table import WatchTable
from ewabeam_jobs.metrics.labels import label_names
from ewabeam_jobs.metrics.text import Series, as_text

MOST_KEYS = 10_000
MOST_SERIES = 200_000  # with many columns, more would outlast Prometheus's patience

ByKey = dict[bytes, Any]


def room_for_keys(options: Options, watch: WatchTable | None) -> int:
    series = len(options.outputs) + 2 + (0 if watch is None else len(watch.rules.alerts))
    return max(min(MOST_KEYS, MOST_SERIES // series), 1)


def watch_of(keys: pa.Array, watch: WatchTable | None) -> WatchTable | None:
    """A copy that holds just these keys."""
    if watch is None:
        return None
    (copy := watch.fork()).slots(keys)
    return copy


@dataclass(frozen=True, eq=False)
class ShownKeys:
    """Copies that no job changes, so that any thread may make them into text."""

    table: SeriesTable
    last_times: list[int]  # of each key's last row; empty where times are no dates
    watch: WatchTable | None

    @classmethod
    def of(cls, series: SeriesTable, has_dates: bool, watch: WatchTable | None) -> "ShownKeys":
        first = pc.sort_indices(series.keys())[: room_for_keys(series.options, watch)]
        keys, records = series.keys().take(first), series.records[to_numpy(first, "int64")]
        (table := SeriesTable(series.options)).add(keys, records)
        last_times = records[:, 0].tolist() if has_dates else []
        return cls(table, last_times, watch_of(keys, watch))

    @cached_property
    def text(self) -> bytes:
        names, keys = label_names(self.table.options.key), self.table.keys().to_pylist()
        labels = {key: dict(zip(names, key_parts(key), strict=False)) for key in keys}

        def series(values: ByKey, **more: str) -> list[Series]:
            return [(labels[key] | more, x) for key, x in values.items() if x is not None]

        def by_column(columns: dict[str, ByKey]) -> list[Series]:
            return [one for name, values in columns.items() for one in series(values, column=name)]

        readings, silent, alerts = self._watched()
        times = dict(zip(keys, self.last_times, strict=False))
        if times and self.table.options.time:
            times |= readings  # the rules can tell a reading from a row that has none
        seconds = {key: time / SECOND for key, time in times.items() if time not in (None, NEVER)}
        families = [
            ("average", "A key's current value of a stat.", by_column(self._stats(keys))),
            ("last_reading_timestamp_seconds", "When a key had its last reading.", series(seconds)),
            ("alert", "1 while a key's alert on a column is raised.", by_column(alerts)),
            ("silent", "1 while a key is silent.", series(silent)),
        ]
        return as_text(families)

    def _stats(self, keys: list[bytes]) -> dict[str, ByKey]:
        current = self.table.current()
        names = [output.name for output in self.table.options.outputs if output.stat != "count"]
        return {name: dict(zip(keys, current[name].to_pylist(), strict=True)) for name in names}

    def _watched(self) -> tuple[ByKey, ByKey, dict[str, ByKey]]:
        """The time of the last reading, whether a key is silent, and whether each alert is up."""
        if self.watch is None:
            return {}, {}, {}
        current = self.watch.current()
        keys, *columns = (column.to_pylist() for column in current.columns)
        readings, silent, *raised = (dict(zip(keys, column, strict=True)) for column in columns)
        alerts = dict(zip(current.schema.names[3:], raised, strict=True))
        for name, alert in zip(list(alerts), self.watch.rules.alerts, strict=True):
            if alert.only:
                covered = (key for key in keys if alert.covers(key_parts(key)[-1]))
                alerts[name] = {key: alerts[name][key] for key in covered}
        return readings, silent if self.watch.rules.silent else {}, alerts
