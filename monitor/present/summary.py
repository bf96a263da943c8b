"""An assessment in words: who is harmed, where, by how much and how surely, from the worst down.

The first screen of every page and report is a `Summary`.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from monitor import wording
from monitor.config.attributes import MISSING, UNNAMED
from monitor.config.checks import parts_of
from monitor.config.model import STAND_IN, Model
from monitor.counts import WHOLE
from monitor.fairness.assessment import Assessment, assess, count_unjudged
from monitor.fairness.caveats import (
    CrudeBreaches,
    ErrorsUnknown,
    LastKnown,
    MissingIsHarmed,
    MostlyUnnamed,
    NearLimit,
    OneSided,
    RepeatedDecisions,
    SmallGroups,
    TooManyRejected,
    UnjudgedCheck,
    UnjudgedGroup,
    Unsettled,
)
from monitor.fairness.findings import Finding, findings_of, harm_key, is_favoured
from monitor.fairness.ranking import Level, incident_rank
from monitor.figures import Figures
from monitor.metrics import METRICS, UNFAVOURABLE_RATE
from monitor.present.sections import why_unknown
from monitor.present.stages import stages
from monitor.present.words import LARGE_GROUP, QUIET, after_rollback, count, replay_verdict, sample
from monitor.report import DisparityRow, Incident, ModelReport, Report

HOW_SURE = {
    "breach": "It is proven to be past the limit.",
    "suspect": "The gap is real, but not proven to be past the limit.",
}
DISAGREE = "Only one of two estimates is past the limit."
LAST_KNOWN = "This is as last known: the agent has not read to the end of its input."
NEAR_LIMIT = "The gap is real, but too near the limit to say on which side it lies."


class Statement(NamedTuple):
    """One thing that a summary says."""

    level: Level
    sentence: str
    details: tuple[str, ...] = ()
    name: str = ""
    """Who, where and how much in a few words. It is empty in a statement on no group."""


class Summary(NamedTuple):
    status: Level
    headline: Statement
    """The worst finding, or without any what comes nearest to one."""
    warnings: tuple[str, ...]
    """What a reader must know before trusting the headline."""
    gaps: tuple[Statement, ...]
    """The other findings, and then the gaps that could not be settled."""
    unjudged: tuple[str, ...]
    notes: tuple[str, ...]


def summarise(model: ModelReport, assessment: Assessment) -> Summary:
    settings = model.settings
    parts = (part for finding in assessment.findings for part in (finding, *finding.subgroups))
    told = {harm_key(part.row, settings) for part in parts}
    gaps = [
        _with_stages(tell(finding, settings), model, finding)
        for finding in assessment.findings
        if not finding.is_accepted
    ]
    for row, why in _open_questions(assessment):
        key = harm_key(row, settings)
        wider = ((*part, *key[2:]) for part in parts_of(row.attribute, row.group))
        if key not in told and (why == LAST_KNOWN or told.isdisjoint(wider)):
            gaps.append(_statement("unknown", row, settings, why))
        told.add(key)
    headline = gaps.pop(0) if gaps and assessment.status != "ok" else _no_harm(model, assessment)
    gaps += [tell(finding, settings) for finding in assessment.findings if finding.is_accepted]
    return Summary(
        assessment.status,
        headline,
        tuple(warnings(model, assessment)),
        tuple(gaps),
        tuple(unjudged(assessment, {key[:2] for key in told})),
        tuple(_notes(model, assessment)),
    )


def _with_stages(statement: Statement, model: ModelReport, finding: Finding) -> Statement:
    """Add to a finding on a decision with levels at which step its gap widens."""
    steps = stages(model, finding.row)
    return statement._replace(details=(*statement.details, steps)) if steps else statement


def replay_summary(report: Report) -> Summary:
    """Sum up a replay by the harms of all its incidents. A quiet one is no pass."""
    [model], assessment = report.models, assess(report)
    incidents = sorted(report.incidents, key=incident_rank)
    told = [
        dated(f"On {finding.incidents[0].opened_at:%Y-%m-%d}", tell(finding, model.settings))
        for finding in findings_of(model.settings, (), incidents)
    ]
    quiet = Statement("unknown", replay_verdict(report), (QUIET,))
    headline, *gaps = told or [quiet]
    return Summary(
        headline.level, headline, tuple(warnings(model, assessment)), tuple(gaps), (), ()
    )


def dated(when: str, statement: Statement) -> Statement:
    """Return a statement that starts with words on its time."""
    sentence = re.sub("^Among those", "among those", statement.sentence)
    name = f"{when[0].lower()}{when[1:]}, {statement.name}"
    return statement._replace(sentence=f"{when}, {sentence}", name=name)


def tell(finding: Finding, model: Model) -> Statement:
    """Word a finding: its first row in full, and every other slice, check and subgroup in short."""
    row, more = finding.row, []
    if row.group == MISSING:
        more.append("Nobody knows which groups these people belong to, so this gap never pages.")
    if finding.is_favoured:
        more.append(f"The gap is in its favour, so {wording.reference(row, model)} fares worse.")
    if slices := finding.other_slices:
        more.append(f"The group is also past a limit {wording.elsewhere(slices, row, model)}.")
    if checks := [METRICS[metric].title for metric in finding.other_checks]:
        more.append(f"The gap also shows in {', '.join(checks)}.")
    if refusals := _refusals_at_a_cut(finding):
        more.append(wording.disparity(refusals, model))
    if groups := ", ".join(wording.quote(part.row.group) for part in finding.subgroups):
        more.append(f"Within the group it shows for {groups}.")
    sure, disagree = HOW_SURE.get(row.status or "", ""), wording.estimates_disagree(row, model)
    told = _statement(finding.level, row, model, DISAGREE if disagree else sure, " ".join(more))
    also = f" and {wording.elsewhere(slices, row, model)}" if slices else ""
    rest = ", by one of two estimates" * disagree
    rest += " in its favour" * finding.is_favoured + also + f", including {groups}" * bool(groups)
    return told._replace(name=told.name + rest)


def _refusals_at_a_cut(finding: Finding) -> DisparityRow | None:
    """Return the row that says how much more often a group gets the worse levels, if untold."""
    rows = (row for row in finding.rows if row.cut and row.rate == UNFAVOURABLE_RATE.name)
    return next(rows, None) if finding.row.rate != UNFAVOURABLE_RATE.name else None


def tell_incidents(
    incidents: Sequence[Incident], model: Model, rows: Iterable[DisparityRow] = ()
) -> list[Statement]:
    """Word the harms of these incidents, the first one's in front. `rows` add other slices."""
    findings = [finding for finding in findings_of(model, rows, incidents) if finding.incidents]
    findings.sort(key=lambda finding: incidents[0] not in finding.incidents)
    return [tell(finding, model) for finding in findings]


def names_by_level(statements: Iterable[Statement]) -> dict[Level, str]:
    """List these statements in short, so that a summary that cannot tell all still names all."""
    names: dict[Level, list[str]] = {}
    for statement in statements:
        names.setdefault(statement.level, []).append(statement.name)
    return {level: "; ".join(of_level) + "." for level, of_level in names.items()}


def _statement(
    level: Level, row: DisparityRow, model: Model, sure: str, more: str = ""
) -> Statement:
    figure = Figures.of(row, model).value(row.value) + ", accepted" * bool(row.acceptance)
    return Statement(
        level,
        wording.disparity(row, model, with_attribute=True),
        tuple(filter(None, (f"{sure} {wording.evidence(row, model)}".strip(), more))),
        f"{wording.who(row, with_attribute=True)} ({METRICS[row.metric].title} {figure})",
    )


def _open_questions(assessment: Assessment) -> Iterator[tuple[DisparityRow, str]]:
    """Yield each row that may be past its limit, with a sentence on why that is not known."""
    yield from ((caveat.row, LAST_KNOWN) for caveat in assessment.caveats_of(LastKnown))
    yield from ((caveat.row, NEAR_LIMIT) for caveat in assessment.caveats_of(NearLimit))
    if assessment.findings:  # Among many groups, chance alone puts some past a limit.
        return
    for row in (caveat.row for caveat in assessment.caveats_of(Unsettled)):
        needed = max(float(f"{row.cases_to_settle:.2g}"), row.trials + 1)
        rests_on = f"it rests on {count(row.trials, 'case')}, and about {needed:,.0f}"
        yield row, f"Chance could explain that: {rests_on} would settle it."


def _no_harm(model: ModelReport, assessment: Assessment) -> Statement:
    """Return the headline of a model in which no gap is past a limit, but for accepted ones."""
    settings = model.settings
    if not model.checks:
        return Statement("unknown", "No check is configured, so nothing is judged.")
    if not assessment.judged_rows:
        return Statement("unknown", "Nothing can be judged.")
    if assessment.rollback and assessment.rollback.is_confirmed:
        past = [tell(harm, settings).name for harm in assessment.findings if not harm.is_accepted]
        held = f"The {assessment.window} window still holds the earlier gap: {'; '.join(past)}."
        return Statement(
            assessment.status, after_rollback(assessment.rollback), (held,) * bool(past)
        )
    attributes = ", ".join(dict.fromkeys(row.attribute for row in assessment.judged_rows))
    but = ", except for accepted gaps" * bool(assessment.findings)
    if assessment.status == "ok":
        sentence = f"Every {LARGE_GROUP} is within the limits{but}. Checked: {attributes}."
    else:
        sentence = f"No group is shown to be past a limit{but}, but not all are shown to be within."
    plain = [
        row
        for row in assessment.rows_with("ok")
        if row.metric == assessment.judged_rows[0].metric and row.value is not None
        if not is_favoured(row, settings)
    ]
    parity = METRICS[assessment.judged_rows[0].metric].scale.parity
    widest = max(plain, key=lambda row: abs((row.value or 0) - parity), default=None)
    if not widest or assessment.status != "ok":
        return Statement(assessment.status, sentence)
    other = "other " * bool(assessment.findings)
    gap = wording.disparity(widest, settings, with_attribute=True)
    details = f"The widest {other}gap in {METRICS[widest.metric].title}: {gap}"
    return Statement("ok", sentence, (details, wording.evidence(widest, settings)))


def warnings(model: ModelReport, assessment: Assessment) -> Iterator[str]:
    """Yield what may make every figure mislead, and the breaches that the status leaves out."""
    yield from (caveat.sentence for caveat in assessment.caveats_of(TooManyRejected))
    yield from (caveat.sentence for caveat in assessment.caveats_of(OneSided))
    for crude in assessment.caveats_of(CrudeBreaches):
        segments = " and ".join(crude.segments)
        names = (
            tell(harm, model.settings).name for harm in findings_of(model.settings, crude.rows)
        )
        yield (
            f"Without adjusting for {segments}, a gap is past its limit for {'; '.join(names)}. "
            f"The status goes by the adjusted figures, because the config marks {segments} as "
            "legitimate."
        )
    if sampled := sample(model):
        yield sampled


def one_sided_notes(report: Report) -> list[str]:
    """Return the notes on a finite history for those outputs that have no summary."""
    models = () if report.is_live else report.models
    assessments = (assess(report, model) for model in models)
    return [caveat.sentence for one in assessments for caveat in one.caveats_of(OneSided)]


def unjudged(assessment: Assessment, told: Iterable[tuple[str, str]] = ()) -> list[str]:
    """Say what keeps a model from `ok`: checks that judge nobody, large groups, missing values.

    `told` has the attribute and name of each group that the summary has spoken of already.
    """
    mostly_unnamed = [
        f"{caveat.attribute} is {' or '.join(UNNAMED)} in {caveat.share:.0%} of the predictions, "
        "which count for no group. (other) holds the groups that are too small to name, so a new "
        "model may only need more predictions."
        for caveat in assessment.caveats_of(MostlyUnnamed)
    ]
    metric_by_attribute: dict[str, str] = {}
    for caveat in assessment.caveats_of(MissingIsHarmed):
        metric_by_attribute.setdefault(caveat.row.attribute, METRICS[caveat.row.metric].title)
    missing = [
        f"The people whose {attribute} is {MISSING} are past the limit on {metric}. If most of "
        "them are really in one group, that group is worse off than it looks."
        for attribute, metric in metric_by_attribute.items()
    ]
    known = set(told)
    rows = [
        row
        for row in (caveat.row for caveat in assessment.caveats_of(UnjudgedGroup))
        if row.reason != "inconclusive" or (row.attribute, row.group) not in known
    ]
    groups = _unjudged_groups(rows, assessment.no_outcome_is_due)
    return [*missing, *_unjudged_checks(assessment), *groups, *mostly_unnamed]


def _unjudged_checks(assessment: Assessment) -> list[str]:
    attributes_by_cause: dict[tuple[str, str], list[str]] = {}
    for check in assessment.caveats_of(UnjudgedCheck):
        reasons = dict.fromkeys(
            why_unknown(row, assessment.no_outcome_is_due) for row in check.rows if row.reason
        )
        why = " ".join(reasons) or "There are no two groups to compare."
        attributes_by_cause.setdefault((check.metric, why), []).append(check.attribute)
    titles_by_cause: dict[tuple[str, str], list[str]] = {}
    for (metric, why), attributes in attributes_by_cause.items():
        titles_by_cause.setdefault((", ".join(attributes), why), []).append(METRICS[metric].title)
    return [
        f"No verdict on {' or '.join(titles)} by {attributes}. {why}"
        for (attributes, why), titles in titles_by_cause.items()
    ]


def _unjudged_groups(rows: Sequence[DisparityRow], too_young: bool) -> Iterator[str]:
    rows_by_reason: dict[str, list[DisparityRow]] = {}
    for row in rows:
        rows_by_reason.setdefault(why_unknown(row, too_young), []).append(row)
    for why, alike in rows_by_reason.items():
        [title, *others] = dict.fromkeys(METRICS[row.metric].title for row in alike)
        groups = [*dict.fromkeys(wording.who(row, with_attribute=True) for row in alike)]
        checks = "some checks" if others else title
        yield f"No verdict on {checks} for {wording.first_few(groups, 3)}. {why}"


def _notes(model: ModelReport, assessment: Assessment) -> Iterator[str]:
    for unknown in assessment.caveats_of(ErrorsUnknown):
        titles = " and ".join(METRICS[metric].title for metric in unknown.metrics)
        yield (
            f"Only favourable decisions have outcomes, so {titles} cannot be computed and are left "
            f"out. The {METRICS[STAND_IN].title} is checked in their place."
        )
    for repeated in assessment.caveats_of(RepeatedDecisions):
        yield (
            f"Decisions seem to be repeated under new ids, so {repeated.design_effect:.0f} count "
            "as one and proof takes longer. Name the person's field as `predictions.subject`, or "
            "with --subject."
        )
    if assessment.judged_rows:
        yield _tally(model, assessment)


def _tally(model: ModelReport, assessment: Assessment) -> str:
    """Say how many comparisons have each status."""
    statuses = Counter(row.status for row in assessment.judged_rows)
    numbers = {
        "in breach": statuses["breach"],
        "suspect": statuses["suspect"],
        "inconclusive": statuses["unknown"],
        "within their limits": statuses["ok"],
        "that cannot be judged": count_unjudged(model, assessment),
    }
    parts = ", ".join(f"{number:,} {what}" for what, number in numbers.items() if number)
    when = "" if assessment.window == WHOLE.name else f" over the last {assessment.window}"
    sentences = [f"Comparisons{when}, one for each group and check: {parts}."]
    sentences += [
        f"Cannot tell for {count(small.count, 'group')} with under 2% of the predictions."
        for small in assessment.caveats_of(SmallGroups)
    ]
    return " ".join(sentences)
