"""What is new in the input: new files, appended rows and new editions, through renames."""

import os
import time
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Protocol

from ewabeam.errors import DataError
from ewabeam.state.records import Digest, ReadFile, Stamp
from ewabeam_jobs.connectors.files.contents import Content, Heads, ends_a_line, stamp_of
from ewabeam_jobs.connectors.files.copies import CopyRule, originality
from ewabeam_jobs.connectors.files.twins import Twins
from ewabeam_jobs.formats.blocks import Position
from ewabeam_jobs.formats.files import InputFile, file_key, find_files
from ewabeam_jobs.formats.names import (
    absolute,
    are_named_alike,
    is_backup,
    is_rotation,
    partition_of,
    source_order,
)
from ewabeam_jobs.formats.options import ReadOptions
from ewabeam_jobs.formats.pieces import Stretch
from ewabeam_jobs.reading.pieces import text_end

# A longer text is compared in full once in a run, and after each append only at its ends.
_ALWAYS_COMPARED_BYTES = 4 << 20


class Judge(Protocol):
    """What only the rows can tell."""

    merges: bool  # rows that were taken in can be replaced by their later selves

    def is_new(self, stretch: Stretch) -> bool | None:
        """Whether none of its rows can have been taken in before; None if it has no rows."""

    def lacks_header(self, stretch: Stretch) -> bool: ...


class HalfLine(NamedTuple):
    """What was taken of a line that has gone on since, and the files that may have given it."""

    stretch: Stretch
    files: set[int]


@dataclass
class Findings:
    stretches: list[Stretch] = field(default_factory=list)
    numbers: dict[str, int] = field(default_factory=dict)
    """Each stretch's place in `updates`, by path."""
    updates: dict[int, ReadFile] = field(default_factory=dict)
    """Changes to `FolderWatch.known`, for when the stretches are committed."""
    copies: dict[Stretch, str] = field(default_factory=dict)
    """What is not to be folded, with the path of the file that gave the same rows."""
    copied_rows: int = 0
    half_lines: list[HalfLine] = field(default_factory=list)
    unfinished: list[str] = field(default_factory=list)


@dataclass
class FolderWatch:
    inputs: Sequence[str]
    options: ReadOptions
    settle: int
    """Nanoseconds after which an unfinished file is taken as it is."""
    known: dict[int, ReadFile] = field(default_factory=dict)
    """The position: every file read so far, also those that are gone."""
    ignored: tuple[str, ...] = ()
    """Real paths of the job's own files and folders."""
    timed: bool = True
    counts_copies: bool = False
    is_patient: bool = False
    """It looks again soon, so a file that seems half written out may as well wait."""
    problems: dict[str, tuple[Stamp, str]] = field(default_factory=dict)
    """The files that are passed over until they change, and why."""
    _compared: dict[int, int] = field(default_factory=dict)

    def poll(self, judge: Judge) -> Findings:
        return _Look(self, judge).run()

    def listing(self) -> Iterator[tuple[InputFile, Stamp]]:
        real_folders: dict[str, str] = {}
        for file in find_files(self.inputs, needed=False):
            folder, name = os.path.split(file.path)
            if folder not in real_folders:
                real_folders[folder] = os.path.realpath(folder)
            if f"{real_folders[folder]}{os.sep}{name}{os.sep}".startswith(self.ignored):
                continue
            try:
                stamp = stamp_of(file)
            except FileNotFoundError:
                continue
            yield InputFile(file.path, stamp.size), stamp

    def still_holds(self, content: Content, number: int, stamp: Stamp) -> bool:
        digest = self.known[number].digest
        ends_only = digest.length > _ALWAYS_COMPARED_BYTES
        holds = content.starts_with(digest, ends_only and self._compared.get(number) == stamp.inode)
        if holds and ends_only:
            self._compared[number] = stamp.inode
        return holds


class _Look:
    def __init__(self, watch: FolderWatch, judge: Judge) -> None:
        self._watch, self._judge = watch, judge
        self._found = Findings()
        self._files = ChainMap(self._found.updates, watch.known)
        self._next_number = max(watch.known, default=0) + 1
        self._at = {file.path: number for number, file in watch.known.items() if file.present}
        # Known files whose content is not, or no longer, under their name.
        self._strays = set(watch.known)
        self._heads = Heads(watch.known)
        self._contents: dict[InputFile, Content] = {}
        rule = CopyRule(watch.options, watch.timed, watch.counts_copies)
        self._twins = Twins(self._files, self._heads, rule)

    def run(self) -> Findings:
        watch = self._watch
        listing = {absolute(file.path): (file, stamp) for file, stamp in watch.listing()}
        watch.problems = {
            path: problem
            for path, problem in watch.problems.items()
            if path in listing and listing[path][1] == problem[0]
        }
        touched = [path for path in listing if not self._is_untouched(path, listing[path][1])]
        # An original comes before its copies, so that it is the one whose rows are folded.
        touched.sort(key=lambda path: (self._at.get(path, 0), originality(path)))
        unknown = [listing[path] for path in touched if not self._try(self._follow, *listing[path])]
        # Renamed files come first: a new file under an old name may be waiting for that name.
        fresh = dict(item for item in unknown if not self._try(self._recognise, *item))
        continued = len(self._found.stretches)
        for file in self._twins.originals_first([self._contents[f] for f in fresh], self._strays):
            self._try(self._begin, file, fresh[file])
        taken = {file.path for file in self._found.updates.values() if file.present}
        for number in self._strays:
            stray = watch.known[number]
            if stray.present and (stray.path not in listing or stray.path in taken):
                self._found.updates[number] = stray._replace(present=False)
        # With no time, what older files still held must come before the files that followed them.
        older = {s.file for s in self._found.stretches[: 0 if watch.timed else continued]}
        self._found.stretches.sort(
            key=lambda s: (s.file not in older, source_order(absolute(s.file.path)))
        )
        return self._found

    def _try(self, step: Callable[[Content, Stamp], bool], file: InputFile, stamp: Stamp) -> bool:
        try:
            if file not in self._contents:
                self._contents[file] = Content(file, self._watch.options)
            return step(self._contents[file], stamp)
        except DataError as error:
            # Whole lines do not get better as a log grows, but a packed file or a table may.
            content = self._contents.get(file)
            is_log = content and content.container.is_plain and b"\n" in content.head
            if is_log or self._has_rested(stamp):
                self._watch.problems[absolute(file.path)] = stamp, str(error)
            else:
                self._found.unfinished.append(file.path)
            return True

    def _is_untouched(self, path: str, stamp: Stamp) -> bool:
        number = self._at.get(path, 0)
        known = self._watch.known.get(number)
        if known and known.whole and known.stamp == stamp:
            self._strays.remove(number)
            return True
        return path in self._watch.problems

    def _follow(self, content: Content, stamp: Stamp) -> bool:
        """Takes what was appended to a known file."""
        number = self._at.get(absolute(content.file.path))
        if number is None or not self._watch.still_holds(content, number, stamp):
            return False
        if self._is_a_longer_rotation(content, self._watch.known[number]):
            return False
        self._strays.remove(number)
        return self._take(content, stamp, self._watch.known[number], number)

    def _is_a_longer_rotation(self, content: Content, file: ReadFile) -> bool:
        """A rotation that held only the header seems to grow when the next one takes its name."""
        is_rotated = source_order(file.path)[0] != file.path
        others = (self._watch.known[n] for n in (self._heads.of(content) if is_rotated else ()))
        return any(
            other.digest.length > file.digest.length
            and is_rotation(file.path, other.path)
            and content.starts_with(other.digest)
            for other in others
        )

    def _recognise(self, content: Content, stamp: Stamp) -> bool:
        """Takes the rest of a known file that has a new name."""
        known, path = self._watch.known, absolute(content.file.path)
        numbers = [n for n in self._heads.of(content) if self._may_be(n, path, stamp)]
        own = content.digests(known[number].digest.length for number in numbers)
        numbers.sort(key=lambda n: (n not in self._strays, -known[n].digest.length))
        same = [n for n in numbers if own[known[n].digest.length] == known[n].digest]
        # Copied and then emptied: we may have read rows that came too late for the copy.
        longer = [
            number
            for number in numbers
            if own[known[number].digest.length].length < known[number].digest.length
            and known[number].present
            and is_rotation(path, known[number].path)
        ]
        for number in (*same, *longer):
            file = known[number]._replace(digest=own[known[number].digest.length])
            if number in self._strays:
                self._strays.remove(number)
                return self._take(content, stamp, file, number)
            if is_rotation(path, self._files[number].path) and not self._has_rested(stamp):
                return True  # the original is about to be emptied
        return False

    def _may_be(self, number: int, path: str, stamp: Stamp) -> bool:
        """With no time, or with the key in the name, equal content can well be other readings."""
        known, by_name = self._watch.known[number], self._watch.options.key_from_file
        if partition_of(path) != partition_of(known.path):
            return False
        if number in self._superseded and not is_rotation(path, known.path):
            return False
        if self._watch.timed and (not by_name or file_key(path) == file_key(known.path)):
            return True
        untouched_or_grown = stamp.modified == known.stamp.modified or stamp.size > known.stamp.size
        moved = stamp.inode == known.stamp.inode != 0 and untouched_or_grown
        return moved or (path != known.path and are_named_alike(path, known.path))

    @cached_property
    def _superseded(self) -> set[int]:
        known = self._watch.known
        latest = {known[number].first_edition: number for number in sorted(known)}
        return {n for n, file in known.items() if latest.get(file.first_edition or n, n) != n}

    def _begin(self, content: Content, stamp: Stamp) -> bool:
        path = absolute(content.file.path)
        new, rested = ReadFile(path, Digest(), stamp), self._has_rested(stamp)
        if replaced := self._replaced_by(path):
            old, digest = self._watch.known[replaced], self._readable(content, rested, Digest())
            stretch = Stretch(content.file, None, digest.length)
            # While it is shorter, it may be on its way to being written out again.
            is_partial = digest.length < old.digest.length and not rested
            if not digest.length:
                return True
            if self._judge.lacks_header(stretch):
                pass  # the log goes on where it was emptied
            elif self._watch.timed and self._judge.merges:
                if is_partial and self._watch.is_patient and content.has_head_of(old.digest):
                    return True
                new = new._replace(first_edition=old.first_edition or replaced)
            elif not (verdict := self._judge.is_new(stretch)):
                if verdict is False and not (is_partial and self._watch.is_patient):
                    self._watch.problems[path] = stamp, _changed(content.file.path)
                return True
        return self._take(content, stamp, self._twins.linked(new, content))

    def _replaced_by(self, path: str) -> int | None:
        """The file that this one was written over. One that was rotated away is not replaced."""
        number = self._at.get(path)
        if number is None:
            return self._gone_from.get(path) if self._watch.timed else None
        heirs = [self._files[n] for n in self._twins.holders(number) if n not in self._strays]
        if any(not (self._watch.timed and is_backup(heir.path, path)) for heir in heirs):
            return None
        return number

    @cached_property
    def _gone_from(self) -> dict[str, int]:
        """A file may be away for a while, as when it is fetched again."""
        return {self._files[number].path: number for number in sorted(self._strays)}

    def _take(self, content: Content, stamp: Stamp, before: ReadFile, number: int = 0) -> bool:
        file, found, start = content.file, self._found, before.digest
        # Where half a line could not be taken back, a log's last line waits until it is rotated.
        is_log = start.length and before.path == absolute(file.path) and content.container.is_plain
        rested = self._has_rested(stamp) and not (is_log and not self._judge.merges)
        end = self._readable(content, rested, start)
        if not (number or end.length):
            return True
        if not number:
            number, self._next_number = self._next_number, self._next_number + 1
        is_table = content.container.is_table
        whole = rested or (content.container.is_plain and end.length == file.size)
        if not whole and self._has_rested(stamp):
            found.unfinished.append(file.path)
        read = before._replace(
            path=absolute(file.path), digest=end, stamp=stamp, whole=whole or is_table, present=True
        )
        if end.length > start.length:
            covered, original = self._twins.covered(number, read, content, start)
            if covered.length > start.length:
                at = Position(start.length, start.lines)
                found.copies[Stretch(file, at, covered.length)] = original
            if end.length > covered.length:
                givers = self._twins.group(number, read)
                at = self._resumed(content, covered, givers)
                found.stretches.append(Stretch(file, at, end.length))
                found.numbers[file.path] = number
        if read != self._watch.known.get(number):
            found.updates[number] = read
            self._twins.add(number, read)
        return True

    def _resumed(self, content: Content, start: Digest, givers: set[int]) -> Position:
        """A buffered log rests in mid-line. When that line goes on, it is read again, whole."""
        position = Position(start.length, start.lines)
        if ends_a_line(start) or content.read(start.length, 1) in b"\r\n":
            return position
        line = content.last_line(start)
        for place, other in enumerate(stretches := self._found.stretches):
            if other.end == start.length and self._found.numbers[other.file.path] in givers:
                stretches[place] = other._replace(end=line.offset)  # a copy was about to give it
                return line
        half = Stretch(content.file, line, start.length)
        if self._judge.merges:
            self._found.half_lines.append(HalfLine(half, givers))
        elif self._judge.is_new(half) is not None:
            return position
        return line

    def _readable(self, content: Content, rested: bool, start: Digest) -> Digest:
        """The content as far as it is whole, or all of it once the file has rested."""
        if content.container.is_table:
            content.check_footer(rested)
        elif not rested and content.container.is_plain:
            position = Position(start.length, start.lines)
            return content.extend(start, text_end(content.file, self._watch.options, position)[0])
        end = content.extend(start)
        return end if rested or content.container.is_table or ends_a_line(end) else start

    def _has_rested(self, stamp: Stamp) -> bool:
        return abs(time.time_ns() - stamp.modified) >= self._watch.settle


def _changed(path: str) -> str:
    return (
        f"{path} has changed in the part that was read before, and this job cannot tell which "
        "of its rows are new: move it away, and give only the new rows, under another name"
    )
