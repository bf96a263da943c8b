"""`fairmon run`."""

from typing import Annotated

from typer import Option

from monitor.cli import options as o

MoveToCluster = Annotated[
    str | None,
    Option(metavar="ID", help="Go on with this state in the Kafka cluster that has this id."),
]


def run(
    config: o.ConfigFile,
    allow_data_loss: o.AllowDataLoss = False,
    move_to_cluster: MoveToCluster = None,
) -> None:
    """Run the agent: read the topics, serve gauges and a status page, and alert."""
    from monitor.agent.agent import run_agent
    from monitor.agent.signals import stop_on_signals
    from monitor.cli.logs import start_logging
    from monitor.config.load import load_config
    from monitor.sources.kafka.admin import Cluster
    from monitor.sources.kafka.source import KafkaSource

    stop = stop_on_signals()
    start_logging()
    settings = load_config(config)
    cluster = Cluster(move_to_cluster)
    source = KafkaSource(settings.require_kafka(), cluster)
    run_agent(
        settings, source, stop, config_path=config, allow_data_loss=allow_data_loss, cluster=cluster
    )
