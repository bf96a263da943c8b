"""Which Kafka cluster a ledger belongs to. Another's topics may well have the same names."""

import logging
from collections.abc import Iterable
from threading import Lock
from typing import Any

from monitor.errors import InputError, StateError
from monitor.sources.kafka import causes
from monitor.sources.kafka.position import Position
from monitor.sources.kafka.survey import describe
from monitor.sources.kafka.workarounds import metadata
from monitor.sources.records import Subscription

log = logging.getLogger(__name__)


class Cluster:
    """Shared by all of an agent's connections, so that a model added later is held to it too."""

    def __init__(self, move_to: str | None = None) -> None:
        """`move_to` names an id, so that a flag left in a manifest allows no later mistake."""
        self.id: str | None = None
        """Of the cluster that this run reads, once one has been admitted."""
        self._move_to = move_to
        self._stored_id: str | None = None
        self._topic_ids: dict[str, str] = {}
        self._refusal: str | None = None
        self._lock = Lock()

    def recall(self, stored_id: str | None, subscriptions: Iterable[Subscription]) -> None:
        """Learn what the ledger holds. One that has read no record is tied to no cluster."""
        for topic, text in subscriptions:
            position = Position.parse(text)
            if any(place.offset for place in position.places.values()):
                self._stored_id = stored_id
                if position.topic_id:
                    self._topic_ids[topic] = position.topic_id

    def resume(self, subscription: Subscription) -> Subscription:
        """In a move, offsets that name no cluster belong to the one that is left."""
        position = Position.parse(subscription.position)
        if not (self._move_to and position.places and position.cluster_id is None):
            return subscription
        position.cluster_id = ""
        return subscription._replace(position=str(position))

    def admit(self, admin: Any) -> None:
        """Raise unless this client is connected to the ledger's cluster."""
        found = metadata(admin, [])["cluster_id"]
        doubt = self._doubt(admin, found) if self.id is None else None
        with self._lock:
            if self.id is None and doubt:
                self._refusal = doubt
                raise InputError(doubt)
            if self.id is None:
                self.id = found
                if found == self._move_to != self._stored_id:
                    log.warning("Moving to the Kafka cluster %s, as asked.", found)
        self.check(found)

    def check(self, found: str | None) -> None:
        if self.id and found and found != self.id:
            raise InputError(causes.other_cluster(found, self.id))

    def raise_if_refused(self) -> None:
        """A start against the wrong cluster fails. A later change may well undo itself."""
        if self._refusal:
            raise StateError(self._refusal)

    def _doubt(self, admin: Any, found: str | None) -> str | None:
        if found is None or found == self._move_to:
            return None
        if self._stored_id:
            return (
                causes.other_cluster(found, self._stored_id) if found != self._stored_id else None
            )
        if not self._topic_ids:
            return None
        # A state from 0.1.0 names no cluster. A topic's id is random, so one match is proof.
        layouts = describe(admin, self._topic_ids)
        if any(layout.topic_id == self._topic_ids[name] for name, layout in layouts.items()):
            return None
        problems = [layout.problem for layout in layouts.values() if not layout.partitions]
        if len(problems) == len(layouts):
            raise InputError(f"{problems[0]} {causes.how_to_move(found)}")
        return causes.other_topics(found)
