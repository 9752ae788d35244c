"""Files as a source: whatever is new in them."""

import os
import time
from collections import ChainMap
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial

from ewabeam.errors import DataError
from ewabeam.state.notes import Changes
from ewabeam.state.records import FILES
from ewabeam_jobs import console
from ewabeam_jobs.connectors.files.contents import Content, ends_a_line, stamp_of
from ewabeam_jobs.connectors.files.misfits import Misfits, survey_most
from ewabeam_jobs.connectors.files.watch import Findings, FolderWatch
from ewabeam_jobs.connectors.places import own_paths
from ewabeam_jobs.connectors.source import FileNews, HalfRow, Poll, Source, SourceJob, Withdrawn
from ewabeam_jobs.formats.delimited.reader import Dialect
from ewabeam_jobs.formats.files import InputFile
from ewabeam_jobs.formats.pieces import Stretch
from ewabeam_jobs.formats.rows import NoRows, Rows
from ewabeam_jobs.inference.forms import whole_piece
from ewabeam_jobs.inference.sampling import Sample, sample_files
from ewabeam_jobs.reading.clock_changes import ClockChanges
from ewabeam_jobs.reading.reader import read_files
from ewabeam_jobs.repeats.whole_files import copies_note

_LARGE_BYTES = 4 << 20
_LOOK_SECONDS = 0.05


class FolderSource(Source):
    caught_up = True

    def __init__(self, job: SourceJob) -> None:
        settings, self._layouts, self._is_new = job.settings, job.layouts, job.is_new
        self._once, self.merges = settings.once, settings.runner == "local"
        self.watch = FolderWatch(
            settings.inputs,
            settings.reading,
            settings.settle,
            known={int(number): file for number, file in job.notes.all(FILES).items()},
            ignored=tuple(os.path.realpath(path) + os.sep for path in own_paths(settings)),
            counts_copies=settings.duplicates == "all",
            is_patient=not settings.once,
        )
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
        if (found.stretches or found.copies) and not self._settle(
            found.stretches or [*found.copies]
        ):
            return Poll()
        self._found = found
        polled = Poll(position={FILES[n]: file for n, file in found.updates.items()})
        if found.stretches or found.copies:
            polled.read = lambda: self._read(found)
            polled.files = self._news(found)
            sizes = ((s.end or 0) - (s.start.offset if s.start else 0) for s in found.stretches)
            polled.large = sum(sizes) > _LARGE_BYTES
        return polled

    def committed(self) -> None:
        found, self._found = self._found, Findings()
        self.watch.known |= found.updates
        begun = {s.file.path: path for s, path in found.copies.items() if s.start == (0, 0)}
        if begun and found.copied_rows:
            console.note(copies_note(begun))

    def is_new(self, stretch: Stretch) -> bool | None:
        return self._is_new(self._rows([stretch])) if self._settle([stretch]) else None

    def lacks_header(self, stretch: Stretch) -> bool:
        layout = self._layouts.layout if self._layouts.settled else self._layouts.earlier
        if not (layout and layout.dialect and layout.dialect.header_line):
            return False
        with suppress(NoRows):
            form = whole_piece(stretch, layout.options, layout).form
            return isinstance(form, Dialect) and not form.header_line
        return False

    def _look(self) -> Findings:
        layouts, started = self._layouts, time.monotonic()
        layout = layouts.layout if layouts.settled else layouts.earlier
        self.watch.timed = bool(layout.time) if layout else True
        try:
            found = self.watch.poll(self)
        except DataError as error:
            if not self._next_look:
                raise
            # A log is away for a moment when it is rotated, and a share may be for longer.
            self._name([f"waiting: {error}"])
            found = Findings()
        else:
            self._name([] if self._once else [text for _, text in self.watch.problems.values()])
        waits = [*self.watch.problems, *found.unfinished]
        self.trouble = f"{waits[0]} cannot be read to its end" if waits else None
        for path in found.unfinished if self._once else ():
            console.note(f"{path} is not whole yet, and waits for a later run")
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
            self._layouts.settle(partial(survey_most, files))
        except NoRows:
            return False
        return True

    def _news(self, found: Findings) -> FileNews:
        @cache
        def half_rows() -> list[HalfRow]:
            return [
                HalfRow(rows, half.files)
                for half in found.half_lines
                for rows in self._rows_if_readable([half.stretch])
                if len(rows.batch)
            ]

        @cache
        def copied_rows() -> int:
            found.copied_rows = sum(r.read for r in self._rows_if_readable(list(found.copies)))
            return found.copied_rows

        files = {number: found.updates[number] for number in found.numbers.values()}
        return FileNews(
            known=ChainMap(found.updates, self.watch.known),
            numbers=found.numbers,
            begun=files.keys() - self.watch.known.keys(),
            unended={
                number: file.digest.lines + 1
                for number, file in files.items()
                if file.digest.lines and not ends_a_line(file.digest)
            },
            half_rows=half_rows,
            copied_rows=copied_rows,
            pass_over=partial(self._pass_over, found),
        )

    def _rows(self, stretches: list[Stretch]) -> Iterator[Rows]:
        def inputs() -> list[InputFile]:
            known = [file for file in list(self.watch.known.values()) if file.present]
            return [*(InputFile(f.path, f.stamp.size) for f in known), *(s.file for s in stretches)]

        layout = self._layouts.layout
        return read_files(stretches, layout, ClockChanges(layout, inputs))

    def _rows_if_readable(self, stretches: list[Stretch]) -> Iterator[Rows]:
        with suppress(DataError):
            yield from self._rows(stretches) if stretches else ()

    def _read(self, found: Findings) -> Iterator[Rows]:
        new = [name for name, number in found.numbers.items() if number not in self.watch.known]
        misfits = Misfits(new, self._once)

        def sample() -> Sample:
            return sample_files([s.file for s in found.stretches], self._layouts.reading, True)

        try:
            for rows in map(misfits.see, self._rows(found.stretches)):
                if self._layouts.gains(rows.new_fields, sample):
                    raise self._withdraw()
                yield rows
        except DataError:
            self._check_unmoved(found)
            if not (reasons := self._unreadable(found)):
                raise
            raise self._pass_over(found, reasons) from None
        self._check_unmoved(found)
        if reasons := {found.numbers[name]: text for name, text in misfits.found().items()}:
            odd = [s.file for s in found.stretches if found.numbers[s.file.path] in reasons]
            are_most = not self.watch.known and 2 * len(odd) > len(found.stretches)
            if are_most and self._layouts.yields_to(partial(survey_most, odd)):
                raise self._withdraw()
            raise self._pass_over(found, reasons)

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

    def _unreadable(self, found: Findings) -> dict[int, str]:
        reasons = {}
        for stretch in found.stretches:
            try:
                for _ in self._rows([stretch]):
                    pass
            except DataError as error:
                reasons[found.numbers[stretch.file.path]] = str(error)
        return reasons

    def _pass_over(self, found: Findings, reasons: dict[int, str]) -> Withdrawn:
        """A bad file is named and passed over, and holds up no other."""
        for number, reason in reasons.items():
            file = found.updates[number]
            self.watch.problems[file.path] = file.stamp, reason
        return self._withdraw()

    def _withdraw(self) -> Withdrawn:
        self._found, self.ended = Findings(), False
        return Withdrawn()
