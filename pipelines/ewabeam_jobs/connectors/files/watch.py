"""What is new in the input: new files and appended rows, through renames and rotation."""

import os
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from ewabeam.errors import DataError
from ewabeam.state.records import Digest, ReadFile, Stamp
from ewabeam_jobs.connectors.files.contents import HEAD_BYTES, Content, stamp_of
from ewabeam_jobs.formats.blocks import Position
from ewabeam_jobs.formats.files import InputFile, file_key, find_files, is_url
from ewabeam_jobs.formats.options import ReadOptions
from ewabeam_jobs.reading.pieces import Stretch, text_end

# A longer text is compared in full once in a run, and after each append only at its ends.
_ALWAYS_COMPARED_BYTES = 4 << 20


@dataclass
class Findings:
    stretches: list[Stretch] = field(default_factory=list)
    numbers: dict[str, int] = field(default_factory=dict)
    """Each stretch's place in `updates`, by path."""
    updates: dict[int, ReadFile] = field(default_factory=dict)
    """Changes to `FolderWatch.known`, for when the stretches are committed."""


def absolute(path: str) -> str:
    return path if is_url(path) else os.path.abspath(path)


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
    problems: dict[str, tuple[Stamp, str]] = field(default_factory=dict)
    """The files that are passed over until they change, and why."""
    _compared: dict[int, int] = field(default_factory=dict)

    def poll(self, is_new: Callable[[Stretch], bool | None] = lambda _: False) -> Findings:
        """`is_new` judges a stretch that may have been read before: None if it has no rows."""
        return _Look(self, is_new).run()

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
    def __init__(self, watch: FolderWatch, is_new: Callable[[Stretch], bool | None]) -> None:
        self._watch, self._is_new = watch, is_new
        self._found = Findings()
        self._next_number = max(watch.known, default=0) + 1
        self._at = {file.path: number for number, file in watch.known.items() if file.present}
        # Known files whose content is not, or no longer, under their name.
        self._strays = set(watch.known)
        self._by_head: dict[int, dict[int, list[int]]] | None = None

    def run(self) -> Findings:
        watch = self._watch
        listing = {absolute(file.path): (file, stamp) for file, stamp in watch.listing()}
        watch.problems = {
            path: problem
            for path, problem in watch.problems.items()
            if path in listing and listing[path][1] == problem[0]
        }
        touched = [item for path, item in listing.items() if not self._is_untouched(path, item[1])]
        unknown = [item for item in touched if not self._try(self._follow, *item)]
        # Renamed files come first: a new file under an old name may be waiting for that name.
        fresh = [item for item in unknown if not self._try(self._recognise, *item)]
        continued = len(self._found.stretches)
        for item in fresh:
            self._try(self._begin, *item)
        taken = {file.path for file in self._found.updates.values() if file.present}
        for number in self._strays:
            file = watch.known[number]
            if file.present and (file.path not in listing or file.path in taken):
                self._found.updates[number] = file._replace(present=False)
        # With no time, what older files still held must come before the files that followed them.
        stretches, start = self._found.stretches, 0 if watch.timed else continued
        stretches[start:] = sorted(stretches[start:], key=lambda stretch: stretch.file.path)
        return self._found

    def _try(self, step: Callable[[InputFile, Stamp], bool], file: InputFile, stamp: Stamp) -> bool:
        try:
            return step(file, stamp)
        except DataError as error:
            if self._has_rested(stamp):
                self._watch.problems[absolute(file.path)] = stamp, str(error)
            return True

    def _is_untouched(self, path: str, stamp: Stamp) -> bool:
        number = self._at.get(path, 0)
        known = self._watch.known.get(number)
        if known and known.whole and known.stamp == stamp:
            self._strays.remove(number)
            return True
        return path in self._watch.problems

    def _follow(self, file: InputFile, stamp: Stamp) -> bool:
        """Takes what was appended to a known file."""
        if (number := self._at.get(absolute(file.path))) is None:
            return False
        content = Content(file, self._watch.options)
        if not self._watch.still_holds(content, number, stamp):
            return False
        self._strays.remove(number)
        return self._take(content, stamp, self._watch.known[number].digest, number)

    def _recognise(self, file: InputFile, stamp: Stamp) -> bool:
        """Takes the rest of a known file that has a new name."""
        if not self._watch.known:
            return False
        content = Content(file, self._watch.options)
        own: dict[int, Digest] = {}
        for number in self._with_head_of(content):
            known = self._watch.known[number]
            if number not in self._strays and not self._may_be_fresh_copy(number, content, stamp):
                continue
            if not self._may_be(known, file, stamp):
                continue
            if (length := known.digest.length) not in own:
                own[length] = content.extend(Digest(), length)
            # Copied and then emptied: we may have read rows that came too late for the copy.
            short_copy = own[length].length < length and _is_rotated(file.path, known.path)
            if own[length] == known.digest or (short_copy and known.present):
                # A fresh copy of a live file waits: the original may be about to go.
                if number in self._strays:
                    self._strays.remove(number)
                    self._take(content, stamp, own[length], number)
                return True
        return False

    def _may_be_fresh_copy(self, number: int, content: Content, stamp: Stamp) -> bool:
        """Not once it has outgrown a file at rest, such as one that holds only the header."""
        if self._has_rested(stamp):
            return False
        original = self._found.updates.get(number, self._watch.known[number])
        if not (original.whole and self._has_rested(original.stamp)):
            return True
        return content.extend(Digest(), original.digest.length + 1).length <= original.digest.length

    def _begin(self, file: InputFile, stamp: Stamp) -> bool:
        content = Content(file, self._watch.options)
        path, known = absolute(file.path), self._watch.known
        replaced = self._at.get(path)
        if replaced is None and self._watch.timed:
            # It may have been away for a while, as when it is edited or fetched again.
            replaced = next((n for n in self._with_head_of(content) if known[n].path == path), None)
        if replaced is None or replaced not in self._strays:
            return self._take(content, stamp, Digest())
        digest = self._readable(content, stamp, Digest())
        verdict = self._is_new(Stretch(file, None, digest.length)) if digest.length else None
        if verdict is False:
            problem = (
                f"{file.path} has changed in the part that was read before, so it is not read "
                "again: put it back or move it away, or rename it to have all of it added"
            )
            # While it is shorter, it may be on its way to being written out again.
            if self._has_rested(stamp) or digest.length >= known[replaced].digest.length:
                self._watch.problems[path] = stamp, problem
        if verdict:
            self._strays.remove(replaced)
            self._found.updates[replaced] = known[replaced]._replace(present=False)
            self._take(content, stamp, Digest())
        return True

    def _take(self, content: Content, stamp: Stamp, start: Digest, number: int = 0) -> bool:
        file = content.file
        end = self._readable(content, stamp, start)
        if not (number or end.length):
            return True
        if not number:
            number, self._next_number = self._next_number, self._next_number + 1
        whole = self._has_rested(stamp) or (content.container.is_plain and end.length == file.size)
        read = ReadFile(absolute(file.path), end, stamp, whole or content.container.is_table)
        if read != self._watch.known.get(number):
            self._found.updates[number] = read
        if end.length > start.length:
            self._found.stretches.append(Stretch(file, self._resumed(content, start), end.length))
            self._found.numbers[file.path] = number
        return True

    def _resumed(self, content: Content, start: Digest) -> Position:
        """A buffered log rests in mid-line. If that piece made no row, the line is read whole."""
        if start.tail[-2:] not in ("", "0a") and content.container.is_plain:
            before = InputFile(content.file.path, start.length)
            line = text_end(before, self._watch.options)
            piece = Stretch(content.file, line, start.length)
            if 0 < line.offset < start.length and self._is_new(piece) is None:
                return line
        return Position(start.length, start.lines)

    def _readable(self, content: Content, stamp: Stamp, start: Digest) -> Digest:
        """The content as far as it is whole, or all of it once the file has rested."""
        rested = self._has_rested(stamp)
        if content.container.is_table:
            content.check_footer(rested)
        elif not rested and content.container.is_plain:
            position = Position(start.length, start.lines)
            return content.extend(start, text_end(content.file, self._watch.options, position)[0])
        end = content.extend(start)
        return end if rested or content.container.is_table or end.tail[-2:] == "0a" else start

    def _has_rested(self, stamp: Stamp) -> bool:
        return abs(time.time_ns() - stamp.modified) >= self._watch.settle

    def _with_head_of(self, content: Content) -> list[int]:
        """The known files that begin as `content` does: strays first, the longest first."""
        known = self._watch.known
        if self._by_head is None:
            self._by_head = {}
            for number, file in known.items():
                heads = self._by_head.setdefault(min(file.digest.length, HEAD_BYTES), {})
                heads.setdefault(file.digest.head, []).append(number)
        numbers = [
            number
            for length, heads in self._by_head.items()
            for number in heads.get(zlib.crc32(content.head[:length]), ())
        ]
        return sorted(numbers, key=lambda n: (n not in self._strays, -known[n].digest.length))

    def _may_be(self, known: ReadFile, file: InputFile, stamp: Stamp) -> bool:
        """With no time, or with the key in the name, equal content can well be other readings."""
        by_name = self._watch.options.key_from_file
        if self._watch.timed and (not by_name or file_key(file.path) == file_key(known.path)):
            return True
        untouched_or_grown = stamp.modified == known.stamp.modified or stamp.size > known.stamp.size
        moved = stamp.inode == known.stamp.inode != 0 and untouched_or_grown
        return moved or _is_rotated(file.path, known.path)


def _is_rotated(path: str, earlier: str) -> bool:
    """As app.csv.1 or app.csv-20240301.gz is of app.csv."""
    name, earlier = os.path.basename(path), os.path.basename(earlier)
    return name != earlier and (name.startswith(earlier) or file_key(name) == file_key(earlier))
