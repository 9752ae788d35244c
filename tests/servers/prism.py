from servers.process import Server, installed


class Prism(Server):
    """Beam's default runner, without its web page, which would listen on every interface."""

    def __init__(self, folder):
        super().__init__(folder)
        self.binary = installed("prism") / "prism"
        self.beam_args = [f"--job_endpoint={self.address}", "--environment_type=LOOPBACK"]

    def command(self):
        return [self.binary, f"--job_port={self.port}", "--serve_http=false", "--log_level=warn"]
