"""From a user's columns to the plain numbers that the kernel folds."""

from itertools import combinations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ewabeam.core.arrays import Numbers, as_type, one_array, to_arrow, to_mask, to_numpy
from ewabeam.durations import UNIT_NANOS
from ewabeam.errors import DataError, UsageError, unknown
from ewabeam.options import FURTHER_INPUTS, Allowed, Options, is_hidden

KEY = "__key__"  # each key as bytes; takes the place of the key columns
TIME = "__time__"  # int64 nanoseconds since 1970, UTC; takes the place of the time column
ORDER = "__order__"  # int64 source order, for rows that may be reordered on the way
LATE = "late"
OTHER_LATE = "ewabeam_late"  # where the input's own `late` is no flag

NEVER = -(2**63)  # the last time of a key that has no row yet
TIME_RANGE = "the years 1678 to 2261"


def visible(batch: pa.RecordBatch) -> pa.RecordBatch:
    return batch.select([i for i, name in enumerate(batch.schema.names) if not is_hidden(name)])


def is_number(kind: pa.DataType) -> bool:
    types = pa.types
    return bool(types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind))


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def check_names(names: list[str], options: Options) -> None:
    """Refuse columns that lack what `options` names, or already hold what it would add."""
    time = () if TIME in names or options.time is None else (options.time,)
    for name in (*options.key, *options.numeric_inputs, *time):
        if name not in names:
            raise unknown("column", name, [name for name in names if not is_hidden(name)])
        if names.count(name) > 1:
            raise DataError(f"two columns are named {name!r}")
    for name in (output.name for output in options.outputs):
        if name in names:
            raise UsageError(f"the input already has a column {name!r}; rename or drop it")


def settled(options: Options, numeric: dict[str, bool]) -> Options:
    """Fill in what was left to the data. `numeric` says of each numeric column if it is float."""
    changes: dict[str, object] = {}
    if options.value in ((), ("*",)):
        taken = {*options.key, options.time, *options.further_inputs}
        changes["value"] = values = [name for name in numeric if name not in taken]
        if not values or (len(values) > 1 and not options.value):
            raise UsageError(f"name the column to average with value; the numeric ones: {values}")
    if numeric.get(options.time or "") and not (options.time_unit or options.timed_by):
        changes["time_unit"] = "s"  # only the order matters, and this keeps nine decimals
    return options.changed(**changes) if changes else options


def readings(batch: pa.RecordBatch | pa.Table, name: str) -> Numbers:
    """A column as float64, with NaN for null."""
    column = one_array(batch.column(name))
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if not (is_number(column.type) or column.type in (pa.bool_(), pa.null())):
        raise DataError(f"column {name!r} holds {column.type}, not numbers")
    if pa.types.is_decimal(column.type):
        column = column.cast(pa.string())  # Arrow's direct cast is not correctly rounded
    if column.type != pa.float64():
        column = column.cast(pa.float64(), safe=False)
    numbers = to_numpy(column, np.float64)
    if column.null_count:
        return np.where(to_mask(column.is_valid()), numbers, np.nan)
    return numbers


def time_column(batch: pa.RecordBatch | pa.Table, options: Options) -> pa.Array | None:
    """Each row's time as int64 nanoseconds, null where it has none."""
    if TIME in batch.schema.names:
        return one_array(batch.column(TIME))
    if options.time is None:
        return None
    try:
        return _nanos(one_array(batch.column(options.time)), options)
    except (pa.ArrowInvalid, OverflowError) as error:
        raise DataError(f"column {options.time!r} cannot be read as times: {error}") from None


def _nanos(column: pa.Array, options: Options) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if is_text(column.type):
        try:
            column = column.cast(pa.timestamp("ns"))
        except pa.ArrowInvalid:
            column = column.cast(pa.timestamp("ns", "UTC"))
    kind = column.type
    if pa.types.is_date(kind):
        return _scaled(column.cast(pa.timestamp("ms")).view(pa.int64()), UNIT_NANOS["ms"])
    if pa.types.is_temporal(kind) and hasattr(kind, "unit"):
        ticks = column.view(pa.int64() if kind.bit_width == 64 else pa.int32())
        return _scaled(ticks, UNIT_NANOS[kind.unit])
    if pa.types.is_null(kind):
        return column.cast(pa.int64())
    if not is_number(kind):
        raise DataError(f"column {options.time!r} holds {kind}, not times")
    if options.time_unit is None and options.timed_by:
        raise UsageError(
            f"column {options.time!r} holds plain numbers; for {options.timed_by}, "
            "say what they count with time_unit (s, ms, us or ns)"
        )
    if pa.types.is_integer(kind):
        return _scaled(column, UNIT_NANOS[options.time_unit or "ns"])
    return _from_fractions(column.cast(pa.float64()), options.time_unit)


def _scaled(ticks: pa.Array, nanos_per_tick: int) -> pa.Array:
    ticks = as_type(ticks, pa.int64())
    if nanos_per_tick == 1:
        return ticks
    try:
        return pc.multiply_checked(ticks, to_arrow(np.array([nanos_per_tick]))[0])
    except pa.ArrowInvalid:
        raise OverflowError(f"a time lies outside {TIME_RANGE}; check time_unit") from None


def _from_fractions(ticks: pa.Array, unit: str | None) -> pa.Array:
    """Scale the whole and the fractional part apart: their product has too many digits."""
    numbers = to_numpy(ticks, np.float64)
    absent = ~(to_mask(ticks.is_valid()) & np.isfinite(numbers))
    fraction, whole = np.modf(np.where(absent, 0.0, numbers))
    if unit is None and fraction.any():
        raise OverflowError("it holds fractions, so say what it counts with time_unit")
    nanos_per_tick = UNIT_NANOS[unit or "ns"]
    nanos = _scaled(to_arrow(whole, absent).cast(pa.int64(), safe=True), nanos_per_tick)
    return pc.add_checked(nanos, to_arrow(np.rint(fraction * nanos_per_tick).astype(np.int64)))


def null_rows(column: pa.Array | pa.ChunkedArray) -> Numbers | None:
    """A mask of the nulls, also those that hide in a dictionary; None if there is none."""
    if not column.null_count and not pa.types.is_dictionary(column.type):
        return None
    nulls = to_mask(one_array(column.is_null()))
    return nulls if nulls.any() else None


def outside(numbers: Numbers, allowed: Allowed) -> Numbers | None:
    """A mask of the numbers that are NaN or not `allowed`; None if there is none."""
    if not len(numbers) or allowed.least <= numbers.min() <= numbers.max() <= allowed.most:
        return None
    return ~((numbers >= allowed.least) & (numbers <= allowed.most))


def unfit_rows(batch: pa.RecordBatch | pa.Table, options: Options) -> dict[str, Numbers]:
    """The rows that cannot be folded, as a mask for each reason, with a row in one at most."""
    masks = {}
    needed = {
        name: f"its key {name!r} is null" for name in options.key if name in batch.schema.names
    }
    if TIME in batch.schema.names:
        needed[TIME] = "it has no time"
    for name, reason in needed.items():
        if (nulls := null_rows(batch.column(name))) is not None:
            masks[reason] = nulls
    for option, allowed in FURTHER_INPUTS.items():
        for name in options.columns_of(option):
            if allowed and (bad := outside(readings(batch, name), allowed)) is not None:
                present = np.any([np.isfinite(readings(batch, v)) for v in options.value], axis=0)
                masks[f"its {allowed.noun} {name!r} is not {allowed.words}"] = bad & present
    for first, second in combinations(masks.values(), 2):
        second &= ~first
    return {reason: mask for reason, mask in masks.items() if mask.any()}


def without(batch: pa.RecordBatch, unfit: dict[str, Numbers]) -> pa.RecordBatch:
    return batch.filter(to_arrow(~np.any(list(unfit.values()), axis=0))) if unfit else batch


def late_column(rows: pa.RecordBatch | pa.Table, late: Numbers) -> tuple[str, pa.Array]:
    """The name and the flags of the column that marks late rows, and keeps an earlier step's."""
    if LATE not in rows.schema.names:
        return LATE, to_arrow(late)
    if rows[LATE].type != pa.bool_():
        return OTHER_LATE, to_arrow(late)
    return LATE, pc.or_kleene(one_array(rows[LATE]), to_arrow(late))


def with_time(batch: pa.RecordBatch | pa.Table, options: Options) -> pa.RecordBatch | pa.Table:
    """`batch` with the hidden TIME column, where the options name a time."""
    if TIME in batch.schema.names or (times := time_column(batch, options)) is None:
        return batch
    return batch.append_column(TIME, times)
