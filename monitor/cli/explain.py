"""`fairmon explain`."""

from typing import Annotated, Literal

from typer import Option

from monitor.cli import investigation as i
from monitor.cli import options as o

By = Annotated[
    str | None, Option("--by", metavar="FIELD", help="Compare within each stratum of this field.")
]
Groups = Annotated[
    list[str] | None,
    Option("--group", metavar="NAME", help="Only this group, against its reference. Repeatable."),
]
Given = Annotated[
    Literal["favourable", "unfavourable"] | None,
    Option("--given", help="Only predictions with this outcome: explains a gap in error rates."),
]


def explain(
    file: o.File = None,
    config: o.OptionalConfigFile = None,
    model: o.ModelName = None,
    attributes: i.Attributes = None,
    groups: Groups = None,
    features: i.Features = None,
    without: i.Without = None,
    by: By = None,
    given: Given = None,
    version: i.Version = "(all)",
    outcomes: o.OutcomesFile = None,
    people: o.PeopleFile = None,
    since: o.Since = None,
    until: o.Until = None,
    as_of: o.AsOf = None,
    seed: i.Seed = 0,
    format: i.Format = "table",
    output: o.Output = None,
    encoding: o.Encoding = None,
    decision: o.Decision = None,
    outcome: o.Outcome = None,
    score: i.Score = None,
) -> None:
    """Find where a disparity comes from: proxies, use of the attribute, strata and slices."""
    from monitor.config.values import fold
    from monitor.investigate.explain import explain as investigate
    from monitor.offline.investigation import gather
    from monitor.present.investigation_output import write_explanation

    with i.showing_progress() as progress:
        history, chosen = i.history_of(
            file,
            config,
            attributes,
            score,
            model=model,
            outcomes=outcomes,
            people=people,
            since=since,
            until=until,
            decision=decision,
            outcome=outcome,
            encoding=encoding,
            output=output,
            progress=lambda share: progress("Reading", share),
        )
        evidence = gather(
            history,
            attributes=chosen,
            features=i.listed(features),
            without=i.listed(without),
            by=by,
            version=version,
            as_of=as_of,
            seed=seed,
            progress=progress,
        )
        found = investigate(
            evidence.study,
            evidence.report.models[0],
            evidence.attributes,
            groups=[fold(group) for group in groups or ()],
            by=evidence.by,
            given=given,
            progress=progress,
        )
    write_explanation(found, evidence.report, format, output)
