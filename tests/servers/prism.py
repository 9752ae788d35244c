from servers.process import HOST, Server, installed


class Prism(Server):
    """Beam's default runner, without its web page, which would listen on every interface.

    Its workers are threads of this process. Beam's own LOOPBACK pool is named `localhost`, which
    Prism may resolve to an address where the same port is another server's.
    """

    def __init__(self, folder):
        from apache_beam.runners.worker.worker_pool_main import BeamFnExternalWorkerPoolServicer

        super().__init__(folder)
        self.binary = installed("prism") / "prism"
        pool, self._pool = BeamFnExternalWorkerPoolServicer.start(host=HOST)
        self.beam_args = [
            f"--job_endpoint={self.address}",
            "--environment_type=EXTERNAL",
            f"--environment_config={pool}",
        ]

    def command(self):
        return [self.binary, f"--job_port={self.port}", "--serve_http=false", "--log_level=warn"]

    def __exit__(self, *error):
        self.kill()
        self._pool.stop(0)
