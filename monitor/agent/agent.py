"""The agent: the one place where the stages are wired together."""

import logging
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial
from threading import Event
from typing import NamedTuple, TypeVar

import pyarrow as pa

from monitor.agent.evaluator import Evaluator
from monitor.agent.failures import Failures
from monitor.agent.history_schedule import HistorySchedule
from monitor.agent.inbox import Inbox
from monitor.agent.ingestions import Ingestions, Pace
from monitor.agent.maintenance import Schedule, Watchdog
from monitor.agent.recent import RecentReader
from monitor.agent.reload import ConfigFiles, check_runnable, in_brief
from monitor.agent.snapshots import Snapshotter
from monitor.config.root import Config
from monitor.errors import FairmonError, StateError
from monitor.health import StreamHealth
from monitor.ledger.database import LEDGER_FILE, locked
from monitor.ledger.ledger import Ledger
from monitor.notify.dispatcher import Notifier
from monitor.offline.history import read_history
from monitor.offline.history_writer import HistoryWriter
from monitor.present.memory import MAX_CELLS_OF_A_HISTORY
from monitor.present.reports.periods import By, History
from monitor.present.web.recent import Recent, Story
from monitor.present.web.routes import Server
from monitor.report import Report
from monitor.store import history, limits
from monitor.store.sqlite import Store

log = logging.getLogger(__name__)
T = TypeVar("T")
TIDY_EVERY = timedelta(hours=1)
LOOK_EVERY = timedelta(seconds=1)
"""How often the agent looks for a changed config, and for a request for a snapshot, at least."""


class StartOptions(NamedTuple):
    """What the command line asks of the start. No reload repeats it."""

    allow_data_loss: bool | Collection[str] = False
    reread: Collection[str] = ()
    move_to_cluster: str | None = None


class Parts(NamedTuple):
    """What an agent holds open from its start to its end."""

    ledger: Ledger
    history_store: Store
    notifier: Notifier
    server: Server | None


def run_agent(
    config: Config,
    stop: Event,
    *,
    files: ConfigFiles | None = None,
    options: StartOptions | None = None,
    tell: Callable[[], Story | None] = lambda: None,
) -> None:
    """Run until `stop` is set. `files` are those that `config` was loaded from.

    `tell` is for a simulation, and returns the story that the status page tells of it.
    """
    agent = Agent(config, options or StartOptions(), files, stop, tell)
    with opened(config, agent, serve=True) as parts:
        agent.run(parts)
    log.info("Stopped.")


@contextmanager
def opened(config: Config, agent: "Agent", *, serve: bool) -> Iterator[Parts]:
    """Lock and open the state, and start delivering and, if asked, serving."""
    check_runnable(config)
    options = agent.options
    with ExitStack() as stack:
        stack.enter_context(locked(config.state_dir))
        history_store = Store(config.state_dir, history.MIGRATIONS, history.FILE)
        with stack.enter_context(closing(history_store)).transaction() as db:
            limits.apply_config(db, config, options.allow_data_loss, _now())
        Inbox.make_folders(config)
        agent.inbox.apply_config(config)
        # Serving and delivering start first: opening the ledger may mean a long recount.
        server = stack.enter_context(closing(Server(config, agent))) if serve else None
        if server:
            server.divert = agent.inbox.application_for
            server.start()
        notifier = stack.enter_context(closing(Notifier(config, agent.config_path)))
        notifier.start()
        stack.enter_context(agent.watchdog.paging(notifier))
        with agent.watchdog.maintenance():
            ledger = Ledger(
                config.state_dir / LEDGER_FILE,
                config.models,
                memory_mb=config.ledger_memory_mb,
                allow_data_loss=options.allow_data_loss,
            )
        stack.enter_context(closing(ledger))
        ledger.reread(options.reread)
        if server:
            log.info("Watching %s. The status page is at %s", ", ".join(ledger.tables), server.url)
        yield Parts(ledger, history_store, notifier, server)
        ledger.save_clocks()
        ledger.db.checkpoint()


class Agent:
    """The agent's jobs, and when each is done. Every job runs on the schedule's one thread."""

    def __init__(
        self,
        config: Config,
        options: StartOptions,
        files: ConfigFiles | None,
        stop: Event,
        tell: Callable[[], Story | None] = lambda: None,
    ) -> None:
        self.report: Report | None = None
        self.recent, self._tell = Recent(), tell
        self.config_path = files.path if files else None
        self.watchdog, self.failures = Watchdog(config), Failures()
        self.inbox = Inbox()
        self.options, self._files = options, files
        self._config, self._schedule = config, Schedule(stop)
        self._snapshots: Snapshotter | None = None
        self._evaluation_failed = False
        self._woken = False
        self._pace = Pace()

    @property
    def story(self) -> Story | None:
        return self._tell()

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

    def run(self, parts: Parts) -> None:
        self._connect(parts)
        self._note_run(None)
        with closing(self._ingestions):
            self._apply_config(self._config, self._files.hash if self._files else "")
            self._schedule_maintenance(TIDY_EVERY, self._tidy, "tidy")
            look_every = min(LOOK_EVERY, self._config.evaluate_every)
            self._schedule.every(look_every, self._look_for_requests, "requests")
            self._schedule.run()
            if self._config.follows_paths:
                self._ingest()  # The files may go with the agent, as a pod's volume does.
            self._history_schedule.write_all(_now(), self._caught_up())

    def _note_run(self, at: datetime | None) -> None:
        """Store when a single run evaluates, or None for an agent that keeps running."""
        streams = self._ledger.streams.items()
        states = {
            key: state.but(last_run_at=at)
            for key, state in streams
            if state.last_run_at != at and key.model in self._ledger.tables
        }
        if states:
            self._ledger.record({}, states)

    def _connect(self, parts: Parts) -> None:
        ledger, history_store, notifier, self._server = parts
        self._ledger, self._notifier = ledger, notifier
        self._ingestions = Ingestions(
            ledger, self.failures, notifier.agent_id, self.options.move_to_cluster
        )
        self._history = HistoryWriter(ledger, history_store, notifier.store)
        self._evaluator = Evaluator(
            self._config, ledger, notifier, None, self.failures, self._history
        )
        self._evaluated_at = time.monotonic()
        self._history_store = history_store
        self._history_schedule = HistorySchedule(ledger, self._history)
        self._recent = RecentReader(ledger, notifier.store)

    def history(
        self, name: str, since: datetime | None, until: datetime | None, by: By, checked_only: bool
    ) -> History:
        """Return a model's history. As on every route, a group too rare to be judged is unnamed."""
        directory, model = self._config.state_dir, self._config.models.get(name)
        return read_history(
            directory,
            name,
            model,
            since,
            until,
            by,
            pool_rare_groups=True,
            checked_only=checked_only,
            max_cells=MAX_CELLS_OF_A_HISTORY,
        )

    def _tidy(self, now: datetime) -> None:
        """Bring the history up to date, and only then let old predictions expire."""
        unwritten = self._history_schedule.write_all(now, self._caught_up())
        self._history.expire(now, self._config.keep_history)
        guard = partial(self.failures.guard, step="Expiring its history")
        self._ledger.tidy(now, guard, spare=unwritten)

    def _apply_config(self, config: Config, config_hash: str) -> None:
        """Hand a config to every part of the agent, at the start or on a reload.

        The ledger has taken the config by then, and `ledger.config_change` says what that did.
        """
        ledger, before, self._config = self._ledger, self._config, config
        if not self._snapshots or config.snapshots != before.snapshots:
            self._snapshots = Snapshotter(
                config.snapshots, ledger, (self._notifier.store, self._history_store)
            )
        self._history.follow_lineage(_now())
        self._history_schedule.write_soon()
        self.watchdog.apply_config(config)
        self.failures.keep_only(ledger.tables)
        self._evaluator.apply_config(config, self._snapshots)
        self._evaluator.config_hash, self._evaluator.config_error = config_hash, None
        self._ingestions.apply_config(config, self._wake)
        self._schedule.every(config.evaluate_every, self._tick, "tick")
        self.inbox.apply_config(config)
        self._schedule_maintenance(self.inbox.expire_every, self._expire_posts, "posts")
        self._schedule_maintenance(
            self._snapshots.look_every, self._snapshots.write_if_due, "snapshots"
        )

    def _expire_posts(self, _: datetime) -> None:
        self.inbox.expire(self._config, self._ledger)

    def _look_for_requests(self) -> None:
        if self._files and self._files.due(refused=bool(self._evaluator.config_error)):
            self._reload(self._files)
        if self._snapshots and self._snapshots.asked():
            self._ingest()
            with self.watchdog.maintenance():
                self._snapshots.answer(_now())

    def _reload(self, files: ConfigFiles) -> None:
        """Run the changed config, or keep the last good one and report why."""
        assert self._server, "Only an agent that keeps running reloads."
        try:
            config = files.reload(self._config)
            # The limits are recorded only if the server takes the config too.
            with self._history_store.transaction() as db:
                limits.apply_config(db, config, False, _now())
                self._server.apply_config(config.web)
        except Exception as error:
            if self._evaluator.config_error != (brief := in_brief(error)):
                why = error if isinstance(error, FairmonError) else brief
                log.error("The config was refused, and the last good one still runs. %s", why)
            self._evaluator.config_error = brief
            return
        # What has been read is stored first, under the settings that it was read for.
        self._ingest()
        with self.watchdog.maintenance():
            self._ledger.apply_config(config.models)
        self._notifier.apply_config(config, self._ledger.config_change.removed)
        self._server.describe(config)
        self._apply_config(config, files.hash)
        log.info("Reloaded the config, whose hash is %s.", files.hash)

    def _schedule_maintenance(
        self, interval: timedelta, maintenance: Callable[[datetime], None], name: str
    ) -> None:
        def job() -> None:
            with self.watchdog.maintenance():
                maintenance(_now())

        self._schedule.every(interval, job, name)

    def _tick(self) -> None:
        if self._pace.is_due(time.monotonic(), _now()):
            self._ingest()
        self._evaluate()

    def _wake(self) -> None:
        """Ask for an ingestion ahead of the next tick. The sources call this from their threads."""
        if not self._woken:
            self._woken = True
            self._schedule.soon(self._ingest_early)

    def _ingest_early(self) -> None:
        """Ingest, and evaluate at once if a stream fell behind or the last one caught up."""
        self._woken = False
        before = self._behind()
        self._ingest()
        after = self._behind()
        if after - before or (before and not after):
            self._evaluate()

    def _ingest(self) -> None:
        self._pace.start(self._config, self._ledger.db.size, time.monotonic(), _now())
        self._ingestions.ingest()

    def _evaluate(self) -> None:
        now, ticks = _now(), time.monotonic()
        elapsed, self._evaluated_at = timedelta(seconds=ticks - self._evaluated_at), ticks
        self._ledger.pass_time(now, elapsed)
        self._evaluate_after(elapsed, now)

    def _evaluate_after(self, elapsed: timedelta, now: datetime) -> None:
        try:
            report = self._evaluator.evaluate(self._streams(), now, elapsed)
            # In this order, since a page is drawn once per report.
            self.recent = self._recent.follow(report)
            self.report = report
        except StateError:
            raise
        except Exception:
            # No one model is at fault. Nothing is lost by trying again.
            log.exception("The evaluation failed, so the last values are withheld.")
            self._evaluation_failed = True
        else:
            self._evaluation_failed = False
            self.watchdog.evaluated()
            self._history_schedule.after_evaluation(self.report, self._caught_up())
        if any(model.segments for model in self._config.models.values()):
            # Or the C library would hold what their large sums took, which no page can use.
            pa.system_memory_pool().release_unused()

    def _streams(self) -> list[StreamHealth]:
        return self._ingestions.health()

    def _caught_up(self) -> set[str]:
        """Return the running models whose streams have all been read to their end."""
        return self._ledger.tables.keys() - {model for model, _ in self._behind()}

    def _behind(self) -> set[tuple[str, str]]:
        return {(health.model, health.stream) for health in self._streams() if not health.caught_up}


def _now() -> datetime:
    return datetime.now(UTC)
