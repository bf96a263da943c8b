"""Counts, tables' cells and notes as the page and the terminal both spell them."""

from collections.abc import Mapping, Sequence

from monitor import wording
from monitor.config.attributes import UNNAMED
from monitor.config.checks import Check
from monitor.config.model import Model
from monitor.config.streams import StreamName
from monitor.counts import ALL_VERSIONS
from monitor.fairness.ranking import Level
from monitor.fairness.rollback import Rollback
from monitor.figures import UNDEFINED as UNDEFINED
from monitor.figures import Figures, mean
from monitor.figures import percent as percent
from monitor.health import EventCounts, Gap, StreamHealth
from monitor.metrics import MEANS, METRICS, RATES
from monitor.report import DisparityRow, GroupRow, Incident, ModelReport, Report, ScoringRow
from monitor.store.notes import Note

LEVELS: Mapping[Level, str] = {
    "critical": "Critical",
    "warning": "Warning",
    "breach": "Breach",
    "suspect": "Suspect",
    "unknown": "Cannot tell",
    "ok": "OK",
}
LOSSES = {
    "before_first_read": "they were deleted before the stream was first read",
    "expired": "they expired before they were read",
    "recreated": "the topic was recreated",
    "truncated": "the log was truncated",
    "moved": "the agent moved to another cluster",
    "oversized": "their batch was too large to unpack",
    "corrupt": "their batch was corrupt",
    "deleted": "it was deleted before it was read to its end",
    "damaged": "it cannot be read",
}
LARGE_GROUP = "group with at least 2% of the predictions"
QUIET = "A quiet period is no proof of fairness: small groups rarely give enough evidence."
SCORING = (
    "The share of each group on the favourable side of its version's median score, and its "
    "ratio to the highest share, as New York City's Local Law 144 defines them. No threshold "
    "applies, and a group with under 2% has no ratio."
)
PROBABLE = (
    "Groups are only probable, and counts are the expected ones. Rates and values come from a "
    "regression, which assumes that the probabilities are right for these people, and that name "
    "and place do not sway decisions within a group; its interval covers neither. The second "
    "estimate weights by the probabilities, which mixes the groups and understates a gap. The "
    "truth is usually between the two, and a page needs both."
)
NOT_PROOF = "A passed check is no proof of fairness, or of compliance with any law."

REFERENCES = {"best": "the best-treated group", "rest": "everyone else"}
STANDINGS = {
    "ok": "is shown to be within the limit",
    "unknown": "is not yet shown to be within the limit",
    "suspect": "seems to be past the limit too",
    "breach": "is past the limit too",
}
"""How a serving version stands in the gaps of a version that has stopped."""


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def figure(value: float | None, metric: str, check: Check | None = None) -> str:
    """Write a value as a decimal, as settings have it. A value never rounds onto a threshold."""
    if value is None:
        return UNDEFINED
    limits = [limit for limit in (check.min, check.max) if limit] if check else []
    apart = [limit for limit in limits if abs(abs(value) - limit) > 1e-9]
    digits = next((n for n in range(2, 6) if round(abs(value), n) not in apart), 6)
    signed = not METRICS[metric].is_ratio and round(value, digits)
    return f"{value:{'+' if signed else 'z'}.{digits}f}"


def cases(row: DisparityRow, figures: Figures) -> str:
    """State a group's hits and trials, and which rate they make if the metric has two."""
    if row.value is None and row.reason == "selective_outcomes":
        return UNDEFINED
    fraction = f"{row.hits:,} of {row.trials:,}"
    if (estimate := (row.estimates or {}).get("estimate")) is not None:
        fraction = _estimated(row, estimate, figures)
    elif row.estimates:
        fraction = f"{row.trials:,}"
    if len(METRICS[row.metric].rates) == 1:
        return fraction
    # The reference stands behind both rates, and either alone would mislead.
    return "" if row.group == row.reference else f"{RATES[row.rate].short} {fraction}"


def _estimated(row: DisparityRow, estimate: float, figures: Figures) -> str:
    assert row.estimates, "Only such a row has an estimate."
    if RATES[row.rate].amount:
        return f"{row.trials:,}, with a mean of {mean(estimate)}"
    if "weighted_value" not in row.estimates:
        return f"{percent(estimate)} weighted, of {row.trials:,}"
    weighted = figures.value(row.estimates["weighted_value"])
    other = f"; second estimate {weighted}" * (row.group != row.reference)
    return f"{percent(estimate)}, worth {row.trials:,}{other}"


def means(model: Model, attribute: str) -> dict[str, str]:
    """Return the headers of the columns of means, by their names in a group's `rates`."""
    shown = () if model.is_probable(attribute) else filter(model.has, MEANS.values())
    return {rate.name: rate.short for rate in shown}


def estimation(model: Model, attribute: str) -> str:
    """Say how an attribute's rates come about, if they are not the quotients of its counts."""
    if model.is_probable(attribute):
        return PROBABLE
    return "Rates are weighted, and counts are not." if model.predictions.weight else ""


def unnamed(groups: Sequence[GroupRow]) -> str:
    names = [row.group for row in groups if row.group in UNNAMED]
    return f"People in {' and '.join(names)} are no reference, and page nobody." if names else ""


def scored(row: ScoringRow) -> str:
    return row.attribute + f", {wording.versions([row.version])}" * (row.version != ALL_VERSIONS)


def sample(model: ModelReport) -> str:
    """Say that the counts are a sample, or return "" where every id is counted."""
    share = model.settings.sample
    return f"Counts are a {100 * share:g}% sample of ids, not scaled up." * (share < 1)


def events(counts: EventCounts) -> str:
    """Sum up a stream's events: 990 accepted; 10 rejected (invalid_json 8, missing_id 2)."""
    parts = [f"{counts.accepted:,} accepted"]
    for fate, reasons in (
        ("rejected", counts.rejected),
        ("left out", counts.skipped),
        ("with an unusable field", counts.unusable),
    ):
        if total := sum(reasons.values()):
            by_reason = ", ".join(
                f"{reason} {number:,}" for reason, number in reasons.items() if number
            )
            parts.append(f"{total:,} {fate} ({by_reason})")
    if counts.superseded:
        parts.append(f"{counts.superseded:,} superseded by another with the same id")
    return "; ".join(parts) + "."


def inputs(report: Report) -> list[str]:
    """Say what was read, and how."""
    period = [" to ".join(map(wording.moment, report.period))] if report.period else []
    return [
        *report.notes,
        *(f"Predictions from {span}." for span in period),
        *(f"{counts.stream.capitalize()}: {events(counts)}" for counts in report.events),
        *filter(None, map(sample, report.models)),
    ]


def replay_verdict(report: Report) -> str:
    if not report.incidents:
        return "This history would have raised no incident."
    pages = sum(incident.severity == "critical" for incident in report.incidents)
    warnings = count(len(report.incidents) - pages, "warning")
    incidents = count(len(report.incidents), "incident")
    return f"This history would have raised {incidents}: {pages:,} critical, {warnings}."


def lifetime(incident: Incident) -> str:
    """Say when an incident opened, worsened and ended."""
    opened = f"Opened {wording.moment(incident.opened_at)}"
    if incident.worsened_at:
        opened += f", worsened {' and '.join(map(wording.moment, incident.worsened_at[-3:]))}"
    if incident.resolved_at is None:
        return f"{opened}, and still open."
    lasted = wording.roughly(incident.resolved_at - incident.opened_at)
    ending = wording.ENDINGS[incident.ending] if incident.ending else ""
    return f"{opened}, ended {wording.moment(incident.resolved_at)} ({lasted}). {ending}".strip()


def after_rollback(rollback: Rollback) -> str:
    """Say which versions have stopped, and how each serving one stands."""
    names = wording.first_few([*map(wording.quote, rollback.stopped)])
    stopped = f"Versions {names} have" if rollback.stopped[1:] else f"Version {names} has"
    serving = (
        f"Version {wording.quote(name)} is serving, and {STANDINGS[level]}."
        for name, level in rollback.serving.items()
    )
    return " ".join([f"{stopped} stopped.", *serving])


def signed(note: Note) -> str:
    return f"{note.by}, {wording.moment(note.at)}"


def others_affected(incident: Incident, told: Sequence[DisparityRow]) -> str:
    """Name every group of an incident that has no row among those `told`."""
    groups = incident.group_severities or incident.groups
    others = [wording.quote(name) for name in groups if all(row.group != name for row in told)]
    return f"{'Also affected' if told else 'Affected'}: {', '.join(others)}." if others else ""


def reading(stream: StreamHealth) -> str:
    """Say how far the agent has read a stream's topic or path."""
    lag = "" if stream.lag is None else f", {count(stream.lag, 'record')} behind"
    state = "caught up" if stream.caught_up else f"catching up{lag}"
    last = stream.last_record_at
    newest = f"Newest record {wording.moment(last)}." if last else "No record yet."
    origin = f"Path {stream.path}" if stream.path else f"Topic {stream.topic}"
    return f"{origin}: {state}. {newest} {stream.problem or ''}".strip()


def gap(stream: StreamName, lost: Gap) -> str:
    """Say which records a window may lack, and why."""
    records = count(lost.records, "record") if lost.records else "records"
    since = f" from {wording.moment(lost.start)}" if lost.start else ""
    place = f"the file {lost.file}" if lost.file else f"partition {lost.partition}"
    return (
        f"This window may lack {records} of {stream}{since} up to {wording.moment(lost.end)}, "
        f"in {place}: {LOSSES[lost.cause]}."
    )
