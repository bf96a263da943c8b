"""Pages that stand alone: no script, no outside asset, and users' text always escaped."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import NamedTuple
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined

from monitor import wording
from monitor.alerts.conditions import LAGGING
from monitor.config.checks import Check
from monitor.config.root import Config
from monitor.config.values import format_duration
from monitor.counts import ALL_VERSIONS
from monitor.metrics import METRICS
from monitor.present import words
from monitor.present.outline import MARK, Chart, Grid, Outline
from monitor.present.summary import (
    WORST_FIRST,
    AttributeRows,
    Level,
    ModelStatus,
    Outage,
    deciding,
    distinct_versions,
    failing_levels,
    label,
    level_of,
    outages,
    role,
    sections,
    status_in,
    window_data,
    worst,
)
from monitor.present.words import settings_in_words
from monitor.report import DisparityRow, HealthAlert, ModelReport, Report

FASTEST_REFRESH = timedelta(seconds=10)

HIGHEST_RATIO = 2
"""A ratio can run off to infinity, and would squeeze the part of the plot that matters."""


def render(template: str, **context: object) -> str:
    return TEMPLATES.get_template(template).render(context)


def audit_page(report: Report) -> str:
    return render("audit.html", report=report)


def replay_page(report: Report) -> str:
    times = [*(report.period or ())]
    times += [i.resolved_at or report.evaluated_at for i in report.incidents]
    times += [i.opened_at for i in report.incidents]
    return render("replay.html", report=report, time_axis=times and _time_axis(times))


def outline_page(outline: Outline) -> str:
    return render(
        "investigation.html", outline=outline, mark=MARK, grid_axis=_grid_axis, axes=_axes
    )


class View(NamedTuple):
    """What the page shows in detail."""

    model: str
    version: str
    window: str

    def link(self, **changes: str) -> str:
        return f"?{urlencode(self._asdict() | changes)}"


class Overview:
    """Every model's status, the worst first."""

    def __init__(self, report: Report) -> None:
        self.report, self.outages = report, outages(report)
        pairs = [(model, status_in(report, model)) for model in report.models]
        pairs.sort(key=lambda pair: WORST_FIRST.index(pair[1].level))
        self.models: dict[str, tuple[ModelReport, ModelStatus]] = {p[0].name: p for p in pairs}

    def view(self, query: Mapping[str, str]) -> View:
        """What the query asks for, else where the evidence is. Only views that exist are made."""
        model, overall = self.models.get(query.get("model", "")) or next(iter(self.models.values()))
        incidents = sorted(overall.incidents, key=lambda i: (i.severity != "critical", i.opened_at))
        rows = [*(row for incident in incidents for row in incident.evidence), *overall.findings]
        versions = [query.get("version"), *(row.version for row in rows), ALL_VERSIONS]
        windows = [query.get("window"), *(row.window for row in rows), overall.window]
        return View(
            model.name,
            next(name for name in versions if name and name in model.counts.versions),
            next(w.name for name in windows for w in model.counts.windows if w.name == name),
        )

    def headline(self) -> tuple[Level, str]:
        """What was found, and what cannot be seen: neither may hide the other."""
        levels = [overall.level for _, overall in self.models.values()]
        level = worst([*levels, *failing_levels(self.report).values()])
        if not self.outages:
            return self._finding(level)
        if level in ("suspect", "unknown"):
            return "unknown", self.cannot_tell(self.outages[0])
        return level, f"{self._finding(level)[1]}. {self.cannot_tell(self.outages[0])}"

    @staticmethod
    def cannot_tell(outage: Outage) -> str:
        names = outage.models
        who = names[0] if len(names) == 1 else words.count(len(names), "model")
        since = f" since {outage.since:%Y-%m-%d %H:%M:%S %Z}" if outage.since else ""
        return f"Cannot tell for {who}{since}. {outage.cause}"

    def _finding(self, level: Level) -> tuple[Level, str]:
        names = [name for name, (_, overall) in self.models.items() if overall.level == level]
        if incidents := self.report.incidents:
            names = list(dict.fromkeys(incident.model for incident in incidents))
        who = names[0] if len(names) == 1 else words.count(len(names), "model")
        if incidents:
            return level, f"{words.count(len(incidents), 'open incident')} in {who}"
        if self.report.health_alerts and level in ("ok", "suspect"):
            return "unknown", "No open incident, but the agent may not see everything"
        match level:
            case "ok":
                return level, "No open incident, and every group of 2% or more is within its limits"
            case "suspect":
                return level, f"No open incident; an unproven disparity in {who}"
            case "breach":
                return level, f"No open incident; a proven disparity in {who}"
            case _:
                return level, f"No open incident, but {who} cannot be fully judged"


def status_page(config: Config, overview: Overview, view: View) -> bytes:
    model, overall = overview.models[view.model]
    in_version = [row for row in deciding(model) if row.version == view.version]
    in_window = [row for row in deciding(model) if row.window == view.window]
    return _render(
        "status.html",
        config,
        overview.report,
        overview=overview,
        alerts=_lagging_as_one(overview.report),
        # Why a stream is held up is said once, at the top.
        streams=[
            stream if stream.caught_up else replace(stream, problem=None)
            for stream in (overview.report.health.streams if overview.report.health else ())
            if stream.model == model.name
        ],
        view=view,
        model=model,
        overall=overall,
        versions={
            name: level_of(model, [row for row in in_window if row.version == name], view.window)
            for name in model.counts.versions
        },
        windows={
            name: level_of(model, [row for row in in_version if row.window == name], name)
            for name, _ in model.counts.windows
        },
        shown=sorted(sections(model, view.version, view.window), key=_without_breach),
        data=next(d for d in window_data(overview.report, model) if d.window == view.window),
    )


def waiting_page(config: Config, report: Report | None, *, current: bool) -> bytes:
    """For an agent that is starting, stuck or failing throughout: open alerts, and no value."""
    alerts = report.health_alerts if report else ()
    return _render("waiting.html", config, report, current=current, alerts=alerts)


def _lagging_as_one(report: Report) -> list[HealthAlert]:
    lagging = [alert for alert in report.health_alerts if alert.name == LAGGING.name]
    if len(lagging) < 2:
        return list(report.health_alerts)
    streams = ", ".join(f"{alert.part} of {alert.model}" for alert in lagging)
    first = min(lagging, key=lambda alert: alert.since)
    others = (alert for alert in report.health_alerts if alert not in lagging)
    return [replace(first, summary=f"Open for the {streams}."), *others]


def _without_breach(section: AttributeRows) -> bool:
    return all(row.status != "breach" for row in section.disparities)


def _render(template: str, config: Config, report: Report | None, **context: object) -> bytes:
    refresh = round(max(config.evaluate_every, FASTEST_REFRESH).total_seconds())
    return render(template, config=config, report=report, refresh=refresh, **context).encode()


@dataclass(frozen=True, slots=True)
class Axis:
    """For `templates/plots.html`, which places everything by percentages."""

    low: float
    high: float
    ticks: tuple[tuple[float, str], ...]
    neutral: float | None = None
    """Where two groups are treated alike."""
    least: float | None = None
    """Below this, and above `most`, the plot is hatched."""
    most: float | None = None

    def at(self, value: float) -> float:
        """Percent from the left; a value off the axis is at its edge."""
        return round(100 * min(max((value - self.low) / (self.high - self.low), 0), 1), 2)


def _axis_over(
    values: Iterable[float | None],
    *,
    neutral: float | None = None,
    least: float | None = None,
    most: float | None = None,
) -> Axis:
    """An axis with round ticks that holds the values and the marks."""
    shown = [value for value in (*values, neutral, least, most) if value is not None] or [0]
    low, high = min(shown), max(shown)
    span = high - low or 1
    power = 10 ** math.floor(math.log10(span / 4))
    step = next(n * power for n in (1, 2, 5, 10) if n * power >= span / 4.5)
    # The margin keeps a threshold off the edge, where nothing would be seen beyond it.
    low, high = low - span / 8, high + span / 8
    steps = range(math.ceil(low / step), math.floor(high / step) + 1)
    marks = [mark for mark in (least, most, neutral) if mark is not None]
    # Thresholds are labelled first, and a tick gives way to any label that it would run into.
    labelled: list[float] = []
    for value in (*marks, *(n * step for n in steps)):
        if all(abs(value - other) > (high - low) / 11 for other in labelled):
            labelled.append(value)
    ticks = tuple((value, f"{value:.6g}") for value in labelled)
    return Axis(low, high, ticks, neutral, least, most)


def _highest(most: float | None) -> float:
    """Where an axis of ratios stops: far enough past the limit to show a breach."""
    return max(HIGHEST_RATIO, 1.5 * (most or 0))


def check_axis(check: Check, rows: Sequence[DisparityRow]) -> Axis:
    """Scaled to the judged groups: a tiny group's interval would squeeze theirs to dots."""
    values = [row.value for row in rows]
    values += [end for row in rows if row.judged for end in (row.lower, row.upper)]
    if not METRICS[check.metric].is_ratio:
        return _axis_over(values, neutral=0, least=-(check.max or 0), most=check.max)
    ratios = [min(value, _highest(check.max)) for value in values if value is not None]
    axis = _axis_over(ratios, neutral=1, least=check.min, most=check.max)
    return replace(axis, low=max(axis.low, 0))


def _time_axis(times: Iterable[datetime]) -> Axis:
    """In seconds since the epoch."""
    first, *_, last = sorted([*times] * 2)
    span = last - first
    spelling = "%Y-%m-%d" if span.days >= 5 else "%m-%d %H:%M"
    marks = [first + span * share for share in (0.15, 0.5, 0.85)]
    ticks = tuple((mark.timestamp(), f"{mark:{spelling}}") for mark in marks)
    return Axis(first.timestamp(), max(last.timestamp(), first.timestamp() + 1), ticks)


def _grid_axis(grid: Grid) -> Axis | None:
    estimates = [line.estimate for line in grid.lines if line.estimate]
    if not estimates:
        return None
    ends = [end * grid.unit for each in estimates for end in (each.lower, each.upper)]
    return _axis_over(ends, neutral=grid.origin)


def _axes(chart: Chart) -> tuple[Axis, Axis]:
    points = [point for series in chart.series for point in series.points]
    xs, ys = [point.x for point in points], [point.y for point in points]
    if chart.least or chart.most:
        xs = [min(x, _highest(chart.most)) for x in xs]
    if chart.diagonal:
        xs, ys = [*xs, 0, 1], [*ys, 0, 1]
    # Heights that hardly differ must not be drawn far apart.
    middle = (min(ys) + max(ys)) / 2
    ys += [middle - 0.01, middle + 0.01]
    return _axis_over(xs, least=chart.least, most=chart.most), _axis_over(ys)


def _as_printable(value: object) -> object:
    # Exactly `str`: what a macro returns is a subclass, and already markup.
    return wording.printable(value) if type(value) is str else value


TEMPLATES = Environment(
    loader=PackageLoader("monitor.present"),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_as_printable,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
TEMPLATES.globals.update(
    METRICS=METRICS,
    wording=wording,
    words=words,
    role=role,
    label=label,
    check_axis=check_axis,
    sections=sections,
    status_in=status_in,
    distinct_versions=distinct_versions,
    settings_in_words=settings_in_words,
)
TEMPLATES.filters.update(
    duration=format_duration, number="{:,}".format, percent=words.percent, moment=wording.moment
)
