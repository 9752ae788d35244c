"""A bounded Beam pipeline inside this process, whose rows are passed by reference."""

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

from ewabeam.beam.bucket import fold_counted
from ewabeam.core.series import Folded, Seed, SeriesTable
from ewabeam.options import Options


@dataclass
class _Run:
    batches: Iterable[pa.RecordBatch]
    emit: Callable[[Folded], None]
    table: SeriesTable
    error: Exception | None = None  # kept from Beam, which would log and reword it


# Beam pickles what a pipeline holds, so the pipeline holds only a number into this table.
_RUNS: dict[int, _Run] = {}
_NO_OPTIONS = PipelineOptions([])


class _FoldRun(beam.DoFn):
    """A run's rows come in their final order, so they need no shuffle and no wait."""

    def process(self, _: bytes, number: int) -> Iterator[Folded]:
        run = _RUNS[number]
        try:
            for folded in fold_counted(run.table, run.batches):
                yield folded
                if run.error:
                    return
        except Exception as error:
            run.error = error


def _emit(folded: Folded, number: int) -> None:
    run = _RUNS[number]
    try:
        run.emit(folded)
    except Exception as error:
        run.error = error


def fold_locally(
    batches: Iterable[pa.RecordBatch],
    options: Options,
    emit: Callable[[Folded], None],
    seed: Seed | None = None,
) -> SeriesTable:
    """Fold `batches` in the order given, and return the state of the keys that they hold."""
    return fold_into(SeriesTable(options, seed), batches, emit)


def fold_into(
    table: SeriesTable, batches: Iterable[pa.RecordBatch], emit: Callable[[Folded], None]
) -> SeriesTable:
    run = _Run(batches, emit, table)
    number = next(number for number in count() if _RUNS.setdefault(number, run) is run)
    try:
        pipeline = beam_runner_api_pb2.Pipeline.FromString(_plan(number))
        # Named, because Beam's default runner would try to download Prism.
        FnApiRunner().run_via_runner_api(pipeline, _NO_OPTIONS).wait_until_finish()
    finally:
        del _RUNS[number]
    if run.error:
        raise run.error
    return run.table


@lru_cache(maxsize=16)
def _plan(number: int) -> bytes:
    """Kept, because building the pipeline costs a stream's commit more than running it."""
    pipeline = beam.Pipeline(FnApiRunner(), _NO_OPTIONS)
    _ = (
        pipeline
        | beam.Impulse()
        | "Fold" >> beam.ParDo(_FoldRun(), number)
        | "Emit" >> beam.Map(_emit, number)
    )
    in_process = EmbeddedPythonEnvironment.default()
    return bytes(pipeline.to_runner_api(default_environment=in_process).SerializeToString())
