"""Which decimal mark holds for a job."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from ewabeam.errors import UsageError
from ewabeam_jobs.formats.numbers import (
    EITHER,
    UNSURE,
    decimal_evidence,
)
from ewabeam_jobs.formats.texts import as_text, listed, quoted, where
from ewabeam_jobs.inference.sampled_columns import SampledColumns


def settle_decimal(found: SampledColumns, numeric: Sequence[str], taken: set[str]) -> str:
    if found.options.decimal:
        return found.options.decimal
    if found.sample.certain_marks or not (texts := _texts(found, numeric)):
        return EITHER
    own = [found.columns[name] for name in texts]
    mark, doubtful = _decimal_mark(own)
    if mark:
        return mark
    delimiter = found.sample.dialect.delimiter if found.sample.dialect else ","
    if not _is_doubtful(own, doubtful, delimiter):
        return EITHER
    others = _texts(found, [name for name in found.names if name not in {*numeric, *taken}])
    mark, _ = _decimal_mark([found.columns[name] for name in others if found.is_numeric(name)])
    if not mark and found.earlier and found.earlier.decimal != UNSURE:
        mark = found.earlier.decimal
    for columns in () if mark else found.everything(texts):
        mark, cell = _decimal_mark([as_text(column) for column in columns])
        doubtful = doubtful or cell
        if mark:
            break
    if doubtful and not mark:
        raise UsageError(
            f"{quoted(doubtful)} in {listed(texts)} could have a decimal mark or a thousands "
            "mark: give --decimal . or --decimal ,"
        )
    return mark or UNSURE


def _texts(found: SampledColumns, names: Sequence[str]) -> list[str]:
    return [name for name in names if found.columns[name].type == pa.string()]


def _decimal_mark(columns: Sequence[pa.Array]) -> tuple[str, str | None]:
    """The mark that most cells show, if any does, and a cell that could have either."""
    if not columns:
        return EITHER, None
    points, commas, doubtful = decimal_evidence(pa.concat_arrays(columns))
    return "," if commas > points else "." if points else EITHER, doubtful


def _is_doubtful(columns: Sequence[pa.Array], cell: str | None, delimiter: str) -> bool:
    """Could 1.234 mean a thousand and more here? Files with semicolons often write it so."""
    if delimiter == ";" or (cell and "," in cell):
        return True
    if not cell or delimiter == ",":
        return False
    return bool(where(pc.match_substring_regex(pa.concat_arrays(columns), r"^\s*\d{3}\s*$")).any())
