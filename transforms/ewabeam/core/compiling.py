"""Kernels: functions that Numba compiles once per machine, and that then run without it.

Numba takes longer to load than a job takes to fold ten million rows. So a kernel's machine code is
kept on disk, and later processes link it with LLVM alone and call it through ctypes, which releases
the GIL. Its arguments travel as 64-bit words: an array object's address, or a whole number.
"""

import ctypes
import hashlib
import os
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast, get_args

import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])
Signature: TypeAlias = tuple[tuple[np.dtype[Any], int] | None, ...]  # None for a whole number

STEPS: list[Callable[..., Any]] = []
_HERE = Path(__file__)
_SHARED_SOURCES = ("compiling.py", "instructions.py", "lowering.py")
# Numba's calling convention: a status from the places for a result and an error, and the argument.
_ENTRY = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)
_Spare = ctypes.c_int64 * 1
_LINKING = threading.Lock()


def kernel(function: Function) -> Function:
    """It takes contiguous arrays and whole numbers, and returns None, a bool, an int or some ints.

    Its code is kept until its own file changes, so a kernel and its steps share a file.
    """
    return cast(Function, _Kernel(function))


def step(function: Function) -> Function:
    """A part of a kernel, compiled into its caller."""
    STEPS.append(function)
    return function


class _Kernel:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        # Read now: by its first call, an upgrade may have changed the file.
        self._source_digest = _source_digest(Path(function.__code__.co_filename))
        self._returns = function.__annotations__["return"]
        self._entries: dict[Signature, Any] = {}

    def __call__(self, *arguments: Any) -> Any:
        words: list[int] = []
        signature: list[Any] = []
        for argument in arguments:
            if not isinstance(argument, np.ndarray):
                words.append(int(argument))
                signature.append(None)
            elif argument.flags.c_contiguous:
                words.append(id(argument))
                signature.append((argument.dtype, argument.ndim))
            else:
                raise ValueError(f"{self._function.__name__} needs contiguous arrays")
        passed = (ctypes.c_int64 * len(words))(*words)  # the results come back in the first ones
        if self._entry(tuple(signature))(_Spare(), _Spare(), passed) > 0:
            raise RuntimeError(f"the kernel {self._function.__name__} failed")
        if self._returns in (bool, int):
            return self._returns(passed[0])
        return self._returns and tuple(passed[: len(get_args(self._returns))])

    def _entry(self, signature: Signature) -> Any:
        if signature not in self._entries:
            with _LINKING:
                if signature not in self._entries:
                    self._entries[signature] = _linked(
                        _code(self._function, self._source_digest, signature)
                    )
        return self._entries[signature]


def _linked(code: bytes) -> Any:
    symbol, _, object_file = code.partition(b"\0")
    llvm = _llvm()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(object_file))
    engine.finalize_object()
    entry = _ENTRY(engine.get_function_address(symbol.decode()))
    engine.detach()  # it holds the code, and so is never freed
    return entry


@cache
def _llvm() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm


def _code(function: Callable[..., Any], source_digest: bytes, signature: Signature) -> bytes:
    """From the cache, else compiled. With no writable folder, each process compiles."""
    source = Path(function.__code__.co_filename)
    made_of = source_digest + repr((_machine(), signature)).encode()
    name = f"{source.stem}.{function.__name__}.{_digest(made_of).hex()[:24]}.kernel"
    for folder in _cache_folders(source):
        with suppress(OSError):
            saved = (folder / name).read_bytes()
            if saved[:32] == _digest(saved[32:]):
                return saved[32:]

    from ewabeam.core.lowering import machine_code

    code, stands_alone = machine_code(function, signature)
    for folder in _cache_folders(source) if stands_alone else ():
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            draft = folder / f"{uuid.uuid4().hex}.tmp"
            draft.write_bytes(_digest(code) + code)
            draft.replace(folder / name)
            break
    return code


@cache
def _source_digest(source: Path) -> bytes:
    paths = source, *map(_HERE.with_name, _SHARED_SOURCES)
    return _digest(b"\0".join(path.read_bytes() for path in paths))


@cache
def _machine() -> object:
    llvm = _llvm()
    processor = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    settings = sorted(item for item in os.environ.items() if item[0].startswith("NUMBA_"))
    return (
        llvm.get_process_triple(),
        processor,
        llvm.llvm_version_info,
        object.__basicsize__,
        settings,
    )


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def _cache_folders(source: Path) -> Iterator[Path]:
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        yield Path(chosen) / "ewabeam"
    yield source.parent / "__pycache__"
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    if os.path.isabs(home):
        yield Path(home) / "ewabeam" / "kernels"
