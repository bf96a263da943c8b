"""A copy of the stored offsets in a consumer group, so that the usual lag tools see the agent."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from threading import Event

from kafka import OffsetAndMetadata, TopicPartition, errors

from monitor.config.root import Kafka
from monitor.errors import FairmonError, InputError
from monitor.sources.kafka import causes
from monitor.sources.kafka.connection import Connection
from monitor.sources.kafka.position import Position
from monitor.sources.kafka.workarounds import Stopped, metadata
from monitor.sources.records import StreamKey, Subscription

log = logging.getLogger(__name__)

EVERY_SECONDS = 2
LONGEST_WAIT_SECONDS = 60
REFUSALS = {
    errors.GroupAuthorizationFailedError: "This user has no Read right on the group.",
    errors.UnknownMemberIdError: "Another application's consumers are in the group.",
}


class GroupCopy:
    """It has its own thread and client, so that nothing that befalls it holds up reading."""

    def __init__(self, settings: Kafka, subscriptions: Mapping[StreamKey, Subscription]) -> None:
        self._settings = settings
        self._stored = dict(subscriptions)
        self._wait = EVERY_SECONDS
        self._warned: set[str] = set()

    def update(self, positions: Mapping[StreamKey, str]) -> None:
        self._stored = self._stored | {
            key: self._stored[key]._replace(position=text) for key, text in positions.items()
        }

    def copy_until_stopped(self, stop: Event) -> None:
        with suppress(Stopped):
            while not stop.wait(self._wait):
                try:
                    with Connection(self._settings, stop) as connection:
                        self._keep_copying(connection, stop)
                except Exception as error:
                    self._wait = min(2 * self._wait, LONGEST_WAIT_SECONDS)
                    # A group's coordinator takes a moment to start or to move.
                    if self._wait == LONGEST_WAIT_SECONDS:
                        known = isinstance(error, FairmonError)
                        self._warn(str(error) if known else causes.unexpected(error))

    def _keep_copying(self, connection: Connection, stop: Event) -> None:
        copied: dict[TopicPartition, int] = {}
        while not stop.is_set():
            if (offsets := slowest_offsets(stored := self._stored)) != copied:
                # In another cluster these offsets mean nothing, and the group is someone else's.
                here = metadata(connection.admin, [])["cluster_id"]
                own = {
                    key: each
                    for key, each in stored.items()
                    if Position.parse(each.position).cluster_id == here
                }
                if own:
                    self._commit(connection, slowest_offsets(own))
                    copied = offsets
            self._wait = EVERY_SECONDS
            stop.wait(EVERY_SECONDS)

    def _commit(self, connection: Connection, offsets: Mapping[TopicPartition, int]) -> None:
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
    """A group has one offset for a partition: that of the stream furthest back."""
    offsets: dict[TopicPartition, int] = {}
    for topic, text in stored.values():
        for partition, place in Position.parse(text).places.items():
            where = TopicPartition(topic, partition)
            offsets[where] = min(place.offset, offsets.get(where, place.offset))
    return offsets
