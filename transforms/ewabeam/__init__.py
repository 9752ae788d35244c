"""Bias-corrected exponentially weighted averages for each key, in batch, ETL and stream."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ewabeam.errors import DataError, EwabeamError, StateError, UsageError

if TYPE_CHECKING:
    from ewabeam.beam.batches import SmoothBatches
    from ewabeam.beam.elements import Smooth
    from ewabeam.smoother import Smoother, smooth

__version__ = "0.2.0"
__all__ = [
    "DataError",
    "EwabeamError",
    "Smooth",
    "SmoothBatches",
    "Smoother",
    "StateError",
    "UsageError",
    "smooth",
]

# Loaded on first use, so that `smooth` needs no Beam and `import ewabeam` needs nothing.
_HOMES = {
    "Smooth": "ewabeam.beam.elements",
    "SmoothBatches": "ewabeam.beam.batches",
    "Smoother": "ewabeam.smoother",
    "smooth": "ewabeam.smoother",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ewabeam' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
