"""An investigation's outline, in the format asked for, to a file or to standard output."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from rich.console import RenderableType

from monitor.investigate.explain import Explanation
from monitor.investigate.whatif import WhatIf
from monitor.keys import plain
from monitor.present import explain, findings, whatif, words
from monitor.present.document import to_json
from monitor.present.outline import MARK, Chart, Grid, Outline
from monitor.present.output import write_text
from monitor.present.pages import render
from monitor.present.plots import Axis, axis_over
from monitor.present.terminal import table, text, to_text
from monitor.report import Report

HIGHEST_X = 2
"""A ratio can run off to infinity, and would squeeze the part of the plot that matters."""


def page(outline: Outline) -> str:
    return render(
        "investigation.html", outline=outline, mark=MARK, grid_axis=_grid_axis, axes=_axes
    )


def _grid_axis(grid: Grid) -> Axis | None:
    estimates = [line.estimate for line in grid.lines if line.estimate]
    if not estimates:
        return None
    ends = [end * grid.unit for each in estimates for end in (each.lower, each.upper)]
    return axis_over(ends, neutral=grid.origin)


def _axes(chart: Chart) -> tuple[Axis, Axis]:
    points = [point for series in chart.series for point in series.points]
    xs, ys = [point.x for point in points], [point.y for point in points]
    if chart.least or chart.most:
        xs = [min(x, HIGHEST_X) for x in xs]
    if chart.diagonal:
        xs, ys = [*xs, 0, 1], [*ys, 0, 1]
    # Heights that hardly differ must not be drawn far apart.
    middle = (min(ys) + max(ys)) / 2
    ys += [middle - 0.01, middle + 0.01]
    return axis_over(xs, least=chart.least, most=chart.most), axis_over(ys)


Format = Literal["table", "json", "html"]


def write_explanation(
    found: Explanation, report: Report, format: Format, path: Path | None
) -> None:
    outline = explain.outline(found, report.models[0].settings, words.inputs(report))
    proven = [plain(finding) for finding in findings.findings(found)]
    _write(outline, found, format, path, findings=proven)


def write_what_if(found: WhatIf, report: Report, format: Format, path: Path | None) -> None:
    outline = whatif.outline(found, report.models[0].settings, words.inputs(report))
    _write(outline, found, format, path)


def _write(
    outline: Outline, found: Explanation | WhatIf, format: Format, path: Path | None, **more: object
) -> None:
    match format:
        case "table":
            write_text(to_text(_parts(outline), plain=path is not None), path)
        case "json":
            data = {"summary": outline.summary, **more, **plain(found), "notes": outline.notes}
            write_text(to_json(data, indent=2), path)
        case "html":
            write_text(page(outline), path)


def _parts(outline: Outline) -> Iterator[RenderableType]:
    yield text(outline.title, "bold")
    for paragraph in outline.summary:
        yield from ("", text(paragraph))
    yield ""
    yield from (text(note, "dim") for note in outline.notes)
    for section in outline.sections:
        yield from ("", text(section.title, "bold underline"))
        yield from [text(section.about, "dim")] * bool(section.about)
        for block in (block for block in section.blocks if not block.detail):
            yield ""
            yield from [text(block.title, "bold")] * bool(block.title)
            if block.grid:
                marks = any(line.marked for line in block.grid.lines)
                rows = ([*line.cells, *[MARK * line.marked] * marks] for line in block.grid.lines)
                yield table([*block.grid.headers, *[""] * marks], rows)
            yield from map(text, block.remarks)
    yield ""
    if any(block.detail for section in outline.sections for block in section.blocks):
        yield text("--format html and json hold more.", "dim")
    yield from (text(line, "dim") for line in outline.key)
