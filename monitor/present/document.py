"""A report as JSON, made of flat rows."""

import json
from collections.abc import Callable, Collection, Iterator
from datetime import UTC, datetime
from functools import cache
from itertools import islice, starmap
from operator import attrgetter
from typing import Any, TypeVar

import pydantic_core

from monitor import wording
from monitor.config.checks import Check
from monitor.config.model import Model
from monitor.fairness.assessment import (
    Assessment,
    assess,
    status_of_replay,
    statuses_of_failing_models,
)
from monitor.fairness.findings import Finding
from monitor.investigate.balance import BalanceRow, balance_rows
from monitor.metrics import METRICS
from monitor.present.outages import window_coverage
from monitor.present.summary import one_sided_notes, tell
from monitor.report import DisparityRow, GroupRow, Incident, ModelReport, Report

LARGEST_GROUPS = 12
"""Pairs grow with the square of the groups, so only an attribute's largest are paired."""

T = TypeVar("T")
JsonObject = dict[str, Any]
UNPUBLISHED = frozenset({"factor", "segment_label", "cases_to_settle", "acceptance"})
OPTIONAL = ("cut", "cuts", "path", "file", "fault")
"""Left out where empty: a model with one boundary shows no cuts, and one on topics no files."""
LONG_LISTS = ("groups", "disparities")
MAX_ROWS_AT_ONCE = 2_000


def document(report: Report, *, current: bool = True) -> JsonObject:
    return in_one_piece(_parts(report, current))


def report_json(report: Report, *, current: bool = True) -> Iterator[str]:
    return json_pieces(_parts(report, current))


def in_one_piece(parts: JsonObject) -> JsonObject:
    """Return a document whole, given one in which each of the `LONG_LISTS` is an iterator."""
    return parts | {key: [*parts[key]] for key in LONG_LISTS}


def json_pieces(parts: JsonObject) -> Iterator[str]:
    """Yield the same document as text, with only a few of those rows in memory at a time.

    Written in one piece, the report on 150 models takes about twenty times the memory.
    """
    opening = "{"
    for key, part in parts.items():
        yield f'{opening}"{key}": '
        opening = ", "
        if key not in LONG_LISTS:
            yield to_json(part).rstrip()
            continue
        yield "["
        for position, rows in enumerate(in_batches(part)):
            # Four times as fast as `json` on rows that are mostly floats.
            text = pydantic_core.to_json(rows, ensure_ascii=True, inf_nan_mode="null").decode()
            yield ("," if position else "") + text[1:-1]
        yield "]"
    yield "}\n"


def in_batches(rows: Iterator[T]) -> Iterator[list[T]]:
    while batch := [*islice(rows, MAX_ROWS_AT_ONCE)]:
        yield batch


def _parts(report: Report, current: bool) -> JsonObject:
    """Return a report's document, with each of the `LONG_LISTS` as an iterator."""
    models = report.models
    assessments = [(model, assess(report, model)) for model in models]
    return {
        **_heading(report),
        "stale": not current,
        "models": [*starmap(_model, assessments), *_failing_models(report)],
        "findings": [
            finding_row(finding, model.settings)
            for model, assessment in assessments
            for finding in assessment.findings
        ],
        "incidents": [incident_row(report, incident) for incident in report.incidents],
        "blind_alerts": [row(alert) for alert in report.health_alerts],
        "groups": (group_row(group) for model in models for group in model.rows.groups()),
        "disparities": (flat for model in models for flat in disparity_rows(report, model)),
        "scoring": [row(scoring) for scoring in report.scoring],
        "windows": [window for model in models for window in _windows(report, model)],
        "events": [row(events) for events in report.events],
        "streams": [
            row(stream) | {"gaps": [row(gap) for gap in stream.gaps]}
            for stream in (report.health.streams if report.health else ())
        ],
    }


def replay_document(report: Report) -> JsonObject:
    return {
        **_heading(report),
        "models": [
            {
                "model": model.name,
                "status": status_of_replay(report),
                "sample": model.settings.sample,
            }
            for model in report.models
        ],
        "incidents": [incident_row(report, incident) for incident in report.incidents],
        "events": [row(events) for events in report.events],
    }


def balance_document(report: Report, *, current: bool = True) -> JsonObject:
    return {
        "evaluated_at": iso(report.evaluated_at),
        "stale": not current,
        "models": [
            {"model": model.name, "sample": model.settings.sample} for model in report.models
        ],
        "largest_groups": LARGEST_GROUPS,
        "balance": [row(pair) for model in report.models for pair in live_balance(model)],
    }


def balance_json(report: Report, *, current: bool = True) -> Iterator[str]:
    yield to_json(balance_document(report, current=current))


def live_balance(model: ModelReport) -> Iterator[BalanceRow]:
    rows = balance_rows(model, windows=model.settings.export_windows, largest=LARGEST_GROUPS)
    return (row for row in rows if row.version not in model.retired)


def to_json(data: object, *, indent: int | None = None) -> str:
    """Write strict JSON: a NaN is a fault here, and must not reach a reader's parser."""
    return json.dumps(data, allow_nan=False, indent=indent) + "\n"


def by_key(record: Any) -> JsonObject:
    """Return a dataclass's published fields as they are."""
    names, get_values, optional = _published(record.__class__)
    flat = dict(zip(names, get_values(record), strict=True))
    for name in optional:
        if not flat[name]:
            del flat[name]
    return flat


@cache
def _published(kind: Any) -> tuple[list[str], Callable[[Any], tuple[Any, ...]], list[str]]:
    """Return a dataclass's published fields, a getter of their values, and the `OPTIONAL` ones."""
    names = [name for name in kind.__dataclass_fields__ if name not in UNPUBLISHED]
    return names, attrgetter(*names), [name for name in names if name in OPTIONAL]


def row(record: Any) -> JsonObject:
    """Return a dataclass's published fields, with times as ISO 8601."""
    return {
        key: iso(value) if isinstance(value, datetime) else value
        for key, value in by_key(record).items()
    }


def verdict_document(report: Report, attributes: Collection[str], version: str) -> JsonObject:
    """Return what an investigation starts from: the audit's status, and its checked rows."""
    model = report.models[0]
    checks = [
        disparity_row(disparity, model.settings)
        for disparity in model.all_disparities
        if disparity.status and disparity.version == version and disparity.attribute in attributes
    ]
    return {"status": assess(report).status, "checks": checks}


def _is_within(disparity: DisparityRow, check: Check) -> bool:
    return (
        disparity.value is not None and check.bounds.least <= disparity.value <= check.bounds.most
    )


def _limit(disparity: DisparityRow, check: Check | None) -> float | None:
    """Return a check's limit as configured: of a ratio's two, the one that the value faces."""
    if check is None:
        return None
    is_below = disparity.value is not None and disparity.value < 1
    return (check.min or check.max) if is_below else (check.max or check.min)


def disparity_row(
    disparity: DisparityRow, model: Model | None, *, warns: bool = False
) -> JsonObject:
    """Return a row's published fields, with its limit.

    With `warns`, the limit is the warning's stricter one if the value is past that alone.
    """
    place = disparity.metric, disparity.attribute
    check = model.check(*place) if model and disparity.status else None
    if warns and model and check and _is_within(disparity, check):
        check = model.warning_check(*place) or check
    flat = by_key(disparity)
    if model and model.cuts:
        flat["cut"] = disparity.cut
    flat["limit"] = _limit(disparity, check)
    flat |= flat.pop("estimates") or {}
    if METRICS[disparity.metric].of_amounts:
        flat["hits"] = flat["reference_hits"] = None
    return flat


def disparity_rows(report: Report, model: ModelReport) -> Iterator[JsonObject]:
    """Yield a model's rows. If the model accepts any gap, each row says whether it is accepted."""
    for disparity in model.rows.disparities():
        flat = disparity_row(disparity, model.settings)
        if model.settings.accepted:
            flat["accepted"] = disparity.acceptance is not None
        yield flat


def group_row(group: GroupRow) -> JsonObject:
    counts = by_key(group)
    del counts["rates"]
    has_only_an_amount = "mean_amount" in group.rates and group.rates["favourable_rate"] is None
    if group.predictions and has_only_an_amount:
        counts["favourable"] = None
    return counts | dict(group.rates)


def incident_row(report: Report, incident: Incident) -> JsonObject:
    settings = next(
        (model.settings for model in report.models if model.name == incident.model), None
    )
    return row(incident) | {
        **({"cuts": list(incident.cuts)} if incident.cuts else {}),
        "groups": list(incident.groups),
        "versions": list(incident.versions),
        "segments": list(incident.segments),
        "new_groups": list(incident.new_groups),
        "new_versions": list(incident.new_versions),
        "worsened_at": [*map(iso, incident.worsened_at)],
        "group_severities": dict(incident.group_severities),
        "summary": wording.headline(incident, settings) if settings else wording.title(incident),
        "evidence": [
            disparity_row(disparity, settings, warns=True) for disparity in incident.evidence
        ],
    }


def finding_row(finding: Finding, model: Model) -> JsonObject:
    """Return a finding as its first row, with its sentences and all that else shows it."""
    told = tell(finding, model)
    parts = [finding, *finding.subgroups]
    return disparity_row(finding.row, model, warns=True) | {
        "level": finding.level,
        "favoured": finding.is_favoured,
        "accepted": finding.is_accepted,
        "summary": " ".join([told.sentence, *told.details]),
        "incidents": [*dict.fromkeys(incident.id for incident in finding.incidents)],
        "also": [disparity_row(row, model, warns=True) for part in parts for row in part.rows][1:],
    }


def _heading(report: Report) -> JsonObject:
    period = report.period and {"from": iso(report.period[0]), "to": iso(report.period[1])}
    notes = [*report.notes, *one_sided_notes(report)]
    return {"evaluated_at": iso(report.evaluated_at), "period": period, "notes": notes}


def _model(model: ModelReport, assessment: Assessment) -> JsonObject:
    return {
        "model": model.name,
        "status": assessment.status,
        "window": assessment.window,
        "comparisons": model.comparisons,
        "design_effects": model.design_effects,
        "sample": model.settings.sample,
        "retired_versions": sorted(model.retired),
        "stopped_versions": sorted(model.stopped),
        "pooled_groups": {
            attribute: counts.pooled
            for attribute, counts in model.counts.attributes.items()
            if counts.pooled
        },
    }


def _failing_models(report: Report) -> Iterator[JsonObject]:
    for name, status in statuses_of_failing_models(report).items():
        yield {
            "model": name,
            "status": status,
            "window": None,
            "comparisons": None,
            "sample": None,
            "retired_versions": [],
            "stopped_versions": [],
            "pooled_groups": {},
            "design_effects": {},
            "failure": report.failures[name],
        }


def _windows(report: Report, model: ModelReport) -> list[JsonObject]:
    return [
        {
            "model": model.name,
            "window": coverage.window,
            "covered": coverage.covered,
            "gaps": [{"stream": stream, **row(gap)} for stream, gap in coverage.gaps],
        }
        for coverage in window_coverage(report, model)
    ]


def iso(time: datetime) -> str:
    return time.astimezone(UTC).isoformat(timespec="seconds").replace("+00:00", "Z")
