"""`fairmon audit` and `fairmon replay`."""

from typing import Annotated

import typer

from monitor.cli import options as o
from monitor.errors import ConfigError, InputError


def audit(
    file: o.File = None,
    config: o.OptionalConfigFile = None,
    model: o.ModelName = None,
    outcomes: o.OutcomesFile = None,
    people: o.PeopleFile = None,
    since: o.Since = None,
    until: o.Until = None,
    as_of: o.AsOf = None,
    format: o.OutputFormat = o.Format.table,
    output: o.Output = None,
    encoding: o.Encoding = None,
    decision: o.Decision = None,
    outcome: o.Outcome = None,
    attributes: o.Attributes = None,
) -> None:
    """Measure and check a file, or a stretch of the topics.

    Exits with 1 if a check is suspect or in breach, and with 2 if none could be judged or over
    1% of the rows were rejected.
    """
    from monitor.agent.agent import run_lean
    from monitor.cli.inputs import open_dataset, progress_bar
    from monitor.health import too_many_rejected
    from monitor.offline.audit import audit_report
    from monitor.present.output import write_report

    run_lean()
    with progress_bar("Reading") as progress:
        dataset = open_dataset(
            file,
            config,
            model=model,
            outcomes=outcomes,
            people=people,
            since=since,
            until=until,
            decision=decision,
            outcome=outcome,
            attributes=attributes,
            encoding=encoding,
            output=output,
            progress=progress,
        )
        report = audit_report(dataset, as_of)
    write_report(report, format.value, output)
    statuses = {row.status for row in report.models[0].disparities}
    if problem := too_many_rejected(report.events):
        raise InputError(problem)
    if statuses & {"suspect", "breach"}:
        raise typer.Exit(1)
    if "ok" not in statuses:
        raise InputError("No check could be judged, so this is not a pass. The report says why.")


Step = Annotated[
    str, typer.Option("--step", metavar="DURATION", help="The simulated time between looks.")
]


def replay(
    config: o.ConfigFile,
    file: o.File = None,
    model: o.ModelName = None,
    outcomes: o.OutcomesFile = None,
    people: o.PeopleFile = None,
    since: o.Since = None,
    until: o.Until = None,
    as_of: o.AsOf = None,
    step: Step = "5m",
    format: o.OutputFormat = o.Format.table,
    output: o.Output = None,
    encoding: o.Encoding = None,
) -> None:
    """List the incidents that a history would have raised. Nobody is notified.

    Exits with 2 if over 1% of the rows were rejected.
    """
    from monitor.cli.inputs import open_dataset, progress_bar
    from monitor.config.values import parse_window
    from monitor.health import too_many_rejected
    from monitor.offline.replay import replay_report
    from monitor.present.output import write_replay

    try:
        length = parse_window(step).length
    except ValueError as error:
        raise ConfigError(f"--step: {error}") from None
    with progress_bar("Replaying") as progress:
        dataset = open_dataset(
            file,
            config,
            model=model,
            outcomes=outcomes,
            people=people,
            since=since,
            until=until,
            encoding=encoding,
            output=output,
            progress=lambda share: progress(share / 4),
        )
        report = replay_report(dataset, length, as_of, lambda share: progress((1 + 3 * share) / 4))
    write_replay(report, format.value, output)
    if problem := too_many_rejected(report.events):
        raise InputError(problem)
