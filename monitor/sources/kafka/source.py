"""The agent's endless supply of records from Kafka."""

from collections.abc import Callable, Collection, Mapping
from threading import Event, Thread

from monitor.config.root import Kafka
from monitor.sources.kafka import causes
from monitor.sources.kafka.buffer import Buffer
from monitor.sources.kafka.cluster import Cluster
from monitor.sources.kafka.group import GroupCopy
from monitor.sources.kafka.options import client_settings
from monitor.sources.kafka.reader import read_until_stopped
from monitor.sources.records import Fetched, StreamKey, Subscription

CLOSE_SECONDS = 3
"""Only a name lookup, which nothing can interrupt, takes this long to end."""


class KafkaSource:
    """A `Source`. Bad settings raise at once; every later fault is a stream's `problem`."""

    def __init__(self, settings: Kafka, cluster: Cluster | None = None) -> None:
        self._servers = ", ".join(client_settings(settings)["bootstrap_servers"])
        self._settings, self._cluster = settings, cluster or Cluster()
        self._stop = Event()
        self._threads: list[Thread] = []

    def start(
        self, subscriptions: Mapping[StreamKey, Subscription], wake: Callable[[], None]
    ) -> None:
        subscriptions = {key: self._cluster.resume(each) for key, each in subscriptions.items()}
        within = self._settings.caught_up_within.total_seconds()
        self._buffer = Buffer(subscriptions, wake, within, causes.silent(self._servers))
        self._group = GroupCopy(self._settings, subscriptions)
        self._run(
            "kafka-reader",
            read_until_stopped,
            self._settings,
            self._buffer,
            self._cluster,
            self._stop,
        )
        if self._settings.group:
            self._run("kafka-group", self._group.copy_until_stopped, self._stop)

    def take(self, paused: Collection[StreamKey] = ()) -> dict[StreamKey, Fetched]:
        return self._buffer.take(paused)

    def stored(self, positions: Mapping[StreamKey, str]) -> None:
        self._group.update(positions)

    def close(self) -> None:
        self._stop.set()
        for thread in self._threads:
            thread.join(CLOSE_SECONDS)

    def _run(self, name: str, target: Callable[..., None], *arguments: object) -> None:
        thread = Thread(target=target, name=name, args=arguments, daemon=True)
        self._threads.append(thread)
        thread.start()
