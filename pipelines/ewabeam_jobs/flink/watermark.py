"""A lane's watermark: how far in event time its rows need no longer wait. All in microseconds."""

from collections.abc import Sequence
from dataclasses import dataclass

from ewabeam.state.naming import stored

CELL = 10**6  # Flink takes a reader's watermark in whole seconds
NOTHING = -(2**62)
_MARKS = 10


@dataclass
class Watermark:
    at: int = stored("at", NOTHING)
    latest: dict[str, int] = stored("latest", {})  # the latest stamp in each partition
    marks: list[list[int]] = stored("marks", [])  # [clock, the stream's latest stamp]

    def see(self, partition: int, stamp: int) -> None:
        self.latest[str(partition)] = max(stamp, self.latest.get(str(partition), NOTHING))

    @property
    def newest(self) -> int:
        return max(self.latest.values(), default=NOTHING)

    def reached(self, behind: Sequence[int]) -> int:
        """How far the slowest of the partitions with a backlog has been read."""
        return min(self.latest.get(str(partition), NOTHING) for partition in behind)

    def follow_backlog(self, behind: Sequence[int], wait: int) -> None:
        self.marks = []
        self.at = max(self.at, self.reached(behind) - wait)

    def follow_clock(self, now: int, newest: int, wait: int) -> None:
        """With no backlog, what any lane had read `wait` ago is due, so a quiet lane stops none.

        It never runs ahead of the rows, as the clock itself would where they are old ones.
        """
        if not self.marks or now - self.marks[-1][0] >= wait // _MARKS:
            self.marks.append([now, newest])
        while self.marks and now - self.marks[0][0] >= wait:
            _, then = self.marks.pop(0)
            # Once nothing has come since, the last cell must end too.
            end = then // CELL * CELL + CELL if NOTHING < then == newest else then
            self.at = max(self.at, end)
