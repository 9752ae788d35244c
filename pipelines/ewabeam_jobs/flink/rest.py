"""The few calls to Flink's REST API that the jobs need."""

import json
import time
import urllib.error
import urllib.request
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ewabeam.errors import EwabeamError

ENDED = ("FINISHED", "CANCELED", "FAILED")
DEFAULT_PORT = 8081


class Unreachable(EwabeamError):
    """Flink's master does not answer."""


@dataclass(frozen=True)
class Master:
    address: str

    @property
    def url(self) -> str:
        """With a scheme and a port, and no slash at its end."""
        url = self.address.strip().rstrip("/")
        url = url if "://" in url else f"http://{url}"
        return url if url.rpartition(":")[2].isdigit() else f"{url}:{DEFAULT_PORT}"

    def call(self, path: str, body: Any = None, method: str | None = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        # Flink's own client uses no proxy, so neither may the check that it will get through.
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(
                urllib.request.Request(self.url + path, data, method=method), None, 20
            ) as r:
                return json.load(r)
        except (OSError, ValueError) as error:
            reason = error.reason if isinstance(error, urllib.error.URLError) else error
            raise Unreachable(f"no Flink master answers at {self.address}: {reason}") from None

    def running(self, name: str) -> list[str]:
        """The ids of the jobs of that name that have not ended."""
        jobs = self.call("/jobs/overview")["jobs"]
        return [job["jid"] for job in jobs if job["name"] == name and job["state"] not in ENDED]

    def cancel(self, job: str) -> None:
        self.call(f"/jobs/{job}?mode=cancel", method="PATCH")
        with suppress(Unreachable):  # an embedded Flink ends with its job
            while self.call(f"/jobs/{job}/status")["status"] not in ENDED:
                time.sleep(0.1)

    def stop_with_savepoint(self, job: str, folder_url: str) -> bool:
        """Whether the savepoint was made. Rows that still wait stay in it."""
        body = {"drain": False, "targetDirectory": folder_url}
        try:
            request = self.call(f"/jobs/{job}/stop", body)["request-id"]
        except Unreachable:  # also Flink's answer for a job that is still starting
            return False
        while True:
            answer = self.call(f"/jobs/{job}/savepoints/{request}")
            if answer["status"]["id"] == "COMPLETED":
                return "location" in answer["operation"]
            time.sleep(0.1)

    def last_failure(self, job: str) -> tuple[int, str] | None:
        """The time and stack trace of the job's latest restart."""
        failures = self.call(f"/jobs/{job}/exceptions?maxExceptions=1")["exceptionHistory"]
        return next(((f["timestamp"], f["stacktrace"]) for f in failures["entries"]), None)
