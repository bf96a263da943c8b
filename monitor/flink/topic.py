"""Making the counts topic."""

from monitor.config.model import Model
from monitor.config.root import Kafka
from monitor.errors import InputError
from monitor.flink.contract import counts_topic, topic_fault, topic_settings
from monitor.sources.kafka.client import Connection
from monitor.sources.kafka.metadata import Observer
from monitor.sources.kafka.producer import create_topic


def ensure_topic(model: Model, kafka: Kafka) -> bool:
    """Create it, or check the one that is there. True if it is new."""
    topic = counts_topic(model)
    if create_topic(kafka, topic, configs=topic_settings(model)):
        return True
    with Connection(kafka) as connection:
        observer = Observer(connection)
        partitions = observer.surveys([topic])[topic].layout.partitions
        if fault := topic_fault(model, len(partitions), observer.settings(topic)):
            raise InputError(fault)
    return False
