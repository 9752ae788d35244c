"""Which connector serves an input or an output."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from ewabeam_jobs.connectors.delta.output import TableOutput
from ewabeam_jobs.connectors.delta.sink import DeltaSink
from ewabeam_jobs.connectors.delta.source import DeltaSource, reads_tables
from ewabeam_jobs.connectors.files.output import Draft, Output
from ewabeam_jobs.connectors.files.sink import FolderSink
from ewabeam_jobs.connectors.files.source import FolderSource
from ewabeam_jobs.connectors.kafka.sink import open_kafka_sink
from ewabeam_jobs.connectors.kafka.source import KafkaSource
from ewabeam_jobs.connectors.mqtt.sink import MqttSink
from ewabeam_jobs.connectors.mqtt.source import MqttSource
from ewabeam_jobs.connectors.sink import Sink
from ewabeam_jobs.connectors.source import Source, SourceJob
from ewabeam_jobs.connectors.stdio.sink import StdoutSink
from ewabeam_jobs.connectors.stdio.source import StdinSource
from ewabeam_jobs.settings import Settings
from ewabeam_jobs.stopping import Stop

SOURCES: dict[str, Callable[[SourceJob], Source]] = {
    "files": FolderSource,
    "delta": DeltaSource,
    "stdio": StdinSource,
    "kafka": KafkaSource,
    "mqtt": MqttSource,
}
SINKS: dict[str, Callable[[Settings, Stop], Sink]] = {
    "files": FolderSink,
    "delta": DeltaSink,
    "stdio": StdoutSink,
    "kafka": open_kafka_sink,
    "mqtt": MqttSink,
}


def open_source(job: SourceJob) -> Source:
    return SOURCES["delta" if reads_tables(job.settings) else job.settings.source_kind](job)


def open_sink(settings: Settings, stop: Stop) -> Sink:
    return SINKS["delta" if settings.format == "delta" else settings.sink_kind](settings, stop)


def batch_draft(settings: Settings) -> Callable[[Output, Path], Draft]:
    if settings.format == "delta":
        return partial(TableOutput, partition_by=settings.partition_by)
    return Draft
