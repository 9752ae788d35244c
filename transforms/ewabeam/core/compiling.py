"""Kernels: plain Numba functions that release the GIL, and whose machine code is kept on disk."""

import hashlib
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from types import FunctionType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

# No fastmath: it would undo compensated sums and let the bits vary with the processor.
_compile = numba.njit(nogil=True, error_model="numpy")
_compile_and_keep = numba.njit(nogil=True, error_model="numpy", cache=True)
_MODULES_WITH_STEPS = {__name__}


def step(function: Function) -> Function:
    """A part of a kernel, compiled into its caller. Another module imports it by name."""
    stamp(function.__module__)
    return cast(Function, register_jitable(forceinline=True, error_model="numpy")(function))


def kernel(function: Function) -> Function:
    """A function of contiguous arrays and numbers. It checks no index."""
    if numba.config.DISABLE_JIT:
        return np.errstate(all="ignore")(function)
    # Numba names its files so, and by itself would miss a change to a step in another module.
    function.__qualname__ += "_" + stamp(function.__module__)
    try:
        compiled = _compile_and_keep(function)
    except RuntimeError:  # no folder can be written
        return cast(Function, _compile(function))

    @wraps(function)
    def call(*arguments: Any) -> Any:
        nonlocal compiled
        try:
            return compiled(*arguments)
        except (OSError, EOFError, pickle.UnpicklingError):  # a full disk, or a damaged cache
            with suppress(OSError):
                _compile_and_keep(function).recompile()  # empties it for the next process
            compiled = _compile(function)
            return compiled(*arguments)

    return cast(Function, call)


@cache
def stamp(name: str) -> str:
    """A hash of a module that is being imported, and of the modules whose steps it uses."""
    _MODULES_WITH_STEPS.add(name)
    module: Any = sys.modules[name]
    homes = {x.__module__ for x in vars(module).values() if isinstance(x, FunctionType)}
    used = "".join(map(stamp, sorted((homes & _MODULES_WITH_STEPS) - {name})))
    source = module.__loader__.get_data(module.__file__)
    return hashlib.sha256(source + used.encode()).hexdigest()[:16]
