"""The life of one alert: one rule, for one version and group."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import NamedTuple

import numpy as np

from monitor.alerts.digest import settings_digest
from monitor.config.checks import Severity
from monitor.config.values import minutes
from monitor.counts import NEVER, Ints
from monitor.fairness.checks import LULL, WARN_FROM, Mode, Rule, Side, Verdict, Verdicts
from monitor.fairness.evaluate import Evaluation
from monitor.keys import keys
from monitor.report import Ending

RELAPSE_WITHIN = minutes(timedelta(days=7))
ZERO = timedelta(0)


class Key(NamedTuple):
    metric: str
    attribute: str
    rate: str
    side: Side
    version: str
    group: str
    segment: str = ""
    """Empty for the pool, as every key of format 1 is."""


@keys("minute shortest windows reference trials settings")
@dataclass(frozen=True, slots=True)
class Breach:
    """The last evaluation that proved an alert."""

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


@keys("level breach relapsed waited since")
@dataclass(frozen=True, slots=True)
class Open:
    level: Severity
    """What the evidence supports. The check's `severity` may cap it."""
    breach: Breach
    relapsed: bool = False
    """It opened soon after an early resolution, so a short good spell may be a daily cycle."""
    waited: timedelta = ZERO
    """Running time with neither evidence nor recovery."""
    since: int = NEVER
    """The minute at which it opened; `NEVER` in a state of format 1."""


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


QUIET = Alert()


class Change(NamedTuple):
    """An alert as it is after a time at which it opened, rose or ended, or after the last."""

    time: int
    """A position in the evaluation's times."""
    key: Key
    alert: Alert
    ending: Ending | None = None


def advance_alerts(
    alerts: Mapping[Key, Alert], evaluation: Evaluation, elapsed: timedelta
) -> Iterator[Change]:
    """`elapsed` is the running time before each of the evaluation's times."""
    unvisited = dict(alerts)
    times = evaluation.counts.times.tolist()
    for verdicts in evaluation.verdicts():
        comparison = verdicts.comparison
        groups, scopes = comparison.groups, verdicts.context.scopes
        rule = (comparison.metric, comparison.attribute, comparison.rate.name, verdicts.rule.side)
        places = {
            Key(*rule, scopes[v][0], groups[g], scopes[v][1]): (v, g)
            for v, g in verdicts.alarming()
        }
        for key in [key for key in unvisited if key[:4] == rule]:
            if comparison.excepts(key.group) or not verdicts.context.owns(key.segment):
                continue
            if (key.version, key.segment) in scopes and key.group in groups:
                places[key] = scopes.index((key.version, key.segment)), groups.index(key.group)
            else:
                facts = _Facts(verdicts, None)
                yield from _advance(key, unvisited.pop(key), facts, facts.blank, times, elapsed)
        if not places:
            continue
        for (key, place), rows in zip(places.items(), verdicts.of([*places.values()]), strict=True):
            alert = unvisited.pop(key, QUIET)
            yield from _advance(key, alert, _Facts(verdicts, place), rows, times, elapsed)
    for key, alert in unvisited.items():
        yield Change(0, key, QUIET, "unchecked" if alert.open else None)


def _advance(
    key: Key, alert: Alert, facts: "_Facts", rows: Ints, times: list[int], elapsed: timedelta
) -> Iterator[Change]:
    last = len(times) - 1
    # The last time of each run is stepped too, because a breach remembers its last proof.
    run_ends = [*np.flatnonzero((rows[1:] != rows[:-1]).any(1)).tolist(), last]
    time = 0
    while time <= last:
        verdict, before = Verdict(*rows[time].tolist()), alert
        alert, ending = step(alert, verdict, facts, time=time, minute=times[time], elapsed=elapsed)
        if time == last or _level(alert) != _level(before):
            yield Change(time, key, alert, ending)
        due = bisect_left(times, _steady_until(alert, verdict, times[time]))
        time = max(time + 1, min(due - 1, run_ends[bisect_left(run_ends, time)]))


def step(
    alert: Alert, verdict: Verdict, facts: "_Facts", *, time: int, minute: int, elapsed: timedelta
) -> tuple[Alert, Ending | None]:
    """The alert after one verdict, and why it ended if it did. No evidence is no recovery."""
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
        opened = Open(level, facts.breach(time, level, reach), relapsed, since=minute)
        return replace(alert, open=opened, pending=None), None

    current = alert.open
    if level == "critical" or level == current.level:
        current = replace(
            current, level=level, breach=facts.breach(time, level, reach), waited=ZERO
        )
    holds, clears = _hold(current, verdict)
    if clears:
        return Alert(cleared_at=minute, cleared_since=minute - clears), "recovered"
    if holds:
        return replace(alert, open=replace(current, waited=ZERO)), None
    if facts.redefined(time, current, verdict.judged):
        return replace(alert, open=None, ended_at=minute), "unchecked"
    if facts.has_new_trials(time, current.breach, verdict.judged):
        # Thinner traffic takes the evidence away too, so a recovery needs evidence of its own.
        ending: Ending = "recovered" if facts.is_within(time, current) else "unproven"
        return replace(alert, open=None, ended_at=minute), ending
    return _wait(alert, minute, elapsed, facts.stale_after, "no_data")


def _steady_until(alert: Alert, verdict: Verdict, minute: int) -> float:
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


def _level(alert: Alert) -> Severity | None:
    return alert.open.level if alert.open else None


class _Facts:
    """What a step may ask beyond the verdict. The answers cost more, so it asks only at need.

    `place` is the version and the group, or None if the counts lack either.
    """

    def __init__(self, verdicts: Verdicts, place: tuple[int, int] | None) -> None:
        self.verdicts, self.comparison = verdicts, verdicts.comparison
        self.context = verdicts.context
        self.absent = place is None
        self.version, self.group = place or (0, 0)
        self.lengths: list[int] = self.context.lengths.tolist()
        self.hold, self.stale_after = verdicts.check.hold or ZERO, verdicts.stale_after
        self._digests: dict[float, str] = {}

    @property
    def blank(self) -> Ints:
        """The verdicts on a group that the counts lack."""
        behind = self.context.catching_up(needs_outcomes=self.comparison.needs_outcomes)
        verdict = Verdict(Mode.CATCHING_UP if behind else Mode.SERVING)
        return np.tile(verdict, (len(self.context.counts.times), 1))

    def breach(self, time: int, level: Severity, longest: int) -> Breach:
        cells = (time, self.version, slice(None), self.group)
        proves = (self.verdicts.pages if level == "critical" else self.verdicts.warns)[cells]
        windows = [w for w, yes in enumerate(proves.tolist()) if yes and self.lengths[w] <= longest]
        reference = self.comparison.against
        if reference == "best":
            strength, references = (array[cells] for array in self._rule(level).weighed)
            reference = self.comparison.groups[references[max(windows, key=strength.__getitem__)]]
        return Breach(
            minute=int(self.context.counts.times[time]),
            shortest=self.lengths[windows[0]],
            windows=tuple(self.context.counts.windows[window].name for window in windows),
            reference=reference,
            trials=self._trials(time, reference),
            settings=self._settings(time, level),
        )

    def has_new_trials(self, time: int, breach: Breach, judged: int) -> bool:
        """Whether both sides have new trials, and a window long enough can be judged."""
        if judged < min(breach.shortest, self.lengths[-1]):
            return False
        since = int(self.context.counts.times[time]) - breach.minute
        new = [False, False]
        for length, *trials in self._trials(time, breach.reference):
            # The part of this window that lies before the breach held at most what the shortest
            # window around that part held then. Anything more is new.
            known = ((0, 0, 0), *breach.trials)
            if old := next((row[1:] for row in known if row[0] >= length - since), None):
                new = [new[side] or trials[side] > old[side] for side in (0, 1)]
        return all(new)

    def is_within(self, time: int, alert: Open) -> bool:
        """Whether a window that began after the alert did shows the group within the limit."""
        since = alert.breach.minute if alert.since == NEVER else alert.since
        [windows] = np.nonzero(self.context.lengths <= self.context.counts.times[time] - since)
        groups, reference = self.comparison.groups, alert.breach.reference
        if self.comparison.against != "rest" and reference not in groups:
            return False
        place = (
            time,
            self.version,
            self.group,
            groups.index(reference) if reference in groups else 0,
        )
        times, versions, own, theirs = (np.full(len(windows), each) for each in place)
        proof = self._rule(alert.level).proof((times, versions, windows, own), theirs)
        return bool((proof >= self.comparison.page_z[time, self.version, windows, 0] / 2).any())

    def redefined(self, time: int, alert: Open, judged: int) -> bool:
        """Whether the breach went away because the config changed."""
        changed = alert.breach.settings != self._settings(time, alert.level)
        return changed and (judged > 0 or self.absent)

    def _rule(self, level: Severity) -> Rule:
        return self.verdicts.rule if level == "critical" else self.verdicts.warning_rule

    def _trials(self, time: int, reference: str) -> tuple[tuple[int, int, int], ...]:
        comparison = self.comparison
        trials = comparison.trials[time, self.version]
        if comparison.against == "rest":
            theirs = comparison.reference_trials[time, self.version, :, self.group].tolist()
        elif reference in comparison.groups:
            theirs = trials[:, comparison.groups.index(reference)].tolist()
        else:
            theirs = [0] * len(self.lengths)
        return tuple(zip(self.lengths, trials[:, self.group].tolist(), theirs, strict=True))

    def _settings(self, time: int, level: Severity) -> str:
        comparison, rule = self.comparison, self._rule(level)
        limit = rule.limit if self.absent else float(rule.limits[time, 0, 0, self.group])
        if limit not in self._digests:
            judged_by = (self.verdicts.check, comparison.attribute, limit, comparison.against)
            self._digests[limit] = settings_digest(self.context.model, *judged_by)
        return self._digests[limit]
