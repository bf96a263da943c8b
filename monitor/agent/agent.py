"""The agent: the one place where the stages are wired together."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from threading import Event
from typing import Protocol, TypeVar

from monitor.agent.evaluator import Evaluator
from monitor.agent.flink import FlinkIntake
from monitor.agent.intake import EventIntake, remember
from monitor.agent.runner import Failures
from monitor.agent.upkeep import Schedule, Snapshotter, Watchdog
from monitor.config.root import Config
from monitor.errors import StateError
from monitor.flink.contract import check_flink_models, counts_topic
from monitor.health import StreamHealth
from monitor.ledger.database import LEDGER_FILE, locked
from monitor.ledger.flink import stored_job
from monitor.ledger.ledger import Ledger
from monitor.notify.dispatcher import Notifier
from monitor.present.server import Server
from monitor.report import Report
from monitor.sources.base import Source, Subscription
from monitor.sources.kafka.admin import Cluster

log = logging.getLogger(__name__)
T = TypeVar("T")
TIDY_EVERY = timedelta(hours=1)
SNAPSHOT_RETRY = timedelta(minutes=15)
BYTES_PER_SECOND_OF_PAUSE = 100e6
"""A scan reads about ten times this in a second, so scans take about a tenth of a core."""


class Intake(Protocol):
    def start(self, wake: Callable[[], None]) -> None: ...
    def ingest(self, now: datetime) -> None: ...
    def health(self) -> list[StreamHealth]: ...
    def close(self) -> None: ...


def run_agent(
    config: Config,
    source: Source,
    stop: Event,
    *,
    config_path: Path | None = None,
    allow_data_loss: bool = False,
    cluster: Cluster | None = None,
) -> None:
    """Run until `stop` is set. `cluster` is the one that `source` was given."""
    check_flink_models(config)
    cluster = cluster or Cluster()
    agent = Agent(config, cluster, stop)
    with ExitStack() as stack:
        stack.enter_context(locked(config.state_dir))
        # Serving and delivering start first: opening the ledger may mean a long recount.
        server = Server(config, agent)
        stack.enter_context(closing(server)).start()
        notifier = stack.enter_context(closing(Notifier(config, config_path)))
        notifier.start()
        stack.enter_context(agent.watchdog.paging(notifier))
        with agent.watchdog.upkeep():
            ledger = Ledger(
                config.state_dir / LEDGER_FILE,
                config.models,
                memory_mb=config.ledger_memory_mb,
                allow_data_loss=allow_data_loss,
            )
        stack.enter_context(closing(ledger))
        _recall(cluster, config, ledger)
        intakes = _intakes(config, source, ledger, cluster, agent.failures)
        for intake in intakes:
            stack.enter_context(closing(intake))
        log.info("Watching %s. The status page is at %s", ", ".join(config.models), server.url)
        agent.run(ledger, notifier, intakes)
        ledger.record({}, {})
        ledger.db.checkpoint()
    log.info("Stopped.")


def _recall(cluster: Cluster, config: Config, ledger: Ledger) -> None:
    read = [
        Subscription(config.models[model].streams[stream].topic or "", state.position)
        for (model, stream), state in ledger.streams.items()
    ]
    read += [
        Subscription(counts_topic(tables.model), stored_job(tables).position)
        for tables in ledger.tables.values()
        if tables.model.flink
    ]
    stored = (state.cluster_id for state in ledger.streams.values())
    cluster.recall(next(filter(None, stored), None), read)


def _intakes(
    config: Config, source: Source, ledger: Ledger, cluster: Cluster, failures: Failures
) -> list[Intake]:
    own = {name: model for name, model in config.models.items() if not model.flink}
    counted = (name for name in config.models if name not in own)
    intakes: list[Intake] = [
        FlinkIntake(name, config.require_kafka(), ledger, cluster, failures) for name in counted
    ]
    return [EventIntake(config, own, source, ledger, failures), *intakes] if own else intakes


class Agent:
    """What happens when. Every job runs on the schedule's one thread."""

    def __init__(self, config: Config, cluster: Cluster, stop: Event) -> None:
        self.report: Report | None = None
        self.watchdog, self.failures = Watchdog(config), Failures()
        self._cluster = cluster
        self._config, self._schedule = config, Schedule(stop)
        self._evaluation_failed = False
        self._woken = False
        self._ingest_due = 0.0

    @property
    def stuck(self) -> bool:
        return self.watchdog.stuck

    @property
    def alive(self) -> bool:
        return not (self._evaluation_failed or self.stuck)

    @property
    def ready(self) -> bool:
        return self.report is not None or self._evaluation_failed

    def render(self, report: Report, output: Callable[[Report], T]) -> T:
        return self.failures.render(report, output)

    def run(self, ledger: Ledger, notifier: Notifier, intakes: list[Intake]) -> None:
        config, schedule = self._config, self._schedule
        snapshots = Snapshotter(config.snapshots, ledger, notifier) if config.snapshots else None
        self._ledger, self._intakes = ledger, intakes
        self._evaluator = Evaluator(config, ledger, notifier, snapshots, self.failures)
        self._evaluated_at = time.monotonic()
        expiring = partial(self.failures.guard, step="Expiring its history")
        schedule.every(config.evaluate_every, self._tick)
        self._keep_up(TIDY_EVERY, partial(ledger.tidy, guard=expiring))
        if config.snapshots and snapshots:
            self._keep_up(min(config.snapshots.every, SNAPSHOT_RETRY), snapshots.write_if_due)
        for intake in intakes:
            intake.start(self._wake)
        schedule.run()

    def _keep_up(self, interval: timedelta, upkeep: Callable[[datetime], None]) -> None:
        def job() -> None:
            with self.watchdog.upkeep():
                upkeep(_now())

        self._schedule.every(interval, job)

    def _tick(self) -> None:
        if time.monotonic() >= self._ingest_due:
            self._ingest()
        self._evaluate()

    def _wake(self) -> None:
        if not self._woken:
            self._woken = True
            self._schedule.soon(self._ingest_early)

    def _ingest_early(self) -> None:
        self._woken = False
        before = self._behind()
        self._ingest()
        after = self._behind()
        if after - before or (before and not after):
            self._evaluate()

    def _ingest(self) -> None:
        # A batch costs a scan of the ledger, so on a huge one they are spaced out, but never so
        # far that a stream would look behind.
        pause = self._ledger.db.size / BYTES_PER_SECOND_OF_PAUSE
        longest = self._config.require_kafka().caught_up_within / 2 - self._config.evaluate_every
        self._ingest_due = time.monotonic() + min(pause, longest.total_seconds())
        self._cluster.raise_if_refused()
        for intake in self._intakes:
            intake.ingest(_now())
        remember(self._ledger, self._streams(), self._cluster.id)

    def _evaluate(self) -> None:
        now, ticks = _now(), time.monotonic()
        elapsed, self._evaluated_at = timedelta(seconds=ticks - self._evaluated_at), ticks
        self._ledger.pass_time(now, elapsed)
        try:
            self.report = self._evaluator.evaluate(self._streams(), now, elapsed)
        except StateError:
            raise
        except Exception:
            # No one model is at fault. Nothing is lost by trying again.
            log.exception("The evaluation failed, so the last values are withheld.")
            self._evaluation_failed = True
        else:
            self._evaluation_failed = False
            self.watchdog.evaluated()

    def _streams(self) -> list[StreamHealth]:
        return [stream for intake in self._intakes for stream in intake.health()]

    def _behind(self) -> set[tuple[str, str]]:
        return {(each.model, each.stream) for each in self._streams() if not each.caught_up}


def _now() -> datetime:
    return datetime.now(UTC)
