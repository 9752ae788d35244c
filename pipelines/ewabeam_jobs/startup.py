"""A quick start for a process that runs one command. Loading libraries is most of a small job."""

import gc
import os
import sys

# Imports make some 200,000 objects and no garbage. A stream's rows wait while garbage is collected.
_OBJECTS_PER_COLLECTION = {"batch": 400_000, "stream": 20_000}
# Beam, Arrow and Numba load these if they can, and do without otherwise.
_left_out = {"pandas", "bson"}


class _Finder:
    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name in _left_out:
            raise ModuleNotFoundError(f"ewabeam's commands do without {name}", name=name)


def prepare_process() -> None:
    sys.meta_path.insert(0, _Finder())
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # unused, they would spin on every core
    sys.setswitchinterval(0.0003)  # a thread back from Arrow should not wait 5 ms for the GIL


def prepare_command(name: str, is_local: bool) -> None:
    gc.set_threshold(_OBJECTS_PER_COLLECTION.get(name, 100_000))
    if is_local and name == "batch":
        # Arrow's allocator would hand pages back between two row groups, and fault them in again.
        os.environ.setdefault("MIMALLOC_PURGE_DELAY", "10000")
    if is_local:
        _left_out.update(["apache_beam.io.gcp.bigquery", "cffi", "scipy"])
