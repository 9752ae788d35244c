import getpass

from servers.process import HOST, Server, program

SETTINGS = """\
listener {port} {host}
allow_anonymous true
user {user}
persistence true
persistence_location {folder}/
"""


class Mosquitto(Server):
    """An MQTT broker with default limits. Lasting sessions outlive `stop()`."""

    def __init__(self, folder, more_settings=""):
        super().__init__(folder)
        self.settings = self.folder / "mosquitto.conf"
        self.configure(more_settings)

    def configure(self, more_settings):
        """From the next start."""
        self.settings.write_text(
            SETTINGS.format(port=self.port, host=HOST, user=getpass.getuser(), folder=self.folder)
            + more_settings
        )

    def forget_sessions(self):
        self.stop()
        (self.folder / "mosquitto.db").unlink()
        self.start()

    def command(self):
        return [program("mosquitto"), "-c", self.settings]

    def url(self, topic_filter):
        return f"mqtt://{self.address}/{topic_filter}"

    def publish(self, topic, payloads):
        from paho.mqtt.publish import multiple

        multiple([(topic, payload, 1, False) for payload in payloads], HOST, self.port)

    def open_session(self, client_id, topic_filter):
        """Leaves a lasting session behind, for which the broker queues messages."""
        import paho.mqtt.client as paho

        client = paho.Client(paho.CallbackAPIVersion.VERSION2, client_id, clean_session=False)
        client.on_connect = lambda *_: client.subscribe(topic_filter, qos=1)
        client.on_subscribe = lambda *_: client.disconnect()
        client.connect(HOST, self.port)
        client.loop_forever()
