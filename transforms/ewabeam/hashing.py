"""Kernels for keys: a hash that is the same in every process, and a table of key numbers."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ewabeam.arrays import Numbers
from ewabeam.compiling import kernel, step

# A table entry: the key's first 16 bytes, then its length and its slot + 1 (0 in a free entry).
ENTRY_WORDS = 3
_CACHED_ENTRIES = 1 << 15  # a larger table misses the cache, so its entries are fetched ahead
_LOOK_AHEAD = 12
_MIX = np.uint64(0x9E3779B97F4A7C15)
_LOW_BYTES = np.array([2 ** (8 * n) - 1 for n in range(9)], np.uint64)


def _define_load(context: Any, data: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, arguments[0])
        word = context.get_value_type(types.uint64).as_pointer()
        return builder.load(builder.bitcast(builder.gep(array.data, [arguments[1]]), word), align=1)

    return types.uint64(data, types.intp), generate


def _define_prefetch(context: Any, words: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        array = context.make_array(signature.args[0])(context, builder, arguments[0])
        address = builder.bitcast(
            builder.gep(array.data, [arguments[1]]), ir.IntType(8).as_pointer()
        )
        hints = [ir.IntType(32)(hint) for hint in (0, 3, 1)]  # to read, keep near, as data
        kind = ir.FunctionType(ir.VoidType(), [address.type] + [hint.type for hint in hints])
        builder.call(
            builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind),
            [address, *hints],
        )

    return types.void(words, types.intp), generate


_load_unaligned = intrinsic(_define_load)
_prefetch = intrinsic(_define_prefetch)


@step
def _word(data: Numbers, at: int, end: int) -> Any:
    """Up to eight bytes from `at`, with zeros from `end` on."""
    if at + 8 <= len(data):
        return _load_unaligned(data, at) & _LOW_BYTES[np.uint64(max(0, min(end - at, 8)))]
    word = np.uint64(0)
    for byte in range(end - at):
        word |= np.uint64(data[at + byte]) << np.uint64(8 * byte)
    return word


@step
def _stir(state: Any, word: Any) -> Any:
    state = (state ^ word) * _MIX
    return state ^ (state >> np.uint64(32))


@step
def _hash_at(offsets: Numbers, data: Numbers, row: int) -> tuple[Any, Any, Any]:
    """A key's hash and its first two words."""
    start, end = offsets[np.uint64(row)], offsets[np.uint64(row + 1)]
    first, second = _word(data, start, end), _word(data, start + 8, end)
    state = _stir(_stir(np.uint64(end - start) * _MIX, first), second)
    for at in range(start + 16, end, 8):
        state = _stir(state, _word(data, at, end))
    return (state * _MIX) >> np.uint64(32), first, second


@kernel
def hash_keys(offsets: Numbers, data: Numbers, out: Numbers) -> None:
    """A 32-bit hash of each key. Runners' checkpoints depend on it: it must never change."""
    for row in range(len(out)):
        out[row] = _hash_at(offsets, data, row)[0]


@kernel
def find_slots(
    offsets: Numbers,
    data: Numbers,
    table: Numbers,
    known_offsets: Numbers,
    known_data: Numbers,
    known: int,
    slots: Numbers,
) -> tuple[int, int]:
    """Write each key's slot, adding new keys, until done or out of room.

    Returns the number of rows done and of keys now known.
    """
    mask = np.uint64(len(table) - 1)
    for row in range(len(slots)):
        if len(table) > _CACHED_ENTRIES and row + _LOOK_AHEAD < len(slots):
            coming = _hash_at(offsets, data, row + _LOOK_AHEAD)[0] & mask
            _prefetch(table, np.int64(coming) * ENTRY_WORDS)
            _prefetch(table, np.int64(coming) * ENTRY_WORDS + 2 * ENTRY_WORDS - 1)
        start, end = offsets[row], offsets[row + 1]
        place, first, second = _hash_at(offsets, data, row)
        place, length = place & mask, np.uint64(end - start)
        while True:
            tag = table[place, 2]
            if tag == 0:
                stored = known_offsets[known]
                if known + 1 == len(known_offsets) or stored + end - start > len(known_data):
                    return row, known
                for byte in range(end - start):
                    known_data[stored + byte] = data[start + byte]
                slots[row] = known
                known += 1
                known_offsets[known] = stored + end - start
                table[place, 0], table[place, 1] = first, second
                table[place, 2] = length << np.uint64(32) | np.uint64(known)
                break
            same = table[place, 0] == first and table[place, 1] == second
            if same and tag >> np.uint64(32) == length:
                slot = np.int64(tag & _LOW_BYTES[4]) - 1
                for at in range(16, end - start, 8):
                    rest = _word(known_data, known_offsets[slot] + at, known_offsets[slot + 1])
                    same &= rest == _word(data, start + at, end)
                if same:
                    slots[row] = slot
                    break
            place = (place + np.uint64(1)) & mask
    return len(slots), known


@kernel
def mark_used(codes: Numbers, used: Numbers) -> None:
    for code in codes:
        used[np.uint32(code)] = True


@kernel
def translate(codes: Numbers, meanings: Numbers, out: Numbers) -> None:
    for row in range(len(codes)):
        out[row] = meanings[np.uint32(codes[row])]
