"""How every kernel is compiled."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# No kernel allocates, so none needs to count references to its arrays, which is slow in a loop.
_SETTINGS = {"error_model": "numpy", "_nrt": False}


def kernel(function: Function) -> Function:
    """Compile on first use, cache on disk, and release the GIL while running.

    No fastmath: it would undo compensated sums and let the bits vary with the processor.
    Numba keeps a cache until the function's own file changes, so kernels that call each other
    share a file.
    """
    compiled = numba.njit(nogil=True, **_SETTINGS)(function)
    # With no writable place for a cache, as in a locked-down container, each run compiles.
    with suppress(RuntimeError):
        compiled.enable_caching()
    return cast(Function, compiled)


def step(function: Function) -> Function:
    """A part of a kernel, compiled into its caller."""
    return cast(Function, numba.njit(forceinline=True, **_SETTINGS)(function))
