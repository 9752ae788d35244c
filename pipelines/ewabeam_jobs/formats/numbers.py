"""Numbers as people write them: either decimal mark, thousands marks, missing markers."""

import re
from collections.abc import Iterable
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ewabeam.core.arrays import Numbers, to_arrow, to_mask, to_numpy
from ewabeam_jobs.formats.texts import (
    PADDING,
    content,
    nulled,
    text_array,
    trimmed,
    try_cast,
    where,
)

MISSING = frozenset(["", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "null", "none", "\\n"])
MISSING |= {"unavailable", "unknown"}
SWITCHES = {"true": 1.0, "on": 1.0, "false": 0.0, "off": 0.0}
# Where the sample showed no decimal mark, each cell shows its own, and 1,234 is unreadable.
EITHER = ""
UNSURE = "?"  # and so is 1.234

_SPACES = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\u2019"
_PLAIN_LETTERS = {wide: wide - 0xFEE0 for wide in range(0xFF01, 0xFF5F)} | {0x2212: ord("-")}
_NO_ROWS = np.empty(0, np.int64)


def _grammar(decimal: str, thousands: str) -> re.Pattern[str]:
    marks = f"[{thousands}{_SPACES}]"
    grouped = rf"[1-9]\d{{0,2}}(?:{marks}\d{{3}})+|[1-9]\d?(?:,\d\d)+,\d{{3}}"
    if decimal == ",":
        grouped = grouped.partition("|")[0]  # India's 1,23,456 goes with a decimal point
    number = rf"(?:{grouped}|\d+)(?:[{decimal}]\d*)?|[{decimal}]\d+"
    return re.compile(rf"[+-]?(?:(?:{number})(?:e[+-]?\d+)?|inf|infinity)", re.I | re.ASCII)


_GRAMMARS = {".": _grammar(".", ","), ",": _grammar(",", ".")}
_TO_PYTHON = {
    ".": str.maketrans("", "", "," + _SPACES),
    ",": str.maketrans(",", ".", "." + _SPACES),
}


def parse_number(cell: str, decimal: str) -> float | None:
    if decimal in (EITHER, UNSURE):
        point, comma = parse_number(cell, "."), parse_number(cell, ",")
        if point is None or comma is None:
            return comma if point is None else point
        return point if point == comma or (decimal == EITHER and "," not in cell) else None
    cell = cell.strip(PADDING)
    if not cell.isascii():
        cell = cell.translate(_PLAIN_LETTERS)
    if len(cell) > 400 or not _GRAMMARS[decimal].fullmatch(cell):
        return None
    return float(cell.translate(_TO_PYTHON[decimal]))


def looks_like_number(cell: str) -> bool:
    return parse_number(cell, ".") is not None or parse_number(cell, ",") is not None


def is_missing(cell: str, markers: Iterable[str] = ()) -> bool:
    cell = cell.strip(PADDING).lower()
    return cell in MISSING or any(cell == marker.strip().lower() for marker in markers)


def parse_numbers(
    cells: pa.Array, decimal: str, markers: tuple[str, ...] = ()
) -> tuple[pa.Array, Numbers]:
    """Text as float64 with null for what is missing or unreadable, and the unreadable rows."""
    if (numbers := _all_plain(cells, decimal)) is not None:
        return numbers, _NO_ROWS
    cells = trimmed(cells)
    cells = nulled(cells, where(pc.is_in(pc.ascii_lower(cells), _missing_texts(markers))))
    if (numbers := _all_plain(cells, decimal)) is not None:
        return numbers, _NO_ROWS
    fraction = {",": r",\d+", UNSURE: r"[.,]\d\d?"}.get(decimal, r"\.\d+")
    odd = where(pc.invert(pc.match_substring_regex(cells, rf"^-?\d+({fraction})?$")))
    plain = pc.replace_substring(nulled(cells, odd), ",", ".").cast(pa.float64())
    values, absent = to_numpy(plain, np.float64).copy(), to_mask(plain.is_null()).copy()
    distinct = cells.filter(to_arrow(odd)).dictionary_encode()
    texts, codes = distinct.dictionary.to_pylist(), to_numpy(distinct.indices, np.int32)
    known = [SWITCHES.get(text.lower(), parse_number(text, decimal)) for text in texts]
    values[odd] = np.array(known, np.float64)[codes]
    absent[odd] = np.isnan(values[odd])
    marked = np.array([is_missing(text, markers) for text in texts], np.bool_)[codes]
    return to_arrow(values, absent), np.flatnonzero(odd)[absent[odd] & ~marked]


def _all_plain(cells: pa.Array, decimal: str) -> pa.Array | None:
    if decimal in (",", UNSURE) and (content(cells) == ord(".")).any():
        return None
    return try_cast(
        pc.replace_substring(cells, ",", ".") if decimal == "," else cells, pa.float64()
    )


@cache
def _missing_texts(markers: tuple[str, ...]) -> pa.Array:
    return text_array([*MISSING, *(marker.strip().lower() for marker in markers)])


def decimal_evidence(cells: pa.Array) -> tuple[int, int, str | None]:
    """How many cells show a decimal point, how many a comma, and a cell that could be either."""
    cells = trimmed(cells)

    def matching(pattern: str) -> Numbers:
        return where(pc.match_substring_regex(cells, pattern))

    def shows(mark: str, other: str) -> int:
        marks = f"[{other}{_SPACES}]"
        fraction = rf"(\d{{1,3}}({marks}\d{{2,3}})*{marks}\d{{3}}|\d*)[{mark}]\d+([eE][+-]?\d+)?"
        millions = rf"\d{{1,3}}([{other}]\d{{3}}){{2,}}"
        return int((matching(rf"^[+-]?({fraction}|{millions})$") & ~either).sum())

    either = matching(r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$")
    example = cells[int(either.argmax())].as_py() if either.any() else None
    return shows(".", ","), shows(",", "."), example
