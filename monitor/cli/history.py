"""`fairmon history`."""

from enum import StrEnum
from typing import Annotated

import typer

from monitor.cli import options as o


class By(StrEnum):
    day = "day"
    week = "week"
    month = "month"
    quarter = "quarter"


def history(
    config: o.ConfigFile,
    model: o.ModelName = None,
    since: o.Since = None,
    until: o.Until = None,
    by: Annotated[By, typer.Option("--by", help="The length of each period.")] = By.month,
    format: o.OutputFormat = o.Format.table,
    output: o.Output = None,
) -> None:
    """Report on what the agent has counted and raised, period by period, while it runs or not."""
    from monitor.config.load import AGENT_KEYS, KAFKA_KEYS, load_config
    from monitor.offline.history import read_history
    from monitor.present.output import write_history

    settings = load_config(config, ignore=tuple({*AGENT_KEYS, *KAFKA_KEYS} - {"state_dir"}))
    found = read_history(settings.state_dir, *settings.choose(model), since, until, by.value)
    write_history(found, format.value, output)
