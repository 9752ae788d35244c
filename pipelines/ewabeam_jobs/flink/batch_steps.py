"""What the workers of a batch job do around the fold."""

import os
import pickle
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.transforms import userstate
from apache_beam.transforms.window import GlobalWindows

from ewabeam.beam.base import by_bucket
from ewabeam.beam.coders import Parcel, RecordsCoder
from ewabeam.core import kernel
from ewabeam.core.arrays import Numbers, to_arrow, to_numpy
from ewabeam.core.columns import ORDER, TIME
from ewabeam.core.keys import KeyIndex, key_bytes
from ewabeam.core.series import Folded, SeriesTable, stat_fields
from ewabeam.errors import DataError, EwabeamError
from ewabeam.options import Options
from ewabeam_jobs.formats.files import InputFile, is_url
from ewabeam_jobs.formats.layout import Layout
from ewabeam_jobs.formats.pieces import Piece, blocks_of
from ewabeam_jobs.inference.checks import Checks
from ewabeam_jobs.reading.clock_changes import ClockChanges
from ewabeam_jobs.reading.pieces import pieces
from ewabeam_jobs.reading.reader import read_piece
from ewabeam_jobs.repeats.once import Outcome
from ewabeam_jobs.rules import Account
from ewabeam_jobs.summary import Summary
from ewabeam_jobs.writing import open_writer

REPORTS = "reports"
# Beam's Flink runner keeps all that a bundle gives on the heap until it ends, and hangs at 1 GB.
BUNDLE_BYTES = 800 * 10**6
PACKED_PIECE_BYTES = 64 << 20


@dataclass
class Report:
    """What one bundle did, and the names of the files that it left in the scratch folder."""

    counts: Summary = field(default_factory=Summary)
    checks: Checks | None = None
    rejects: list[tuple[int, str]] = field(default_factory=list)  # with their place in the input
    part: str | None = None
    in_source_order: bool = True  # whether each key's time order was also its source order
    series: str | None = None
    repeats: Outcome | None = None
    watched: tuple[str, str] | None = None  # the events, and the keys' alert states


@dataclass(frozen=True)
class Job:
    layout: Layout
    options: Options
    scratch: Path
    form: str | None  # of a folder's parts; None for rows that are merged into one file
    buckets: int
    files: int
    strict: bool
    zoned_inputs: tuple[InputFile, ...] = ()  # with --timezone, a file may need the ones before it

    @property
    def schema(self) -> pa.Schema:
        return pa.schema([*self.layout.schema, *stat_fields(self.options)])

    @property
    def place_bits(self) -> int:
        """A row's ORDER is its file's number, and in these low bits its place there."""
        return 63 - self.files.bit_length()

    def new_file(self) -> Path:
        return self.scratch / uuid.uuid4().hex

    def load_reports(self) -> list[Report]:
        file = self.scratch / REPORTS
        return list(map(pickle.loads, pickle.loads(file.read_bytes()))) if file.exists() else []


def check_shared(folder: Path) -> None:
    if not os.access(folder, os.W_OK):
        raise EwabeamError(
            f"a worker cannot write to {folder}: the workers must run as your user, "
            "and have that file system mounted at the same path"
        )


def split_file(
    numbered: tuple[int, InputFile], job: Job, working_folder: str
) -> Iterator[tuple[int, tuple[str, Piece]]]:
    """Each piece with the ORDER of its first row, and its file's name as the user gave it."""
    check_shared(job.scratch)
    number, file = numbered
    path = file.path if is_url(file.path) else os.path.join(working_folder, file.path)
    for piece in _small_pieces(file._replace(path=path), job.layout):
        # No piece has more rows than the bytes or lines up to the next one.
        place = piece.start.offset + piece.start.line
        yield (number << job.place_bits) + place, (file.path, piece)


def _small_pieces(file: InputFile, layout: Layout) -> Iterator[Piece]:
    """Cuts large compressed text too, though each piece must unpack all that comes before it."""
    for piece in pieces(file, layout):
        is_packed = piece.container.kind == "text" and not piece.container.is_plain
        if is_packed and file.size > PACKED_PIECE_BYTES // 32:
            for block in blocks_of(piece, layout.options, PACKED_PIECE_BYTES):
                yield replace(piece, start=block.start, end=block.end.offset)
        else:
            yield piece


_UNUSED = userstate.BagStateSpec("unused", beam.coders.BytesCoder())
_UNUSED_PARAM = beam.DoFn.StateParam(_UNUSED)


class ReadPieces(beam.DoFn):
    """It has a state only so that Flink makes a bundle of each piece, not of all a slot's input."""

    UNUSED = _UNUSED

    def __init__(self, job: Job) -> None:
        self._job = job

    def setup(self) -> None:
        self._clock = ClockChanges(self._job.layout, lambda: self._job.zoned_inputs)

    def start_bundle(self) -> None:
        self._checks = Checks(self._job.layout)
        self._report = Report(checks=self._checks)

    def process(
        self, element: tuple[int, Any], _: Any = _UNUSED_PARAM
    ) -> Iterator[tuple[int, Parcel]]:
        job, report = self._job, self._report
        place, (source, piece) = element
        size = 0

        def keep(lines: list[bytes]) -> None:
            (file := job.new_file()).write_bytes(b"".join(lines))
            report.rejects.append((place, file.name))

        account = Account(job.strict, keep)
        for rows in read_piece(piece, job.layout, self._clock):
            rows.rejects = [replace(reject, source=source) for reject in rows.rejects]
            account.read(rows)
            self._checks.see(rows)
            order = to_arrow(np.arange(place, place + len(rows.batch)))
            place += rows.read
            batch = with_order(rows.batch, order)
            if (size := size + batch.nbytes) > BUNDLE_BYTES:
                raise DataError(
                    f"{source} has a row group, or is an Arrow file, of more than "
                    f"{BUNDLE_BYTES // 10**6} MB of rows: split it, or use --runner local"
                )
            yield from by_bucket(batch, job.options, job.buckets)
        report.counts.add(account.counts)

    def finish_bundle(self) -> Iterator[Any]:
        yield beam.pvalue.TaggedOutput(REPORTS, GlobalWindows.windowed_value(self._report))


def with_order(batch: pa.RecordBatch, order: pa.Array) -> pa.RecordBatch:
    """Where the rows have no time, their order stands in for it."""
    batch = batch if TIME in batch.schema.names else batch.append_column(TIME, order)
    return batch.append_column(ORDER, order)


class WriteParts(beam.DoFn):
    """Writes one file for each bundle, which on Flink is one bucket."""

    def __init__(self, job: Job) -> None:
        self._job = job

    def start_bundle(self) -> None:
        self._report = Report()
        self._open = ExitStack()
        self._keys = KeyIndex()
        self._last_places: Numbers = np.empty(0, np.int64)

    def process(self, folded: Folded) -> None:
        report, batch = self._report, folded.batch
        if folded.late is not None:
            raise EwabeamError("the runner ended the input before all rows had come")
        if report.part is None:
            self._start(batch.schema)
        self._writer.write(batch)
        report.counts.add_folded(len(batch), folded.ties, folded.duplicates)
        if not self._job.form and report.in_source_order:
            report.in_source_order = self._follows_source(batch)

    def finish_bundle(self) -> Iterator[Any]:
        self._open.close()
        if self._report.part:
            yield GlobalWindows.windowed_value(self._report)

    def _start(self, schema: pa.Schema) -> None:
        job, path = self._job, self._job.new_file()
        self._report.part = path.name
        file = self._open.enter_context(pa.OSFile(str(path), "wb"))
        self._writer: Any = (
            open_writer(job.form, file, job.schema, job.options)
            if job.form
            else pa.ipc.new_stream(file, schema)
        )
        self._open.callback(self._writer.close)

    def _follows_source(self, batch: pa.RecordBatch) -> bool:
        slots = self._keys.slots(key_bytes(batch, self._job.options.key))
        self._last_places = np.pad(self._last_places, (0, len(self._keys) - len(self._last_places)))
        return kernel.in_order(slots, to_numpy(batch.column(ORDER), np.int64), self._last_places)


def save_series(series: SeriesTable, job: Job) -> Report:
    file = job.new_file()
    file.write_bytes(RecordsCoder().encode(series))
    return Report(series=file.name)


def save_reports(group: tuple[int, Iterable[bytes]], job: Job) -> None:
    (job.scratch / REPORTS).write_bytes(pickle.dumps(list(group[1])))
