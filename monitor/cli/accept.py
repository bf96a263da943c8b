"""`fairmon accept`."""

from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from monitor.cli import options
from monitor.errors import ConfigError, InputError

if TYPE_CHECKING:
    from monitor.config.model import Model
    from monitor.report import DisparityRow


def accept(
    *,
    config: options.ConfigOption,
    selection: options.SelectionOptions,
    by: Annotated[
        str, Option("--by", metavar="NAME", help="The person or team that answers for the gaps.")
    ],
    reason: Annotated[str, Option("--reason", metavar="TEXT", help="Why the gaps are accepted.")],
    last_day: Annotated[
        datetime,
        Option(
            "--until",
            formats=["%Y-%m-%d"],
            metavar="DATE",
            help="The last day on which the acceptance holds.",
        ),
    ],
    attribute: Annotated[
        str | None, Option("--attribute", metavar="NAME", help="Accept only this attribute's gaps.")
    ] = None,
    group: Annotated[
        str | None, Option("--group", metavar="NAME", help="Accept only this group's gaps.")
    ] = None,
) -> None:
    """Print the `accepted:` entries that cover a model's known gaps, for you to review.

    With FILE, the entries cover the gaps in that file. With --from or --to, they cover the gaps in
    the model's topics or paths. With neither, they cover the agent's open incidents, or if it has
    never run, the gaps in the whole topics or paths. The command does not edit your config.
    """
    from monitor.offline.inputs import chosen_cut
    from monitor.onboarding.accept import Signature, as_yaml, draft, narrowed

    if not (by.strip() and reason.strip()):
        raise ConfigError("--by and --reason cannot be empty. Say who accepts the gaps, and why.")
    if last_day.date() < (selection.as_of or datetime.now(UTC)).date():
        raise ConfigError("--until has passed, so nothing would be accepted. Give a later day.")
    name, model, gaps = _gaps(config, replace(selection, cut=None))
    if selection.cut is not None:
        cut = chosen_cut(model, selection.cut)
        gaps = [row for row in gaps if row.cut == cut]
    signature = Signature(last_day.date(), by, reason)
    drafted = draft(narrowed(gaps, model, attribute, group), signature)
    if selection.output:
        selection.output.write_text(f"{as_yaml(drafted)}\n", encoding="utf-8")
    else:
        typer.echo(as_yaml(drafted))
    where = f"to the `accepted` list of {name}" if model.accepted else f"under the model {name}"
    advice = f"Review the entries, and add them {where} in {config}."
    typer.echo(advice if drafted else f"{name} has no gap that is not accepted yet.", err=True)


def _gaps(
    path: Path, selection: options.SelectionOptions
) -> tuple[str, "Model", list["DisparityRow"]]:
    """Return the model's name and settings, and the rows of its gaps."""
    from monitor.config.load import load_state_config
    from monitor.fairness.assessment import assess
    from monitor.fairness.caveats import TooManyRejected
    from monitor.offline.audit import run_audit
    from monitor.offline.inputs import open_dataset
    from monitor.onboarding.accept import gaps_in_audit, gaps_in_state
    from monitor.store.alert_states import read_alert_state

    if selection == options.SelectionOptions(model=selection.model, output=selection.output):
        config = load_state_config(path)
        name, model = config.choose(selection.model)
        state = read_alert_state(config.state_dir, name)
        if state and not any(incident.cuts[1:] for incident in state.incidents):
            return name, model, gaps_in_state(state)
        if state:  # An incident keeps one row for each group, and so lacks its other cuts.
            selection = replace(selection, since=datetime.now(UTC) - model.windows[-1].length)
    dataset = open_dataset(selection, path)
    assessment = assess(run_audit(dataset, selection.as_of))
    if rejected := assessment.caveats_of(TooManyRejected):
        raise InputError(rejected[0].sentence)
    if not assessment.judged_rows:
        raise InputError("No check could be judged. `fairmon audit` says why.")
    return dataset.name, dataset.model, gaps_in_audit(assessment, dataset.model)
