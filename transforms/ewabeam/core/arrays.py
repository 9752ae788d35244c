"""Views between Arrow and NumPy. They copy nothing, and unlike `pa.array` import no pandas."""

import math
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from ewabeam.core.threads import at_once, shares
from ewabeam.errors import DataError

Numbers: TypeAlias = NDArray[Any]
_NO_EDGES = np.zeros(1, np.int64)
_STRETCH = 1 << 18


def view(buffer: pa.Buffer | None, dtype: DTypeLike, start: int = 0, count: int = -1) -> Numbers:
    offset = start * np.dtype(dtype).itemsize
    return np.frombuffer(buffer or b"", dtype, count, offset if count else 0)


def to_numpy(array: pa.Array, dtype: DTypeLike | None = None) -> Numbers:
    """The numbers of a fixed-width array, as `dtype` or their own. Under a null they are any."""
    if dtype is None:
        kind = array.type
        letter = "f" if pa.types.is_floating(kind) else "i"
        dtype = f"{'u' if pa.types.is_unsigned_integer(kind) else letter}{kind.byte_width}"
    return view(array.buffers()[1], dtype, array.offset, len(array))


def read_only(numbers: Numbers) -> Numbers:
    """Arrow's memory is often so, and Numba would compile a kernel once for each kind."""
    numbers = numbers.view()
    numbers.setflags(write=False)
    return numbers


def as_type(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """Even a cast that changes nothing lets go of the GIL, and then waits to get it back."""
    return array if array.type == kind else array.cast(kind)


def nans(floats: Numbers) -> Numbers | None:
    """A mask of the NaNs; None if there is none."""
    return np.isnan(floats) if np.isnan(floats.min(initial=0)) else None


def to_mask(flags: pa.Array) -> Numbers:
    return to_numpy(flags.cast(pa.uint8()), np.bool_)


def to_arrow(numbers: Numbers, nulls: Numbers | None = None) -> pa.Array:
    def bits(flags: Numbers) -> pa.Buffer:
        return pa.py_buffer(np.packbits(flags, bitorder="little"))

    is_bool = numbers.dtype == np.bool_
    data = bits(numbers) if is_bool else pa.py_buffer(np.ascontiguousarray(numbers))
    validity = bits(~nulls) if nulls is not None and nulls.any() else None
    return pa.Array.from_buffers(pa.from_numpy_dtype(numbers.dtype), len(numbers), [validity, data])


def floats_to_arrow(floats: Numbers) -> pa.Array:
    """With null for NaN. Looks at a stretch at a time, so that its mask stays in the cache."""

    def known(some: slice) -> list[Numbers]:
        return [np.packbits(x == x, bitorder="little") for x in stretches[some]]

    stretches = [floats[start : start + _STRETCH] for start in range(0, len(floats) + 1, _STRETCH)]
    bits = np.concatenate([*chain(*at_once(known, shares(len(stretches), 4)))])
    buffers = [pa.py_buffer(bits), pa.py_buffer(floats)]
    array = pa.Array.from_buffers(pa.float64(), len(floats), buffers)
    return array if array.null_count else to_arrow(floats)


def binary_parts(array: pa.Array) -> tuple[Numbers, Numbers]:
    """The int64 offsets and the bytes of an array of text or bytes."""
    if array.type != pa.large_string():
        array = as_type(array, pa.large_binary())
    _, offsets, data = array.buffers()
    edges = view(offsets, np.int64, array.offset, len(array) + 1) if len(array) else _NO_EDGES
    return read_only(edges), read_only(view(data, np.uint8))


def from_parts(offsets: Numbers, data: Numbers | bytes | bytearray) -> pa.Array:
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)


def from_bytes(items: list[bytes]) -> pa.Array:
    return from_parts(np.cumsum([0, *map(len, items)], dtype=np.int64), b"".join(items))


def empty(shape: tuple[int, ...], dtype: DTypeLike) -> Numbers:
    """Like `np.empty`, from Arrow's pool, which reuses pages where malloc faults in new ones."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    return np.frombuffer(pa.allocate_buffer(size), dtype).reshape(shape)


def concat(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    """One batch in memory of its own. Types widen, as from int to float, where batches differ."""
    if any(batch.schema != batches[0].schema for batch in batches):
        tables = [pa.table(batch) for batch in batches]
        try:
            batches = (
                pa.concat_tables(tables, promote_options="permissive").to_batches() or batches[:1]
            )
        except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
            raise DataError(f"the batches' columns differ: {error}") from None
    return pa.concat_batches(batches)


def one_array(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if isinstance(column, pa.ChunkedArray):
        return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return column
