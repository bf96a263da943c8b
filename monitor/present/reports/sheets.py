"""A report as CSV that is safe to open in a spreadsheet."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import fields
from functools import lru_cache
from typing import Any

from monitor.counts import ALL_VERSIONS
from monitor.fairness.assessment import assess, status_of_replay
from monitor.fairness.ranking import Level
from monitor.metrics import MEANS, PUBLISHED_RATES
from monitor.present.document import UNPUBLISHED, disparity_row, group_row, incident_row
from monitor.report import DisparityRow, GroupRow, ModelReport, Report, Selection

NUMBER = re.compile(r"-\d+(\.\d+)?")
COUNTS = [field.name for field in fields(GroupRow) if field.type is int]
GROUP_COLUMNS = [*COUNTS, *PUBLISHED_RATES]
BY_CUT = {"favourable", "tp", "fp", "fn", "tn"} | {
    name for name, rate in PUBLISHED_RATES.items() if rate.needs_decisions
}
KEYS = [
    field.name
    for field in fields(DisparityRow)
    if field.name not in {*UNPUBLISHED, "estimates", "cut"}
]
KEYS_AND_LIMIT = [*KEYS, "limit"]
OF_POOLS = Selection(
    lambda part: part.version == ALL_VERSIONS and part.value is None, unchecked_intervals=False
)
"""The rows that show which estimates a model has. A version or a segment's value has no others."""
ESTIMATES = ["estimate", "reference_estimate", "weighted_value"]
REPLAY_COLUMNS = [
    *("model", "metric", "attribute", "groups", "versions", "severity"),
    *("opened_at", "resolved_at", "ending", "summary", "sample"),
    *("group", "reference", "value", "limit", "verdict", "id"),
]


def report_sheet(report: Report) -> str:
    """Return one row per disparity, followed by its group's counts and rates."""
    return "".join(disparity_sheet([], [([], report, None)]))


def disparity_sheet(
    columns: Sequence[str], reports: Sequence[tuple[Sequence[object], Report, Level | None]]
) -> Iterator[str]:
    """Yield the sheet in pieces.

    Each report comes with its rows' first cells, under `columns`, and with its verdict if that is
    not the status of its model.
    """
    estimates, means = _optional_columns(
        model for _, report, _ in reports for model in report.models
    )
    last = [*means, "undecided"]
    header = [*columns, *KEYS, *GROUP_COLUMNS, "sample", "limit", "verdict", *estimates, *last]
    accepts = any(model.settings.accepted for _, report, _ in reports for model in report.models)
    has_cuts = any(model.settings.cuts for _, report, _ in reports for model in report.models)
    yield _lines([_cells(header + ["accepted"] * accepts + ["cut"] * has_cuts)])
    for first_cells, report, level in reports:
        for model in report.models:
            verdict = level or assess(report, model).status
            yield _lines(_model_rows(model, verdict, _cells(first_cells), estimates, last))


def _optional_columns(models: Iterable[ModelReport]) -> tuple[list[str], list[str]]:
    """Return the estimates and the means that any of the models has."""
    distinct = {}  # A history's periods are mostly alike, and one of each kind will do.
    for model in models:
        has_groups = tuple(bool(counts.groups) for counts in model.counts.attributes.values())
        distinct[model.name, model.dormant, model.counts.slices, has_groups] = model
    given: set[str] = set()
    for model in distinct.values():
        rows = [*model.rows.disparities(OF_POOLS)]
        given.update(name for row in rows for name in row.estimates or ())
        if rows:
            given.update(next(model.rows.groups()).rates)
    return [name for name in ESTIMATES if name in given], [name for name in MEANS if name in given]


def _model_rows(
    model: ModelReport,
    status: Level,
    first_cells: Sequence[str],
    estimates: Sequence[str],
    last_columns: Sequence[str],
) -> Iterator[list[str]]:
    # Writing a number takes long, so a group's numbers are written once for all its metrics.
    group_cells = {}
    for group in model.rows.groups():
        flat = group_row(group)
        key = group.version, group.window, group.attribute, group.group, group.segment
        counts = ",".join(_cells(map(flat.get, GROUP_COLUMNS)))
        group_cells[key, group.cut] = counts, _cells(map(flat.get, last_columns))
        if group.cut:
            # For a metric that no cut changes: the counts and rates that none changes either.
            flat = {name: value for name, value in flat.items() if name not in BY_CUT}
            counts = ",".join(_cells(map(flat.get, GROUP_COLUMNS)))
            group_cells[key, None] = counts, group_cells[key, group.cut][1]
    sample, verdict = _cells([model.settings.sample, status])
    for row in model.rows.disparities():
        # An adjusted row has the counts of the pool.
        segment = None if row.is_adjusted else row.segment
        key = row.version, row.window, row.attribute, row.group, segment
        counts, last_cells = group_cells[key, row.cut]
        flat = disparity_row(row, model.settings)
        *cells, limit = _cells(map(flat.get, KEYS_AND_LIMIT))
        estimate_cells = _cells(map(flat.get, estimates))
        if model.settings.accepted:
            last_cells = [*last_cells, *_cells([row.acceptance is not None])]
        if model.settings.cuts:
            last_cells = [*last_cells, *_cells([row.cut])]
        yield [*first_cells, *cells, counts, sample, limit, verdict, *estimate_cells, *last_cells]


def replay_sheet(report: Report) -> str:
    """Return one row per incident, with its strongest evidence."""
    samples = {model.name: model.settings.sample for model in report.models}
    rows, verdict = [], status_of_replay(report)
    for incident in report.incidents:
        flat = incident_row(report, incident)
        strongest = dict.fromkeys(REPLAY_COLUMNS) | next(iter(flat["evidence"]), {})
        rows.append(strongest | flat | {"sample": samples[incident.model], "verdict": verdict})
    has_cuts = any(model.settings.cuts for model in report.models)
    return to_csv(REPLAY_COLUMNS + ["cuts"] * has_cuts, ({"cuts": None} | row for row in rows))


def to_csv(columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> str:
    values = ([row[column] for column in columns] for row in rows)
    return _lines(map(_cells, [columns, *values]))


def _lines(rows: Iterable[list[str]]) -> str:
    return "".join(",".join(cells) + "\r\n" for cells in rows)


def _cells(values: Iterable[object]) -> list[str]:
    return [CELLS.get(type(value), _other_cell)(value) for value in values]


def _other_cell(value: object) -> str:
    return _text_cell(", ".join(value) if isinstance(value, list) else str(value))


@lru_cache(maxsize=4096)
def _text_cell(text: str) -> str:
    """Return text as a quoted cell that no spreadsheet takes for a formula."""
    # Spreadsheets skip leading spaces, and some take the full-width signs for these too.
    starts_formula = unicodedata.normalize("NFKC", text).lstrip().startswith(tuple("=+-@"))
    if starts_formula and not NUMBER.fullmatch(text):
        text = f"'{text}"
    csv.writer(line := io.StringIO()).writerow([text, ""])  # Alone, an empty cell gets quotes.
    return line.getvalue().removesuffix(",\r\n")


CELLS: dict[type, Callable[[Any], str]] = {
    str: _text_cell,
    int: str,
    float: str,
    type(None): lambda _: "",
}
