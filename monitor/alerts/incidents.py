"""Gathers a model's alerts into incidents: one per check and attribute. No I/O, and no clock."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import groupby, pairwise
from typing import Literal, NamedTuple

from pydantic import BaseModel, ConfigDict

from monitor.alerts.causes import cause_of, worsening_of
from monitor.alerts.lifecycle import Alert, Change, Key, Open, advance_alerts, worth_keeping
from monitor.alerts.worsening import AT_MOST_EVERY, Gap, Notified
from monitor.config.checks import Severity
from monitor.config.values import MINUTE
from monitor.fairness.checks import margin
from monitor.fairness.evaluate import Evaluation
from monitor.keys import keys
from monitor.metrics import RATES
from monitor.report import DisparityRow, Ending, Incident

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
LEAST_REASSURING_FIRST: tuple[Ending, ...] = (
    "no_data",
    "unproven",
    "unchecked",
    "retired",
    "recovered",
)


class Held(NamedTuple):
    """One group's counts in a baseline that the ledger may no longer give."""

    key: str
    group: str
    decisions: tuple[tuple[int, ...], ...]
    """[window or 1, decision]"""


@keys("alerts incidents ended notified baselines")
class AlertState(BaseModel):
    """All that one model's alerts remember. It names groups and windows, never positions."""

    model_config = ConfigDict(frozen=True)

    alerts: tuple[tuple[Key, Alert], ...] = ()
    incidents: tuple[Incident, ...] = ()
    """The open ones."""
    ended: tuple[Incident, ...] = ()
    """Those that the last step ended."""
    notified: tuple[tuple[Gap, float], ...] = ()
    """The estimate of each paging group that on-call last heard of."""
    baselines: tuple[Held, ...] = ()


class Transition(NamedTuple):
    """`raised` is to critical, and `changed` is any other change of groups or their severities."""

    kind: Literal["opened", "raised", "changed", "worsened", "resolved"]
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
        self._estimates = dict(state.notified)
        self._notified: dict[tuple[str, str], Notified] = {}

    def record(self, changes: Iterable[Change]) -> AlertState:
        by_time = {time: [*of] for time, of in groupby(sorted(changes, key=_order), _time)}
        for time, until in pairwise([*sorted({0, *by_time}), len(self.times)]):
            for (metric, attribute), together in groupby(by_time.get(time, ()), _place):
                endings = set()
                for _, key, alert, ending in together:
                    self.alerts[key] = alert
                    endings.add(ending)
                ending = next((e for e in LEAST_REASSURING_FIRST if e in endings), "unchecked")
                self._gather(time, metric, attribute, ending)
            self._watch_for_worse(time, until)
        estimates = (each.estimates for at, each in self._notified.items() if at in self.incidents)
        minute, longest = int(self.times[-1]), int(self.evaluation.context.lengths[-1])
        return AlertState.model_construct(
            alerts=tuple(
                (key, self.alerts[key])
                for key in sorted(self.alerts)
                if worth_keeping(self.alerts[key], minute, longest)
            ),
            incidents=tuple(self.incidents[place] for place in sorted(self.incidents)),
            ended=tuple(each for kind, each in self.transitions if kind == "resolved"),
            notified=tuple(sorted(item for each in estimates for item in each.items())),
        )

    def _watch_for_worse(self, start: int, end: int) -> None:
        """Between two times at which alerts open or end."""
        found = []
        for place, incident in self.incidents.items():
            if place not in self._notified:
                self._notified[place] = Notified(self.evaluation, *place, self._estimates)
            paging = {
                key: alert
                for key, alert in self.alerts.items()
                if key[:2] == place and alert.open and alert.open.level == "critical"
            }
            self._notified[place].follow(start, paging)
            last = max((incident.opened_at, *incident.worsened_at[-1:]))
            while (first := max(start, self._an_hour_after(last))) < end:
                if (time := self._notified[place].worsens(paging, first, end)) is None:
                    break
                found.append((last := self._moment(time), place))
        for moment, place in sorted(found):
            incident = self.incidents[place]
            self.incidents[place] = worsened = replace(
                incident,
                worsened_at=(*incident.worsened_at, moment),
                worsening=worsening_of(incident, moment, self.incidents.values()),
            )
            self.transitions.append(Transition("worsened", worsened))

    def _an_hour_after(self, moment: datetime) -> int:
        """The first position in `times` that is."""
        if self.now:
            return int(self.now - moment < AT_MOST_EVERY * MINUTE)
        return int(self.times.searchsorted((moment - EPOCH) // MINUTE + AT_MOST_EVERY - 1))

    def _moment(self, time: int) -> datetime:
        return self.now or EPOCH + (int(self.times[time]) + 1) * MINUTE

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

        moment = self._moment(time)
        incident = self.incidents.pop((metric, attribute), None)
        # A page ends with its last critical group, although another may still warn. Otherwise
        # on-call would hold it open for weeks, and the next real breach would not page.
        if incident and (not opened or (incident.severity == "critical" and not critical)):
            end = replace(incident, resolved_at=moment, ending=ending, group_severities={})
            self.transitions.append(Transition("resolved", end))
            incident = None
        if not opened:
            self._notified.pop((metric, attribute), None)
            self._estimates = {
                g: v for g, v in self._estimates.items() if g[:2] != (metric, attribute)
            }
            return
        groups, versions = (incident.groups, incident.versions) if incident else ((), ())
        segments = incident.segments if incident else ()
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
            worsened_at=incident.worsened_at if incident else (),
            cause=incident.cause
            if incident
            else cause_of(attribute, severities, self.incidents.values()),
            worsening=incident.worsening if incident else "",
            segments=tuple(sorted({*segments, *(key.segment for key in opened)} - {""})),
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
            (key.group, key.version, key.segment, window)
            for key, alert in alerts.items()
            if alert.breach.minute == minute
            and (alert.level == "critical" or key.group not in paging)
            for window in alert.breach.windows
        }
        if not proving:
            return {}
        warns_ahead = self.model.warning_check(metric, attribute)
        rows = [
            row
            for row in self.evaluation.rows(time, metric, attribute)
            if (row.status in ("breach", "suspect") or (warns_ahead and row.value is not None))
            and (row.group, row.version, row.segment or "", row.window) in proving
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


def _time(change: Change) -> int:
    return change.time


def _place(change: Change) -> tuple[str, str]:
    return change.key.metric, change.key.attribute


def _order(change: Change) -> tuple[int, int, str, str]:
    """Simple attributes first, so that a cause is named after one."""
    return change.time, change.key.attribute.count("*"), *_place(change)
