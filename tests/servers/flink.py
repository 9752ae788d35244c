import time
from contextlib import ExitStack
from pathlib import Path

from ewabeam_jobs.flink.java import loopback_command, runner_jar
from ewabeam_jobs.flink.jobserver import job_server
from ewabeam_jobs.flink.rest import ENDED, Master, Unreachable
from servers.process import HOST, QUICK_JVM, NotInstalled, Server, free_port, installed, program

# What Flink's start scripts would work out from the size of a process.
SETTINGS = """\
jobmanager.rpc.address: {host}
jobmanager.rpc.port: {rpc_port}
jobmanager.bind-host: {host}
jobmanager.memory.process.size: 1600m
rest.address: {host}
rest.bind-address: {host}
rest.port: {port}
web.refresh-interval: 200
web.tmpdir: {folder}
io.tmp.dirs: {folder}
metrics.fetcher.update-interval: 500
heartbeat.interval: 1000
heartbeat.timeout: 120000
cluster.evenly-spread-out-slots: true
taskmanager.host: {host}
taskmanager.bind-host: {host}
taskmanager.numberOfTaskSlots: 1
taskmanager.cpu.cores: 1
taskmanager.memory.task.heap.size: 1536m
taskmanager.memory.task.off-heap.size: 1024m
taskmanager.memory.framework.heap.size: 128m
taskmanager.memory.framework.off-heap.size: 128m
taskmanager.memory.network.min: 64m
taskmanager.memory.network.max: 64m
taskmanager.memory.managed.size: 512m
taskmanager.memory.jvm-metaspace.size: 512m
taskmanager.memory.jvm-overhead.min: 192m
taskmanager.memory.jvm-overhead.max: 192m
"""
LOGGING = """\
rootLogger.level = WARN
rootLogger.appenderRef.console.ref = Console
appender.console.name = Console
appender.console.type = CONSOLE
appender.console.layout.type = PatternLayout
appender.console.layout.pattern = %d{HH:mm:ss} %p %c{1} %m%n
"""


class FlinkProcess(Server):
    def __init__(self, folder, main, settings, jvm):
        super().__init__(folder)
        self.main, self.settings, self.jvm = main, settings, jvm

    def command(self):
        flags = [*self.jvm, f"-Dlog4j.configurationFile={self.settings / 'log4j.properties'}"]
        main = f"org.apache.flink.runtime.{self.main}"
        java = loopback_command(program("java"), f"{installed('flink')}/*", main, flags)
        return [*java, "--configDir", self.settings]


class Flink:
    """A standalone cluster of task managers with one slot each, and a job server for it."""

    def __init__(self, folder, task_managers=2, jvm=QUICK_JVM):
        if not runner_jar().is_file():
            raise NotInstalled("Beam's Flink runner")
        installed("flink")
        self.folder, self.jvm = Path(folder), [*jvm, "-Xmx1664m"]
        self.job_manager = self._process("master", "entrypoint.StandaloneSessionClusterEntrypoint")
        self.task_managers = [
            self._process(f"worker-{number}", "taskexecutor.TaskManagerRunner")
            for number in range(task_managers)
        ]
        self.address = self.job_manager.address
        self.master = Master(self.address)
        self.endpoint = None
        self._stack = ExitStack()
        ports = {"port": self.job_manager.port, "rpc_port": free_port()}
        (self.folder / "config.yaml").write_text(SETTINGS.format(host=HOST, folder=folder, **ports))
        (self.folder / "log4j.properties").write_text(LOGGING)

    def _process(self, name, main):
        return FlinkProcess(self.folder / name, main, self.folder, self.jvm)

    @property
    def beam_args(self):
        """For `--runner flink`. Sharing one job server saves each job its start."""
        return [f"--flink_master={self.address}", f"--job_endpoint={self.endpoint}"]

    def start(self, timeout=240):
        """Starts whatever does not run, such as a task manager that a test killed."""
        processes = [self.job_manager, *self.task_managers]
        for process in processes:
            process.launch()
        if self.endpoint is None:
            server = job_server(program("java"), str(runner_jar()), self.jvm)
            self.endpoint = self._stack.enter_context(server)
        deadline = time.monotonic() + timeout
        while self._slots() != len(self.task_managers):
            if time.monotonic() > deadline or any(p.process.poll() is not None for p in processes):
                logs = "\n".join(process.log.read_text()[-2000:] for process in processes)
                self.kill()
                raise RuntimeError(f"Flink did not start:\n{logs}")
            time.sleep(0.2)
        return self

    def _slots(self):
        try:
            return self.master.call("/overview")["slots-total"]
        except Unreachable:
            return 0

    def jobs(self):
        """Newest first."""
        return sorted(self.master.call("/jobs/overview")["jobs"], key=lambda j: -j["start-time"])

    def cancel_all(self):
        for job in self.jobs():
            if job["state"] not in ENDED:
                self.master.cancel(job["jid"])

    def kill(self):
        self._stack.close()
        self.endpoint = None
        for process in [*self.task_managers, self.job_manager]:
            process.kill()

    def __enter__(self):
        return self.start()

    def __exit__(self, *error):
        self.kill()
