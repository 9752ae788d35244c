"""Messages from a broker, through the same conversion as files."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
import pyarrow as pa

from ewabeam.core.arrays import Numbers, to_arrow
from ewabeam.durations import SECOND
from ewabeam.errors import UsageError
from ewabeam_jobs.formats import FORMATS, load
from ewabeam_jobs.formats.convert import to_rows
from ewabeam_jobs.formats.json.lines import JsonShape
from ewabeam_jobs.formats.layout import Layout
from ewabeam_jobs.formats.options import ReadOptions
from ewabeam_jobs.formats.rows import Cells, NoRows, Rows, joined
from ewabeam_jobs.formats.texts import text_array
from ewabeam_jobs.formats.times.zones import RepeatedHour, instants
from ewabeam_jobs.inference.roles import survey_sample
from ewabeam_jobs.inference.sampling import Sample

_SAMPLED_MESSAGES = 2000
_PROMPT = 600 * SECOND  # from a reading to its arrival


def survey_messages(
    payloads: Sequence[bytes],
    options: ReadOptions,
    earlier: Layout | None = None,
    arrival: bool = True,
    source: str = "the messages",
) -> Layout:
    """With `arrival`, messages that hold no time are timed by it. Raises NoRows if all are bad."""
    if options.key_from_file:
        raise UsageError("--key-from-file needs files; for messages use --key-from-message")

    def settle(cells: Cells, shape: JsonShape) -> Layout:
        return survey_sample(Sample([cells], shape=shape), options, earlier, arrival)

    sample = payloads[:_SAMPLED_MESSAGES]
    for name, form in FORMATS.items():
        if form.messages and (
            layout := load(form.messages).survey(sample, source, options, settle)
        ):
            return replace(layout, message_format=name)  # type: ignore[no-any-return]
    raise NoRows(f"none of {source} is a JSON object or a number")


def read_messages(
    payloads: Sequence[bytes],
    layout: Layout,
    source: str,
    offsets: Sequence[int] | Numbers,
    message_keys: Sequence[bytes | str | None] | None = None,
    arrival_times: Sequence[int] | Numbers | None = None,
) -> Rows:
    """`arrival_times` are nanoseconds since 1970."""
    added = {}
    if layout.source_key:
        added[layout.source_key] = _key_texts(message_keys or [None] * len(payloads))
    if layout.arrival:
        times = to_arrow(np.asarray(arrival_times, np.int64))
        kind = layout.schema.field(layout.time[0]).type
        added[layout.time[0]] = times.view(pa.timestamp("ns", "UTC")).cast(kind, safe=False)

    def are_later(numbers: Numbers, keys: Sequence[Hashable], walls: Numbers) -> Numbers:
        later = _repeated_hour(layout, source)(numbers, keys, walls)
        if arrival_times is not None:  # which also holds after a restart
            came = np.asarray(arrival_times, np.int64)[np.searchsorted(offsets, numbers)]
            later |= abs(came - instants(walls, str(layout.options.timezone))[1]) < _PROMPT
        return later

    decode, parts = load(FORMATS[layout.message_format].messages).decode, []
    for cells, taken in decode(payloads, np.asarray(offsets, np.int64), source, layout):
        cells.rejects = [replace(reject, stray=True) for reject in cells.rejects]
        own = {name: column.take(to_arrow(taken)) for name, column in added.items()}
        parts.append(to_rows(cells, layout, are_later, own))
    return joined(parts)


def _key_texts(keys: Sequence[bytes | str | None]) -> pa.Array:
    return text_array(
        [key.decode(errors="backslashreplace") if isinstance(key, bytes) else key for key in keys]
    )


@lru_cache(maxsize=1024)
def _repeated_hour(layout: Layout, source: str) -> RepeatedHour:
    """A stream cannot be read twice, so what it showed of a repeated hour is remembered."""
    return RepeatedHour()
