"""One evaluation of every model and of the agent's health, and what on-call hears of it."""

import logging
import shutil
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from monitor.agent.upkeep import Snapshotter
from monitor.alerts.health import HealthState, advance_health
from monitor.alerts.incidents import AlertState, advance
from monitor.config.root import Config
from monitor.config.streams import StreamName
from monitor.counts import Counts
from monitor.fairness.evaluate import measure
from monitor.health import Health, StreamHealth
from monitor.ledger.completeness import unobserved
from monitor.ledger.database import to_minute
from monitor.ledger.ledger import Ledger
from monitor.ledger.repeats import Repeats, measure_repeats, with_repeats
from monitor.ledger.windows import Look, read_counts, sliding
from monitor.notify.dispatcher import Notifier
from monitor.report import Incident, ModelReport, Report
from monitor.sources.base import StreamKey
from monitor.wording import ENDINGS, headline, title

NONE = timedelta(0)
JITTER = timedelta(minutes=5)


class Drift:
    """A record that arrives while its stream is caught up was written a moment ago.

    So its age is the clock's error, if the next one's is the same. A backfill's records and a
    record with a wild time have other ages each time.
    """

    def __init__(self) -> None:
        self._seen: dict[str, StreamHealth] = {}
        self._ages: dict[str, timedelta] = {}
        self._offsets: dict[str, timedelta] = {}

    def offset(self, streams: Iterable[StreamHealth], now: datetime) -> timedelta:
        """How far the wall clock is ahead."""
        for stream in streams:
            if stream.stream == "predictions":
                self._follow(stream, now)
        # One producer may be wrong or late; the agent's clock is suspect only if all disagree.
        return min(self._offsets.values(), key=abs, default=NONE)

    def _follow(self, stream: StreamHealth, now: datetime) -> None:
        model = stream.model
        before, self._seen[model] = self._seen.get(model), stream
        if stream.written_at is None:
            return
        age = now - stream.written_at
        if abs(age) < JITTER:
            self._offsets[model] = self._ages[model] = NONE
        elif before and before.caught_up and before.written_at != stream.written_at:
            if stream.caught_up and abs(age - self._ages.get(model, NONE)) < JITTER:
                self._offsets[model] = age
            self._ages[model] = age


REPEATS_SHARE_OF_A_CORE = 0.005
REPEATS_LONGEST_SECONDS = 3600


class Judge:
    def __init__(self, name: str, ledger: Ledger) -> None:
        self._name, self._ledger, self._tables = name, ledger, ledger.tables[name]
        self._repeats: Repeats = {}
        self._repeats_due = 0.0

    def step(
        self, state: AlertState, behind: frozenset[StreamName], now: datetime, elapsed: timedelta
    ) -> tuple[ModelReport, AlertState]:
        model = self._tables.model
        outcomes = self._ledger.streams.get(StreamKey(self._name, "outcomes"))
        look = sliding(model, to_minute(now), unobserved(model, outcomes, now) if outcomes else ())
        counts = read_counts(self._tables, look)

        def judged() -> tuple[ModelReport, AlertState]:
            report = measure(self._name, model, with_repeats(counts, self._repeats), behind)
            return report, advance(state, report, behind=behind, now=now, elapsed=elapsed)

        report, after = judged()
        # Repeats cost a scan, so they may be old. A burst of retries since then must not page.
        due = time.monotonic() >= self._repeats_due and "predictions" not in behind
        if model.predictions.subject and (due or not _raised(after) <= _raised(state)):
            self._measure_repeats(look, counts)
            return judged()
        return report, after

    def _measure_repeats(self, look: Look, counts: Counts) -> None:
        start = time.monotonic()
        self._repeats = measure_repeats(self._tables, look, counts)
        pause = (time.monotonic() - start) / REPEATS_SHARE_OF_A_CORE
        self._repeats_due = start + min(pause, REPEATS_LONGEST_SECONDS)


def _raised(state: AlertState) -> set[tuple[str, ...]]:
    return {
        (incident.metric, incident.attribute, version, group, severity)
        for incident in state.incidents
        for version in incident.versions
        for group, severity in incident.group_severities.items()
    }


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
        self._blind = HealthState.model_validate_json(recalled.get(BLIND, "{}"))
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
