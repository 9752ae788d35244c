"""A job's own output as the input of a rebuild."""

import os
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from ewabeam.core.arrays import Numbers
from ewabeam.state.records import BACKFILL, PARTS
from ewabeam_jobs.connectors.files.parts import Parts
from ewabeam_jobs.formats.files import InputFile
from ewabeam_jobs.formats.rows import Lacking


class WrittenFile(NamedTuple):
    file: InputFile
    origins: Callable[[], Numbers | None]  # of each row, where the history has them


def written_parts(parts: Parts) -> list[WrittenFile]:
    """The batch job's parts, and then the folder's own. None may be missing."""
    folder, last = parts.folder, parts.last()
    present = set(os.listdir(folder)) if folder.is_dir() else set()
    known = parts.notes.all(PARTS)
    own = {parts.name(n): known.get(str(n)) for n in range(1, last.number + 1 if last else 1)}
    backfill = sorted(name for name in present if name.startswith("part-"))
    if (place := parts.notes.get(BACKFILL)) and not (backfill and str(folder.resolve()) == place):
        raise Lacking(f"the batch job's rows are not in {folder}")
    for name in (name for name in own if name not in present):
        raise Lacking(f"{folder / name} is gone")
    return [
        WrittenFile(
            InputFile(str(folder / name), (folder / name).stat().st_size),
            partial(parts.origins, own.get(name)),
        )
        for name in (*backfill, *own)
    ]
