"""A real Apache Flink cluster on loopback, started for one SQL job as the operator starts it."""

import fcntl
import json
import shutil
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import duckdb
import httpx

from monitor.events.batch import EMPTY, SET_ASIDE
from tests.support.services import CACHE, Service, free_port, require, unavailable, wait_until

VERSION = "2.2.1"
FROM_MAVEN = {
    "flink-sql-connector-kafka": "5.0.0-2.2",
    "flink-sql-gateway": VERSION,
}
INSTALL_JAVA = "apt-get install default-jre-headless (17 or later)"
SQL_DRIVER = "org.apache.flink.table.runtime.application.SqlDriver"
JOB_MANAGER = "org.apache.flink.container.entrypoint.StandaloneApplicationClusterEntryPoint"
TASK_MANAGER = "org.apache.flink.runtime.taskexecutor.TaskManagerRunner"
OPENED = ("lang", "net", "io", "nio", "text", "time", "util", "util.concurrent.atomic")
JVM = [
    *("-Xmx768m", "-XX:+UseSerialGC", "-XX:-UsePerfData"),
    *(f"--add-opens=java.base/java.{package}=ALL-UNNAMED" for package in OPENED),
]
# Flink's start scripts would work these out, in one more JVM for each process.
MEMORY = {
    "framework.heap.size": "128m",
    "framework.off-heap.size": "128m",
    "task.heap.size": "512m",
    "task.off-heap.size": "0m",
    "managed.size": "384m",
    "network.min": "64m",
    "network.max": "64m",
    "jvm-metaspace.size": "256m",
    "jvm-overhead.min": "192m",
    "jvm-overhead.max": "192m",
}
HOSTS = (
    *("jobmanager.rpc.address", "jobmanager.bind-host", "rest.address", "rest.bind-address"),
    *("taskmanager.host", "taskmanager.bind-host"),
)
LOGGING = """rootLogger = WARN, out
appender.out.type = Console
appender.out.name = out
appender.out.layout.type = PatternLayout
appender.out.layout.pattern = %d %p %c{1} %m%n
"""


def distribution():
    """The folder with Flink's `lib` and `opt`, which pip and Maven fetch on first use."""
    home = CACHE / f"flink-{VERSION}"
    home.mkdir(parents=True, exist_ok=True)
    with (home / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (home / "pyflink").is_dir():
            _fetch(home / "partial")
            (home / "partial/pyflink").rename(home / "pyflink")
            shutil.rmtree(home / "partial")
    return home / "pyflink"


def _fetch(folder):
    maven = require("mvn", install="apt-get install maven")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", folder]
    copy = [maven, "-q", "-B", "dependency:copy", "-DoutputDirectory=pyflink/lib"]
    for command in (
        [*pip, f"apache-flink-libraries=={VERSION}"],
        *([*copy, f"-Dartifact=org.apache.flink:{a}:{v}"] for a, v in FROM_MAVEN.items()),
    ):
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if done.returncode:
            unavailable(f"Flink could not be fetched:\n{(done.stdout + done.stderr)[-2000:]}")


def _class_path(*folders):
    """Flink's own jar goes last, as its scripts have it."""
    jars = [jar for folder in folders for jar in distribution().glob(f"{folder}/*.jar")]
    return ":".join(map(str, sorted(jars, key=lambda jar: ("flink-dist" in jar.name, jar))))


def _write_config(directory, settings):
    lines = (f"{key}: {json.dumps(value)}\n" for key, value in settings.items())
    (directory / "config.yaml").write_text("".join(lines))


class SqlClient(Service):
    """What `sql-client.sh` starts. It runs the job in its own process, which saves two JVMs."""

    def start(self, *arguments):
        settings = {
            **dict.fromkeys(HOSTS, "127.0.0.1"),
            "execution.target": "local",
            "table.dml-sync": True,
            "io.tmp.dirs": str(self.directory),
            "execution.checkpointing.dir": (self.directory / "checkpoints").as_uri(),
        }
        _write_config(self.directory, settings)
        java = [require("java", install=INSTALL_JAVA), *JVM, "-XX:TieredStopAtLevel=1"]
        folders = [f"-D{name}={self.directory}" for name in ("java.io.tmpdir", "user.home")]
        main = [
            "-cp",
            _class_path("lib", "opt"),
            "org.apache.flink.table.client.SqlClient",
            *arguments,
        ]
        self.launch(
            ["env", f"FLINK_CONF_DIR={self.directory}", *java, *folders, *main], lambda: True
        )


class Cluster(ExitStack):
    """A JobManager and TaskManagers of one slot each, killed at the end of a `with` block."""

    def __init__(self, directory, environment=None, *, optimised=False):
        """A short job gains nothing from the optimising compiler; a benchmark does."""
        super().__init__()
        self.directory = Path(directory)
        self.task_managers = []
        self._environment = [f"{name}={value}" for name, value in (environment or {}).items()]
        self._jvm = JVM if optimised else [*JVM, "-XX:TieredStopAtLevel=1"]
        self._port = free_port()
        self._client = httpx.Client(base_url=f"http://127.0.0.1:{self._port}", trust_env=False)

    def start(self, sql, task_managers=2):
        self._configure(task_managers)
        script = self.directory / "job.sql"
        script.write_text(sql)
        arguments = ["--job-classname", SQL_DRIVER, "--scriptUri", script.as_uri()]
        self.job_manager = self._launch("jobmanager", JOB_MANAGER, *arguments)
        for _ in range(task_managers):
            self.add_task_manager()
        wait_until(self._runs, lambda: f"the job:\n{self.output()}", timeout=400, every=0.5)
        return self

    def add_task_manager(self):
        self.task_managers.append(
            self._launch(f"taskmanager-{len(self.task_managers)}", TASK_MANAGER)
        )

    def job(self, path=""):
        [job] = self._client.get("/jobs").json()["jobs"]
        return self._client.get(f"/jobs/{job['id']}{path}").json()

    def output(self):
        return "\n".join(s.output()[-6000:] for s in (self.job_manager, *self.task_managers))

    def _runs(self):
        assert self.job_manager.process.poll() is None, self.output()
        with suppress(httpx.TransportError, KeyError, ValueError):
            vertices = self.job()["vertices"]
            return vertices and all(vertex["status"] == "RUNNING" for vertex in vertices)

    def _configure(self, parallelism):
        settings = {
            **dict.fromkeys(HOSTS, "127.0.0.1"),
            **{f"taskmanager.memory.{key}": size for key, size in MEMORY.items()},
            "taskmanager.cpu.cores": 1,
            "taskmanager.numberOfTaskSlots": 1,
            "parallelism.default": parallelism,
            "rest.port": self._port,
            "jobmanager.rpc.port": free_port(),
            "io.tmp.dirs": str(self.directory),
            "web.tmpdir": str(self.directory),
            "web.refresh-interval": 500,
            "execution.checkpointing.dir": (self.directory / "checkpoints").as_uri(),
            "heartbeat.interval": "1 s",
            "heartbeat.timeout": "120 s",
            "cluster.registration.max-timeout": "1 s",
            "cluster.registration.error-delay": "1 s",
            "pekko.ask.timeout": "120 s",
        }
        self.directory.mkdir(parents=True, exist_ok=True)
        _write_config(self.directory, settings)
        (self.directory / "log4j2.properties").write_text(LOGGING)

    def _launch(self, name, main, *arguments):
        java = require("java", install=INSTALL_JAVA)
        command = [
            *("env", f"FLINK_CONF_DIR={self.directory}", *self._environment, java, *self._jvm),
            f"-Djava.io.tmpdir={self.directory}",
            f"-Dlog4j.configurationFile={self.directory / 'log4j2.properties'}",
            *("-cp", _class_path("lib"), main, "--configDir", self.directory, *arguments),
        ]
        service = self.enter_context(Service(self.directory / name))
        service.launch(command, lambda: True)
        return service


def ledger_cells(agent):
    """Per model of a stopped agent, {(minute, *cell): predictions}, for each attribute alone.

    The ledger of a model with many attributes holds no cells of them all together. The
    predictions without a decision are left out, since the job does not pass them on.
    """
    with duckdb.connect(agent.state / "ledger.duckdb", read_only=True) as ledger:
        return {
            model: {
                tuple(cell): n
                for *cell, n in ledger.sql(f"""
                    SELECT DISTINCT * EXCLUDE (grouping_set) FROM (
                        SELECT * EXCLUDE (cell, n), sum(n) FROM (
                            UNPIVOT (
                                FROM model_{number}.counts JOIN model_{number}.cells USING (cell)
                            ) ON COLUMNS('^attribute:')
                        ) WHERE decision IS NOT NULL
                            AND decision NOT IN ('{EMPTY}', '{SET_ASIDE}')
                        GROUP BY ALL HAVING sum(n) <> 0
                    )
                """).fetchall()
            }
            for model, number in ledger.sql("SELECT model, number FROM models").fetchall()
        }
