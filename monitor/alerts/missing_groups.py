"""The health rule on groups whose traffic has collapsed.

People who never reach the counts are in no check, so a model that loses a group looks fair. A
group's share of each window is compared with its usual share: that of the rest of the longest
window. Shares are of the named groups, so an attribute that everyone loses is another alert's.
"""

from collections.abc import Iterator
from datetime import timedelta
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from monitor.alerts.conditions import GROUP_MISSING, Condition, streams_of
from monitor.config.model import Model
from monitor.config.values import DAY, minutes
from monitor.counts import Counts
from monitor.fairness.confusion import is_named
from monitor.fairness.context import BATCH_ENDS_AFTER
from monitor.fairness.evidence import Proportion, evidence
from monitor.fairness.reference import MIN_SHARE
from monitor.metrics import RATIO
from monitor.report import ModelReport, Report
from monitor.wording import first_few, quote

MIN_OF_USUAL_SHARE = 1 / 3
MIN_Z = 3
"""The evidence that opens the alert. Half of it keeps the alert open."""
MIN_OF_USUAL_TRAFFIC = 0.75
"""How much of a usual day, or batch, the other groups must have in a window for it to be judged.

A quiet weekend, or the hours around an outage, may well have another mix of people.
"""


class Shortfall(NamedTuple):
    """A group that seems to have under `MIN_OF_USUAL_SHARE` of its usual share of a window."""

    group: str
    window: str
    share: float
    usual_share: float
    is_proven: bool


_SHORTFALLS = WeakKeyDictionary[ModelReport, dict[str, list[Shortfall] | None]]()
"""Each living report's shortfalls by attribute. A model without news keeps its report."""


def watch_missing_groups(report: Report) -> Iterator[Condition]:
    """Yield a condition for each attribute that has lost a group, or of which that is unknown."""
    for model in report.models:
        streams = streams_of(model, report)
        caught_up = all(stream.caught_up for name, stream in streams.items() if name != "outcomes")
        if caught_up and model not in _SHORTFALLS:
            # An intersection only repeats what its parts show.
            _SHORTFALLS[model] = {
                attribute: shortfalls(model.settings, model.counts, attribute)
                for attribute in model.settings.attributes
            }
        for attribute in model.settings.attributes:
            condition = Condition(GROUP_MISSING, model.name, attribute)
            low = _SHORTFALLS[model][attribute] if caught_up else None
            if proven := [shortfall for shortfall in low or () if shortfall.is_proven]:
                yield condition._replace(summary=_summary(model.name, attribute, proven))
            elif low is None or low:
                yield condition


def shortfalls(model: Model, counts: Counts, attribute: str) -> list[Shortfall] | None:
    """Return the groups whose share has collapsed, or None if the windows cannot tell.

    A group is decided by the shortest window that has evidence either way. So a slow model is
    judged over several days, and a group that has come back is not held to the days that it missed.
    """
    group_counts = counts.attributes[attribute]
    named = np.flatnonzero(is_named(group_counts))
    # A slow model's long windows are left out, or the alert would stay open for a year.
    in_pool = np.s_[-1, 0, : len(counts.own_windows)]
    all_sizes = group_counts.recent[in_pool].sum(axis=-1)  # [window, group]
    if group_counts.undecided is not None:  # They came, and `undecided_ratio` judges them.
        all_sizes = all_sizes + group_counts.undecided[in_pool]
    sizes, effects = all_sizes[:, named], group_counts.recent_design_effect[in_pool][:, named]
    is_decided, can_end = np.zeros(len(named), bool), False
    low: dict[int, Shortfall] = {}
    for window, usual_days in _windows_to_judge(model, counts):
        recent, earlier = sizes[window], sizes[-1] - sizes[window]
        if not (recent.any() and earlier.any()):
            continue
        has_traffic = recent.sum() - recent >= (
            MIN_OF_USUAL_TRAFFIC * (earlier.sum() - earlier) / usual_days
        )
        # A longer window may still be full of the days before a collapse.
        can_end |= window == _shortest_window(model, counts) and bool(has_traffic.any())
        # A group without predictions has no design effect of its own.
        effect = np.maximum(effects[window], effects[window] @ recent / recent.sum())
        z = evidence(
            RATIO,
            Proportion(recent / effect, recent.sum() / effect),
            Proportion(earlier / effects[-1], earlier.sum() / effects[-1]),
            MIN_OF_USUAL_SHARE,
        )
        of_everyone = earlier / (all_sizes[-1] - all_sizes[window]).sum()
        is_open = has_traffic & ~is_decided
        is_proven = (z >= MIN_Z) & (of_everyone >= MIN_SHARE)
        for index in np.flatnonzero(is_open & (z >= MIN_Z / 2) & (of_everyone >= MIN_SHARE / 2)):
            low[int(index)] = Shortfall(
                group_counts.groups[named[index]],
                counts.windows[window].name,
                recent[index] / all_sizes[window].sum(),
                of_everyone[index],
                bool(is_proven[index]),
            )
        is_decided |= is_open & (is_proven | (z <= -MIN_Z))
    return [*low.values()] if low or can_end else None


def _windows_to_judge(model: Model, counts: Counts) -> Iterator[tuple[int, float]]:
    """Yield the position of each window that can be judged, and the days or batches before it."""
    cadence = model.predictions.cadence
    now, day = int(counts.times[-1]), minutes(max(DAY, cadence or DAY))
    silence = now - int(counts.latest[-1, 0])
    # A batch may be sorted by group, so it is judged only whole.
    if cadence and silence < minutes(BATCH_ENDS_AFTER) and not counts.batch_has_ended:
        return
    on_record = min(now - counts.earliest + 1, minutes(counts.own_windows[-1].length))
    for position in range(_shortest_window(model, counts), len(counts.own_windows)):
        length = minutes(counts.windows[position].length)
        if silence <= length / 2 and on_record - length >= day:
            yield position, (on_record - length) / day


def _shortest_window(model: Model, counts: Counts) -> int:
    """Return the position of the shortest window that can hold a whole day's predictions."""
    cadence = model.predictions.cadence or timedelta(0)
    return sum(window.length < DAY - cadence for window in counts.windows)


def _summary(model_name: str, attribute: str, proven: list[Shortfall]) -> str:
    largest, *others = sorted(proven, key=lambda shortfall: -shortfall.usual_share)
    names = first_few([quote(shortfall.group) for shortfall in others], 3)
    return (
        f"{model_name}: {attribute} is {quote(largest.group)} in {largest.share:.1%} of the last "
        f"{largest.window}'s predictions, down from {largest.usual_share:.1%}. "
        + (f"Also under a third of the usual share: {names}. " if others else "")
        + "People whose events never arrive are not seen by any check."
    )
