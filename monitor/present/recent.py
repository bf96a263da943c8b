"""What the status page shows of the recent past, beside the latest report."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

from monitor.config.checks import Limits
from monitor.report import DisparityRow, Incident

ENDED_WITHIN = timedelta(days=7)
IncidentKey = tuple[str, str, str, datetime]


def key_of(incident: Incident) -> IncidentKey:
    """It stays the same when the incident ends."""
    return incident.model, incident.metric, incident.attribute, incident.opened_at


class GapLine(NamedTuple):
    name: str
    """A version or a segment."""
    values: tuple[float | None, ...]
    """One per step; None where it has no predictions, or too few."""
    is_evidence: bool


@dataclass(frozen=True, slots=True)
class GapOverTime:
    """One group's disparity, by the time of the predictions."""

    row: DisparityRow
    start: datetime
    step: timedelta
    lines: tuple[GapLine, ...]
    limits: Limits
    version_starts: Mapping[str, datetime]

    @property
    def end(self) -> datetime:
        return self.start + self.step * len(self.lines[0].values)


@dataclass(frozen=True, slots=True)
class Recent:
    ended: tuple[Incident, ...] = ()
    """The latest first."""
    gaps: Mapping[IncidentKey, GapOverTime] = field(default_factory=dict)


class Story(NamedTuple):
    """What a simulation says of itself."""

    about: str
    events: tuple[tuple[datetime, str], ...]
    """Past and to come."""
