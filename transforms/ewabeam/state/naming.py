"""The name under which `codec.py` saves a field. Light to import, unlike the codec."""

import dataclasses
from typing import Any


def stored(name: str, default: Any = dataclasses.MISSING) -> Any:
    """A dataclass field that is saved as `name`, which must then never change."""
    if isinstance(default, list | dict):
        return dataclasses.field(default_factory=default.copy, metadata={"stored": name})
    return dataclasses.field(default=default, metadata={"stored": name})
