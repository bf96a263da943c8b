"""The life of one alert: one rule, for one version and group."""

import math
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import NamedTuple, Protocol

from monitor.config.checks import Metric, Severity
from monitor.config.values import minutes
from monitor.counts import NEVER
from monitor.fairness.rules import Side
from monitor.fairness.verdicts import LULL, WARN_FROM, Mode, Verdict
from monitor.keys import keys
from monitor.report import Ending

RELAPSE_WITHIN = minutes(timedelta(days=7))
ZERO = timedelta(0)


class Key(NamedTuple):
    metric: Metric
    attribute: str
    rate: str
    side: Side
    version: str
    group: str


@keys("minute shortest windows reference trials settings")
@dataclass(frozen=True, slots=True)
class Breach:
    """The last look that proved an alert."""

    minute: int
    shortest: int
    """The minutes of the shortest window that did."""
    windows: tuple[str, ...]
    """All that did."""
    reference: str
    trials: tuple[tuple[int, int, int], ...]
    """Every window's minutes, the group's trials and the reference's, to tell new ones by."""
    settings: str
    """A digest of the settings that it was judged by."""


@keys("level breach relapsed waited")
@dataclass(frozen=True, slots=True)
class Open:
    level: Severity
    """What the evidence supports. The check's `severity` may cap it."""
    breach: Breach
    relapsed: bool = False
    """It opened soon after an early resolution, so a short good spell may be a daily cycle."""
    waited: timedelta = ZERO
    """Running time with neither evidence nor recovery."""


@keys("open pending cleared_at cleared_since ended_at")
@dataclass(frozen=True, slots=True)
class Alert:
    open: Open | None = None
    pending: timedelta | None = None
    """With `page_on: estimate`: how long the estimate has been past the threshold."""
    cleared_at: int = NEVER
    """The minute of the last early resolution."""
    cleared_since: int = NEVER
    """The start of the window that proved it. Windows that reach further back open nothing."""
    ended_at: int = NEVER
    """The minute of the last ending of any other kind."""


class Facts(Protocol):
    """What a step may ask beyond the verdict. The answers cost more, so it asks only at need."""

    hold: timedelta
    stale_after: timedelta

    def breach(self, look: int, level: Severity, longest: int) -> Breach: ...
    def recovered(self, look: int, breach: Breach, judged: int) -> bool: ...
    def redefined(self, breach: Breach, judged: int) -> bool: ...


def step(
    alert: Alert, verdict: Verdict, facts: Facts, *, look: int, minute: int, elapsed: timedelta
) -> tuple[Alert, Ending | None]:
    """The alert after one look, and why it ended if it did. Missing evidence is not recovery."""
    if verdict.mode == Mode.CATCHING_UP:
        return alert, None
    if verdict.mode != Mode.SERVING:
        grace = ZERO if verdict.mode == Mode.RETIRED else LULL
        return _wait(replace(alert, pending=None), minute, elapsed, grace, "retired")

    reach = minute - _horizon(alert, verdict)
    level: Severity | None = None
    if 0 < verdict.pages <= reach:
        level = "critical"
    elif 0 < verdict.warns <= reach:
        level = "warning"

    if not alert.open:
        if level is None:
            return replace(alert, pending=None), None
        pending = ZERO if alert.pending is None else alert.pending + elapsed
        if pending < facts.hold:
            return replace(alert, pending=pending), None
        relapsed = minute - alert.cleared_at < RELAPSE_WITHIN
        opened = Open(level, facts.breach(look, level, reach), relapsed)
        return replace(alert, open=opened, pending=None), None

    current = alert.open
    if level == "critical" or level == current.level:
        current = Open(level, facts.breach(look, level, reach), current.relapsed)
    holds, clears = _hold(current, verdict)
    if clears:
        return Alert(cleared_at=minute, cleared_since=minute - clears), "recovered"
    if holds:
        return replace(alert, open=replace(current, waited=ZERO)), None
    if facts.redefined(current.breach, verdict.judged):
        return replace(alert, open=None, ended_at=minute), "unchecked"
    if facts.recovered(look, current.breach, verdict.judged):
        return replace(alert, open=None, ended_at=minute), "recovered"
    return _wait(alert, minute, elapsed, facts.stale_after, "no_data")


def steady_until(alert: Alert, verdict: Verdict, minute: int) -> float:
    """The minute before which this verdict, repeated, would at most refresh the alert's breach."""
    if alert.pending is not None:
        return minute
    if alert.open:
        holds, clears = _hold(alert.open, verdict)
        if verdict.mode != Mode.SERVING or clears or not holds:
            return minute
    horizon = _horizon(alert, verdict)
    free = (horizon + window for window in (verdict.pages, verdict.warns) if window)
    return min((moment for moment in free if moment > minute), default=math.inf)


def worth_keeping(alert: Alert, minute: int, longest_window: int) -> bool:
    return (
        alert.open is not None
        or alert.pending is not None
        or minute - alert.cleared_at < RELAPSE_WITHIN
        or minute - max(alert.cleared_since, alert.ended_at) < longest_window
    )


def _horizon(alert: Alert, verdict: Verdict) -> int:
    """Windows that reach back before this minute open nothing."""
    # Once a group falls silent, the fair days before a fault leave a long window first. The fault
    # then stands out again weeks later, although on-call has heard of it and nothing is new.
    if verdict.silent and not alert.open:
        return max(alert.cleared_since, alert.ended_at)
    return alert.cleared_since


def _hold(current: Open, verdict: Verdict) -> tuple[int, int]:
    """The window that holds the alert open, and the one that resolves it early."""
    if current.level == "critical":
        holds, clears = verdict.holds_page, verdict.clears_page
    else:
        holds, clears = verdict.holds_warning, verdict.clears_warning
    return holds, 0 if current.relapsed and clears < WARN_FROM else clears


def _wait(
    alert: Alert, minute: int, elapsed: timedelta, patience: timedelta, ending: Ending
) -> tuple[Alert, Ending | None]:
    if not alert.open:
        return alert, None
    waited = alert.open.waited + elapsed
    if waited >= patience:
        return replace(alert, open=None, ended_at=minute), ending
    return replace(alert, open=replace(alert.open, waited=waited)), None
