import subprocess
import uuid
from contextlib import closing

from servers.process import HOST, QUICK_JVM, Server, free_port, installed, program

SETTINGS = """\
process.roles=broker,controller
node.id=1
listeners=PLAINTEXT://{address},CONTROLLER://{controller}
advertised.listeners=PLAINTEXT://{address}
controller.listener.names=CONTROLLER
controller.quorum.voters=1@{controller}
log.dirs={folder}/data
auto.create.topics.enable=false
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=1
group.initial.rebalance.delay.ms=0
log.cleaner.dedupe.buffer.size=2097152
log.retention.ms=-1
"""


class Kafka(Server):
    """One KRaft node with transactions. Topics outlive `stop()` and `kill()`."""

    def __init__(self, folder, heap="512m"):
        super().__init__(folder)
        self.java = [program("java"), *QUICK_JVM, f"-Xmx{heap}", "-cp", f"{installed('kafka')}/*"]
        self.settings = self.folder / "server.properties"
        controller = f"{HOST}:{free_port()}"
        self.settings.write_text(
            SETTINGS.format(address=self.address, controller=controller, folder=self.folder)
        )
        storage = ["kafka.tools.StorageTool", "format", "-t", "ewabeamTestClusterIdAA"]
        subprocess.run([*self.java, *storage, "-c", self.settings], check=True, capture_output=True)

    def command(self):
        return [*self.java, "kafka.Kafka", self.settings]

    def launch(self):
        if self.process is None:
            self.log.write_text("")
        super().launch()

    def ready(self):
        return "Kafka Server started" in self.log.read_text(errors="replace")

    def topic(self, partitions=1, name=None, settings=None):
        """Makes a new topic and returns its name."""
        from confluent_kafka.admin import AdminClient, NewTopic

        name = name or f"topic-{uuid.uuid4().hex[:12]}"
        admin = AdminClient({"bootstrap.servers": self.address, "log_level": 0})
        topic = NewTopic(name, partitions, 1, config=settings or {})
        admin.create_topics([topic])[name].result(60)
        return name

    def url(self, topic):
        return f"kafka://{self.address}/{topic}"

    def send(self, topic, payloads, keys=None):
        """Sends the payloads in order; those with the same key share a partition."""
        from confluent_kafka import Producer

        producer = Producer(
            {
                "bootstrap.servers": self.address,
                "enable.idempotence": True,
                "queue.buffering.max.messages": 0,
                "log_level": 0,
            }
        )
        failures = []
        for row, payload in enumerate(payloads):
            key = None if keys is None else keys[row]
            producer.produce(topic, payload, key, on_delivery=lambda e, _: e and failures.append(e))
        assert producer.flush(120) == 0 and not failures, failures[:1]

    def committed(self, topic, timeout=60):
        """The payloads that a consumer of committed messages finds in the first partition."""
        from confluent_kafka import Consumer, KafkaError, TopicPartition

        settings = {"bootstrap.servers": self.address, "group.id": "test", "log_level": 0}
        consumer = Consumer(settings | {"enable.partition.eof": True, "enable.auto.commit": False})
        with closing(consumer):
            consumer.assign([TopicPartition(topic, 0, 0)])
            payloads = []
            while (message := consumer.poll(timeout)) is not None and not message.error():
                payloads.append(message.value())
            assert message is not None and message.error().code() == KafkaError._PARTITION_EOF
        return payloads
