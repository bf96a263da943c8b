"""One evaluation: judge every model and the agent's own sight, and tell on-call what changed."""

import logging
import shutil
import time
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from monitor.agent.drift import Drift
from monitor.agent.judging import Judge
from monitor.agent.snapshots import Snapshotter
from monitor.alerts.health import BlindState, advance_health
from monitor.alerts.incidents import AlertState
from monitor.config.root import Config
from monitor.health import Health, StreamHealth
from monitor.ledger.ledger import Ledger
from monitor.notify.dispatcher import Notifier
from monitor.report import Incident, Report
from monitor.wording import ENDINGS, headline, title

log = logging.getLogger(__name__)
BLIND, MODEL = "blind", "model:"
"""The keys under which the notifier keeps the alert states."""


class Evaluator:
    def __init__(
        self, config: Config, ledger: Ledger, notifier: Notifier, snapshots: Snapshotter | None
    ) -> None:
        self._config, self._ledger = config, ledger
        self._notifier, self._snapshots = notifier, snapshots
        self._judges = {name: Judge(name, ledger) for name in config.models}
        self._drift = Drift()
        recalled = notifier.recall()
        self._blind = BlindState.model_validate_json(recalled.get(BLIND, "{}"))
        self._states = {
            key.removeprefix(MODEL): AlertState.model_validate_json(state)
            for key, state in recalled.items()
            if key.startswith(MODEL)
        }
        for state in self._states.values():
            for incident in state.incidents:
                log.warning("Incident still open (%s). %s", incident.severity, title(incident))
        for alert in self._blind.alerts:
            log.warning("%s is still open: %s", alert.name, alert.summary)

    def evaluate(
        self, streams: Sequence[StreamHealth], now: datetime, elapsed: timedelta
    ) -> Report:
        """`elapsed` is the running time since the last evaluation."""
        start, models, states = time.monotonic(), [], {}
        for name, judge in self._judges.items():
            behind = frozenset(s.stream for s in streams if s.model == name and not s.caught_up)
            before = self._states.get(name) or AlertState()
            model_report, states[name] = judge.step(before, behind, now, elapsed)
            models.append(model_report)
        report = Report(
            now,
            tuple(models),
            events=tuple(state.events(key) for key, state in self._ledger.streams.items()),
            incidents=tuple(incident for state in states.values() for incident in state.incidents),
            health=self._health(streams, now, time.monotonic() - start),
        )
        sight = advance_health(self._blind, report, elapsed=elapsed)
        report = replace(report, blind=tuple(sight.alerts))
        ended = [incident for state in states.values() for incident in state.ended]
        ended += [
            replace(incident, resolved_at=now, ending="unchecked")
            for removed in self._states.keys() - states.keys()
            for incident in self._states[removed].incidents
        ]
        stored = {MODEL + name: state.model_dump_json() for name, state in states.items()}
        self._notifier.publish(report, ended, stored | {BLIND: sight.model_dump_json()})
        self._log_changes(report, ended)
        self._states, self._blind = states, sight
        return report

    def _health(self, streams: Sequence[StreamHealth], now: datetime, seconds: float) -> Health:
        disk = shutil.disk_usage(self._config.state_dir)
        return Health(
            tuple(streams),
            self._notifier.health(),
            evaluation_seconds=seconds,
            ledger_bytes=self._ledger.db.size,
            disk_free_bytes=disk.free,
            disk_total_bytes=disk.total,
            clock_offset=self._drift.offset(streams, now),
            last_snapshot_at=self._snapshots.last_at if self._snapshots else None,
            snapshot_failed=bool(self._snapshots and self._snapshots.failed),
        )

    def _log_changes(self, report: Report, ended: Sequence[Incident]) -> None:
        known = {_identity(each) for state in self._states.values() for each in state.incidents}
        for incident in report.incidents:
            if _identity(incident) not in known:
                words = headline(incident, self._config.models[incident.model])
                log.warning("Incident opened (%s). %s", incident.severity, words)
        for incident in ended:
            log.info(
                "Incident resolved. %s: %s",
                title(incident),
                ENDINGS[incident.ending or "recovered"],
            )
        was, now = (
            {(a.name, a.model, a.part): a for a in s} for s in (self._blind.alerts, report.blind)
        )
        for key in now.keys() - was.keys():
            log.warning("%s: %s", now[key].name, now[key].summary)
        for key in was.keys() - now.keys():
            log.info("%s has ended.", " ".join(filter(None, key)))


def _identity(incident: Incident) -> tuple[str, ...]:
    return incident.model, incident.metric, incident.attribute, incident.severity
