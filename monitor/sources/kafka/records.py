"""The consumer's records, as Arrow tables."""

import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
from kafka import TopicPartition

from monitor.sources.base import RECORDS
from monitor.sources.kafka.patches import Record, position, use_unpacker

POLL_RECORDS = 2048
POLL_BYTES = 2 << 20
RECORD = pa.struct(field for field in RECORDS if field.name != "partition")
EMPTY = pa.Table.from_batches([], RECORDS)


class RecordSpan(NamedTuple):
    """Every committed record of one partition from `start` up to `stop`."""

    start: int
    stop: int
    tables: list[pa.Table]
    epoch: int = -1
    """The leader epoch in which its last offset was written, if the brokers have epochs."""


class Poller:
    """Reads the partitions that it is asked for, from where it is asked to."""

    def __init__(self, consumer: Any, partitions: Sequence[TopicPartition]) -> None:
        self._consumer = consumer
        self._partitions = partitions
        self._next: dict[TopicPartition, int] = {}
        self._poll_records = 1
        self._epochs = use_unpacker(consumer)
        consumer.assign(partitions)
        for partition in partitions:
            consumer.seek(partition, 0)

    def read(
        self, wanted: Mapping[TopicPartition, range], *, seconds: float, records: int, size: int
    ) -> dict[TopicPartition, RecordSpan]:
        """Read from the start of each range, and perhaps past its end.

        Stop when the time is up, about this many records or bytes have come, or the ranges that
        were not empty have all been read.
        """
        self._aim({partition: offsets.start for partition, offsets in wanted.items()})
        tables: dict[TopicPartition, list[pa.Table]] = {partition: [] for partition in wanted}
        ends = {partition: offsets.stop for partition, offsets in wanted.items() if offsets}
        deadline = time.monotonic() + seconds
        while records > 0 and size > 0 and (left := deadline - time.monotonic()) > 0:
            for partition, table in self._poll(left).items():
                tables[partition].append(table)
                records -= table.num_rows
                size -= table.get_total_buffer_size()
            if ends and all(position(self._consumer, p) >= end for p, end in ends.items()):
                break
        # The position also passes transaction markers, aborted records and compacted ones.
        self._next |= {partition: position(self._consumer, partition) for partition in wanted}
        return {
            p: RecordSpan(offsets.start, self._next[p], tables[p], self._epochs.get(p, -1))
            for p, offsets in wanted.items()
            if self._next[p] > offsets.start
        }

    def _aim(self, starts: Mapping[TopicPartition, int]) -> None:
        self._consumer.pause(*(p for p in self._partitions if p not in starts))
        self._consumer.resume(*starts)
        for partition, start in starts.items():
            # Popped, so that after a read that raised, the next one seeks back.
            if self._next.pop(partition, None) != start:
                self._consumer.seek(partition, start)

    def _poll(self, seconds: float) -> dict[TopicPartition, pa.Table]:
        polled = self._consumer.poll(seconds * 1000, self._poll_records)
        tables = {where: _table(where.partition, records) for where, records in polled.items()}
        # The client limits a poll by records alone, and each may unpack to megabytes.
        if count := sum(table.num_rows for table in tables.values()):
            size = sum(table.get_total_buffer_size() for table in tables.values())
            fitting = max(1, POLL_BYTES * count // size)
            self._poll_records = min(fitting, 4 * self._poll_records, POLL_RECORDS)
        return tables


def _table(partition: int, records: Sequence[Record]) -> pa.Table:
    fields = pa.array(records, RECORD).flatten()
    partitions = pa.repeat(pa.scalar(partition, pa.int32()), len(records))
    return pa.Table.from_arrays([partitions, *fields], schema=RECORDS)
