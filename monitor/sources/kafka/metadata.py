"""What the brokers say about topics, and about how far another program has read them."""

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from kafka import TopicPartition, errors
from kafka.admin import ConfigResource
from kafka.errors import TopicAuthorizationFailedError
from kafka.protocol.consumer import OffsetSpec

from monitor.errors import InputError
from monitor.sources.kafka.client import Connection, forbidden, leaderless, missing
from monitor.sources.kafka.patches import metadata as request_metadata
from monitor.sources.kafka.records import Poller


class TopicLayout(NamedTuple):
    topic_id: str | None = None
    """Differs once a topic is recreated. Brokers before 2.8 have none."""
    partitions: tuple[int, ...] = ()
    """Those that can be read."""
    problem: str | None = None
    cluster_id: str | None = None


class Bounds(NamedTuple):
    """The offsets of one partition."""

    start: int
    committed: int
    """Where reading must stop: before the oldest open transaction, else at `end`."""
    end: int
    first_ms: int | None
    """The time of the first record, if there is one."""


@dataclass(frozen=True, slots=True)
class TopicMetadata:
    layout: TopicLayout
    bounds: Mapping[int, Bounds]
    at: float
    """`time.monotonic()` before the brokers were asked."""


def describe(admin: Any, topics: Collection[str]) -> dict[str, TopicLayout]:
    answer = request_metadata(admin, list(topics))
    return {
        found["name"]: _layout(found)._replace(cluster_id=answer["cluster_id"])
        for found in answer["topics"]
    }


def fetch_metadata(
    admin: Any, layouts: Mapping[str, TopicLayout], earlier: Mapping[str, TopicMetadata]
) -> dict[str, TopicMetadata]:
    at = time.monotonic()
    everywhere = [
        TopicPartition(topic, partition)
        for topic, layout in layouts.items()
        for partition in layout.partitions
    ]
    # In this order, since each only grows: start <= committed <= end.
    starts = _ask(admin, everywhere, OffsetSpec.EARLIEST)
    committed = _ask(admin, everywhere, OffsetSpec.LATEST, "read_committed")
    ends = _ask(admin, everywhere, OffsetSpec.LATEST)

    # A search by time reads the log, so it is repeated only where the start has moved.
    first_ms = {
        TopicPartition(topic, partition): bounds.first_ms
        for topic, old in earlier.items()
        if old.layout == layouts[topic]
        for partition, bounds in old.bounds.items()
        if bounds.start == starts[topic, partition].offset
    }
    undated = [
        p for p in everywhere if first_ms.get(p) is None and starts[p].offset < ends[p].offset
    ]
    first_ms |= {p: at.timestamp for p, at in _ask(admin, undated, 0).items() if at.offset >= 0}

    def bounds_of(p: TopicPartition) -> Bounds:
        return Bounds(starts[p].offset, committed[p].offset, ends[p].offset, first_ms.get(p))

    return {
        topic: TopicMetadata(
            layout, {n: bounds_of(TopicPartition(topic, n)) for n in layout.partitions}, at
        )
        for topic, layout in layouts.items()
    }


def _ask(
    admin: Any, partitions: list[TopicPartition], what: int, isolation: str = "read_uncommitted"
) -> Any:
    return admin.list_partition_offsets(dict.fromkeys(partitions, what), isolation)


def _layout(found: Mapping[str, Any]) -> TopicLayout:
    topic = found["name"]
    if found["error_code"] == TopicAuthorizationFailedError.errno:
        return TopicLayout(problem=forbidden(topic))
    if found["error_code"]:
        return TopicLayout(problem=missing(topic))
    leaders = {each["partition_index"]: each["leader_id"] for each in found["partitions"]}
    offline = [partition for partition, leader in leaders.items() if leader < 0]
    return TopicLayout(
        found.get("topic_id"),
        tuple(sorted(leaders.keys() - set(offline))),
        leaderless(topic, offline) if offline else None,
    )


class Observer:
    """Use it within its connection's `with` block. It changes nothing."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._metadata: dict[str, TopicMetadata] = {}

    def metadata(self, topics: Collection[str]) -> dict[str, TopicMetadata]:
        admin = self._connection.admin
        earlier = {topic: each for topic, each in self._metadata.items() if topic in topics}
        found = fetch_metadata(admin, describe(admin, topics), earlier)
        self._metadata |= found
        return found

    def committed(self, group: str, topic: str) -> dict[int, int]:
        """The group's offset in each partition where it has one."""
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
        asked = [ConfigResource("topic", topic)]
        found = self._connection.admin.describe_configs(asked, config_filter="all")
        if not (settings := found.get("topic", {}).get(topic)):
            raise InputError(
                f"The settings of the topic {topic} cannot be read. Grant DescribeConfigs on it."
            )
        return {key: setting["value"] for key, setting in settings.items()}

    def next_record(self, topic: str, partition: int, offsets: range) -> tuple[int, bool]:
        """The first of these offsets that may hold a committed record, and whether it does."""
        where = TopicPartition(topic, partition)
        consumer = self._connection.new_consumer(fetch_max_wait_ms=50)
        try:
            spans = Poller(consumer, [where]).read(
                {where: offsets}, seconds=self._connection.patience, records=1, size=1
            )
        except errors.TopicAuthorizationFailedError:
            raise InputError(forbidden(topic)) from None
        if (span := spans.get(where)) and span.tables:
            return span.tables[0]["offset"][0].as_py(), True
        return span.stop if span else offsets.start, False
