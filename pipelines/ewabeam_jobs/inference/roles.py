"""Settling the layout of the input from a sample: above all, each column's role."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import starmap

import numpy as np
import pyarrow as pa

from ewabeam.core.columns import TIME, is_number
from ewabeam.errors import DataError, UsageError
from ewabeam_jobs.formats.convert import to_rows
from ewabeam_jobs.formats.files import InputFile, folder_columns
from ewabeam_jobs.formats.layout import Layout
from ewabeam_jobs.formats.numbers import (
    SWITCHES,
    looks_like_number,
)
from ewabeam_jobs.formats.options import ReadOptions
from ewabeam_jobs.formats.paths import holder_of
from ewabeam_jobs.formats.rows import NoRows
from ewabeam_jobs.formats.texts import as_text, folded, listed, quoted
from ewabeam_jobs.formats.times.parsing import TimeFormat, parse_times
from ewabeam_jobs.formats.times.unset import is_recent
from ewabeam_jobs.formats.values import without_unit
from ewabeam_jobs.inference import time_format as time_survey
from ewabeam_jobs.inference.checks import Checks
from ewabeam_jobs.inference.decimals import settle_decimal
from ewabeam_jobs.inference.labels import Sense, is_bare_identifier, label_columns, sense_of
from ewabeam_jobs.inference.long import long_layout
from ewabeam_jobs.inference.output_types import OutputTypes
from ewabeam_jobs.inference.sampled_columns import SampledColumns
from ewabeam_jobs.inference.sampling import Sample, sample_files


def survey(
    files: Sequence[InputFile],
    options: ReadOptions,
    earlier: Layout | None = None,
    every_field: bool = False,
) -> Layout:
    """The layout of `files`. Formats that an `earlier` run settled are kept where they fit.

    With `every_field`, all input is read for the columns and types that a sample would miss.
    """
    if options.key_from_message:
        raise UsageError("--key-from-message needs Kafka or MQTT; for files use --key-from-file")
    if not files:
        raise NoRows("the input holds no files")
    layout = survey_sample(sample_files(files, options, every_field), options, earlier, judge=True)
    return replace(layout, doubt="") if every_field else layout


def survey_sample(
    sample: Sample,
    options: ReadOptions,
    earlier: Layout | None = None,
    arrival: bool = False,
    judge: bool = False,
) -> Layout:
    """`arrival` allows timing by arrival. `judge` refuses a sample that shows wrong options."""
    if options.long:

        def side_by_side(sample: Sample, options: ReadOptions) -> Layout:
            """Only here can other columns show a missing key, since --long leaves them out."""
            wide = survey_sample(sample, options, earlier, arrival, judge)
            if not (wide.key or wide.arrival):
                _checks_of(sample, wide).refuse_several_series()
            return wide

        return long_layout(sample, options, arrival, side_by_side)
    found = _Survey(sample, options, earlier)
    layout = found.with_clock(found.layout(arrival))
    if judge:
        _checks_of(sample, layout).refuse_wrong_options(sampled=True)
    if options.keep and not layout.key:  # what it leaves out may name the series
        whole = _Survey(sample, replace(options, keep=()), earlier).layout(arrival)
        _checks_of(sample, whole).refuse_several_series()
    return replace(layout, sole_labels=tuple(found.sole_labels(layout)))


def _checks_of(sample: Sample, layout: Layout) -> Checks:
    checks = Checks(layout)
    for cells in sample.parts:
        # A file that cannot be read at all is named in its turn, and holds up no other.
        with suppress(DataError):
            checks.see(to_rows(cells, layout, lambda at, *_: np.zeros(len(at), np.bool_)))
    return checks


class _Survey(SampledColumns):
    def layout(self, arrival: bool) -> Layout:
        options, earlier = self.options, self.earlier
        key, alpha = self.find(options.key), self.find(options.alpha_column)
        weight, against = self.find(options.weight_column), self.find(options.against)
        further = (*alpha, *weight, *against)
        value = self.find([name for name in options.value if name != "*"])
        time = self._time_columns({*key, *value, *further})
        value = self._value_columns(value, {*key, *time, *further})
        if twice := [name for name in value if name in (*key, *time)]:
            raise UsageError(f"column {quoted(twice[0])} cannot be a value and a key or time too")
        units = {name: unit for name in (*value, *further) if (unit := self.unit(name))}
        self.columns |= {name: without_unit(self.columns[name], units[name]) for name in units}
        form = None
        if time:
            form = time_survey.settle_format(
                time,
                [self.columns[name] for name in time],
                options,
                lambda: self.everything(time),
                earlier.time_format if earlier else None,
            )
        written = OutputTypes(self)
        types = written.of(key, (*value, *further), time, form)
        if options.keep:
            kept = {*key, *time, *value, *further, *self._kept()}
            types = {name: kind for name, kind in types.items() if name in kept}
        source_key = None
        if options.key_from_file or options.key_from_message:
            source_key = _unused("file" if options.key_from_file else "key", self.names)
            types, key = {source_key: pa.string(), **types}, (source_key, *key)
        if arrival := arrival and not time and not options.no_time:
            time, form = (_unused("time", self.names),), TimeFormat()
            types[time[0]] = pa.timestamp(written.earlier_unit(time[0]) or "us", "UTC")
        return Layout(
            options,
            pa.schema(
                [*starmap(written.field, types.items()), *([(TIME, pa.int64())] if time else [])]
            ),
            key,
            value,
            time,
            alpha,
            form,
            settle_decimal(self, (*value, *further), {*key, *time}),
            tuple(self._valid_ranges(value)),
            source_key,
            arrival,
            self.sample.dialect,
            self.sample.shape,
            self.source,
            weight_column=weight,
            against=against,
            allowed=tuple(self._valid_lists(value)),
            units=tuple(units.items()),
        )

    def with_clock(self, layout: Layout) -> Layout:
        """With what the sample's times show of the clock that gave them."""
        times = np.empty(0, np.int64)
        if layout.time_format and not layout.arrival:
            columns = [self.columns[name] for name in layout.time]
            nanos, unreadable, _ = parse_times(columns, layout.time_format)
            times = nanos[~unreadable]
        if self.options.since and (layout.time_is_counter or not layout.time):
            raise UsageError("--since needs times: give --time, and for plain numbers --time-unit")
        if self.earlier and self.earlier.recent:
            return replace(layout, recent=True)
        doubt = "" if self.earlier else time_survey.doubt_about_time(self.columns, layout, times)
        return replace(layout, recent=is_recent(times), doubt=doubt)

    def sole_labels(self, layout: Layout) -> Iterator[tuple[str, str]]:
        for name in () if layout.key else label_columns(layout):
            if sense_of(name) == Sense.ENTITY or (
                is_bare_identifier(name) and len(self.columns[name]) > 1
            ):
                cells = as_text(self.columns[name].unique()[:3]).to_pylist()
                labels = [cell.strip() for cell in cells if cell and cell.strip()]
                if len(labels) == 1 and sense_of(name, labels) <= Sense.IDENTIFIER:
                    yield name, labels[0]

    def _kept(self) -> Iterator[str]:
        """The name of a JSON object stands for its fields."""
        for name in self.options.keep:
            inner = [other for other in self.names if holder_of(other, [name])]
            yield from inner or self.find([name])

    def _time_columns(self, taken: set[str]) -> tuple[str, ...]:
        if self.options.no_time:
            return ()
        free = {name: column for name, column in self.columns.items() if name not in taken}
        if not (named := self.find(self.options.time)):
            shared = {name: column for name, column in free.items() if self.in_all(name)}
            named = time_survey.find_time_columns(shared)
            if not named and len(shared) < len(free):
                named = time_survey.find_time_columns(free)
            if not named and (self.options.time_format or self.options.time_unit):
                raise UsageError("no time column was found: name it with --time")
        if "%" in (self.options.time_format or ""):
            return named  # the pattern follows the order given
        if len(named) > 1:
            named = time_survey.in_reading_order(named, self.columns)
        return time_survey.with_qualifier(named, free)

    def _value_columns(self, named: tuple[str, ...], taken: set[str]) -> tuple[str, ...]:
        for name in named:
            kind = self.columns[name].type
            if not (is_number(kind) or kind in (pa.string(), pa.bool_())):
                raise DataError(f"column {quoted(name)} holds {kind}, not numbers")
        if named and "*" not in self.options.value:
            return named
        taken = taken.union(*(folder_columns(cells.source) for cells in self.sample.parts))
        numeric = [name for name in self.names if name not in taken and self.is_numeric(name)]
        if not numeric:  # beside plain numbers, 12a is a label
            numeric = [name for name in self.names if name not in taken and self.unit(name)]
        if len(numeric) > 1:  # a data frame's index is no reading
            headed = self.sample.dialect and self.sample.dialect.header_line
            index = {"index_level_0", "Unnamed: 0", *(["column_1"] if headed else [])}
            numeric = [name for name in numeric if name not in index]
        if not self.options.value:  # a column that only some files have changes no default
            numeric = [name for name in numeric if self.in_all(name)] or numeric
        if not numeric and not named:
            raise UsageError(
                f"no column of numbers is left among {listed(self.names)}: give --value"
            )
        if len(numeric) > 1 and not self.options.value:
            raise UsageError(f"give --value: {listed(numeric)} all hold numbers ('*' takes all)")
        return tuple(dict.fromkeys([*named, *numeric]))

    def _valid_ranges(self, value: Sequence[str]) -> Iterator[tuple[str, float, float]]:
        for name, low, high in self.options.valid_ranges():
            for column in self._judged(name, value):
                has_words = self.columns[column].type == pa.string() and self.cells(column)
                if has_words and column not in value and not self.is_numeric(column):
                    raise UsageError(
                        f"{quoted(column)} holds words: list them, as in --valid {column}=A,B"
                    )
                yield column, low, high

    def _valid_lists(self, value: Sequence[str]) -> Iterator[tuple[str, tuple[str, ...]]]:
        for name, items in self.options.valid_lists():
            words = [t for t in items if not (looks_like_number(t) or folded(t) in SWITCHES)]
            for column in self._judged(name, value):
                if words and column in value:
                    raise UsageError(
                        f"--valid lists {listed(words)}, but {quoted(column)} holds numbers"
                    )
                yield column, items

    def _judged(self, name: str, value: Sequence[str]) -> Sequence[str]:
        columns = value if name == "*" else self.find([name])
        if pa.types.is_nested(kind := self.columns[columns[0]].type):
            raise UsageError(f"--valid names {quoted(name)}, which holds {kind}")
        return columns


def _unused(name: str, names: Sequence[str]) -> str:
    while folded(name) in map(folded, names):
        name = f"source_{name}"
    return name
