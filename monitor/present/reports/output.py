"""A report or an outline, in the format asked for, to a file or to standard output."""

import sys
from collections.abc import Callable, Iterable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, Literal

from rich.console import RenderableType

from monitor.errors import ConfigError
from monitor.present import words
from monitor.present.document import document, replay_document, to_json
from monitor.present.reports.omissions import omission_sentence
from monitor.present.reports.outline import Outline
from monitor.present.reports.pages import audit_page, outline_page, replay_page
from monitor.present.reports.periods import History
from monitor.present.reports.sheets import replay_sheet, report_sheet
from monitor.present.reports.terminal import outline_parts, to_text
from monitor.present.reports.terminal_audit import replay_parts, report_parts
from monitor.present.steps import SOME_INPUT, InputOptions
from monitor.present.summary import one_sided_notes
from monitor.report import Report
from monitor.wording import printable

ReportFormat = Literal["table", "json", "csv", "html"]
OutlineFormat = Literal["table", "json", "html"]


def write_report(
    report: Report,
    format: ReportFormat,
    path: Path | None,
    options: InputOptions = SOME_INPUT,
    *,
    details: bool = False,
) -> None:
    """Write an audit. At a terminal, `details` adds the tables of every check and slice."""
    parts = partial(report_parts, options=options, details=details)
    page = partial(audit_page, options=options)
    _write(report, format, path, parts, document, report_sheet, page)


def write_replay(
    report: Report, format: ReportFormat, path: Path | None, options: InputOptions = SOME_INPUT
) -> None:
    parts, page = partial(replay_parts, options=options), partial(replay_page, options=options)
    _write(report, format, path, parts, replay_document, replay_sheet, page)


def write_history(history: History, format: ReportFormat, path: Path | None) -> None:
    from monitor.present.reports.period_formats import (
        history_json,
        history_page,
        history_parts,
        history_sheet,
    )

    match format:
        case "table":
            write_text(to_text(history_parts(history), plain=path is not None), path)
        case "json":
            write_text(history_json(history), path)
        case "csv":
            write_text(history_sheet(history), path)
            for omission in history.omissions:  # A sheet has no place for them.
                print(omission_sentence(omission), file=sys.stderr)
        case "html":
            write_text(history_page(history), path)


def write_outline(outline: Outline, data: object, format: OutlineFormat, path: Path | None) -> None:
    """Write an outline, or as JSON write `data` in its place."""
    match format:
        case "table":
            write_text(to_text(outline_parts(outline), plain=path is not None), path)
        case "json":
            write_text(to_json(data, indent=2), path)
        case "html":
            write_text(outline_page(outline), path)


def outline_document(outline: Outline, result: Any, **more: object) -> dict[str, object]:
    # An investigation is of one cut, so its rows name none.
    rows = asdict(result, dict_factory=lambda items: {k: v for k, v in items if k != "cut"})
    return {"summary": outline.summary, **more, **rows, "notes": outline.notes}


def _write(
    report: Report,
    format: ReportFormat,
    path: Path | None,
    parts: Callable[[Report], Iterable[RenderableType]],
    data: Callable[[Report], object],
    sheet: Callable[[Report], str],
    page: Callable[[Report], str],
) -> None:
    match format:
        case "table":
            write_text(to_text(parts(report), plain=path is not None), path)
        case "json":
            write_text(to_json(data(report), indent=2), path)
        case "html":
            write_text(page(report), path)
        case "csv":
            write_text(sheet(report), path)
            # A sheet has no place for them, and rejected rows must never pass unmentioned.
            for line in (*words.inputs(report), *one_sided_notes(report)):
                print(printable(line), file=sys.stderr)


def write_text(text: str | Iterable[str], path: Path | None) -> None:
    """Write text, whole or in pieces, as UTF-8 whatever the locale."""
    pieces = [text] if isinstance(text, str) else text
    # A file's name can hold bytes that are not text, and the notes quote it.
    data = (piece.encode(errors="backslashreplace") for piece in pieces)
    if path is None:
        sys.stdout.flush()
        for piece in data:  # A stream that a host has wrapped may see only `write`.
            sys.stdout.buffer.write(piece)
        sys.stdout.buffer.flush()
        return
    try:
        with path.open("wb") as file:
            file.writelines(data)
    except OSError as error:
        raise ConfigError(
            f"Cannot write {path}: {error.strerror}. Give -o a file in a folder you can write to."
        ) from None
