"""A job's own table as the input of a rebuild."""

from functools import lru_cache, partial
from itertools import accumulate
from pathlib import PurePosixPath

from ewabeam.core.arrays import Numbers
from ewabeam.state.records import BACKFILL, OPTIONS, PARTS
from ewabeam_jobs.connectors.delta.parts import TableParts
from ewabeam_jobs.connectors.delta.table import OWN_FILE
from ewabeam_jobs.connectors.files.written import WrittenFile
from ewabeam_jobs.formats.files import InputFile
from ewabeam_jobs.formats.lakes import table_files
from ewabeam_jobs.formats.rows import Lacking


def written_files(parts: TableParts) -> list[WrittenFile]:
    """Those that another writer has compacted, then the batch job's, and then the parts'."""
    notes, place = parts.notes, parts.table.place
    if notes.get(BACKFILL) not in (None, place):
        raise Lacking(f"the batch job's rows are not in {place}")
    known = notes.all(PARTS)
    rows_in_part = {
        f"{place}/{file.path}": (number, slice(end - file.rows, end))
        for number, part in known.items()
        for file, end in zip(part.files, accumulate(f.rows for f in part.files), strict=True)
    }

    @lru_cache(1)
    def origins_of_part(number: str) -> Numbers | None:
        return parts.origins(known[number])

    def origins(path: str) -> Numbers | None:
        number, rows = rows_in_part.get(path, ("", slice(0)))
        found = origins_of_part(number) if number else None
        return None if found is None else found[rows]

    def age(file: InputFile) -> tuple[bool, str]:
        name = PurePosixPath(file.path).name
        return bool(OWN_FILE.fullmatch(name)), name

    files = sorted(map(InputFile._make, table_files(place)), key=age)
    if files and not age(files[0])[0] and not (notes.get(OPTIONS) or {}).get("time"):
        raise Lacking(f"another writer has compacted {place}, whose rows have no time to go by")
    return [WrittenFile(file, partial(origins, file.path)) for file in files]
