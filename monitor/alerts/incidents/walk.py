"""Follows every alert of a model through some looks, stepping only where a verdict changes."""

import hashlib
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from datetime import timedelta
from functools import cached_property
from typing import NamedTuple

import numpy as np
from pydantic_core import to_json

from monitor.alerts.incidents.alert import ZERO, Alert, Breach, Key, steady_until, step
from monitor.config.checks import Check, Severity
from monitor.config.model import Model
from monitor.config.streams import Score, Sides
from monitor.counts import Ints
from monitor.fairness.scene import Scene
from monitor.fairness.verdicts import Mode, Verdict, Verdicts, verdicts_of
from monitor.report import Ending

QUIET = Alert()


class Change(NamedTuple):
    """An alert as it is after a look at which it opened, rose or ended, or after the last."""

    look: int
    key: Key
    alert: Alert
    ending: Ending | None = None


def follow(alerts: Mapping[Key, Alert], scene: Scene, elapsed: timedelta) -> Iterator[Change]:
    """`elapsed` is the running time before each look."""
    unvisited = dict(alerts)
    versions, times = scene.counts.versions, scene.counts.times.tolist()
    for verdicts in verdicts_of(scene):
        comparison = verdicts.comparison
        groups = comparison.groups
        rule = (comparison.metric, comparison.attribute, comparison.rate, verdicts.rule.side)
        places = {Key(*rule, versions[v], groups[g]): (v, g) for v, g in verdicts.alarming()}
        for key in [key for key in unvisited if key[:4] == rule]:
            if comparison.excepts(key.group):
                continue
            if key.version in versions and key.group in groups:
                places[key] = versions.index(key.version), groups.index(key.group)
            else:
                series = _Series(verdicts, None)
                yield from _walk(key, unvisited.pop(key), series, series.blank, times, elapsed)
        if not places:
            continue
        for (key, place), rows in zip(places.items(), verdicts.of([*places.values()]), strict=True):
            alert = unvisited.pop(key, QUIET)
            yield from _walk(key, alert, _Series(verdicts, place), rows, times, elapsed)
    for key, alert in unvisited.items():
        yield Change(0, key, QUIET, "unchecked" if alert.open else None)


def _walk(
    key: Key, alert: Alert, series: "_Series", rows: Ints, times: list[int], elapsed: timedelta
) -> Iterator[Change]:
    last = len(times) - 1
    # The last look of each run is stepped too, because a breach remembers its last proof.
    run_ends = [*np.flatnonzero((rows[1:] != rows[:-1]).any(1)).tolist(), last]
    look = 0
    while look <= last:
        verdict, before = Verdict(*rows[look].tolist()), alert
        alert, ending = step(alert, verdict, series, look=look, minute=times[look], elapsed=elapsed)
        if look == last or _level(alert) != _level(before):
            yield Change(look, key, alert, ending)
        due = bisect_left(times, steady_until(alert, verdict, times[look]))
        look = max(look + 1, min(due - 1, run_ends[bisect_left(run_ends, look)]))


def _level(alert: Alert) -> Severity | None:
    return alert.open.level if alert.open else None


class _Series:
    """The facts of one rule, version and group. `place` is None if the counts lack either."""

    def __init__(self, verdicts: Verdicts, place: tuple[int, int] | None) -> None:
        self.verdicts, self.comparison, self.scene = verdicts, verdicts.comparison, verdicts.scene
        self.absent = place is None
        self.version, self.group = place or (0, 0)
        self.lengths: list[int] = self.scene.lengths.tolist()
        self.hold, self.stale_after = verdicts.check.hold or ZERO, verdicts.stale_after

    @property
    def blank(self) -> Ints:
        """The verdicts of looks that cannot see the group."""
        behind = self.scene.catching_up(needs_outcomes=self.comparison.needs_outcomes)
        verdict = Verdict(Mode.CATCHING_UP if behind else Mode.SERVING)
        return np.tile(verdict, (len(self.scene.counts.times), 1))

    def breach(self, look: int, level: Severity, longest: int) -> Breach:
        cells = (look, self.version, slice(None), self.group)
        proves = (self.verdicts.pages if level == "critical" else self.verdicts.warns)[cells]
        windows = [w for w, yes in enumerate(proves.tolist()) if yes and self.lengths[w] <= longest]
        reference = self.comparison.against
        if reference == "best":
            strength, references = (array[cells] for array in self.verdicts.rule.weighed)
            reference = self.comparison.groups[references[max(windows, key=strength.__getitem__)]]
        return Breach(
            minute=int(self.scene.counts.times[look]),
            shortest=self.lengths[windows[0]],
            windows=tuple(self.scene.counts.windows[window].name for window in windows),
            reference=reference,
            trials=self._trials(look, reference),
            settings=self._settings,
        )

    def recovered(self, look: int, breach: Breach, judged: int) -> bool:
        """Whether both sides have new trials, and a window long enough can be judged."""
        if judged < min(breach.shortest, self.lengths[-1]):
            return False
        since = int(self.scene.counts.times[look]) - breach.minute
        new = [False, False]
        for length, *trials in self._trials(look, breach.reference):
            # The part of this window that lies before the breach held at most what the shortest
            # window around that part held then. Anything more is new.
            known = ((0, 0, 0), *breach.trials)
            if old := next((row[1:] for row in known if row[0] >= length - since), None):
                new = [new[side] or trials[side] > old[side] for side in (0, 1)]
        return all(new)

    def redefined(self, breach: Breach, judged: int) -> bool:
        """Whether the breach went away because the config changed."""
        return breach.settings != self._settings and (judged > 0 or self.absent)

    def _trials(self, look: int, reference: str) -> tuple[tuple[int, int, int], ...]:
        comparison = self.comparison
        trials = comparison.trials[look, self.version]
        if comparison.against == "rest":
            theirs = comparison.reference_trials[look, self.version, :, self.group].tolist()
        elif reference in comparison.groups:
            theirs = trials[:, comparison.groups.index(reference)].tolist()
        else:
            theirs = [0] * len(self.lengths)
        return tuple(zip(self.lengths, trials[:, self.group].tolist(), theirs, strict=True))

    @cached_property
    def _settings(self) -> str:
        comparison, rule = self.comparison, self.verdicts.rule
        judged_by = (self.verdicts.check, comparison.attribute, rule.limit, comparison.against)
        return settings_digest(self.scene.model, *judged_by)


def settings_digest(model: Model, check: Check, attribute: str, limit: float, against: str) -> str:
    """A digest of all that can take evidence away while the decisions stay as they were.

    Open alerts store it, so a new setting may enter only where it is not at its default.
    """
    parts = [model.attributes[part] for part in model.parts[attribute]]
    predictions, outcomes = model.predictions, model.outcomes if check.needs_outcomes else None
    assumed = outcomes and outcomes.if_missing
    if_missing = assumed and {"result": assumed.result, "decisions": assumed.decisions}
    settings: list[object] = [
        [_sides(predictions.decision or predictions.score), predictions.version, model.positive],
        outcomes and [_sides(outcomes.result), outcomes.delay, if_missing],
        [[part.field, part.bins, sorted(part.merge.items())] for part in parts],
        [limit, against, check.page_on],
        [predictions.subject, model.repeats, model.sample, model.false_page_every],
    ]
    left_out = {
        name: [part.unknown, part.range]
        for name, part in zip(model.parts[attribute], parts, strict=True)
        if part.unknown is not None or part.range != part.default_range(name)
    }
    pending = outcomes and outcomes.result.given_pending
    if left_out or pending is not None:
        settings.append([left_out, pending])
    given = {
        "pending": outcomes and outcomes.result.given_pending,
        **{f"unknown {part.field}": part.unknown for part in parts},
        **{
            f"range {name}": part.range or ()
            for name, part in zip(model.parts[attribute], parts, strict=True)
            if part.range != part.default_range(name)
        },
        **{f"one_hot {part.field}": sorted(part.one_hot.items()) or None for part in parts},
    }
    settings += [[key, value] for key, value in given.items() if value is not None]
    return hashlib.sha256(to_json(settings)).hexdigest()[:12]


def _sides(of: Sides | Score | None) -> dict[str, object]:
    assert of, "A config in which nothing decides is refused."
    last = {"cutoff": of.cutoff} if isinstance(of, Score) else {"unfavourable": of.unfavourable}
    return {"field": of.field, "favourable": of.favourable, **last}
