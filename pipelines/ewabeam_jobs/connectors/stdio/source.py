"""Standard input. It has no position, so nothing is read that is not also committed."""

import contextlib
import os
import select
import sys
import time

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
        self._data = bytearray()
        self._started = False
        with contextlib.suppress(OSError, AttributeError):  # Only a Linux pipe can be widened.
            import fcntl

            fcntl.fcntl(self._descriptor, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)

    def poll(self, timeout: float) -> Poll:
        if self._read(timeout if self.caught_up or not self._data else 0):
            started = time.monotonic()
            while time.monotonic() - started < self._patience() and self._read(_GAP_SECONDS):
                pass
        self.caught_up = len(self._data) < _POLL_BYTES
        return Poll() if self._awaits_columns() else self.last_poll()

    def pause(self, seconds: float) -> None:
        """Reads on, or a full pipe would hold the writer up."""
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0 and self._read(left):
            pass

    def last_poll(self) -> Poll:
        data, self._data = memoryview(self._data), bytearray()
        found = []
        while True:
            # The first rows settle the columns, at a cost that grows with their number.
            size = _PARSED_BYTES if self._started else SAMPLE_BYTES
            piece, data = bytes(data[:size]), data[size:]
            more, final = bool(data) or not self.caught_up, self.ended and not data
            if (piece or final) and (rows := self._text.read(piece, more, final)):
                found.append(rows)
                self._started = True
            if not data:
                break
        if not found:
            return Poll()
        for rows in found:
            rows.batch = padded(rows.batch, self._layouts.layout.schema)
        return Poll(found.copy)

    def _awaits_columns(self) -> bool:
        """A trickle's first lines are tried aside, so that a stray one cannot end the job."""
        if self._text.layout or self.ended or len(self._data) >= SAMPLE_BYTES:
            return False
        if not (lines := self._data.count(b"\n") or self._data.count(b"\r")):
            return True
        trial = TextStream(self._layouts.reading)

        def survey(*_: object) -> Layout:
            trial.read(bytes(self._data))
            if trial.layout is None:
                raise NoRows("standard input has given no row yet")
            return trial.layout

        return not self._layouts.settle_live(survey, lines)

    def _patience(self) -> float:
        return _FLOOD_SECONDS if len(self._data) >= _PIPE_BYTES else _TRICKLE_SECONDS

    def _read(self, timeout: float) -> bool:
        if self.ended or len(self._data) >= _POLL_BYTES:
            return False
        if not select.select([self._descriptor], [], [], timeout)[0]:
            return False
        self._data += (chunk := os.read(self._descriptor, _PIPE_BYTES))
        self.ended = not chunk
        return bool(chunk)
