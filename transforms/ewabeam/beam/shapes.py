"""The kinds of element that `Smooth` takes: how each becomes columns, and results again."""

import pickle
import re
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from itertools import repeat
from operator import attrgetter, itemgetter
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from apache_beam import typehints
from apache_beam.typehints import schemas, trivial_inference
from apache_beam.typehints.row_type import RowTypeConstraint
from apache_beam.typehints.typehints import is_consistent_with
from apache_beam.utils.timestamp import Timestamp

from ewabeam.beam.base import timed_options
from ewabeam.core.arrays import from_bytes, to_numpy
from ewabeam.core.columns import KEY, LATE, OTHER_LATE, TIME, check_names, settled
from ewabeam.errors import UsageError, unknown
from ewabeam.options import Options

_PAIR = (tuple, list)
VALUE = "__value__"
CARRIED = "__carried__"  # the part of an element that the fold only hands on, pickled
# What each element carries through the fold, its key's columns, and the other columns.
Split: TypeAlias = tuple[pa.Array, list[Sequence[Any]], dict[str, Sequence[Any]]]
_NEEDS_FIELDS = (
    "Smooth with column names needs dicts or rows with a schema, not {}: use beam.Row, "
    "or a NamedTuple that the step before declares with with_output_types"
)
# Beam would pickle a `float | None` field, which Parquet, SQL and Java sinks refuse.
_NUMBER, _COUNT = typing.Optional[float], typing.Optional[int]  # noqa: UP045


def _stat_fields(options: Options) -> list[tuple[str, Any]]:
    """A field's name must be an identifier, so `ewa_beta0.9` becomes `ewa_beta0_9`."""
    return [
        (re.sub(r"\W", "_", output.name), _COUNT if output.stat == "count" else _NUMBER)
        for output in options.outputs
    ]


class Pairs:
    """(key, value) in, (key, result) out."""

    def __init__(self, options: Options, element_type: Any) -> None:
        for name in options.further_inputs:
            raise UsageError(f"pairs have no column {name!r}: give rows, and name their value")
        self.options = options.changed(key=KEY, value=VALUE, time=TIME)
        fields = [("time", Timestamp), ("value", _NUMBER), (LATE, bool)]
        self._result = RowTypeConstraint.from_fields(fields + _stat_fields(self.options))
        try:
            key_type = trivial_inference.key_value_types(element_type)[0]
        except TypeError:
            key_type = Any
        self.output_type = typehints.Tuple[key_type, self._result]

    def split(self, elements: list[Any]) -> Split:
        if not _all_are(elements, _PAIR) or set(map(len, elements)) != {2}:
            raise ValueError("it is not a (key, value) pair; for rows, name their key and value")
        keys, values = (list(map(itemgetter(place), elements)) for place in (0, 1))
        kinds = set(map(type, keys))
        if kinds in ({str}, {int}):  # equal ones are then alike, so each is pickled once
            coded = pa.array(keys).dictionary_encode()
            carried = _pickled(coded.dictionary.to_pylist()).take(coded.indices)
            return carried, [coded], {VALUE: values}
        if not any(issubclass(kind, tuple) for kind in kinds):
            return _pickled(keys), [keys], {VALUE: values}
        if not _all_are(keys, tuple):
            raise ValueError("tuples and other keys are mixed")
        return _pickled(keys), list(zip(*keys, strict=True)), {VALUE: values}

    def results(self, batch: pa.RecordBatch, late: list[bool]) -> Iterator[Any]:
        times = _each_once(batch.column(TIME), _timestamps)
        fields = zip(times, _items(batch, VALUE), late, *_stats(batch, self.options), strict=True)
        results = map(tuple.__new__, repeat(self._result.user_type), fields)
        keys = _each_once(batch.column(CARRIED), _unpickled)
        return zip(keys, results, strict=True)


class Rows:
    """Rows with a schema in; the same fields, the stats and `late` out."""

    def __init__(self, options: Options, fields: list[tuple[str, Any]], order: str | None) -> None:
        self._names = [name for name, _ in fields]
        kinds = {name: _plain_type(kind) for name, kind in fields if name != order}
        numeric = {
            name: issubclass(kind, float | np.floating)
            for name, kind in kinds.items()
            if issubclass(kind, int | float | Decimal | np.number) and kind is not bool
        }
        options = settled(options, numeric)
        check_names(self._names, options)
        if order and order not in self._names:
            raise unknown("column", order, self._names)
        self.options, self._order = timed_options(options), order
        self._has_flag = kinds.get(LATE) is bool
        flag = (OTHER_LATE if LATE in kinds else LATE, bool)
        if self._has_flag:  # it moves to the end
            flag = fields.pop(self._names.index(LATE))
        self.kept = [name for name, _ in fields]
        self.output_type = RowTypeConstraint.from_fields([*fields, *_stat_fields(options), flag])

    def split(self, elements: list[Any]) -> Split:
        columns = {name: list(map(attrgetter(name), elements)) for name in self._names}
        carried = zip(*map(columns.__getitem__, self.kept + [LATE] * self._has_flag), strict=True)
        return _pickled(carried), *_needed(columns.__getitem__, self.options, self._order)

    def results(self, batch: pa.RecordBatch, late: list[bool]) -> Iterator[Any]:
        carried = _carried(batch)
        if self._has_flag:
            late = [now or row[-1] for now, row in zip(late, carried, strict=True)]
            carried = [row[:-1] for row in carried]
        fields = map(tuple.__add__, carried, zip(*_stats(batch, self.options), late, strict=True))
        return map(tuple.__new__, repeat(self.output_type.user_type), fields)


class Dicts:
    """Dicts in; new ones out, with the stats and `late` added."""

    output_type = typehints.Dict[str, Any]

    def __init__(self, options: Options, order: str | None) -> None:
        if options.value in ((), ("*",)):
            raise UsageError(
                "elements with no schema need value, the names of the fields to average"
            )
        self.options, self._order = timed_options(options), order
        self._added = [name for name, _ in _stat_fields(options)]

    def split(self, elements: list[Any]) -> Split:
        for element in elements:
            if not isinstance(element, Mapping):
                raise ValueError(_NEEDS_FIELDS.format(type(element).__name__))
            for name in element.keys() & self._added:
                raise UsageError(f"the input already has a field {name!r}; rename or drop it")
        try:
            columns = _needed(lambda name: [x[name] for x in elements], self.options, self._order)
        except KeyError as error:
            raise ValueError(f"it has no field {error}") from None
        return _pickled(elements), *columns

    def results(self, batch: pa.RecordBatch, late: list[bool]) -> Iterator[Any]:
        rows = zip(_carried(batch), late, *_stats(batch, self.options), strict=True)
        for element, is_late, *stats in rows:
            flag = LATE if isinstance(element.get(LATE), bool | None) else OTHER_LATE
            added = dict(zip(self._added, stats, strict=True))
            yield {**element, **added, flag: is_late or element.get(flag, False)}


Shape: TypeAlias = Pairs | Rows | Dicts


def shape_of(options: Options, element_type: Any, order: str | None) -> Shape:
    if not (options.key or options.value or options.time or order):
        return Pairs(options, element_type)
    try:
        fields = schemas.named_fields_from_element_type(element_type)
    except (TypeError, ValueError):
        if is_consistent_with(element_type or Any, Mapping[Any, Any]):
            return Dicts(options, order)
        raise UsageError(_NEEDS_FIELDS.format(element_type)) from None
    return Rows(options, fields, order)


def _needed(
    column: Callable[[str], Sequence[Any]], options: Options, order: str | None
) -> tuple[list[Sequence[Any]], dict[str, Sequence[Any]]]:
    names = [name for name in (*options.numeric_inputs, options.time, order) if name]
    return list(map(column, options.key)), {name: column(name) for name in names if name != TIME}


def carried_field(shape: Shape, batch: pa.RecordBatch, name: str) -> list[Any]:
    """Of rows or dicts, which travel whole."""
    if isinstance(shape, Rows):
        return list(map(itemgetter(shape.kept.index(name)), _carried(batch)))
    return [element.get(name) for element in _carried(batch)]


def _carried(batch: pa.RecordBatch) -> list[Any]:
    return list(_unpickled(batch.column(CARRIED)))


def _pickled(items: Iterable[Any]) -> pa.Array:
    return from_bytes(list(map(pickle.dumps, items)))


def _unpickled(column: pa.Array) -> Iterator[Any]:
    return map(pickle.loads, column.to_pylist())


def _timestamps(nanos: pa.Array) -> Iterator[Timestamp]:
    seconds, micros = np.divmod(to_numpy(nanos, np.int64) // 1000, 10**6)
    return map(Timestamp, seconds.tolist(), micros.tolist())


def _each_once(column: pa.Array, make: Callable[[pa.Array], Iterator[Any]]) -> Iterator[Any]:
    """`make(column)`. Where many rows are equal, they share one object."""
    coded = column.dictionary_encode()
    if 2 * len(coded.dictionary) > len(column):
        return make(column)
    return map(list(make(coded.dictionary)).__getitem__, to_numpy(coded.indices).tolist())


def _all_are(items: list[Any], kinds: type | tuple[type, ...]) -> bool:
    return all(issubclass(kind, kinds) for kind in set(map(type, items)))


def _stats(batch: pa.RecordBatch, options: Options) -> list[list[Any]]:
    return [_items(batch, output.name) for output in options.outputs]


def _items(batch: pa.RecordBatch, name: str) -> list[Any]:
    items: list[Any] = batch.column(name).to_pylist()
    return items


def _plain_type(hint: Any) -> type:
    """The class in `hint` or in `Optional[hint]`."""
    kinds = [kind for kind in typing.get_args(hint) or [hint] if kind is not type(None)]
    is_plain = len(kinds) == 1 and typing.get_origin(hint) in (None, typing.Union)
    return kinds[0] if is_plain and isinstance(kinds[0], type) else object
