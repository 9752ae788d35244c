"""What must be settled before a stream goes to Flink: the layout, the lanes and the sink."""

import os
from argparse import Namespace
from contextlib import closing
from functools import partial
from typing import Any

from ewabeam.errors import StateError, UsageError, unknown
from ewabeam.state.store import Store
from ewabeam_jobs import console, flags
from ewabeam_jobs.connectors.files.batch_output import Output
from ewabeam_jobs.connectors.files.parts import Parts
from ewabeam_jobs.connectors.files.sink import FolderSink
from ewabeam_jobs.connectors.files.source import FolderSource
from ewabeam_jobs.connectors.files.watch import FolderWatch, absolute
from ewabeam_jobs.connectors.kafka.consumer import KafkaTopic
from ewabeam_jobs.connectors.kafka.source import KafkaSource
from ewabeam_jobs.connectors.layouts import Layouts
from ewabeam_jobs.connectors.source import Source, Withdrawn
from ewabeam_jobs.flink.lanes import FolderLanes, KafkaLanes
from ewabeam_jobs.flink.launch import Launch
from ewabeam_jobs.flink.stream_folder import StreamFolder
from ewabeam_jobs.flink.stream_sink import KafkaOutput, PartsOutput
from ewabeam_jobs.formats.layout import Layout
from ewabeam_jobs.inference.checks import Checks
from ewabeam_jobs.local.stream import check_inputs
from ewabeam_jobs.settings import Settings
from ewabeam_jobs.stopping import Stop, Stopped

# Both counts are fixed at the first start, and leave room to raise the parallelism.
_BUCKETS_PER_WORKER = 8
_LANES_PER_WORKER = 4
_TELLING_ROWS = 100


class Setup:
    """`note` is what the state remembers of the stream, beside Flink's checkpoints."""

    def __init__(
        self, args: Namespace, settings: Settings, output: Output, store: Store, stop: Stop
    ) -> None:
        self._settings, self._output, self._store, self._stop = settings, output, store, stop
        if store.get("commit"):
            raise StateError(
                f"the state in {store.folder} belongs to a local etl or stream job: "
                "give Flink a new state, or one from batch --state"
            )
        reading = flags.read_options(args, typed_times=output.form == "parquet")
        if settings.source and reading.key_from_file:
            raise UsageError("--key-from-file needs files; for messages use --key-from-message")
        topic = settings.source and f"the topic {settings.source.path}"
        ends = {"source": topic or "files", "format": output.form}
        self.note: dict[str, Any] = store.get("flink") or dict(ends)
        if changes := [f"{n} was {self.note[n]}" for n in ends if self.note[n] != ends[n]]:
            raise store.made_otherwise(changes)
        kind = "messages" if settings.source else "files"
        self.layouts = Layouts(store, kind, reading, partial(flags.fold_options, args))  # type: ignore[arg-type]
        if "buckets" in self.note and (earlier := self.layouts.earlier):
            self.layouts.settle(lambda *_: self._unchanged(earlier))

    def _unchanged(self, earlier: Layout) -> Layout:
        """Rows of this layout wait in the checkpoint, so no flag may change it."""
        then, now = vars(earlier.options), vars(self.layouts.reading)
        if changes := [f"{name} was {then[name]}" for name in then if then[name] != now[name]]:
            raise self._store.made_otherwise(changes)
        return earlier

    def lanes(self, parallelism: int) -> KafkaLanes | FolderLanes:
        settings, workers = self._settings, max(parallelism, 2)
        self.note.setdefault("buckets", workers * _BUCKETS_PER_WORKER)
        if not settings.source:
            return self._folder_lanes()
        topic = KafkaTopic(settings.source, settings.source_options, settings.start)
        with closing(topic.open()) as reader:
            while (starts := reader.find_partitions({})) is None:
                self._heed_stop()
            if self.note.setdefault("cluster", reader.cluster) != reader.cluster:
                raise self._store.made_otherwise(["its offsets are another Kafka cluster's"])
        starts = dict(self.note.setdefault("starts", list(starts.items())))
        self._await_layout(KafkaSource(topic, self._store, self.layouts))
        count = self.note.setdefault("lanes", min(len(starts), workers * _LANES_PER_WORKER))
        return KafkaLanes(topic, starts, count)

    def _folder_lanes(self) -> FolderLanes:
        inputs, state = self._settings.inputs, self._store.folder
        own = [path for path in (self._output.path, state, self._output.rejects) if path]
        check_inputs(inputs, *own)
        watch = partial(
            FolderWatch,
            [absolute(os.path.expanduser(name)) for name in inputs],
            self.layouts.reading,
            self._settings.settle,
            ignored=tuple(os.path.realpath(path) + os.sep for path in own),
        )
        source = FolderSource(watch(), self._store, self.layouts, lambda _: False, once=False)
        self._await_layout(source)
        return FolderLanes(watch(source.watch.known), state, self.layouts.options)

    def _await_layout(self, source: Source) -> None:
        """Looks at the first rows, without taking them."""
        with closing(source):
            if not self.layouts.settled:
                console.note("waiting for the first rows, which show the columns")
            while not self.layouts.settled:
                self._heed_stop()
                if read := source.poll(0.1).read:
                    try:
                        first = next(iter(read()), None)
                    except Withdrawn:
                        continue
                    if first and first.read >= _TELLING_ROWS:
                        (checks := Checks(self.layouts.layout)).see(first)
                        for remark in checks.finish():
                            console.note(remark)

    def sink(self) -> PartsOutput | KafkaOutput:
        options, folder, form = self.layouts.options, self._output.path, self._output.form
        if self._settings.sink:
            sink = KafkaOutput(self._settings.sink, self._settings.sink_options, options)
            self._check_topic(sink)
            return sink
        assert folder is not None
        prefix = Parts(self._store, folder, form).prefix
        if not any(folder.glob(f"{prefix}*")):
            FolderSink(self._store, folder, form, refold=False)  # refuses another job's folder
        folder.mkdir(parents=True, exist_ok=True)
        return PartsOutput(folder, prefix, form, options)

    def _check_topic(self, sink: KafkaOutput) -> None:
        broker, producer = sink.connect()
        while True:
            self._heed_stop()
            try:
                topic = producer.list_topics(sink.address.path, 3).topics[sink.address.path]
                if topic.error and topic.error.name() == "UNKNOWN_TOPIC_OR_PART":
                    others = producer.list_topics(timeout=3).topics
                    raise unknown("Kafka topic", sink.address.path, others)
                return broker.check(*filter(None, [topic.error]))
            except broker.kafka.KafkaException as error:
                producer.poll(0)
                broker.check(error.args[0])

    def save(self, cluster: Launch, folder: StreamFolder) -> None:
        rejects = self._output.rejects
        if self.note.get("rejects") != str(rejects.absolute()):
            self.note["rejects"] = str(rejects.absolute())
            folder.adopt_rejects(rejects)
        master = None if cluster.embedded else cluster.master
        self.note["master"] = master and master.address
        with self._store.transaction():
            self._store.put("flink", self.note)
            for (topic, name), value in self.layouts.notes.items():
                self._store.put(name, value, topic)

    def _heed_stop(self) -> None:
        if self._stop.requested:
            raise Stopped
