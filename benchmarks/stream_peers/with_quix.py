"""python with_quix.py STATE_FOLDER BROKER TOPIC

Quix Streams reads only Kafka: any other source is first copied into a topic.
"""

import sys
import uuid

import averages
from quixstreams import Application
from quixstreams.sinks import BatchingSink


class Stdout(BatchingSink):
    def write(self, batch):
        averages.write(item.value for item in batch)


def fold(row, state):
    record, row = averages.step(state.get("record"), row)
    state.set("record", record)
    return row


def main(state, broker, topic):
    app = Application(
        broker,
        consumer_group=uuid.uuid4().hex,
        auto_offset_reset="earliest",
        state_dir=state,
        commit_interval=1.0,
        consumer_extra_config={"fetch.queue.backoff.ms": 10},
        loglevel="ERROR",
    )
    app.dataframe(app.topic(topic)).apply(fold, stateful=True).sink(Stdout())
    app.run()


if __name__ == "__main__":
    main(*sys.argv[1:])
