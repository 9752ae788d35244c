"""A logger writes its header once. After its log is rotated, the rows go on with none."""

import glob
import os
from collections.abc import Sequence
from dataclasses import replace

from ewabeam_jobs.formats.blocks import START
from ewabeam_jobs.formats.delimited.reader import Dialect, split_line
from ewabeam_jobs.formats.names import is_rotation, source_order
from ewabeam_jobs.formats.numbers import looks_like_number
from ewabeam_jobs.formats.texts import folded


def continued_dialect(lines: Sequence[str], known: Dialect) -> Dialect | None:
    """`known` without its header, if these first lines are rows of its kind and name no column."""
    rows = [split_line(line, known.delimiter) for line in lines if line.strip()]
    names = set(map(folded, filter(None, known.names)))
    if not known.header_line or any(len(names & set(map(folded, row))) > 1 for row in rows):
        return None
    # The rotation may have cut the first line in two.
    fitting = (row for row in rows[:2] if len(row) >= (known.shortest or len(known.names)))
    if (row := next(fitting, None)) is None or not any(map(looks_like_number, row)):
        return None
    return replace(known, start=START, header_line=None, preamble="")


def is_of_a_log(path: str, first_source: str) -> bool:
    """Any other file with no header could have its columns in any order."""
    log = source_order(path)[0]
    if log != path or os.path.basename(log) == os.path.basename(source_order(first_source)[0]):
        return True
    return any(is_rotation(other, path) for other in glob.iglob(glob.escape(path) + "?*"))
