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
        self.settings.write_text(
            SETTINGS.format(port=self.port, host=HOST, user=getpass.getuser(), folder=self.folder)
            + more_settings
        )

    def command(self):
        return [program("mosquitto"), "-c", self.settings]

    def url(self, topic_filter):
        return f"mqtt://{self.address}/{topic_filter}"
