"""Design effects: how many predictions make one independent trial.

When people ask again, or requests are retried, a group has less evidence than it has predictions.
Every test divides the counts by the design effect, which has one of five sources:

    declared      the model's `repeats`
    by subject    measured from the predictions that share a `subject`
    by batch      the number of batches in a window, for a model with a `cadence`
    estimated     told from how the counts jump between blocks of time
    stored        what the agent had on each day, for a period of the history

A slow model's long windows reach back past the ledger, so theirs follow from the 30-day window's.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from monitor.config.model import Model
from monitor.config.values import MINUTE, MINUTES_PER_DAY, minutes
from monitor.counts import Counts, Floats, GroupCounts, Ints, Slice
from monitor.fairness.dispersion import Series, estimate
from monitor.fairness.probable import groups_in

DesignEffects = Mapping[str, Floats]
"""By attribute: [time, slice, period, group], with the recent windows before the matured ones.

An attribute that is left out has the design effect that the model's settings give.
"""
ByGroup = dict[str, dict[str, float]]
"""By attribute and group: the design effects above 1, as the history stores them."""
BATCH_MAY_BE_EARLY = 0.25
"""By this share of the cadence, as in a short month."""


def applied(model: Model, counts: Counts, effects: DesignEffects) -> Counts:
    """Return the counts with these design effects, or where none is given with the settings'."""
    from_settings = _by_batch(model, counts) if model.repeats_every_batch else float(model.repeats)

    def with_effects(group_counts: GroupCounts, effect: Floats | float) -> GroupCounts:
        times, slices, windows, groups, _ = group_counts.recent.shape
        periods = np.broadcast_to(effect, (times, slices, 2 * windows, groups))
        recent, matured = np.split(periods, 2, axis=2)
        return replace(group_counts, recent_design_effect=recent, matured_design_effect=matured)

    return replace(
        counts,
        attributes={
            attribute: with_effects(group_counts, effects.get(attribute, from_settings))
            for attribute, group_counts in counts.attributes.items()
        },
        everyone=counts.everyone and with_effects(counts.everyone, from_settings),
    )


def _by_batch(model: Model, counts: Counts) -> Floats:
    """[time, 1, period, 1]: return the most batches that each window can hold so far."""
    assert model.predictions.cadence
    cadence, newest = model.predictions.cadence, counts.latest[:, 0]
    in_window = np.ceil([window.length / cadence for window in counts.windows])
    ends = newest, np.minimum(newest, counts.times - minutes(model.delay))
    on_record = [
        np.floor((end - counts.earliest) / (cadence / MINUTE) + 1 + BATCH_MAY_BE_EARLY)
        for end in ends
    ]
    batches = np.hstack([np.minimum(in_window, so_far[:, None]) for so_far in on_record])
    return np.asarray(np.maximum(batches, 1)[:, None, :, None])


def by_subject(counts: Counts, pairs: Mapping[str, Ints]) -> DesignEffects:
    """Return the design effects, given the ordered pairs of predictions that share a subject.

    With m predictions of each subject, that is the sum of m squared over the sum of m. `pairs` has
    the slices without a cut, and every cut has the same pairs.
    """
    effects = {}
    for attribute, shared in pairs.items():
        at_every_cut = np.concatenate([shared] * (len(counts.slices) // shared.shape[1]), axis=1)
        effects[attribute] = 1 + at_every_cut / np.maximum(counts.attributes[attribute].sizes(), 1)
    return effects


def estimated(
    model: Model, counts: Counts, series: Iterable[tuple[str, Slice, Series]]
) -> DesignEffects:
    """Estimate the design effects from each attribute's series: the pool's, and each segment's.

    A version takes the pool's estimate. A segment may have retries that the pool dilutes, or too
    little traffic to show those of all, so it takes the larger of its own estimate and the pool's.
    Each cut has its own estimates, and the slices without a cut take the largest of them.
    """
    by_attribute: dict[str, dict[Slice, Floats]] = {}
    for attribute, part, decisions in series:
        estimated = estimate(model, decisions, counts.windows, counts.times, counts.latest[:, 0])
        by_attribute.setdefault(attribute, {})[part] = np.hstack(estimated)
    effects = {}
    for attribute, estimates in by_attribute.items():
        by_cut = []
        for cut in counts.cuts:
            pool, slices = estimates[Slice(cut=cut)], counts.at_cut(cut).slices
            by_cut.append(np.stack([np.maximum(estimates.get(s, pool), pool) for s in slices], 1))
        without_a_cut = [np.max(by_cut, axis=0)] if model.cuts else []
        effects[attribute] = np.asfortranarray(np.concatenate([*without_a_cut, *by_cut], axis=1))
    return effects


def overall(counts: Counts, version: str, subjects: Ints) -> float:
    """Return one design effect for a version's predictions, given the subject of each.

    `explain` and `whatif` cut the predictions in any way, so they take the largest that applies:
    that of any attribute in the audit, or that of the subjects regardless of group.
    """
    position = counts.versions.index(version)
    audited = (groups.mean_design_effect(position) or 1 for groups in counts.attributes.values())
    _, sizes = np.unique(subjects, return_counts=True)
    return max(float(sizes @ sizes / sizes.sum()), *audited)


def to_store(counts: Counts) -> ByGroup:
    """Return the pool's design effects in the longest own window, which the history keeps daily."""
    return {
        attribute: {
            group: round(effect, 2)
            for group, effect in zip(
                group_counts.groups,
                group_counts.recent_design_effect[-1, 0, len(counts.own_windows) - 1].tolist(),
                strict=True,
            )
            if effect > 1
        }
        for attribute, group_counts in counts.attributes.items()
    }


def stored(model: Model, counts: Counts, days: Sequence[tuple[int, ByGroup]]) -> DesignEffects:
    """Return each group's mean over some days, each given as its predictions and its effects.

    Repeats do not add up over days, so this stands in for what an audit would measure. A model
    whose settings give the design effect needs no stand-in.
    """
    if model.declares_repeats or model.repeats_every_batch:
        return {}
    predictions, effects = max(sum(size for size, _ in days), 1), {}
    for attribute, group_counts in counts.attributes.items():
        # The groups of a mixture share its design effect, which is stored under each of them.
        names = [groups_in(model, attribute, group)[0] for group in group_counts.groups]
        excess = [
            sum(size * (day.get(attribute, {}).get(name, 1) - 1) for size, day in days)
            for name in names
        ]
        shape = group_counts.sizes().shape
        effects[attribute] = np.broadcast_to(1 + np.array(excess) / predictions, shape)
    return effects


class DayEffects(NamedTuple):
    """One day's number of predictions, and the design effects that the 30-day window had then."""

    day: int
    predictions: int
    effects: ByGroup


def with_long_windows(
    model: Model, counts: Counts, effects: DesignEffects, days: Sequence[DayEffects]
) -> DesignEffects:
    """Extend the design effects of a model's own windows to the long windows of `counts`.

    A long window takes that of the 30-day window: the present one, or its mean over the long
    window's days if that is larger. No subject is kept for longer, so it is unknown how many come
    back in later months. The worst is assumed: that repeats grow with the time that is covered.
    """
    if model.declares_repeats:
        return effects
    assert counts.long_since is not None
    lengths = np.array([minutes(window.length) for window in model.long_windows])
    covered = np.minimum(lengths, counts.times[:, None] + 1 - counts.long_since)
    months = np.maximum(covered / minutes(model.windows[-1].length), 1)[:, None, :, None]
    growth = months if model.predictions.subject else 1
    extended = {}
    for attribute, group_counts in counts.attributes.items():
        names = [groups_in(model, attribute, group)[0] for group in group_counts.groups]
        shape = len(counts.times), len(counts.slices), 2 * len(model.windows), len(names)
        measured = np.broadcast_to(effects.get(attribute, 1.0), shape)
        ends = counts.times[:, None] + 1, counts.times[:, None] + 1 - minutes(model.delay)
        periods = []
        for effect, end in zip(np.split(measured, 2, axis=2), ends, strict=True):
            usual = _mean_of_days(days, attribute, names, end - covered, end)
            periods += [effect, 1 + (np.maximum(effect[:, :, -1:], usual[:, None]) - 1) * growth]
        extended[attribute] = np.concatenate(periods, axis=2)
    return extended


def _mean_of_days(
    days: Sequence[DayEffects], attribute: str, groups: Sequence[str], start: Ints, end: Ints
) -> Floats:
    """[time, window, group]: return the mean design effect of the whole days between minutes."""
    excess = np.zeros((len(days) + 1, len(groups)))
    for row, day in enumerate(days, 1):
        if by_group := day.effects.get(attribute):
            excess[row] = [day.predictions * (by_group.get(group, 1) - 1) for group in groups]
    excess, sizes = excess.cumsum(axis=0), np.cumsum([0, *(day.predictions for day in days)])
    first, last = (
        np.searchsorted([day.day for day in days], edge // MINUTES_PER_DAY) for edge in (start, end)
    )
    predictions = np.maximum(sizes[last] - sizes[first], 1)[..., None]
    return np.asarray(1 + (excess[last] - excess[first]) / predictions)


class Remembered(NamedTuple):
    """The design effects of one time, kept by name, since later counts may have other groups."""

    by_name: Mapping[tuple[str, Slice, str], Floats] = {}
    """By attribute, slice and group: [period]."""

    @classmethod
    def of(cls, counts: Counts, effects: DesignEffects) -> "Remembered":
        return cls(
            {
                (attribute, part, group): values[0, position, :, index]
                for attribute, values in effects.items()
                for position, part in enumerate(counts.slices)
                for index, group in enumerate(counts.attributes[attribute].groups)
            }
        )

    def for_counts(self, counts: Counts) -> DesignEffects:
        """Lay the effects out on the axes of other counts. A new slice or group has 1."""
        effects = {}
        for attribute, group_counts in counts.attributes.items() if self.by_name else ():
            shape = 1, len(counts.slices), 2 * len(counts.own_windows), len(group_counts.groups)
            effects[attribute] = np.ones(shape)
            for position, part in enumerate(counts.slices):
                for index, group in enumerate(group_counts.groups):
                    effect = self.by_name.get((attribute, part, group), 1)
                    effects[attribute][0, position, :, index] = effect
        return effects
