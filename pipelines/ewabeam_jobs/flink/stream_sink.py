"""Writes a stream's results on Flink, one writer for each bucket.

A writer's keyed state says how long its output is. After a restore that is the length at the
checkpoint, so its next write first takes back all that came after: each row stays there once.
"""

import json
import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from itertools import count, takewhile
from pathlib import Path
from typing import Any, NamedTuple

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from apache_beam.transforms import userstate
from apache_beam.transforms.window import GlobalWindows

from ewabeam.beam import coders
from ewabeam.core.arrays import concat, to_arrow
from ewabeam.core.columns import visible
from ewabeam.core.keys import buckets_of, key_bytes
from ewabeam.core.series import Folded
from ewabeam.errors import DataError, EwabeamError
from ewabeam.options import Options
from ewabeam.state.store import sync
from ewabeam_jobs.connectors.addresses import Address
from ewabeam_jobs.connectors.files.sink import FULL_BYTES, FULL_REWRITES, FULL_ROWS
from ewabeam_jobs.connectors.kafka.client import Broker
from ewabeam_jobs.connectors.kafka.sink import kafka_records
from ewabeam_jobs.flink.stream_folder import StreamFolder
from ewabeam_jobs.flink.stream_source import NUMBER, SOURCE, Reading
from ewabeam_jobs.formats.rows import Origin, Reject, Rows
from ewabeam_jobs.writing import open_writer

_LATE = "it is late: a later row of its key is already folded"


class Delivery(NamedTuple):
    """What one bundle has for one writer."""

    rows: bytes = b""  # Arrow IPC
    rejects: tuple[bytes, ...] = ()
    late: int = 0
    tied: int = 0
    duplicates: int = 0


class GatherDeliveries(beam.DoFn):
    """Joins a bundle's results by bucket, since each write rewrites a part."""

    def __init__(self, job: Reading) -> None:
        self._job = job

    def start_bundle(self) -> None:
        self._held: dict[int, list[Folded]] = {}

    def process(self, folded: Folded) -> None:
        keys = key_bytes(folded.batch[:1], self._job.options.key)
        bucket = int(buckets_of(keys, self._job.buckets)[0]) if len(keys) else 0
        self._held.setdefault(bucket, []).append(folded)

    def finish_bundle(self) -> Iterator[Any]:
        for bucket, results in self._held.items():
            batches, rejects = [], []
            for batch, late, *_ in results:
                if late is not None:
                    rejects += self._late_rejects(batch.filter(to_arrow(late)))
                    batch = batch.filter(to_arrow(~late))
                batches.append(visible(batch))
            if rejects and self._job.strict:
                raise DataError(f"{rejects[0]} (--strict)")
            delivery = Delivery(
                rows=coders.to_bytes(concat(batches)),
                rejects=tuple(reject.to_json() for reject in rejects),
                late=len(rejects),
                tied=sum(folded.ties for folded in results),
                duplicates=sum(folded.duplicates for folded in results),
            )
            yield GlobalWindows.windowed_value((bucket, tuple(delivery)))

    def _late_rejects(self, batch: pa.RecordBatch) -> list[Reject]:
        rows, rejects = batch.select(self._job.layout.schema.names), []
        origins = zip(batch[SOURCE].to_pylist(), batch[NUMBER].to_pylist(), strict=True)
        for row, (origin, number) in enumerate(origins):
            unit, _, source = origin.partition(" ")
            one = Rows(rows[row : row + 1], [Origin(source, np.array([number]), unit)], [])
            rejects.append(one.reject(0, _LATE))
        return rejects


@dataclass
class Written:
    """A writer's state."""

    part: int = 1
    rows: int = 0  # in that part
    size: int = 0
    rewritten: int = 0
    rejects_size: int = 0
    counts: dict[str, int] = field(default_factory=dict)

    def start_next_part(self) -> None:
        self.part += 1
        self.rows = self.size = self.rewritten = 0


@dataclass(frozen=True)
class PartsOutput:
    folder: Path
    prefix: str
    form: str
    options: Options

    def write(self, bucket: int, batch: pa.RecordBatch | None, written: Written) -> None:
        def part(number: int) -> Path:
            return self.folder / f"{self.prefix}{bucket:03}-{number:06}.{self.form}"

        for stale in reversed(list(takewhile(Path.exists, map(part, count(written.part + 1))))):
            stale.unlink()
        if written.rows and not part(written.part).exists():
            written.start_next_part()  # the user has moved it away
        file = part(written.part)
        if batch is None and file.exists() and file.stat().st_size == written.size:
            return
        if batch is None and not written.rows:
            file.unlink(missing_ok=True)
            return
        self._replace(file, batch, written)
        full = written.rows >= FULL_ROWS or written.size >= FULL_BYTES
        if full or written.rewritten >= FULL_REWRITES:
            written.start_next_part()

    def _replace(self, file: Path, batch: pa.RecordBatch | None, written: Written) -> None:
        batches = [] if batch is None else [batch]
        draft = file.with_name(f".{file.name}.tmp")
        with draft.open("wb") as stream:
            if written.rows and self.form == "parquet":
                with pq.ParquetFile(file) as parquet:
                    earlier = parquet.read(use_threads=False)[: written.rows]
                # Parquet gives some types back a little changed, such as timestamps in seconds.
                earlier = earlier if batch is None else earlier.cast(batch.schema)
                batches = earlier.to_batches() + batches
            elif written.rows:
                with file.open("rb") as lines:
                    stream.write(lines.read(written.size))
            if batches:
                schema, header = batches[0].schema, not written.rows
                writer = open_writer(self.form, stream, schema, self.options, header)
                for some in batches:
                    writer.write(some)
                writer.close()
        sync(draft)
        draft.replace(file)
        sync(self.folder)
        written.rows += 0 if batch is None else len(batch)
        written.rewritten += written.rows
        written.size = file.stat().st_size


@dataclass
class KafkaOutput:
    """At least once: what was sent after the last checkpoint is sent again after a failure."""

    address: Address
    settings: dict[str, str] = field(repr=False)
    options: Options
    _producer: Any = None

    def connect(self) -> tuple[Broker, Any]:
        broker = Broker(self.address, self.settings)
        # With no time limit, a lost broker is waited for.
        defaults = {"partitioner": "murmur2_random", "message.timeout.ms": 0}
        return broker, broker.client("Producer", defaults, {"enable.idempotence": True})

    def write(self, bucket: int, batch: pa.RecordBatch | None, written: Written) -> None:
        if batch is None:
            return
        producer = self._producer = self._producer or self.connect()[1]
        failures: list[Any] = []

        def delivered(error: Any, _: Any) -> None:
            if error:
                failures.append(error)

        keys, values = kafka_records(batch, self.options)
        for key, value in zip(keys.to_pylist(), values.to_pylist(), strict=True):
            try:
                producer.produce(self.address.path, value, key, on_delivery=delivered)
            except BufferError:
                producer.flush()
                producer.produce(self.address.path, value, key, on_delivery=delivered)
        producer.flush()
        if failures:
            raise EwabeamError(f"{self.address}: {failures[0].str()}")


_WRITTEN = userstate.ReadModifyWriteStateSpec("written", beam.coders.StrUtf8Coder())
_WRITTEN_PARAM = beam.DoFn.StateParam(_WRITTEN)


class WriteDeliveries(beam.DoFn):
    """All is on disk when a bundle ends, and Flink ends the bundle before each checkpoint."""

    WRITTEN = _WRITTEN

    def __init__(self, output: PartsOutput | KafkaOutput, folder: StreamFolder) -> None:
        self._output, self._folder = output, folder

    def process(self, element: tuple[int, Any], state: Any = _WRITTEN_PARAM) -> None:
        bucket, delivery = element[0], Delivery(*element[1])
        written = Written(**json.loads(state.read() or "{}"))
        batch = coders.from_bytes(delivery.rows) if delivery.rows else ()
        self._output.write(bucket, batch if len(batch) else None, written)
        self._write_rejects(bucket, delivery.rejects, written)
        added = {"written": len(batch), "rejected": len(delivery.rejects), "late": delivery.late}
        for name, rows in (
            added | {"tied": delivery.tied, "duplicates": delivery.duplicates}
        ).items():
            written.counts[name] = written.counts.get(name, 0) + rows
        state.write(json.dumps(asdict(written)))
        self._folder.publish(f"writer-{bucket}", written.counts)

    def _write_rejects(self, bucket: int, lines: tuple[bytes, ...], written: Written) -> None:
        file = self._folder.path("rejects") / f"{bucket:03}.jsonl"
        size = file.stat().st_size if file.exists() else 0
        if lines or size > written.rejects_size:
            with file.open("ab") as rejects:
                rejects.truncate(min(size, written.rejects_size))
                rejects.writelines(line + b"\n" for line in lines)
            sync(file)
            sync(file.parent)
            written.rejects_size = os.path.getsize(file)
