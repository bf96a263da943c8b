"""The ways in which the agent can be blind, and what one evaluation shows of each."""

from collections.abc import Mapping
from datetime import timedelta
from typing import NamedTuple

from monitor.config.checks import Severity
from monitor.config.streams import StreamName
from monitor.config.values import MINUTE
from monitor.health import StreamHealth
from monitor.report import ModelReport, Report

HOUR = 60 * MINUTE
DAY = 24 * HOUR


class Fault(NamedTuple):
    """Both lengths are running time, so the agent's own downtime neither opens nor ends one."""

    name: str
    severity: Severity = "warning"
    opens_after: timedelta = timedelta(0)
    ends_after: timedelta = 5 * MINUTE


LAGGING = Fault("FairmonLagging", "critical", opens_after=10 * MINUTE)
STALE: Mapping[StreamName, Fault] = {
    "predictions": Fault("FairmonPredictionsStale", "critical", ends_after=timedelta(0)),
    "outcomes": Fault("FairmonOutcomesStale", ends_after=timedelta(0)),
    "people": Fault("FairmonPeopleStale", ends_after=timedelta(0)),
}
GAP = Fault("FairmonOffsetGap")
# Seen at two evaluations, so that one record with a wild time does not open it.
CLOCK = Fault("FairmonClockDisagrees", opens_after=timedelta(milliseconds=1))
REJECTED = Fault("FairmonEventsRejected", ends_after=30 * MINUTE)
SUPERSEDED = Fault("FairmonPredictionsSuperseded", ends_after=30 * MINUTE)
UNNAMED_JUMP = Fault("FairmonAttributeMissing", opens_after=15 * MINUTE, ends_after=HOUR)
POOLED = Fault("FairmonGroupsPooled", ends_after=HOUR)
LATE = Fault("FairmonOutcomesLate", ends_after=HOUR)
UNKNOWN = Fault("FairmonCheckUnknown", opens_after=DAY)
DELIVERY = Fault("FairmonDeliveryFailing", opens_after=5 * MINUTE)
DISK = Fault("FairmonDiskLow")
SNAPSHOT = Fault("FairmonSnapshotFailed")
FAULTS = {
    fault.name: fault
    for fault in (
        *(LAGGING, *STALE.values(), GAP, CLOCK, REJECTED, SUPERSEDED),
        *(UNNAMED_JUMP, POOLED, LATE, UNKNOWN, DELIVERY, DISK, SNAPSHOT),
    )
}


class Sign(NamedTuple):
    """A fault that shows. Where there is no sign of one, all is well.

    Without a summary it is a doubt, which neither opens an alert nor lets one end.
    """

    fault: Fault
    model: str = ""
    part: str = ""
    summary: str | None = None

    @property
    def key(self) -> str:
        return f"{self.fault.name}/{self.model}/{self.part}"


def streams_of(model: ModelReport, report: Report) -> dict[StreamName, StreamHealth]:
    """The streams that the agent reads for a model. One not yet heard of is not caught up."""
    heard = {(s.model, s.stream): s for s in (report.health.streams if report.health else ())}
    return {
        name: heard.get((model.name, name))
        or StreamHealth(model.name, name, stream.topic or name, caught_up=False)
        for name, stream in model.settings.streams.items()
    }


def stream_key(stream: StreamHealth) -> str:
    return f"{stream.model}/{stream.stream}"
