"""The one module that uses Numba: it turns a kernel into machine code that stands alone."""

import re
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload, register_jitable

from ewabeam.core import instructions
from ewabeam.core.compiling import STEPS, Signature

# No fastmath: it would undo compensated sums and let the bits vary with the processor.
# No kernel allocates, so none needs Numba's runtime, which counts references to arrays.
_SETTINGS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_WORD = ir.IntType(64)
# The words of NumPy's PyArrayObject that point to its data and to its shape.
_NDARRAY = object.__basicsize__ // 8, object.__basicsize__ // 8 + 2


def machine_code(function: Callable[..., Any], signature: Signature) -> tuple[bytes, bool]:
    """The entry point's name, a zero byte and an object file; and whether it runs without Numba."""
    while STEPS:
        register_jitable(forceinline=True, **_SETTINGS)(STEPS.pop())
    body = numba.njit(no_cpython_wrapper=True, **_SETTINGS)(function)
    unpack = _unpacker(signature)

    def entry(words: int) -> None:
        _put_results(words, body(*unpack(words)))

    compiled = numba.njit((types.int64,), no_cpython_wrapper=True, **_SETTINGS)(entry)
    (result,) = compiled.overloads.values()
    _, _, (object_file, _) = result.library.serialize_using_object_code()
    borrowed = re.search(r'^declare .*?@"?_*(numba|NRT)', result.library.get_llvm_str(), re.M)
    return b"\0".join([result.fndesc.llvm_func_name.encode(), object_file]), not borrowed


def _word_at(builder: Any, address: Any, place: int) -> Any:
    return builder.gep(builder.inttoptr(address, _WORD.as_pointer()), [_WORD(place)])


def _unpacker(signature: Signature) -> Any:
    kinds = [
        types.Array(numba.from_dtype(form[0]), form[1], "C") if form else types.int64
        for form in signature
    ]

    def generate(context: Any, builder: Any, called: Any, given: Any) -> Any:
        values = []
        for place, (kind, form) in enumerate(zip(kinds, signature, strict=True)):
            value = builder.load(_word_at(builder, given[0], place))
            if form:
                array = context.make_array(kind)(context, builder)
                start, lengths = (builder.load(_word_at(builder, value, at)) for at in _NDARRAY)
                shape = [builder.load(_word_at(builder, lengths, axis)) for axis in range(form[1])]
                strides = [_WORD(form[0].itemsize)]
                for length in shape[:0:-1]:
                    strides.insert(0, builder.mul(strides[0], length))
                data = builder.inttoptr(start, array.data.type)
                layout = {"shape": shape, "strides": strides, "itemsize": strides[-1]}
                context.populate_array(array, data=data, meminfo=None, **layout)
                value = array._getvalue()
            values.append(value)
        return context.make_tuple(builder, called.return_type, values)

    return intrinsic(lambda context, words: (types.Tuple(kinds)(words), generate))


def _define_results(context: Any, words: Any, results: Any) -> Any:
    def generate(context: Any, builder: Any, called: Any, given: Any) -> None:
        if isinstance(results, types.BaseTuple):
            values = list(zip(cgutils.unpack_tuple(builder, given[1]), results, strict=True))
        else:
            values = [] if results == types.none else [(given[1], results)]
        for place, (value, kind) in enumerate(values):
            word = context.cast(builder, value, kind, types.int64)
            builder.store(word, _word_at(builder, given[0], place))

    return types.void(words, results), generate


def _address(context: Any, builder: Any, called: Any, given: Any, place: int) -> Any:
    """Of the array and the index that stand at `place` among the arguments."""
    array = context.make_array(called.args[place])(context, builder, given[place])
    return builder.gep(array.data, [given[place + 1]])


def _define_load(context: Any, data: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, called: Any, given: Any) -> Any:
        address = _address(context, builder, called, given, 0)
        return builder.load(builder.bitcast(address, _WORD.as_pointer()), align=1)

    return types.uint64(data, types.intp), generate


def _define_places(context: Any, data: Any, at: Any, byte: Any) -> Any:
    def generate(context: Any, builder: Any, called: Any, given: Any) -> Any:
        vector, lanes = ir.VectorType(ir.IntType(8), 64), ir.VectorType(ir.IntType(32), 64)
        address = builder.bitcast(_address(context, builder, called, given, 0), vector.as_pointer())
        one = builder.insert_element(vector(None), given[2], _WORD(0))
        wanted = builder.shuffle_vector(one, one, lanes(None))
        same = builder.icmp_unsigned("==", builder.load(address, align=1), wanted)
        return builder.bitcast(same, _WORD)

    return types.uint64(data, types.intp, types.uint8), generate


def _define_bit_count(context: Any, word: Any) -> Any:
    return types.int64(types.uint64), lambda context, builder, _, given: builder.ctpop(given[0])


def _define_copy(context: Any, target: Any, to: Any, source: Any, start: Any) -> Any:
    def generate(context: Any, builder: Any, called: Any, given: Any) -> None:
        into, out_of = (_address(context, builder, called, given, place) for place in (0, 2))
        cgutils.raw_memcpy(builder, into, out_of, _WORD(instructions.STRIDE), 1)

    return types.void(target, types.intp, source, types.intp), generate


def _define_prefetch(context: Any, words: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, called: Any, given: Any) -> None:
        address = builder.bitcast(_address(context, builder, called, given, 0), cgutils.voidptr_t)
        hints = [ir.IntType(32)(hint) for hint in (0, 3, 1)]  # to read, keep near, as data
        kind = ir.FunctionType(ir.VoidType(), [address.type] + [hint.type for hint in hints])
        declared = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(declared, [address, *hints])

    return types.void(words, types.intp), generate


def _lower(function: Callable[..., Any], definition: Callable[..., Any]) -> None:
    instruction = intrinsic(definition)
    settings = {"forceinline": True, **_SETTINGS}
    overload(function, jit_options=settings)(lambda *kinds: lambda *kinds: instruction(*kinds))


_put_results = intrinsic(_define_results)
_lower(instructions.load_word, _define_load)
_lower(instructions.places_of, _define_places)
_lower(instructions.bit_count, _define_bit_count)
_lower(instructions.copy_stride, _define_copy)
_lower(instructions.prefetch, _define_prefetch)
