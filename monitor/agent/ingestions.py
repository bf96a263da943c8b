"""Which ingestions a config needs, and which of them a reload must replace."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Protocol

from monitor.agent.failures import Failures
from monitor.agent.flink import FlinkIngestion
from monitor.agent.ingestion import EventIngestion, remember
from monitor.agent.runner import MAX_MODELS_AT_EVERY_TICK
from monitor.config.root import Config, Kafka
from monitor.flink.contract import counts_topic
from monitor.health import StreamHealth
from monitor.ledger.database import to_minute
from monitor.ledger.flink import stored_job
from monitor.ledger.ledger import Ledger
from monitor.sources.base import StreamKey, Subscription
from monitor.sources.kafka.admin import Cluster
from monitor.sources.mixed import MixedSource

SECONDS_PER_MODEL = 1
"""The pause for each model. A batch, however small, takes up to a tenth of it to process."""
BYTES_PER_SECOND_OF_PAUSE = 100e6
"""A scan reads about ten times this in a second, so scans take about a tenth of a core."""
READS_PER_EVALUATION, READS_PER_PAUSE = 5, 3
"""How often quiet topics are read at least: between two evaluations, or in many models' pause.

A broker that freezes while the reader rests is noticed that much later, and must be within 30 s.
"""


class Ingestion(Protocol):
    """Brings some models' streams into the ledger, and reports how far they have come."""

    def start(self, wake: Callable[[], None]) -> None: ...
    def ingest(self, now: datetime) -> None: ...
    def health(self) -> list[StreamHealth]: ...
    def close(self) -> None: ...


class Pace:
    """Spaces costly batches out, but never so far that a stream would look behind."""

    def __init__(self) -> None:
        self._scan_due = self._models_due = 0.0
        self._minute: int | None = None

    def is_due(self, ticks: float, now: datetime) -> bool:
        """Return whether the next batch may start. `ticks` is `time.monotonic()`."""
        # Every model is evaluated anew as the minute turns, so a batch costs least just then.
        rested = ticks >= self._models_due or to_minute(now) != self._minute
        return rested and ticks >= self._scan_due

    def start(self, config: Config, ledger_bytes: int, ticks: float, now: datetime) -> None:
        """Note that a batch starts, and work out when the next is due."""
        half = config.caught_up_within.total_seconds() / 2
        longest = half - config.evaluate_every.total_seconds()
        self._scan_due = ticks + min(ledger_bytes / BYTES_PER_SECOND_OF_PAUSE, longest)
        self._models_due = ticks + _pause_for_models(config).total_seconds()
        self._minute = to_minute(now)


def _pause_for_models(config: Config) -> timedelta:
    """Return how far apart the batches of so many models are. A few models need no pause."""
    models = len(config.models)
    seconds = models * SECONDS_PER_MODEL if models > MAX_MODELS_AT_EVERY_TICK else 0
    return min(timedelta(seconds=seconds), config.caught_up_within / 2)


class Ingestions:
    """The running ingestions: one for the models that the agent counts, one per Flink model."""

    def __init__(
        self, ledger: Ledger, failures: Failures, agent_id: str, move_to_cluster: str | None
    ) -> None:
        self._ledger, self._failures, self._agent_id = ledger, failures, agent_id
        self._cluster = Cluster(move_to_cluster)
        _recall_positions(self._cluster, ledger)
        self._running: dict[str | None, tuple[object, Ingestion]] = {}
        """Each ingestion after the settings that it was made for, by its Flink model or None."""

    def __iter__(self) -> Iterator[Ingestion]:
        return (ingestion for _, ingestion in self._running.values())

    def ingest(self) -> None:
        """Store all that has been read, and what a restart must know of each stream."""
        self._cluster.raise_if_refused()
        for ingestion in self:
            ingestion.ingest(datetime.now(UTC))
        remember(self._ledger, self.health(), self._cluster.id)

    def health(self) -> list[StreamHealth]:
        return [stream for ingestion in self for stream in ingestion.health()]

    @property
    def are_waiting(self) -> bool:
        """Whether any stream has left a file for the moment, since it is still being written."""
        return any(isinstance(running, EventIngestion) and running.waiting for running in self)

    def apply_config(self, config: Config, wake: Callable[[], None]) -> None:
        """Start the ingestions that the config needs, replacing only those whose settings changed.

        The ledger must have applied the config first.
        """
        ledger, cluster, failures = self._ledger, self._cluster, self._failures
        kafka = config.kafka and _with_own_group(config.kafka, self._agent_id)
        models = {name: tables.model for name, tables in ledger.tables.items()}
        counted_here = {name: model for name, model in models.items() if not model.flink}
        max_rest = max(
            config.evaluate_every / READS_PER_EVALUATION,
            _pause_for_models(config) / READS_PER_PAUSE,
        )
        reading = kafka, config.schema_registry, config.files, counted_here, max_rest
        wanted: dict[str | None, object] = {None: reading} if counted_here else {}
        wanted |= {name: (kafka, model) for name, model in models.items() if model.flink}
        stale = [
            name for name, (made_for, _) in self._running.items() if wanted.get(name) != made_for
        ]
        closed = {name: self._running.pop(name)[1] for name in stale}
        for ingestion in closed.values():
            ingestion.close()
        for name in [name for name in wanted if name not in self._running]:
            if name:
                assert kafka, "A model that Flink counts reads topics."
                ingestion = FlinkIngestion(name, kafka, ledger, cluster, failures)
            else:
                source = MixedSource(kafka, cluster, config.caught_up_within, max_rest)
                ingestion = EventIngestion(config, counted_here, source, ledger, failures)
                if isinstance(before := closed.get(None), EventIngestion):
                    ingestion.take_over(before)
            self._running[name] = wanted[name], ingestion
            ingestion.start(wake)

    def close(self) -> None:
        for ingestion in self:
            ingestion.close()


def _recall_positions(cluster: Cluster, ledger: Ledger) -> None:
    """Tell the cluster's guard which cluster the ledger was read from, and how far."""
    read = [
        Subscription(settings.topic, state.position, state.rewind)
        for name, tables in ledger.tables.items()
        for stream, settings in tables.model.streams.items()
        if settings.topic
        for state in [ledger.streams[StreamKey(name, stream)]]
    ]
    read += [
        Subscription(counts_topic(tables.model), stored_job(tables).position)
        for tables in ledger.tables.values()
        if tables.model.flink
    ]
    stored = (state.cluster_id for state in ledger.streams.values())
    cluster.recall(next(filter(None, stored), None), read)


def _with_own_group(kafka: Kafka, agent_id: str) -> Kafka:
    """Name a consumer group for this agent, or two would overwrite each other's offsets."""
    if "group" in kafka.model_fields_set:
        return kafka
    return kafka.but(group=f"{kafka.group}-{agent_id}")
