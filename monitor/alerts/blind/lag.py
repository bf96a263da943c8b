"""Records that the agent has not read: not yet, or never."""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from monitor.alerts.blind.signs import DAY, GAP, LAGGING, Sign, stream_key, streams_of
from monitor.alerts.wording import moment, printable
from monitor.health import Gap, StreamHealth
from monitor.report import Report

CAUSES = {
    "expired": "they left the topic before they were read",
    "recreated": "the topic was deleted and made again",
    "truncated": "the broker cut the log short",
    "moved": "the new cluster does not reach back to what was last read",
}


class Reading(NamedTuple):
    started_at: datetime | None
    """Changes when the model starts afresh, which makes its next catch-up a first one."""
    has_caught_up: bool = False
    least_lag: int | None = None
    """During the first catch-up: the record to beat."""


Readings = dict[str, Reading]


def watch(before: Readings, report: Report) -> tuple[Readings, list[Sign]]:
    streams = _streams(report)
    after = {key: _read(before.get(key), stream) for key, stream in streams.items()}
    headway = {key for key in after.keys() & before.keys() if _gained(before[key], after[key])}
    signs = []
    for key, stream in streams.items():
        # One consumer reads every topic, so a backlog may only be waiting its turn.
        in_line = headway and not after[key].has_caught_up and stream.lag and not stream.problem
        if not (stream.caught_up or key in headway or in_line):
            signs.append(Sign(LAGGING, stream.model, stream.stream, _behind(stream)))
    return after, signs


def gaps(readings: Readings, report: Report) -> Iterator[Sign]:
    """A loss cannot be mended, so its alert stays for a day and then ends by itself."""
    for key, stream in _streams(report).items():
        recent = [
            gap
            for gap in stream.gaps
            if gap.cause in CAUSES and abs(report.evaluated_at - gap.noticed_at) < DAY
        ]
        if recent and readings[key].has_caught_up:
            yield Sign(GAP, stream.model, stream.stream, _lost(stream, recent))


def _streams(report: Report) -> dict[str, StreamHealth]:
    return {stream_key(s): s for model in report.models for s in streams_of(model, report).values()}


def _read(before: Reading | None, stream: StreamHealth) -> Reading:
    if before is None or stream.started_at not in (None, before.started_at):
        before = Reading(stream.started_at)
    if before.has_caught_up or stream.caught_up:
        return Reading(before.started_at, has_caught_up=True)
    # With no lag to measure, as behind an open transaction, the next one starts a new race.
    least = min(stream.lag, before.least_lag or stream.lag) if stream.lag else None
    return before._replace(least_lag=least)


def _gained(before: Reading, after: Reading) -> bool:
    return bool(before.least_lag and after.least_lag and after.least_lag < before.least_lag)


def _behind(stream: StreamHealth) -> str:
    how_far = f"{stream.lag:,} records behind on" if stream.lag else "not at the end of"
    since = f" since {moment(stream.behind_since)}" if stream.behind_since else ""
    return (
        f"{stream.model}: the agent is {how_far} the topic {stream.topic}, so checks that need "
        f"{stream.stream} are not judged{since}. {printable(stream.problem or '')}"
    ).strip()


def _lost(stream: StreamHealth, lost: list[Gap]) -> str:
    counted = [gap.records for gap in lost if gap.records is not None]
    how_many = f"up to {sum(counted):,} records" if len(counted) == len(lost) else "records"
    starts = [gap.start for gap in lost if gap.start]
    start = f"from {moment(min(starts))} " if len(starts) == len(lost) else ""
    return (
        f"{stream.model}: {how_many} of the topic {stream.topic} were lost, {start}until "
        f"{moment(max(gap.end for gap in lost))}: {CAUSES[lost[-1].cause]}."
    )
