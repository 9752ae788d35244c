"""The two kinds of element that `Smooth` takes: how each becomes columns, and results again."""

import pickle
import re
import typing
from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import repeat
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np
import pyarrow as pa
from apache_beam import typehints
from apache_beam.typehints import schemas, trivial_inference
from apache_beam.typehints.row_type import RowTypeConstraint
from apache_beam.utils.timestamp import Timestamp

from ewabeam.beam.base import timed_options
from ewabeam.core.columns import KEY, LATE, TIME, check_names, settled
from ewabeam.errors import UsageError, unknown
from ewabeam.options import Options

_PAIR = (tuple, list)
VALUE = "__value__"
CARRIED = "__carried__"  # the part of an element that the fold only hands on, pickled
Columns = dict[str, Sequence[Any]]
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
        if options.alpha_column:
            raise UsageError("alpha_column needs rows with a schema; name their key and value")
        self.options = Options.of(
            **options.arguments() | {"key": KEY, "value": VALUE, "time": TIME}
        )
        fields = [("time", Timestamp), ("value", _NUMBER), (LATE, bool)]
        self._result = RowTypeConstraint.from_fields(fields + _stat_fields(self.options))
        try:
            key_type = trivial_inference.key_value_types(element_type)[0]
        except TypeError:
            key_type = Any
        self.output_type = typehints.Tuple[key_type, self._result]

    def split(self, elements: list[Any]) -> tuple[Sequence[Any], list[Sequence[Any]], Columns]:
        """What each element carries through the fold, its key's columns, and the other columns."""
        if not all(isinstance(element, _PAIR) and len(element) == 2 for element in elements):
            raise ValueError("it is not a (key, value) pair; for rows, name their key and value")
        keys, values = (list(map(itemgetter(place), elements)) for place in (0, 1))
        if not any(map(isinstance, keys, repeat(tuple))):
            return keys, [keys], {VALUE: values}
        if not all(map(isinstance, keys, repeat(tuple))):
            raise ValueError("tuples and other keys are mixed")
        return keys, list(zip(*keys, strict=True)), {VALUE: values}

    def results(self, batch: pa.RecordBatch) -> Iterator[Any]:
        times = (Timestamp(0, nanos // 1000) for nanos in _items(batch, TIME))
        names = [VALUE, LATE, *(output.name for output in self.options.outputs)]
        fields = zip(times, *(_items(batch, name) for name in names), strict=True)
        results = map(tuple.__new__, repeat(self._result.user_type), fields)
        return zip(map(pickle.loads, _items(batch, CARRIED)), results, strict=True)


class Rows:
    """Rows with a schema in; the same fields, the stats and `late` out."""

    def __init__(self, options: Options, element_type: Any, order: str | None) -> None:
        try:
            fields = schemas.named_fields_from_element_type(element_type)
        except (TypeError, ValueError):
            raise UsageError(
                f"Smooth with column names needs rows with a schema, not {element_type}: use "
                "beam.Row, or a NamedTuple that the step before declares with with_output_types"
            ) from None
        self._names = [name for name, _ in fields]
        kinds = {name: _plain_type(kind) for name, kind in fields if name != order}
        numeric = {
            name: issubclass(kind, float | np.floating)
            for name, kind in kinds.items()
            if issubclass(kind, int | float | Decimal | np.number) and kind is not bool
        }
        options = settled(options, numeric)
        check_names(self._names, options, [LATE])
        if order and order not in self._names:
            raise unknown("column", order, self._names)
        self.options = timed_options(options)
        self._needed = {*options.value, *options.alpha_column, options.time, order}
        fields += [*_stat_fields(options), (LATE, bool)]
        self.output_type = RowTypeConstraint.from_fields(fields)

    def split(self, elements: list[Any]) -> tuple[Sequence[Any], list[Sequence[Any]], Columns]:
        columns = {name: list(map(attrgetter(name), elements)) for name in self._names}
        carried = list(zip(*columns.values(), strict=True))
        keys: list[Sequence[Any]] = [columns[name] for name in self.options.key]
        return carried, keys, {name: c for name, c in columns.items() if name in self._needed}

    def results(self, batch: pa.RecordBatch) -> Iterator[Any]:
        names = [*(output.name for output in self.options.outputs), LATE]
        added = zip(*(_items(batch, name) for name in names), strict=True)
        fields = map(tuple.__add__, map(pickle.loads, _items(batch, CARRIED)), added)
        return map(tuple.__new__, repeat(self.output_type.user_type), fields)


def _items(batch: pa.RecordBatch, name: str) -> list[Any]:
    items: list[Any] = batch.column(name).to_pylist()
    return items


def _plain_type(hint: Any) -> type:
    """The class in `hint` or in `Optional[hint]`."""
    kinds = [kind for kind in typing.get_args(hint) or [hint] if kind is not type(None)]
    is_plain = len(kinds) == 1 and typing.get_origin(hint) in (None, typing.Union)
    return kinds[0] if is_plain and isinstance(kinds[0], type) else object
