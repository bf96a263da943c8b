"""The read-ahead that the consumer's thread and the agent share, behind one lock. No I/O."""

import logging
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import UTC, datetime
from threading import Event, Lock
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from kafka import TopicPartition

from monitor.health import Gap
from monitor.sources.base import Fetched, Records, StreamKey, Subscription
from monitor.sources.kafka.client import stuck_transaction
from monitor.sources.kafka.metadata import TopicMetadata
from monitor.sources.kafka.position import PartitionOffset, Position, merge_skipped_batches
from monitor.sources.kafka.records import EMPTY, RecordSpan, warn_of_skipped

log = logging.getLogger(__name__)
NEAR = 50_000
"""A stream this few offsets from a partition's end is kept there, whoever is further back."""
MAX_RECORDS = 200_000
MAX_BYTES = 32 << 20
STREAMS_PER_DEPTH, MAX_DEPTH = 50, 4
"""The buffer grows by its first size for every 50 streams on one topic, to at most four times.

Each stream of a shared topic pays for every batch, so many streams get fewer and larger batches.
"""
SILENCE_SECONDS = 10
"""Kafka counts as silent once the reading thread has not reported for this long.

A frozen broker keeps its connections open, so only a time-out, much later, would tell.
"""
ELECTION_SECONDS = 15
"""A cluster replaces a leader that has gone within this time, and nobody need hear of it."""
TABLE_BYTES = 4096
"""What a table costs beside its data, which matters when each holds a record or two."""


class EndOffsets(NamedTuple):
    """The end of every partition, and when it was fetched."""

    at: float
    ends: dict[int, int]


class Cursor:
    """One stream's position in its topic, and the records that it has read since its last poll."""

    def __init__(self, subscription: Subscription) -> None:
        self.topic = subscription.topic
        self.paused = False
        self._polled = subscription.position, subscription.reached_at
        self.rewind()

    def rewind(self) -> None:
        """Forget what was read since the last `poll`. It will be read again, gaps and all."""
        position, self.reached_at = self._polled
        self.position = Position.parse(position)
        self.settled = False
        """Whether the position has been checked against the topic as it is now."""
        self._tables: list[pa.Table] = []
        self._again: list[pa.Table] = []
        self._gaps: list[Gap] = []

    def settle(self, metadata: TopicMetadata, now: datetime) -> None:
        """Check the position against the topic as it is now, and note any gaps."""
        rewinds = self.position.rewinding & metadata.bounds.keys()
        if (gaps := self.position.settle(metadata, now)) or rewinds:
            self._gaps += gaps
            self.reached_at = None
        self.settled = True

    def accept(self, partition: int, span: RecordSpan) -> None:
        """Keep the part of the span that follows on from the position, if any does."""
        offset, last_ms, _ = self.position.partitions[partition]
        if not span.start <= offset < span.stop:
            return
        for batch in span.skipped:
            if gap := self.position.gap_of(partition, batch, datetime.now(UTC)):
                self._gaps.append(gap)
        tables = span.tables
        if offset > span.start:
            tables = [table.filter(pc.greater_equal(table["offset"], offset)) for table in tables]
            tables = [table for table in tables if table.num_rows]
        if tables:
            last_ms = tables[-1]["record_ms"][-1].as_py()
        if read_before := self.position.read_before.get(partition):
            self._again += [table.filter(pc.less(table["offset"], read_before)) for table in tables]
            tables = [
                table.filter(pc.greater_equal(table["offset"], read_before)) for table in tables
            ]
        self._tables += tables
        epoch = span.epoch if span.epoch >= 0 else None
        self.position.advance(partition, PartitionOffset(span.stop, last_ms, epoch))

    def note_reached_ends(self, newest_first: Iterable[EndOffsets]) -> None:
        """Set `reached_at` to the time of the newest ends that the position has reached."""
        for end_offsets in newest_first:
            if self.reached_at is not None and end_offsets.at <= self.reached_at:
                return
            if not self.position.behind(end_offsets.ends):
                self.reached_at = end_offsets.at
                return

    def poll(self) -> tuple[list[pa.Table], Records | None, str, tuple[Gap, ...]]:
        """Hand over the new records, the records read again, the position and the gaps."""
        tables, position, gaps = self._tables, str(self.position), merge_skipped_batches(self._gaps)
        again = Records(self.topic, pa.concat_tables(self._again)) if self._again else None
        self._tables, self._again, self._gaps = [], [], []
        self._polled = position, self.reached_at
        return tables, again, position, gaps


class BufferedTopic:
    """The cursors that read one topic, and what the brokers have lately said about it."""

    def __init__(self, name: str, cursors: list[Cursor], caught_up_seconds: float) -> None:
        self.name = name
        self.cursors = cursors
        self.metadata: TopicMetadata | None = None
        self._caught_up_seconds = caught_up_seconds
        self._recent_ends: deque[EndOffsets] = deque()
        self._held_since: dict[tuple[int, int], float] = {}
        self._unanswered_since: dict[int, float] = {}

    @property
    def reading(self) -> list[Cursor]:
        """The cursors whose positions have been checked, and which so take records."""
        return [cursor for cursor in self.cursors if cursor.settled]

    def learn(self, metadata: TopicMetadata, now: datetime) -> None:
        """Take in new metadata, and check each cursor that is not paused against it."""
        if self.metadata is None or self.metadata.layout != metadata.layout:
            self._recent_ends.clear()
        self.metadata = metadata
        if not (metadata.layout.problem or metadata.unanswered):
            self._recent_ends.appendleft(
                EndOffsets(
                    metadata.at,
                    {partition: bounds.end for partition, bounds in metadata.bounds.items()},
                )
            )
        while (
            self._recent_ends and self._recent_ends[-1].at < metadata.at - self._caught_up_seconds
        ):
            self._recent_ends.pop()
        # A busy producer always has a transaction open; only the same one, for long, is a fault.
        held = [
            (partition, bounds.committed)
            for partition, bounds in metadata.bounds.items()
            if bounds.committed < bounds.end
        ]
        self._held_since = {where: self._held_since.get(where, metadata.at) for where in held}
        self._unanswered_since = {
            partition: self._unanswered_since.get(partition, metadata.at)
            for partition in metadata.unanswered
        }
        for cursor in self.cursors:
            if not cursor.paused:
                cursor.settle(metadata, now)

    def note_reached_ends(self, now: float) -> bool:
        """Note the ends that each stream has reached. True if one has caught up by that."""
        caught_up = False
        for cursor in self.reading:
            before = self._caught_up(cursor, now)
            cursor.note_reached_ends(self._recent_ends)
            caught_up |= self._caught_up(cursor, now) and not before
        return caught_up

    def unread(self) -> dict[int, range]:
        """Return the offsets to read next in each partition.

        Reading from the stream furthest back serves all of them, but would leave the others
        behind while a new model reads its history. So streams near the end are served first.
        """
        unread = {}
        if self.metadata and (reading := self.reading):
            for partition, bounds in self.metadata.bounds.items():
                offsets = {cursor.position.partitions[partition].offset for cursor in reading}
                near = [offset for offset in offsets if 0 < bounds.committed - offset <= NEAR]
                unread[partition] = range(min(near or offsets), bounds.committed)
        return unread

    def lag(self, cursor: Cursor) -> int | None:
        """Return how many offsets a cursor is behind the newest ends, if that is known."""
        if not (self._recent_ends and cursor.settled):
            return None
        return cursor.position.behind(self._recent_ends[0].ends)

    def problem(self) -> str | None:
        """Return what holds this topic up, leaving out what may still pass by itself."""
        if self.metadata is None:
            return None
        long_ago = self.metadata.at - self._caught_up_seconds
        held = [partition for (partition, _), since in self._held_since.items() if since < long_ago]
        too_long = self.metadata.at - min(ELECTION_SECONDS, self._caught_up_seconds / 2)
        unanswered = [
            partition for partition, since in self._unanswered_since.items() if since < too_long
        ]
        if unanswered and not self.metadata.layout.problem:
            return f"{self.metadata.unanswered[min(unanswered)]} Check that broker."
        return self.metadata.layout.problem or (
            stuck_transaction(self.name, held) if held else None
        )

    def _caught_up(self, cursor: Cursor, now: float) -> bool:
        return cursor.reached_at is not None and now - cursor.reached_at <= self._caught_up_seconds


class Buffer:
    """The records of every stream that have been read from Kafka and not yet polled."""

    def __init__(
        self,
        subscriptions: Mapping[StreamKey, Subscription],
        wake: Callable[[], None],
        caught_up_seconds: float,
        when_silent: str,
    ) -> None:
        """Start empty. `when_silent` is the problem to report if the reading thread is silent."""
        self.emptied = Event()
        self._wake = wake
        self._lock = Lock()
        self._cursors = {key: Cursor(subscription) for key, subscription in subscriptions.items()}
        self.topics = sorted({subscription.topic for subscription in subscriptions.values()})
        self._topics = {name: BufferedTopic(name, [], caught_up_seconds) for name in self.topics}
        for cursor in self._cursors.values():
            self._topics[cursor.topic].cursors.append(cursor)
        sharing = max((len(topic.cursors) for topic in self._topics.values()), default=0)
        self._depth = min(1 + sharing // STREAMS_PER_DEPTH, MAX_DEPTH)
        self._records = self._bytes = 0
        self._outage: str | None = None
        self._problems: dict[str, str] = {}
        self._when_silent, self._reported_at = when_silent, time.monotonic()

    def poll(self, paused: Collection[StreamKey]) -> dict[StreamKey, Fetched]:
        """Empty the buffer, and return what each stream that is not paused has read.

        Streams that have read the very same tables get one `Records`, so that a `where` field can
        be read once for all of them.
        """
        fetched = {}
        shared: dict[tuple[int, ...], tuple[Records, object]] = {}
        with self._lock:
            silent = time.monotonic() - self._reported_at > SILENCE_SECONDS
            outage = self._outage or (self._when_silent if silent else None)
            for key, cursor in self._cursors.items():
                cursor.paused = key in paused
                if cursor.paused:
                    # Kept, its records would fill the buffer for good and stop the other streams.
                    cursor.rewind()
                    continue
                topic = self._topics[cursor.topic]
                tables, again, position, gaps = cursor.poll()
                same = (id(topic), *map(id, tables))
                if same not in shared:
                    # The tables are kept too, so that Python does not reuse their ids.
                    shared[same] = Records(topic.name, pa.concat_tables(tables or [EMPTY])), tables
                lag = None if outage else topic.lag(cursor)
                problem = outage or self._problems.get(topic.name)
                records, _ = shared[same]
                fetched[key] = Fetched(
                    records, position, gaps, cursor.reached_at, lag, problem, again
                )
            self._records = self._bytes = 0
            self.emptied.set()
        return fetched

    def room(self) -> tuple[int, int]:
        """Return how many records and bytes may still come."""
        with self._lock:
            self.emptied.clear()
            return self._room()

    def unsettled(self) -> bool:
        """Return whether any stream waits for its position to be checked against its topic."""
        with self._lock:
            return any(not (cursor.paused or cursor.settled) for cursor in self._cursors.values())

    def unread(self) -> dict[TopicPartition, range]:
        with self._lock:
            return {
                TopicPartition(name, partition): offsets
                for name, topic in self._topics.items()
                for partition, offsets in topic.unread().items()
            }

    def epochs(self) -> dict[TopicPartition, set[int]]:
        """Return the leader epochs in which the streams stand, by partition."""
        epochs: dict[TopicPartition, set[int]] = {}
        with self._lock:
            for cursor in self._cursors.values():
                for partition, at in cursor.position.partitions.items():
                    if at.epoch is not None:
                        where = TopicPartition(cursor.topic, partition)
                        epochs.setdefault(where, set()).add(at.epoch)
        return epochs

    def behind(self, ends: Mapping[str, Mapping[int, int]]) -> dict[str, int]:
        """Return how many offsets each topic's streams have yet to read before these ends."""
        with self._lock:
            return {
                name: sum(cursor.position.behind(end) for cursor in self._topics[name].reading)
                for name, end in ends.items()
            }

    def put(self, spans: Mapping[TopicPartition, RecordSpan]) -> None:
        """Give the spans to their streams. Wake the agent if that fills up or catches up."""
        with self._lock:
            for (name, partition), span in spans.items():
                for cursor in self._topics[name].reading:
                    cursor.accept(partition, span)
                self._records += sum(table.num_rows for table in span.tables)
                self._bytes += sum(
                    table.get_total_buffer_size() + TABLE_BYTES for table in span.tables
                )
            full = min(self._room()) <= 0
            caught_up = self._note_reached_ends()
        for where, span in spans.items():
            warn_of_skipped(where, span.skipped)
        if spans and (full or caught_up):
            self._wake()

    def learn(self, metadata: Mapping[str, TopicMetadata]) -> None:
        """Take in the topics' new metadata, and wake the agent if a stream has caught up."""
        with self._lock:
            for name, topic_metadata in metadata.items():
                self._topics[name].learn(topic_metadata, datetime.now(UTC))
            caught_up = self._note_reached_ends()
        if caught_up:
            self._wake()

    def report(self, problems: Mapping[str, str], outage: str | None = None) -> None:
        """Say what holds reading up: for some topics, or for all of them."""
        with self._lock:
            self._outage, self._reported_at = outage, time.monotonic()
            before = self._problems
            self._problems = {
                name: problem
                for name, topic in self._topics.items()
                if (problem := outage or problems.get(name) or topic.problem())
            }
        for problem in sorted(set(self._problems.values()) - set(before.values())):
            log.warning("%s", problem)
        if mended := sorted(before.keys() - self._problems.keys()):
            log.info("Reading %s again.", ", ".join(mended))
        if before.keys() != self._problems.keys():
            self._wake()

    def _room(self) -> tuple[int, int]:
        return self._depth * MAX_RECORDS - self._records, self._depth * MAX_BYTES - self._bytes

    def _note_reached_ends(self) -> bool:
        """Note the ends reached in every topic, and return whether any stream has caught up."""
        caught_up = [topic.note_reached_ends(time.monotonic()) for topic in self._topics.values()]
        return any(caught_up)
