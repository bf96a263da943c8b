"""An open incident whose gap grows, which on-call must hear of again.

Each paging group remembers the estimate that was last notified. It has worsened once the ordinary
evidence is enough against a limit one margin beyond that. The estimate only ratchets towards the
bad side, so this cannot flap.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from monitor.alerts.lifecycle import Alert, Key
from monitor.counts import Floats
from monitor.fairness.checks import Rule, Side, worse
from monitor.fairness.comparison import Comparison
from monitor.fairness.evaluate import Evaluation

AT_MOST_EVERY = 60
"""Minutes between two notices of one incident."""


class Gap(NamedTuple):
    """An alert's key without its version: a worse version is compared with what was known."""

    metric: str
    attribute: str
    rate: str
    side: Side
    group: str
    segment: str = ""


class Notified:
    """The estimates that on-call knows of, for one check on one attribute."""

    def __init__(
        self, evaluation: Evaluation, metric: str, attribute: str, known: Mapping[Gap, float]
    ) -> None:
        self._counts, parts = evaluation.counts, (evaluation, *evaluation.by_segment)
        self._comparisons = [each for p in parts for each, _ in p.compare(metric, attribute)]
        self.estimates = {gap: v for gap, v in known.items() if gap[:2] == (metric, attribute)}

    def follow(self, time: int, paging: Mapping[Key, Alert]) -> None:
        """Forget the groups that stopped paging, and learn the estimates of those that began."""
        gaps = {key: _gap(key) for key in paging}
        known = {gap: v for gap, v in self.estimates.items() if gap in gaps.values()}
        proving: dict[Gap, list[float]] = {}
        for key, gap in gaps.items():
            alert, place = paging[key].open, self._place(key)
            if place and alert and alert.breach.minute == self._counts.times[time]:
                windows = [each.name in alert.breach.windows for each in self._counts.windows]
                comparison, version, group = place
                values = _estimates(comparison)[time, version, windows, group]
                proving.setdefault(gap, []).extend(filter(math.isfinite, values.tolist()))
        self.estimates = dict(known)
        for gap, estimates in proving.items():
            if gap not in known and estimates:
                # A group that joins far below the others must not pass for more of the same.
                others = [v for other, v in known.items() if other[:4] == gap[:4]]
                own = _worst(gap.side, estimates)
                mildest = max if gap.side == "below" else min
                self.estimates[gap] = mildest(own, _worst(gap.side, others or [own]))

    def worsens(self, paging: Mapping[Key, Alert], start: int, end: int) -> int | None:
        """The first of these positions in time that proves a worse gap, which is then known."""
        proven: dict[int, dict[Gap, list[float]]] = {}
        times = self._counts.times[start:end]
        for key, alert in paging.items():
            gap, place = _gap(key), self._place(key)
            if gap not in self.estimates or not place:
                continue
            comparison, version, group = place
            cells = np.s_[start:end, version, :, group]
            # No other cell has a limit, so that no other is weighed.
            limit = np.full(comparison.value.shape, np.nan)
            limit[cells] = worse(comparison.scale, gap.side, self.estimates[gap])
            strength = Rule(comparison, gap.side, limit).weighed[0][cells]
            proves = strength >= comparison.page_z[start:end, version, :, 0]
            proves &= comparison.context.lengths <= (times - alert.cleared_since)[:, None]
            proves &= ~comparison.context.retired[start:end, version, None]
            if proves.any():
                first = int(proves.any(-1).argmax())
                values = _estimates(comparison)[cells][first, proves[first]].tolist()
                proven.setdefault(start + first, {}).setdefault(gap, []).extend(values)
        if not proven:
            return None
        for gap, values in proven[min(proven)].items():
            self.estimates[gap] = _worst(gap.side, values)
        return min(proven)

    def _place(self, key: Key) -> tuple[Comparison, int, int] | None:
        for each in self._comparisons:
            scope, scopes = (key.version, key.segment), each.context.scopes
            if each.rate.name == key.rate and scope in scopes and key.group in each.groups:
                return each, scopes.index(scope), each.groups.index(key.group)
        return None


def _estimates(comparison: Comparison) -> Floats:
    """Against a reference without hits there is no ratio, so it is taken to have had one."""
    at_least = comparison.hits * comparison.reference_trials / np.maximum(comparison.trials, 1)
    return np.where(np.isinf(comparison.value), at_least, comparison.value)


def _gap(key: Key) -> Gap:
    return Gap(key.metric, key.attribute, key.rate, key.side, key.group, key.segment)


def _worst(side: Side, values: list[float]) -> float:
    return min(values) if side == "below" else max(values)
