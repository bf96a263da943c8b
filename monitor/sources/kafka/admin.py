"""What ties an agent to a cluster: its consumer group and the cluster's id."""

import logging
from collections.abc import Iterable, Mapping
from contextlib import suppress
from threading import Event, Lock
from typing import Any

from kafka import OffsetAndMetadata, TopicPartition, errors

from monitor.config.root import Kafka
from monitor.errors import FairmonError, InputError, StateError
from monitor.sources.base import StreamKey, Subscription
from monitor.sources.kafka.client import (
    ClusterConnection,
    how_to_move,
    other_cluster,
    other_topics,
    unexpected,
)
from monitor.sources.kafka.metadata import describe
from monitor.sources.kafka.patches import Stopped, metadata
from monitor.sources.kafka.position import ELSEWHERE, Position

log = logging.getLogger(__name__)

EVERY_SECONDS = 2
MAX_WAIT_SECONDS = 60
REFUSALS = {
    errors.GroupAuthorizationFailedError: "This user has no Read right on the group.",
    errors.UnknownMemberIdError: "Another application's consumers are in the group.",
}


class GroupCopy:
    """Copies the stored offsets to the consumer group, for lag tools to see.

    The copying has a thread and a client to itself, so that no fault in it holds up reading.
    """

    def __init__(self, settings: Kafka, subscriptions: Mapping[StreamKey, Subscription]) -> None:
        self._settings = settings
        self._stored = dict(subscriptions)
        self._wait = EVERY_SECONDS
        self._warned: set[str] = set()

    def update(self, positions: Mapping[StreamKey, str]) -> None:
        """Note the positions that the ledger has stored."""
        self._stored = self._stored | {
            key: self._stored[key]._replace(position=text) for key, text in positions.items()
        }

    def copy_until_stopped(self, stop: Event) -> None:
        """Keep copying, with a new connection and a longer wait after each failure."""
        with suppress(Stopped):
            while not stop.wait(self._wait):
                try:
                    with ClusterConnection(self._settings, stop) as connection:
                        self._keep_copying(connection, stop)
                except Exception as error:
                    self._wait = min(2 * self._wait, MAX_WAIT_SECONDS)
                    # A group's coordinator takes a moment to start or to move.
                    if self._wait == MAX_WAIT_SECONDS:
                        known = isinstance(error, FairmonError)
                        self._warn(str(error) if known else unexpected(error))

    def _keep_copying(self, connection: ClusterConnection, stop: Event) -> None:
        copied: Mapping[StreamKey, Subscription] = {}
        while not stop.is_set():
            if (stored := self._stored) != copied:
                # In another cluster these offsets mean nothing, and the group is someone else's.
                cluster_id = metadata(connection.admin, []).cluster_id
                in_this_cluster = {
                    key: subscription
                    for key, subscription in stored.items()
                    if Position.parse(subscription.position).cluster_id == cluster_id
                }
                if offsets := slowest_offsets(in_this_cluster):
                    self._commit(connection, offsets)
                    copied = stored
            self._wait = EVERY_SECONDS
            stop.wait(EVERY_SECONDS)

    def _commit(self, connection: ClusterConnection, offsets: Mapping[TopicPartition, int]) -> None:
        asked = {where: OffsetAndMetadata(offset) for where, offset in offsets.items()}
        try:
            answers = connection.admin.alter_group_offsets(self._settings.group, asked)
            # A topic that was deleted is reported by the reader.
            if refused := set(answers.values()) - {
                errors.NoError,
                errors.UnknownTopicOrPartitionError,
            }:
                raise refused.pop()()
        except tuple(REFUSALS) as refusal:
            cause = f"{REFUSALS[type(refusal)]} Set kafka.group to another name, or to null."
            self._warn(cause)
            raise InputError(cause) from None

    def _warn(self, cause: str) -> None:
        if cause not in self._warned:
            self._warned.add(cause)
            log.warning(
                "Offsets cannot be copied to the consumer group %s, so lag tools will not see "
                "them. Counts are not affected. %s",
                self._settings.group,
                cause,
            )


def slowest_offsets(stored: Mapping[StreamKey, Subscription]) -> dict[TopicPartition, int]:
    """Return each partition's offset in the stream furthest back, since a group has only one."""
    offsets: dict[TopicPartition, int] = {}
    for subscription in stored.values():
        for partition, at in Position.parse(subscription.position).partitions.items():
            where = TopicPartition(subscription.topic, partition)
            offsets[where] = min(at.offset, offsets.get(where, at.offset))
    return offsets


class Cluster:
    """Keeps an agent from reading any other cluster than its ledger's.

    All of an agent's connections share one `Cluster`, so that a model added later is checked too.
    """

    def __init__(self, move_to: str | None = None) -> None:
        """Allow a move to the cluster `move_to`.

        The flag names an id, so that leaving it in a manifest allows no later mistake.
        """
        self.id: str | None = None
        """The id of the cluster that this run reads, once one has been admitted."""
        self._move_to = move_to
        self._stored_id: str | None = None
        self._topic_ids: dict[str, str] = {}
        self._refusal: str | None = None
        self._lock = Lock()

    def recall(self, stored_id: str | None, subscriptions: Iterable[Subscription]) -> None:
        """Learn the ledger's ids. A ledger that has read no record is tied to no cluster."""
        for topic, text, rewind, _ in subscriptions:
            position = Position.parse(text)
            if any(at.offset for at in position.partitions.values()):
                self._stored_id = stored_id
                if position.topic_id and rewind != "moved":
                    self._topic_ids[topic] = position.topic_id

    def resume(self, subscription: Subscription) -> Subscription:
        """Return the subscription with its rewind applied to its position.

        In a move, offsets that name no cluster are taken for the old cluster's.
        """
        position = Position.parse(subscription.position)
        if self._move_to and position.partitions and position.cluster_id is None:
            position.cluster_id = ELSEWHERE
        position.rewind(subscription.rewind)
        return subscription._replace(position=str(position), rewind=None)

    def admit(self, admin: Any) -> None:
        """Raise unless this client is connected to the ledger's cluster."""
        cluster_id = metadata(admin, []).cluster_id
        refusal = self._why_not_this_cluster(admin, cluster_id) if self.id is None else None
        with self._lock:
            if self.id is None and refusal:
                self._refusal = refusal
                raise InputError(refusal)
            if self.id is None:
                self.id = cluster_id
                if cluster_id == self._move_to != self._stored_id:
                    log.warning("Moving to the Kafka cluster %s, as asked.", cluster_id)
        self.check(cluster_id)

    def check(self, cluster_id: str | None) -> None:
        """Raise `InputError` if this id is not that of the admitted cluster."""
        if self.id and cluster_id and cluster_id != self.id:
            raise InputError(other_cluster(cluster_id, self.id))

    def raise_if_refused(self) -> None:
        """Fail a start against the wrong cluster.

        A change of cluster after the start does not stop the agent, since it may well undo itself.
        """
        if self._refusal:
            raise StateError(self._refusal)

    def _why_not_this_cluster(self, admin: Any, cluster_id: str | None) -> str | None:
        """Return why the ledger does not belong to this cluster, or None if it may."""
        if cluster_id is None or cluster_id == self._move_to:
            return None
        if self._stored_id:
            return (
                other_cluster(cluster_id, self._stored_id)
                if cluster_id != self._stored_id
                else None
            )
        if not self._topic_ids:
            return None
        # A state from 0.1.0 names no cluster. A topic's id is random, so one match is proof.
        layouts = describe(admin, self._topic_ids)
        if any(layout.topic_id == self._topic_ids[name] for name, layout in layouts.items()):
            return None
        problems = [layout.problem for layout in layouts.values() if not layout.partitions]
        if len(problems) == len(layouts):
            raise InputError(f"{problems[0]} {how_to_move(cluster_id)}")
        return other_topics(cluster_id)
