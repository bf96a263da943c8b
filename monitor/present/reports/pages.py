"""The reports as pages to file, which have no script."""

from dataclasses import replace

from monitor.fairness.assessment import assess
from monitor.present.axes import Axis, axis_over, highest_ratio, time_axis
from monitor.present.reports.outline import MARK, Chart, Grid, Outline
from monitor.present.steps import SOME_INPUT, InputOptions, after_audit, after_replay
from monitor.report import Report


def audit_page(report: Report, options: InputOptions = SOME_INPUT) -> str:
    return _render("audit.html", report=report, steps=after_audit(report, options))


def replay_page(report: Report, options: InputOptions = SOME_INPUT) -> str:
    times = [*(report.period or ())]
    times += [incident.resolved_at or report.evaluated_at for incident in report.incidents]
    times += [incident.opened_at for incident in report.incidents]
    return _render(
        "replay.html",
        report=report,
        assessment=assess(replace(report, incidents=())),
        steps=after_replay(report, options),
        time_axis=times and time_axis(times),
    )


def outline_page(outline: Outline) -> str:
    return _render(
        "investigation.html", outline=outline, mark=MARK, grid_axis=grid_axis, axes=chart_axes
    )


def _render(template: str, **context: object) -> str:
    from monitor.present.templating import render  # The other formats do without Jinja.

    return render(template, **context)


def grid_axis(grid: Grid) -> Axis | None:
    """Return the axis that holds a grid's estimates, or None if it has none."""
    estimates = [line.estimate for line in grid.lines if line.estimate]
    if not estimates:
        return None
    ends = [end * grid.unit for estimate in estimates for end in (estimate.lower, estimate.upper)]
    return axis_over(ends, neutral=grid.origin)


def chart_axes(chart: Chart) -> tuple[Axis, Axis]:
    """Return a chart's horizontal and vertical axes."""
    points = [point for series in chart.series for point in series.points]
    xs, ys = [point.x for point in points], [point.y for point in points]
    if chart.least or chart.most:
        xs = [min(x, highest_ratio(chart.most)) for x in xs]
    if chart.diagonal:
        xs, ys = [*xs, 0, 1], [*ys, 0, 1]
    # Heights that hardly differ must not be drawn far apart.
    middle = (min(ys) + max(ys)) / 2
    ys += [middle - 0.01, middle + 0.01]
    return axis_over(xs, least=chart.least, most=chart.most), axis_over(ys)
