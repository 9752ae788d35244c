import subprocess
import time
import uuid
from contextlib import closing

from servers.process import HOST, QUICK_JVM, Server, free_port, installed, program

SETTINGS = {
    "controller.listener.names": "CONTROLLER",
    "auto.create.topics.enable": "false",
    "offsets.topic.replication.factor": 1,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "transaction.state.log.num.partitions": 1,
    "group.initial.rebalance.delay.ms": 0,
    "log.cleaner.dedupe.buffer.size": 2097152,
    "log.retention.ms": -1,
}


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the cluster did not get there"
        time.sleep(0.05)


class Kafka(Server):
    """One KRaft node with transactions. Topics outlive `stop()` and `kill()`.

    With `joins`, it is the second broker of that node's cluster.
    """

    def __init__(self, folder, heap="512m", joins=None):
        super().__init__(folder)
        self.java = [program("java"), *QUICK_JVM, f"-Xmx{heap}", "-cp", f"{installed('kafka')}/*"]
        self.id = 2 if joins else 1
        self.controller = joins.controller if joins else f"{HOST}:{free_port()}"
        listeners = ",".join(f"{name}://{address}" for name, address in self.listeners().items())
        own = {
            "process.roles": "broker" if joins else "broker,controller",
            "node.id": self.id,
            "listeners": listeners + ("" if joins else f",CONTROLLER://{self.controller}"),
            "advertised.listeners": listeners,
            "controller.quorum.voters": f"1@{self.controller}",
            "log.dirs": f"{self.folder}/data",
        }
        self.settings = self.folder / "server.properties"
        settings = SETTINGS | own | self.more_settings()
        self.settings.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        storage = ["kafka.tools.StorageTool", "format", "-t", "ewabeamTestClusterIdAA"]
        subprocess.run([*self.java, *storage, "-c", self.settings], check=True, capture_output=True)

    def listeners(self):
        return {"PLAINTEXT": self.address}

    def more_settings(self):
        return {}

    def command(self):
        return [*self.java, "kafka.Kafka", self.settings]

    def launch(self):
        if self.process is None:
            self.log.write_text("")
        super().launch()

    def ready(self):
        return "Kafka Server started" in self.log.read_text(errors="replace")

    def admin(self):
        """Keep it in a variable until its answers have come."""
        from confluent_kafka.admin import AdminClient

        return AdminClient({"bootstrap.servers": self.address, "log_level": 0})

    def producer(self, **settings):
        from confluent_kafka import Producer

        own = {name.replace("_", "."): value for name, value in settings.items()}
        return Producer({"bootstrap.servers": self.address, "log_level": 0, **own})

    def topic(self, partitions=1, name=None, settings=None, replicas=None):
        """Makes a new topic and returns its name. `replicas` has each partition's broker ids."""
        from confluent_kafka.admin import NewTopic

        name, admin = name or f"topic-{uuid.uuid4().hex[:12]}", self.admin()
        replicas = replicas or [[self.id]] * partitions
        topic = NewTopic(name, len(replicas), replica_assignment=replicas, config=settings or {})
        admin.create_topics([topic])[name].result(60)
        until(lambda: self.partitions(name))
        return name

    def partitions(self, topic):
        """What this broker knows of each: its `leader` (-1 for none) and its `isrs`."""
        admin = self.admin()
        found = admin.list_topics(timeout=60).topics.get(topic)
        return [found.partitions[number] for number in sorted(found.partitions)] if found else []

    def configure(self, topic, settings):
        from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

        admin, how = self.admin(), {"incremental_operation": AlterConfigOpType.SET}
        entries = [ConfigEntry(name, str(value), **how) for name, value in settings.items()]
        changed = ConfigResource("topic", topic, incremental_configs=entries)
        admin.incremental_alter_configs([changed])[changed].result(60)

        def is_known():
            now = admin.describe_configs([changed])[changed].result(60)
            return all(now[entry.name].value == entry.value for entry in entries)

        until(is_known)

    def delete(self, topic):
        admin = self.admin()
        admin.delete_topics([topic])[topic].result(60)
        until(lambda: not self.partitions(topic))

    def delete_records(self, topic, before, partition=0):
        """-1 stands for the partition's end."""
        from confluent_kafka import TopicPartition

        admin = self.admin()
        for deletion in admin.delete_records([TopicPartition(topic, partition, before)]).values():
            deletion.result(60)

    def url(self, topic):
        return f"kafka://{self.address}/{topic}"

    def send(self, topic, payloads, keys=None, **each):
        """Sends the payloads in order; those with the same key share a partition."""
        producer = self.producer(enable_idempotence=True, queue_buffering_max_messages=0)
        failures = []
        for row, payload in enumerate(payloads):
            key = None if keys is None else keys[row]
            producer.produce(
                topic, payload, key, on_delivery=lambda e, _: e and failures.append(e), **each
            )
        assert producer.flush(120) == 0 and not failures, failures[:1]

    def committed(self, topic, timeout=60, partitions=1, isolation="read_committed"):
        """The payloads that a consumer of committed messages finds in the first `partitions`."""
        from confluent_kafka import Consumer, KafkaError, TopicPartition

        settings = {"bootstrap.servers": self.address, "group.id": "test", "log_level": 0}
        settings |= {"isolation.level": isolation, "fetch.wait.max.ms": 20}
        consumer = Consumer(settings | {"enable.partition.eof": True, "enable.auto.commit": False})
        with closing(consumer):
            consumer.assign([TopicPartition(topic, number, 0) for number in range(partitions)])
            payloads, ended = [], set()
            while len(ended) < partitions:
                message = consumer.poll(timeout)
                assert message is not None
                if message.error():
                    assert message.error().code() == KafkaError._PARTITION_EOF, message.error()
                    ended.add(message.partition())
                else:
                    payloads.append(message.value())
        return payloads
