"""Disparities, incidents and reasons in plain words, for pages and messages alike.

Everything here is plain text on one line. Whoever shows it escapes it for their own medium.
"""

import hashlib
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from monitor.config.accepted import Acceptance
from monitor.config.levels import POSITION
from monitor.config.model import Model
from monitor.config.sides import Decision
from monitor.config.values import UNITS, format_duration
from monitor.counts import ALL_VERSIONS, WHOLE
from monitor.figures import Figures, mean, percent
from monitor.metrics import METRICS, RATES, sides
from monitor.report import DisparityRow, Ending, Incident, Reason

MAX_NAME_LENGTH = 80
JOINERS, FIRST_JOINING = "\N{ZERO WIDTH NON-JOINER}\N{ZERO WIDTH JOINER}", "\N{ARABIC NUMBER SIGN}"
REASONS: Mapping[Reason, str] = {
    "too_few": "The group has too few cases to judge.",
    "no_trials": "There is nothing to divide by: a side has no cases, or a rate is 0.",
    "catching_up": "The agent has not read to the end of its streams, so the counts are partial.",
    "selective_outcomes": (
        "Outcomes are known mostly for the people who got a yes, or mostly for those who got a no, "
        "so the model's errors cannot be compared."
    ),
    "outcomes_incomplete": "The outcomes of these predictions are known to be lost or held up.",
    "predictions_incomplete": "The history lacks some of this period's predictions.",
    "batch_running": "A batch is still being scored, so the counts are partial.",
    "overlapping_versions": (
        "Several versions scored the same ids, so their pool would count people twice."
    ),
    "inconclusive": "The evidence shows it neither within the limit nor past it.",
    "uneven_outcomes": (
        "One side lacks more of its outcomes than the other, and those could hide a gap."
    ),
    "little_overlap": (
        "Over 20% of one side is in segments that the other has no cases in, and is left out."
    ),
    "no_baseline": "The baseline has too few cases of the group or its reference, or a rate of 0.",
    "not_above_zero": (
        "A mean is not clearly above zero, so a ratio says nothing. Check `amount_difference`."
    ),
}
ENDINGS: Mapping[Ending, str] = {
    "recovered": "Recovered: new decisions show the group within the limit.",
    "unproven": "Closed because the evidence faded. The disparity may still be there.",
    "no_data": "Closed for lack of data. The disparity may still be there.",
    "retired": "Closed because the version with the gap stopped serving. Its past decisions stand.",
    "accepted": "Closed because the gap is accepted. The disparity may still be there.",
    "unchecked": "Closed by a change of config. The disparity may still be there.",
}


def disparity(row: DisparityRow, model: Model, *, with_attribute: bool = False) -> str:
    """Say what a row shows.

    For example: "female" gets favourable decisions at 62% of the rate of "male", lower limit 80%.
    """
    whom = who(row, with_attribute=with_attribute)
    if row.reference is None or (row.value is None and not is_above(row)):
        return f"{whom} cannot be compared. {why_unknown(row)}"
    figures, limit = Figures.of(row, model), _limit(row, model)
    is_ratio = METRICS[row.metric].is_ratio
    bound = ("upper limit" if is_above(row) else "lower limit") if is_ratio else "limit"
    allowed = "" if limit is None or row.value is None else f", {bound} {figures.limit(limit)}"
    if METRICS[row.metric].of_amounts:
        return f"{whom} {_gap_of_means(row, model, figures)}{allowed}.{accepted(row, model)}"
    rate, side = RATES[row.rate], sides(model.positive)
    hits = rate.phrase.format(**side)
    if rate.hits.decision and not rate.trials.decision and _has_own_words(row, model):
        whom = who(replace(row, cut=None), with_attribute=with_attribute)
        hits = _gets(model, row.cut, side[rate.hits.decision])
    if outcome := rate.given(model.positive):
        whom = f"Among those whose outcome was {outcome}, {whom}"
    elif rate.trials.decision:
        whom = f"Among those whose decision was {side[rate.trials.decision]}, {whom}"
    gap = _gap_of_rates(row, model, figures)
    if _reads_as_times(row, model):
        allowed = "" if limit is None else f", {bound} {limit:g} times"
    return f"{whom} {hits}{gap}{allowed}.{accepted(row, model)}"


def _has_own_words(row: DisparityRow, model: Model) -> bool:
    """Return whether a row's decisions are told by a level or a rank, and not as favourable."""
    score = None if model.predictions.decision else model.predictions.score
    if row.cut or model.cuts:  # A stored row may be from before the cuts changed.
        return row.cut in model.cuts
    return bool(score and score.field == POSITION)


def _reads_as_times(row: DisparityRow, model: Model) -> bool:
    """Return whether a ratio at a cut is written as so many times, as one above 1 reads best."""
    metric = METRICS[row.metric]
    is_plain_ratio = metric.is_ratio and not metric.is_change
    return _has_own_words(row, model) and is_plain_ratio and (row.value or 0) > 1


def _gets(model: Model, cut: str | None, side: str) -> str:
    """Say what those on one side of a cut get: reaches "interview" or better, is in the top 3."""
    is_favourable, decision = side == "favourable", model.predictions.decision
    if decision and cut:
        place = decision.cuts.index(cut)
        if is_favourable:
            return f"reaches {quote(cut)} or better" if place else f"gets {quote(cut)}"
        next_level = quote(decision.levels[place + 1][0])
        return f"gets {next_level}" + " or worse" * (cut != decision.cuts[-1])
    score = model.at_cut(cut).predictions.score
    assert score, "Without a decision, only a score has cuts."
    assert isinstance(score.cutoff, float), "A score has one cutoff at one cut."
    if (score.field, score.favourable) == (POSITION, "low"):
        if (last := math.ceil(score.cutoff) - 1) == 1:
            return "is ranked first" if is_favourable else "is not ranked first"
        return f"is {'in' if is_favourable else 'outside'} the top {last}"
    is_high = (score.favourable == "high") == is_favourable
    return f"has {printable(score.field)} {score.but(favourable='high' if is_high else 'low').rule}"


def at_cut(cut: str | None, model: Model) -> str:
    """Return the words that follow a heading to name its cut and say what passes it, or ""."""
    if not cut or cut not in model.cuts:
        return ""
    return f", at the cut {quote(cut)} ({_gets(model, cut, 'favourable')})"


def levels(decision: Decision) -> str:
    """List a decision's levels from the best: "approve", then "refer" or "hold", then "decline"."""
    return ", then ".join(" or ".join(map(quote, level)) for level in decision.levels)


def _gap_of_rates(row: DisparityRow, model: Model, figures: Figures) -> str:
    """Return the words that follow what a group gets: at 62% of the rate of "male"."""
    other = reference(row, model)
    if row.value is None:
        return f" in some cases, and {other} in none"
    size = figures.size(row.value) + figures.unit
    if (check := model.check(row.metric, row.attribute)) and check.baseline:
        baseline = printable(str(check.baseline))
        return f" at a ratio to {other} that is {size} of its ratio in {baseline}"
    if _reads_as_times(row, model):
        # From the percentage, which never rounds onto a limit.
        times = float(figures.size(row.value).replace(",", "")) / 100
        return f" {times:,.10g} times as often as {other}"
    if METRICS[row.metric].is_ratio:
        return f" at {size} of the rate of {other}"
    if not row.value:
        return f" as often as {other}"
    return f" {size} {'more' if row.value > 0 else 'less'} often than {other}"


def _gap_of_means(row: DisparityRow, model: Model, figures: Figures) -> str:
    """Say how a group's mean compares: has a mean apr of 12 against 8 for "a": 150% of it."""
    rate, amount, estimates = RATES[row.rate], model.predictions.amount, row.estimates or {}
    what = rate.phrase.replace("amount", printable(amount.field)) if amount else rate.phrase
    own, other = estimates.get("estimate"), estimates.get("reference_estimate")
    size = "" if row.value is None else figures.size(row.value) + figures.unit
    if rate.alone:
        return (
            f"{what} at {size} of what was predicted" if size else f"{what}, and none was predicted"
        )
    means = f"{what} of {mean(own)} against {mean(other)} for {reference(row, model)}"
    if row.value is None or own is None or other is None:
        return means
    if METRICS[row.metric].is_ratio:
        return f"{means}, which is {size} of it"
    way = "more" if row.value > 0 else "less"
    return f"{means}, which is {mean(abs(own - other), 3)} {way}, or {size}"


def who(row: DisparityRow, *, with_attribute: bool = False) -> str:
    """Name a row's group and its slice: sex "female" in "product=auto"."""
    attribute = printable(row.attribute) if with_attribute else ""
    estimated = "(estimated)" if is_estimated(row) else ""
    return " ".join(filter(None, (attribute, quote(row.group), estimated, where(row))))


def where(row: DisparityRow) -> str:
    """Name a row's slice, or return "" for the pool. Every sentence says where by this."""
    parts = [] if row.version == ALL_VERSIONS else [f"in {versions([row.version])}"]
    if row.segment:
        adjusted = f"after adjusting for {printable(row.factor)}"
        parts.append(adjusted if row.is_adjusted else f"in {quote(row.segment)}")
    if row.cut:
        parts.append(f"at the cut {quote(row.cut)}")
    return " ".join(parts)


def is_estimated(row: DisparityRow) -> bool:
    """Return whether nobody is known to be in a row's group, which is only probable."""
    return "weighted_value" in (row.estimates or {})


def beside(row: DisparityRow, lead: DisparityRow, model: Model) -> str:
    """Return a row's figure in brackets, with whatever sets it apart from a row already told."""
    figure = "without bound" if row.value is None else Figures.of(row, model).value(row.value)
    is_another_cut = row.cut != lead.cut and row.cut in model.cuts
    if is_another_cut and row.metric == "disparate_impact" and not where(replace(row, cut=None)):
        figure = f"{_gets(model, row.cut, 'favourable')} at {figure}"
    parts = [
        METRICS[row.metric].title if row.metric != lead.metric else "",
        figure,
        f"against {reference(row, model)}" if row.reference != lead.reference else "",
        f"over {row.window}" if row.window != lead.window else "",
    ]
    remark = ", accepted" if row.acceptance else "" if row.status == "breach" else ", unproven"
    return f"({' '.join(filter(None, parts))}{remark})"


def elsewhere(rows: Sequence[DisparityRow], lead: DisparityRow, model: Model) -> str:
    """List the slices of a group's other rows, each with its figure."""
    places = (where(replace(row, cut=None) if row.cut == lead.cut else row) for row in rows)
    return ", ".join(
        f"{place or 'in the model as a whole'} {beside(row, lead, model)}"
        for place, row in zip(places, rows, strict=True)
    )


def accepted(row: DisparityRow, model: Model) -> str:
    """Return a sentence to follow another if the gap is or was accepted, and else ""."""
    covering = model.acceptances(row.metric, row.attribute, row.group, row.cut)
    if not covering:
        return ""
    gap = row.acceptance or max(covering, key=lambda gap: (gap.until, gap.size))
    size = f"{100 * abs(gap.at):g}{'%' if METRICS[row.metric].is_ratio else ' points'}"
    if METRICS[row.metric].of_amounts and not METRICS[row.metric].is_ratio:
        size = f"{abs(gap.at):g} standard deviations"
    why = printable(f"{gap.by}: {gap.reason.rstrip('.')}")
    verb = "Accepted" if row.acceptance else "It was accepted"
    return f" {verb} at {size} until {gap.until} by {why}."


def acceptance(gap: Acceptance) -> str:
    """State an accepted gap in full, for a list of settings or for the journal."""
    what = f"{finding(gap.metric, gap.attribute)} for {quote(gap.group)}"
    cut = f", at the cut {quote(gap.cut)}," if gap.cut else ""
    return f"{what}{cut} at {gap.at:g} until {gap.until}, by {gap.by}: {gap.reason}"


def why_unknown(row: DisparityRow) -> str:
    """Say why a row has no verdict, and name the reference if the lack is on its side."""
    if row.reason == "no_trials" and row.reference and row.trials and not row.reference_trials:
        return f"The reference, {quote(row.reference)}, has no cases."
    if row.reason == "too_few" and row.reference in (None, row.group):
        return "There are no two groups that are large enough to compare."
    if row.reason == "too_few" and row.reference_trials < row.trials:
        return f"The reference, {quote(row.reference or '')}, has too few cases to compare with."
    if row.reason == "too_few" and is_estimated(row):
        return "The probabilities say too little about who is in the group."
    return REASONS[row.reason or "no_trials"]


def evidence(row: DisparityRow, model: Model) -> str:
    """State the counts, interval and window behind a disparity, and whether they are a sample."""
    grounds = _grounds(row) + " before adjusting" * (row.is_adjusted and not row.estimates)
    parts = [grounds, _interval(row, model), _window(row, model)]
    if model.predictions.version and row.version == ALL_VERSIONS:
        parts.append(versions([row.version]))
    if model.sample < 1:
        parts.append(f"counts are a {100 * model.sample:g}% sample")
    return "; ".join(filter(None, parts)) + "." + _second_estimate(row, model)


def _grounds(row: DisparityRow) -> str:
    """State the counts or the estimates of a row's group and its reference."""
    if not row.estimates:
        group = _fraction(row.hits, row.trials)
        if not row.reference:
            return group
        return f"{group} against {_fraction(row.reference_hits, row.reference_trials)}"
    estimates = row.estimates["estimate"], row.estimates["reference_estimate"]
    if RATES[row.rate].alone:
        observed, expected = map(mean, estimates)
        return f"A mean of {observed} where {expected} was expected, in {row.trials:,} cases"
    if RATES[row.rate].amount:
        return f"{row.trials:,} cases against {row.reference_trials:,}"
    share, reference_share = map(percent, estimates)
    if is_estimated(row):
        return (
            f"{share} against {reference_share}, as precise as {row.trials:,} and "
            f"{row.reference_trials:,} cases of known group"
        )
    return (
        f"{row.hits:,} of {row.trials:,} ({share} weighted) against "
        f"{row.reference_hits:,} of {row.reference_trials:,} ({reference_share} weighted)"
    )


def _second_estimate(row: DisparityRow, model: Model) -> str:
    """Return sentences to follow a probable group's evidence, on whether its estimates agree."""
    if not is_estimated(row):
        return ""
    estimated = " Who is in the group is estimated from probabilities."
    if (second := (row.estimates or {})["weighted_value"]) is None or row.value is None:
        return estimated
    figure = Figures.of(row, model).value(second)
    told = f"{estimated} A second estimate, which understates a gap, is {figure}"
    if not model.check(row.metric, row.attribute):
        return f"{told}."
    side = "within" if _is_within(second, row, model) else "past"
    if estimates_disagree(row, model):
        return f"{told}: {side} the limit, so the two fall on opposite sides of it."
    return f"{told}: also {side} the limit."


def estimates_disagree(row: DisparityRow, model: Model) -> bool:
    """Return whether a probable group's two estimates fall on opposite sides of its limit."""
    second = (row.estimates or {}).get("weighted_value")
    if second is None or row.value is None:
        return False
    return _is_within(row.value, row, model) != _is_within(second, row, model)


def _is_within(value: float, row: DisparityRow, model: Model) -> bool:
    least, most = model.limits(row.metric, row.attribute, RATES[row.rate])
    return least <= value <= most


def title(incident: Incident) -> str:
    """Name an incident: "loans: disparate impact by sex"."""
    return f"{printable(incident.model)}: {finding(incident.metric, incident.attribute)}"


def finding(metric: str, attribute: str) -> str:
    """Name a check on an attribute: "disparate impact by sex"."""
    return f"{METRICS[metric].title} by {printable(attribute)}"


def headline(incident: Incident, model: Model) -> str:
    """State an incident's title, its strongest evidence, and how many more groups it affects."""
    if not incident.evidence:
        return f"{title(incident)}, for {first_few([quote(group) for group in incident.groups])}."
    first = incident.evidence[0]
    rows = {row.group: row for row in incident.evidence}
    others = [
        f"{who(rows[group])} {beside(rows[group], first, model)}" if group in rows else quote(group)
        for group in dict.fromkeys([*rows, *incident.group_severities])
        if group != first.group and group in incident.group_severities
    ]
    also = f" Also past the limit: {first_few(others, 3)}." if others else ""
    return f"{title(incident)}. {disparity(first, model)}{also}"


def news(incident: Incident) -> str:
    """Say why an open incident was last notified again."""
    for noun, names in (("version", incident.new_versions), ("group", incident.new_groups)):
        if names:
            subject = f"A new {noun} is" if len(names) == 1 else f"New {noun}s are"
            return f"{subject} proven past the limit: {first_few([*map(quote, names)])}."
    return "Worse than before."


def by_direction(
    groups: Iterable[str], first: DisparityRow | None, rows: Iterable[DisparityRow]
) -> tuple[list[str], list[str]]:
    """Split groups into those that are off in the same direction as `first`, and the others."""
    across = {row.group for row in rows if first and is_above(row) != is_above(first)}
    names = dict.fromkeys(groups)
    return [name for name in names if name not in across], [
        name for name in names if name in across
    ]


def listing(
    lead: str,
    groups: Iterable[str],
    first: DisparityRow | None,
    rows: Iterable[DisparityRow],
    max_names: int = 5,
) -> str:
    """List groups after a lead, and apart from them those that are off opposite to `first`."""
    parts = zip((lead, "In the other direction:"), by_direction(groups, first, rows), strict=True)
    return " ".join(
        f"{start} {first_few([*map(quote, names)], max_names)}." for start, names in parts if names
    )


def versions(names: Sequence[str]) -> str:
    """Name versions and the pool: version "v2" and all versions together."""
    named = [quote(name) for name in names if name != ALL_VERSIONS]
    parts = [f"version{'s' * (len(named) > 1)} {first_few(named)}"] if named else []
    if ALL_VERSIONS in names:
        parts.append("all versions together")
    return " and ".join(parts)


def first_few(names: Sequence[str], max_names: int = 5, between: str = ", ") -> str:
    """List the first few names, and say how many are left out."""
    return between.join(names[:max_names]) + (
        f" and {len(names) - max_names} more" if names[max_names:] else ""
    )


def quote(name: str) -> str:
    """Quote a name from an event, which may hold anything. No two are shortened to the same."""
    if len(name) > MAX_NAME_LENGTH:
        digest, half = (
            hashlib.sha256(ascii(name).encode()).hexdigest()[:6],
            MAX_NAME_LENGTH // 2 - 5,
        )
        return f'"{printable(name[:half])}…{printable(name[-half:])}" #{digest}'
    return f'"{printable(name)}"'


def printable(text: str) -> str:
    """Spell out line breaks, terminal escapes and direction marks, so that none can forge text."""
    if text.isprintable():
        return text
    return "".join(
        character
        if character.isprintable() or _joins(text, at)
        else character.encode("unicode_escape").decode()
        for at, character in enumerate(text)
    )


def _joins(text: str, at: int) -> bool:
    """Return whether the character at a position is a joiner that belongs to a word.

    Persian, the Indic scripts and emoji are spelt with joiners. After Latin, a joiner only hides.
    """
    before = text[at - 1 : at]
    return text[at] in JOINERS and before >= FIRST_JOINING and before.isprintable()


def moment(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def roughly(length: timedelta) -> str:
    """Write a length of time, rounded down to the largest unit that it holds twice."""
    unit = next((unit for unit in "dhm" if length >= 2 * UNITS[unit]), "s")
    return f"{length // UNITS[unit]}{unit}"


def is_above(row: DisparityRow) -> bool:
    """Return whether a group's rate or mean is above its reference's."""
    if row.value is None and row.estimates:
        estimate, reference_estimate = (
            row.estimates["estimate"],
            row.estimates["reference_estimate"],
        )
        return row.judged and bool(estimate) and reference_estimate == 0
    if row.value is None:
        return row.judged and row.hits > 0 and not row.reference_hits
    return row.value > METRICS[row.metric].scale.parity


def reference(row: DisparityRow, model: Model) -> str:
    is_rest = model.reference(row.attribute) == "rest"
    return "everyone else" if is_rest else quote(row.reference or "")


def _limit(row: DisparityRow, model: Model) -> float | None:
    """Return the threshold in the direction in which a row's value lies."""
    check = model.check(row.metric, row.attribute)
    if check is None or check.excepts(row.attribute, row.group):
        return None
    if check.bounds.least <= (row.value or 0) <= check.bounds.most:
        check = model.warning_check(row.metric, row.attribute) or check
    limit = abs(check.bounds.most if is_above(row) else check.bounds.least)
    return limit if math.isfinite(limit) else None


def _fraction(hits: int, trials: int) -> str:
    return f"{hits:,} of {trials:,}" + (f" ({percent(hits / trials)})" if trials else "")


def _interval(row: DisparityRow, model: Model) -> str:
    """State a row's interval. One in standard deviations is given in the amount's units too."""
    if row.lower is None:
        return ""
    figures = Figures.of(row, model)
    name = "95% interval" if row.window == WHOLE.name else "interval"
    if METRICS[row.metric].is_ratio:
        # Otherwise a reader takes it for the interval of the percentage just before it.
        name = f"the ratio has the {name}"
    estimates = row.estimates or {}
    own, other = estimates.get("estimate"), estimates.get("reference_estimate")
    if (
        not (figures.in_deviations and row.value)
        or own is None
        or other is None
        or row.upper is None
    ):
        return f"{name} {figures.interval(row)}"
    ends = " to ".join(map(figures.number, (row.lower, row.upper))) + figures.unit
    lower, upper = (mean(end * (own - other) / row.value, 3) for end in (row.lower, row.upper))
    field = printable(model.predictions.amount.field) if model.predictions.amount else "the amount"
    return f"{name} {ends}, or {lower} to {upper} in {field}"


def _window(row: DisparityRow, model: Model) -> str:
    if row.window == WHOLE.name:
        return ""
    moved_back = RATES[row.rate].needs_outcomes and model.delay
    return f"{row.window} window" + (
        f", moved back {format_duration(model.delay)} for outcomes" if moved_back else ""
    )
