"""Every model's status on the status page, and what the page opens with."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple
from urllib.parse import urlencode

from monitor.counts import ALL_VERSIONS
from monitor.fairness.assessment import Assessment, assess, statuses_of_failing_models
from monitor.fairness.ranking import Level, incidents_worst_first, level_rank, worst_level
from monitor.present import words
from monitor.present.outages import Outage, outages
from monitor.present.summary import Statement, summarise
from monitor.report import Incident, ModelReport, Report

NOT_ALL_SEEN = "No open incident, but the agent may not see everything."


class View(NamedTuple):
    """What the page shows in detail."""

    model: str
    version: str
    window: str

    def link(self, to: str = "detail", **changes: str) -> str:
        """Return a link to this view with some changes, which opens at the element `to`."""
        return f"?{urlencode(self._asdict() | changes)}#{to}"


class Overview:
    """Every model's status, the worst first."""

    def __init__(self, report: Report) -> None:
        self.report, self.outages = report, outages(report)
        assessed = [(model, assess(report, model)) for model in report.models]
        settings = {model.name: model.settings for model in report.models}
        worst_first = [
            incident.model for incident in incidents_worst_first(report.incidents, settings)
        ]
        places = {name: place for place, name in enumerate(dict.fromkeys(worst_first))}
        assessed.sort(key=lambda pair: (level_rank(pair[1].status), places.get(pair[0].name, 0)))
        self.models: dict[str, tuple[ModelReport, Assessment]] = {
            model.name: (model, assessment) for model, assessment in assessed
        }

    def view(self, query: Mapping[str, str], linked: Incident | None = None) -> View:
        """Return the view that the query asks for, or else the one with the evidence.

        Only a view that exists is returned.
        """
        name = linked.model if linked else query.get("model", "")
        model, assessment = self.models.get(name) or next(iter(self.models.values()))
        incidents = [linked] if linked and linked.model == model.name else assessment.incidents
        rows = [row for incident in incidents for row in incident.evidence]
        rows += [finding.row for finding in assessment.findings]
        versions = [query.get("version"), *(row.version for row in rows), ALL_VERSIONS]
        windows = [query.get("window"), *(row.window for row in rows), assessment.window]
        return View(
            model.name,
            next(name for name in versions if name and name in model.counts.versions),
            next(
                window.name
                for name in windows
                for window in model.counts.windows
                if window.name == name
            ),
        )

    def lead(self, name: str, *, is_asked: bool) -> Statement | None:
        """Return what the page opens with for a model without an incident.

        That is its worst gap, or if it has none and is asked for among others, its verdict.
        """
        model, assessment = self.models[name]
        headline = summarise(model, assessment).headline
        if headline.name or assessment.rollback:
            return headline._replace(level=assessment.status)
        is_blind = any(alert.model in (name, "") for alert in self.report.health_alerts)
        if is_asked and len(self.models) > 1:
            return Statement("unknown", NOT_ALL_SEEN) if is_blind else headline
        return None

    def headline(self) -> tuple[Level, str]:
        """Return the status, and say what was found and what cannot be seen: neither hides the
        other.
        """
        levels = [assessment.status for _, assessment in self.models.values()]
        levels += [
            incident.severity
            for incident in self.report.incidents
            if incident.model in self.report.removed
        ]
        level = worst_level([*levels, *statuses_of_failing_models(self.report).values()])
        if not self.outages:
            return self._finding(level)
        if level in ("suspect", "unknown"):
            return "unknown", self.cannot_tell(self.outages[0])
        return level, f"{self._finding(level)[1]}. {self.cannot_tell(self.outages[0])}"

    @staticmethod
    def cannot_tell(outage: Outage) -> str:
        who = _name_or_count(outage.models)
        since = f" since {outage.since:%Y-%m-%d %H:%M:%S %Z}" if outage.since else ""
        return f"Cannot tell for {who}{since}. {outage.cause}"

    def _finding(self, level: Level) -> tuple[Level, str]:
        names = [
            name for name, (_, assessment) in self.models.items() if assessment.status == level
        ]
        if incidents := self.report.incidents:
            names = list(dict.fromkeys(incident.model for incident in incidents))
        who = _name_or_count(names)
        if incidents:
            return level, f"{words.count(len(incidents), 'open incident')} in {who}"
        if self.report.health_alerts and level in ("ok", "suspect"):
            return "unknown", NOT_ALL_SEEN.removesuffix(".")
        match level:
            case "ok" if any(assessment.findings for _, assessment in self.models.values()):
                return level, "No open incident; the only gaps are accepted, or have stopped"
            case "ok":
                return (
                    level,
                    f"No open incident, and every {words.LARGE_GROUP} is within its limits",
                )
            case "suspect":
                return level, f"No open incident; an unproven disparity in {who}"
            case "breach":
                return level, f"No open incident; a proven disparity in {who}"
            case _:
                return level, f"No open incident, but not every check can be judged for {who}"


def _name_or_count(models: Sequence[str]) -> str:
    return models[0] if len(models) == 1 else words.count(len(models), "model")
