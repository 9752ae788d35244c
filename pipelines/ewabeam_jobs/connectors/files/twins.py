"""Copies among watched files. Each byte of a content is folded from the first file to hold it."""

import os
import re
from collections import ChainMap
from contextlib import suppress
from functools import cached_property

from ewabeam.errors import DataError
from ewabeam.state.records import Digest, ReadFile
from ewabeam_jobs.connectors.files.contents import HEAD_BYTES, Content, Heads
from ewabeam_jobs.connectors.files.copies import CopyRule, likely_originals_first
from ewabeam_jobs.formats.files import InputFile
from ewabeam_jobs.formats.names import absolute


class Twins:
    """Twins began alike. Either may grow, so at each append they are compared again."""

    def __init__(self, files: ChainMap[int, ReadFile], heads: Heads, rule: CopyRule) -> None:
        self._files, self._heads, self._rule = files, heads, rule
        self._originals: dict[str, str] = {}
        self._numbers: dict[str, int] = {}  # of the files that may be originals, by path

    def originals_first(self, fresh: list[Content], strays: set[int]) -> list[InputFile]:
        """Looks for copies among the new files, and for known files that hold all of one."""
        numbers = {number for content in fresh for number in self._heads.of(content)}
        # A short file has no whole head to look a longer one up by.
        if stems := {_stem(one.file.path) for one in fresh if len(one.head) < HEAD_BYTES}:
            numbers |= {n for n, file in self._files.items() if _stem(file.path) in stems}
        known = {n: self._files[n] for n in sorted(numbers - strays)}
        self._numbers |= {file.path: number for number, file in known.items()}
        files = [InputFile(file.path, file.stamp.size) for file in known.values()]
        heads = {content.file: content.head for content in fresh}
        self._originals = self._rule.copies_among([*files, *likely_originals_first(heads)], heads)
        return sorted(heads, key=lambda file: self._depth(file.path))

    def linked(self, new: ReadFile, content: Content) -> ReadFile:
        """`new` with its twin: a file that holds all of it, or one that it begins with."""
        holder = self._originals.get(content.file.path)
        candidates = [self._numbers.get(absolute(holder), 0)] if holder else []
        known = {n: self._files[n] for n in self._heads.of(content)}
        own = content.digests(file.digest.length for file in known.values())
        for number, file in sorted(known.items(), key=lambda item: -item[1].digest.length):
            lines = None if content.container.is_table else file.digest.lines
            if own[file.digest.length] == file.digest and self._rule.allows(
                new.path, file.path, lines
            ):
                candidates.append(number)
        for number in filter(None, candidates):
            twin = self._files[number].twin or number
            if _is_only_a_header(content.head[: self._files[number].digest.length]):
                continue
            # A file that is put back as it once was must replace what came between.
            if (self._files[twin].first_edition or twin) != new.first_edition:
                return new._replace(twin=twin)
        return new

    def add(self, number: int, file: ReadFile) -> None:
        self._numbers[file.path] = number
        if file.twin:
            self._groups.setdefault(file.twin, {file.twin}).add(number)

    def group(self, number: int, file: ReadFile) -> set[int]:
        return {number, file.twin or number, *self._groups.get(file.twin or number, ())}

    def holders(self, number: int) -> list[int]:
        """The present files that hold all that was read of this one, itself among them."""
        file = self._files[number]
        group = {n: self._files[n] for n in self.group(number, file)}
        return [n for n, twin in group.items() if twin.present and twin.digest == file.digest]

    def covered(
        self, number: int, file: ReadFile, content: Content, start: Digest
    ) -> tuple[Digest, str]:
        """How far the content has been read under another name, and that name."""
        twins = [self._files[n] for n in self.group(number, file) - {number}]
        for twin in sorted(twins, key=lambda twin: -twin.digest.length):
            if twin.digest.length <= start.length:
                break
            if twin.digest.length <= file.digest.length:
                if content.extend(start, twin.digest.length) == twin.digest:
                    return twin.digest, twin.path
            elif twin.present and self._holds(twin, file.digest):
                return file.digest, twin.path
        return start, ""

    def _holds(self, twin: ReadFile, digest: Digest) -> bool:
        """Its name may have passed to other content meanwhile, even to the file that asks."""
        with suppress(DataError):
            content = Content(InputFile(twin.path, twin.stamp.size), self._rule.options)
            return content.starts_with(twin.digest, ends_only=True) and content.starts_with(digest)
        return False

    @cached_property
    def _groups(self) -> dict[int, set[int]]:
        groups: dict[int, set[int]] = {}
        for files in self._files.maps:
            for number, file in files.items():
                if file.twin:
                    groups.setdefault(file.twin, {file.twin}).add(number)
        return groups

    def _depth(self, path: str) -> int:
        depth = 0
        while (path := self._originals.get(path, "")) and depth <= len(self._originals):
            depth += 1
        return depth


def _is_only_a_header(text: bytes) -> bool:
    """All of a log's files begin with it, and it makes no twins of them."""
    return re.fullmatch(rb"[^\d\n]*\n?", text) is not None


def _stem(path: str) -> str:
    return os.path.basename(path).partition(".")[0]
