"""Gathers a model's alerts into incidents: one per check and attribute. No I/O, and no clock."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import groupby

from pydantic import BaseModel, ConfigDict

from monitor.alerts.lifecycle import Alert, Change, Key, Open, follow, worth_keeping
from monitor.config.checks import Severity
from monitor.config.streams import StreamName
from monitor.fairness.eligibility import EvaluationContext
from monitor.keys import keys
from monitor.metrics import RATES
from monitor.report import DisparityRow, Ending, Incident, ModelReport

Rows = Callable[[int, str, str], Iterable[DisparityRow]]
"""The rows of a look, holding at least those of this metric and attribute."""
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


def advance(
    state: AlertState,
    report: ModelReport,
    *,
    behind: frozenset[StreamName] = frozenset(),
    now: datetime,
    elapsed: timedelta,
) -> AlertState:
    """The state after one look. `elapsed` is the agent's running time since the last."""
    context = EvaluationContext(report.settings, report.counts, behind)
    book = IncidentTracker(
        report.name, context, state, lambda *_: report.disparities, lambda _: now
    )
    return book.record(follow(dict(state.alerts), context, elapsed), refresh=True)


def advance_through(
    state: AlertState, name: str, context: EvaluationContext, *, step: timedelta, rows: Rows
) -> AlertState:
    """The state after all the context's looks, `step` apart, as if `advance` had taken each.

    Only the evidence differs: it stays as it was when a group's alert opened or rose.
    """

    def end_of_minute(look: int) -> datetime:
        return EPOCH + timedelta(minutes=int(context.counts.times[look]) + 1)

    book = IncidentTracker(name, context, state, rows, end_of_minute)
    return book.record(follow(dict(state.alerts), context, step), refresh=False)


class IncidentTracker:
    """Keeps the incidents while their alerts change."""

    def __init__(
        self,
        name: str,
        context: EvaluationContext,
        state: AlertState,
        rows: Rows,
        moment: Callable[[int], datetime],
    ) -> None:
        self.name, self.model, self.context = name, context.model, context
        self.rows, self.moment = rows, moment
        self.alerts = dict(state.alerts)
        self.incidents = {(each.metric, each.attribute): each for each in state.incidents}
        self.ended: list[Incident] = []

    def record(self, changes: Iterable[Change], *, refresh: bool) -> AlertState:
        def occasion(change: Change) -> tuple[int, str, str]:
            return change.look, change.key.metric, change.key.attribute

        for (look, metric, attribute), together in groupby(sorted(changes, key=occasion), occasion):
            endings = set()
            for _, key, alert, ending in together:
                self.alerts[key] = alert
                endings.add(ending)
            ending = next((each for each in LEAST_REASSURING_FIRST if each in endings), "unchecked")
            self._gather(look, metric, attribute, ending, refresh=refresh)
        minute, longest = int(self.context.counts.times[-1]), int(self.context.lengths[-1])
        return AlertState.model_construct(
            alerts=tuple(
                (key, self.alerts[key])
                for key in sorted(self.alerts)
                if worth_keeping(self.alerts[key], minute, longest)
            ),
            incidents=tuple(self.incidents[place] for place in sorted(self.incidents)),
            ended=tuple(self.ended),
        )

    def _gather(
        self, look: int, metric: str, attribute: str, ending: Ending, *, refresh: bool
    ) -> None:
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

        incident = self.incidents.pop((metric, attribute), None)
        # A page ends with its last critical group, although another may still warn. Otherwise
        # on-call would hold it open for weeks, and the next real breach would not page.
        if incident and (not opened or (incident.severity == "critical" and not critical)):
            resolved = replace(incident, resolved_at=self.moment(look), ending=ending)
            self.ended.append(replace(resolved, group_severities={}))
            incident = None
        if not opened:
            return
        groups, versions = (incident.groups, incident.versions) if incident else ((), ())
        cited = {row.group: row for row in incident.evidence} if incident else {}
        known = incident.group_severities if incident and not refresh else {}
        news = {key: opened[key] for key in opened if known.get(key.group) != severities[key.group]}
        cited |= self._cite(look, metric, attribute, news)
        unchanged = incident and incident.severity == severity
        self.incidents[metric, attribute] = Incident(
            model=self.name,
            metric=metric,
            attribute=attribute,
            groups=tuple(sorted({*groups, *severities})),
            versions=tuple(sorted({*versions, *(key.version for key in opened)})),
            severity=severity,
            opened_at=incident.opened_at if incident and unchanged else self.moment(look),
            group_severities=severities,
            evidence=self._strongest_first(cited.values(), severities),
        )

    def _cite(
        self, look: int, metric: str, attribute: str, alerts: Mapping[Key, Open]
    ) -> dict[str, DisparityRow]:
        """Per group, the strongest row among those that prove its highest alert at this look."""
        minute = self.context.counts.times[look]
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
            for row in self.rows(look, metric, attribute)
            if row.metric == metric
            and row.attribute == attribute
            and row.status in ("breach", "suspect")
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
        """How far even the generous end of the interval is past the threshold."""
        least, most = self.model.limits(row.metric, row.attribute, RATES[row.rate])
        lower = -math.inf if row.lower is None else row.lower
        upper = math.inf if row.upper is None else row.upper
        return max(least - upper, lower - most)
