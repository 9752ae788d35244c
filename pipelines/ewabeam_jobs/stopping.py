"""SIGTERM and Ctrl-C as a request that a job heeds between commits."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager


class Stopped(Exception):
    """Work was given up for a stop. The next run does it."""


class Stop:
    """A plain flag: a signal handler that took an Event's lock could deadlock."""

    requested = False

    def heed(self) -> None:
        if self.requested:
            raise Stopped

    def wait(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not self.requested and time.monotonic() < deadline:
            time.sleep(0.02)
        return self.requested

    @contextmanager
    def on_signals(self) -> Iterator[None]:
        def handle(number: int, _: object) -> None:
            if self.requested and number == signal.SIGINT:
                raise KeyboardInterrupt  # A second Ctrl-C does not wait, and is as safe as a kill.
            self.requested = True

        can_listen = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if can_listen else ()
        earlier = {number: signal.signal(number, handle) for number in numbers}
        try:
            yield
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)
