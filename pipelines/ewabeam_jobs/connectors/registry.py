"""Which connector serves an input or an output."""

from collections.abc import Callable

from ewabeam_jobs.connectors.files.sink import FolderSink
from ewabeam_jobs.connectors.files.source import FolderSource
from ewabeam_jobs.connectors.kafka.sink import open_kafka_sink
from ewabeam_jobs.connectors.kafka.source import KafkaSource
from ewabeam_jobs.connectors.mqtt.source import MqttSource
from ewabeam_jobs.connectors.sink import Sink
from ewabeam_jobs.connectors.source import Source, SourceJob
from ewabeam_jobs.connectors.stdio.sink import StdoutSink
from ewabeam_jobs.connectors.stdio.source import StdinSource
from ewabeam_jobs.settings import Settings
from ewabeam_jobs.stopping import Stop

SOURCES: dict[str, Callable[[SourceJob], Source]] = {
    "files": FolderSource,
    "stdio": StdinSource,
    "kafka": KafkaSource,
    "mqtt": MqttSource,
}
SINKS: dict[str, Callable[[Settings, Stop], Sink]] = {
    "files": FolderSink,
    "stdio": StdoutSink,
    "kafka": open_kafka_sink,
}


def open_source(job: SourceJob) -> Source:
    return SOURCES[job.settings.source_kind](job)


def open_sink(settings: Settings, stop: Stop) -> Sink:
    return SINKS[settings.sink_kind](settings, stop)
