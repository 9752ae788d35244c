"""Keys as bytes, and the numbering of the keys seen so far."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ewabeam.core import hashing
from ewabeam.core.arrays import (
    Numbers,
    as_type,
    binary_parts,
    empty,
    from_bytes,
    from_parts,
    one_array,
    to_arrow,
    to_numpy,
)
from ewabeam.core.columns import KEY, is_text
from ewabeam.core.threads import at_once, shares
from ewabeam.errors import DataError

SEPARATOR = b"\xff"  # occurs in no UTF-8 text
_ROWS_FOR_A_THREAD = 1 << 16


def key_bytes(batch: pa.RecordBatch | pa.Table, names: Sequence[str]) -> pa.Array:
    """Each row's key as bytes, perhaps dictionary-encoded.

    A key is the text of its columns, so the integer 7 in a Parquet backfill and "7" in a live
    message are one sensor.
    """
    if KEY in batch.schema.names:
        return one_array(batch.column(KEY))
    columns = [one_array(batch.column(name)) for name in names]
    if not columns:
        return pa.DictionaryArray.from_arrays(
            to_arrow(np.zeros(batch.num_rows, np.int32)), from_bytes([b""]), safe=False
        )
    if len(columns) == 1 and is_text(columns[0].type):
        return columns[0]
    try:
        keys, *others = map(_as_coded_bytes, columns)
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
        kinds = ", ".join(f"{n!r} ({c.type})" for n, c in zip(names, columns, strict=True))
        raise DataError(f"a key must be text, a number or a date, not {kinds}") from None
    for other in others:
        keys = _joined(keys, other)
    return keys


def key_parts(key: bytes) -> tuple[str, ...]:
    return tuple(part.decode(errors="backslashreplace") for part in key.split(SEPARATOR))


def _as_coded_bytes(column: pa.Array) -> pa.DictionaryArray:
    column = pc.dictionary_encode(column)
    texts = column.dictionary
    if texts.type in (pa.binary(), pa.large_binary()) or pa.types.is_fixed_size_binary(texts.type):
        texts = pc.replace_substring(texts.cast(pa.large_binary()), b"\xfe", b"\xfe0")
        texts = pc.replace_substring(texts, SEPARATOR, b"\xfe1")
    else:
        texts = texts.cast(pa.large_string()).view(pa.large_binary())
    return pa.DictionaryArray.from_arrays(column.indices.cast(pa.int32()), texts, safe=False)


def _joined(left: pa.DictionaryArray, right: pa.DictionaryArray) -> pa.DictionaryArray:
    """Join the text of each distinct pair once, not once a row."""
    width = max(len(right.dictionary), 1)
    codes = to_numpy(left.indices, np.int32).astype(np.int64) * width
    pairs = to_arrow(codes + to_numpy(right.indices, np.int32)).dictionary_encode()
    left_codes, right_codes = np.divmod(to_numpy(pairs.dictionary, np.int64), width)
    texts = pc.binary_join_element_wise(
        left.dictionary.take(to_arrow(left_codes)),
        right.dictionary.take(to_arrow(right_codes)),
        from_bytes([SEPARATOR])[0],
    )
    return pa.DictionaryArray.from_arrays(pairs.indices, texts, safe=False)


def _per_key(keys: pa.Array, number: Callable[[pa.Array], Numbers]) -> Numbers:
    """`number(keys)`, computed once for each dictionary entry that is in use."""
    if not pa.types.is_dictionary(keys.type):
        return number(keys)
    codes = to_numpy(as_type(keys.indices, pa.int32()), np.int32)
    used = np.zeros(len(keys.dictionary), np.bool_)
    if hashing.mark_used(codes, used):
        meanings = number(keys.dictionary)
    else:
        meanings = np.empty(len(used), np.int32)
        meanings[used] = number(keys.dictionary.filter(to_arrow(used)))
    numbers = empty((len(codes),), np.int32)
    hashing.translate(codes, meanings, numbers)
    return numbers


def buckets_of(keys: pa.Array, buckets: int) -> Numbers:
    """Each key's bucket, the same in every process."""

    def bucket(plain: pa.Array) -> Numbers:
        hashes = np.empty(len(plain), np.int64)
        hashing.hash_keys(*binary_parts(plain), hashes)
        # By the high bits: a bucket's keys would crowd together in a table that uses the low ones.
        return (hashes * buckets >> 32).astype(np.int32)

    return _per_key(keys, bucket)


def coded(keys: pa.Array, index: "KeyIndex") -> pa.Array:
    """`keys` dictionary-encoded. With an `index` each, threads can share the work."""
    if pa.types.is_dictionary(keys.type):
        return keys
    return pa.DictionaryArray.from_arrays(to_arrow(index.slots(keys)), index.keys(), safe=False)


def coded_text(texts: pa.Array) -> pa.DictionaryArray:
    """Like Arrow's `dictionary_encode`, in half its time, for text with no null."""
    codes = coded(texts, KeyIndex())
    distinct = codes.dictionary.view(pa.large_string()).cast(texts.type)
    return pa.DictionaryArray.from_arrays(codes.indices, distinct, safe=False)


def seem_few(sample: pa.Array, most: int) -> bool:
    """Whether `sample` is of at most so many keys. Of k keys, n rows hold about n² / 2k repeats."""
    return bool(len(sample) ** 2 <= 2 * most * (len(sample) - len(sample.unique())))


class KeyIndex:
    """Gives each distinct key a slot: 0, 1, 2 and so on."""

    _data: Numbers  # the known keys' bytes, end to end
    _is_settled = False

    def __init__(self) -> None:
        self._allocate(places=1024, size=4096)

    def __len__(self) -> int:
        return self._known

    def keys(self) -> pa.Array:
        return from_parts(self._offsets[: self._known + 1], self._data)

    def slots(self, keys: pa.Array) -> Numbers:
        """The slot of each of `keys`, none of which is null."""
        return _per_key(keys, self._plain_slots)

    def find(self, keys: pa.Array) -> Numbers:
        """Like `slots`, but a new key is not added, and gives -1."""
        return _per_key(keys, self._found)

    def _plain_slots(self, keys: pa.Array) -> Numbers:
        """Once new keys are rare, threads find the known ones, and the rest are added in order."""
        before = len(self)
        if self._is_settled and len(shares(len(keys), _ROWS_FOR_A_THREAD)) > 1:
            slots = self._found(keys)
            if slots.min() < 0:
                new = np.flatnonzero(slots < 0)
                slots[new] = self._added(keys.take(to_arrow(new)))
        else:
            slots = self._added(keys)
        self._is_settled = 8 * (len(self) - before) < len(keys)
        return slots

    def _found(self, keys: pa.Array) -> Numbers:
        (offsets, data), slots = binary_parts(keys), empty((len(keys),), np.int32)
        at_once(
            lambda rows: self._look_up(offsets[rows.start :], data, False, slots[rows]),
            shares(len(keys), _ROWS_FOR_A_THREAD),
        )
        return slots

    def _added(self, keys: pa.Array) -> Numbers:
        (offsets, data), slots = binary_parts(keys), empty((len(keys),), np.int32)
        row = 0
        while True:
            done, self._known = self._look_up(offsets[row:], data, True, slots[row:])
            row += done
            if row == len(keys):
                return slots
            self._grow(int(offsets[row + 1] - offsets[row]))

    def _look_up(
        self, offsets: Numbers, data: Numbers, adds: bool, out: Numbers
    ) -> tuple[int, int]:
        known = self._table, self._offsets, self._data, len(self)
        notes = np.empty((hashing.BLOCK_ROWS, 4), np.uint64)
        return hashing.find_slots(offsets, data, *known, adds, notes, out)

    def _grow(self, wanted_bytes: int) -> None:
        if self._known < len(self._offsets) - 1:
            data, self._data = self._data, np.empty(2 * len(self._data) + wanted_bytes, np.uint8)
            self._data[: len(data)] = data
            return
        known, places = self.keys(), len(self._table)
        self._allocate(places * (4 if places < 2**18 else 2), size=len(self._data))
        self._added(known)

    def _allocate(self, places: int, size: int) -> None:
        """A key that is not where its hash points is slow to find, so only a huge table is full."""
        keys = places * (1 if places <= 2**18 else 2 if places < 2**22 else 3) // 4
        self._table = np.zeros((places, hashing.ENTRY_WORDS), np.uint64)
        self._offsets = np.zeros(keys + 1, np.int64)
        self._data = np.empty(size, np.uint8)
        self._known = 0
