"""A finished report, in the format asked for, to a file or to standard output."""

import sys
from pathlib import Path
from typing import Literal

from monitor.errors import ConfigError
from monitor.present import words
from monitor.present.document import document, replay_document, replay_sheet, report_sheet, to_json
from monitor.present.pages import audit_page, replay_page
from monitor.present.terminal import replay_parts, report_parts, to_text
from monitor.report import Report
from monitor.wording import printable

Format = Literal["table", "json", "csv", "html"]


def write_report(report: Report, format: Format, path: Path | None) -> None:
    match format:
        case "table":
            write_text(to_text(report_parts(report), plain=path is not None), path)
        case "json":
            write_text(to_json(document(report), indent=2), path)
        case "csv":
            _write_sheet(report_sheet(report), report, path)
        case "html":
            write_text(audit_page(report), path)


def write_replay(report: Report, format: Format, path: Path | None) -> None:
    match format:
        case "table":
            write_text(to_text(replay_parts(report), plain=path is not None), path)
        case "json":
            write_text(to_json(replay_document(report), indent=2), path)
        case "csv":
            _write_sheet(replay_sheet(report), report, path)
        case "html":
            write_text(replay_page(report), path)


def write_text(text: str, path: Path | None) -> None:
    """As UTF-8, whatever the locale."""
    # A file's name can hold bytes that are not text, and the notes quote it.
    data = text.encode(errors="backslashreplace")
    if path is None:
        sys.stdout.flush()
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
        return
    try:
        path.write_bytes(data)
    except OSError as error:
        raise ConfigError(
            f"Cannot write {path}: {error.strerror}. Give -o a file in a folder you can write to."
        ) from None


def _write_sheet(sheet: str, report: Report, path: Path | None) -> None:
    write_text(sheet, path)
    # A sheet has no place for them, and rejected rows must never pass unmentioned.
    for line in words.inputs(report):
        print(printable(line), file=sys.stderr)
