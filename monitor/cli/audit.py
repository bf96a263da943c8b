"""`fairmon audit` and `fairmon replay`."""

from dataclasses import replace
from datetime import timedelta
from enum import StrEnum
from typing import Annotated, Literal

import typer

from monitor.cli import options as o
from monitor.errors import ConfigError, InputError

Step = Annotated[
    str, typer.Option("--step", metavar="DURATION", help="The simulated time between evaluations.")
]


class FailOn(StrEnum):
    breach = "breach"
    suspect = "suspect"
    unknown = "unknown"


Failing = Annotated[
    FailOn, typer.Option("--fail-on", help="Exit with 1 at this status or a worse one.")
]
Standard = Annotated[
    Literal["ll144"] | None,
    typer.Option("--standard", help="Print New York City's Local Law 144 tables, with no verdict."),
]


def audit(
    *,
    config: o.OptionalConfigFile = None,
    chosen: o.Selection,
    format: o.OutputFormat = o.Format.table,
    decision: o.Decision = None,
    outcome: o.Outcome = None,
    attributes: o.Attributes = None,
    fail_on: Failing = FailOn.suspect,
    standard: Standard = None,
) -> None:
    """Measure and check a file, or a period of the topics.

    Exits with 1 if a check is suspect or in breach (see --fail-on), and with 2 if none could be
    judged or the input cannot be used, as when over 1% of the rows are rejected.
    """
    from monitor.cli.inputs import open_dataset, progress_bar
    from monitor.health import too_many_rejected
    from monitor.ll144 import with_categories
    from monitor.offline.audit import audit_report
    from monitor.present.ll144 import write_ll144
    from monitor.present.output import write_report
    from monitor.present.summary import audit_fails

    with progress_bar("Reading") as progress:
        dataset = open_dataset(
            chosen,
            config,
            decision=decision,
            outcome=outcome,
            attributes=attributes,
            progress=lambda share: progress(0.7 * share, "Reading" if share < 1 else "Counting"),
        )
        if standard:
            models = {dataset.name: with_categories(dataset.config.models[dataset.name])}
            dataset = replace(dataset, config=dataset.config.but(models=models))
        report = audit_report(dataset, chosen.as_of)
    if standard:
        write_ll144(report, format.value, chosen.output)
        if problem := too_many_rejected(report.events):
            raise InputError(problem)
        return
    again = chosen.again(config, decision=decision, outcome=outcome, attribute=attributes)
    write_report(report, format.value, chosen.output, again)
    if audit_fails(report, fail_on.value):
        raise typer.Exit(1)


def step_length(step: str | timedelta) -> timedelta:
    from monitor.config.values import parse_window

    try:
        return parse_window(step).length
    except ValueError as error:
        raise ConfigError(f"--step: {error}") from None


def replay(
    config: o.ConfigFile,
    chosen: o.Selection,
    step: Step = "5m",
    format: o.OutputFormat = o.Format.table,
) -> None:
    """List the incidents that a history would have raised. Nobody is notified.

    Exits with 2 if over 1% of the rows were rejected.
    """
    from monitor.cli.inputs import open_dataset, progress_bar
    from monitor.health import too_many_rejected
    from monitor.offline.replay import replay_report
    from monitor.present.output import write_replay

    length = step_length(step)
    with progress_bar("Replaying") as progress:
        dataset = open_dataset(
            chosen,
            config,
            progress=lambda share: progress(share / 4),
        )
        report = replay_report(
            dataset, length, chosen.as_of, lambda share: progress((1 + 3 * share) / 4)
        )
    write_replay(report, format.value, chosen.output, chosen.again(config))
    if problem := too_many_rejected(report.events):
        raise InputError(problem)
