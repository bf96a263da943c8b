"""An audit and a replay at a terminal: the summary first, and then the tables."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from monitor import wording
from monitor.config.model import Model
from monitor.counts import ALL_VERSIONS
from monitor.fairness.assessment import assess, distinct_versions
from monitor.fairness.caveats import legitimate_segments
from monitor.figures import Figures, allowed, mean
from monitor.metrics import ACCURACY, AMOUNT, FPR, METRICS, OBSERVED, TPR
from monitor.present import words
from monitor.present.reports.terminal import (
    MAX_TOLD,
    STYLES,
    badge,
    hanging,
    statement_items,
    step_parts,
    summary_parts,
    table,
    text,
)
from monitor.present.sections import AttributeRows, CheckRows, label, role, sections
from monitor.present.steps import SOME_INPUT, InputOptions, after_audit, after_replay
from monitor.present.summary import replay_summary, summarise, tell_incidents, warnings
from monitor.report import DisparityRow, Incident, Report

MARKS = {"breach": "\N{MULTIPLICATION X}", "suspect": "!", "unknown": "?", "ok": " "}
MARKS_KEY = (
    f"{MARKS['breach']} Breach: proven past the limit. ! Suspect: probably past the limit. "
    "? Cannot tell."
)
MAX_CHECKS_ACROSS = 4
MAX_GROUPS = 6


def report_parts(
    report: Report, options: InputOptions = SOME_INPUT, *, details: bool = False
) -> Iterator[RenderableType]:
    """Yield an audit: its summary, what was read, and one table for each attribute.

    With `details`, each check has a table of its own, in every version and segment.
    """
    [model], assessment = report.models, assess(report)
    summary = summarise(model, assessment)
    yield from summary_parts(model.name, summary, len(summary.gaps) if details else MAX_TOLD)
    yield ""
    yield from map(text, words.inputs(report))
    versions = distinct_versions(model)
    for version in versions if details else (ALL_VERSIONS,):
        scope = f", {wording.versions([version])}" * (len(versions) > 1)
        every_section = sections(model, version, assessment.window)
        for section in every_section:
            if details:
                yield from _section(model.settings, section, scope)
            elif not section.segment:
                yield from _overview(model.settings, section, scope)
                yield from _adjusted(model.settings, section, every_section)
    if details:
        yield from _scoring(report)
    yield ""
    yield from (text(line, "dim") for line in _key(model.settings, details=details))
    yield from step_parts(after_audit(report, options))


def replay_parts(report: Report, options: InputOptions = SOME_INPUT) -> Iterator[RenderableType]:
    [model], assessment = report.models, assess(replace(report, incidents=()))
    if report.incidents:
        yield from summary_parts(model.name, replay_summary(report), 0)
        yield ""
    else:
        yield from (text(warning, "bold yellow") for warning in warnings(model, assessment))
    yield text(words.replay_verdict(report), "bold")
    for incident in report.incidents:
        yield ""
        yield _incident(incident, model.settings)
    yield ""
    summary = summarise(model, assessment)._replace(warnings=())
    yield from summary_parts(f"Over the data's last {assessment.window}", summary, 0)
    yield ""
    yield from map(text, words.inputs(report))
    yield text(words.QUIET, "dim")
    yield from step_parts(after_replay(report, options))


def _incident(incident: Incident, model: Model) -> Table:
    title = text(wording.title(incident), "bold") + text(f"  {incident.id}", "dim")
    lines = [title, text(words.lifetime(incident))]
    lines += [told for _, told in statement_items(tell_incidents([incident], model), MAX_TOLD)]
    if others := words.others_affected(incident, incident.evidence):
        lines.append(text(others))
    mark = badge(incident.severity)
    mark.align("left", len("Critical"))
    return hanging([(mark, Text("\n").join(lines))])


def _overview(model: Model, section: AttributeRows, scope: str) -> Iterator[RenderableType]:
    """Yield an attribute's table: each group's size and rate, and its value in each check."""
    checks = [checked for checked in section.checks if checked.has_values]
    references = {checked.against for checked in checks}
    scope += ", before adjusting" * bool(legitimate_segments(model))
    against = f", against {references.pop()}" if len(references) == 1 else ""
    yield ""
    yield text(f"{section.title}{scope}{against}", "bold underline")
    shown = _groups_to_show(section)
    groups = [row for row in section.groups if row.group in shown]
    counts = _counts(model, replace(section, groups=tuple(groups)))
    rate = next((name for name in ("Favourable", AMOUNT.short) if name in counts), None)
    sizes = {name: counts[name] for name in ("Predictions", rate) if name}
    yield from _checks_across(model, counts["Group"], sizes, checks)
    if left_out := len(section.groups) - len(groups):
        more = words.count(left_out, "smaller group")
        yield text(f"And {more}, of which none is shown to be past a limit.", "dim")
    if section.pooled:
        yield text(f"(other) pools the {section.pooled:,} smallest groups.", "dim")
    if model.is_probable(section.attribute):
        yield text("Who is in each group is estimated from probabilities.", "dim")
    elif note := words.estimation(model, section.attribute):
        yield text(note, "dim")


def _adjusted(
    model: Model, crude: AttributeRows, every_section: Sequence[AttributeRows]
) -> Iterator[RenderableType]:
    """Yield an attribute's values after adjusting for each legitimate segment.

    The status goes by these values, so the crude table alone would seem to contradict it.
    """
    places = [(name, crude.attribute, crude.cut) for name in legitimate_segments(model)]
    for section in every_section:
        if (section.segment, section.attribute, section.cut) not in places:
            continue
        adjusted = (
            replace(checked, rows=tuple(row for row in checked.rows if row.is_adjusted))
            for checked in section.checks
        )
        if checks := tuple(checked for checked in adjusted if checked.has_values):
            shown = _groups_to_show(replace(crude, checks=checks))
            groups = [row.group for row in crude.groups if row.group in shown]
            yield ""
            yield text(f"{crude.title}, adjusted for {section.segment}", "bold underline")
            yield from _checks_across(model, groups, {}, checks)


def _checks_across(
    model: Model,
    groups: Sequence[str],
    first_columns: Mapping[str, Sequence[str]],
    checks: Sequence[CheckRows],
) -> Iterator[Table]:
    """Yield each group's value in each check, in as many tables as the checks need."""
    columns: dict[str, Sequence[str | Text]] = {"Group": groups, **first_columns}
    for start in range(0, len(checks) or 1, MAX_CHECKS_ACROSS):
        for checked in checks[start : start + MAX_CHECKS_ACROSS]:
            rows = {row.group: row for row in checked.rows}
            header = f"{METRICS[checked.check.metric].short}\n{_limits(checked)}"
            columns[header] = [_marked(rows.get(group), model) for group in groups]
        yield table([*map(Text, columns)], zip(*columns.values(), strict=True))
        columns = {"Group": groups}


def _groups_to_show(section: AttributeRows) -> set[str]:
    """Return the groups that are past a limit or are a reference, and the largest of the rest."""
    rows = [row for checked in section.checks for row in checked.rows]
    needed = {row.group for row in rows if row.is_past_limit or row.group == row.reference}
    by_size = sorted(section.groups, key=lambda row: (row.group not in needed, -row.predictions))
    if len(by_size) <= MAX_GROUPS + 1:
        return {row.group for row in by_size}
    return {row.group for row in by_size[: max(MAX_GROUPS, len(needed))]}


def _limits(checked: CheckRows) -> str:
    """Write a check's limits for the head of a narrow column."""
    check, figures = checked.check, Figures(checked.check.metric)
    if not METRICS[check.metric].is_ratio:
        return "±" + _narrow(figures.value(check.max)).removeprefix("+")
    least, most = (limit and figures.limit(limit) for limit in (check.min, check.max))
    return f"{least}-{most}" if least and most else f"min {least}" if least else f"max {most}"


def _narrow(figure: str) -> str:
    return figure.replace(" points", " pt")


def _marked(row: DisparityRow | None, model: Model) -> Text:
    """Return a row's value, followed by the mark of its status."""
    if row is None:
        return text("")
    if not row.status and row.group == row.reference:
        return text("ref.  ", "dim")
    value, status = _narrow(Figures.of(row, model).value(row.value)), row.status or "ok"
    if row.acceptance and row.is_past_limit:
        return text(f"{value} a")
    return text(f"{value} {MARKS[status]}", "" if status == "ok" else STYLES[status])


def _section(model: Model, section: AttributeRows, scope: str) -> Iterator[RenderableType]:
    yield ""
    yield text(f"{section.title}{scope}", "bold underline")
    columns = _counts(model, section)
    yield table(list(columns), zip(*columns.values(), strict=True))
    if note := words.estimation(model, section.attribute):
        yield text(note, "dim")
    if section.pooled:
        yield text(f"(other) pools the {section.pooled:,} smallest groups.", "dim")
    for checked in section.checks if section.groups else ():
        yield from _check(checked, model)


def _counts(model: Model, section: AttributeRows) -> dict[str, list[str]]:
    """Return the columns of each group's counts, rates and means."""
    groups, means = section.groups, words.means(model, section.attribute)
    columns = {
        "Group": [label(row) for row in groups],
        "Predictions": [f"{row.predictions:,}" for row in groups],
    }
    if any(row.undecided for row in groups):
        columns["Undecided"] = [f"{row.undecided:,}" for row in groups]
    if model.predictions.decides:
        columns["Favourable"] = [words.percent(row.rates["favourable_rate"]) for row in groups]
    if model.outcomes:
        columns["Outcomes"] = [f"{row.outcomes:,}" for row in groups]
    if model.result and model.predictions.decides:
        for rate in (TPR, FPR, ACCURACY):
            columns[rate.short] = [words.percent(row.rates[rate.name]) for row in groups]
        # Beside those rates, there is no room for all the means.
        means = {name: means[name] for name in (AMOUNT.name, OBSERVED.name) if name in means}
    for name, header in means.items():
        columns[header] = [mean(row.rates[name]) for row in groups]
    return columns


def _check(checked: CheckRows, model: Model) -> Iterator[RenderableType]:
    check = checked.check
    name = METRICS[check.metric].title.capitalize()
    yield ""
    yield text(f"{name} against {checked.against}; allowed: {allowed(check)}")
    if not checked.has_values:
        yield from (text(line, "dim") for line in checked.unknowns)
        return
    figures = Figures.of(checked.rows[0], model)
    yield table(
        ["Group", "Value", "95% interval", "Cases", "Status"],
        (
            [
                label(row),
                figures.value(row.value),
                figures.interval(row) if row.group != row.reference else "",
                words.cases(row, figures),
                _status(row),
            ]
            for row in checked.rows
        ),
    )
    for line in checked.unknowns:
        yield text(line, "dim")


def _status(row: DisparityRow) -> Text:
    if not row.status:
        return text(role(row), "dim")
    return badge(row.status) + text(", accepted" * bool(row.acceptance), "dim")


def _scoring(report: Report) -> Iterator[RenderableType]:
    if not report.scoring:
        return
    yield ""
    yield text("Scores better than the median", "bold underline")
    yield text(words.SCORING, "dim")
    yield table(
        ["Group", "Scored", "Scoring rate", "Impact ratio"],
        (
            [
                f"{words.scored(row)}: {row.group}",
                f"{row.scored:,}",
                words.percent(row.scoring_rate),
                words.figure(row.impact_ratio, "disparate_impact"),
            ]
            for row in report.scoring
        ),
    )


def _key(model: Model, *, details: bool) -> Iterator[str]:
    """Yield the lines that explain the statuses and the columns."""
    if details:
        yield "Breach: proven past the limit. Suspect: probably past the limit."
        yield "OK: within the limit, with 95% confidence."
        yield f"A group of under {model.min_group_size:,} cases is judged only if it is in breach."
        if model.result and model.predictions.decides:
            yield f"TPR and FPR: true and false positive rates, positive being {model.positive}."
        yield "--format json, csv and html hold every rate and disparity."
    else:
        yield MARKS_KEY + " a Accepted." * bool(model.accepted)
        yield "Each check has a column, which compares every group with the reference (ref.)."
        if {"disparate_impact", "adverse_ratio"} & {check.metric for check in model.checks}:
            yield "Impact compares rates of favourable decisions, and Adverse of unfavourable ones."
        yield "--details adds intervals, error rates, versions and segments. --format html has all."
    yield words.NOT_PROOF
