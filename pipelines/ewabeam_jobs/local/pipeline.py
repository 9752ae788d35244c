"""A bounded run of the stateful DoFn inside this process, with its data passed by reference."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import count

import apache_beam as beam
import pyarrow as pa
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability.api import beam_runner_api_pb2
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.transforms.environments import EmbeddedPythonEnvironment

from ewabeam.beam.fold import Feed, FoldBuckets
from ewabeam.core.series import Folded, Seed, SeriesTable
from ewabeam.options import Options


@dataclass
class _Run:
    batches: Iterable[pa.RecordBatch]
    emit: Callable[[Folded], None]
    seed: Seed | None
    table: SeriesTable
    error: BaseException | None = None


# Beam pickles what a pipeline holds, so the pipeline holds only a number into this table.
_RUNS: dict[int, _Run] = {}
_NO_OPTIONS = PipelineOptions([])


@dataclass(frozen=True)
class _Reference(Feed):
    """Stands for a run. It keeps the caller's errors from Beam, which would log and reword them."""

    number: int

    def batches(self) -> Iterator[pa.RecordBatch]:
        run = _RUNS[self.number]
        try:
            for batch in run.batches:
                yield batch
                if run.error:
                    return
        except Exception as error:
            run.error = error

    def seed(self, keys: list[bytes]) -> Iterable[tuple[bytes, bytes]]:
        run = _RUNS[self.number]
        try:
            return list(run.seed(keys)) if run.seed else []
        except Exception as error:
            run.error = error
            return []

    def emit(self, folded: Folded) -> None:
        run = _RUNS[self.number]
        try:
            if not run.error:
                run.emit(folded)
        except Exception as error:
            run.error = error

    def folded_into(self, table: SeriesTable) -> None:
        _RUNS[self.number].table = table


def fold_locally(
    batches: Iterable[pa.RecordBatch],
    options: Options,
    emit: Callable[[Folded], None],
    seed: Seed | None = None,
) -> SeriesTable:
    """Fold `batches` in the order given, and return the state of the keys that they hold."""
    run = _Run(batches, emit, seed, SeriesTable(options))
    number = next(number for number in count() if _RUNS.setdefault(number, run) is run)
    try:
        plan = _plan(json.dumps(options.arguments()), seed is not None, number)
        pipeline = beam_runner_api_pb2.Pipeline.FromString(plan)
        # Named, because Beam's default runner would try to download Prism.
        FnApiRunner().run_via_runner_api(pipeline, _NO_OPTIONS).wait_until_finish()
    finally:
        del _RUNS[number]
    if run.error:
        raise run.error
    return run.table


@lru_cache(maxsize=16)
def _plan(arguments: str, seeded: bool, number: int) -> bytes:
    """Kept, because building the pipeline costs a stream's commit more than running it."""
    reference = _Reference(number)
    pipeline = beam.Pipeline(FnApiRunner(), _NO_OPTIONS)
    fold = FoldBuckets(Options.of(**json.loads(arguments)), reference.seed if seeded else None)
    _ = (
        pipeline
        | beam.Impulse()
        | "Refer" >> beam.Map(_to_bucket, reference).with_output_types(tuple[int, _Reference])
        | "Fold" >> beam.ParDo(fold).with_output_types(Folded)
        | "Emit" >> beam.Map(reference.emit)
    )
    in_process = EmbeddedPythonEnvironment.default()
    return bytes(pipeline.to_runner_api(default_environment=in_process).SerializeToString())


def _to_bucket(_: bytes, reference: _Reference) -> tuple[int, _Reference]:
    return 0, reference
