"""An investigation, in the format asked for, to a file or to standard output."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from rich.console import RenderableType

from monitor.investigate.explain import Explanation
from monitor.investigate.whatif import WhatIf
from monitor.keys import plain
from monitor.present import words
from monitor.present.document import to_json
from monitor.present.investigation import explanation, findings, remedies
from monitor.present.investigation.outline import MARK, Outline
from monitor.present.investigation.page import page
from monitor.present.output import write_text
from monitor.present.terminal import table, text, to_text
from monitor.report import Report

Format = Literal["table", "json", "html"]


def write_explanation(
    found: Explanation, report: Report, format: Format, path: Path | None
) -> None:
    outline = explanation.outline(found, report.models[0].settings, words.inputs(report))
    proven = [plain(finding) for finding in findings.findings(found)]
    _write(outline, found, format, path, findings=proven)


def write_what_if(found: WhatIf, report: Report, format: Format, path: Path | None) -> None:
    outline = remedies.outline(found, report.models[0].settings, words.inputs(report))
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
