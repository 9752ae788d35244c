"""Messages from a broker and text from a pipe, through the same conversion as files."""

import codecs
import dataclasses
from collections import Counter
from collections.abc import Hashable, Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa

from ewabeam.core.arrays import Numbers, to_arrow, to_mask
from ewabeam.errors import UsageError
from ewabeam_jobs.formats import json_lines, limits
from ewabeam_jobs.formats.blocks import Block, Position, whole_rows_end
from ewabeam_jobs.formats.convert import AreLater, to_rows
from ewabeam_jobs.formats.dialect import Dialect
from ewabeam_jobs.formats.json_lines import Field, JsonShape
from ewabeam_jobs.formats.layout import Layout
from ewabeam_jobs.formats.options import ReadOptions
from ewabeam_jobs.formats.rows import Cells, NoRows, Reject, Rows, joined
from ewabeam_jobs.formats.texts import folded, text_array
from ewabeam_jobs.formats.times.zones import RepeatedHour
from ewabeam_jobs.inference.roles import survey_sample
from ewabeam_jobs.inference.time_format import AmbiguousTimes
from ewabeam_jobs.reading.forms import Form, cells_of, find_form, newline_of, quoting_delimiter
from ewabeam_jobs.reading.sampling import Sample, shape_of

_SAMPLED_MESSAGES = 2000
_CAREFUL_MESSAGES = 256  # how many a bad one sends down the slow path
_QUICK_BYTES = 64 * limits.MIB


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
    bare = options.value[0] if len(options.value) == 1 and options.value != ("*",) else "value"
    wanted = set(map(folded, options.named_columns()))
    readable, complete = [], []
    quoted = Counter[tuple[str, ...]]()  # how many more texts than numbers a field has held
    for payload in payloads[:_SAMPLED_MESSAGES]:
        try:
            fields = json_lines.parse_record(payload, bare)
        except ValueError:
            continue
        readable += [payload] if fields else []
        quoted.update({p: 1 if type(v) is str else -1 for p, v in fields.items() if v is not None})
        if fields and wanted <= {folded(".".join(path)) for path in fields}:
            complete.append(payload)
    if not readable:
        raise NoRows(f"none of {source} is a JSON object or a number")
    # A stray message must not decide the columns of all that follow.
    sampled = complete or readable
    shape = json_lines.find_shape(sampled, options.columns, bare)
    values = [bare] if shape.names == [bare] else shape.names
    cells, _ = json_lines.record_cells(sampled, np.arange(len(sampled)), source, shape, values)
    layout = survey_sample(Sample([cells], shape=shape), options, earlier, arrival)
    # Nor may a null or an "n/a" among the first readings send all later ones down the slow path.
    numbers = {f for f in shape.fields if f.name in layout.value and quoted[f.path] <= 0}
    kinds = (
        f._replace(kind="float") if f in numbers and f.kind == "text" else f for f in shape.fields
    )
    return dataclasses.replace(layout, shape=JsonShape(tuple(kinds)))


def read_messages(
    payloads: Sequence[bytes],
    layout: Layout,
    source: str,
    offsets: Sequence[int] | Numbers,
    message_keys: Sequence[bytes | str | None] | None = None,
    arrival_times: Sequence[int] | Numbers | None = None,
) -> Rows:
    """`arrival_times` are nanoseconds since 1970."""
    shape = layout.shape or _text_shape(layout)
    numbers = np.asarray(offsets, np.int64)

    def read(start: int, stop: int) -> list[Rows]:
        texts = payloads[start:stop]
        cells = _quick_cells(texts, numbers[start:stop], source, shape, layout.value)
        if cells is None and len(texts) > _CAREFUL_MESSAGES:
            starts = range(start, stop, _CAREFUL_MESSAGES)
            return [rows for at in starts for rows in read(at, min(at + _CAREFUL_MESSAGES, stop))]
        taken = None
        if cells is None:
            cells, taken = json_lines.record_cells(
                texts, numbers[start:stop], source, shape, layout.value
            )
        added = {}
        if layout.source_key:
            keys = message_keys[start:stop] if message_keys else [None] * len(texts)
            added[layout.source_key] = _key_texts(keys)
        if layout.arrival:
            assert arrival_times is not None
            times = to_arrow(np.asarray(arrival_times[start:stop], np.int64))
            added[layout.time[0]] = times.view(pa.timestamp("ns", "UTC"))
        if taken is not None:
            added = {name: column.take(to_arrow(taken)) for name, column in added.items()}
        return [to_rows(cells, layout, _clock_watcher(layout, source), added)]

    return joined(read(0, len(payloads)))


def _text_shape(layout: Layout) -> JsonShape:
    return JsonShape(tuple(Field((name,), "text") for name in layout.input_names))


def _key_texts(keys: Sequence[bytes | str | None]) -> pa.Array:
    return text_array(
        [key.decode(errors="backslashreplace") if isinstance(key, bytes) else key for key in keys]
    )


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
    block = Block(b"\n".join(payloads) + b"\n", source, Position())
    batch = json_lines.quick_batch(block, shape, np.cumsum(sizes + 1) - (sizes + 1))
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
    return Cells(batch, source, numbers, lambda row: json_lines.raw_text(payloads[row]), "offset")


@lru_cache(maxsize=1024)
def _clock_watcher(layout: Layout, source: str) -> AreLater:
    """A stream cannot be read twice, so what it showed of a repeated hour is remembered."""
    return _watching(RepeatedHour())


def _watching(hour: RepeatedHour) -> AreLater:
    def are_later(numbers: Numbers, keys: Sequence[Hashable], walls: Numbers) -> Numbers:
        return hour.are_later(keys, walls)

    return are_later


class TextStream:
    """Separated values or JSON Lines that arrive in arbitrary chunks, as on standard input."""

    def __init__(
        self, options: ReadOptions, layout: Layout | None = None, source: str = "standard input"
    ) -> None:
        if options.key_from_file or options.key_from_message:
            raise UsageError(f"{source} has no file name or message key: give --key")
        self.layout = layout  # settled from the first rows unless given
        self._options, self._source = options, source
        self._form: Form | None = None
        self._decoder: codecs.IncrementalDecoder | None = None
        self._waiting = b""
        self._position = Position()
        self._skipping = False  # through the rest of a line that is too long
        self._are_later = _watching(RepeatedHour())

    def read(self, data: bytes, more: bool = False, final: bool = False) -> Rows | None:
        """The rows that `data` completes. `more`: more is ready now. `final`: none will come."""
        self._take(data, final)
        if not (self._form or self._settle(more, final)):
            return None
        assert self._form and self.layout
        end = whole_rows_end(self._waiting, quoting_delimiter(self._form))
        block = Block(self._waiting if final else self._waiting[:end], self._source, self._position)
        self._waiting, self._position = self._waiting[len(block.data) :], block.end
        too_long = len(self._waiting) > limits.LINE_BYTES
        if not block.data and not too_long:
            return None
        parts = cells_of(block, self._form)
        if too_long:
            parts[-1].rejects.append(self._skip_line())
        return joined([to_rows(cells, self.layout, self._are_later) for cells in parts])

    def _take(self, data: bytes, final: bool) -> None:
        if self._decoder is None:
            data, self._waiting = self._waiting + data, b""
            if len(data) < 2 and not final:
                self._waiting = data
                return
            is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            encoding = "utf-16" if is_wide else self._options.encoding or "utf-8"
            errors = "replace" if encoding.startswith("utf-16") else "surrogateescape"
            self._decoder = codecs.getincrementaldecoder(encoding)(errors)
        if not isinstance(self._decoder, codecs.getincrementaldecoder("utf-8")):  # type: ignore[arg-type]
            data = self._decoder.decode(data, final).encode(errors="surrogateescape")
        if self._form and self._form.newline == "\r":
            data = data.replace(b"\r", b"\n")
        if self._skipping:
            _, ended, data = data.partition(b"\n")
            self._skipping = not ended
        self._waiting += data

    def _skip_line(self) -> Reject:
        line = self._position.line + 1
        reason = f"it is longer than the limit of {limits.LINE_BYTES // limits.MIB} MiB"
        reject = Reject(self._source, line, reason, json_lines.raw_text(self._waiting[:1000]))
        self._waiting, self._skipping = b"", True
        self._position = self._position._replace(line=line)
        return reject

    def _settle(self, more: bool, final: bool) -> bool:
        if more and not final and len(self._waiting) < limits.SAMPLE_BYTES:
            return False
        newline = newline_of(self._waiting)
        data = self._waiting.replace(newline.encode(), b"\n")
        if len(data) - data.rfind(b"\n") - 1 > limits.LINE_BYTES:
            raise limits.line_too_long(self._source, data.count(b"\n") + 1)
        end = len(data) if final else min(whole_rows_end(data, mark) for mark in ",;\t|")
        head = Block(data[:end], self._source, Position())
        try:
            form = find_form(head, newline, "utf-8", self._options, self.layout)
            start = form.start if isinstance(form, Dialect) else Position()
            if self.layout is None:
                rows = Block(head.data[start.offset :], self._source, start)
                self.layout, form = self._survey(rows, form)
        except NoRows:
            if len(data) > _QUICK_BYTES:
                raise
            return False
        except AmbiguousTimes:
            if final or not more or len(data) > _QUICK_BYTES:
                raise
            return False
        self._form, self._position, self._waiting = form, start, data[start.offset :]
        return True

    def _survey(self, rows: Block, form: Form) -> tuple[Layout, Form]:
        if isinstance(form, Dialect):
            sample = Sample(cells_of(rows, form), dialect=form)
        else:
            form = dataclasses.replace(shape_of([rows], self._options), newline=form.newline)
            sample = Sample(cells_of(rows, form), shape=form)
        return survey_sample(sample, self._options, judge=rows.line_count >= 20), form
