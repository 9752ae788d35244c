import apache_beam as beam
import pytest
from apache_beam.coders.coder_impl import TimerCoderImpl
from apache_beam.runners.worker.bundle_processor import OutputTimer
from apache_beam.runners.worker.data_plane import ClosableOutputStream
from apache_beam.transforms.timeutil import TimeDomain
from apache_beam.utils.timestamp import Timestamp
from apache_beam.utils.windowed_value import PANE_INFO_UNKNOWN

from ewabeam import EwabeamError
from ewabeam.beam.compat import set_holding

CODER = TimerCoderImpl(
    beam.coders.VarIntCoder().get_impl(), beam.coders.coders.GlobalWindowCoder().get_impl()
)


def beams_timer(stream):
    window, domain = beam.window.GlobalWindow(), TimeDomain.WATERMARK
    return OutputTimer(0, window, Timestamp(7), PANE_INFO_UNKNOWN, domain, "t", CODER, stream)


def test_the_runner_is_sent_the_hold():
    stream = ClosableOutputStream()
    set_holding(beams_timer(stream), Timestamp(9), Timestamp(2))
    [sent] = CODER.decode_all(stream.get())
    assert (sent.fire_timestamp, sent.hold_timestamp) == (9, 2)


@pytest.mark.parametrize("field", ["_time_domain", "_input_timestamp"])
def test_a_beam_with_other_timers_is_refused(field):
    timer = beams_timer(ClosableOutputStream())
    vars(timer)["renamed"] = vars(timer).pop(field)
    with pytest.raises(EwabeamError, match="cannot hold the watermark"):
        set_holding(timer, Timestamp(9), Timestamp(2))
