"""A stream on a thread of this process, which starts much sooner than one in its own."""

import threading
import time
from contextlib import contextmanager, redirect_stderr
from io import StringIO

from ewabeam_jobs import console
from ewabeam_jobs.cli.parsing import parse
from ewabeam_jobs.local.stream import run
from ewabeam_jobs.stopping import Stop
from resuming.jobs import COLUMNS, rows_in


class Threaded:
    def __init__(self, words, said):
        self.totals = self.error = None
        self.stop, self._said = Stop(), said
        self.thread = threading.Thread(target=self._run, args=[parse(words)], daemon=True)

    def _run(self, settings):
        try:
            self.totals = run(settings, self.stop)
        except Exception as error:
            self.error = error

    @property
    def log(self):
        return self._said.getvalue()

    def until(self, condition, seconds=120):
        deadline = time.monotonic() + seconds
        while not condition():
            assert self.thread.is_alive(), f"{self.error!r}\n{self.log}"
            assert time.monotonic() < deadline, f"gave up waiting:\n{self.log}"
            time.sleep(0.05)

    def until_rows(self, count):
        self.until(lambda: len(rows_in()) >= count)

    def until_said(self, text, times=1):
        self.until(lambda: self.log.count(text) >= times)

    def failure(self):
        """The error that ends it."""
        self.until(lambda: self.error)
        error, self.error = self.error, None
        return error


@contextmanager
def threaded(source, *flags, output="out", columns=COLUMNS):
    """It is stopped at the end, as by SIGTERM."""
    words = ["stream", source, "-o", output, "--state", "state", "--wait", "0", *columns, *flags]
    console.quiet = False
    with redirect_stderr(StringIO()) as said:
        stream = Threaded(words, said)
        stream.thread.start()
        try:
            yield stream
        finally:
            stream.stop.requested = True
            stream.thread.join(60)
    assert not stream.thread.is_alive(), stream.log
    if stream.error:
        raise stream.error
