"""Stays with a stream while Flink runs it: the status line, failures, and the savepoint."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from apache_beam import Pipeline
from apache_beam.runners.runner import PipelineState

from ewabeam.errors import EwabeamError
from ewabeam_jobs import console
from ewabeam_jobs.flink.launch import OUR_ERROR, Launch, failure
from ewabeam_jobs.flink.rest import Master, Unreachable
from ewabeam_jobs.flink.stream_folder import StreamFolder
from ewabeam_jobs.status import EVERY_SECONDS, status_line
from ewabeam_jobs.stopping import Stop
from ewabeam_jobs.summary import COUNTS, Summary

_LOOK_SECONDS = 0.5
_ALIVE_SECONDS = 3.0
_SILENT_SECONDS = 30.0


def stop_abandoned(address: str | None, name: str, folder: StreamFolder) -> None:
    """A cluster runs on when the command is killed. Two jobs must never share a state."""
    if address is None:
        return
    try:
        for job in Master(address).running(name):
            console.note(f"stopping this state's job {job}, which still runs at {address}")
            _stop(Master(address), job, folder.runs()[-1])
    except Unreachable:
        polled = folder.last_poll()
        time.sleep(_ALIVE_SECONDS)
        if polled != folder.last_poll():
            raise EwabeamError(
                f"the state in {folder.state} is in use by a job at {address}, a silent master"
            ) from None


def _stop(master: Master, job: str, run_folder: Path) -> None:
    if not master.stop_with_savepoint(job, run_folder.as_uri()):
        console.note("Flink made no savepoint, so the next run goes on from the last checkpoint")
        master.cancel(job)


@dataclass
class Supervisor:
    cluster: Launch
    name: str
    folder: StreamFolder
    run_folder: Path
    rejects: Path
    after_look: Callable[[], None] = lambda: None
    _said: set[object] = field(default_factory=set)

    def run(self, pipeline: Pipeline, stop: Stop) -> Summary:
        """Runs the job until it is stopped, and returns what it did meanwhile."""
        self._before = self._shown = self.folder.totals()
        self._shown_at = self._polled_at = time.monotonic()
        self._polled, self._was_in_trouble = self.folder.last_poll(), False
        result, job = pipeline.run(), None
        try:
            # A job that is still on its way cannot be stopped, and must not be left behind.
            while not (job and stop.requested):
                if PipelineState.is_terminal(result.state):
                    result.wait_until_finish()
                    console.note("the job was stopped from outside")
                    break
                with suppress(Unreachable):
                    job = job or self._find_job()
                    if job:
                        self._look(job)
                self.after_look()
                time.sleep(_LOOK_SECONDS)
            else:
                assert job is not None
                _stop(self._master, job, self.run_folder)
        finally:
            self.folder.gather_rejects(self.rejects)
        now, summary = self.folder.totals(), Summary(rejects_file=str(self.rejects))
        for name in COUNTS:
            setattr(summary, name, max(0, getattr(now, name) - getattr(self._before, name)))
        lanes = self.folder.progress("lane-")
        summary.ignored_columns = sorted({n for lane in lanes for n in lane.get("ignored", ())})
        return summary

    @property
    def _master(self) -> Master:
        assert self.cluster.master is not None
        return self.cluster.master

    def _find_job(self) -> str | None:
        for job in self._master.running(self.name):
            console.note(f"Flink job {job} at {self._master.address}")
            return job
        return None

    def _look(self, job: str) -> None:
        if (last := self._master.last_failure(job)) and self._is_news(last[0]):
            if OUR_ERROR.search(last[1]):  # it would only fail again
                self._master.cancel(job)
                raise failure(last[1])
            console.say(f"Flink goes back to the last checkpoint, as {failure(last[1])}")
        progress = self.folder.progress("lane-")
        for problem in (text for lane in progress for text in lane["problems"]):
            if self._is_news(problem):
                console.say(problem)
        if (polled := self.folder.last_poll()) != self._polled:
            self._polled, self._polled_at = polled, time.monotonic()
        if (seconds := time.monotonic() - self._shown_at) >= EVERY_SECONDS:
            self._show(seconds, sum(lane["lag"] for lane in progress))

    def _show(self, seconds: float, lag: int) -> None:
        now, trouble = self.folder.totals(), self._trouble()
        if now.rejected != self._shown.rejected:
            self.folder.gather_rejects(self.rejects)
        if now != self._shown or lag or trouble or self._was_in_trouble:
            rate = max(0, now.read - self._shown.read) / seconds
            console.note(status_line(rate, lag, f"{now.written:,} written", now, trouble))
        self._shown, self._shown_at, self._was_in_trouble = now, time.monotonic(), bool(trouble)

    def _trouble(self) -> str | None:
        troubles = sorted({some.get("trouble") or "" for some in self.folder.progress()} - {""})
        if not troubles and (silent := time.monotonic() - self._polled_at) > _SILENT_SECONDS:
            return f"nothing has read the source for {silent:.0f} s: see the job in Flink"
        return "; ".join(troubles[:3]) or None

    def _is_news(self, subject: object) -> bool:
        known = subject in self._said
        self._said.add(subject)
        return not known
