"""Messages that each hold one JSON object, or a bare number."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import orjson

from ewabeam.core.arrays import Numbers, to_mask
from ewabeam_jobs.formats import limits
from ewabeam_jobs.formats.blocks import Block
from ewabeam_jobs.formats.json import lines
from ewabeam_jobs.formats.json.lines import Field, JsonShape
from ewabeam_jobs.formats.layout import Layout
from ewabeam_jobs.formats.long.objects import as_object, opened
from ewabeam_jobs.formats.numbers import SWITCHES
from ewabeam_jobs.formats.options import ReadOptions
from ewabeam_jobs.formats.paths import holder_of
from ewabeam_jobs.formats.rows import Cells
from ewabeam_jobs.formats.texts import folded

_CAREFUL_MESSAGES = 256  # how many a bad one sends down the slow path
_QUICK_BYTES = 64 * limits.MIB


def survey(
    payloads: Sequence[bytes],
    source: str,
    options: ReadOptions,
    settle: Callable[[Cells, JsonShape], Layout],
) -> Layout | None:
    """What `settle` makes of these first messages. None if none is of this format."""
    bare = options.value[0] if len(options.value) == 1 and options.value != ("*",) else "value"
    wanted = set(map(folded, options.named_columns()))
    readable, complete = [], []
    quoted = Counter[tuple[str, ...]]()  # how many more texts than numbers a field has held
    for payload in map(as_object, payloads) if options.long else payloads:
        try:
            fields = lines.parse_record(payload, bare)
        except ValueError:
            continue
        readable += [payload] if fields else []
        quoted.update({p: 1 if type(v) is str else -1 for p, v in fields.items() if v is not None})
        names = {folded(".".join(path)) for path in fields}
        if fields and all(holder_of(name, names) for name in wanted - names):
            complete.append(payload)
    if not readable:
        switches = _words_as_numbers(payloads, bare)
        is_named = options.value and switches != list(payloads)
        return survey(switches, source, options, settle) if is_named else None
    # A stray message must not decide the columns of all that follow.
    sampled = complete or readable
    shape = lines.find_shape(sampled, (*options.columns, *options.keep), bare)
    values = [bare] if shape.names == [bare] else shape.names
    cells, _ = lines.record_cells(sampled, np.arange(len(sampled)), source, shape, values)
    layout = settle(cells, shape)
    # Nor may a null or an "n/a" among the first readings send all later ones down the slow path.
    numbers = {f for f in shape.fields if f.name in layout.numeric_inputs and quoted[f.path] <= 0}
    kinds = (
        f._replace(kind="float") if f in numbers and f.kind == "text" else f for f in shape.fields
    )
    return replace(layout, shape=JsonShape(tuple(kinds)))


def decode(
    payloads: Sequence[bytes], offsets: Numbers, source: str, layout: Layout
) -> Iterator[tuple[Cells, Numbers]]:
    """Runs of cells, each with the indices of the messages that became its rows."""
    shape = layout.shape or JsonShape(tuple(Field((name,), "text") for name in layout.input_names))
    if cells := _quick_cells(payloads, offsets, source, shape, layout.value):
        yield cells, np.arange(len(payloads))
    elif len(payloads) <= _CAREFUL_MESSAGES and layout.options.long:
        yield opened(shape, layout).message_cells(payloads, offsets, source)
    elif len(payloads) <= _CAREFUL_MESSAGES:
        if shape.names == list(layout.value[:1]):
            payloads = _words_as_numbers(payloads, layout.value[0])
        yield lines.record_cells(payloads, offsets, source, shape, layout.value)
    else:
        for start in range(0, len(payloads), _CAREFUL_MESSAGES):
            some = slice(start, start + _CAREFUL_MESSAGES)
            for cells, taken in decode(payloads[some], offsets[some], source, layout):
                yield cells, taken + start


def _words_as_numbers(payloads: Sequence[bytes], name: str) -> list[bytes]:
    """A switch sends a bare ON, and Home Assistant a bare unavailable."""
    words = {word.encode(): b"%d" % number for word, number in SWITCHES.items()}
    words |= dict.fromkeys((b"unavailable", b"unknown"), orjson.dumps({name: None}))
    return [words.get(payload[:16].strip().lower(), payload) for payload in payloads]


def _quick_cells(
    payloads: Sequence[bytes],
    numbers: Numbers,
    source: str,
    shape: JsonShape,
    values: Sequence[str],
) -> Cells | None:
    sizes = np.fromiter(map(len, payloads), np.int64, len(payloads))
    if not len(sizes) or sizes.max() > limits.MESSAGE_BYTES or sizes.sum() > _QUICK_BYTES:
        return None
    block = Block(b"\n".join(payloads) + b"\n", source)
    batch = lines.quick_batch(block, shape, np.cumsum(sizes + 1) - (sizes + 1))
    if batch is None:
        return None
    # Arrow's parser does not tell a null reading from a message that lacks the field.
    for name in (name for name in values if name in shape.names):
        nulls = np.flatnonzero(to_mask(batch.column(name).is_null())).tolist()
        spelled = b'"%b":' % name.encode()  # in a flat message, so no inner field can pass for it
        if all(spelled in payloads[row] and payloads[row].count(b"{") == 1 for row in nulls):
            break
    else:
        return None
    return Cells(batch, source, numbers, lambda row: lines.raw_text(payloads[row]), "offset")
