"""Standard input. It has no position, so nothing is read that is not also committed."""

import contextlib
import mmap
import os
import select
import sys
import time
from collections.abc import Iterator

from ewabeam.errors import UsageError
from ewabeam_jobs.connectors.source import Poll, Source, SourceJob
from ewabeam_jobs.formats.layout import Layout
from ewabeam_jobs.formats.limits import SAMPLE_BYTES
from ewabeam_jobs.formats.rows import NoRows
from ewabeam_jobs.formats.schemas import padded
from ewabeam_jobs.reading.pipe import TextStream

_POLL_BYTES = 48 << 20
_PARSED_BYTES = 2 << 20
_PIPE_BYTES = 1 << 20
_GAP_SECONDS = 0.002
_TRICKLE_SECONDS = 0.01
_FLOOD_SECONDS = 0.5


class StdinSource(Source):
    def __init__(self, job: SourceJob) -> None:
        if sys.stdin is None or os.name == "nt":
            raise UsageError("standard input is closed, or cannot be watched on this system")
        self._layouts = layouts = job.layouts
        self._descriptor = sys.stdin.fileno()
        known = layouts.layout if layouts.settled else None
        self._text = TextStream(layouts.reading, known, keeper=layouts)
        self._buffer, self._size = mmap.mmap(-1, _POLL_BYTES + _PIPE_BYTES), 0
        with contextlib.suppress(OSError, AttributeError):  # Only a Linux pipe can be widened.
            import fcntl

            fcntl.fcntl(self._descriptor, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)

    def poll(self, timeout: float) -> Poll:
        if self._read(timeout if self.caught_up or not self._size else 0):
            started = time.monotonic()
            while time.monotonic() - started < self._patience() and self._read(_GAP_SECONDS):
                pass
        self.caught_up = self._size < _POLL_BYTES
        return Poll() if self._awaits_columns() else self.last_poll()

    def pause(self, seconds: float) -> None:
        """Reads on, or a full pipe would hold the writer up."""
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0 and self._read(left):
            pass

    def last_poll(self) -> Poll:
        found = self._text.read_all(self._chunks())
        if not found:
            return Poll()
        for rows in found:
            rows.batch = padded(rows.batch, self._layouts.layout.schema)
        return Poll(found.copy)

    def _chunks(self) -> Iterator[tuple[bytes, bool, bool]]:
        """They end with a line where they can, which spares the reader two copies."""
        start, size, self._size = 0, self._size, 0
        while start < size:
            # The first rows settle the columns, at a cost that grows with their number.
            end = min(start + (_PARSED_BYTES if self._text.has_form else SAMPLE_BYTES), size)
            if end < size and self._text.has_form:
                end = self._buffer.rfind(b"\n", start, end) + 1 or end
            is_last = end == size
            yield self._buffer[start:end], not (is_last and self.caught_up), is_last and self.ended
            start = end
        if self.ended and not size:
            yield b"", not self.caught_up, True

    def _awaits_columns(self) -> bool:
        """A trickle's first lines are tried aside, so that a stray one cannot end the job."""
        if self._text.layout or self.ended or self._size >= SAMPLE_BYTES:
            return False
        data = self._buffer[: self._size]
        if not (lines := data.count(b"\n") or data.count(b"\r")):
            return True
        trial = TextStream(self._layouts.reading)

        def survey(*_: object) -> Layout:
            trial.read(data)
            if trial.layout is None:
                raise NoRows("standard input has given no row yet")
            return trial.layout

        return not self._layouts.settle_live(survey, lines)

    def _patience(self) -> float:
        return _FLOOD_SECONDS if self._size >= _PIPE_BYTES else _TRICKLE_SECONDS

    def _read(self, timeout: float) -> bool:
        if self.ended or self._size >= _POLL_BYTES:
            return False
        if not select.select([self._descriptor], [], [], timeout)[0]:
            return False
        room = memoryview(self._buffer)[self._size : self._size + _PIPE_BYTES]
        self._size += (count := os.readv(self._descriptor, [room]))
        self.ended = not count
        return bool(count)
