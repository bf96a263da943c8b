"""The commands of a live agent: `run`, `snapshot`, `demo`, `import` and `flink`."""

import gc
import sys
from pathlib import Path
from threading import Event, Timer
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from monitor.cli import options
from monitor.errors import ConfigError

if TYPE_CHECKING:
    from monitor.agent.agent import StartOptions
    from monitor.agent.reload import ConfigFiles
    from monitor.config.root import Config

HANGUP = "hangup"
"""The key, in the context's `meta`, of the event that SIGHUP sets."""
AllowDataLossForOption = Annotated[
    list[str] | None,
    Option(
        metavar="MODEL",
        help="Allow a change of config that deletes the history of this model. Repeatable.",
    ),
]
RereadOption = Annotated[
    list[str] | None,
    Option(
        metavar="MODEL",
        help="Read this model's streams again from their earliest records. Repeatable.",
    ),
]
MoveToClusterOption = Annotated[
    str | None,
    Option(
        metavar="ID",
        help="Keep the stored state, and continue in the Kafka cluster that has this id.",
    ),
]
OnceOption = Annotated[
    bool,
    Option(
        "--once",
        help="Read all new events, evaluate, notify and exit. The exit status is 1 while a "
        "critical incident is open, and 2 on a fault.",
    ),
]
CreateTopicOption = Annotated[
    bool,
    typer.Option(
        "--create-topic",
        help="First create the topic for the job's counts, or check it if it exists.",
    ),
]


def run(
    context: typer.Context,
    config: options.ConfigOption,
    allow_data_loss: options.AllowDataLossOption = False,
    allow_data_loss_for: AllowDataLossForOption = None,
    reread: RereadOption = None,
    move_to_cluster: MoveToClusterOption = None,
    once: OnceOption = False,
) -> None:
    """Run the agent: read the topics or paths, serve gauges and a status page, and alert.

    The agent reloads the config when its files change, and on SIGHUP.
    """
    from monitor.agent.agent import StartOptions, run_agent
    from monitor.agent.reload import ConfigFiles

    files = ConfigFiles(config, context.meta.get(HANGUP, Event()))
    settings = files.load()
    for name in reread or ():
        if name not in settings.models:
            raise ConfigError(f"--reread: Choose among {', '.join(settings.models)}.")
        if settings.models[name].flink:
            raise ConfigError(f"--reread: A Flink job reads the topics of {name}. Start a new job.")
    allowed = allow_data_loss or allow_data_loss_for or ()
    start = StartOptions(allowed, reread or (), move_to_cluster)
    stop = context.ensure_object(Event)
    if once:
        _run_once(settings, stop, files, start)
    else:
        gc.freeze()  # The modules and the config stay, so no collection need visit them again.
        run_agent(settings, stop, files=files, options=start)


def _run_once(config: "Config", stop: Event, files: "ConfigFiles", start: "StartOptions") -> None:
    from monitor.agent.once import run_once
    from monitor.present.reports.single_run import summary

    outcome = run_once(config, stop, files, start)
    typer.echo(summary(outcome.report, config, files.path, plain=not sys.stdout.isatty()), nl=False)
    for fault in outcome.faults:
        typer.echo(f"fairmon: {fault}", err=True)
    raise typer.Exit(outcome.exit_status)


def snapshot(
    config: options.ConfigOption,
    to: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            help="The directory to write the snapshot in. By default, `snapshots.dir`.",
        ),
    ] = None,
) -> None:
    """Take a snapshot of the agent's state now, and print the snapshot's path.

    The command works whether or not the agent is running.
    """
    from monitor.agent.snapshots import snapshot_now
    from monitor.config.load import AGENT_KEYS, KAFKA_KEYS, load_config

    unused = {*AGENT_KEYS, *KAFKA_KEYS} - {"state_dir", "snapshots"}
    typer.echo(snapshot_now(load_config(config, ignore=tuple(unused)), to))


def demo(
    context: typer.Context,
    length: Annotated[
        str | None,
        Option("--for", metavar="DURATION", help="Stop the demo after this long, such as 30s."),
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
    """Run the real agent on a simulated lender. It needs no broker and no config."""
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
    file: Annotated[
        Path, typer.Argument(help="A file of predictions: CSV, TSV, JSON Lines, Parquet or xlsx.")
    ],
    config: options.ConfigOption,
    model: options.ModelOption = None,
    outcomes: options.OutcomesOption = None,
    people: options.PeopleOption = None,
) -> None:
    """Load past events from a file into the agent's state.

    Use this for events that the topics or paths do not hold any more. Stop the agent first.
    """
    from monitor.cli.progress import progress_bar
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
    config: options.ConfigOption,
    model: options.ModelOption = None,
    create_topic: CreateTopicOption = False,
) -> None:
    """Print the Flink SQL job for a model that has too much traffic for one machine."""
    from monitor.config.load import load_config
    from monitor.flink.contract import check_flink_models, ensure_topic
    from monitor.flink.job import java_client, job_sql

    settings = load_config(config)
    counted = [name for name, candidate in settings.models.items() if candidate.flink]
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
