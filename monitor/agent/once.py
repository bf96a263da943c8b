"""`run --once`: the agent's jobs, each done once, for a scheduler such as cron or Airflow."""

import time
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime, timedelta
from threading import Event
from typing import NamedTuple

from monitor.agent.agent import Agent, Parts, StartOptions, opened
from monitor.agent.reload import ConfigFiles
from monitor.alerts.conditions import DAMAGED, REJECTED, REMOVED, STALE
from monitor.config.root import Config
from monitor.config.values import DAY
from monitor.errors import StateError
from monitor.report import Report

FILE_PATIENCE_SECONDS = 15
"""How long a run waits for files that are being written. The next run reads what is left."""
TOPIC_PATIENCE_SECONDS = 15
"""How long a topic's problem may last, since a cluster mends many by itself."""
DELIVERY_ATTEMPTS = 3
MIN_ALERT_LIFE = 8 * DAY
"""Alertmanager must hold an alert until the next run repeats it, which may be a week away."""
FAULTS = {STALE["predictions"].name, DAMAGED.name, REJECTED.name, REMOVED.name}
"""The health alerts under which a run's verdict is not to be relied on."""


class Outcome(NamedTuple):
    report: Report
    faults: list[str]
    """What went wrong, each as a sentence."""

    @property
    def exit_status(self) -> int:
        is_critical = any(incident.severity == "critical" for incident in self.report.incidents)
        return 2 if self.faults else int(is_critical)


def run_once(
    config: Config, stop: Event, files: ConfigFiles | None, options: StartOptions
) -> Outcome:
    """Read to the end, evaluate, notify and write the history. No port is opened."""
    config = _with_lasting_alerts(config)
    agent = SingleRun(config, options, files, stop)
    with opened(config, agent, serve=False) as parts:
        return agent.run_once(parts, stop)


def _with_lasting_alerts(config: Config) -> Config:
    """Keep Alertmanager from ending an alert between runs, and so from paging for it again."""
    cadences = (model.predictions.cadence or DAY for model in config.models.values())
    life = max(MIN_ALERT_LIFE, 2 * max(cadences))
    receivers = (
        receiver.but(expire_after=life)
        if receiver.alertmanager and "expire_after" not in receiver.model_fields_set
        else receiver
        for receiver in config.notify
    )
    return config.but(notify=tuple(receivers))


class SingleRun(Agent):
    """An agent whose evaluations are a run apart. Its schedule is never started."""

    def run_once(self, parts: Parts, stop: Event) -> Outcome:
        self._news = Event()
        self._connect(parts)
        with closing(self._ingestions):
            self._apply_config(self._config, self._files.hash if self._files else "")
            self._read_to_the_end(stop)
        if stop.is_set():
            raise StateError(
                "The run was stopped before it had evaluated. The next run continues from there."
            )
        now = datetime.now(UTC)
        elapsed = self._since_last_run(now)
        # The journal takes a pause of several such intervals for a blind spell.
        every = max(elapsed, self._config.evaluate_every)
        self._notifier.apply_config(
            self._config.but(evaluate_every=every), self._ledger.config_change.removed
        )
        # The wall clock alone vouches for this time, so it may hasten expiry by a day at most.
        self._ledger.pass_time(now, min(elapsed, DAY))
        self._evaluate_after(elapsed, now)
        if self.report is None:
            raise StateError("The evaluation failed. The log has the cause.")
        with self.watchdog.maintenance():
            self._tidy(now)
            self._expire_posts(now)
            if self._snapshots:
                self._snapshots.write_if_due(now)
        self._notifier.flush(DELIVERY_ATTEMPTS, stop)
        return Outcome(self.report, list(dict.fromkeys(self._faults(self.report))))

    def _wake(self) -> None:
        self._news.set()

    def _read_to_the_end(self, stop: Event) -> None:
        """Ingest until every stream has reached its end, or there is no hope that it will."""
        progress, progress_at, ended_at = None, time.monotonic(), None
        while not stop.is_set():
            self._news.wait(1)
            self._news.clear()
            with self.watchdog.maintenance():
                self._ingest()
            self.watchdog.evaluated()
            now, behind = time.monotonic(), [s for s in self._streams() if not s.caught_up]
            # Only the streams that are behind count, or a busy one would keep the run going.
            if progress != (lags := [(s.model, s.stream, s.lag, s.last_record_at) for s in behind]):
                progress, progress_at = lags, now
            patience = self._config.caught_up_within.total_seconds()
            if all(stream.problem for stream in behind):
                patience = TOPIC_PATIENCE_SECONDS * any(stream.topic for stream in behind)
            elif all(stream.path for stream in behind):
                continue  # A large folder may take any time to list.
            if now - progress_at >= patience:
                ended_at = ended_at or now
                if not self._ingestions.are_waiting or now - ended_at > FILE_PATIENCE_SECONDS:
                    return

    def _since_last_run(self, now: datetime) -> timedelta:
        """Return the time since the last run, which counts as running time, and note this run."""
        streams = self._ledger.streams
        last = max(filter(None, (state.last_run_at for state in streams.values())), default=now)
        self._note_run(now)
        return max(now - last, timedelta(0))

    def _faults(self, report: Report) -> Iterator[str]:
        for name, cause in report.failures.items():
            yield f"{name} is not judged. {cause}"
        for stream in self._streams():
            if not stream.caught_up and stream.model not in report.failures:
                what = f"{stream.model}: {stream.origin} was not read to its end."
                yield f"{what} {stream.problem or ''}".strip()
        yield from (alert.summary for alert in report.health_alerts if alert.name in FAULTS)
        for receiver in self._notifier.health():
            if receiver.waiting:
                yield (
                    f"{receiver.receiver} could not be notified. The next run sends what is "
                    f"waiting ({receiver.waiting:,})."
                )
            elif receiver.dropped or (receiver.failed and receiver.failing_since):
                yield f"{receiver.receiver} refused a notification, or did not answer. See the log."
