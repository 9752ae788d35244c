"""What kernels need and Python lacks. Each is a machine instruction or two, unless JIT is off."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload

from ewabeam.core.arrays import Numbers
from ewabeam.core.compiling import Function, stamp

STRIDE = 32
_BYTE, _INT, _WORD = ir.IntType(8), ir.IntType(32), ir.IntType(64)


def _instruction(result: Any, build: Callable[..., Any]) -> Callable[[Function], Function]:
    """In a kernel, `build(builder, *arguments)` stands for the function.

    It gets an array as the address of its first item, and a number as 64 bits. With no `result`
    type, it gives such an address.
    """

    def define(_: Any, given: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
            arguments = [
                context.make_array(kind)(context, builder, value).data
                if isinstance(kind, types.Array)
                else context.cast(builder, value, kind, types.int64)
                for kind, value in zip(given, cgutils.unpack_tuple(builder, values[0]), strict=True)
            ]
            return build(builder, *arguments)

        is_flat = all(kind.layout == "C" for kind in given if isinstance(kind, types.Array))
        returns = result or types.CPointer(given[0].dtype)
        return (returns(given), generate) if is_flat else None

    def register(function: Function) -> Function:
        stamp(__name__)
        built = intrinsic(define)
        overload(function, jit_options={"forceinline": True})(lambda *x: lambda *x: built(x))
        return function

    return register


@_instruction(None, lambda builder, words, at: builder.gep(words, [at]))
def words_at(words: Numbers, at: int) -> Numbers:
    """The words from the flat index `at` on. Unlike a slice, this counts no references."""
    return words.reshape(-1)[at:]


def _load(builder: Any, data: Any, at: Any, kind: Any = _WORD) -> Any:
    return builder.load(builder.bitcast(builder.gep(data, [at]), kind.as_pointer()), align=1)


@_instruction(types.uint64, _load)
def load_word(data: Numbers, at: int) -> Any:
    """The eight bytes from `at` as a uint64."""
    return data[at : at + 8].view("<u8")[0]


def _compare(builder: Any, data: Any, at: Any, byte: Any) -> Any:
    vector, lanes = ir.VectorType(_BYTE, 64), ir.VectorType(_INT, 64)
    one = builder.insert_element(vector(None), builder.trunc(byte, _BYTE), _WORD(0))
    wanted = builder.shuffle_vector(one, one, lanes(None))
    same = builder.icmp_unsigned("==", _load(builder, data, at, vector), wanted)
    return builder.bitcast(same, _WORD)


@_instruction(types.uint64, _compare)
def places_of(data: Numbers, at: int, byte: int) -> Any:
    """A uint64 with a bit set for each of the 64 bytes from `at` that is `byte`."""
    return np.packbits(data[at : at + 64] == byte, bitorder="little").view("<u8")[0]


@_instruction(types.int64, ir.IRBuilder.ctpop)
def bit_count(word: Any) -> int:
    return int(word).bit_count()


def _copy(builder: Any, target: Any, to: Any, source: Any, start: Any) -> None:
    into, out_of = builder.gep(target, [to]), builder.gep(source, [start])
    cgutils.raw_memcpy(builder, into, out_of, _WORD(STRIDE), 1)


@_instruction(types.void, _copy)
def copy_stride(target: Numbers, to: int, source: Numbers, start: int) -> None:
    target[to : to + STRIDE] = source[start : start + STRIDE]


def _prefetch(builder: Any, words: Any, at: Any) -> None:
    address = builder.bitcast(builder.gep(words, [at]), cgutils.voidptr_t)
    kind = ir.FunctionType(ir.VoidType(), [address.type, _INT, _INT, _INT])
    declared = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
    builder.call(declared, [address, _INT(0), _INT(3), _INT(1)])  # to read, keep near, as data


@_instruction(types.void, _prefetch)
def prefetch(words: Numbers, at: int) -> None:
    """Start to fetch the flat index `at` into the cache. Any index is harmless."""
