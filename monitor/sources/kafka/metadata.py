"""What the brokers say about topics, and about how far another program has read them."""

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kafka import TopicPartition, errors
from kafka.admin import ConfigResource
from kafka.errors import TopicAuthorizationFailedError
from kafka.protocol.consumer import OffsetSpec

from monitor.errors import InputError
from monitor.sources.kafka.client import ClusterConnection, forbidden, leaderless, missing
from monitor.sources.kafka.leaders import Leader, Leaders
from monitor.sources.kafka.patches import metadata as request_metadata
from monitor.sources.kafka.records import Poller

RETRY_SECONDS = 0.2


class TopicLayout(NamedTuple):
    """A topic's identity, its partitions and their leaders."""

    topic_id: str | None = None
    """The id, which differs once a topic is recreated. Brokers before 2.8 have none."""
    partitions: tuple[int, ...] = ()
    """The partitions that can be read."""
    problem: str | None = None
    cluster_id: str | None = None
    leaders: tuple[Leader, ...] = ()
    """The leaders of `partitions`, in the same order."""
    offline: tuple[int, ...] = ()


class Bounds(NamedTuple):
    """The offsets of one partition."""

    start: int
    committed: int
    """Where reading must stop: before the oldest open transaction, else at `end`."""
    end: int
    first_ms: int | None
    """The time of the first record, if there is one."""
    epoch_ends: Mapping[int, int] = {}
    """The offset up to which this log agrees with each earlier leader epoch that was asked for."""


@dataclass(frozen=True, slots=True)
class TopicMetadata:
    """A topic's layout, and the offsets of its partitions at one time."""

    layout: TopicLayout
    bounds: Mapping[int, Bounds]
    at: float
    """`time.monotonic()` before the brokers were asked."""
    unanswered: Mapping[int, str] = field(default_factory=dict)
    """The partitions that have a leader but no bounds, each with the cause."""

    @property
    def absent(self) -> set[int]:
        """The partitions that have no leader, or whose leader did not answer."""
        return {*self.layout.offline, *self.unanswered}


def describe(admin: Any, topics: Collection[str]) -> dict[str, TopicLayout]:
    """Ask the brokers for each topic's layout."""
    answer = request_metadata(admin, list(topics))
    return {
        described.name: _layout(described)._replace(cluster_id=answer.cluster_id)
        for described in answer.topics
    }


def fetch_metadata(
    leaders: Leaders,
    layouts: Mapping[str, TopicLayout],
    earlier: Mapping[str, TopicMetadata],
    epochs: Mapping[TopicPartition, set[int]],
) -> dict[str, TopicMetadata]:
    """Ask the partitions' leaders for their offsets, and return each topic's metadata.

    `epochs` are the leader epochs in which the last records that were read had been written.
    `earlier` is the last result, which spares looking up the times of first records again.
    """
    at = time.monotonic()
    led = {
        TopicPartition(topic, partition): leader
        for topic, layout in layouts.items()
        for partition, leader in zip(layout.partitions, layout.leaders, strict=True)
    }
    leaders.begin(led)
    # Offsets only grow, so asking in this order keeps start <= committed <= end.
    starts = leaders.offsets(list(led), OffsetSpec.EARLIEST)
    committed = leaders.offsets(list(led), OffsetSpec.LATEST, committed=True)
    ends = leaders.offsets(list(led), OffsetSpec.LATEST)
    past = {
        where: epochs.get(where, set()) - {led[where].epoch}
        for where in ends
        if led[where].epoch >= 0
    }
    epoch_ends = _epoch_ends(leaders, past)

    # A search by time reads the log, so it is repeated only where the start has moved.
    first_ms = {
        where: bounds.first_ms
        for topic, old in earlier.items()
        if old.layout == layouts[topic]
        for partition, bounds in old.bounds.items()
        if (where := TopicPartition(topic, partition)) in ends
        and bounds.start == starts[where].offset
    }
    undated = [
        where
        for where in ends
        if first_ms.get(where) is None and starts[where].offset < ends[where].offset
    ]
    first_ms |= {
        where: first.timestamp
        for where, first in leaders.offsets(undated, 0).items()
        if first.offset >= 0
    }

    def metadata_of(topic: str) -> TopicMetadata:
        bounds, unanswered = {}, {}
        for partition in layouts[topic].partitions:
            if (where := TopicPartition(topic, partition)) in leaders.unanswered:
                unanswered[partition] = (
                    f"The leader of partition {partition} of {topic} {leaders.unanswered[where]}."
                )
            else:
                bounds[partition] = Bounds(
                    start=starts[where].offset,
                    committed=committed[where].offset,
                    end=ends[where].offset,
                    first_ms=first_ms.get(where),
                    epoch_ends=epoch_ends.get(where, {}),
                )
        return TopicMetadata(layouts[topic], bounds, at, unanswered)

    return {topic: metadata_of(topic) for topic in layouts}


def _epoch_ends(
    leaders: Leaders, epochs: dict[TopicPartition, set[int]]
) -> dict[TopicPartition, dict[int, int]]:
    """Return the offset up to which each log agrees with each of its `epochs`, emptying them."""
    ends: dict[TopicPartition, dict[int, int]] = {}
    # A request takes one epoch for a partition, and streams may stand in different ones.
    while asked := {where: left.pop() for where, left in epochs.items() if left}:
        for where, answer in leaders.epoch_ends(asked).items():
            if answer.end_offset >= 0:
                # A log that lacks the epoch parted from the log that was read somewhere before it.
                agrees = answer.leader_epoch in (asked[where], -1)
                ends.setdefault(where, {})[asked[where]] = answer.end_offset if agrees else 0
    return ends


def whole_metadata(
    connection: ClusterConnection, topics: Collection[str], earlier: Mapping[str, TopicMetadata]
) -> dict[str, TopicMetadata]:
    """Fetch metadata, waiting for every leader, for callers that need all the partitions."""
    leaders, deadline = Leaders(connection.admin), time.monotonic() + connection.patience
    while True:
        by_topic = fetch_metadata(leaders, describe(connection.admin, topics), earlier, {})
        causes = [cause for metadata in by_topic.values() for cause in metadata.unanswered.values()]
        if not causes:
            return by_topic
        if time.monotonic() > deadline:
            raise InputError(causes[0])
        time.sleep(RETRY_SECONDS)


def _layout(described: Any) -> TopicLayout:
    """Turn the brokers' description of a topic into its layout."""
    topic = described.name
    if described.error_code == TopicAuthorizationFailedError.errno:
        return TopicLayout(problem=forbidden(topic))
    if described.error_code:
        return TopicLayout(problem=missing(topic))
    leaders = {
        entry.partition_index: Leader(entry.leader_id, entry.leader_epoch)
        for entry in described.partitions
    }
    offline = sorted(partition for partition, leader in leaders.items() if leader.broker < 0)
    led = sorted(leaders.keys() - set(offline))
    return TopicLayout(
        described.topic_id and str(described.topic_id),
        tuple(led),
        leaderless(topic, offline) if offline else None,
        leaders=tuple(leaders[partition] for partition in led),
        offline=tuple(offline),
    )


class Observer:
    """Looks at topics and consumer groups, and changes nothing.

    Use it within its connection's `with` block.
    """

    def __init__(self, connection: ClusterConnection) -> None:
        self._connection = connection
        self._metadata: dict[str, TopicMetadata] = {}

    def metadata(self, topics: Collection[str]) -> dict[str, TopicMetadata]:
        earlier = {topic: metadata for topic, metadata in self._metadata.items() if topic in topics}
        fetched = whole_metadata(self._connection, topics, earlier)
        self._metadata |= fetched
        return fetched

    def committed(self, group: str, topic: str) -> dict[int, int]:
        """Return the group's offset in each partition where it has one."""
        try:
            offsets = self._connection.admin.list_group_offsets(group)[group]
        except errors.GroupAuthorizationFailedError:
            raise InputError(
                f"This user is forbidden to see the consumer group {group}. Grant it Describe."
            ) from None
        return {
            where.partition: at.offset
            for where, at in offsets.items()
            if where.topic == topic and at.offset >= 0
        }

    def settings(self, topic: str) -> dict[str, str]:
        """Return all of a topic's settings, including its defaults."""
        asked = [ConfigResource("topic", topic)]
        described = self._connection.admin.describe_configs(asked, config_filter="all")
        if not (settings := described.get("topic", {}).get(topic)):
            raise InputError(
                f"The settings of the topic {topic} cannot be read. Grant DescribeConfigs on it."
            )
        return {key: setting["value"] for key, setting in settings.items()}

    def next_record(self, topic: str, partition: int, offsets: range) -> tuple[int, bool]:
        """Return the first of these offsets that may hold a committed record, and if it does."""
        where = TopicPartition(topic, partition)
        consumer = self._connection.new_consumer(fetch_max_wait_ms=50)
        try:
            spans = Poller(consumer, [where]).read(
                {where: offsets}, seconds=self._connection.patience, records=1, size=1
            )
        except errors.TopicAuthorizationFailedError:
            raise InputError(forbidden(topic)) from None
        if not (span := spans.get(where)):
            return offsets.start, False
        held = [table["offset"][0].as_py() for table in span.tables]
        held += [batch.offsets.start for batch in span.skipped]
        return min(held, default=span.stop), bool(held)
