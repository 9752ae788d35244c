"""What the first lane tells every bucket, so that keys fall silent though no row comes."""

import time
from typing import Any

from ewabeam.beam.coders import Parcel
from ewabeam.beam.watch import tick, wake
from ewabeam_jobs.flink.watermark import CELL, NOTHING
from ewabeam_jobs.settings import Settings

# Each tick has every bucket read its state, so there are few.
_TICKS_PER_SILENCE = 20
_LONGEST_GAP = 60 * CELL


class Ticker:
    """Kept in no checkpoint: a time in which nothing read the source is no silence."""

    def __init__(self, settings: Settings) -> None:
        self._wait, self._silent = settings.wait // 1000, (settings.watch.silent or 0) // 1000
        self._must_wake = bool(settings.watch.silent or settings.expire)
        self._read, self._quiet_since, self._ticked = -1, 0, 0

    def due(self, lanes: list[dict[str, Any]], watermark: int) -> Parcel | None:
        """The watermark never runs ahead of the rows. Where they stop, the clock takes over."""
        if self._must_wake and watermark > NOTHING:
            self._must_wake = False
            return wake(watermark - CELL)
        now, read = time.monotonic_ns() // 1000, sum(lane["read"] for lane in lanes)
        if read != self._read or any(lane["lag"] or lane.get("trouble") for lane in lanes):
            self._read, self._quiet_since = read, now
        newest = max((lane["newest"] for lane in lanes), default=NOTHING)
        quiet = now - self._quiet_since - self._wait
        gap = min(max(self._silent // _TICKS_PER_SILENCE, CELL), _LONGEST_GAP)
        if not self._silent or newest == NOTHING or quiet < CELL or now - self._ticked < gap:
            return None
        self._ticked = now
        return tick(newest + quiet)
