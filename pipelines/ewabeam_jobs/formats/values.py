"""Which numbers are readings: units, the loggers' markers, and what --valid allows."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ewabeam.core.arrays import Numbers, to_mask, to_numpy
from ewabeam_jobs.formats.numbers import EITHER, SWITCHES, looks_like_number, parse_number
from ewabeam_jobs.formats.texts import PADDING, as_text, folded, trimmed
from ewabeam_jobs.formats.times.patterns import looks_like_time

MARKERS = (-999.0, -999.9, -9999.0, -9999.9, -99999.0)

_WITH_UNIT = re.compile(r"(.*\d)\s*([^\d\s.,:+-]\S{0,11}(?: [CFK])?)")


def unit_of(cells: Sequence[str]) -> str | None:
    """What most of `cells` have after their number."""
    odd = (cell for cell in cells if len(cell) < 80 and not looks_like_number(cell))
    matches = (_WITH_UNIT.fullmatch(cell.strip(PADDING)) for cell in odd)
    units = Counter(m[2] for m in matches if m and looks_like_number(m[1]))
    for unit, count in units.most_common(1):
        if 2 * count > len(cells) and not looks_like_time(cells[0]):
            return unit
    return None


def without_unit(cells: pa.Array, unit: str) -> pa.Array:
    return pc.replace_substring_regex(trimmed(cells), rf"[\s\pZ]*{re.escape(unit)}$", "")


def marked(column: pa.Array, markers: Sequence[float], held_as: pa.DataType) -> Numbers:
    """Which readings are one of `markers`. `held_as` is their type in the input."""
    exact = np.array(markers, np.float32 if held_as == pa.float32() else np.float64)
    found: Numbers = np.isin(to_numpy(column, np.float64), exact) & to_mask(column.is_valid())
    return found


def among(column: pa.Array, allowed: Sequence[str]) -> Numbers:
    """Which cells are one of `allowed`, whatever their case or their spelling of a number."""

    def meaning(text: str) -> str | float:
        number = parse_number(text, EITHER)
        return SWITCHES.get(folded(text), folded(text)) if number is None else number

    meanings = set(map(meaning, allowed))
    distinct = as_text(column).dictionary_encode(null_encoding="encode")
    fits = [meaning(text or "") in meanings for text in distinct.dictionary.to_pylist()]
    return np.array(fits, np.bool_)[to_numpy(distinct.indices, np.int32)]
