"""Tells from how connections begin and end when messages have gone missing.

MQTT numbers no message, so a gap is a stretch of time. Times are nanoseconds since 1970.
"""

from collections.abc import Callable
from datetime import UTC, datetime

from ewabeam.durations import SECOND

LOST_SESSION = (
    "the broker no longer had this job's session: keep client_id the same, and let the broker keep "
    "sessions (in Mosquitto, persistence true)"
)
NOT_QUEUED = (
    "the broker grants only QoS 0, and so queues nothing while the job is away: allow QoS 1 there "
    "(in Mosquitto, max_qos)"
)
SHARED_ID = (
    "another client seems to use this job's client_id, since the broker keeps ending its "
    "connection: give each its own with --source-option client_id=NAME"
)
_BRIEF = 10 * SECOND
_BRIEF_IN_A_ROW = 3
_LISTED_EVERY = 60 * SECOND


class Gaps:
    """`report` gets a line for each gap. Those that follow closely with one cause are joined."""

    def __init__(self, report: Callable[[str], object]) -> None:
        self._report = report
        self._unlisted: dict[str, tuple[int | None, int]] = {}
        self._listed_at: dict[str, int] = {}

    def add(self, cause: str, start: int | None, end: int) -> None:
        self._unlisted[cause] = self._unlisted.get(cause, (start,))[0], end
        self.list_due(end)

    def list_due(self, now: int | None) -> None:
        """With no time, lists them all."""
        for cause, (start, end) in list(self._unlisted.items()):
            if now is None or abs(now - self._listed_at.get(cause, 0)) >= _LISTED_EVERY:
                del self._unlisted[cause]
                self._listed_at[cause] = end if now is None else now
                since = _moment(start) if start else "the last run"
                self._report(f"messages from {since} to {_moment(end)} may be missing; {cause}")


class Rivalry:
    """Two clients with one id throw each other out in turn.

    MQTT 5 has a reason code for it, which 3.1.1 lacks and older brokers do not send. So brief
    connections in a row count too, if the broker was there again at once after each.
    """

    def __init__(self) -> None:
        self._opened: int | None = None
        self._brief = 0
        self._since = 0

    def lost(self, now: int, reason: str | None) -> None:
        opened, self._opened = self._opened, None
        if opened is None:
            self._brief = 0  # the broker itself was away
            return
        if now - opened > _BRIEF or not self._brief:
            self._brief, self._since = 0, now
        self._brief += _BRIEF_IN_A_ROW if reason == "Session taken over" else 1

    def opened(self, now: int) -> int | None:
        """Since when a rival has had the session, if one seems to."""
        self._opened = now
        if not self.goes_on(now):
            return None
        since, self._since = self._since, now
        return since

    def goes_on(self, now: int) -> bool:
        return self._brief >= _BRIEF_IN_A_ROW and now - (self._opened or now) <= _BRIEF


def _moment(nanos: int) -> str:
    return datetime.fromtimestamp(nanos // SECOND, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
