"""What the brokers say about topics: whether they exist, and where they start and end."""

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from kafka import TopicPartition
from kafka.errors import TopicAuthorizationFailedError
from kafka.protocol.consumer import OffsetSpec

from monitor.sources.kafka import causes
from monitor.sources.kafka.workarounds import metadata


class Layout(NamedTuple):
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
class Survey:
    layout: Layout
    bounds: Mapping[int, Bounds]
    at: float
    """`time.monotonic()` before the brokers were asked."""


def describe(admin: Any, topics: Collection[str]) -> dict[str, Layout]:
    answer = metadata(admin, list(topics))
    return {
        found["name"]: _layout(found)._replace(cluster_id=answer["cluster_id"])
        for found in answer["topics"]
    }


def survey(
    admin: Any, layouts: Mapping[str, Layout], earlier: Mapping[str, Survey]
) -> dict[str, Survey]:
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
        topic: Survey(
            layout, {n: bounds_of(TopicPartition(topic, n)) for n in layout.partitions}, at
        )
        for topic, layout in layouts.items()
    }


def _ask(
    admin: Any, partitions: list[TopicPartition], what: int, isolation: str = "read_uncommitted"
) -> Any:
    return admin.list_partition_offsets(dict.fromkeys(partitions, what), isolation)


def _layout(found: Mapping[str, Any]) -> Layout:
    topic = found["name"]
    if found["error_code"] == TopicAuthorizationFailedError.errno:
        return Layout(problem=causes.forbidden(topic))
    if found["error_code"]:
        return Layout(problem=causes.missing(topic))
    leaders = {each["partition_index"]: each["leader_id"] for each in found["partitions"]}
    offline = [partition for partition, leader in leaders.items() if leader < 0]
    return Layout(
        found.get("topic_id"),
        tuple(sorted(leaders.keys() - set(offline))),
        causes.leaderless(topic, offline) if offline else None,
    )
