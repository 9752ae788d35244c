"""Kernels for keys: a hash that is the same in every process, and a table of key numbers."""

from typing import Any

import numpy as np

from ewabeam.core.arrays import Numbers
from ewabeam.core.compiling import kernel, step
from ewabeam.core.instructions import load_word, prefetch

# A table entry: the key's first 16 bytes, then its length and its slot + 1 (0 in a free entry).
ENTRY_WORDS = 3
BLOCK_ROWS = 128
_ONE, _HALF = np.uint64(1), np.uint64(32)
_signed: Any = np.int64
_MIX = np.uint64(0x9E3779B97F4A7C15)
_LOW_BYTES = np.array([2 ** (8 * n) - 1 for n in range(9)], np.uint64)
_MASKS = np.array([(_LOW_BYTES[min(n, 8)], _LOW_BYTES[max(n - 8, 0)]) for n in range(17)])


@step
def _word(data: Numbers, at: int, end: int) -> Any:
    """Up to eight bytes from `at`, with zeros from `end` on."""
    if at + 8 <= len(data):
        return load_word(data, at) & _LOW_BYTES[np.uint64(max(0, min(end - at, 8)))]
    word = np.uint64(0)
    while end > at:
        end -= 1
        word = word << np.uint64(8) | np.uint64(data[np.uint64(end)])
    return word


@step
def _stir(state: Any, word: Any) -> Any:
    state = (state ^ word) * _MIX
    return state ^ (state >> _HALF)


@step
def _hash_at(offsets: Numbers, data: Numbers, row: int) -> tuple[Any, Any, Any]:
    """A key's hash and its first two words."""
    start, end = offsets[np.uint64(row)], offsets[np.uint64(row + 1)]
    if end - start <= 16 and start + 16 <= len(data):
        masks = _MASKS[np.uint64(end - start)]
        first, second = load_word(data, start) & masks[0], load_word(data, start + 8) & masks[1]
    else:
        first, second = _word(data, start, end), _word(data, start + 8, end)
    state = _stir(_stir(np.uint64(end - start) * _MIX, first), second)
    at = start + 16
    while at < end:
        state = _stir(state, _word(data, at, end))
        at += 8
    return (state * _MIX) >> _HALF, first, second


@kernel
def hash_keys(offsets: Numbers, data: Numbers, out: Numbers) -> None:
    """A 32-bit hash of each key. Runners' checkpoints depend on it: it must never change."""
    for row in range(len(out)):
        out[row] = _hash_at(offsets, data, row)[0]


@step
def _matches(table: Numbers, place: Any, first: Any, second: Any, length: Any) -> Any:
    """Whether the entry is in use, by a key of this length and these first 16 bytes."""
    tag = table[place, 2]
    differences = (table[place, 0] ^ first) | (table[place, 1] ^ second) | (tag >> _HALF ^ length)
    return (differences == 0) & (tag != 0)


@step
def _first_look(
    start: int,
    end: int,
    offsets: Numbers,
    data: Numbers,
    table: Numbers,
    notes: Numbers,
    slots: Numbers,
) -> Any:
    """Settle the short keys that stand where their hash points, and note down the other rows.

    Nothing here waits for memory or branches on what it holds, which would cost more than the rest.
    """
    mask, rows, unsettled = np.uint64(len(table) - 1), np.uint64(end - start), np.uint64(0)
    for i in range(rows):
        place, notes[i, 1], notes[i, 2] = _hash_at(offsets, data, start + _signed(i))
        notes[i, 0] = place & mask
        prefetch(table, _signed(place & mask) * ENTRY_WORDS + 1)
    for i in range(rows):
        row, place = np.uint64(start) + i, notes[i, 0]
        length = np.uint64(offsets[row + _ONE] - offsets[row])
        found = _matches(table, place, notes[i, 1], notes[i, 2], length) & (length <= 16)
        slots[row] = np.int32(table[place, 2] - _ONE)  # the low half
        notes[unsettled, 3] = i
        unsettled += np.uint64(not found)
    return _signed(unsettled)


@kernel
def find_slots(
    offsets: Numbers,
    data: Numbers,
    table: Numbers,
    known_offsets: Numbers,
    known_data: Numbers,
    known: int,
    adds: bool,
    notes: Numbers,
    slots: Numbers,
) -> tuple[int, int]:
    """Write each key's slot, adding new keys, until done or out of room.

    Unless it `adds`, a new key gives -1 and the table is only read, so threads can share it.
    Returns the number of rows done and of keys now known.
    """
    mask = np.uint64(len(table) - 1)
    for block in range(0, len(slots), BLOCK_ROWS):
        block_end = min(block + BLOCK_ROWS, len(slots))
        for unsettled in range(_first_look(block, block_end, offsets, data, table, notes, slots)):
            i = notes[unsettled, 3]
            row, place, first, second = block + _signed(i), notes[i, 0], notes[i, 1], notes[i, 2]
            start, end = offsets[row], offsets[row + 1]
            length = np.uint64(end - start)
            while table[place, 2]:
                same = _matches(table, place, first, second, length)
                if same and length > 16:
                    slot = _signed(table[place, 2] & _LOW_BYTES[4]) - 1
                    for at in range(16, end - start, 8):
                        rest = _word(known_data, known_offsets[slot] + at, known_offsets[slot + 1])
                        same &= rest == _word(data, start + at, end)
                if same:
                    break
                place = (place + _ONE) & mask
            if adds and not table[place, 2]:
                stored = known_offsets[known]
                if known + 1 == len(known_offsets) or stored + end - start > len(known_data):
                    return row, known
                for byte in range(end - start):
                    known_data[stored + byte] = data[start + byte]
                known += 1
                known_offsets[known] = stored + end - start
                table[place, 0], table[place, 1] = first, second
                table[place, 2] = length << _HALF | np.uint64(known)
            slots[row] = np.int32(table[place, 2] - _ONE)
    return len(slots), known


@kernel
def mark_used(codes: Numbers, used: Numbers) -> bool:
    """Returns whether all are in use, which mostly shows long before the last code."""
    first_unused = 0
    for start in range(0, len(codes), 4096):
        for code in codes[start : start + 4096]:
            used[np.uint32(code)] = True
        while first_unused < len(used) and used[first_unused]:
            first_unused += 1
        if first_unused == len(used):
            return True
    return False


@kernel
def translate(codes: Numbers, meanings: Numbers, out: Numbers) -> None:
    for row in range(len(codes)):
        out[row] = meanings[np.uint32(codes[row])]
