"""Which cells are readings. Each is judged by itself, so no split of the input changes that."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ewabeam.core.arrays import Numbers
from ewabeam.core.columns import is_number, is_text
from ewabeam_jobs.formats.columns import columns_of
from ewabeam_jobs.formats.delimited.reader import Dialect
from ewabeam_jobs.formats.files import folder_columns
from ewabeam_jobs.formats.long.flags import VALUE, is_pattern, matches
from ewabeam_jobs.formats.numbers import SWITCHES, parse_numbers
from ewabeam_jobs.formats.options import ReadOptions
from ewabeam_jobs.formats.paths import reached
from ewabeam_jobs.formats.rows import Cells
from ewabeam_jobs.formats.texts import (
    as_text,
    folded,
    is_blank,
    nulled,
    text_array,
    trimmed,
    where,
)
from ewabeam_jobs.formats.values import without_unit

_FRAME_INDEXES = ("index_level_0", "Unnamed: 0")
# Spares free text the slow, exact look.
_MAY_BE_READING = (
    rf"(?i)^([-+\x{{2212}}.,'\x{{2019}}\pN\pZe]+|[-+]?inf(inity)?|{'|'.join(SWITCHES)})$"
)


class Readings(NamedTuple):
    numbers: pa.Array
    present: Numbers  # the cells that give a row: a number, on/off or a word for no reading
    unreadable: Numbers  # the rows of the cells that hold other text


def flag_columns(options: ReadOptions) -> list[str]:
    """Those that --valid names and that are no fields. They judge all of a row's readings."""
    ranged = (name for name, *_ in options.valid_ranges() if not is_pattern(name) and name != VALUE)
    names = [name for name in ranged if not matches(name, options.long)]
    return [*names, *(name for name, _ in options.valid_lists() if not is_pattern(name))]


def chosen_fields(
    cells: Cells, roles: Collection[str], options: ReadOptions, dialect: Dialect | None
) -> dict[str, pa.Array]:
    """The columns and parts of columns that the patterns take, and that could hold readings."""
    leaves = dict(_leaves(columns := columns_of(cells)))
    taken = {*roles, *(folder_columns(cells.source) if cells.unit != "offset" else ())}
    indexes = (*_FRAME_INDEXES, *(["column_1"] if dialect and dialect.header_line else []))
    for name in options.long:
        if "." in name and not is_pattern(name) and folded(name) not in map(folded, leaves):
            leaves[name] = reached(name, columns)
    # A role's column in another spelling is no field, unless it stands beside the role's own.
    respelled = {folded(name) for name in taken if name not in leaves}
    return {
        name: column
        for name, column in leaves.items()
        if column is not None
        and name not in taken
        and folded(name) not in respelled
        and (name not in indexes or name in options.long)
        and (is_number(column.type) or is_text(column.type) or column.type == pa.bool_())
        and matches(name, options.long)
    }


def _leaves(columns: Mapping[str, pa.Array]) -> Iterator[tuple[str, pa.Array | None]]:
    for name, column in columns.items():
        if pa.types.is_struct(column.type):
            names = (f"{name}.{field.name}" for field in column.type)
            yield from _leaves(dict(zip(names, column.flatten(), strict=True)))
        else:
            is_coded = pa.types.is_dictionary(column.type)
            yield name, column.dictionary_decode() if is_coded else column


def readings_in(
    column: pa.Array, options: ReadOptions, decimal: str, is_known: bool, unit: str | None = None
) -> Readings:
    """Unless the field `is_known` to hold numbers, text that is nothing like one is passed over."""
    if not is_text(column.type):
        return Readings(column, ~is_blank(column), np.empty(0, np.int64))
    text = trimmed(as_text(column))
    text = without_unit(text, unit) if unit else text
    words = text_array(["unavailable", *(marker.strip().lower() for marker in options.missing)])
    no_reading = where(pc.is_in(pc.ascii_lower(text), words)) & ~is_blank(text)
    if not is_known:
        text = nulled(text, ~where(pc.match_substring_regex(text, _MAY_BE_READING)))
    numbers, unreadable = parse_numbers(text, decimal, options.missing)
    return Readings(numbers, ~is_blank(numbers) | no_reading, unreadable)
