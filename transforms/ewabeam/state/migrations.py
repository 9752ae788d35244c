"""The steps from each format of the state to the next.

They run when a state is opened for writing, and are saved with its next commit. A reader runs none.
"""

from ewabeam.state.notes import Notes
from ewabeam.state.records import FLINK, KAFKA, KafkaPosition


def _from_1(notes: Notes) -> None:
    """A stream on Flink kept its first offsets in a form of its own."""
    stream = notes.read(FLINK.topic, FLINK.name).get(FLINK.name, {})
    if "starts" in stream:
        topic = stream["source"].removeprefix("the topic ")
        notes.put(KAFKA[topic], KafkaPosition(stream["cluster"], dict(stream["starts"])))


STEPS = (_from_1,)
VERSION = len(STEPS) + 1
