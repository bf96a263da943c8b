"""`fairmon whatif`."""

from typing import Annotated, Literal

from typer import Option

from monitor.cli import investigation as i
from monitor.cli import options as o
from monitor.errors import ConfigError

Retrain = Annotated[
    bool, Option("--retrain", help="Also cross-validate logistic models with each remedy.")
]
Penalty = Annotated[
    float,
    Option("--inverse-penalty", metavar="C", help="For --retrain: a higher C fits more closely."),
]
Cost = Annotated[
    Literal["accuracy", "changes"],
    Option("--cost", help="What the cheapest setting spares: accuracy, or recorded decisions."),
]


def whatif(
    file: o.File = None,
    config: o.OptionalConfigFile = None,
    model: o.ModelName = None,
    attributes: i.Attributes = None,
    cost: Cost = "accuracy",
    retrain: Retrain = False,
    features: i.Features = None,
    without: i.Without = None,
    inverse_penalty: Penalty = 0.001,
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
    """Show what other cutoffs, or a retrained model, would do to fairness and accuracy.

    It changes no live decision.
    """
    from monitor.investigate.whatif import check_possible, what_if
    from monitor.offline.investigation import gather
    from monitor.present.investigation_output import write_what_if

    if not 0 < inverse_penalty <= 1e9:
        raise ConfigError("--inverse-penalty must be above 0 and at most 1e9, such as 0.001 or 1.")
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
        check_possible(history.model, retrain)
        evidence = gather(
            history,
            attributes=chosen,
            features=i.listed(features) if retrain else None,
            without=i.listed(without),
            version=version,
            as_of=as_of,
            seed=seed,
            progress=progress,
        )
        found = what_if(
            evidence.study,
            evidence.report.models[0],
            evidence.attributes,
            retrain=retrain,
            c=inverse_penalty,
            cost=cost,
            progress=progress,
        )
    write_what_if(found, evidence.report, format, output)
