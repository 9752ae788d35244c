"""Settling the layout of the input from a sample: the columns' roles, formats and types."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, starmap

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ewabeam.core.arrays import to_arrow
from ewabeam.core.columns import TIME, is_number, is_text
from ewabeam.core.keys import seem_few
from ewabeam.errors import DataError, UsageError
from ewabeam_jobs.formats import limits
from ewabeam_jobs.formats.columns import (
    aligned,
    all_names,
    columns_of,
    common_type,
    conformed,
    find_name,
)
from ewabeam_jobs.formats.convert import to_rows
from ewabeam_jobs.formats.files import InputFile, folder_columns
from ewabeam_jobs.formats.layout import Layout
from ewabeam_jobs.formats.numbers import (
    EITHER,
    SWITCHES,
    UNSURE,
    decimal_evidence,
    is_missing,
    looks_like_number,
)
from ewabeam_jobs.formats.options import ReadOptions
from ewabeam_jobs.formats.paths import holder_of, reached
from ewabeam_jobs.formats.printing import WHOLE
from ewabeam_jobs.formats.rows import Cells, NoRows, TooFewRows
from ewabeam_jobs.formats.texts import as_text, folded, is_blank, listed, quoted, where
from ewabeam_jobs.formats.times.parsing import TimeFormat, parse_times
from ewabeam_jobs.formats.times.unset import is_recent
from ewabeam_jobs.formats.values import unit_of, without_unit
from ewabeam_jobs.inference import time_format as time_survey
from ewabeam_jobs.inference.checks import Checks
from ewabeam_jobs.inference.labels import Sense, is_bare_identifier, label_columns, sense_of
from ewabeam_jobs.inference.long import long_layout
from ewabeam_jobs.inference.sampling import Sample, sample_files

_FEW_KEYS = 1 << 16
_NARROW = (pa.types.is_integer, pa.types.is_float32, pa.types.is_null)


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


class _Survey:
    def __init__(self, sample: Sample, options: ReadOptions, earlier: Layout | None) -> None:
        self.sample, self.options, self.earlier = sample, options, earlier
        self.source = sample.parts[0].source
        self.names = all_names(sample.parts)
        named = (*options.named_columns(), *options.judged_columns(), *options.keep)
        for name in named:
            if folded(name) not in map(folded, self.names) and _is_inside(name, sample.parts):
                self.names.append(name)
        limits.check_columns(len(self.names), "the input")
        self.parts = [aligned(cells, self.names)[0] for cells in sample.parts]
        self.types = {
            name: common_type([part[name].type for part in self.parts if name in part])
            for name in self.names
        }
        self.columns = {name: self._joined(name) for name in self.names}
        fields = sample.shape.fields if sample.shape else ()
        self.units: dict[str, str] = {}
        self.whole = {field.name for field in fields if field.kind in ("whole", "int")}

    def _joined(self, name: str) -> pa.Array:
        """The column over all parts. One whose types cannot be joined fails where it is read."""
        kind = self.types[name]
        kind = kind.value_type if pa.types.is_dictionary(kind) else kind
        field, columns = pa.field(name, pa.string() if is_text(kind) else kind), []
        for cells, part in zip(self.sample.parts, self.parts, strict=True):
            columns.append(pa.nulls(len(cells.batch), field.type))
            with suppress(KeyError, DataError):
                columns[-1] = conformed(part[name], field, cells.source)[0]
        return pa.concat_arrays(columns)

    def _find(self, names: Sequence[str]) -> tuple[str, ...]:
        try:
            return tuple(dict.fromkeys(find_name(name, self.names) for name in names))
        except UsageError as error:
            dialect = self.sample.dialect
            if dialect and dialect.header_line is None and not self.options.columns:
                raise UsageError(
                    f"{error} (no header was found: name them with --columns)"
                ) from None
            rows = sum(len(cells.batch) for cells in self.sample.parts)
            if self.sample.shape and rows == 1 and names == self.options.time:
                raise TooFewRows(str(error)) from None
            raise

    def _everything(self, names: Sequence[str]) -> Iterator[list[pa.Array]]:
        for cells in self.sample.everything():
            columns, _ = aligned(cells, list(names))
            if len(columns) == len(names):
                yield list(columns.values())

    def layout(self, arrival: bool) -> Layout:
        options, earlier = self.options, self.earlier
        key, alpha = self._find(options.key), self._find(options.alpha_column)
        weight, against = self._find(options.weight_column), self._find(options.against)
        further = (*alpha, *weight, *against)
        value = self._find([name for name in options.value if name != "*"])
        time = self._time_columns({*key, *value, *further})
        value = self._value_columns(value, {*key, *time, *further})
        if twice := [name for name in value if name in (*key, *time)]:
            raise UsageError(f"column {quoted(twice[0])} cannot be a value and a key or time too")
        for name in (*value, *further):
            if unit := self._unit(name):
                self.units[name], self.columns[name] = unit, without_unit(self.columns[name], unit)
        form = None
        if time:
            form = time_survey.settle_format(
                time,
                [self.columns[name] for name in time],
                options,
                lambda: self._everything(time),
                earlier.time_format if earlier else None,
            )
        types = self._output_types(key, (*value, *further), time, form)
        if options.keep:
            kept = {*key, *time, *value, *further, *self._kept()}
            types = {name: kind for name, kind in types.items() if name in kept}
        source_key = None
        if options.key_from_file or options.key_from_message:
            source_key = _unused("file" if options.key_from_file else "key", self.names)
            types, key = {source_key: pa.string(), **types}, (source_key, *key)
        if arrival := arrival and not time and not options.no_time:
            time, form = (_unused("time", self.names),), TimeFormat()
            types[time[0]] = pa.timestamp(self._earlier_unit(time[0]) or "us", "UTC")
        return Layout(
            options,
            pa.schema(
                [*starmap(self._field, types.items()), *([(TIME, pa.int64())] if time else [])]
            ),
            key,
            value,
            time,
            alpha,
            form,
            self._decimal((*value, *further), {*key, *time}),
            tuple(self._valid_ranges(value)),
            source_key,
            arrival,
            self.sample.dialect,
            self.sample.shape,
            self.source,
            weight_column=weight,
            against=against,
            allowed=tuple(self._valid_lists(value)),
            units=tuple(self.units.items()),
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
            yield from inner or self._find([name])

    def _time_columns(self, taken: set[str]) -> tuple[str, ...]:
        if self.options.no_time:
            return ()
        free = {name: column for name, column in self.columns.items() if name not in taken}
        if not (named := self._find(self.options.time)):
            shared = {name: column for name, column in free.items() if self._in_all(name)}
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
        numeric = [name for name in self.names if name not in taken and self._is_numeric(name)]
        if not numeric:  # beside plain numbers, 12a is a label
            numeric = [name for name in self.names if name not in taken and self._unit(name)]
        if len(numeric) > 1:  # a data frame's index is no reading
            headed = self.sample.dialect and self.sample.dialect.header_line
            index = {"index_level_0", "Unnamed: 0", *(["column_1"] if headed else [])}
            numeric = [name for name in numeric if name not in index]
        if not self.options.value:  # a column that only some files have changes no default
            numeric = [name for name in numeric if self._in_all(name)] or numeric
        if not numeric and not named:
            raise UsageError(
                f"no column of numbers is left among {listed(self.names)}: give --value"
            )
        if len(numeric) > 1 and not self.options.value:
            raise UsageError(f"give --value: {listed(numeric)} all hold numbers ('*' takes all)")
        return tuple(dict.fromkeys([*named, *numeric]))

    def _in_all(self, name: str) -> bool:
        return all(name in part for part in self.parts)

    def _cells(self, name: str) -> list[str]:
        """A few of a text column's cells, other than the words that any value may hold."""
        column = self.columns[name]
        filled = column.filter(to_arrow(~is_blank(column)))
        return [
            cell
            for cell in filled[:: len(filled) // 60 + 1].to_pylist()
            if not (is_missing(cell, self.options.missing) or folded(cell) in SWITCHES)
        ]

    def _unit(self, name: str) -> str | None:
        if self.columns[name].type != pa.string():
            return None
        earlier = dict(self.earlier.units).get(name) if self.earlier else None
        return earlier or unit_of(self._cells(name))

    def _is_numeric(self, name: str) -> bool:
        if self.columns[name].type != pa.string():
            return is_number(self.columns[name].type)
        cells = self._cells(name)
        if 2 * sum(map(looks_like_number, cells)) >= len(cells) > 0:
            return True
        return bool(self._unit(name) and re.search(r"\d\s\D|[%°]", cells[0]))

    def _valid_ranges(self, value: Sequence[str]) -> Iterator[tuple[str, float, float]]:
        for name, low, high in self.options.valid_ranges():
            for column in self._judged(name, value):
                has_words = self.columns[column].type == pa.string() and self._cells(column)
                if has_words and column not in value and not self._is_numeric(column):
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
        columns = value if name == "*" else self._find([name])
        if pa.types.is_nested(kind := self.columns[columns[0]].type):
            raise UsageError(f"--valid names {quoted(name)}, which holds {kind}")
        return columns

    def _decimal(self, numeric: Sequence[str], taken: set[str]) -> str:
        if self.options.decimal:
            return self.options.decimal
        if self.sample.certain_marks or not (texts := self._texts(numeric)):
            return EITHER
        own = [self.columns[name] for name in texts]
        mark, doubtful = _decimal_mark(own)
        if mark:
            return mark
        delimiter = self.sample.dialect.delimiter if self.sample.dialect else ","
        if not _is_doubtful(own, doubtful, delimiter):
            return EITHER
        others = self._texts([name for name in self.names if name not in {*numeric, *taken}])
        mark, _ = _decimal_mark([self.columns[name] for name in others if self._is_numeric(name)])
        if not mark and self.earlier and self.earlier.decimal != UNSURE:
            mark = self.earlier.decimal
        for columns in () if mark else self._everything(texts):
            mark, found = _decimal_mark([as_text(column) for column in columns])
            doubtful = doubtful or found
            if mark:
                break
        if doubtful and not mark:
            raise UsageError(
                f"{quoted(doubtful)} in {listed(texts)} could have a decimal mark or a thousands "
                "mark: give --decimal . or --decimal ,"
            )
        return mark or UNSURE

    def _texts(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if self.columns[name].type == pa.string()]

    def _output_types(
        self,
        key: Sequence[str],
        numeric: Sequence[str],
        time: Sequence[str],
        form: TimeFormat | None,
    ) -> dict[str, pa.DataType]:
        types = self.types | dict.fromkeys(numeric, pa.float64())
        narrow = any(test(types[name]) for name in types.keys() - time for test in _NARROW)
        if narrow or self.sample.thorough:
            types = _widened(types, numeric, self.sample.other_schemas())
        for name in key:
            if pa.types.is_nested(types[name]):
                raise DataError(f"a key must be text, a number or a date, not {types[name]}")
            if self.sample.parts[0].raw or (len(key) > 1 and self._needs_text(name)):
                types[name] = pa.string()
            elif self.columns[name].type == pa.string():
                # Codes save hashing each row twice, unless the keys are very many.
                first = self.columns[name].slice(0, self.sample.parts[0].batch.num_rows)
                few = seem_few(first, _FEW_KEYS)
                types[name] = pa.dictionary(pa.int32(), pa.string()) if few else pa.string()
        if form and len(time) == 1 and time[0] not in key:
            if (
                self.options.typed_times
                and is_text(self.columns[time[0]].type)
                and not form.assumed
            ):
                zone = self.options.timezone or ("UTC" if form.zoned else None)
                unit = self._earlier_unit(time[0]) or self._finest_unit(time[0], form)
                types[time[0]] = pa.timestamp(unit, zone)
            elif self.sample.shape and form.unit == "s" and is_number(types[time[0]]):
                types[time[0]] = pa.float64()  # whole seconds now, a fraction later
        self.whole -= {*key, *numeric}
        return types

    def _needs_text(self, name: str) -> bool:
        """Only text can stand for the empty part of a key."""
        if self.columns[name].type == pa.string():
            return False
        rest = self._everything([name]) if self.sample.thorough else iter(())
        return any(is_blank(column).any() for (column,) in chain([[self.columns[name]]], rest))

    def _earlier_type(self, name: str) -> pa.DataType | None:
        schema = self.earlier.schema if self.earlier else pa.schema([])
        return schema.field(name).type if name in schema.names else None

    def _earlier_unit(self, name: str) -> str | None:
        return getattr(self._earlier_type(name), "unit", None)

    def _finest_unit(self, name: str, form: TimeFormat) -> str:
        """Spark reads no nanoseconds, so they are written only where the input has them."""
        rest = self._everything([name]) if self.sample.thorough else iter(())
        for columns in chain([[self.columns[name]]], rest):
            nanos, unreadable, _ = parse_times(columns, form)
            if (nanos[~unreadable] % 1000).any():
                return "ns"
        return "us"

    def _field(self, name: str, kind: pa.DataType) -> pa.Field:
        """JSON's whole numbers stay whole. Where the output is text, a fraction may yet follow."""
        if name not in self.whole or kind != pa.float64():
            return pa.field(name, kind)
        if not self.options.typed_times:
            return pa.field(name, kind, metadata=WHOLE)
        return pa.field(name, kind if self._earlier_type(name) == kind else pa.int64())


def _is_inside(name: str, parts: Sequence[Cells]) -> bool:
    found = (reached(name, columns_of(cells)) for cells in parts)
    return any(part is not None and part.null_count < len(part) for part in found)


def _widened(
    types: dict[str, pa.DataType], fixed: Sequence[str], schemas: Iterator[pa.Schema]
) -> dict[str, pa.DataType]:
    kinds = {folded(name): {kind} for name, kind in types.items()}
    for schema in schemas:
        for field in schema:
            kinds.get(folded(field.name), set()).add(field.type)
    return {
        name: kind if name in fixed else common_type(list(kinds[folded(name)]))
        for name, kind in types.items()
    }


def _decimal_mark(columns: Sequence[pa.Array]) -> tuple[str, str | None]:
    """The mark that most cells show, if any does, and a cell that could have either."""
    if not columns:
        return EITHER, None
    points, commas, doubtful = decimal_evidence(pa.concat_arrays(columns))
    return "," if commas > points else "." if points else EITHER, doubtful


def _is_doubtful(columns: Sequence[pa.Array], cell: str | None, delimiter: str) -> bool:
    """Could 1.234 mean a thousand and more here? Files with semicolons often write it so."""
    if delimiter == ";" or (cell and "," in cell):
        return True
    if not cell or delimiter == ",":
        return False
    return bool(where(pc.match_substring_regex(pa.concat_arrays(columns), r"^\s*\d{3}\s*$")).any())


def _unused(name: str, names: Sequence[str]) -> str:
    while folded(name) in map(folded, names):
        name = f"source_{name}"
    return name
