"""All that the reading thread and the agent share, behind one lock. No I/O."""

import logging
import time
from collections.abc import Callable, Collection, Mapping
from datetime import UTC, datetime
from threading import Event, Lock

import pyarrow as pa
from kafka import TopicPartition

from monitor.sources.kafka.cursor import Cursor
from monitor.sources.kafka.polling import EMPTY, Span
from monitor.sources.kafka.survey import Survey
from monitor.sources.kafka.topic import Topic
from monitor.sources.records import Fetched, Records, StreamKey, Subscription

log = logging.getLogger(__name__)

MAX_RECORDS = 200_000
MAX_BYTES = 32 << 20
SILENCE_SECONDS = 10
"""A frozen broker keeps its connections open, so only a time-out, much later, would tell."""
TABLE_BYTES = 4096
"""What a table costs beside its data, which matters when each holds a record or two."""


class Buffer:
    def __init__(
        self,
        subscriptions: Mapping[StreamKey, Subscription],
        wake: Callable[[], None],
        caught_up_seconds: float,
        when_silent: str,
    ) -> None:
        """`when_silent` is every topic's problem while the reading thread is not heard from."""
        self.emptied = Event()
        self._wake = wake
        self._lock = Lock()
        self._cursors = {key: Cursor(each) for key, each in subscriptions.items()}
        self.topics = sorted({each.topic for each in subscriptions.values()})
        self._topics = {
            name: Topic(
                name, [c for c in self._cursors.values() if c.topic == name], caught_up_seconds
            )
            for name in self.topics
        }
        self._records = self._bytes = 0
        self._outage: str | None = None
        self._problems: dict[str, str] = {}
        self._when_silent, self._reported_at = when_silent, time.monotonic()

    def take(self, paused: Collection[StreamKey]) -> dict[StreamKey, Fetched]:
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
                tables, position, gaps = cursor.take()
                same = (id(topic), *map(id, tables))
                if same not in shared:
                    # The parts are kept too, so that their ids stay theirs.
                    shared[same] = Records(topic.name, pa.concat_tables(tables or [EMPTY])), tables
                lag = None if outage else topic.lag(cursor)
                problem = outage or self._problems.get(topic.name)
                fetched[key] = Fetched(
                    shared[same][0], position, gaps, cursor.reached_at, lag, problem
                )
            self._records = self._bytes = 0
            self.emptied.set()
        return fetched

    def room(self) -> tuple[int, int]:
        """The records and bytes that may still come."""
        with self._lock:
            self.emptied.clear()
            return MAX_RECORDS - self._records, MAX_BYTES - self._bytes

    def unsettled(self) -> bool:
        with self._lock:
            return any(not (cursor.paused or cursor.settled) for cursor in self._cursors.values())

    def unread(self) -> dict[TopicPartition, range]:
        with self._lock:
            return {
                TopicPartition(name, partition): offsets
                for name, topic in self._topics.items()
                for partition, offsets in topic.unread().items()
            }

    def behind(self, ends: Mapping[str, Mapping[int, int]]) -> dict[str, int]:
        """How many offsets each topic's streams have yet to read before these ends."""
        with self._lock:
            return {
                name: sum(cursor.position.behind(end) for cursor in self._topics[name].reading)
                for name, end in ends.items()
            }

    def put(self, spans: Mapping[TopicPartition, Span]) -> None:
        with self._lock:
            for (name, partition), span in spans.items():
                for cursor in self._topics[name].reading:
                    cursor.accept(partition, span)
                self._records += sum(table.num_rows for table in span.tables)
                self._bytes += sum(t.get_total_buffer_size() + TABLE_BYTES for t in span.tables)
            full = self._records >= MAX_RECORDS or self._bytes >= MAX_BYTES
            caught_up = self._pass_marks()
        if spans and (full or caught_up):
            self._wake()

    def learn(self, surveys: Mapping[str, Survey]) -> None:
        with self._lock:
            for name, survey in surveys.items():
                self._topics[name].learn(survey, datetime.now(UTC))
            caught_up = self._pass_marks()
        if caught_up:
            self._wake()

    def report(self, problems: Mapping[str, str], outage: str | None = None) -> None:
        """Say what holds reading up: for some topics, or for all of them."""
        with self._lock:
            self._outage, self._reported_at = outage, time.monotonic()
            before, self._problems = (
                self._problems,
                {
                    name: problem
                    for name, topic in self._topics.items()
                    if (problem := outage or problems.get(name) or topic.problem())
                },
            )
        for problem in sorted(set(self._problems.values()) - set(before.values())):
            log.warning("%s", problem)
        if mended := sorted(before.keys() - self._problems.keys()):
            log.info("Reading %s again.", ", ".join(mended))
        if before.keys() != self._problems.keys():
            self._wake()

    def _pass_marks(self) -> bool:
        return sum(topic.pass_marks(time.monotonic()) for topic in self._topics.values()) > 0
