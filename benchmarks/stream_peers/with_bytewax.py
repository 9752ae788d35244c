"""python with_bytewax.py STATE_FOLDER (- | BROKER TOPIC)"""

import sys
from datetime import timedelta
from pathlib import Path

import averages
import bytewax.operators as op
import orjson
from bytewax.connectors.kafka import KafkaSource
from bytewax.dataflow import Dataflow
from bytewax.inputs import DynamicSource, StatelessSourcePartition
from bytewax.outputs import DynamicSink, StatelessSinkPartition
from bytewax.recovery import RecoveryConfig, init_db_dir
from bytewax.testing import run_main


class Lines(StatelessSourcePartition):
    def next_batch(self):
        if lines := sys.stdin.buffer.readlines(1 << 16):
            return lines
        raise StopIteration


class Stdin(DynamicSource):
    def build(self, *_):
        return Lines()


class Printer(StatelessSinkPartition):
    def write_batch(self, items):
        averages.write(row for _, row in items)


class Stdout(DynamicSink):
    def build(self, *_):
        return Printer()


def keyed(payloads):
    return [(row["sensor"], row) for row in map(orjson.loads, payloads)]


def main(state, broker, topic=None):
    flow = Dataflow("averages")
    if topic is None:
        rows = op.flat_map_batch("parse", op.input("in", flow, Stdin()), keyed)
    else:
        source = KafkaSource([broker], [topic], add_config={"fetch.queue.backoff.ms": "10"})
        messages = op.input("in", flow, source)
        rows = op.flat_map_batch("parse", messages, lambda batch: keyed(m.value for m in batch))
    op.output("out", op.stateful_map("fold", rows, averages.step), Stdout())
    Path(state).mkdir()
    init_db_dir(Path(state), 1)
    run_main(flow, epoch_interval=timedelta(seconds=5), recovery_config=RecoveryConfig(Path(state)))


if __name__ == "__main__":
    main(*sys.argv[1:])
