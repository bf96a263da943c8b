"""Clients for a `with` block, which closes them and turns their errors into causes."""

from functools import cached_property
from threading import Event
from typing import Any, Self

from kafka import KafkaAdminClient, KafkaConsumer
from kafka.errors import KafkaError

from monitor.config.root import Kafka
from monitor.errors import InputError
from monitor.sources.kafka.causes import explain
from monitor.sources.kafka.options import client_settings
from monitor.sources.kafka.workarounds import Network

EXACT = {
    "enable_auto_commit": False,
    # Any other policy would skip lost records in silence.
    "auto_offset_reset": "none",
    "isolation_level": "read_committed",
}


class Connection:
    """Setting `stop` ends any wait on the brokers, with `Stopped`."""

    def __init__(self, settings: Kafka, stop: Event | None = None) -> None:
        self._settings = client_settings(settings)
        self._stop = stop or Event()
        self._networks: dict[type, Network] = {}
        self.patience: float = self._settings["request_timeout_ms"] / 1000

    @cached_property
    def admin(self) -> Any:
        return self._open(KafkaAdminClient)

    def new_consumer(self, **settings: Any) -> Any:
        """Replace the consumer. It has no group, so it needs no right to one."""
        return self._open(KafkaConsumer, metrics_enabled=False, **EXACT, **settings)

    @property
    def consumer_cluster_id(self) -> str | None:
        return self._networks[KafkaConsumer].cluster_id

    def settings_for(self, kind: Any) -> dict[str, Any]:
        return {key: value for key, value in self._settings.items() if key in kind.DEFAULT_CONFIG}

    def _open(self, kind: type, **settings: Any) -> Any:
        if old := self._networks.get(kind):
            old.close()
        self._networks[kind] = network = Network(self._stop)
        return kind(**self.settings_for(kind), **settings, kafka_client=network)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        # Read first: closing fails the connections that are still being made.
        failures = [network.failure for network in self._networks.values() if network.failure]
        for network in self._networks.values():
            network.close()
        if isinstance(error, KafkaError):
            servers = ", ".join(self._settings["bootstrap_servers"])
            raise InputError(explain(error, next(iter(failures), None), servers)) from None
