"""One source for all of an agent's streams, whether they read topics or follow paths."""

from collections.abc import Callable, Collection, Mapping
from datetime import timedelta
from typing import Any

from monitor.config.root import Kafka
from monitor.sources.base import Fetched, Source, StreamKey, Subscription
from monitor.sources.folders.source import FolderSource
from monitor.sources.folders.subscription import FileSubscription
from monitor.sources.kafka.admin import Cluster
from monitor.sources.kafka.source import KafkaSource


class MixedSource:
    """A `Source` that hands each stream to the source of its kind, and starts only those."""

    def __init__(
        self,
        kafka: Kafka | None,
        cluster: Cluster,
        caught_up_within: timedelta,
        max_rest: timedelta = timedelta(0),
    ) -> None:
        """`max_rest` is how long the reading of topics may rest once it has reached their ends."""
        self._max_rest = max_rest
        self._kafka, self._cluster, self._caught_up_within = kafka, cluster, caught_up_within
        self._sources: list[tuple[Source[Any], Collection[StreamKey]]] = []

    def start(
        self,
        subscriptions: Mapping[StreamKey, Subscription | FileSubscription],
        wake: Callable[[], None],
    ) -> None:
        paths = {key: s for key, s in subscriptions.items() if isinstance(s, FileSubscription)}
        topics = {key: s for key, s in subscriptions.items() if key not in paths}
        if topics:
            assert self._kafka, "A config that reads a topic has the settings for Kafka."
            kafka = KafkaSource(self._kafka, self._cluster, self._max_rest)
            self._sources.append((kafka, set(topics)))
        if paths:
            folders = FolderSource(self._caught_up_within.total_seconds())
            self._sources.append((folders, set(paths)))
        for source, keys in self._sources:
            source.start({key: subscriptions[key] for key in keys}, wake)

    def poll(self, paused: Collection[StreamKey] = ()) -> dict[StreamKey, Fetched]:
        polls = (source.poll(paused) for source, _ in self._sources)
        return {key: fetched for poll in polls for key, fetched in poll.items()}

    def commit(self, positions: Mapping[StreamKey, str]) -> None:
        for source, keys in self._sources:
            source.commit({key: position for key, position in positions.items() if key in keys})

    def close(self) -> None:
        for source, _ in self._sources:
            source.close()
