"""Files as a source: whatever is new in them."""

import os
import time
from collections.abc import Iterator

from ewabeam.errors import DataError
from ewabeam.state.notes import Changes
from ewabeam.state.records import FILES
from ewabeam_jobs import console
from ewabeam_jobs.connectors.files.contents import Content, stamp_of
from ewabeam_jobs.connectors.files.watch import Findings, FolderWatch, absolute
from ewabeam_jobs.connectors.places import own_paths
from ewabeam_jobs.connectors.source import Poll, Source, SourceJob, Withdrawn
from ewabeam_jobs.formats.files import InputFile
from ewabeam_jobs.formats.rows import NoRows, Rows
from ewabeam_jobs.inference.roles import survey
from ewabeam_jobs.inference.sampling import Sample, sample_files
from ewabeam_jobs.reading.clock_changes import ClockChanges
from ewabeam_jobs.reading.pieces import Stretch
from ewabeam_jobs.reading.reader import read_files

_LARGE_BYTES = 4 << 20
_LOOK_SECONDS = 0.05


class FolderSource(Source):
    caught_up = True

    def __init__(self, job: SourceJob) -> None:
        settings, self._layouts, self._is_new = job.settings, job.layouts, job.is_new
        self._once = settings.once
        known = {int(number): file for number, file in job.notes.all(FILES).items()}
        own = tuple(os.path.realpath(path) + os.sep for path in own_paths(settings))
        self.watch = FolderWatch(settings.inputs, settings.reading, settings.settle, known, own)
        self._found = Findings()
        self._named: set[str] = set()
        self._next_look = 0.0

    def start(self) -> Changes:
        return {FILES[number]: file for number, file in self.watch.known.items()}

    def poll(self, timeout: float) -> Poll:
        if (early := self._next_look - time.monotonic()) > 0 and not self._once:
            time.sleep(min(early, timeout))
            if early > timeout:
                return Poll()
        found = self._look()
        self.ended = self._once
        if found.stretches and not self._settle(found.stretches):
            return Poll()
        self._found = found
        polled = Poll(position={FILES[n]: file for n, file in found.updates.items()})
        if found.stretches:
            polled.read = lambda: self._read(found)
            polled.first_file = min(found.numbers)
            sizes = ((s.end or 0) - (s.start.offset if s.start else 0) for s in found.stretches)
            polled.large = sum(sizes) > _LARGE_BYTES
        return polled

    def committed(self) -> None:
        self.watch.known |= self._found.updates
        self._found = Findings()

    def _look(self) -> Findings:
        layouts, started = self._layouts, time.monotonic()
        layout = layouts.layout if layouts.settled else layouts.earlier
        self.watch.timed = bool(layout.time) if layout else True
        try:
            found = self.watch.poll(self._judge)
        except DataError as error:
            if not self._next_look:
                raise
            # A log is away for a moment when it is rotated, and a share may be for longer.
            self._name([f"waiting: {error}"])
            found = Findings()
        else:
            self._name([] if self._once else [text for _, text in self.watch.problems.values()])
        # An idle watch over many files must not keep a core busy.
        took = 0 if found.stretches else time.monotonic() - started
        self._next_look = time.monotonic() + max(_LOOK_SECONDS, min(9 * took, 10))
        return found

    def _name(self, problems: list[str]) -> None:
        for text in set(problems) - self._named:
            console.say(text)
        self._named = set(problems)

    def _settle(self, stretches: list[Stretch]) -> bool:
        # Cut at the stretch's end, so that a half-written row is no part of the sample.
        files = [InputFile(s.file.path, min(s.file.size, s.end or 0)) for s in stretches]
        try:
            self._layouts.settle(lambda options, earlier: survey(files, options, earlier))
        except NoRows:
            return False
        return True

    def _judge(self, stretch: Stretch) -> bool | None:
        if not self._settle([stretch]):
            return None
        return self._is_new(self._rows([stretch]))

    def _rows(self, stretches: list[Stretch]) -> Iterator[Rows]:
        def inputs() -> list[InputFile]:
            known = [file for file in list(self.watch.known.values()) if file.present]
            return [*(InputFile(f.path, f.stamp.size) for f in known), *(s.file for s in stretches)]

        layout = self._layouts.layout
        return read_files(stretches, layout, ClockChanges(layout, inputs))

    def _read(self, found: Findings) -> Iterator[Rows]:
        def sample() -> Sample:
            return sample_files([s.file for s in found.stretches], self._layouts.reading, True)

        try:
            for rows in self._rows(found.stretches):
                if self._layouts.gains(rows.new_fields, sample):
                    raise self._withdraw()
                yield rows
        except DataError:
            self._check_unmoved(found)
            if not self._find_unreadable(found):
                raise
            raise self._withdraw() from None
        self._check_unmoved(found)

    def _check_unmoved(self, found: Findings) -> None:
        """Files are opened by name, and a name may have passed to another file meanwhile."""
        for stretch in found.stretches:
            read = found.updates[found.numbers[stretch.file.path]]
            try:
                if (stamp := stamp_of(stretch.file)) == read.stamp:
                    continue
                content = Content(InputFile(stretch.file.path, stamp.size), self.watch.options)
                if not content.starts_with(read.digest, ends_only=True):
                    raise self._withdraw()
            except (OSError, DataError):
                raise self._withdraw() from None

    def _find_unreadable(self, found: Findings) -> bool:
        """One bad file is named and passed over, and holds up no other."""
        before = len(self.watch.problems)
        for stretch in found.stretches:
            try:
                for _ in self._rows([stretch]):
                    pass
            except DataError as error:
                stamp = found.updates[found.numbers[stretch.file.path]].stamp
                self.watch.problems[absolute(stretch.file.path)] = stamp, str(error)
        return len(self.watch.problems) > before

    def _withdraw(self) -> Withdrawn:
        self._found, self.ended = Findings(), False
        return Withdrawn()
