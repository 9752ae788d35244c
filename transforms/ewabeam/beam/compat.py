"""What Beam lacks: a timer that holds the watermark, and an in-process runner that waits."""

from typing import Any

import apache_beam as beam
from apache_beam.io import iobase
from apache_beam.pipeline import PipelineVisitor
from apache_beam.runners.common import DoFnSignature
from apache_beam.runners.direct.direct_runner import BundleBasedDirectRunner, SwitchingDirectRunner
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.runners.worker.bundle_processor import OutputTimer
from apache_beam.transforms.timeutil import TimeDomain
from apache_beam.utils.timestamp import Timestamp

from ewabeam.errors import EwabeamError


def set_holding(timer: Any, fire: Timestamp, hold: Timestamp, tag: str = "") -> None:
    """Set an event-time timer that keeps the output watermark at `hold` until it has fired.

    Runners honour such a hold, but Python's `set` only ever sends one that differs from the firing
    time for a processing-time timer. The domain decides nothing else here, so it is borrowed.
    """
    if isinstance(timer, OutputTimer):
        if not {"_time_domain", "_input_timestamp"} <= vars(timer).keys():
            raise EwabeamError(
                f"the timers of apache-beam {beam.__version__} cannot hold the watermark for "
                "ewabeam's results: install the release that ewabeam requires"
            )
        timer._time_domain, timer._input_timestamp = TimeDomain.REAL_TIME, min(hold, fire)
    timer.set(fire, dynamic_timer_tag=tag)


def is_in_process(pipeline: beam.Pipeline) -> bool:
    """Whether one worker holds all the state, in memory. This decides speed, and no result."""
    return isinstance(
        pipeline.runner, FnApiRunner | SwitchingDirectRunner | BundleBasedDirectRunner
    )


def needs_own_stage(pipeline: beam.Pipeline) -> bool:
    """Whether FnApiRunner would fire the fold's timers wrongly, unless a shuffle came first.

    It mixes up the timers of the steps that it fuses, and ends a window at each pause of a source.
    """
    if not isinstance(pipeline.runner, FnApiRunner | SwitchingDirectRunner):
        return False
    pipeline.visit(search := _PausingSteps())
    return search.found


class _PausingSteps(PipelineVisitor):
    found = False

    def visit_transform(self, applied: Any) -> None:
        dofn = getattr(applied.transform, "dofn", None)
        if dofn and type(dofn).__module__ != iobase.__name__:  # Beam's files are read in one go
            signature = DoFnSignature(dofn)
            self.found |= signature.has_timers() or signature.is_splittable_dofn()
