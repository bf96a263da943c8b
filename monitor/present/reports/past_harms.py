"""The harms of a history, each told once: by its worst period, or else by its incident."""

from collections.abc import Iterator, Mapping, Sequence

from monitor import wording
from monitor.config.model import Model
from monitor.fairness.assessment import Assessment
from monitor.fairness.findings import Finding, HarmKey, finding_rank, findings_of, harm_key
from monitor.fairness.ranking import Level, incident_rank, level_rank
from monitor.present import words
from monitor.present.summary import Statement, dated, tell
from monitor.report import Incident

AS_STATUS: Mapping[Level, Level] = {"critical": "breach", "warning": "suspect"}
"""The status that an incident gives a period at least, since the period's sums may hide it."""


def harms_over_time(
    model: Model, periods: Mapping[str, Assessment], incidents: Sequence[Incident], by: str
) -> Iterator[tuple[Finding, Statement]]:
    """Yield, from the worst down, each finding that names a group or a slice that is news.

    `periods` has each period's assessment by its name. That a harm still lasts is news too.
    """
    findings = [(name, finding) for name in periods for finding in periods[name].findings]
    periods_by_harm: dict[HarmKey, list[str]] = {}
    for name, finding in findings:
        periods_by_harm.setdefault(harm_key(finding.row, model), []).append(name)
    simplest_first = sorted(incidents, key=incident_rank)
    still_open = [incident for incident in simplest_first if not incident.resolved_at]
    ended = ([incident] for incident in simplest_first if incident.resolved_at)
    for together in (still_open, *ended):
        findings += [("", finding) for finding in findings_of(model, (), together)]
    incidents_by_harm: dict[HarmKey, list[Incident]] = {}
    for incident in (incident for incident in incidents if incident.resolved_at):
        for row in incident.evidence:
            incidents_by_harm.setdefault(harm_key(row, model), []).append(incident)

    def rank(item: tuple[str, Finding]) -> tuple[object, ...]:
        period, finding = item
        level = AS_STATUS.get(finding.level, finding.level)
        return finding.is_accepted, level_rank(level), not period, finding_rank(finding, model)

    named: set[tuple[HarmKey, str]] = set()
    for period, finding in sorted(findings, key=rank):
        rows = (row for part in (finding, *finding.subgroups) for row in part.rows)
        places = {(harm_key(row, model), wording.where(row)) for row in rows}
        lasts = any(not incident.resolved_at for incident in finding.incidents)
        # An accepted gap is told once, although each new version has it too.
        is_told = bool(places & named) if finding.is_accepted else places <= named
        if is_told and not lasts:
            continue
        named |= places
        key = harm_key(finding.row, model)
        others = [i for i in incidents_by_harm.pop(key, ()) if i not in finding.incidents]
        told = _with_other_incidents(tell(finding, model), others)
        if period:
            yield (
                finding,
                _in_period(told, period, periods_by_harm[key], by),
            )
        else:
            yield finding, _in_incident(told, finding.incidents[0])


def _in_period(told: Statement, worst: str, periods: Sequence[str], by: str) -> Statement:
    if len(periods) > 1:
        when = f"The group was past a limit in {len(periods):,} of the {by}s"
        told = told._replace(details=(*told.details, f"{when}: {wording.first_few(periods)}."))
    return dated(f"{'On' if by == 'day' else 'In'} {worst}", told)


def _with_other_incidents(told: Statement, incidents: Sequence[Incident]) -> Statement:
    """Add the times of the group's ended incidents that the statement does not rest on."""
    if not incidents:
        return told
    times = wording.first_few([*dict.fromkeys(map(_days_open, incidents))])
    sentence = f"The group was also in an incident {times}."
    return told._replace(details=(*told.details, sentence), name=f"{told.name}, also {times}")


def _days_open(incident: Incident) -> str:
    start, end = incident.opened_at, incident.resolved_at
    if end and end.date() == start.date():
        return f"on {start:%Y-%m-%d}"
    return f"from {start:%Y-%m-%d} to {end:%Y-%m-%d}" if end else f"since {start:%Y-%m-%d}"


def _in_incident(told: Statement, incident: Incident) -> Statement:
    lifetime = f"This is incident {incident.id}. {words.lifetime(incident)}"
    return dated(
        _days_open(incident).capitalize(), told._replace(details=(*told.details, lifetime))
    )
