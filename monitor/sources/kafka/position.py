"""Where a stream stands in its topic, and what was lost on the way. No I/O."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal, NamedTuple, Self

from monitor.health import Gap
from monitor.sources.kafka.metadata import TopicMetadata


class PartitionOffset(NamedTuple):
    offset: int
    """The next one to read."""
    last_ms: int | None = None
    """The time of the last record read, from which a gap would start."""


@dataclass(slots=True)
class Position:
    topic_id: str | None = None
    places: dict[int, PartitionOffset] = field(default_factory=dict)
    cluster_id: str | None = None
    """Where the offsets hold."""

    @classmethod
    def parse(cls, text: str | None) -> Self:
        if text is None:
            return cls()
        stored = json.loads(text)
        places = {int(key): PartitionOffset(*place) for key, place in stored["partitions"].items()}
        return cls(stored["topic_id"], places, stored.get("cluster_id"))

    def __str__(self) -> str:
        stored = {"topic_id": self.topic_id, "partitions": self.places}
        cluster = {} if self.cluster_id is None else {"cluster_id": self.cluster_id}
        return json.dumps(stored | cluster, sort_keys=True)

    def behind(self, ends: Mapping[int, int]) -> int:
        """How many offsets lie between here and these."""
        return sum(
            max(0, end - self.places.get(n, PartitionOffset(0)).offset) for n, end in ends.items()
        )

    def settle(self, survey: TopicMetadata, now: datetime) -> list[Gap]:
        """Move to where reading can go on, and return what is lost by that.

        The survey must be newer than every record read, or the log would look cut short.
        """
        if not survey.bounds:
            return []
        gaps = []
        topic_id, cluster_id = survey.layout.topic_id, survey.layout.cluster_id
        same_topic = topic_id and topic_id == self.topic_id
        if cluster_id and self.cluster_id not in (None, cluster_id) and not same_topic:
            gaps += self._move(survey, now)
        elif self.topic_id and topic_id and not same_topic:
            gaps.append(self._start_again(survey, now))
        first_read = not self.places
        self.topic_id, self.cluster_id = topic_id, cluster_id
        for partition, bounds in survey.bounds.items():
            offset, last_ms = self.places.setdefault(partition, PartitionOffset(0))
            if offset < bounds.start:
                cause: Cause = "before_first_read" if first_read else "expired"
                lost = bounds.start - offset
                gaps.append(_gap(cause, partition, lost, last_ms, bounds.first_ms, now))
            elif offset > bounds.end:
                gaps.append(_gap("truncated", partition, None, last_ms, None, now))
            else:
                continue
            # A log that was cut may have grown again from anywhere, so all of it is read anew.
            # An event that is read twice still counts once.
            self.places[partition] = PartitionOffset(bounds.start, last_ms)
        return gaps

    def _move(self, survey: TopicMetadata, now: datetime) -> list[Gap]:
        """To another cluster. A mirror that reaches back to what was last read loses nothing."""
        read = [place.last_ms for place in self.places.values() if place.last_ms is not None]
        if not read:
            self.places = {}
            return []
        self.places = {
            n: PartitionOffset(each.start, min(read)) for n, each in survey.bounds.items()
        }
        dated = [(b.first_ms, b.start) for b in survey.bounds.values() if b.first_ms is not None]
        # It is whole from its first record on, or from where retention has cut a partition.
        cuts = [first_ms for first_ms, start in dated if start]
        whole_ms = max(cuts) if cuts else min((first_ms for first_ms, _ in dated), default=None)
        if whole_ms is not None and whole_ms <= min(read):
            return []
        return [_gap("moved", 0, None, min(read), whole_ms, now)]

    def _start_again(self, survey: TopicMetadata, now: datetime) -> Gap:
        read = [place.last_ms for place in self.places.values() if place.last_ms is not None]
        firsts = [each.first_ms for each in survey.bounds.values() if each.first_ms is not None]
        last_ms = min(read, default=None)
        self.places = dict.fromkeys(survey.bounds, PartitionOffset(0, last_ms))
        return _gap("recreated", 0, None, last_ms, min(firsts, default=None), now)


Cause = Literal["before_first_read", "expired", "recreated", "truncated", "moved"]


def _gap(
    cause: Cause,
    partition: int,
    records: int | None,
    last_ms: int | None,
    next_ms: int | None,
    now: datetime,
) -> Gap:
    start = None if last_ms is None else moment(last_ms, now)
    end = now if next_ms is None else moment(next_ms, now)
    # Producers stamp records, so times may run backwards; the gap must still cover something.
    if start and start > end:
        start, end = end, start
    return Gap(cause, partition, records, start, end, now)


def moment(record_ms: int, now: datetime) -> datetime:
    """A record's time, kept between 1970 and now: a producer can stamp any number."""
    return datetime.fromtimestamp(max(0, min(record_ms / 1000, now.timestamp())), UTC)
