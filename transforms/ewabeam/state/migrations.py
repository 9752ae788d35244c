"""The steps from each format of the state to the next.

They run when a state is opened for writing, and are saved with its next commit. A reader runs none.
"""

import os

from ewabeam.state.notes import Notes
from ewabeam.state.records import FILES, FLINK, KAFKA, ORIGINS, KafkaPosition


def _from_1(notes: Notes) -> None:
    _number_origins(notes)
    _type_flink_starts(notes)


def _number_origins(notes: Notes) -> None:
    """An origin knew its file only by the name as it was typed."""
    files = sorted((int(number), file) for number, file in notes.all(FILES).items())
    numbers = {file.path: number for number, file in files}
    for name, origin in notes.all(ORIGINS).items():
        if number := numbers.get(origin.source) or numbers.get(os.path.abspath(origin.source)):
            notes.put(ORIGINS[name], origin._replace(file=number))


def _type_flink_starts(notes: Notes) -> None:
    """A stream on Flink kept its first offsets in a form of its own."""
    stream = notes.read(FLINK.topic, FLINK.name).get(FLINK.name, {})
    if "starts" in stream:
        topic = stream["source"].removeprefix("the topic ")
        notes.put(KAFKA[topic], KafkaPosition(stream["cluster"], dict(stream["starts"])))


STEPS = (_from_1,)
VERSION = len(STEPS) + 1
