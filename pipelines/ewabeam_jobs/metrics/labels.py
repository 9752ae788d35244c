"""Key columns as label names. A key's own text is a label's value, and needs no change."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import count

# Ours, those that Prometheus adds to every series, and those of histograms and summaries.
_TAKEN = ("column", "job", "instance", "le", "quantile")


def label_names(columns: Sequence[str]) -> list[str]:
    """All valid and all different. A column whose name will do as it is keeps it."""
    wanted, names = list(map(_valid, columns)), list[str]()
    kept = {name for name, column in zip(wanted, columns, strict=True) if name == column}
    for name, column in zip(wanted, columns, strict=True):
        numbered = (f"{name}_{number}" if number > 1 else name for number in count(1))
        free = (other for other in numbered if other not in kept and other not in names)
        names.append(name if name == column else next(free))
    return names


def _valid(column: str) -> str:
    name = unicodedata.normalize("NFKD", column)
    name = "".join(letter for letter in name if not unicodedata.combining(letter))
    name, humps = re.subn("(?<=[a-z])(?=[A-Z])", "_", name)  # promtool refuses camelCase
    name = re.sub(r"\W+", "_", name.lower() if humps else name, flags=re.ASCII).strip("_")
    return f"key_{name}".rstrip("_") if not name[:1].isalpha() or name in _TAKEN else name
