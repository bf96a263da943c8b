"""Reads of a topic that end. Each raises `InputError`, with the cause, where it cannot finish."""

import logging
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from monitor.config.root import Kafka
from monitor.sources.kafka import causes
from monitor.sources.kafka.buffer import MAX_BYTES, MAX_RECORDS
from monitor.sources.kafka.connection import Connection
from monitor.sources.kafka.fixed import FixedTopic, epoch_ms
from monitor.sources.kafka.polling import EMPTY
from monitor.sources.kafka.position import moment
from monitor.sources.records import Records

log = logging.getLogger(__name__)

IN_TIME = [("record_ms", "ascending"), ("partition", "ascending"), ("offset", "ascending")]


class Extent(NamedTuple):
    records: int
    """At most this many: transaction markers and compacted records take offsets too."""
    partitions: int
    first: datetime | None
    last: datetime | None


def read_between(
    settings: Kafka, topic: str, since: datetime | None, until: datetime | None
) -> Iterator[Records]:
    """The records committed by now whose time is from `since` up to, but without, `until`."""
    with Connection(settings) as connection:
        fixed = FixedTopic(connection, topic, since)
        if held := [n for n, bounds in fixed.bounds.items() if bounds.committed < bounds.end]:
            log.warning("%s What follows it is left out.", causes.held_back(topic, held))
        batch = EMPTY
        # Times need not rise with offsets, so reading cannot stop at the first one past `until`.
        for table in fixed.read(fixed.offsets):
            if until:
                table = table.filter(pc.less(table["record_ms"], epoch_ms(until)))
            batch = pa.concat_tables([batch, table])
            if batch.num_rows >= MAX_RECORDS or batch.get_total_buffer_size() >= MAX_BYTES:
                yield Records(topic, batch)
                batch = EMPTY
    if batch.num_rows:
        yield Records(topic, batch)


def holds(settings: Kafka, topic: str, since: datetime | None) -> bool:
    """False if any record from `since` on, or any at all for None, may have been deleted."""
    with Connection(settings) as connection:
        return all(
            bounds.start == 0 or (since and bounds.first_ms and bounds.first_ms < epoch_ms(since))
            for bounds in FixedTopic(connection, topic).bounds.values()
        )


def latest(settings: Kafka, topic: str, count: int) -> Records:
    """The most recent records, oldest first."""
    with Connection(settings) as connection:
        return Records(topic, _edge(FixedTopic(connection, topic), -count))


def earliest(settings: Kafka, topic: str, count: int, since: datetime | None = None) -> Records:
    with Connection(settings) as connection:
        return Records(topic, _edge(FixedTopic(connection, topic, since), count))


def extent(settings: Kafka, topic: str) -> Extent:
    with Connection(settings) as connection:
        fixed = FixedTopic(connection, topic)
        edges = [_edge(fixed, count)["record_ms"] for count in (1, -1)]
    first, last = (moment(ms[0].as_py(), datetime.now(UTC)) if len(ms) else None for ms in edges)
    return Extent(sum(map(len, fixed.offsets.values())), len(fixed.bounds), first, last)


def _edge(fixed: FixedTopic, count: int) -> pa.Table:
    """The first `count` records in time, or the last for a negative one."""
    # Not every offset holds a record, so the reach grows until enough are found.
    reach = 2 * abs(count)
    while True:
        part = slice(reach) if count >= 0 else slice(-reach, None)
        ranges = {partition: offsets[part] for partition, offsets in fixed.offsets.items()}
        kept = EMPTY
        for table in fixed.read(ranges):
            kept = pa.concat_tables([kept, table]).sort_by(IN_TIME)
            kept = kept[:count] if count >= 0 else kept[count:]
        if kept.num_rows == abs(count) or ranges == fixed.offsets:
            return kept
        reach *= 8
