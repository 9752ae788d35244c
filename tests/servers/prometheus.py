import json
import subprocess
import urllib.error
import urllib.parse
import urllib.request

from servers.process import Server, installed

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def fetch(url):
    with _DIRECT.open(url, timeout=120) as answer:
        return answer.read()


def promtool(*words, text=b""):
    """Fails with what promtool has to say."""
    command = [installed("prometheus") / "usr/bin/promtool", *words]
    done = subprocess.run(command, input=text, capture_output=True, timeout=120)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()


class Prometheus(Server):
    """Debian's build, on the prometheus.yml in its folder."""

    def command(self):
        return [
            installed("prometheus") / "usr/bin/prometheus",
            f"--config.file={self.folder / 'prometheus.yml'}",
            f"--storage.tsdb.path={self.folder / 'data'}",
            f"--web.listen-address={self.address}",
        ]

    def ready(self):
        try:
            return bool(fetch(f"http://{self.address}/-/ready"))
        except urllib.error.URLError:
            return False

    def query(self, expression):
        """Each series' labels and value."""
        url = f"http://{self.address}/api/v1/query?{urllib.parse.urlencode({'query': expression})}"
        series = json.loads(fetch(url))["data"]["result"]
        return [(one["metric"], float(one["value"][1])) for one in series]
