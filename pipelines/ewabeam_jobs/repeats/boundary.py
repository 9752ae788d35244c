"""After a hand-over to another source, a row at or before its key's handed-over time is late.

The new source may well begin with the old one's last rows, and nothing else could tell them.
"""

import os
import re
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ewabeam.core.arrays import Numbers, to_arrow, to_mask, to_numpy
from ewabeam.core.columns import NEVER, TIME
from ewabeam.core.keys import key_bytes
from ewabeam.state.codec import rows_as_bytes, rows_from_bytes
from ewabeam.state.notes import Changes
from ewabeam.state.records import COMMIT, FILES, HANDED_OVER, HANDED_UNTIL, LAYOUT, SOURCE
from ewabeam.state.store import Store
from ewabeam_jobs.formats.names import absolute
from ewabeam_jobs.repeats.moments import times_of
from ewabeam_jobs.settings import Settings

REASON = "it is late: its key had reached that time when the job was handed over to this source"
_MEDIA = {"files": "files", "stdio": "stdin"}


class Boundary:
    """`changes` must go into the first commit that holds rows."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self._store, self._until = store, store.get(HANDED_UNTIL)
        source = settings.source_kind
        if source == "kafka" and settings.source:
            source += f" {settings.source.path}"
        self.changes: Changes = {} if store.get(SOURCE) == source else {SOURCE: source}
        if self.changes and store.options and _is_other_source(store, settings):
            table = store.table()
            times = table.records[:, 0].copy()
            self._until = int(times.max(initial=NEVER))
            keys = pa.record_batch({"key": table.keys(), TIME: to_arrow(times)})
            self.changes |= {HANDED_OVER: rows_as_bytes(keys), HANDED_UNTIL: self._until}

    def late(self, batch: pa.RecordBatch, key: tuple[str, ...]) -> Numbers | None:
        if self._until is None or TIME not in batch.schema.names:
            return None
        if not len(early := np.flatnonzero(times_of(batch) <= self._until)):
            return None
        keys = key_bytes(batch.take(to_arrow(early)), key).cast(pa.large_binary())
        places = pc.index_in(keys, self._keys.column("key"))
        known = to_mask(places.is_valid())
        late, rows = np.zeros(len(batch), np.bool_), early[known]
        late[rows] = times_of(batch)[rows] <= times_of(self._keys)[to_numpy(places)[known]]
        return late

    @cached_property
    def _keys(self) -> pa.RecordBatch:
        return rows_from_bytes(self.changes.get(HANDED_OVER) or self._store.get(HANDED_OVER) or b"")


def _is_other_source(store: Store, settings: Settings) -> bool:
    layout = store.get(LAYOUT)
    if settings.runner != "local":  # its checkpoints hold all but the averages that seeded it
        return settings.source is not None
    if store.get(SOURCE) or not layout:
        return True
    if layout.medium != _MEDIA.get(settings.source_kind, "messages"):
        return True
    if layout.medium != "files" or store.get(COMMIT) is not None:
        return False
    # A batch job's files are the same source if the job goes on in one of their folders.
    fixed = [absolute(os.path.expanduser(re.split(r"[*?\[]", name)[0])) for name in settings.inputs]
    folders = tuple(
        (n if os.path.isdir(n) else os.path.dirname(n)).rstrip("/") + "/" for n in fixed
    )
    return not any(file.path.startswith(folders) for file in store.all(FILES).values())
