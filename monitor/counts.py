"""Counts: the waist between the stages that know events and the stages that know statistics.

Every array's first axis is time: one for the agent and `audit`, many for `replay`.
Times are whole minutes since the epoch. At minute `t` a window of `W` minutes holds the
predictions of the minutes after `t - W`, up to and including `t`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from monitor.config.baselines import Baseline
from monitor.config.values import Window

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]

ALL_VERSIONS = "(all)"
WHOLE = Window("all", timedelta.max)
"""The only window of an audit, which evaluates once."""
NEVER = -(2**40)
"""The minute of something that has not happened."""

# Positions on the decision axis (the first two) and on the result axis (all four).
FAVOURABLE, UNFAVOURABLE, NO_OUTCOME, LOST = range(4)


class Loss(NamedTuple):
    """So many outcome records were lost, of predictions from minute `start` up to `end`."""

    start: int
    end: int
    records: int


@dataclass(frozen=True, slots=True)
class Measured:
    """One sum over decisions, in arrays with the axes of those of `GroupCounts`.

    A row with a `count` adds to it that many times, and amounts are capped first. The names:

    with `weight`               weight, weight_squared
    with `score.probability`    chance_n, chance, chance_squared
    with `predictions.amount`   predicted_n, predicted, predicted_squared
    with `outcomes.amount`      actual_n, actual, actual_squared, actual_nonzero
    with both amounts           error_n, error, error_squared, paired_product, and paired_predicted
                                and paired_actual, each with its _squared

    `_n` is how many decisions have the value. `error` is the absolute one, and `error_n` counts
    the `paired_` sums too, which are of the decisions that have both amounts. A sum over hits
    alone, such as that of the chance times the result, is read off the decision or result axis.
    """

    recent: Floats
    """Zero for a sum that needs the outcome."""
    matured: Floats
    history: Floats
    baselines: Floats | None = None

    def at(self, recent: slice, matured: slice) -> Self:
        baselines = None if self.baselines is None else self.baselines[recent]
        return type(self)(
            self.recent[recent], self.matured[matured], self.history[matured], baselines
        )


@dataclass(frozen=True, slots=True)
class GroupCounts:
    """One attribute or intersection.

    `LOST` holds the matured predictions whose outcomes could have come unobserved,
    whether or not theirs arrived: outcome rates leave them out.

    Counts are of decisions: a row adds its `count`, and never its `weight`. Where an amount
    stands in for the decision or the result, all that have one are at `FAVOURABLE` on that axis.
    """

    groups: tuple[str, ...]
    """Named groups in the order to show them, then `(other)` and `(missing)` if they occur."""
    recent: Ints
    """[time, version, window, group, decision]"""
    matured: Ints
    """[time, version, window, group, decision, result], in the window moved back by `delay`."""
    history: Ints
    """[time, version, group, decision, result] of all matured predictions on record."""
    recent_repeats: Floats
    """[time, version, window, group]: what divides `recent` before it is tested, at least 1."""
    matured_repeats: Floats
    """The same for `matured`."""
    pooled: int = 0
    """How many groups are in `(other)` because the attribute has too many."""
    baselines: Ints | None = None
    """[time, version, baseline, group, decision, result] in `Periods.baselines`, if it has any.

    Read the result axis only of one that has matured: before that, a replay knows outcomes early.
    """
    measures: Mapping[str, Measured] = field(default_factory=dict)
    """Empty for a plain model."""
    probable_groups: tuple[str, ...] = ()
    """Those of `probabilities`. Whoever has them is in the group `(probable)`, or in an
    intersection in one such as `(probable)*female`."""
    products: Measured | None = None
    """The sums of p[g] * p[h], on two more axes of `probable_groups` at the end.

    Each decision's probabilities add up to 1, so the sum over the last axis is that of p[g].
    """
    held: Mapping[Baseline, Ints] = field(default_factory=dict)
    """[time, window or 1, group, decision]: counts from elsewhere, in the place of `baselines`."""

    def at(self, recent: slice, matured: slice) -> Self:
        return replace(
            self,
            recent=self.recent[recent],
            recent_repeats=self.recent_repeats[recent],
            matured=self.matured[matured],
            matured_repeats=self.matured_repeats[matured],
            history=self.history[matured],
            baselines=None if self.baselines is None else self.baselines[recent],
            held={baseline: each[recent] for baseline, each in self.held.items()},
            measures={name: each.at(recent, matured) for name, each in self.measures.items()},
            products=self.products and self.products.at(recent, matured),
        )


@dataclass(frozen=True, slots=True)
class Counts:
    """One model."""

    times: Ints
    versions: tuple[str, ...]
    """`(all)` first, then each version if the model has a `version`."""
    windows: tuple[Window, ...]
    """The model's windows, shortest first, or `WHOLE` alone."""
    attributes: Mapping[str, GroupCounts]
    earliest: int
    """The minute of the first prediction on record, or `NEVER`."""
    latest: Ints
    """[time, version]: the minute of the newest prediction so far, or `NEVER`."""
    overlap: Floats
    """[time, window]: the share of ids that several versions scored."""
    matured_overlap: Floats
    """The same in the window moved back by `delay`."""
    late_outcomes: int = 0
    """Outcomes on record that came later than `delay`."""
    timely_outcomes: int = 0
    everyone: GroupCounts | None = None
    """Given where an attribute can lack predictions: those from before it was configured."""
    losses: tuple[Loss, ...] = ()
    """Unlike those of `LOST`, their predictions are still counted."""
    segments: Mapping[str, "Counts"] = field(default_factory=dict)
    """Per segment, the same predictions and groups with its values in the place of the versions:
    `versions` is `(all)`, then `product=auto` and so on, up to `product=(missing)`. Predictions
    from before the segment was configured are in `(all)` alone."""

    @property
    def totals(self) -> GroupCounts:
        """Every prediction, to be summed over groups. What concerns the whole model reads this."""
        return self.everyone or next(iter(self.attributes.values()))

    def at(
        self, time: int | slice, attribute: str | None = None, *, matured: int | None = None
    ) -> Self:
        """The counts at one position, or some, in `times`, of all attributes or of one.

        With `matured`, the matured windows are those at that other position.
        """
        now = time if isinstance(time, slice) else slice(time, time + 1)
        then = now if matured is None else slice(matured, matured + 1)
        names = self.attributes if attribute is None else [attribute]
        return replace(
            self,
            times=self.times[now],
            attributes={name: self.attributes[name].at(now, then) for name in names},
            latest=self.latest[now],
            overlap=self.overlap[now],
            matured_overlap=self.matured_overlap[then],
            everyone=self.everyone and self.everyone.at(now, then),
            segments={
                name: each.at(time, attribute, matured=matured)
                for name, each in self.segments.items()
            },
        )

    @classmethod
    def of_cells(cls, attribute: str, groups: tuple[str, ...], cells: Ints) -> Self:
        """Imagined audits of one attribute, side by side on the time axis.

        `cells` is [audit, group, decision, result], where a result may be `NO_OUTCOME`.
        """
        matured = np.zeros((len(cells), 1, 1, *cells.shape[1:-1], LOST + 1), np.int64)
        matured[..., :NO_OUTCOME] = cells[:, None, None, ..., :NO_OUTCOME]
        recent, once = cells.sum(axis=-1)[:, None, None], np.ones(matured.shape[:-2])
        attributes = {attribute: GroupCounts(groups, recent, matured, matured[:, :, 0], once, once)}
        times, never = np.zeros(len(cells), np.int64), np.zeros((len(cells), 1))
        return cls(times, (ALL_VERSIONS,), (WHOLE,), attributes, 0, times[:, None], never, never)
