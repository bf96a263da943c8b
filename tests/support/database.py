"""Real PostgreSQL, and Kafka Connect running Debezium on it."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.support.broker import QUICK_JVM, VERSION, maven_jars
from tests.support.services import Service, free_port, require, unavailable, wait_until

DEBEZIUM = "3.8.0.Final"
CONVERTER = "org.apache.kafka.connect.json.JsonConverter"
FLATTEN = {"transforms": "u", "transforms.u.type": "io.debezium.transforms.ExtractNewRecordState"}


class Postgres(Service):
    def start(self):
        found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        if not found:
            unavailable("PostgreSQL is not installed. Install it with: apt-get install postgresql")
        self.programs, self.port = found[-1].parent, free_port()
        # It refuses to run as root, and its own user cannot reach pytest's folders.
        self.data, user = tempfile.mkdtemp(prefix="postgres-"), []
        if os.getuid() == 0:
            shutil.chown(self.data, "postgres")
            user = ["setpriv", "--reuid=postgres", "--regid=postgres", "--clear-groups"]
        made = [self.programs / "initdb", "-A", "trust", "-U", "postgres", "-N", "-D", self.data]
        subprocess.run([*user, *made], check=True, capture_output=True, cwd="/")
        where = ["-D", self.data, "-p", str(self.port), "-h", "127.0.0.1", "-k", ""]
        settings = ["-c", "wal_level=logical", "-c", "fsync=off", "-c", "timezone=UTC"]
        command = [*user, self.programs / "postgres", *where, *settings]
        self.launch(command, lambda: "ready to accept connections" in self.output())
        self.run("CREATE PUBLICATION dbz_publication FOR ALL TABLES")
        return self

    def run(self, sql):
        login = ["-h", "127.0.0.1", "-p", str(self.port), "-U", "postgres"]
        command = [self.programs / "psql", *login, "-XAtq", "-v", "ON_ERROR_STOP=1"]
        done = subprocess.run(command, input=sql, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def rows(self, query):
        return json.loads(self.run(f"SELECT json_agg(found) FROM ({query}) found"))

    def kill(self):
        if self.process:
            self.process.send_signal(3)  # Its immediate shutdown, which also ends its children.
            self.process.wait()
            shutil.rmtree(self.data)


class Connect(Service):
    def start(self, broker, database, connectors):
        """Each connector's name is the prefix of its topics. Returns after the snapshots."""
        java = require("java", install="apt-get install default-jre-headless (17 or later)")
        runtime = maven_jars(
            f"connect-{VERSION}",
            f"org.apache.kafka:connect-runtime:{VERSION}",
            "org.slf4j:slf4j-simple:1.7.36",
        )
        plugin = self.directory / "plugins" / "debezium"
        plugin.mkdir(parents=True)
        connector = f"io.debezium:debezium-connector-postgres:{DEBEZIUM}"
        for jar in maven_jars(f"debezium-{DEBEZIUM}", connector).iterdir():
            if not jar.name.startswith(("kafka-clients", "connect-api", "slf4j-api")):
                shutil.copy(jar, plugin)
        worker = {
            "bootstrap.servers": broker.address,
            "key.converter": CONVERTER,
            "value.converter": CONVERTER,
            "offset.storage.file.filename": self.directory / "offsets",
            "plugin.path": plugin.parent,
            "plugin.discovery": "service_load",
            "listeners": f"http://127.0.0.1:{free_port()}",
        }
        source = {
            "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
            "database.hostname": "127.0.0.1",
            "database.port": database.port,
            "database.user": "postgres",
            "database.password": "none",
            "database.dbname": "postgres",
            "plugin.name": "pgoutput",
        }
        files = [self._properties("worker", worker)]
        for name, own in connectors.items():
            names = dict.fromkeys(["name", "slot.name", "topic.prefix"], name)
            files.append(self._properties(name, source | names | own))
        main = "org.apache.kafka.connect.cli.ConnectStandalone"
        self.launch([java, *QUICK_JVM, "-cp", runtime / "*", main, *files], lambda: True)
        wait_until(
            lambda: self.output().count("Processing messages") >= len(connectors),
            lambda: f"the snapshots:\n{self.output()[-4000:]}",
            timeout=300,
        )
        return self

    def _properties(self, name, settings):
        file = self.directory / f"{name}.properties"
        file.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        return file
