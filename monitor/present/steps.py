"""What to do next: about an incident, and after each report."""

import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from monitor import wording
from monitor.config.model import Model
from monitor.config.values import MINUTE
from monitor.counts import ALL_VERSIONS
from monitor.fairness.assessment import assess
from monitor.fairness.caveats import MissingIsHarmed, OneSided, TooManyRejected, UnjudgedCheck
from monitor.fairness.findings import Finding
from monitor.fairness.ranking import incident_rank
from monitor.metrics import RATES
from monitor.notify.messages import Composer, explain_options
from monitor.report import DisparityRow, Incident, ModelReport, Report

InputOptions = Mapping[str, Sequence[str]]
"""The options of a command line that chose its input, with their values. The file's key is ""."""
SELECTIVE_OUTCOMES = (
    "Collect outcomes for both kinds of decision. If an absent outcome always means the same, as "
    "when only fraud is reported, say so with `outcomes.if_missing` and its `decisions: all`."
)
SOME_INPUT: InputOptions = {"": ["FILE"], "-c": ["CONFIG"]}
MAX_COMMANDS = 3

RUNBOOK = (
    "Note when the value moved, and what was released then.",
    "If a release caused it, roll that back or send its decisions to manual review. "
    "Tell the model's owner.",
    "Record the period and the versions. People decided on in that period may need a second look.",
)
"""The runbook's steps that an incident's card shows in place, around its own `explain` command."""


def pointers(incident: Incident, report: Report) -> Iterator[str]:
    """Yield the rows of the runbook's table that the agent can read off for itself."""
    alerts = dict.fromkeys(
        alert.name for alert in report.health_alerts if alert.model == incident.model
    )
    if alerts:
        yield f"Mend the pipeline first: {', '.join(alerts)} is open for this model."
    named = [name for name in incident.versions if name != ALL_VERSIONS]
    versions = next(
        (model.counts.versions[1:] for model in report.models if model.name == incident.model), ()
    )
    if len(named) == 1 and len(versions) > 1:
        yield (
            f"It is proven in version {wording.quote(named[0])} alone. If it began with that "
            "release, it points to the model."
        )
    elif len(named) > 1:
        yield (
            "It is proven in several versions. If they moved at once, it points to an input "
            "feature, a cutoff, or a change in who applies."
        )
    if incident.worsened_at:
        yield f"{wording.news(incident)} Look for a release first."


class NextStep(NamedTuple):
    text: str
    command: str = ""


def command(name: str, options: InputOptions) -> str:
    words = [word for flag, values in options.items() for value in values for word in (flag, value)]
    return shlex.join(["fairmon", name, *filter(None, words)])


def after_audit(report: Report, options: InputOptions) -> list[NextStep]:
    """Return the steps after an audit: above all, to explain each attribute's worst finding."""
    model = report.models[0]
    assessment = assess(report)
    if any(isinstance(caveat, TooManyRejected | OneSided) for caveat in assessment.caveats):
        return [NextStep("Mend the input as the verdict says, and audit it again.")]
    leads: dict[str, Finding] = {}
    for finding in assessment.findings:
        if not finding.is_accepted:
            leads.setdefault(finding.row.attribute, finding)
    if leads:
        return [
            _explain(finding.row, [row.version for row in finding.rows], model, options)
            for finding in [*leads.values()][:MAX_COMMANDS]
        ]
    if missing := assessment.caveats_of(MissingIsHarmed):
        return [NextStep(f"Find out why {missing[0].row.attribute} is missing for those people.")]
    unjudged = (row for check in assessment.caveats_of(UnjudgedCheck) for row in check.rows)
    if any(row.reason == "selective_outcomes" for row in unjudged):
        return [NextStep(SELECTIVE_OUTCOMES)]
    if assessment.status == "unknown":
        return [NextStep("Audit more decisions. If a group is small, you can also `merge` it.")]
    return [_look_closer(model.settings, options)]


def _worst_of_each_cause(incidents: Iterable[Incident]) -> list[Incident]:
    """Return the worst incident with evidence of each cause, for up to `MAX_COMMANDS` causes."""
    leads: dict[tuple[str, str], Incident] = {}
    for incident in sorted(incidents, key=incident_rank):
        if incident.evidence:
            leads.setdefault((incident.model, incident.cause or incident.attribute), incident)
    return [*leads.values()][:MAX_COMMANDS]


def after_single_run(report: Report, composer: Composer) -> list[NextStep]:
    """Return a step to explain each cause's worst open incident, as its page would have it."""
    still_open = (incident for incident in report.incidents if not incident.resolved_at)
    steps = []
    for incident in _worst_of_each_cause(still_open):
        name = f"incident {incident.id}, the {wording.finding(incident.metric, incident.attribute)}"
        explain = composer.explain(incident, incident.evidence[0], report.evaluated_at)
        steps.append(
            NextStep(f"Find the cause of {name}:", explain)
            if explain
            else NextStep(f"Take {name}, to the model's owner.")
        )
    return steps


def after_replay(report: Report, options: InputOptions) -> list[NextStep]:
    """Return a step to explain each cause's worst incident, over the time that it spans."""
    model = report.models[0].settings
    steps = []
    for incident in _worst_of_each_cause(report.incidents):
        row = incident.evidence[0]
        back = model.delay if RATES[row.rate].needs_outcomes else timedelta(0)
        window = model.window(row.window)
        assert window, "A replay has one config."
        since = incident.opened_at - window.length - back
        until = (incident.resolved_at or report.evaluated_at) + MINUTE - back
        if report.period:
            since, until = max(since, report.period[0]), min(until, report.period[1] + MINUTE)
        steps.append(
            _explain(
                row,
                incident.versions,
                report.models[0],
                {**options, "--from": _time_option(since), "--to": _time_option(until)},
            )
        )
    return steps or [_look_closer(model, options)]


def after_explain(
    model: Model,
    options: InputOptions,
    harmed: Sequence[DisparityRow],
    *,
    has_findings: bool,
    given: str | None,
) -> list[NextStep]:
    """Return the steps after `explain`. `harmed` has a row for each of the audit's findings."""
    if not (harmed or has_findings):
        text = "Nothing here calls for a remedy. To see each check's verdict on these predictions:"
        return [NextStep(text, _audit_again(options))]
    steps = [
        NextStep(
            f"The {wording.finding(row.metric, row.attribute)} is a gap among those whose outcome "
            f"was {outcome}. See where that comes from:",
            command("explain", {**options, "--given": [outcome]}),
        )
        for row in harmed[:1]
        if (outcome := RATES[row.rate].given(model.positive)) and not given
    ]
    is_of_amounts = bool(harmed) and all(RATES[row.rate].amount for row in harmed)
    if is_of_amounts or not model.predictions.decides:
        steps.append(NextStep("Take the gap to the model's owner. No cutoff changes an amount."))
        if "--version" in options:
            text = "See whether the previous version meets the checks:"
            steps.append(NextStep(text, command("whatif", options)))
    elif model.predictions.score:
        steps.append(NextStep("See what a remedy would cost:", command("whatif", options)))
    else:
        text = "See what retraining would cost:"
        steps.append(NextStep(text, f"{command('whatif', options)} --retrain"))
    return steps


def after_whatif(
    options: InputOptions,
    *,
    rollback: str | None,
    has_setting: bool,
    has_failed: bool,
    has_harm: bool,
    retrained: bool,
) -> list[NextStep]:
    """Return the steps after `whatif`, which recommends a version to roll back to, or a setting.

    `has_failed` is whether a check fails that a setting could mend, and `has_harm` whether any
    check does.
    """
    release = NextStep("Release a fix as a new version, and audit that on later predictions.")
    if rollback:
        return [NextStep(f"Roll back to version {wording.quote(rollback)}."), release]
    if has_setting:
        return [NextStep("Take the remedy to the model's owner."), release]
    if has_harm and not has_failed:
        text = "What the audit finds needs another remedy than these. See each check's verdict:"
        return [NextStep(text, _audit_again(options))]
    if not has_failed:
        return [
            NextStep("No remedy is called for by the checks that can be judged. Keep watching.")
        ]
    retrain = NextStep(
        "See whether retraining does better:", f"{command('whatif', options)} --retrain"
    )
    owner = NextStep(
        "Take it to the model's owner: the features, the training data or the use must change. "
        "If the owner tolerates the gap until then, record that with `fairmon accept`."
    )
    return [owner] if retrained else [retrain, owner]


def _audit_again(options: InputOptions) -> str:
    """Return the audit of the same input as an `explain` or a `whatif`."""
    dropped = {"--score", "--version", "--features", "--without"}
    if "-c" in options:
        dropped.add("--attribute")
    return command("audit", {key: values for key, values in options.items() if key not in dropped})


def _explain(
    row: DisparityRow, versions: Sequence[str], model: ModelReport, options: InputOptions
) -> NextStep:
    """Return the step that looks into one row's disparity, which shows in these `versions`."""
    what = f"the {wording.finding(row.metric, row.attribute)}"
    if RATES[row.rate].of_undecided:
        return NextStep(
            f"Find out why {wording.quote(row.group)} and its reference differ in getting a "
            'decision. If no decision means a refusal, list "" under `unfavourable`.'
        )
    if (narrowing := explain_options(row, model.settings, versions, model.counts)) is None:
        return NextStep(
            f"Take {what} to whoever answers for these decisions. `explain` cannot help, since it "
            "needs single, unweighted decisions about known groups."
        )
    # Without a config, --attribute is what defines the attributes.
    if "-c" in options:
        narrowing = {"--attribute": row.attribute, **narrowing}
    narrowed = {**options, **{option: [value] for option, value in narrowing.items()}}
    return NextStep(f"See where {what} comes from:", command("explain", narrowed))


def _look_closer(model: Model, options: InputOptions) -> NextStep:
    if not model.is_explainable:
        return NextStep("Keep watching: a model's treatment of groups drifts.")
    text = "A gap can hide in a part of a group. To look for one, and for proxies:"
    if len(model.attributes) > 1 and not model.intersections:
        text = f"To compare combined groups too, list `intersections` in a config. {text}"
    if model.cuts:
        options = {**options, "--cut": [model.cuts[0]]}
    return NextStep(text, command("explain", options))


def _time_option(time: datetime) -> list[str]:
    return [f"{time.astimezone(UTC):%Y-%m-%dT%H:%MZ}"]
