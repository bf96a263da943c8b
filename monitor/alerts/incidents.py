"""Gathers a model's alerts into incidents: one per check and attribute. No I/O, and no clock."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import groupby
from typing import Literal, NamedTuple

from pydantic import BaseModel, ConfigDict

from monitor.alerts.lifecycle import Alert, Change, Key, Open, advance_alerts, worth_keeping
from monitor.config.checks import Severity
from monitor.fairness.checks import margin
from monitor.fairness.evaluate import Evaluation
from monitor.keys import keys
from monitor.metrics import RATES
from monitor.report import DisparityRow, Ending, Incident

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
LEAST_REASSURING_FIRST: tuple[Ending, ...] = ("no_data", "unchecked", "retired", "recovered")


@keys("alerts incidents ended")
class AlertState(BaseModel):
    """All that one model's alerts remember. It names groups and windows, never positions."""

    model_config = ConfigDict(frozen=True)

    alerts: tuple[tuple[Key, Alert], ...] = ()
    incidents: tuple[Incident, ...] = ()
    """The open ones."""
    ended: tuple[Incident, ...] = ()
    """Those that the last step ended."""


class Transition(NamedTuple):
    """`raised` is to critical, and `changed` is any other change of groups or their severities."""

    kind: Literal["opened", "raised", "changed", "resolved"]
    incident: Incident


def advance(
    state: AlertState, evaluation: Evaluation, elapsed: timedelta, now: datetime | None = None
) -> tuple[AlertState, list[Transition]]:
    """The state after all the evaluation's times, each `elapsed` of running time after the last.

    The agent gives `now`, and its incidents cite the newest evidence. Without it the clock is
    simulated: each time is the end of its minute, and a group's evidence stays as it was when its
    alert opened or rose.
    """
    tracker = IncidentTracker(state, evaluation, now)
    after = tracker.record(advance_alerts(dict(state.alerts), evaluation, elapsed))
    return after, tracker.transitions


class IncidentTracker:
    """Keeps the incidents while their alerts change."""

    def __init__(self, state: AlertState, evaluation: Evaluation, now: datetime | None) -> None:
        self.evaluation, self.model, self.now = evaluation, evaluation.model, now
        self.times = evaluation.counts.times
        self.alerts = dict(state.alerts)
        self.incidents = {(each.metric, each.attribute): each for each in state.incidents}
        self.transitions: list[Transition] = []

    def record(self, changes: Iterable[Change]) -> AlertState:
        def occasion(change: Change) -> tuple[int, str, str]:
            return change.time, change.key.metric, change.key.attribute

        for (time, metric, attribute), together in groupby(sorted(changes, key=occasion), occasion):
            endings = set()
            for _, key, alert, ending in together:
                self.alerts[key] = alert
                endings.add(ending)
            ending = next((each for each in LEAST_REASSURING_FIRST if each in endings), "unchecked")
            self._gather(time, metric, attribute, ending)
        minute, longest = int(self.times[-1]), int(self.evaluation.context.lengths[-1])
        return AlertState.model_construct(
            alerts=tuple(
                (key, self.alerts[key])
                for key in sorted(self.alerts)
                if worth_keeping(self.alerts[key], minute, longest)
            ),
            incidents=tuple(self.incidents[place] for place in sorted(self.incidents)),
            ended=tuple(each for kind, each in self.transitions if kind == "resolved"),
        )

    def _gather(self, time: int, metric: str, attribute: str, ending: Ending) -> None:
        opened = {
            key: alert.open
            for key, alert in self.alerts.items()
            if alert.open and (key.metric, key.attribute) == (metric, attribute)
        }
        check = self.model.check(metric, attribute)
        critical = {key.group for key, alert in opened.items() if alert.level == "critical"}
        if check and check.severity == "warning":
            critical = set()
        severity: Severity = "critical" if critical else "warning"
        severities: dict[str, Severity] = {
            group: "critical" if group in critical else "warning"
            for group in sorted({key.group for key in opened})
        }

        moment = self.now or EPOCH + timedelta(minutes=int(self.times[time]) + 1)
        incident = self.incidents.pop((metric, attribute), None)
        # A page ends with its last critical group, although another may still warn. Otherwise
        # on-call would hold it open for weeks, and the next real breach would not page.
        if incident and (not opened or (incident.severity == "critical" and not critical)):
            end = replace(incident, resolved_at=moment, ending=ending, group_severities={})
            self.transitions.append(Transition("resolved", end))
            incident = None
        if not opened:
            return
        groups, versions = (incident.groups, incident.versions) if incident else ((), ())
        cited = {row.group: row for row in incident.evidence} if incident else {}
        known = incident.group_severities if incident and not self.now else {}
        news = {key: opened[key] for key in opened if known.get(key.group) != severities[key.group]}
        cited |= self._cite(time, metric, attribute, news)
        unchanged = incident and incident.severity == severity
        self.incidents[metric, attribute] = current = Incident(
            model=self.evaluation.name,
            metric=metric,
            attribute=attribute,
            groups=tuple(sorted({*groups, *severities})),
            versions=tuple(sorted({*versions, *(key.version for key in opened)})),
            severity=severity,
            opened_at=incident.opened_at if incident and unchanged else moment,
            group_severities=severities,
            evidence=self._strongest_first(cited.values(), severities),
        )
        if not incident:
            self.transitions.append(Transition("opened", current))
        elif incident.group_severities != severities:
            self.transitions.append(Transition("changed" if unchanged else "raised", current))

    def _cite(
        self, time: int, metric: str, attribute: str, alerts: Mapping[Key, Open]
    ) -> dict[str, DisparityRow]:
        """Per group, the strongest row among those that prove its highest alert at this time."""
        minute = self.times[time]
        paging = {key.group for key, alert in alerts.items() if alert.level == "critical"}
        proving = {
            (key.group, key.version, window)
            for key, alert in alerts.items()
            if alert.breach.minute == minute
            and (alert.level == "critical" or key.group not in paging)
            for window in alert.breach.windows
        }
        if not proving:
            return {}
        rows = [
            row
            for row in self.evaluation.rows(time, metric, attribute)
            if row.status in ("breach", "suspect")
            and (row.group, row.version, row.window) in proving
        ]
        return {row.group: row for row in sorted(rows, key=self._margin)}

    def _strongest_first(
        self, rows: Iterable[DisparityRow], severities: Mapping[str, Severity]
    ) -> tuple[DisparityRow, ...]:
        def rank(row: DisparityRow) -> tuple[bool, bool, float]:
            severity = severities.get(row.group)
            return severity != "critical", severity is None, -self._margin(row)

        return tuple(sorted(rows, key=rank))

    def _margin(self, row: DisparityRow) -> float:
        least, most = self.model.limits(row.metric, row.attribute, RATES[row.rate])
        lower = -math.inf if row.lower is None else row.lower
        upper = math.inf if row.upper is None else row.upper
        return float(margin(least, most, lower, upper))
