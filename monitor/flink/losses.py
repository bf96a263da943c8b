"""Records that the job never read, and counts that no longer belong together. No I/O."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import datetime, timedelta

from monitor.flink.progress import InputSight
from monitor.flink.records import Origin
from monitor.health import Gap
from monitor.sources.kafka.metadata import Bounds
from monitor.sources.kafka.position import Place, Position, moment

START_AGAIN = (
    "Name a new `flink.topic`, submit the job that `fairmon flink --create-topic` then prints, "
    "and start the agent once with --allow-data-loss."
)


def follow(
    stored: str | None, sight: InputSight, origins: Mapping[int, Origin], now: datetime
) -> tuple[str, list[Gap]]:
    """The job's new position in an input, and what left that topic before the job read it."""
    position, gaps = Position.parse(stored), []
    for partition, bounds in sight.survey.bounds.items():
        origin, done = origins.get(partition), sight.done.get(partition)
        if partition not in position.places:
            if done is not None and origin is None:
                continue  # Where the job began is still on its way through the counts topic.
            gaps += _before_the_job(partition, bounds, origin, now)
            position.places[partition] = Place(bounds.start if done is None else 0)
        # The commits were fetched after the ends, so they may be past them.
        offset = max(position.places[partition].offset, min(done or 0, bounds.end))
        position.places[partition] = Place(offset, origin.latest if origin else None)
    known = {n: bounds for n, bounds in sight.survey.bounds.items() if n in position.places}
    gaps += position.settle(replace(sight.survey, bounds=known), now)
    return str(position), gaps


def _before_the_job(
    partition: int, bounds: Bounds, origin: Origin | None, now: datetime
) -> list[Gap]:
    # A first record may also follow aborted ones, in a log that has lost nothing.
    gone = min(bounds.start, origin.first_offset) if origin else bounds.start
    first_ms = origin.first_ms if origin else bounds.first_ms
    end = now if first_ms is None else moment(first_ms, now)
    return [Gap("before_first_read", partition, gone, None, end, now)] if gone else []


def went_back(before: Origin, after: Origin, lifetime: timedelta) -> bool:
    """Whether the job lost its state. It would never retract the counts that it has forgotten."""
    if after.read_at == before.read_at:
        return after.n < before.n
    # A partition that was silent for a whole lifetime is forgotten by design.
    return timedelta(microseconds=after.read_at - before.latest * 1000) < lifetime


def lost_counts(gaps: Iterable[Gap], lifetime: timedelta, now: datetime) -> bool:
    """Whether gaps in the counts topic may have held a count that a window still shows."""
    return any(
        gap.cause in ("recreated", "truncated") or (gap.start and now - gap.start < lifetime)
        for gap in gaps
    )
