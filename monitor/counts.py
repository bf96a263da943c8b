"""Counts: what the stages that know events hand to the stages that know statistics.

Every array starts with the axes [time, slice]. There is one time for the agent and `audit`, and
many for `replay`. Times are whole minutes since the epoch. At minute `t`, a window of `W` minutes
holds the predictions of the minutes after `t - W`, up to and including `t`.

The arrays have Fortran's order in memory, so that the times lie side by side. NumPy then sums or
compares a few groups for thousands of times at once, which is several times as fast as a few groups
at each time. Most operations keep that order. An array that is made afresh and meets the counts
should ask for `order="F"`. Only the speed depends on it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from monitor.config.baselines import Baseline
from monitor.config.model import LONG_WINDOWS
from monitor.config.values import Window

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Bools = NDArray[np.bool_]
Select = Callable[[NDArray[Any]], NDArray[Any]]
"""Takes some times or some slices out of an array."""

ALL_VERSIONS = "(all)"
WHOLE = Window("all", timedelta.max)
"""The only window of an audit, which evaluates once."""
NEVER = -(2**40)
"""The minute of something that has not happened."""

# Positions on the decision axis (the first two) and on the result axis (all four).
FAVOURABLE, UNFAVOURABLE, NO_OUTCOME, LOST = range(4)


class Slice(NamedTuple):
    """A part of a model's predictions within which the groups are compared.

    It is the pool of all predictions, one version, or one value of a segment. A segment without
    a value stands for the pool adjusted for that segment, which has rows but no counts of its own.

    A model with ordered levels has each of those slices once more for every cut. The cut says which
    decisions are favourable there. Its slices without a cut serve what needs no decision.
    """

    version: str = ALL_VERSIONS
    segment: str = ""
    value: str | None = None
    cut: str | None = None

    @property
    def is_adjusted(self) -> bool:
        return bool(self.segment) and self.value is None

    @property
    def segment_label(self) -> str | None:
        """The `segment` of published rows and stored alerts, such as `product=auto`."""
        if self.is_adjusted:
            return f"(adjusted for {self.segment})"
        return f"{self.segment}={self.value}" if self.segment else None


POOL = Slice()


class Loss(NamedTuple):
    """So many outcome records were lost, of predictions from minute `start` up to `end`."""

    start: int
    end: int
    records: int


@dataclass(frozen=True, slots=True)
class Measured:
    """One sum over decisions, in arrays with the same axes as those of `GroupCounts`.

    A row with a `count` adds to the sum that many times, and amounts are capped first. The names:

    with `weight`               weight, weight_squared
    with `score.probability`    chance_n, chance, chance_squared
    with `predictions.amount`   predicted_n, predicted, predicted_squared
    with `outcomes.amount`      actual_n, actual, actual_squared, actual_nonzero
    with both amounts           error_n, error, error_squared, paired_product, and paired_predicted
                                and paired_actual, each with its _squared

    `_n` is how many decisions have the value. `error` is the absolute error. `error_n` also counts
    the `paired_` sums, which are of the decisions that have both amounts. A sum over hits alone,
    such as that of the chance times the result, is read off the decision or result axis.
    """

    recent: Floats
    """Zero for a sum that needs the outcome."""
    matured: Floats
    all_matured: Floats
    baselines: Floats | None = None

    def select(self, select: Select) -> Self:
        baselines = None if self.baselines is None else select(self.baselines)
        return type(self)(
            select(self.recent), select(self.matured), select(self.all_matured), baselines
        )

    def with_matured_of(self, other: Self) -> Self:
        return replace(self, matured=other.matured, all_matured=other.all_matured)


@dataclass(frozen=True, slots=True)
class GroupCounts:
    """The counts of one attribute or intersection.

    Counts are of decisions: a row adds its `count`, and never its `weight`. Where an amount stands
    in for the decision or the result, every row that has one is at `FAVOURABLE` on that axis.

    `LOST` holds the matured predictions whose outcomes could have come unobserved. Outcome rates
    leave those predictions out, whether or not their own outcomes arrived.
    """

    groups: tuple[str, ...]
    """Named groups in the order to show them, then `(other)` and `(missing)` if they occur."""
    recent: Ints
    """[time, slice, window, group, decision]"""
    matured: Ints
    """[time, slice, window, group, decision, result], in the window moved back by `delay`."""
    all_matured: Ints
    """[time, slice, group, decision, result] of all matured predictions on record."""
    recent_design_effect: Floats
    """[time, slice, window, group]: how many of `recent` make one independent trial."""
    matured_design_effect: Floats
    """The same for `matured`."""
    pooled: int = 0
    """How many groups are in `(other)` because the attribute has too many."""
    baselines: Ints | None = None
    """[time, slice, baseline, group, decision, result], if a check has a baseline.

    Read the result axis only of a baseline that has matured: a replay knows outcomes early.
    """
    measures: Mapping[str, Measured] = field(default_factory=dict)
    """Empty for a plain model."""
    probable_groups: tuple[str, ...] = ()
    """The groups of an attribute with `probabilities`. Their counts are the expected ones."""
    products: Measured | None = None
    """The sums of p[g] * p[h], on two more axes of `probable_groups` at the end.

    The group axis has one position for each set of groups that share these probabilities, such as
    all the women in an intersection with sex.
    """
    held: Mapping[tuple[Baseline, str | None], Ints] = field(default_factory=dict)
    """[time, window or 1, group, decision] by baseline and cut, in the place of `baselines`."""
    undecided: Ints | None = None
    """[time, slice, window, group]: the predictions without a usable decision, if there are any.

    They are in no other count.
    """

    def select(self, select: Select) -> Self:
        """Return the counts at some times or slices. `held` has no slices, and stays as it is."""
        return replace(
            self,
            recent=select(self.recent),
            matured=select(self.matured),
            all_matured=select(self.all_matured),
            recent_design_effect=select(self.recent_design_effect),
            matured_design_effect=select(self.matured_design_effect),
            baselines=None if self.baselines is None else select(self.baselines),
            measures={name: sums.select(select) for name, sums in self.measures.items()},
            products=self.products and self.products.select(select),
            undecided=None if self.undecided is None else select(self.undecided),
        )

    def at(self, times: slice) -> Self:
        held = {key: counts[times] for key, counts in self.held.items()}
        return replace(self.select(lambda array: array[times]), held=held)

    def with_matured_of(self, other: Self) -> Self:
        return replace(
            self,
            matured=other.matured,
            all_matured=other.all_matured,
            matured_design_effect=other.matured_design_effect,
            measures={
                name: sums.with_matured_of(other.measures[name])
                for name, sums in self.measures.items()
            },
            products=self.products
            and other.products
            and self.products.with_matured_of(other.products),
        )

    def mean_design_effect(self, position: int = 0) -> float | None:
        """Return one slice's predictions per independent trial, in the last and longest window."""
        sizes = self.recent[-1, position, -1].sum(axis=-1)
        effects = self.recent_design_effect[-1, position, -1]
        return float(effects @ sizes / sizes.sum()) if sizes.any() else None

    def sizes(self) -> Ints:
        """[time, slice, period, group]: the recent windows' predictions, then the matured's."""
        return np.concatenate([self.recent.sum(-1), self.matured.sum((-1, -2))], axis=2)


@dataclass(frozen=True, slots=True)
class Counts:
    """Everything that is known of one model. `pipeline.complete` makes it ready to be judged."""

    times: Ints
    slices: tuple[Slice, ...]
    """The pool, then each version if the model has a `version`, then each segment's values.

    Predictions from before a segment was configured are in none of its values. The same slices
    follow for each cut, if the model has several.
    """
    windows: tuple[Window, ...]
    """The model's windows, shortest first, or `WHOLE` alone."""
    attributes: Mapping[str, GroupCounts]
    earliest: int
    """The minute of the first prediction on record, or `NEVER`."""
    latest: Ints
    """[time, slice]: the minute of the newest prediction so far, or `NEVER`."""
    overlap: Floats
    """[time, window]: the share of ids that several versions scored."""
    matured_overlap: Floats
    """The same in the window moved back by `delay`."""
    late_outcomes: int = 0
    """Outcomes on record that came later than `delay`."""
    timely_outcomes: int = 0
    everyone: GroupCounts | None = None
    """All predictions as one group. An attribute lacks those from before it was configured."""
    losses: tuple[Loss, ...] = ()
    """Lost outcomes whose number is known. Unlike those of `LOST`, their predictions count."""
    batch_has_ended: bool = False
    """Whether the last batch is known to be whole, so that no silence need prove it."""
    long_since: int | None = None
    """If `windows` ends with a slow model's long windows: the first minute that they may hold."""

    @property
    def own_windows(self) -> tuple[Window, ...]:
        """The windows without the long ones. Only these have sliding baselines."""
        return self.windows if self.long_since is None else self.windows[: -len(LONG_WINDOWS)]

    @property
    def versions(self) -> tuple[str, ...]:
        """`(all)` and each version, which are the first positions on the axis of slices."""
        return tuple(dict.fromkeys(part.version for part in self.slices if not part.segment))

    @property
    def cuts(self) -> tuple[str | None, ...]:
        """The cuts at which decisions are judged: None alone, where there is one boundary."""
        return tuple(dict.fromkeys(part.cut for part in self.slices if part.cut)) or (None,)

    def at_cut(self, cut: str | None) -> Self:
        """Return the slices of one cut, which are laid out as a two-sided model's are."""
        return self.of_slices(self._positions(lambda part: part.cut == cut))

    @property
    def totals(self) -> GroupCounts:
        """Every prediction, to be summed over groups. What concerns the whole model reads this."""
        return self.everyone or next(iter(self.attributes.values()))

    @property
    def group_count(self) -> int:
        """How many groups all the attributes have together."""
        return sum(len(counts.groups) for counts in self.attributes.values())

    @property
    def cells_per_window(self) -> int:
        """The groups times the slices, by which the work and the memory of judging go."""
        return len(self.slices) * self.group_count

    def positions_of(self, segment: str) -> slice:
        """Return where a segment's values lie on the axis of slices, or for "" the versions."""
        first_cut = self.slices[0].cut
        return self._positions(lambda part: (part.segment, part.cut) == (segment, first_cut))

    def _positions(self, is_wanted: Callable[[Slice], bool]) -> slice:
        positions = [index for index, part in enumerate(self.slices) if is_wanted(part)]
        return slice(positions[0], positions[-1] + 1) if positions else slice(0, 0)

    def of_slices(self, positions: slice) -> Self:
        """Return the counts of some neighbouring slices, without copying them."""
        if self.slices[positions] == self.slices:
            return self

        def select(array: NDArray[Any]) -> NDArray[Any]:
            return array[:, positions]

        return replace(
            self,
            slices=self.slices[positions],
            attributes={name: counts.select(select) for name, counts in self.attributes.items()},
            latest=select(self.latest),
            everyone=self.everyone and self.everyone.select(select),
        )

    def at(self, time: int | slice) -> Self:
        """Return the counts at one or some positions in `times`."""
        times = time if isinstance(time, slice) else slice(time, time + 1)
        return replace(
            self,
            times=self.times[times],
            attributes={name: counts.at(times) for name, counts in self.attributes.items()},
            latest=self.latest[times],
            overlap=self.overlap[times],
            matured_overlap=self.matured_overlap[times],
            everyone=self.everyone and self.everyone.at(times),
        )

    def with_matured_of(self, other: Self) -> Self:
        """Return these recent windows beside the matured windows of another time."""
        return replace(
            self,
            attributes={
                name: counts.with_matured_of(other.attributes[name])
                for name, counts in self.attributes.items()
            },
            matured_overlap=other.matured_overlap,
            everyone=self.everyone
            and other.everyone
            and self.everyone.with_matured_of(other.everyone),
        )

    @classmethod
    def of_cells(cls, attribute: str, groups: tuple[str, ...], cells: Ints) -> Self:
        """Make imagined audits of one attribute, side by side on the time axis.

        `cells` is [audit, group, decision, result], where a result may be `NO_OUTCOME`.
        """
        matured = np.zeros((len(cells), 1, 1, *cells.shape[1:-1], LOST + 1), np.int64)
        matured[..., :NO_OUTCOME] = cells[:, None, None, ..., :NO_OUTCOME]
        recent, ones = cells.sum(axis=-1)[:, None, None], np.ones(matured.shape[:-2])
        attributes = {attribute: GroupCounts(groups, recent, matured, matured[:, :, 0], ones, ones)}
        times, zeros = np.zeros(len(cells), np.int64), np.zeros((len(cells), 1))
        return cls(times, (POOL,), (WHOLE,), attributes, 0, times[:, None], zeros, zeros)
