"""Copies: files whose whole content another file begins with, packed or not."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from ewabeam.errors import DataError
from ewabeam.state.records import Digest
from ewabeam_jobs.connectors.files.contents import HEAD_BYTES, TABLE_MARKS, Content, head_of
from ewabeam_jobs.formats.files import InputFile
from ewabeam_jobs.formats.names import are_named_alike, is_rotation, partition_of, source_order
from ewabeam_jobs.formats.options import ReadOptions

_LONGEST_PROBE = 1 << 18
# With no time in the rows, so few lines may well be equal by chance.
_CHANCE_LINES = 3


@dataclass(frozen=True)
class CopyRule:
    options: ReadOptions
    timed: bool
    counts_all: bool = False

    def allows(self, one: str, other: str, lines: int | None) -> bool:
        """Whether so many equal lines (None in a table) are the same rows under these paths."""
        if partition_of(one) != partition_of(other):
            return False
        if self.counts_all:
            return is_rotation(one, other) or is_rotation(other, one)
        by_chance = not self.timed and lines is not None and lines <= _CHANCE_LINES
        return not (by_chance or self.options.key_from_file) or are_named_alike(one, other)

    def copies_among(
        self, files: Sequence[InputFile], known_heads: Mapping[InputFile, bytes] | None = None
    ) -> dict[str, str]:
        """Each copy's path, with that of its original. Of equal files, that is the first."""
        kinds: dict[object, dict[InputFile, bytes]] = {}
        for file in files if len(files) > 1 else ():
            with suppress(DataError):  # it is named when it is read
                stem = os.path.basename(file.path).split(".")[0] * self.options.key_from_file
                head = (known_heads or {}).get(file) or head_of(file, self.options)
                size = file.size * head.startswith(TABLE_MARKS)  # a table does not grow
                kinds.setdefault((partition_of(file.path), stem, size), {})[file] = head
        copies: dict[str, str] = {}
        for heads in kinds.values():
            contents = list(self._contents(_beginning_alike(heads)))
            copies.update(self._probe(contents, [one.head for one in contents], 0, HEAD_BYTES))
        return copies

    def _contents(self, files: Iterable[InputFile]) -> Iterator[Content]:
        for file in files:
            with suppress(DataError):
                yield Content(file, self.options)

    def _probe(
        self, contents: list[Content], probes: list[bytes], start: int, size: int
    ) -> Iterator[tuple[str, str]]:
        """`contents` are equal up to `start`. Sorted, a text stands before those that it begins."""
        order = sorted(range(len(contents)), key=lambda n: (probes[n], -n))
        going_on: dict[bytes, list[Content]] = {}
        for content, probe in zip(contents, probes, strict=True):
            if len(probe) == size:
                going_on.setdefault(probe, []).append(content)
        for place, number in enumerate(order):
            if len(probe := probes[number]) < size:
                end = place + 1
                while end < len(order) and probes[order[end]].startswith(probe):
                    if found := self._original(contents[number], [contents[order[end]]]):
                        yield found
                        break
                    end += 1
        for alike in (alike for alike in going_on.values() if len(alike) > 1):
            with suppress(DataError):
                if size < _LONGEST_PROBE:
                    further = [content.read(start + size, 16 * size) for content in alike]
                    yield from self._probe(alike, further, start + size, 16 * size)
                else:
                    yield from self._compare_whole(alike)

    def _compare_whole(self, contents: list[Content]) -> Iterator[tuple[str, str]]:
        digests = [(content.extend(Digest()), content) for content in contents]
        originals: list[Content] = []
        for digest, content in sorted(digests, key=lambda pair: -pair[0].length):
            holders = (other for other in originals if other.starts_with(digest))
            if found := self._original(content, holders):
                yield found
            else:
                originals.append(content)

    def _original(self, copy: Content, holders: Iterable[Content]) -> tuple[str, str] | None:
        short = len(copy.head) < HEAD_BYTES and not copy.container.is_table
        lines = copy.head.count(b"\n") if short else None
        for holder in holders:
            if self.allows(copy.file.path, holder.file.path, lines):
                return copy.file.path, holder.file.path
        return None


def likely_originals_first(files: Iterable[InputFile]) -> list[InputFile]:
    return sorted(files, key=lambda file: originality(file.path))


def originality(path: str) -> tuple[int, tuple[str, int, str]]:
    """An original sorts first, and decides the place among ties. A copy's name is mostly longer.

    A rotation counts by its log's name, so that it goes before a backup.
    """
    order = source_order(path)
    return len(os.path.basename(order[0])), order


def _beginning_alike(heads: dict[InputFile, bytes]) -> list[InputFile]:
    """The files whose head begins another's, or begins with one."""
    alike: set[InputFile] = set()
    shortest = None
    for file in sorted(filter(heads.get, heads), key=heads.__getitem__):
        if shortest and heads[file].startswith(heads[shortest]):
            alike |= {file, shortest}
        else:
            shortest = file
    return [file for file in heads if file in alike]
