"""The agent's endless supply of records from Kafka, and the thread that owns the consumer."""

import logging
import math
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from datetime import timedelta
from threading import Event, Thread

from kafka import TopicPartition, errors

from monitor.config.root import Kafka
from monitor.errors import FairmonError
from monitor.sources.base import Fetched, StreamKey, Subscription
from monitor.sources.kafka.admin import Cluster, GroupCopy
from monitor.sources.kafka.buffer import Buffer
from monitor.sources.kafka.client import (
    ClusterConnection,
    forbidden,
    silent,
    stalled_cause,
    unexpected,
    unreadable,
)
from monitor.sources.kafka.fetches import Unreadable
from monitor.sources.kafka.leaders import Leaders
from monitor.sources.kafka.metadata import TopicLayout, TopicMetadata, describe, fetch_metadata
from monitor.sources.kafka.options import client_settings
from monitor.sources.kafka.patches import Stopped
from monitor.sources.kafka.records import Poller, RecordSpan

log = logging.getLogger(__name__)
RETRY_SECONDS = 1
RETRY_PATIENCE_SECONDS = 4
UNSETTLED_SECONDS = 0.5
REFRESH_SECONDS = 5
TOPICS_AT_FULL_PACE, MAX_REFRESH_SECONDS = 150, 15
"""Metadata is refreshed less often for each 150 topics.

A refresh costs in proportion to the topics, and batches of so many are a minute apart anyway.
"""
ROUNDS_PER_REFRESH = 5
BACKLOG = 5000
FETCH_MIN_BYTES = 1 << 16
"""A broker with fewer bytes to send answers only twice a round, so that a trickle costs little."""
CLOSE_SECONDS = 3
"""How long to wait for a thread. Only a name lookup, which cannot be interrupted, takes longer."""


class KafkaSource:
    """The `Source` for Kafka. Bad settings raise at once; a later fault is a stream's `problem`."""

    def __init__(
        self, settings: Kafka, cluster: Cluster | None = None, max_rest: timedelta = timedelta(0)
    ) -> None:
        """Once it has read every topic to its end, the source rests for up to `max_rest`."""
        self._max_rest = max_rest
        self._servers = ", ".join(client_settings(settings)["bootstrap_servers"])
        self._settings, self._cluster = settings, cluster or Cluster()
        self._stop = Event()
        self._threads: list[Thread] = []

    def start(
        self, subscriptions: Mapping[StreamKey, Subscription], wake: Callable[[], None]
    ) -> None:
        subscriptions = {
            key: self._cluster.resume(subscription) for key, subscription in subscriptions.items()
        }
        within = self._settings.caught_up_within.total_seconds()
        self._buffer = Buffer(subscriptions, wake, within, silent(self._servers))
        self._group = GroupCopy(self._settings, subscriptions)
        self._run("kafka-reader", self._read_until_stopped)
        if self._settings.group:
            self._run("kafka-group", self._group.copy_until_stopped, self._stop)

    def poll(self, paused: Collection[StreamKey] = ()) -> dict[StreamKey, Fetched]:
        return self._buffer.poll(paused)

    def commit(self, positions: Mapping[StreamKey, str]) -> None:
        self._group.update(positions)

    def close(self) -> None:
        self._stop.set()
        for thread in self._threads:
            thread.join(CLOSE_SECONDS)

    def _run(self, name: str, target: Callable[..., None], *arguments: object) -> None:
        thread = Thread(target=target, name=name, args=arguments, daemon=True)
        self._threads.append(thread)
        thread.start()

    def _read_until_stopped(self) -> None:
        """Fill the buffer until the source is closed, and report any failure to it as an outage."""
        buffer, cluster, stop = self._buffer, self._cluster, self._stop
        within = self._settings.caught_up_within.total_seconds()
        with suppress(Stopped):
            while not stop.is_set():
                # After any error all is built anew: the consumer can spin for ever after some, and
                # never asks the bootstrap servers again, though every broker may have moved.
                try:
                    with ClusterConnection(self._settings, stop) as connection:
                        cluster.admit(connection.admin)
                        reader = TopicReader(connection, buffer, cluster, within)
                        while not stop.is_set():
                            reader.round()
                            reader.rest(self._max_rest.total_seconds(), stop)
                except FairmonError as error:
                    buffer.report({}, outage=str(error))
                except Exception as error:
                    buffer.report({}, outage=unexpected(error))
                stop.wait(RETRY_SECONDS)


class TopicReader:
    """Reads all the topics into the buffer, over one connection, a round at a time."""

    def __init__(
        self,
        connection: ClusterConnection,
        buffer: Buffer,
        cluster: Cluster,
        caught_up_seconds: float,
    ) -> None:
        self._connection = connection
        self._buffer = buffer
        self._cluster = cluster
        self._stalls = Stalls(min(0.75 * connection.patience, caught_up_seconds / 4))
        slower = 1 + len(buffer.topics) // TOPICS_AT_FULL_PACE
        self._refresh_seconds = min(
            slower * REFRESH_SECONDS, MAX_REFRESH_SECONDS, caught_up_seconds / 8
        )
        self._round_seconds = self._refresh_seconds / ROUNDS_PER_REFRESH
        self._leaders = Leaders(connection.admin)
        self._layouts = self._describe()
        self._metadata: dict[str, TopicMetadata] = {}
        self._refresh_due = 0.0
        self._poller: Poller | None = None
        self._set_aside: dict[str, tuple[float, str]] = {}
        """When and why a topic last failed. It rests a while, so that the others are read."""

    def round(self) -> None:
        """Refresh the metadata if it is due, report any problems, and read for a while."""
        if time.monotonic() >= self._refresh_due or self._buffer.unsettled():
            self._refresh()
            if not self._metadata:
                # The topics changed while they were looked at, and may go on changing.
                time.sleep(UNSETTLED_SECONDS)
                return
        self._buffer.report(self._problems())
        spans = self._read()
        if spans:
            # A recreated topic is read on from the old offsets without any error. So records are
            # passed on only once their topic is known to be the same as before they were fetched.
            changed = self._notice_changes()
            # The consumer looked the brokers up by itself, perhaps after their name had moved.
            self._cluster.check(self._connection.consumer_cluster_id)
            self._buffer.put(
                {
                    where: span
                    for where, span in spans.items()
                    if where.topic not in changed and span.epoch <= self._epoch_of(where)
                }
            )

    def rest(self, max_seconds: float, stop: Event) -> None:
        """Wait until the next refresh, or for `max_seconds`, unless any record is left to read.

        A fetch costs in proportion to the partitions, however little it brings. So a trickle of
        records is left to gather at the brokers.
        """
        if not self._metadata or any(self._buffer.unread().values()):
            return
        until = min(self._refresh_due, time.monotonic() + max_seconds)
        while (left := until - time.monotonic()) > 0 and not stop.wait(min(left, REFRESH_SECONDS)):
            self._buffer.report(self._problems())  # Or the rest would pass for a silent cluster.

    def _epoch_of(self, where: TopicPartition) -> float:
        """Return the leader epoch against whose log the partition's positions were checked.

        Records of a later epoch must wait for another check, since that log may have parted from
        this.
        """
        layout = self._layouts[where.topic]
        epoch = layout.leaders[layout.partitions.index(where.partition)].epoch
        return epoch if epoch >= 0 else math.inf

    def _describe(self) -> dict[str, TopicLayout]:
        layouts = describe(self._connection.admin, self._buffer.topics)
        for layout in layouts.values():
            self._cluster.check(layout.cluster_id)
        return layouts

    def _notice_changes(self) -> set[str]:
        """Return the topics that have come, gone, changed or held an election since last asked."""
        layouts = self._describe()
        changed = {topic for topic, layout in layouts.items() if layout != self._layouts[topic]}
        self._layouts = layouts
        if changed:
            # The consumer goes too, with whatever it has fetched ahead from the old topic.
            self._metadata, self._refresh_due, self._poller = {}, 0, None
        return changed

    def _refresh(self) -> None:
        """Give the buffer new metadata, unless a topic changed while it was fetched."""
        self._notice_changes()
        metadata = fetch_metadata(
            self._leaders, self._layouts, self._metadata, self._buffer.epochs()
        )
        if self._notice_changes():
            return
        self._buffer.learn(metadata)
        self._metadata = metadata
        wait = self._round_seconds if self._leaders.unanswered else self._refresh_seconds
        self._refresh_due = time.monotonic() + wait

    def _read(self) -> dict[TopicPartition, RecordSpan]:
        """Read as much as the buffer has room for. A topic that fails is set aside a while."""
        records, size = self._buffer.room()
        wanted = self._wanted()
        if records <= 0 or size <= 0 or not wanted:
            self._stalls.restart_clock()
            self._buffer.emptied.wait(self._round_seconds)
            return {}
        metadata = {name: self._metadata[name] for name in {where.topic for where in wanted}}
        if self._stalls.check(self._buffer, metadata) or self._poller is None:
            consumer = self._connection.new_consumer(
                fetch_min_bytes=FETCH_MIN_BYTES, fetch_max_wait_ms=round(500 * self._round_seconds)
            )
            self._poller = Poller(consumer, _partitions(self._layouts))
        try:
            return self._poller.read(
                wanted, seconds=self._round_seconds, records=records, size=size
            )
        except errors.TopicAuthorizationFailedError as error:
            for topic in error.args[0]:
                self._set_aside[topic] = time.monotonic(), forbidden(topic)
        except Unreadable as error:
            [where] = error.args
            self._set_aside[where.topic] = time.monotonic(), unreadable(*where)
            self._poller = None
        except errors.OffsetOutOfRangeError:
            self._refresh_due = 0
        except errors.LogTruncationError:
            self._refresh_due, self._poller = 0, None
        return {}

    def _wanted(self) -> dict[TopicPartition, range]:
        """Return the offsets to ask the consumer for, by partition."""
        aside = self._recent_failures(within=self._refresh_seconds)
        wanted = {
            partition: offsets
            for partition, offsets in self._buffer.unread().items()
            if partition.topic not in aside
        }
        # A fetch for idle partitions waits half a round, and the next one for a busy partition
        # waits behind it. So in a backlog, idle partitions rest until the next refresh.
        if sum(map(len, wanted.values())) > BACKLOG:
            return {partition: offsets for partition, offsets in wanted.items() if offsets}
        return wanted

    def _problems(self) -> dict[str, str]:
        """Return what holds up each topic that has stalled or lately failed."""
        topics = sorted(self._stalls.topics)
        stalled = dict.fromkeys(topics, stalled_cause(", ".join(topics)))
        # A failure is kept until the next attempt has had time to meet it again.
        return stalled | self._recent_failures(
            within=self._refresh_seconds + RETRY_PATIENCE_SECONDS
        )

    def _recent_failures(self, within: float) -> dict[str, str]:
        """Return the cause for each topic that has failed `within` the last so many seconds."""
        since = time.monotonic() - within
        return {topic: cause for topic, (at, cause) in self._set_aside.items() if at > since}


class Stalls:
    """Notices when the consumer stops making progress, although there are records to read.

    It watches the way to one set of ends until all are reached, and only then takes the next set.
    So traffic on healthy partitions cannot hide a partition that is stuck.
    """

    def __init__(self, seconds: float) -> None:
        self.topics: set[str] = set()
        """The topics that stalled, and have not moved since."""
        self._seconds = seconds
        self._goal: dict[str, dict[int, int]] = {}
        self._behind: dict[str, int] = {}
        self._since = time.monotonic()

    def restart_clock(self) -> None:
        """Start timing anew: after progress, or when nothing was asked of the consumer."""
        self._since = time.monotonic()

    def check(self, buffer: Buffer, metadata: Mapping[str, TopicMetadata]) -> bool:
        """Note the progress since the last call, and return True if the consumer has stalled."""
        ends = {
            name: {partition: bounds.committed for partition, bounds in topic.bounds.items()}
            for name, topic in metadata.items()
        }
        # The goal follows a log that was cut, and leaves out what is not being read.
        goal = {
            name: {
                partition: min(end, ends[name].get(partition, 0)) for partition, end in old.items()
            }
            for name, old in self._goal.items()
            if name in ends
        }
        behind = buffer.behind(goal)
        self.topics = {name for name in self.topics if behind.get(name) == self._behind.get(name)}
        if not any(behind.values()):
            self._goal, behind = ends, buffer.behind(ends)
        elif behind == self._behind:
            if time.monotonic() < self._since + self._seconds:
                return False
            self.topics = {name for name, count in behind.items() if count}
            self.restart_clock()
            return True
        self._behind = behind
        self.restart_clock()
        return False


def _partitions(layouts: Mapping[str, TopicLayout]) -> list[TopicPartition]:
    return [
        TopicPartition(name, partition)
        for name, layout in layouts.items()
        for partition in layout.partitions
    ]
