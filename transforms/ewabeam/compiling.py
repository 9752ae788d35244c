"""How every kernel is compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile on first use, cache on disk, and release the GIL while running.

    No fastmath: it would undo compensated sums and let the bits vary with the processor.
    Numba keeps a cache until the function's own file changes, so kernels that call each other
    share a file.
    """
    return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


def step(function: Function) -> Function:
    """A part of a kernel, compiled into its caller."""
    return cast(Function, numba.njit(error_model="numpy", forceinline=True)(function))
