"""Gathers a model's alerts into incidents: one per check and attribute. No I/O, and no clock."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import groupby, pairwise
from typing import Literal, NamedTuple

from pydantic import BaseModel, ConfigDict

from monitor.alerts.causes import cause_of, worsening_of
from monitor.alerts.lifecycle import ChangedAlert, advance_alerts, worth_keeping
from monitor.alerts.state import Alert, AlertKey, OpenAlert
from monitor.alerts.worsening import MIN_MINUTES_BETWEEN_NOTICES, GapKey, Known, News, NewsWatch
from monitor.config.checks import Severity
from monitor.config.values import EPOCH, MINUTE
from monitor.fairness.checks import margin
from monitor.fairness.evaluate import CheckKey, Evaluation
from monitor.metrics import RATES
from monitor.report import DisparityRow, Ending, Incident

LEAST_REASSURING_FIRST: tuple[Ending, ...] = (
    "no_data",
    "unproven",
    "unchecked",
    "accepted",
    "retired",
    "recovered",
)
"""Where several of an incident's alerts end at once, the incident takes the first of these."""


class Held(NamedTuple):
    """One group's counts in a baseline that the ledger may no longer give."""

    key: str
    group: str
    decisions: tuple[tuple[int, ...], ...]
    """[window or 1, decision]"""


class AlertState(BaseModel):
    """All that one model's alerts remember. It names groups and windows, never positions."""

    model_config = ConfigDict(frozen=True)

    alerts: tuple[tuple[AlertKey, Alert], ...] = ()
    incidents: tuple[Incident, ...] = ()
    """The open incidents."""
    ended: tuple[Incident, ...] = ()
    """The incidents that the last step ended."""
    notified: tuple[tuple[GapKey, float], ...] = ()
    """The estimate of each gap that on-call was told had grown."""
    known: tuple[Known, ...] = ()
    """What else on-call is taken to know of each open incident."""
    baselines: tuple[Held, ...] = ()


class Transition(NamedTuple):
    kind: Literal["opened", "raised", "changed", "worsened", "resolved"]
    """`raised` is to critical, and `changed` is any other change of groups or their severities."""
    incident: Incident


def advance(
    state: AlertState, evaluation: Evaluation, elapsed: timedelta, now: datetime | None = None
) -> tuple[AlertState, list[Transition]]:
    """Return the state after all of an evaluation's times, and what happened to the incidents.

    `elapsed` is the running time before each time. The agent gives `now`, and its incidents cite
    the newest evidence. Without `now` the clock is simulated: each time is the end of its minute,
    and a group's evidence stays as it was when its alert opened or rose.
    """
    tracker = IncidentTracker(state, evaluation, now)
    after = tracker.record(advance_alerts(dict(state.alerts), evaluation, elapsed))
    return after, tracker.transitions


class IncidentTracker:
    """Keeps the incidents up to date while their alerts change.

    Every `time` is a position in the evaluation's times.
    """

    def __init__(self, state: AlertState, evaluation: Evaluation, now: datetime | None) -> None:
        self._evaluation, self._model, self._now = evaluation, evaluation.model, now
        self._times = evaluation.counts.times
        self._alerts = dict(state.alerts)
        self._incidents = {(i.metric, i.attribute): i for i in state.incidents}
        self._stored_estimates = dict(state.notified)
        self._stored_known = {(known.metric, known.attribute): known for known in state.known}
        self._watches: dict[CheckKey, NewsWatch] = {}
        self.transitions: list[Transition] = []

    def record(self, changes: Iterable[ChangedAlert]) -> AlertState:
        """Apply the alerts' changes in order of time, and return the state after the last."""
        in_order = sorted(changes, key=_order)
        by_time = {time: [*same] for time, same in groupby(in_order, lambda change: change.time)}
        for time, next_time in pairwise([*sorted({0, *by_time}), len(self._times)]):
            for check, together in groupby(by_time.get(time, ()), _check_of):
                endings = set()
                for change in together:
                    self._alerts[change.key] = change.alert
                    endings.add(change.ending)
                ranked = [ending for ending in LEAST_REASSURING_FIRST if ending in endings]
                self._update(time, check, ranked[0] if ranked else "unchecked")
            self._watch_for_news(time, next_time)
        return self._state()

    def _state(self) -> AlertState:
        minute, longest = int(self._times[-1]), int(self._evaluation.context.window_minutes[-1])
        watches = [self._watches[check] for check in sorted(self._incidents)]
        return AlertState.model_construct(
            alerts=tuple(
                (key, self._alerts[key])
                for key in sorted(self._alerts)
                if worth_keeping(self._alerts[key], minute, longest)
            ),
            incidents=tuple(self._incidents[check] for check in sorted(self._incidents)),
            ended=tuple(incident for kind, incident in self.transitions if kind == "resolved"),
            notified=tuple(sorted(item for watch in watches for item in watch.notified.items())),
            known=tuple(watch.known for watch in watches if watch.known),
        )

    def _update(self, time: int, check: CheckKey, ending: Ending) -> None:
        """End, open or change a check's incident, so that it matches the alerts that are open."""
        opened = {key: a.open for key, a in self._alerts.items() if a.open and key[:2] == check}
        severities = self._group_severities(check, opened)
        before = self._incidents.pop(check, None)
        # A page ends with its last critical group, although another may still warn. Otherwise
        # on-call would hold it open for weeks, and the next real breach would not page.
        if before and (
            not opened or (before.severity, _highest(severities)) == ("critical", "warning")
        ):
            end = replace(
                before, resolved_at=self._moment(time), ending=ending, group_severities={}
            )
            self.transitions.append(Transition("resolved", end))
            before = None
            self._watch(check).notified.clear()
        if not opened:
            return
        start = before or self._new_incident(time, check, severities)
        self._incidents[check] = incident = self._with_alerts(time, start, opened, severities)
        if not before or before.severity != incident.severity:
            self._watch(check).start_over(time, self._paging(check))
        if not before:
            self.transitions.append(Transition("opened", incident))
        elif before.group_severities != severities:
            has_risen = before.severity != incident.severity
            self.transitions.append(Transition("raised" if has_risen else "changed", incident))

    def _group_severities(
        self, check: CheckKey, opened: Mapping[AlertKey, OpenAlert]
    ) -> dict[str, Severity]:
        """Return each group's highest severity among its alerts, capped by that of the check."""
        settings = self._model.check(*check)
        may_page = not settings or settings.severity != "warning"
        paging = {key.group for key in opened if may_page and opened[key].level == "critical"}
        groups = sorted({key.group for key in opened})
        return {group: "critical" if group in paging else "warning" for group in groups}

    def _new_incident(
        self, time: int, check: CheckKey, severities: Mapping[str, Severity]
    ) -> Incident:
        """Return an incident that opens now, and does not yet name its groups or evidence."""
        metric, attribute = check
        return Incident(
            model=self._evaluation.name,
            metric=metric,
            attribute=attribute,
            groups=(),
            versions=(),
            severity=_highest(severities),
            opened_at=self._moment(time),
            group_severities={},
            evidence=(),
            cause=cause_of(attribute, severities, self._incidents.values()),
        )

    def _with_alerts(
        self,
        time: int,
        incident: Incident,
        opened: Mapping[AlertKey, OpenAlert],
        severities: dict[str, Severity],
    ) -> Incident:
        """Return the incident with the open alerts' groups, slices and evidence added to it."""
        # A replay cites a group only when its alert opens or rises. The agent cites the newest.
        cited_at = {} if self._now else incident.group_severities
        news = {k: opened[k] for k in opened if cited_at.get(k.group) != severities[k.group]}
        evidence = {row.group: row for row in incident.evidence} | self._cite(time, incident, news)
        has_risen = _highest(severities) != incident.severity
        cuts = {*incident.cuts, *(key.cut for key in opened)}
        return replace(
            incident,
            groups=tuple(sorted({*incident.groups, *severities})),
            versions=tuple(sorted({*incident.versions, *(key.version for key in opened)})),
            segments=tuple(sorted({*incident.segments, *(key.segment for key in opened)} - {""})),
            cuts=tuple(cut for cut in self._model.cuts if cut in cuts),
            severity=_highest(severities),
            opened_at=self._moment(time) if has_risen else incident.opened_at,
            group_severities=severities,
            evidence=self._strongest_first(evidence.values(), severities),
        )

    def _watch_for_news(self, start: int, end: int) -> None:
        """Notify what is news between two times at which alerts open or end."""
        all_news: list[tuple[News, CheckKey]] = []
        for check, incident in self._incidents.items():
            watch, paging = self._watch(check), self._paging(check)
            notice, time = max((incident.opened_at, *incident.worsened_at[-1:])), start
            while news := watch.next_news(
                paging,
                range(time, end),
                first_allowed=self._first_time_to_notify_after(notice),
                noticed_at=(notice - EPOCH) // MINUTE - 1,
            ):
                all_news.append((news, check))
                notice, time = self._moment(news.time), news.time
        for news, check in sorted(all_news):
            incident, moment = self._incidents[check], self._moment(news.time)
            self._incidents[check] = replace(
                incident,
                worsened_at=(*incident.worsened_at, moment),
                worsening=worsening_of(incident, moment, self._incidents.values()),
                new_groups=news.groups,
                new_versions=news.versions,
            )
            self.transitions.append(Transition("worsened", self._incidents[check]))

    def _watch(self, check: CheckKey) -> NewsWatch:
        if check not in self._watches:
            known = self._stored_known.get(check)
            self._watches[check] = NewsWatch(self._evaluation, check, known, self._stored_estimates)
        return self._watches[check]

    def _paging(self, check: CheckKey) -> dict[AlertKey, Alert]:
        return {
            key: alert
            for key, alert in self._alerts.items()
            if key[:2] == check and alert.open and alert.open.level == "critical"
        }

    def _first_time_to_notify_after(self, notice: datetime) -> int:
        """Return the first time that is long enough after a notice. It may be past the last."""
        if self._now:
            return int(self._now - notice < MIN_MINUTES_BETWEEN_NOTICES * MINUTE)
        earliest = (notice - EPOCH) // MINUTE + MIN_MINUTES_BETWEEN_NOTICES - 1
        return int(self._times.searchsorted(earliest))

    def _moment(self, time: int) -> datetime:
        return self._now or EPOCH + (int(self._times[time]) + 1) * MINUTE

    def _cite(
        self, time: int, incident: Incident, alerts: Mapping[AlertKey, OpenAlert]
    ) -> dict[str, DisparityRow]:
        """Return, for each group, the strongest row that proves its highest alert at this time."""
        paging = {key.group for key, alert in alerts.items() if alert.level == "critical"}
        proving = {
            (key.group, key.version, key.segment, key.cut, window)
            for key, alert in alerts.items()
            if alert.breach.minute == self._times[time]
            and (alert.level == "critical" or key.group not in paging)
            for window in alert.breach.windows
        }
        if not proving:
            return {}
        # Any status will do: a row that proves a stricter, warning limit may even be `ok`.
        rows = [
            row
            for row in self._evaluation.rows(time, incident.metric, incident.attribute)
            if row.status
            if (row.group, row.version, row.segment or "", row.cut or "", row.window) in proving
        ]
        return {row.group: row for row in sorted(rows, key=self._margin)}

    def _strongest_first(
        self, rows: Iterable[DisparityRow], severities: Mapping[str, Severity]
    ) -> tuple[DisparityRow, ...]:
        """Order rows: the paging groups, those that warn, and those whose alerts have ended."""

        def rank(row: DisparityRow) -> tuple[bool, bool, float]:
            severity = severities.get(row.group)
            return severity != "critical", severity is None, -self._margin(row)

        return tuple(sorted(rows, key=rank))

    def _margin(self, row: DisparityRow) -> float:
        """Return how far a row's interval lies past its limit."""
        least, most = self._model.limits(row.metric, row.attribute, RATES[row.rate])
        lower = -math.inf if row.lower is None else row.lower
        upper = math.inf if row.upper is None else row.upper
        return float(margin(least, most, lower, upper))


def _highest(severities: Mapping[str, Severity]) -> Severity:
    return "critical" if "critical" in severities.values() else "warning"


def _check_of(change: ChangedAlert) -> CheckKey:
    return change.key.metric, change.key.attribute


def _order(change: ChangedAlert) -> tuple[int, int, str, str]:
    """Sort by time, and then with simple attributes first, so that a cause is named after one."""
    return change.time, change.key.attribute.count("*"), *_check_of(change)
