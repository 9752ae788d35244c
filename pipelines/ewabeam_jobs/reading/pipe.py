"""Text from a pipe, through the same conversion as files."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from itertools import starmap
from typing import NamedTuple, Protocol

from ewabeam.core.threads import map_ahead
from ewabeam.errors import UsageError
from ewabeam_jobs.formats import limits
from ewabeam_jobs.formats.blocks import START, Block, LongLine, whole_rows_end
from ewabeam_jobs.formats.convert import to_rows
from ewabeam_jobs.formats.decoding import encoding_of, to_utf8
from ewabeam_jobs.formats.delimited.reader import Dialect
from ewabeam_jobs.formats.files import blaming
from ewabeam_jobs.formats.layout import Layout
from ewabeam_jobs.formats.long.objects import opened
from ewabeam_jobs.formats.options import ReadOptions
from ewabeam_jobs.formats.pieces import Form, cells_of
from ewabeam_jobs.formats.rows import Cells, NoRows, Reject, Rows, TooFewRows, joined
from ewabeam_jobs.formats.times.zones import RepeatedHour
from ewabeam_jobs.inference.forms import find_form, newline_of
from ewabeam_jobs.inference.roles import survey_sample
from ewabeam_jobs.inference.sampling import Sample, shape_of
from ewabeam_jobs.inference.time_format import AmbiguousTimes

_UNSETTLED_BYTES = 64 * limits.MIB


class Keeper(Protocol):
    """Has the last word on the layout, which must go with the job's output."""

    layout: Layout

    def settle(self, survey: Callable[..., Layout]) -> Layout: ...

    def gains(self, names: Collection[str], sample: Callable[[], Sample]) -> bool: ...


class _Cut(NamedTuple):
    block: Block
    form: Form
    long_lines: list[Reject]


def _parsed(cut: _Cut) -> tuple[_Cut, list[Cells]]:
    return cut, cells_of(cut.block, cut.form, size=len(cut.block.data))


class TextStream:
    """Separated values or JSON Lines that arrive in arbitrary chunks, as on standard input."""

    def __init__(
        self,
        options: ReadOptions,
        layout: Layout | None = None,
        source: str = "standard input",
        keeper: Keeper | None = None,
    ) -> None:
        if options.key_from_file or options.key_from_message:
            raise UsageError(f"{source} has no file name or message key: give --key")
        self.layout = layout  # settled from the first rows unless given
        self._options, self._source, self._keeper = options, source, keeper
        self._form: Form | None = None
        self._to_utf8: Callable[[bytes], bytes] | None = None
        self._waiting = b""
        self._position = START
        self._skipping = False  # through the rest of a line that is too long
        self._hour = RepeatedHour()

    @property
    def has_form(self) -> bool:
        return self._form is not None

    def read(self, data: bytes, more: bool = False, final: bool = False) -> Rows | None:
        """The rows that `data` completes. `more`: more is ready now. `final`: none will come."""
        found = self.read_all([(data, more, final)])
        return found[0] if found else None

    def read_all(self, chunks: Iterable[tuple[bytes, bool, bool]]) -> list[Rows]:
        """`read` for each, with threads parsing ahead."""
        found = []
        for cut, parts in map_ahead(_parsed, filter(None, starmap(self._cut, chunks))):
            found.append(rows := self._rows(cut.block, parts if cut.form is self._form else None))
            rows.rejects += cut.long_lines
        return found

    def _cut(self, data: bytes, more: bool, final: bool) -> _Cut | None:
        self._take(data, final)
        if not (self._form or self._settle(more, final)):
            return None
        assert self._form
        end = whole_rows_end(self._waiting, self._form.delimiter)
        block = Block(self._waiting if final else self._waiting[:end], self._source, self._position)
        self._waiting, self._position = self._waiting[len(block.data) :], block.end
        long_lines = [self._skip_line()] if len(self._waiting) > limits.LINE_BYTES else []
        return _Cut(block, self._form, long_lines) if block.data or long_lines else None

    def _rows(self, block: Block, parts: list[Cells] | None = None) -> Rows:
        form = self._form
        assert form and self.layout
        parts = parts or cells_of(block, form, size=len(block.data))
        rows = joined([to_rows(cells, self.layout, self._hour) for cells in parts])

        def sample() -> Sample:
            shape = None if isinstance(form, Dialect) else shape_of([block], self._options)
            return Sample(parts, shape=shape)

        if not (self._keeper and self._keeper.gains(rows.new_fields, sample)):
            return rows
        self.layout = self._keeper.layout
        if not isinstance(form, Dialect):
            own = form.with_fields_of(block.data.split(b"\n"))
            self._form = replace(self.layout.shape or own, newline=form.newline)
        return self._rows(block)

    def _take(self, data: bytes, final: bool) -> None:
        if self._to_utf8 is None:
            data, self._waiting = self._waiting + data, b""
            if len(data) < 3 and not final:  # too short to show a byte-order mark
                self._waiting = data
                return
            self._to_utf8 = to_utf8(encoding_of(data, self._options.encoding))
        with blaming(self._source):
            data = self._to_utf8(data)
        if self._form and self._form.newline == "\r":
            data = data.replace(b"\r", b"\n")
        if self._skipping:
            _, ended, data = data.partition(b"\n")
            self._skipping = not ended
        self._waiting += data

    def _skip_line(self) -> Reject:
        line = LongLine(self._waiting, self._source, self._position, len(self._waiting), True)
        self._waiting, self._skipping, self._position = b"", True, line.end
        return line.reject()

    def _settle(self, more: bool, final: bool) -> bool:
        if more and not final and len(self._waiting) < limits.SAMPLE_BYTES:
            return False
        newline = newline_of(self._waiting)
        data = self._waiting.replace(newline.encode(), b"\n")
        if len(data) - data.rfind(b"\n") - 1 > limits.LINE_BYTES:
            raise limits.line_too_long(self._source, data.count(b"\n") + 1)
        end = len(data) if final else min(whole_rows_end(data, mark) for mark in ",;\t|")
        head = Block(data[:end], self._source)
        try:
            form = find_form(head, newline, "utf-8", self._options, self.layout)
            start = form.start
            if self.layout is None:
                rows = Block(head.data[start.offset :], self._source, start)
                self.layout, form = self._survey(rows, form)
        except (NoRows, AmbiguousTimes) as error:
            may_come = not final if isinstance(error, TooFewRows) else isinstance(error, NoRows)
            may_come |= more and not final
            if not may_come or len(data) > _UNSETTLED_BYTES:
                raise
            return False
        self._form, self._position, self._waiting = form, start, data[start.offset :]
        return True

    def _survey(self, rows: Block, form: Form) -> tuple[Layout, Form]:
        if isinstance(form, Dialect):
            sample = Sample(cells_of(rows, form), dialect=form)
        else:
            form = replace(shape_of([rows.in_utf8("utf-8")], self._options), newline=form.newline)
            sample = Sample(cells_of(rows, form), shape=form)
        found = survey_sample(sample, self._options, judge=rows.line_count >= 20)
        layout = self._keeper.settle(lambda *_: found) if self._keeper else found
        if layout.shape and not isinstance(form, Dialect):
            form = replace(layout.shape, newline=form.newline)
            form = opened(form, layout) if layout.options.long else form
        return layout, form
