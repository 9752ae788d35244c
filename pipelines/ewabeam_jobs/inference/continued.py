"""A logger writes its header once. After its log is rotated, the rows go on with none."""

import glob
import os
from collections.abc import Sequence
from dataclasses import replace

from ewabeam_jobs.formats.blocks import START
from ewabeam_jobs.formats.delimited.reader import Dialect, split_line
from ewabeam_jobs.formats.names import source_order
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
    folder, name = os.path.split(path)
    stem = name.partition(".")[0] + "."  # which its rotations and backups share
    if source_order(path)[0] != path or f"{os.path.basename(first_source)}.".startswith(stem):
        return True
    others = glob.iglob(glob.escape(os.path.join(folder, stem)) + "*")
    return any(source_order(other)[0] != other for other in others)
