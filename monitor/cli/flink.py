"""`fairmon flink`."""

from typing import Annotated

import typer

from monitor.cli import options as o
from monitor.errors import ConfigError

CreateTopic = Annotated[
    bool, typer.Option("--create-topic", help="First create the counts topic, or check it.")
]


def flink(
    config: o.ConfigFile, model: o.ModelName = None, create_topic: CreateTopic = False
) -> None:
    """Print the Flink SQL job that counts for a model too large for one machine."""
    from monitor.config.load import load_config
    from monitor.flink.contract import check_flink_models, ensure_topic
    from monitor.flink.job import java_client, job_sql

    settings = load_config(config)
    counted = [name for name, each in settings.models.items() if each.flink]
    name, chosen = settings.choose(model or (counted[0] if len(counted) == 1 else None))
    if not chosen.flink:
        raise ConfigError(
            f"models.{name}.flink: The job needs a topic for its counts. "
            "Add `flink: {topic: NAME}`."
        )
    kafka = settings.require_kafka()
    check_flink_models(settings)
    client = java_client(kafka)
    notes = [
        f"Set {key} for every Flink process: {what}." for key, what in client.variables.items()
    ]
    notes += [f"kafka.options.{key} applies to the agent, not the job." for key in client.left_out]
    if create_topic:
        done = "was created" if ensure_topic(chosen, kafka) else "exists, with the right settings"
        notes.append(f"The topic {chosen.flink.topic} {done}.")
    for note in notes:
        typer.echo(note, err=True)
    typer.echo(job_sql(chosen, kafka), nl=False)
