"""Rows as CSV that is safe to open in a spreadsheet."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import fields

from monitor.keys import keys_of
from monitor.present.document import Row, group_row, incident_row, row
from monitor.report import RATE_NAMES, DisparityRow, GroupRow, Report

NUMBER = re.compile(r"-\d+(\.\d+)?")
COUNTS = [keys_of(GroupRow)[field.name] for field in fields(GroupRow) if field.type is int]
REPORT_COLUMNS = [*keys_of(DisparityRow).values(), *COUNTS, *RATE_NAMES, "sample"]
REPLAY_COLUMNS = [
    *("model", "metric", "attribute", "groups", "versions", "severity"),
    *("opened_at", "resolved_at", "ending", "summary", "sample"),
]


def report_sheet(report: Report) -> str:
    """One row per disparity, followed by its group's counts and rates."""
    return to_csv(REPORT_COLUMNS, _disparities(report))


def replay_sheet(report: Report) -> str:
    """One row per incident."""
    samples = {model.name: model.settings.sample for model in report.models}
    rows = (incident_row(report, i) | {"sample": samples[i.model]} for i in report.incidents)
    return to_csv(REPLAY_COLUMNS, rows)


def to_csv(columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(columns)
    writer.writerows([_cell(values[column]) for column in columns] for values in rows)
    return text.getvalue()


def _disparities(report: Report) -> Iterator[Row]:
    for model in report.models:
        groups = {(g.version, g.window, g.attribute, g.group): group_row(g) for g in model.groups}
        for d in model.disparities:
            counts = groups[d.version, d.window, d.attribute, d.group]
            yield row(d) | counts | {"sample": model.settings.sample}


def _cell(value: object) -> object:
    if isinstance(value, list):
        value = ", ".join(value)
    if not isinstance(value, str) or NUMBER.fullmatch(value):
        return value
    # Spreadsheets skip leading spaces, and some take the full-width signs for these too.
    starts_formula = unicodedata.normalize("NFKC", value).lstrip().startswith(tuple("=+-@"))
    return f"'{value}" if starts_formula else value
