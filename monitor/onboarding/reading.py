"""A bounded sample of a topic or a file."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime

from monitor.config.root import Kafka
from monitor.config.values import parse_duration
from monitor.sources.base import Records, Rows
from monitor.sources.kafka import bounded

LAGS = tuple(map(parse_duration, ["0", "10m", "1h", "6h", "1d", "3d", "7d", "14d", "30d", "60d"]))
"""Where to look for the outcomes of a long topic's first predictions."""


@dataclass(frozen=True, slots=True)
class Reading:
    origin: str
    recent: tuple[Records | Rows, ...]
    older: tuple[Records, ...] = ()
    """Read only to see predictions meet their outcomes, which recent ones have yet to do."""
    held: int | None = None
    """How many records the topic holds; None for a file."""
    whole: bool = True
    first: datetime | None = None

    @property
    def records(self) -> int:
        return sum(len(part.table) for part in self.recent)


def sample_topic(kafka: Kafka, topic: str, limit: int, since: datetime | None = None) -> Reading:
    """All of a short topic. Of a long one, its end, and its start or stretches after `since`."""
    extent = bounded.extent(kafka, topic)
    if extent.records <= limit:
        parts = tuple(bounded.read_between(kafka, topic, None, None))
        return Reading(topic, parts, held=extent.records, first=extent.first)
    older = [bounded.earliest(kafka, topic, limit // 2)]
    if since and extent.last:
        starts = [since + lag for lag in LAGS if since + lag <= extent.last]
        older += [bounded.earliest(kafka, topic, limit // len(LAGS), start) for start in starts]
    recent = (bounded.latest(kafka, topic, limit // 2),)
    return Reading(topic, recent, tuple(older), extent.records, whole=False, first=extent.first)


def sample_file(origin: str, parts: Iterable[Records | Rows], limit: int) -> Reading:
    """Its first events."""
    taken: list[Records | Rows] = []
    for part in parts:
        if len(part.table) > limit:
            if isinstance(part, Rows):
                part = replace(part, numbers=part.numbers[:limit])
            return Reading(origin, (*taken, replace(part, table=part.table[:limit])), whole=False)
        taken.append(part)
        limit -= len(part.table)
    return Reading(origin, tuple(taken))
