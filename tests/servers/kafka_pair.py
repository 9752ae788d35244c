"""A cluster of two brokers that also take logins, with certificates made on the spot."""

import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

from servers.certificates import make_certificates
from servers.kafka import Kafka, until
from servers.process import HOST, free_port

PASSWORD = "hunter2"
USERS = ("admin", "writer")  # the second has only the rights that a test gives it


class GuardedKafka(Kafka):
    """Open at `address`; wants a password at `sasl`, and a client certificate at `tls`."""

    def __init__(self, folder, joins=None):
        self.sasl, self.tls = (f"{HOST}:{free_port()}" for _ in range(2))
        self.certificates = Path(folder).parent
        super().__init__(folder, joins=joins)

    def listeners(self):
        return {"PLAINTEXT": self.address, "SASL_SSL": self.sasl, "SSL": self.tls}

    def more_settings(self):
        users = " ".join(f'user_{user}="{PASSWORD}"' for user in USERS)
        login = f"org.apache.kafka.common.security.plain.PlainLoginModule required {users};"
        own = self.folder / "broker.pem"
        own.write_text(
            "".join((self.certificates / f"broker.{x}").read_text() for x in ("key", "pem"))
        )
        return {
            "listener.security.protocol.map": ",".join(
                ["CONTROLLER:PLAINTEXT", *(f"{name}:{name}" for name in self.listeners())]
            ),
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": own,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.certificates / "issuer.pem",
            "listener.name.ssl.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": "PLAIN",
            "listener.name.sasl_ssl.plain.sasl.jaas.config": login,
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS;User:admin;User:CN=client",
            "quota.window.num": 2,
        }

    def limit_rate(self, client_id, bytes_a_second):
        command = [Path(__file__).with_name("Quota.java"), self.address, client_id]
        command += [str(bytes_a_second)]
        subprocess.run([*self.java, *command], check=True, capture_output=True)

    def allow(self, user, *rights):
        """Each right is a kind of resource, the start of its name, and an operation."""
        from confluent_kafka import admin as api

        admin, prefixed = self.admin(), api.ResourcePatternType.PREFIXED
        whom, allow = (f"User:{user}", "*"), api.AclPermissionType.ALLOW
        bindings = [
            api.AclBinding(kind, name, prefixed, *whom, operation, allow)
            for kind, name, operation in rights
        ]
        for created in admin.create_acls(bindings).values():
            created.result(60)

    def lead_again(self, topic):
        """Gives each partition back to its first replica, once that has caught up."""
        from confluent_kafka import ElectionType, TopicPartition

        until(lambda: all(len(p.isrs) == len(p.replicas) for p in self.partitions(topic)))
        admin, places = self.admin(), [TopicPartition(topic, p.id) for p in self.partitions(topic)]
        admin.elect_leaders(ElectionType.PREFERRED, places).result(60)
        until(lambda: all(p.leader == p.replicas[0] for p in self.partitions(topic)))


@contextmanager
def kafka_pair(folder):
    """The first is the controller and holds Kafka's own topics, so the second can be stopped."""
    make_certificates(folder)
    with ExitStack() as running:
        first = GuardedKafka(Path(folder, "first"))
        running.callback(first.kill)
        first.launch()
        second = GuardedKafka(Path(folder, "second"), joins=first)
        first.start()
        for name in ("__consumer_offsets", "__transaction_state"):
            first.topic(name=name, settings={"cleanup.policy": "compact"})
        yield first, running.enter_context(second)
