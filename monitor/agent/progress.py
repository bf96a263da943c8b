"""Whether the agent can see a stream, and since when it cannot."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Self

from monitor.config.root import Kafka
from monitor.health import StreamHealth
from monitor.ledger.ledger import Ledger
from monitor.ledger.streams import StreamState
from monitor.sources.base import StreamKey


@dataclass(frozen=True, slots=True)
class Progress:
    """How far the ledger, not merely the source, has come in a stream."""

    reached_at: float | None = None
    lag: int | None = None
    problem: str | None = None
    troubled_at: float | None = None
    """When a problem was first met, until an end that was fetched after that has been reached."""
    seen_at: datetime | None = None
    """`reached_at` by the wall clock of the time. The two clocks part while a host is suspended."""

    def following(self, before: Self) -> Self:
        """A client that fails over and over must not look well between its failures."""
        since = before.troubled_at
        if self.problem:
            since = since or time.monotonic()
        elif since and self.reached_at and self.reached_at > since:
            since = None
        seen_at = before.seen_at
        if self.reached_at and self.reached_at != before.reached_at:
            seen_at = datetime.now(UTC) - timedelta(seconds=time.monotonic() - self.reached_at)
        return replace(self, troubled_at=since, seen_at=seen_at)

    def health(self, key: StreamKey, topic: str, state: StreamState, kafka: Kafka) -> StreamHealth:
        fresh_from = time.monotonic() - kafka.caught_up_within.total_seconds()
        fresh = self.reached_at is not None and self.reached_at >= fresh_from
        caught_up = fresh and not self.troubled_at
        lost_at = self.seen_at or datetime.now(UTC)
        return StreamHealth(
            *key,
            topic,
            caught_up=caught_up,
            lag=self.lag,
            problem=self.problem,
            started_at=state.started_at,
            first_record_at=state.first_record_at,
            last_record_at=state.last_record_at,
            gaps=state.gaps,
            behind_since=None if caught_up else state.behind_since or lost_at,
        )


def remember(ledger: Ledger, streams: Iterable[StreamHealth], cluster_id: str | None) -> None:
    """Store what a restart must not forget: when sight was lost, and which cluster is read."""
    states = {}
    for stream in streams:
        before = ledger.streams[key := StreamKey(stream.model, stream.stream)]
        after = before.but(
            behind_since=stream.behind_since, cluster_id=cluster_id or before.cluster_id
        )
        if after != before:
            states[key] = after
    if states:
        ledger.record({}, states)
