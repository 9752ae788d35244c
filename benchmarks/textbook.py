"""The stateful DoFn that a Beam user would write: one row at a time, in event-time order."""

from operator import itemgetter

import apache_beam as beam
from apache_beam.transforms import userstate
from apache_beam.utils.timestamp import Timestamp

BETA = 0.9
# For (micros, reading). A little faster than pickle, and much faster than a TimestampCoder.
ROW_CODER = beam.coders.TupleCoder([beam.coders.VarIntCoder(), beam.coders.FloatCoder()])


class TextbookFn(beam.DoFn):
    """(key, reading) to (key, (ewa, mean, count)). Rows wait in a bag until the window's end."""

    ROWS = userstate.BagStateSpec("rows", ROW_CODER)
    SUMS = userstate.ReadModifyWriteStateSpec("sums", beam.coders.FastPrimitivesCoder())
    END = userstate.TimerSpec("end", beam.TimeDomain.WATERMARK)
    ROWS_PARAM, SUMS_PARAM = beam.DoFn.StateParam(ROWS), beam.DoFn.StateParam(SUMS)
    END_PARAM = beam.DoFn.TimerParam(END)

    def process(
        self,
        pair,
        time=beam.DoFn.TimestampParam,
        window=beam.DoFn.WindowParam,
        rows=ROWS_PARAM,
        end=END_PARAM,
    ):
        rows.add((time.micros, pair[1]))
        end.set(window.max_timestamp())

    @userstate.on_timer(END)
    def fold(self, key=beam.DoFn.KeyParam, rows=ROWS_PARAM, sums=SUMS_PARAM):
        v, mean, t = sums.read() or (0.0, 0.0, 0)
        for micros, x in sorted(rows.read(), key=itemgetter(0)):
            v, t = BETA * v + (1 - BETA) * x, t + 1
            mean += (x - mean) / t
            result = key, (v / (1 - BETA**t), mean, t)
            yield beam.window.TimestampedValue(result, Timestamp(0, micros))
        rows.clear()
        sums.write((v, mean, t))
