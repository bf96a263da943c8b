"""The commands of a live agent: `run`, `demo`, `import` and `flink`."""

from pathlib import Path
from threading import Event, Timer
from typing import Annotated

import typer
from typer import Option

from monitor.cli import options as o
from monitor.errors import ConfigError

MoveToCluster = Annotated[
    str | None,
    Option(metavar="ID", help="Go on with this state in the Kafka cluster that has this id."),
]
CreateTopic = Annotated[
    bool, typer.Option("--create-topic", help="First create the counts topic, or check it.")
]


def run(
    context: typer.Context,
    config: o.ConfigFile,
    allow_data_loss: o.AllowDataLoss = False,
    move_to_cluster: MoveToCluster = None,
) -> None:
    """Run the agent: read the topics, serve gauges and a status page, and alert."""
    from monitor.agent.agent import run_agent
    from monitor.config.load import load_config
    from monitor.sources.kafka.admin import Cluster
    from monitor.sources.kafka.source import KafkaSource

    stop = context.ensure_object(Event)
    settings = load_config(config)
    cluster = Cluster(move_to_cluster)
    source = KafkaSource(settings.require_kafka(), cluster)
    run_agent(
        settings, source, stop, config_path=config, allow_data_loss=allow_data_loss, cluster=cluster
    )


def demo(
    context: typer.Context,
    length: Annotated[
        str | None, Option("--for", metavar="30s", help="Stop by itself after this long.")
    ] = None,
    listen: Annotated[
        str, Option(metavar="HOST:PORT", help="Where to serve the status page and gauges.")
    ] = "127.0.0.1:9788",
    kafka: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Send the events through this broker.")
    ] = None,
    produce_only: Annotated[
        bool, Option("--produce-only", help="With --kafka: send the events, and run no agent.")
    ] = False,
) -> None:
    """Watch the real agent on a simulated lender, with no broker and no config."""
    from monitor.agent.demo import produce, run_demo
    from monitor.config.values import parse_duration

    stop = context.ensure_object(Event)
    if length:
        try:
            timer = Timer(parse_duration(length).total_seconds(), stop.set)
        except ValueError as error:
            raise ConfigError(f"--for: {error}") from None
        timer.start()
        context.call_on_close(timer.cancel)
    if not produce_only:
        run_demo(listen, kafka, stop)
    elif kafka:
        produce(kafka, stop)
    else:
        raise ConfigError("--produce-only needs a broker. Add --kafka HOST:PORT.")


def import_(
    file: Annotated[Path, typer.Argument(help="CSV, TSV, JSON Lines, Parquet or xlsx.")],
    config: o.ConfigFile,
    model: o.ModelName = None,
    outcomes: o.OutcomesFile = None,
    people: o.PeopleFile = None,
) -> None:
    """Load history older than the topics hold into a stopped agent's state."""
    from monitor.cli.inputs import progress_bar
    from monitor.config.load import AGENT_KEYS, KAFKA_KEYS, load_config
    from monitor.offline.backfill import backfill
    from monitor.offline.dataset import Dataset

    unused = {*AGENT_KEYS, *KAFKA_KEYS} - {"state_dir"}
    settings = load_config(config, ignore=tuple(unused))
    name, _ = settings.choose(model)
    with progress_bar("Importing") as progress:
        notes = backfill(
            Dataset(settings, name, file, outcomes, people, progress=progress, people_follow=True)
        )
    typer.echo("\n".join(notes))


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
