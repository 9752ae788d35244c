"""What a job remembers beside its keys' records: typed values, each under a fixed name."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeAlias, TypeVar

from ewabeam.errors import StateError
from ewabeam.state.codec import from_stored, to_stored

T = TypeVar("T")


@dataclass(frozen=True)
class Note(Generic[T]):
    name: str
    kind: type[T] = field(compare=False)
    topic: str = ""


@dataclass(frozen=True)
class Topic(Generic[T]):
    """Many notes of one kind, such as one for each file."""

    name: str
    kind: type[T] = field(compare=False)

    def __getitem__(self, name: str | int) -> Note[T]:
        return Note(str(name), self.kind, self.name)


Changes: TypeAlias = dict[Note[Any], Any]  # None removes a note
Saved: TypeAlias = dict[str, dict[str, Any]]  # by topic and name, as JSON holds them


class Notes:
    """Notes in memory, as a runner's checkpoint holds them. `Store` keeps them on disk.

    `folder` is for the files that go with them. `shard` numbers the writers that share an output.
    """

    def __init__(self, folder: Path, saved: Saved, shard: int | None = None) -> None:
        self.folder, self.saved, self.shard = folder, saved, shard

    def get(self, note: Note[T]) -> T | None:
        value: T | None = from_stored(note.kind, self.read(note.topic, note.name).get(note.name))
        return value

    def all(self, topic: Topic[T]) -> dict[str, T]:
        return {name: from_stored(topic.kind, x) for name, x in self.read(topic.name).items()}

    def without(self, topic: Topic[Any]) -> Changes:
        """The changes that remove a topic's notes."""
        return {topic[name]: None for name in self.read(topic.name)}

    def put(self, note: Note[T], value: T | None) -> None:
        self._write(note, value if isinstance(value, bytes) else to_stored(value))

    def update(self, changes: Changes) -> None:
        for note, value in changes.items():
            self.put(note, value)

    def read(self, topic: str, name: str | None = None) -> dict[str, Any]:
        """A topic's notes as they are saved; given `name`, perhaps that one alone."""
        return self.saved.get(topic, {})

    def _write(self, note: Note[Any], value: Any) -> None:
        self.saved.setdefault(note.topic, {})[note.name] = value
        if value is None:
            del self.saved[note.topic][note.name]

    def damaged(self, cause: object) -> StateError:
        return StateError(
            f"the state in {self.folder} is damaged ({cause}): restore it from a copy, "
            "or start again with a new state and a new output"
        )


def made_otherwise(folder: Path, differences: Iterable[str], or_else: str = "") -> StateError:
    return StateError(
        f"the state in {folder} was made with other options ({'; '.join(differences)}): "
        f"use the same options, {or_else}or a new state"
    )
