"""A port or a file for the metrics. Their text is made and sent outside the job's own thread."""

import os
import socket
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer

from ewabeam.errors import UsageError
from ewabeam_jobs import console
from ewabeam_jobs.metrics.place import Endpoint
from ewabeam_jobs.metrics.snapshot import Snapshot
from ewabeam_jobs.metrics.text import CONTENT_TYPE, PREFIX, client, counters_in
from ewabeam_jobs.summary import Summary

_PATIENCE_SECONDS = 30  # with a scraper that neither asks nor reads
_FILE_BYTES_PER_SECOND = 200_000  # a stream writes for years, perhaps to a memory card
_FILE_PAUSE_SECONDS = 1, 15


class Outlet:
    def show(self, snapshot: Snapshot) -> None:
        """Returns at once."""
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError


@contextmanager
def open_outlet(place: Endpoint | Path | None) -> Iterator[Outlet | None]:
    """Refuses a place that cannot be had. None for a job with no metrics."""
    if place is None:
        yield None
        return
    client("core")
    try:
        outlet = _File(place) if isinstance(place, Path) else _Port(place)
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        kind = "file" if isinstance(place, Path) else "address"
        raise UsageError(f"cannot use --metrics {place} ({cause}): name another {kind}") from None
    with closing(outlet):
        yield outlet


class _Port(Outlet):
    def __init__(self, place: Endpoint) -> None:
        self._snapshot, self._lock = Snapshot(Summary()), threading.Lock()
        family, *_, address = socket.getaddrinfo(*place, type=socket.SOCK_STREAM)[0]
        text = self._text

        class Scrape(BaseHTTPRequestHandler):
            timeout = _PATIENCE_SECONDS

            def handle(self) -> None:
                with suppress(OSError):  # the scraper has left
                    super().handle()

            def do_GET(self) -> None:
                body = text()
                self.send_response(200)
                self.send_header("Content-Type", CONTENT_TYPE)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_: object) -> None:
                pass

        class Server(ThreadingTCPServer):
            address_family, daemon_threads = family, True
            allow_reuse_address = os.name != "nt"  # there it would take a port that is in use

        self._server = Server(address, Scrape)  # type: ignore[arg-type]
        threading.Thread(target=self._server.serve_forever, args=[0.1], daemon=True).start()
        console.note(f"metrics at http://{place}/metrics")

    def show(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def _text(self) -> bytes:
        with self._lock:  # scrapers that come together share the work on the keys
            return self._snapshot.text({})


class _File(Outlet):
    """Untouched until the first `show`, so that a run that is refused changes nothing."""

    def __init__(self, path: Path) -> None:
        self._path, self._closed = path, threading.Event()
        self._draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
        self._writer = threading.Thread(target=self._keep_writing, daemon=True)
        self._written: Snapshot | None = None
        self._is_failing = False
        if not f"# HELP {PREFIX}".encode().startswith(self._read()[: len(PREFIX) + 7]):
            raise UsageError(f"--metrics {path} holds something other than ewabeam's metrics")
        path.parent.mkdir(parents=True, exist_ok=True)
        self._draft.touch()
        self._draft.unlink()

    def show(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        if self._writer.ident is None:
            # Prometheus cannot see that a new run has begun, so the counters must go on.
            try:
                self._earlier = counters_in(self._read())
            except ValueError:  # cut by a power loss
                self._earlier = {}
            self._writer.start()

    def close(self) -> None:
        self._closed.set()
        if self._writer.ident is not None:
            self._writer.join()
            self._write()

    def _read(self) -> bytes:
        return self._path.read_bytes() if self._path.exists() else b""

    def _keep_writing(self) -> None:
        (shortest, longest), size = _FILE_PAUSE_SECONDS, 0
        while not self._closed.wait(min(max(size / _FILE_BYTES_PER_SECOND, shortest), longest)):
            size = self._write()

    def _write(self) -> int:
        """Returns the bytes written. A failure costs the job nothing."""
        if (snapshot := self._snapshot) == self._written:
            return 0
        text = snapshot.text(self._earlier)
        try:
            self._draft.write_bytes(text)
            self._draft.replace(self._path)
            self._written = snapshot
        except OSError as error:
            with suppress(OSError):
                self._draft.unlink()
            if not self._is_failing:
                console.say(f"cannot write the metrics to {self._path}: {error.strerror}")
        self._is_failing = self._written is not snapshot
        return len(text)
